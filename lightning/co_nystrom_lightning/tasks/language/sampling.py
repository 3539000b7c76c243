"""How a token is drawn from a step's logits."""

import math
from dataclasses import dataclass

import numpy as np

from ...errors import UsageError, flag


@dataclass(frozen=True)
class Sampling:
    """The options of `generate`, checked.

    Attributes:
        tokens: How many to draw. With None there is no end.
        temperature: Divides the logits. With 0, the likeliest token is always taken.
        top_k: Only so many of the likeliest tokens can be drawn.
        seed: Of the draws.
    """

    tokens: int | None = None
    temperature: float = 1.0
    top_k: int | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        for key, least in {"tokens": 0, "temperature": 0, "top_k": 1, "seed": 0}.items():
            value = getattr(self, key)
            if value is not None and not least <= value < math.inf:
                raise UsageError(f"{flag(key)} must be at least {least}, got {value}")

    def draw(self, logits: np.ndarray, rng: np.random.Generator) -> int:
        """One token's number."""
        if self.temperature == 0:
            return int(logits.argmax())
        if self.top_k is None or self.top_k >= len(logits):
            return self._among(logits, rng)
        best = np.sort(logits.argpartition(-self.top_k)[-self.top_k :])
        return int(best[self._among(logits[best], rng)])

    def _among(self, logits: np.ndarray, rng: np.random.Generator) -> int:
        odds = np.exp((logits - logits.max()) / max(self.temperature, 1e-20))
        sums = odds.cumsum(dtype=np.float64)
        return int(sums.searchsorted(rng.random() * sums[-1], side="right"))
