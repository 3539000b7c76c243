"""Attention over m slots, each of which is a weighted mean of keys and of values.

A token's key and value travel as one row of 2·d, which is called a pair.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from co_nystrom.functional.missing import real_tokens
from co_nystrom.functional.pooling import EMPTY, Prefix, Sums, Tokens
from co_nystrom.functional.ring import arrived, blocks, even_length, extend, rewind
from co_nystrom.functional.running import Running

State = tuple[Tensor, ...]
Steps = Callable[..., tuple[Tensor, State]]

# Longer clips go block by block, which keeps the work linear and what it touches in the cache.
BLOCK = 512


class Memory(NamedTuple):
    """Slots that all queries share."""

    pairs: Tensor  # (B, H, m, 2·d)
    filled: Tensor  # (B, H or 1, m), bool

    @classmethod
    def of(cls, pooled: Sums) -> "Memory":
        return cls(pooled.means(), pooled.total > 0)


def slot_weights(products: Tensor, width: int, filled: Tensor, dropout: float) -> Tensor:
    """softmax(s·products) over the filled slots. If none is, all get weight and must hold 0."""
    return F.dropout(torch.where(filled, products * width**-0.5, EMPTY).softmax(-1), dropout)


def read(q: Tensor, memory: Memory, dropout: float = 0.0) -> Tensor:
    """Queries `(B, H, L, d)` attend to the filled slots, and get 0 if there is none."""
    keys, values = memory.pairs.chunk(2, -1)
    return slot_weights(q @ keys.mT, q.shape[-1], memory.filled.unsqueeze(-2), dropout) @ values


def _read_running(q: Tensor, slots: Running, dropout: float) -> Tensor:
    return slots.read(slot_weights(slots.score(q), q.shape[-1], slots.filled, dropout))


def in_blocks(steps: Steps) -> Steps:
    """Make `steps(q, *tokens, count=, state=, ...)` take a long clip one block after another."""

    @wraps(steps)
    def blockwise(
        *clips: Tensor, count: Tensor, state: State, **options: Any
    ) -> tuple[Tensor, State]:
        if clips[0].shape[2] <= BLOCK:
            return steps(*clips, count=count, state=state, **options)
        outputs = []
        for pieces in zip(*(x.split(BLOCK, 2) for x in clips), strict=True):
            out, state = steps(*pieces, count=count.clamp(0, BLOCK), state=state, **options)
            outputs.append(out)
            count = count - BLOCK
        return torch.cat(outputs, 2), state

    return blockwise


@in_blocks
def prefix_steps(
    q: Tensor, logits: Tensor, pairs: Tensor, *, count: Tensor, state: State, dropout: float
) -> tuple[Tensor, State]:
    """Advance slots that pool the whole stream. `state` is the position and then a `Prefix`."""
    real = real_tokens(count, q.shape[2])
    before = Prefix(*state[1:])
    new = Tokens(torch.where(real[:, None, :, None], logits, EMPTY), pairs)
    after = before.plus(new)
    if q.shape[2] == 1:
        out = read(q, Memory.of(after.summary()), dropout)
    else:
        out = _read_running(q, Running(before.summary(), new, keys=q.shape[3]), dropout)
    # Adding nothing could still move a remainder into its sum.
    kept = (
        torch.where((count > 0).view(-1, *(1,) * (old.ndim - 1)), changed, old)
        for changed, old in zip(after, before, strict=True)
    )
    return out, (state[0] + count, *kept)


@in_blocks
def windowed_steps(
    q: Tensor, logits: Tensor, pairs: Tensor, *, count: Tensor, state: State, dropout: float
) -> tuple[Tensor, State]:
    """Advance slots that pool the last n tokens. `state` is the position, logits and pairs."""
    position, steps, size = state[0], q.shape[2], state[1].shape[2]
    logits, pairs = extend(state[1], logits, position), extend(state[2], pairs, position)
    seen = torch.where(arrived(position, size, steps)[:, None, :, None], logits, EMPTY)

    if steps == 1:
        out = read(q, Memory.of(Sums.of(Tokens(seen, pairs).part(1))), dropout)
    else:
        length = even_length(steps, size)
        cut = Tokens(blocks(seen, length, size), blocks(pairs, length, size))
        slots = Running.over_window(cut, size, keys=q.shape[3])
        out = _read_running(blocks(q, length), slots, dropout).flatten(2, 3)[:, :, :steps]
    return out, (position + count, *(rewind(x, size, position, count) for x in (logits, pairs)))
