"""The forecast's plot: a stretch of the test split, and the error by steps ahead."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ...reports.figures import drawing
from .series import Series

_BASELINE_COLOURS = {"persistence": "0.6", "seasonal_naive": "tab:green", "linear": "tab:orange"}


def plot_forecasts(
    series: Series, forecasts: Mapping[str, np.ndarray], deployed: str, path: Path
) -> None:
    """Draws `forecasts`, each `(targets, horizon, origins)` on the test split."""
    colours = dict.fromkeys(forecasts, "tab:purple") | _BASELINE_COLOURS | {deployed: "tab:blue"}
    with drawing(path, 11, 7) as figure:
        top, bottom = figure.subplots(2, height_ratios=[3, 2])
        _draw_stretch(top, series, {k: forecasts[k] for k in ("linear", deployed)}, colours)
        _draw_errors(bottom, series, forecasts, colours)


def _draw_stretch(
    axes: Axes, series: Series, forecasts: Mapping[str, np.ndarray], colours: Mapping[str, str]
) -> None:
    """The test split's first forecasts for its best observed target, laid end to end."""
    test, horizon = series.splits.test, series.horizon
    known = ~np.isnan(series.values[:, test.start : test.stop])
    target = int(known.sum(axis=1).argmax())
    column = series.targets[target]
    count = len(series.origins(test))
    first = min(int(known[target].argmax()), count - 1)
    issued = np.arange(first, count, horizon)[: max(10, 200 // horizon)]
    rows = test.start + first + np.arange(len(issued) * horizon)
    times, offsets = series.axis[rows], series.offsets[target, test.start - 1 + issued]

    axes.plot(times, column.unscale(series.values[target, rows]), "k", lw=1.6, label="truth")
    for name, forecast in forecasts.items():
        joined = column.unscale((forecast[target][:, issued] + offsets).T.ravel())
        axes.plot(times, joined, color=colours[name], lw=1.2, label=name)
    if len(issued) <= 30:
        for time in times[::horizon]:
            axes.axvline(time, color="0.5", lw=0.6, ls=":")
    axes.grid(axis="x", visible=False)
    axes.set(ylabel=column.name)
    axes.set_title(f"Start of the test split, with a new forecast every {horizon} steps")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _draw_errors(
    axes: Axes, series: Series, forecasts: Mapping[str, np.ndarray], colours: Mapping[str, str]
) -> None:
    truth = series.truth(series.splits.test)
    known = np.maximum(1, (~np.isnan(truth)).sum(axis=(0, 2)))
    ahead = np.arange(1, series.horizon + 1)
    marker = "o" if series.horizon < 12 else None
    for name, forecast in forecasts.items():
        error = np.nansum((forecast - truth) ** 2, axis=(0, 2)) / known
        axes.plot(ahead, error, color=colours[name], marker=marker, label=name)
    axes.set(xlabel="steps ahead", ylabel="MSE, in training variances", ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_title("Error over the whole test split")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
