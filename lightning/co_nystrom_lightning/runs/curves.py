"""A run's losses and validation metrics against its updates, as a table and as a plot."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..config.mechanisms import FIXED, TRAINABLE
from ..reports.figures import save_png
from ..storage import write_text

# The phase's own `update`, with `train/loss`, what a validation logged, or both.
Point = dict[str, float]
Curves = Mapping[str, list[Point]]


def _rows(curves: Curves, base_updates: int) -> dict[str, list[Point]]:
    """With the updates counted from the start of the run."""
    return {
        phase: [p | {"update": p["update"] + (phase != "base") * base_updates} for p in points]
        for phase, points in curves.items()
    }


def write_curves(curves: Curves, base_updates: int, path: Path) -> None:
    phases = _rows(curves, base_updates).items()
    rows = [{"phase": phase, **point} for phase, points in phases for point in points]
    names = ["phase", "update", "train/loss", "val/loss", *(name for row in rows for name in row)]
    writer = csv.DictWriter(text := io.StringIO(), list(dict.fromkeys(names)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def plot_curves(curves: Curves, base_updates: int, path: Path) -> None:
    figure = Figure(figsize=(9, 4.2))
    figure.subplots_adjust(left=0.08, right=0.73, bottom=0.12, top=0.95)
    axes = figure.subplots()
    styles: dict[str, tuple[str, dict[str, Any]]] = {
        "train/loss": ("training", {"lw": 0.8, "alpha": 0.45}),
        "val/loss": ("validation", {"marker": "o", "ms": 3}),
    }
    for index, (phase, points) in enumerate(_rows(curves, base_updates).items()):
        for key, (split, style) in styles.items():
            shown = [(point["update"], point[key]) for point in points if key in point]
            axes.plot(*zip(*shown, strict=True), c=f"C{index}", label=f"{phase}, {split}", **style)
    if {FIXED, TRAINABLE} & set(curves):
        axes.axvline(base_updates, c="k", ls=":", lw=1, label="landmarks fixed")
    axes.set(xlabel="update", ylabel="loss")
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="upper right", frameon=False)
    save_png(figure, path, dpi=100)
