"""Causal attention on one token, in few operations.

The torch form sorts its rings by age, so that it can take many tokens at once. For one token the
order plays no part, so these forms write one place of each ring, and attend to it as it lies.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from co_nystrom.controls import WindowControl
from co_nystrom.controls.base import Chunk
from co_nystrom.functional.pooling import EMPTY
from co_nystrom.functional.ring import span, take
from co_nystrom.modules.base import State
from co_nystrom.modules.nystrom import CoNystromAttention
from co_nystrom.modules.nystrom.landmarks import Segments, link, similarity, softmax_over
from co_nystrom.modules.window import CoWindowAttention

Heads = tuple[Tensor, State]


def shortcuts(module: nn.Module) -> dict[str, Callable[..., Heads]]:
    """By name, the methods of a module that these forms can stand in for."""
    if getattr(type(module), "_steps", None) is WindowControl._steps:
        return {"_steps": _window_control}
    attend = getattr(type(module), "_attend", None)
    if attend is CoWindowAttention._attend and not module._retroactive:
        return {"_attend": _window}
    if attend is CoNystromAttention._attend and not module._retroactive:
        return {"_attend": partial(_continual if module.key_landmarks is None else _fixed, module)}
    return {}


def _window(q: Tensor, k: Tensor, v: Tensor, count: Tensor, state: State) -> Heads:
    position, *rings = state
    queries, keys, values = _written(rings, (q, k, v), position, count)
    return _weights(q, keys, position) @ values, (position + count, queries, keys, values)


def _window_control(chunk: Chunk, state: State, sequence_len: int | None, dropout: float) -> Heads:
    return _window(chunk.q, chunk.k, chunk.v, chunk.count, state)


def _fixed(module: Any, q: Tensor, k: Tensor, v: Tensor, count: Tensor, state: State) -> Heads:
    (position, *rings), (query_marks, key_marks) = state, module._landmarks()
    new = similarity(q, key_marks), similarity(k, query_marks), v
    query_logits, key_logits, values = _written(rings, new, position, count)
    mix = new[0].softmax(-1) @ link(query_marks, key_marks, module.pinv_iterations, None)
    weights = mix @ (key_logits.mT + _absent(position, module.sequence_len)).softmax(-1)
    out = _plus_conv(weights @ values, values, position, module.conv_weight)
    return out, (position + count, query_logits, key_logits, values)


def _continual(module: Any, q: Tensor, k: Tensor, v: Tensor, count: Tensor, state: State) -> Heads:
    position, n, m = state[0], module.sequence_len, module.num_landmarks
    queries, keys, values = _written(list(state[1:4]), (q, k, v), position, count)

    edges = Segments(n, m).start(torch.arange(m + 1, device=q.device))
    real = (count > 0)[:, None, None, None]
    ends = real & ((position % n)[:, None, None, None] == (edges[1:] - 1)[:, None])  # (B, 1, m, 1)
    goes_on, marks, sums = ~ends.any(2), [], []
    for old, carried, x in zip(state[4:6], state[6:], (q, k), strict=True):
        total = carried.unsqueeze(2) + torch.where(real, x, 0)
        marks.append(torch.where(ends, total / edges.diff()[:, None].to(total.dtype), old))
        sums.append(torch.where(goes_on, total.squeeze(2), 0))

    used = position[:, None, None] >= edges[1:] - 1  # (B, 1, m)
    mix = softmax_over(similarity(q, marks[1]), used)
    mix = mix @ link(marks[0], marks[1], module.pinv_iterations, used)
    # Before the first landmark the mix is 0, and the query itself stands in as one more.
    mix = torch.cat([mix, (~used[..., None, :1]).to(mix.dtype).expand_as(mix[..., :1])], -1)
    weights = mix @ _weights(torch.cat([marks[0], q], 2), keys, position)
    out = _plus_conv(weights @ values, values, position, module.conv_weight)
    return out, (position + count, queries, keys, values, *marks, *sums)


def _written(rings: list[Tensor], tokens: State, position: Tensor, count: Tensor) -> list[Tensor]:
    """The rings with each stream's token in its place, unless that is missing."""
    real, after = (count > 0)[:, None, None, None], []
    for ring, token in zip(rings, tokens, strict=True):
        if ring.shape[2] == 1:
            after.append(torch.where(real, token, ring))
        else:
            place = (position % ring.shape[2])[:, None, None, None].expand_as(token)
            after.append(ring.scatter(2, place, torch.where(real, token, ring.gather(2, place))))
    return after


def _absent(position: Tensor, size: int) -> Tensor:
    """What the logits of the places that no token has reached must add, `(B, 1, 1, n)`."""
    places = torch.arange(size, device=position.device)
    return torch.where(places > position[:, None, None, None], EMPTY, 0.0)


def _weights(queries: Tensor, keys: Tensor, position: Tensor) -> Tensor:
    logits = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    return (logits + _absent(position, keys.shape[2])).softmax(-1)


def _plus_conv(out: Tensor, values: Tensor, position: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return out
    taps = weight.shape[1]
    return out + weight[:, None] @ take(values, span(position + 1 - taps, taps) % values.shape[2])
