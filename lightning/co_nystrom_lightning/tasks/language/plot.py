"""The language task's plot: perplexity by the place in a segment, and along the stream."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from ...reports.figures import drawing

_STRETCHES = 20


def plot_losses(losses: Mapping[str, np.ndarray], window: int, path: Path) -> None:
    """Draws each row's `losses`: one for each test token, in nats."""
    with drawing(path, 11, 4.5) as figure:
        left, right = figure.subplots(1, 2, sharey=True)
        for name, nats in losses.items():
            places = np.arange(min(window, len(nats)))
            perplexities = [np.exp(nats[i::window].mean()) for i in places]
            left.plot(places + 1, perplexities, ".-", label=name)
            stretches = np.array_split(nats, min(_STRETCHES, len(nats)))
            ends = np.cumsum([len(stretch) for stretch in stretches])
            right.plot(ends, [np.exp(stretch.mean()) for stretch in stretches], ".-")
        left.set(xlabel="tokens of the segment that have been read", ylabel="perplexity")
        left.set_title(f"Within a segment of {window}")
        left.xaxis.set_major_locator(MaxNLocator(integer=True))
        left.legend()
        right.set(xlabel="tokens of the test stream that have been read", xlim=(0, None))
        right.set_title("Along the stream")
