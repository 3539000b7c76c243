"""The video task's plot: test clips as the model sees them, and what it says."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...reports.figures import drawing

_MOST_FRAMES = 16


def plot_clips(clips: Sequence[np.ndarray], titles: Sequence[str], path: Path) -> None:
    """A strip of frames for each clip `(T, size, size, 3)`."""
    count = min(len(clips[0]), _MOST_FRAMES)
    shown = np.arange(count) * len(clips[0]) // count
    with drawing(path, 8, len(clips) * (8 / max(count, 4) + 0.3), dpi=80) as figure:
        for i, (clip, title) in enumerate(zip(clips, titles, strict=True)):
            framed = np.pad(clip[shown], [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=255)
            axes = figure.add_subplot(len(clips), 1, i + 1)
            axes.imshow(np.hstack(list(framed)), interpolation="nearest")
            axes.set_title(title, fontsize="medium")
            axes.set_axis_off()
