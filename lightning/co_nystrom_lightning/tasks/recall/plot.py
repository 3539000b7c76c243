"""The plot of accuracy against distance."""

from collections.abc import Mapping
from itertools import cycle
from pathlib import Path
from typing import Any

from ...reports.figures import drawing
from .curves import Curve


def plot_curves(curves: Mapping[str, Curve], path: Path) -> None:
    """Draws curves that were scored on the same streams. Each model has a colour of its own."""
    config = next(iter(curves.values())).config
    distances, models = range(1, config.segments + 1), list(config.mechanisms)
    dashes = {model: cycle(["-", "--", ":", "-."]) for model in models}
    with drawing(path, 9, 4.2, dpi=100) as figure:
        axes = figure.subplots()
        for label, curve in curves.items():
            model = curve.config.model
            index = models.index(model)
            style: dict[str, Any] = {"c": f"C{index}", "marker": "os^Dvx"[index % 6], "mfc": "none"}
            reach = "no bound" if curve.reach is None else f"{curve.reach / config.window:.1f}"
            name = f"{label} ({reach})"
            axes.plot(
                distances, curve.accuracies, ls=next(dashes[model]), ms=4, label=name, **style
            )
        axes.axhline(1 / config.values, c="k", lw=0.8, label=f"chance: 1 in {config.values}")

        axes.set_xscale("log", base=2)
        axes.set_xticks([d for d in distances if d <= 6 or d.bit_count() == 1])
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_title(f"Load {config.load}")
        unit = f"segments of {config.window} steps"
        axes.set(
            xlabel=f"distance from cue to question, in {unit}", ylabel="accuracy", ylim=(0, 1.04)
        )
        title = "row (bound on its reach, in segments)"
        figure.legend(title=title, loc="outside right upper")
