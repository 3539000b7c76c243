"""How one column's cells become numbers, as learnt from the training split."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from .fence import Fence, is_constant

# In standard deviations. A wilder value would overflow float32 inside the network.
LIMIT = 1e4
_LEAST_LIMIT = 10.0
_TARGET_LIMIT = 1e7  # A forecast takes a far level out before the network sees it.
_MOST_CATEGORIES = 16
_OTHER = -1.0


@dataclass(frozen=True)
class Column:
    """A numeric column with its scaling, or a text column with its commonest values.

    Attributes:
        fence: Learnt from the training split, if that was screened.
        limit: The most standard deviations that a token shows, if that is not `LIMIT`.
    """

    name: str
    mean: float = 0.0
    scale: float = 1.0
    categories: list[str] = field(default_factory=list)
    fence: Fence | None = None
    limit: float | None = None

    @staticmethod
    def varies(cells: np.ndarray, is_screened: bool) -> bool:
        """Whether numbers give a scale. If they are not screened, every difference is real."""
        return not is_constant(cells) if is_screened else len(set(cells[np.isfinite(cells)])) > 1

    @classmethod
    def of_numbers(cls, name: str, cells: np.ndarray, fence: Fence | None, is_target: bool) -> Self:
        """Standardises by `cells`, which must hold a number. A constant keeps its unit."""
        known = cells[np.isfinite(cells)]
        mean = float(known.mean())
        scale = float(known.std()) if cls.varies(known, fence is not None) else 1.0
        if fence is None:
            return cls(name, mean, scale)
        # Weights that were learnt on a narrow range say nothing about a value far outside it.
        limit = max(_LEAST_LIMIT, 2 * float(np.abs(known - mean).max()) / scale)
        return cls(name, mean, scale, fence=fence, limit=_TARGET_LIMIT if is_target else limit)

    @classmethod
    def of_text(cls, name: str, cells: np.ndarray) -> Self | None:
        """`None` for a column without categories: one constant, or free text such as an id."""
        counts = Counter(cell for cell in cells if isinstance(cell, str))
        commonest = [(text, n) for text, n in counts.most_common(_MOST_CATEGORIES) if n > 1]
        if len(counts) < 2 or 2 * sum(n for _, n in commonest) < counts.total():
            return None
        return cls(name, categories=[text for text, _ in commonest])

    def to_dict(self) -> dict[str, Any]:
        stored = asdict(self) | {"fence": self.fence and list(self.fence)}
        return {key: value for key, value in stored.items() if value is not None}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        fence = Fence(*stored["fence"]) if "fence" in stored else None
        return cls(**{**stored, "fence": fence})

    @property
    def first_fence(self) -> Fence:
        """The one that a live stream starts with."""
        return self.fence or Fence.of_spread(self.mean, self.scale)

    def read(self, cells: np.ndarray) -> np.ndarray:
        """Standardised values or category numbers, with NaN for a missing cell.

        >>> Column("wind", categories=["N", "S"]).read(np.array(["S", None, "E"]))
        array([ 1., nan, -1.])
        """
        if self.categories:
            return np.array([self.read_one(cell) for cell in cells], np.float64)
        values = (cells.astype(np.float64) - self.mean) / self.scale
        return np.where(np.isfinite(values), values, np.nan)

    def read_one(self, cell: Any) -> float:
        """`read` for one cell."""
        if not self.categories:
            value = (cell - self.mean) / self.scale
            return value if math.isfinite(value) else math.nan
        if not isinstance(cell, str):
            return math.nan
        return float(self.categories.index(cell)) if cell in self.categories else _OTHER

    def unscale(self, values: np.ndarray) -> np.ndarray:
        """From standardised values back to the user's units."""
        return values.astype(np.float64) * self.scale + self.mean
