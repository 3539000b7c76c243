"""The language task's plot: perplexity by the place in a segment, and along the stream."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...reports.figures import save_png

__all__ = ["plot_losses"]

_STRETCHES = 20


def plot_losses(losses: Mapping[str, np.ndarray], window: int, path: Path) -> None:
    """Draws each row's `losses`: one for each test token, in nats."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for name, nats in losses.items():
        places = np.arange(min(window, len(nats)))
        left.plot(places + 1, [np.exp(nats[i::window].mean()) for i in places], ".-", label=name)
        stretches = np.array_split(nats, min(_STRETCHES, len(nats)))
        ends = np.cumsum([len(stretch) for stretch in stretches])
        right.plot(ends, [np.exp(stretch.mean()) for stretch in stretches], ".-")
    left.set(xlabel="tokens of the segment that have been read", ylabel="perplexity")
    left.xaxis.set_major_locator(MaxNLocator(integer=True))
    left.legend(frameon=False)
    right.set(xlabel="tokens of the test stream that have been read", xlim=(0, None))
    for axes, title in ((left, f"Within a segment of {window}"), (right, "Along the stream")):
        axes.set_title(title, loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    save_png(figure, path, dpi=120)
