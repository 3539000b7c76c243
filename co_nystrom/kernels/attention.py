"""One head's exact attention over some keys and values."""

import math

from co_nystrom.kernels.dense import matvec, vecmat
from co_nystrom.kernels.jit import Array, inlined, piece
from co_nystrom.kernels.rows import softmax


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
