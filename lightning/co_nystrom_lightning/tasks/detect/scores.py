"""Per-frame scores."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_average_precision

from .recordings import Corpus, Recording


def frame_probabilities(recording: Recording, answer: Tensor, stride: int) -> np.ndarray:
    """From an episode's logits `(classes, tokens)` to `(scored frames, classes)`."""
    tokens = np.arange(recording.first, len(recording)) // stride - recording.first // stride
    # In float32, confident answers would all round to 1 and lose their order.
    return answer.double().softmax(0).T.numpy()[tokens]


class Scorer:
    """Scores one answer per recording, over the labelled frames of all of them together.

    Attributes:
        ranked: The places of the classes in the mAP: those that occur, but for the background.
    """

    def __init__(self, corpus: Corpus, recordings: Sequence[Recording], stride: int) -> None:
        self._recordings = recordings
        self._stride = stride
        truth = np.concatenate([recording.scored for recording in recordings])
        self._labelled = truth.any(axis=1)
        self._truth = truth[self._labelled]
        occurring = np.flatnonzero(truth.any(axis=0)).tolist()
        self.ranked = [k for k in occurring if corpus.classes[k] != corpus.background]

    def __call__(self, answers: Sequence[Tensor]) -> dict[str, float]:
        """The mAP and the accuracy."""
        probabilities = self._probabilities(answers)
        hits = np.take_along_axis(self._truth, probabilities.argmax(axis=1, keepdims=True), axis=1)
        precisions = [
            binary_average_precision(
                torch.from_numpy(probabilities[:, k]),
                torch.from_numpy(self._truth[:, k]).long(),
                validate_args=False,
            )
            for k in self.ranked
        ]
        return {"mAP": float(np.mean(precisions)), "accuracy": float(hits.mean())}

    def _probabilities(self, answers: Sequence[Tensor]) -> np.ndarray:
        pairs = zip(self._recordings, answers, strict=True)
        frames = [frame_probabilities(*pair, self._stride) for pair in pairs]
        return np.concatenate(frames)[self._labelled]
