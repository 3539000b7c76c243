"""The plot of `co-nystrom table --plot`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from .curves import read_curve
from .plot import plot_curves


def plot_runs(rows: Mapping[str, Sequence[tuple[Path, str]]], path: Path) -> None:
    """Draws each row's mean over its seeds, from each seed's folder of plots and variant."""
    curves = {}
    for label, repeats in rows.items():
        seeds = [read_curve(folder, variant) for folder, variant in repeats]
        mean = np.mean([curve.accuracies for curve in seeds], 0)
        curves[label] = seeds[0]._replace(accuracies=mean.tolist())
    plot_curves(curves, path)
