"""The timeline: one test recording's truth, each model's labels, and one model's scores."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from ...reports.figures import drawing
from .recordings import Corpus, Recording

_MOST_FRAMES = 20_000  # Beyond these, a short event is narrower than a pixel.
_MOST_CLASSES = 21
_BACKGROUND, _UNLABELLED, _OTHER = "0.88", "white", "black"


def plot_timeline(
    corpus: Corpus,
    recording: Recording,
    probabilities: Mapping[str, np.ndarray],
    deployed: str,
    path: Path,
) -> None:
    """Draws `probabilities`, each `(scored frames, classes)`, against the recording's truth."""
    truth = recording.scored[:_MOST_FRAMES]
    scores = {name: values[:_MOST_FRAMES] for name, values in probabilities.items()}
    frames = recording.first + np.arange(len(truth))
    labels = {"truth": np.where(truth.any(axis=1), truth.argmax(axis=1), -1)}
    labels |= {name: values.argmax(axis=1) for name, values in scores.items()}
    seen = truth.sum(axis=0) + sum(np.bincount(labels[n], minlength=truth.shape[1]) for n in scores)
    shown = sorted(k for k in np.argsort(-seen)[:_MOST_CLASSES].tolist() if seen[k])
    colours = _colours(corpus, shown)

    heights = [len(labels), len(shown)]
    with drawing(path, 11, 1.3 + 0.3 * sum(heights)) as figure:
        top, bottom = figure.subplots(2, sharex=True, height_ratios=heights)
        _draw_labels(top, frames, labels, colours)
        top.set_title(f"The label of each frame of {recording.name}, from the test split")
        for lane, k in enumerate(shown):
            # Each lane runs from 0 to 1, upwards.
            floor = len(shown) - lane - 1
            fill = {"x": frames, "y1": floor, "step": "post", "color": colours[k], "lw": 0}
            bottom.fill_between(y2=floor + 0.9 * scores[deployed][:, k], **fill)
            bottom.step(frames, floor + 0.9 * truth[:, k], "k", where="post", lw=0.6)
        bottom.set_yticks(np.arange(len(shown))[::-1] + 0.45, [corpus.classes[k] for k in shown])
        bottom.set(xlabel="frame", ylim=(-0.1, len(shown)))
        bottom.set_title(f"Each class's score by {deployed}, under the truth's outline")
        for axes in (top, bottom):
            axes.spines["left"].set_visible(False)
            axes.grid(False)
            axes.tick_params(axis="y", length=0)


def _colours(corpus: Corpus, shown: list[int]) -> np.ndarray:
    """RGB for each class, and last for a frame without a label."""
    palette = mpl.colormaps["tab20"]([*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19, 14, 15])
    colours = mpl.colors.to_rgba_array([_OTHER] * len(corpus.classes) + [_UNLABELLED])
    events = [k for k in shown if corpus.classes[k] != corpus.background]
    colours[events] = palette[np.arange(len(events)) % len(palette)]
    if corpus.background is not None:
        colours[corpus.classes.index(corpus.background)] = mpl.colors.to_rgba(_BACKGROUND)
    return colours


def _draw_labels(
    axes: Axes, frames: np.ndarray, labels: Mapping[str, np.ndarray], colours: np.ndarray
) -> None:
    for row, values in enumerate(labels.values()):
        extent = (frames[0], frames[-1] + 1, row + 0.4, row - 0.4)
        axes.imshow(colours[values][None], aspect="auto", interpolation="nearest", extent=extent)
    axes.set_yticks(range(len(labels)), list(labels))
    axes.set_ylim(len(labels) - 0.5, -0.5)
