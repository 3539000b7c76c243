"""Picks a fixed number of frames from a clip whose length is not known in advance."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

Frame = TypeVar("Frame")
_CANDIDATES = 8  # The most that are held for each frame that is wanted.


def sample_evenly(
    frames: Iterable[tuple[Frame, float]], count: int, shrink: Callable[[Frame], np.ndarray]
) -> np.ndarray:
    """Cuts a clip into `count` equal spans of time, and gives the frame in the middle of each.

    It notes which frame shows at each tick of a clock. Whenever it holds too many, it drops
    every other one and halves the clock's rate, so its memory is bounded.

    Args:
        frames: One or more, each with the time that it shows for. A usual frame's is 1.
        count: How many to pick. A short clip's are repeated.
        shrink: Gives a frame's pixels. It is not called for frames between two ticks.

    Examples:
        >>> sample_evenly([(frame, 1) for frame in range(12)], 4, np.array).tolist()
        [1, 4, 7, 10]
    """
    held: list[np.ndarray] = []
    tick, end = 1, 0.0
    for frame, duration in frames:
        end += duration
        pixels = None
        # Ticks fall in mid-frame, where the rounding of timestamps cannot move them to another.
        while not held or len(held) * tick + 0.5 < end:
            pixels = shrink(frame) if pixels is None else pixels
            held.append(pixels)
            if len(held) > _CANDIDATES * count:
                held, tick = held[::2], 2 * tick
    middles = (np.arange(count) + 0.5) * end / count
    nearest = np.floor((middles - 0.5) / tick + 0.5).clip(0, len(held) - 1)
    return np.stack([held[int(i)] for i in nearest])
