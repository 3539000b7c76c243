"""Exact attention over a ring of keys and values."""

import math

from co_nystrom.kernels.dense import matvec, vecmat
from co_nystrom.kernels.jit import Array, Arrays, inlined, kernel, piece
from co_nystrom.kernels.rows import admit, copy, softmax


@inlined
def split(qkv: Array, head: int, width: int) -> tuple[Array, Array, Array]:
    """One head's query, key and value in a projected token."""
    q, channels = head * width, len(qkv) // 3
    k, v = q + channels, q + 2 * channels
    return qkv[q : q + width], qkv[k : k + width], qkv[v : v + width]


@piece
def attend(out: Array, query: Array, keys: Array, values: Array, weights: Array) -> None:
    """One query over the first `len(weights)` keys."""
    matvec(weights, keys, query, 1 / math.sqrt(len(query)))
    softmax(weights)
    vecmat(out, weights, values)


@kernel
def window_steps(out: Array, x: Array, qkv: Array, state: Arrays, work: Array) -> None:
    """`state` is laid out as `WindowState`, and `work` is as long as the window."""
    positions, queries, keys, values = state
    streams, heads, size, width = values.shape
    for row in range(len(x)):
        if not admit(x[row], qkv[row], out[row]):
            continue
        b = row // (len(x) // streams)
        place, weights = positions[b] % size, work[: min(positions[b] + 1, size)]
        for h in range(heads):
            q, k, v = split(qkv[row], h, width)
            copy(queries[b, h, 0], q)
            copy(keys[b, h, place], k)
            copy(values[b, h, place], v)
            attend(out[row][h * width : (h + 1) * width], q, keys[b, h], values[b, h], weights)
        positions[b] += 1
