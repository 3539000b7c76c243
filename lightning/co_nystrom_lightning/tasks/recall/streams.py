"""The generated streams.

Every step shows a value and asks for a key. A step that also shows a key is that key's *cue*, and
the others are noise. Each key has one cue, and a question's answer is the value shown there.

All values and questions are drawn independently, and no answer is ever shown. So nothing but the
cue itself says anything about an answer.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .config import RecallConfig

NO_KEY = -1
UNSCORED = -1


class Streams(NamedTuple):
    inputs: Tensor  # (B, channels, T)
    truth: Tensor  # (B, T): each question's answer, or UNSCORED
    distances: Tensor  # (B, T): 1 if the cue is in the last `window` steps, 2 in those before, ...


def encode(config: RecallConfig, keys: np.ndarray, values: np.ndarray, asks: np.ndarray) -> Tensor:
    """Steps as one-hot channels, on a new last axis: the key, the value and the question."""
    parts = (keys, config.load), (values, config.values), (asks, config.load)
    channels = [numbers[..., None] == np.arange(count) for numbers, count in parts]
    return torch.from_numpy(np.concatenate(channels, -1, dtype=np.float32))


def draw(
    config: RecallConfig,
    rng: np.random.Generator,
    count: int,
    segments: int,
    balanced: bool = False,
) -> Streams:
    """Streams that go on until their last cue is `segments` away.

    If `balanced`, each key gets every value in as many streams, so that no fixed guess is lucky.
    """
    shape = count, config.opening + segments * config.window
    rows = np.arange(count)[:, None]
    cues = rng.random((count, config.opening)).argsort(1)[:, : config.load]  # each key's step
    keys = np.full(shape, NO_KEY)
    keys[rows, cues] = np.arange(config.load)
    values, asks = rng.integers(config.values, size=shape), rng.integers(config.load, size=shape)
    if balanced:
        dealt = np.broadcast_to(rows % config.values, cues.shape)
        values[rows, cues] = rng.permuted(dealt, axis=0)

    asked = cues[rows, asks]
    ages = np.arange(shape[1]) - asked
    distances = ages // config.window + 1
    # A question on the cue's own step needs no memory.
    truth = np.where((ages > 0) & (distances <= segments), values[rows, asked], UNSCORED)
    inputs = encode(config, keys, values, asks).mT
    return Streams(inputs, torch.from_numpy(truth), torch.from_numpy(distances))


def evened(streams: Streams, segments: int, rng: np.random.Generator) -> Streams:
    """Leaves questions unscored at random, until each distance has as many as the rarest."""
    truth, distances = streams.truth.numpy().ravel(), streams.distances.numpy().ravel()
    groups = [np.flatnonzero((truth != UNSCORED) & (distances == d + 1)) for d in range(segments)]
    least = min(map(len, groups))
    kept = np.concatenate([rng.choice(group, least, replace=False) for group in groups])
    even = np.full_like(truth, UNSCORED)
    even[kept] = truth[kept]
    return streams._replace(truth=torch.from_numpy(even).view_as(streams.truth))
