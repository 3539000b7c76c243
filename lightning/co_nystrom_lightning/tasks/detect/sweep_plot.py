"""The sweep's plot: the validation loss and the test's mAP against step time."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from ...reports.figures import drawing
from ...reports.scores import Metrics

_CURVES = {
    "fixed": "fixed: k-means, then fine-tuning",
    "continual": "continual: the exact model's weights, as they are",
}


def plot_sweep(rows: Metrics, path: Path) -> None:
    """Draws the row `window`, and a curve through the rows `fixed m` and `continual m`."""
    with drawing(path, 11, 4.5, dpi=110) as figure:
        left, right = figure.subplots(1, 2)
        _draw(left, rows, "validation_loss")
        left.set_ylabel("validation loss")
        left.set_title("To choose by. Each point is named by its landmarks")
        _draw(right, rows, "mAP")
        right.set_ylabel("test mAP, %")
        right.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}")
        figure.legend(*left.get_legend_handles_labels(), loc="outside lower center")


def _draw(axes: Axes, rows: Metrics, score: str) -> None:
    exact = rows["window"]
    axes.axhline(exact[score], color="0.6", lw=0.8, ls="--")
    axes.plot(exact["step_p50_us"], exact[score], "k*", ms=12, label="window: exact attention")
    for kind, label in _CURVES.items():
        curve = [row for name, row in rows.items() if name.startswith(kind)]
        points = [(row["step_p50_us"], row[score]) for row in curve]
        (line,) = axes.plot(*zip(*points, strict=True), "o-", label=label)
        style: Any = {"textcoords": "offset points", "color": line.get_color(), "size": 8}
        for i, (row, point) in enumerate(zip(curve, points, strict=True)):
            place = (-4, -11 if i else 5)  # The first two points may coincide.
            axes.annotate(f"{row['landmarks']:.0f}", point, place, ha="right", **style)
    axes.set(xscale="log", xlabel="median step, µs")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.margins(0.1)
