"""Labelled streams, whatever files they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Recording:
    """One stream.

    Attributes:
        name: What the user calls it.
        read: Gives the network's input for a slice of the frames, `(frames, channels)` in float32.
            Video features stay where they are until then.
        truth: `(frames, classes)`, true where a class applies. A frame may have several, and one
            that has none is not scored.
        first: The first frame that belongs to the split. Earlier ones only fill the state.
    """

    name: str
    read: Callable[[slice], np.ndarray]
    truth: np.ndarray
    first: int = 0

    def __len__(self) -> int:
        return len(self.truth)

    @property
    def scored(self) -> np.ndarray:
        """The truth from `first` on."""
        return self.truth[self.first :]


@dataclass(frozen=True)
class Corpus:
    """All that a reader found.

    Attributes:
        classes: The labels, in the order of `Recording.truth`.
        background: The label that mAP leaves out, if there is one.
        source: How a predictor reads live input, as JSON values: `{"table": ...}` for a
            `RowFeed`, or `{"vectors": {name: width}}`.
        files: Those that were read.
        notes: Tell the user how they were understood.
    """

    train: list[Recording]
    validation: list[Recording]
    test: list[Recording]
    classes: list[str]
    background: str | None
    source: dict[str, Any]
    files: list[Path]
    notes: list[str]


def hold_out(items: Sequence[T], share: float) -> list[T]:
    """Picks a share of two or more items, evenly spaced: at least one, and never all.

    >>> hold_out(range(20), 0.2), hold_out("ab", 0.9)
    ([2, 7, 12, 17], ['b'])
    """
    count = min(max(1, round(share * len(items))), len(items) - 1)
    return [items[(2 * i + 1) * len(items) // (2 * count)] for i in range(count)]
