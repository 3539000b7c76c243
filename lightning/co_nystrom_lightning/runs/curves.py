"""A run's losses and validation metrics against its updates, as a table and as a plot."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..config.mechanisms import FIXED, TRAINABLE
from ..reports.figures import drawing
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
    styles: dict[str, tuple[str, dict[str, Any]]] = {
        "train/loss": ("training", {"lw": 0.8, "alpha": 0.45}),
        "val/loss": ("validation", {"marker": "o", "ms": 3}),
    }
    with drawing(path, 9, 4.2, dpi=100) as figure:
        axes = figure.subplots()
        for index, (phase, points) in enumerate(_rows(curves, base_updates).items()):
            for key, (split, style) in styles.items():
                shown = zip(*((p["update"], p[key]) for p in points if key in p), strict=True)
                axes.plot(*shown, c=f"C{index}", label=f"{phase}, {split}", **style)
        if {FIXED, TRAINABLE} & set(curves):
            axes.axvline(base_updates, c="k", ls=":", lw=1, label="landmarks fixed")
        axes.set(xlabel="update", ylabel="loss")
        figure.legend(loc="outside right upper")
