"""Clips as batches, with a label and a weight for every step."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from ...data.class_folders.splits import Example
from ..base import Batch
from .config import AudioConfig

Clip = Example[np.ndarray]

_CROP_WINDOWS = 2
_VALIDATION_STEPS = 2048  # per batch


class _Placed(NamedTuple):
    """A clip whose first step is `start` of its row."""

    start: int
    clip: Clip


class Batches:
    """Gives blocks `(B, block, T)`, and as targets the labels and the weights, each `(B, T)`.

    Each clip's weights sum to 1. They grow over its first window, as more of it has been heard.
    The retroactive stack answers just for the end of a window, so its rows are single windows.
    """

    def __init__(self, config: AudioConfig, block: int) -> None:
        self._config, self._block = config, block

    def draw(self, clips: Sequence[Clip], rng: np.random.Generator) -> Batch:
        """Random clips, joined end to end.

        A model that has only ever started on a clean state fails at a stream's second word.
        """
        config = self._config
        drawn = [
            self._perturbed(clips[i], rng) for i in rng.integers(len(clips), size=config.batch_size)
        ]
        length = max(_CROP_WINDOWS * config.window, config.shortest_clip)
        rows = [self._laid_out(row, length, rng) for row in self._packed(drawn, length)]
        if not config.mechanism.causal:
            return self._last_windows(rows, length)
        return self._batch(rows, length)

    def whole(self, clips: Sequence[Clip]) -> Iterator[Batch]:
        """Each clip as it is, from a clean state, among others of like length."""
        left = sorted(clips, key=self._steps, reverse=True)
        while left:
            length = self._steps(left[0])
            count = max(1, _VALIDATION_STEPS // length)
            rows, left = [[_Placed(0, clip)] for clip in left[:count]], left[count:]
            causal = self._config.mechanism.causal
            yield self._batch(rows, length) if causal else self._last_windows(rows, length)

    def _steps(self, clip: Clip) -> int:
        return -(-len(clip.content) // self._block)

    def _perturbed(self, clip: Clip, rng: np.random.Generator) -> Clip:
        """A random stretch, at a random speed and volume."""
        config, samples = self._config, clip.content
        speed = (1 + config.speed_jitter) ** rng.uniform(-1, 1)
        gain = 10 ** (config.gain_jitter * rng.uniform(-1, 1) / 20)
        most = _CROP_WINDOWS * config.window * self._block
        spare = max(len(samples) - int(most * speed), min(self._block, len(samples)) // 2)
        stretch = samples[rng.integers(max(1, spare)) :][: int(most * speed) + 1]
        places = np.arange(0, len(stretch), speed)[:most]
        return clip._replace(content=gain * np.interp(places, np.arange(len(stretch)), stretch))

    def _packed(self, clips: Sequence[Clip], length: int) -> list[list[Clip]]:
        """First fit, longest first, which leaves little padding."""
        rows: list[list[Clip]] = []
        room: list[int] = []
        for clip in sorted(clips, key=self._steps, reverse=True):
            steps = self._steps(clip)
            row = next((i for i, free in enumerate(room) if free >= steps), len(rows))
            if row == len(rows):
                rows.append([])
                room.append(length)
            rows[row].append(clip)
            room[row] -= steps
        return rows

    def _laid_out(self, row: list[Clip], length: int, rng: np.random.Generator) -> list[_Placed]:
        """In random order. The room that is left becomes a pause after one of them."""
        pause, paused = length - sum(map(self._steps, row)), rng.integers(len(row))
        placed, start = [], 0
        for i in rng.permutation(len(row)):
            placed.append(_Placed(start, row[i]))
            start += self._steps(row[i]) + (pause if i == paused else 0)
        return placed

    def _batch(self, rows: Sequence[Sequence[_Placed]], length: int) -> Batch:
        samples = np.zeros((len(rows), length * self._block), np.float32)
        labels = np.zeros((len(rows), length), np.int64)
        weights = np.zeros((len(rows), length), np.float32)
        for i, row in enumerate(rows):
            for start, clip in row:
                steps = self._steps(clip)
                heard = np.minimum(np.arange(1, steps + 1), self._config.window) ** 2
                samples[i, start * self._block :][: len(clip.content)] = clip.content
                labels[i, start : start + steps] = clip.label
                weights[i, start : start + steps] = heard / heard.sum()
        blocks = torch.from_numpy(samples).unflatten(1, (length, -1)).mT
        return Batch(blocks, (torch.from_numpy(labels), torch.from_numpy(weights)))

    def _last_windows(self, rows: Sequence[Sequence[_Placed]], length: int) -> Batch:
        """One row per clip: the window that ends with it."""
        window = self._config.window
        blocks = torch.nn.functional.pad(self._batch(rows, length).inputs, (window, 0))
        ends = [(i, s + self._steps(c), c.label) for i, row in enumerate(rows) for s, c in row]
        inputs = torch.stack([blocks[i, :, end : end + window] for i, end, _ in ends])
        labels = torch.tensor([[label] * window for *_, label in ends])
        weights = torch.zeros(labels.shape)
        weights[:, -1] = 1
        return Batch(inputs, (labels, weights))
