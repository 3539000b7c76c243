"""Training, validation and test rows, in time order."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from ...errors import UsageError


class Splits(NamedTuple):
    """Three consecutive ranges of rows."""

    train: range
    validation: range
    test: range

    @classmethod
    def of(cls, rows: int, split: Sequence[float]) -> Self:
        """Cuts `rows` by three shares that sum to 1, or by three row counts.

        >>> Splits.of(100, [0.7, 0.1, 0.2])
        Splits(train=range(0, 70), validation=range(70, 80), test=range(80, 100))
        >>> Splits.of(100, [50, 20, 20]).test
        range(70, 90)
        """
        if len(split) != 3 or not all(part > 0 for part in split):
            raise UsageError(f"--split must be three positive numbers, got {list(split)}")
        if abs(sum(split) - 1) < 1e-6:
            ends = [round(rows * split[0]), round(rows * (split[0] + split[1])), rows]
        elif all(float(part).is_integer() for part in split):
            ends = [int(sum(split[: i + 1])) for i in range(3)]
        else:
            raise UsageError(f"--split must sum to 1, or be row counts; got {list(split)}")
        if ends[2] > rows:
            raise UsageError(f"--split asks for {ends[2]:,} rows, and the table has {rows:,}")
        return cls(range(ends[0]), range(ends[0], ends[1]), range(ends[1], ends[2]))
