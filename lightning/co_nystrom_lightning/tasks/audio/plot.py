"""The audio task's plot: which classes are confused, and how soon a label is right."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from ...reports.figures import drawing
from .network import clip_logits

_MOST_NAMED = 25


def plot_labels(
    classes: Sequence[str],
    truth: Tensor,
    answers: Mapping[str, Sequence[Tensor]],
    deployed: str,
    step_seconds: float,
    path: Path,
) -> None:
    """Draws each row's `answers`: the logits `(classes, T)` of every test clip."""
    with drawing(path, 12, 5.5) as figure:
        left, right = figure.subplots(1, 2)
        _draw_confusion(left, classes, truth, answers[deployed])
        left.set_title(f"Test clips by class, for {deployed}")
        for name, steps in answers.items():
            right_so_far = _accuracy_so_far(steps, truth)
            seconds = step_seconds * np.arange(1, len(right_so_far) + 1)
            right.plot(seconds, right_so_far, lw=2.2 if name == deployed else 1.2, label=name)
        right.set(xlabel="seconds heard", ylabel="accuracy", xlim=(0, None), ylim=(0, 1.01))
        right.set_title("Labelled from what has been heard so far")
        right.yaxis.set_major_formatter(PercentFormatter(1))
        right.legend(loc="lower right")


def _draw_confusion(
    axes: Axes, classes: Sequence[str], truth: Tensor, answers: Sequence[Tensor]
) -> None:
    counts = np.zeros((len(classes), len(classes)), int)
    for label, steps in zip(truth.tolist(), answers, strict=True):
        counts[label, int(clip_logits(steps).argmax())] += 1
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.grid(False)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= _MOST_NAMED:
        turn = 90 if max(map(len, classes)) > 2 else 0
        axes.set_xticks(range(len(classes)), classes, rotation=turn)
        axes.set_yticks(range(len(classes)), classes)
        for row, column in np.argwhere(counts):
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=colour)


def _accuracy_so_far(answers: Sequence[Tensor], truth: Tensor) -> np.ndarray:
    """After each number of steps. A clip that has ended keeps its label; no answer is wrong."""
    right = torch.zeros(max(steps.shape[1] for steps in answers))
    for steps, label in zip(answers, truth, strict=True):
        hits = (steps.nan_to_num().cumsum(1).argmax(0) == label) & ~steps[0].isnan()
        right[: len(hits)] += hits
        right[len(hits) :] += hits[-1]
    return (right / len(answers)).numpy()
