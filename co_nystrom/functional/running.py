"""Softmax pooling at every step of a window or a prefix, for Nyström's summary and ABC's slots.

Nothing is ever subtracted, and every step is scaled by just what it can see. So an outlier has no
effect before it comes or after it leaves, whatever its size.

A block of L ≤ n steps spans n + L tokens: L that leave, n − L that stay, and L that arrive.
Step r sees arriving token i if i ≤ r, and leaving token i otherwise. The same holds between
chunks of tokens, so each step mixes the c single tokens of its own chunk with one summary of all
the rest. With c about the cube root of L, no L × L matrix is built and no slot is spelled out.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from co_nystrom.functional.capture import fixed
from co_nystrom.functional.pooling import EMPTY, Sums, Tokens, shift_of, weigh
from co_nystrom.functional.ring import even_length


class Running:
    """The slots after each of L steps, never spelled out.

    Args:
        staying: What every step sees, `(..., m)`.
        arriving: L tokens. Step r sees token i if i ≤ r.
        leaving: L tokens, or `None`. Step r sees token i if i > r.
        keys: How many of a token's first channels are a key, for `score`. `read` has the rest.
    """

    def __init__(
        self, staying: Sums, arriving: Tokens, leaving: Tokens | None = None, keys: int = 0
    ) -> None:
        self._steps, device = fixed(arriving.logits.shape[-2]), arriving.logits.device
        self._chunk = chunk = even_length(self._steps, round(1.5 * self._steps ** (1 / 3)) + 2)
        sides = [side.chunks(chunk) for side in (arriving, leaving) if side is not None]

        order = torch.arange(sides[0].logits.shape[-3], device=device)
        sees = [order[:, None] >= 0, order < order[:, None], order > order[:, None]]
        rest = Sums(*(x.unsqueeze(staying.shift.ndim - 1) for x in staying))
        far = rest.joined(*map(Sums.of, sides)).merged(torch.cat(sees[: 1 + len(sides)], 1))

        self._came = torch.ones(chunk, chunk, dtype=torch.bool, device=device).tril()
        otherwise = EMPTY if leaving is None else sides[1].logits.unsqueeze(-3)
        near = torch.where(self._came[..., None], sides[0].logits.unsqueeze(-3), otherwise)
        shift = torch.maximum(shift_of(near, -2), far.shift.unsqueeze(-2))
        self._near = weigh(near, shift.unsqueeze(-2))  # (..., chunks, step, token, m)
        self._far = weigh(far.shift.unsqueeze(-2), shift)  # (..., chunks, step, m)
        total = self._near.sum(-2) + self._far * far.total.unsqueeze(-2)

        self.filled = self._whole(total > 0)
        self._share = torch.where(total > 0, total, 1).reciprocal()
        self._far_keys, self._far_values = _parted(far.sums, keys)
        self._keys, self._values = zip(*(_parted(side.values, keys) for side in sides), strict=True)

    @classmethod
    def over_window(cls, tokens: Tokens, size: int, keys: int = 0) -> "Running":
        """From n + L tokens, oldest first, with L ≤ n. Step r sees tokens r + 1 … r + n."""
        steps = tokens.logits.shape[-2] - size
        staying = tokens.part(steps, size)
        if steps == size:  # No token stays, so an absent one stands in.
            first = tokens.part(0, 1)
            staying = Tokens(torch.full_like(first.logits, EMPTY), first.values)
        return cls(Sums.of(staying), tokens.part(size), tokens.part(0, steps), keys)

    def score(self, queries: Tensor) -> Tensor:
        """Each step's query, `(..., L, d)`, times the keys of its slots: `(..., L, m)`."""
        queries = self._cut(queries)
        products = [queries @ keys.mT for keys in self._keys]
        each = torch.where(self._came, products[0], products[-1])
        near = (each.unsqueeze(-1) * self._near).sum(-2)
        return self._whole((near + self._far * (queries @ self._far_keys.mT)) * self._share)

    def read(self, mix: Tensor) -> Tensor:
        """Each step's mix, `(..., L, m)`, of the values of its slots: `(..., L, d)`."""
        mix = self._cut(mix) * self._share
        each = (self._near * mix.unsqueeze(-2)).sum(-1)
        out = (mix * self._far) @ self._far_values
        for values, seen in zip(self._values, (self._came, ~self._came), strict=False):
            out = out + (each * seen) @ values
        return self._whole(out)

    def _cut(self, x: Tensor) -> Tensor:
        return F.pad(x, (0, 0, 0, -self._steps % self._chunk)).unflatten(-2, (-1, self._chunk))

    def _whole(self, x: Tensor) -> Tensor:
        return x.flatten(-3, -2)[..., : self._steps, :]


def _parted(x: Tensor, keys: int) -> Sequence[Tensor]:
    """Keys and values. Splitting off no keys would still cost `backward` a copy."""
    return x.split([keys, x.shape[-1] - keys], -1) if keys else (x, x)


def read_window(tokens: Tokens, size: int, mix: Tensor) -> Tensor:
    """Σ_j mix[r, j] · (slot j over tokens r + 1 … r + n), for each of L ≤ n steps r.

    Args:
        tokens: n + L tokens, oldest first.
        size: The window's length n.
        mix: `(..., L, m)`.

    Returns:
        `(..., L, d)`.
    """
    if mix.shape[-2] == 1:
        return mix @ (tokens.logits[..., 1:, :].softmax(-2).mT @ tokens.values[..., 1:, :])
    return Running.over_window(tokens, size).read(mix)
