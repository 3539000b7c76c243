"""How every plot is saved."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.text import Text

from ..storage import atomic
from ..terminal import printable

__all__ = ["save_png"]


def save_png(figure: Figure, path: Path, dpi: int) -> None:
    """A label may be the user's text: no formula, and with letters that the font lacks."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        # Drawing writes the ticks' labels anew, so those that were set must be set again.
        names = [tick.label1.get_text() for tick in axis.majorTicks]
        if names != (plain := list(map(_plain, names))):
            axis.set_ticklabels(plain[: len(axis.get_ticklocs())])
    for text in figure.findobj(Text):
        if text.get_text():
            text.set(text=_plain(text.get_text()), parse_math=False)
    with atomic(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(scratch, format="png", dpi=dpi)


def _plain(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
