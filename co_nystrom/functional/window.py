"""Exact attention over a sliding window."""

from typing import NamedTuple

import torch
from torch import Tensor

from co_nystrom.functional.capture import dot_product_attention
from co_nystrom.functional.ring import absent, arrived, blocks, even_length, extend, rewind


class WindowState(NamedTuple):
    position: Tensor  # (B,)
    queries: Tensor  # (B, H, n if retroactive else 1, d)
    keys: Tensor  # (B, H, n, d)
    values: Tensor  # (B, H, n, d)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, dropout: float) -> Tensor:
    """Attention over `(B, H, S, tokens, d)`, block by block, with a `(B, S, L, K)` mask."""
    flat = [x.transpose(1, 2).flatten(0, 1) for x in (q, k, v)]
    mask = None if mask is None else mask.flatten(0, 1).unsqueeze(1)
    out = dot_product_attention(flat[0], flat[1], flat[2], mask, dropout)
    return out.unflatten(0, (-1, q.shape[2])).transpose(1, 2)


def causal_window(
    q: Tensor, keys: Tensor, values: Tensor, position: Tensor, dropout: float
) -> Tensor:
    """Each of T queries attends to its last n tokens, out of the n + T that `extend` gives."""
    steps = q.shape[2]
    size = keys.shape[2] - steps
    # Short blocks waste less on the corners of the band, and long ones copy fewer keys.
    length = even_length(steps, max(64, size // 4))
    age = torch.arange(length, device=q.device)[:, None] - torch.arange(
        -size, length, device=q.device
    )
    early = blocks((~arrived(position, size, steps))[..., None], length, size).mT
    mask = (age >= 0) & (age < size) & ~early
    k, v = blocks(keys, length, size), blocks(values, length, size)
    return attend(blocks(q, length), k, v, mask, dropout).flatten(2, 3)[:, :, :steps]


def windows(tokens: Tensor, steps: int) -> Tensor:
    """The window of each step, `(B, H, T, n, d)`, out of the n + T tokens that `extend` gives."""
    return blocks(tokens[:, :, 1:], 1, tokens.shape[2] - steps - 1)


def window_steps(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    count: Tensor,
    state: WindowState,
    *,
    retroactive: bool,
    dropout: float,
) -> tuple[Tensor, WindowState]:
    """Advance by T tokens. Gives `(B, H, T, d)`, or `(B, H, T, n, d)` if retroactive."""
    position, *rings = state
    tokens = [extend(ring, new, position) for ring, new in zip(rings, (q, k, v), strict=True)]
    if retroactive:
        q, k, v = (windows(x, q.shape[2]) for x in tokens)
        out = attend(q, k, v, None, dropout)
    else:
        out = causal_window(q, tokens[1], tokens[2], position, dropout)
    rings = [rewind(x, r.shape[2], position, count) for x, r in zip(tokens, rings, strict=True)]
    return out, WindowState(position + count, *rings)


def ring_weights(queries: Tensor, keys: Tensor, position: Tensor) -> Tensor:
    """Over a ring of keys as it lies, whose order plays no part for a single token."""
    logits = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    return (logits + absent(position, keys.shape[2])).softmax(-1)
