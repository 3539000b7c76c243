"""Exact attention within one segment, over the memory and the segment's tokens."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from co_nystrom.arguments import FixedOptions
from co_nystrom.functional.capture import dot_product_attention
from co_nystrom.functional.precision import full_precision, widen
from co_nystrom.functional.ring import take


class Slots(NamedTuple):
    """How a piece's rows meet a cache. It is the same in every layer."""

    row: Tensor  # (B, L + 1): the row that each slot takes, if it is `written`
    written: Tensor  # (B, 1, L + 1, 1)
    visible: Tensor  # (B, 1, W + 1, L + 1)


def attend_cached(
    q: Tensor, kv: Tensor, cache: Tensor, slots: Slots, dropout: float
) -> tuple[Tensor, Tensor]:
    """Causal attention, and the next cache. `kv` and `cache` have 2H heads: keys, then values.

    In mid-segment the memory is in the cache already, and row 0 is padding.
    """
    cache = torch.where(slots.written, take(kv, slots.row), cache)
    keys, values = cache.chunk(2, 1)
    return dot_product_attention(q, keys, values, slots.visible, dropout), cache


class SegmentAttention(FixedOptions, nn.Module):
    """Self-attention on `(B, rows, C)`, with the parameters of `nn.MultiheadAttention`.

    It is not one of those, so that nothing that swaps or converts them reaches into the block.
    """

    _fixed_options = ("embed_dim", "num_heads")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
    ) -> None:
        super().__init__()
        self.embed_dim, self.num_heads, self.dropout = embed_dim, num_heads, dropout
        self.out_proj = nn.Linear(embed_dim, embed_dim, device=device, dtype=dtype)
        like = self.out_proj.weight.detach()
        self.in_proj_weight = nn.Parameter(like.new_empty(3 * embed_dim, embed_dim))
        self.in_proj_bias = nn.Parameter(like.new_empty(3 * embed_dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.in_proj_weight)
        nn.init.zeros_(self.in_proj_bias)
        self.out_proj.reset_parameters()

    def forward(
        self,
        x: Tensor,
        *,
        causal: bool = True,
        slots: Slots | None = None,
        cache: list[Tensor] | None = None,
    ) -> Tensor:
        """Attend within a segment. If its earlier rows are in `cache[0]`, that is replaced."""
        qkv = self._project(x)
        with full_precision(x):
            if cache is None or slots is None:
                q, k, v = qkv.chunk(3, 1)
                heads = dot_product_attention(q, k, v, None, self._dropout, causal)
            else:
                q, kv = qkv.split([self.num_heads, 2 * self.num_heads], 1)
                heads, cache[0] = attend_cached(q, kv, cache[0], slots, self._dropout)
        return self._merge(heads)

    @property
    def _dropout(self) -> float:
        return self.dropout if self.training else 0.0

    def _project(self, x: Tensor) -> Tensor:
        """Queries, keys and values as 3H heads. `x` is normalised, so nothing can overflow."""
        qkv = widen(F.linear(x, self.in_proj_weight, self.in_proj_bias))
        return qkv.unflatten(2, (3 * self.num_heads, -1)).transpose(1, 2)

    def _merge(self, heads: Tensor) -> Tensor:
        return self.out_proj(heads.transpose(1, 2).flatten(2).to(self.in_proj_weight.dtype))
