"""Batches of documents of similar length, so that little of the work goes to padding."""

from collections.abc import Sequence

import numpy as np
import torch

from ...data.class_folders import Example
from ..base import Batch
from .encoder import Padded

__all__ = ["ByLength"]

_MOST_BUCKETS = 32
_BATCHES_PER_BUCKET = 4  # At least, so that a document meets other ones from draw to draw.


class ByLength:
    """One split's documents, as token numbers."""

    def __init__(self, examples: Sequence[Example[np.ndarray]], batch_size: int) -> None:
        self._examples = sorted(examples, key=lambda example: len(example.content))
        self._size = batch_size
        buckets = min(_MOST_BUCKETS, len(examples) // (_BATCHES_PER_BUCKET * batch_size))
        self._buckets = np.array_split(np.arange(len(examples)), max(1, buckets))

    def draw(self, rng: np.random.Generator) -> Batch:
        """From one bucket. The buckets are equally full, so no length is favoured."""
        bucket = self._buckets[rng.integers(len(self._buckets))]
        chosen = rng.choice(bucket, min(self._size, len(bucket)), replace=False)
        return _batch([self._examples[i] for i in chosen])

    def whole(self) -> list[Batch]:
        starts = range(0, len(self._examples), self._size)
        return [_batch(self._examples[start : start + self._size]) for start in starts]


def _batch(examples: Sequence[Example[np.ndarray]]) -> Batch:
    labels = torch.tensor([example.label for example in examples])
    return Batch(Padded.of([example.content for example in examples]), labels)
