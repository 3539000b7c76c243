"""Batches of sequences of like length, so that little of the work goes to padding."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

Item = TypeVar("Item")
Joined = TypeVar("Joined")
_MOST_BUCKETS = 32
_COMPANY = 4  # Batches' worth to draw from, so that an item meets others from draw to draw.


class ByLength(Generic[Item, Joined]):
    """One split's `items`, from the shortest to the longest. `join` pads some into a batch."""

    def __init__(
        self,
        items: Iterable[Item],
        batch_size: int,
        length: Callable[[Item], Any],
        join: Callable[[Sequence[Item]], Joined],
    ) -> None:
        self.items, self._size, self._join = sorted(items, key=length), batch_size, join
        buckets = min(_MOST_BUCKETS, len(self.items) // (_COMPANY * batch_size))
        self._buckets = np.array_split(np.arange(len(self.items)), max(1, buckets))

    def draw(self, rng: np.random.Generator) -> Joined:
        """From one bucket. The buckets are equally full, so no length is favoured."""
        bucket = self._buckets[rng.integers(len(self._buckets))]
        chosen = rng.choice(bucket, min(self._size, len(bucket)), replace=False)
        return self._join([self.items[i] for i in chosen])

    def draw_near(self, rng: np.random.Generator) -> Joined:
        """From around one item: less padding than in a bucket, and less varied company."""
        # The span may hang over either end, or the items there would seldom be drawn.
        middle, reach = int(rng.integers(len(self.items))), _COMPANY * self._size // 2
        near = self.items[max(0, middle - reach) : middle + reach]
        return self._join([near[i] for i in rng.permutation(len(near))[: self._size]])

    def whole(self) -> list[Joined]:
        starts = range(0, len(self.items), self._size)
        return [self._join(self.items[start : start + self._size]) for start in starts]
