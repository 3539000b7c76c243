"""Draws the cases of `documents`: each cost against length, as a ratio to exact attention's."""

from collections.abc import Mapping
from pathlib import Path

from ..reports.figures import drawing
from ..reports.measure import Result
from .documents import LENGTHS, MODES, OURS, name_of


def plot_lengths(results: Mapping[str, Result], path: Path) -> None:
    values = {(case, f.name): f.value for case, result in results.items() for f in result.figures}
    with drawing(path, 8, 6, dpi=90) as figure:
        grid = figure.subplots(2, len(MODES), sharex=True, sharey="row")
        for row, cost in zip(grid, ("time", "memory"), strict=True):
            for axes, mode in zip(row, MODES, strict=True):
                lengths = [length for length in LENGTHS if name_of(length, mode) in results]
                axes.axhline(1, color="black", lw=1, label="exact")
                for name in OURS:
                    ratios = [values[name_of(n, mode), f"{cost}, {name} / exact"] for n in lengths]
                    axes.plot(lengths, ratios, "o-", label=name)
                axes.set_title(f"{cost.capitalize()}, {mode}")
                axes.set_xscale("log", base=2)
                axes.set_xticks(LENGTHS, [f"{length:,}" for length in LENGTHS])
        grid[0, 0].set_yscale("log", base=2)
        grid[0, 0].yaxis.set_major_formatter(lambda y, _: f"{y:g}" if y >= 1 else f"1/{1 / y:g}")
        grid[0, 0].legend()
        grid[1, 0].set_ylim(bottom=0)
        figure.supxlabel("tokens of a document")
        figure.supylabel("ratio to exact attention: below 1 is cheaper")
