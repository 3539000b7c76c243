"""Stretches of a recording, as tokens of `stride` frames.

A token ends on the first frame that it answers for, so no answer waits for a later frame:

    frames   ·  ·  0 │ 1  2  3 │ 4  5  6      stride 3, with zeros before frame 0
    token          0 │       1 │       2
    answers     0–2  │    3–5  │    6–8
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from .recordings import Recording


@dataclass(frozen=True)
class Clip:
    """`tokens` tokens, of which the first ends on frame `start`."""

    recording: Recording
    stride: int
    start: int
    tokens: int

    @classmethod
    def covering(cls, recording: Recording, stride: int, context: int, window: int) -> Self:
        """All the scored frames, after `context` tokens if the recording has them."""
        # Starting on a multiple of the window cuts tokens and landmarks' segments where a stream
        # from the first frame cuts them, so the scores are those that a predictor earns.
        start = max(0, recording.first // stride - context) // window * window * stride
        return cls(recording, stride, start, -((start - len(recording)) // stride))

    @property
    def context(self) -> int:
        """Tokens before the one that answers for the first scored frame."""
        return max(0, self.recording.first - self.start) // self.stride

    def inputs(self) -> Tensor:
        """`(stride·channels, tokens)`. A recording that is too short for the clip repeats."""
        first = self.start - self.stride + 1
        size = self.tokens * self.stride
        frames = self.recording.read(slice(max(0, first), min(first + size, len(self.recording))))
        if first < 0:
            frames = np.pad(frames, ((-first, 0), (0, 0)))
        if len(frames) < size:  # Not zeros, which k-means would take for landmarks.
            frames = np.resize(frames, (size, frames.shape[1]))
        return torch.from_numpy(frames.reshape(self.tokens, -1)).T

    def counts(self) -> Tensor:
        """`(classes, tokens)`: the scored frames of each class that each token answers for."""
        truth = self.recording.truth[self.start : self.start + self.tokens * self.stride]
        shares = np.zeros((self.tokens * self.stride, truth.shape[1]), np.float32)
        shares[: len(truth)] = truth / np.maximum(1, truth.sum(axis=1, keepdims=True))
        shares[: max(0, self.recording.first - self.start)] = 0
        return torch.from_numpy(shares.reshape(self.tokens, self.stride, -1).sum(axis=1)).T
