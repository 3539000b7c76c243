"""The two factors whose product is every Nyström answer in the window."""

import math

import numpy as np

from co_nystrom.kernels import pooling
from co_nystrom.kernels.dense import matvec
from co_nystrom.kernels.jit import Array, kernel, piece
from co_nystrom.kernels.simd import LANES, exp, load, maximum, single, store


@kernel
def summarize(out: Array, sums: Array, ledger: Array, inverses: Array) -> None:
    """out = pinv(A) · slots, `(B, H, m, d)`: what every query in the window takes a mix of."""
    for b in range(out.shape[0]):
        for h in range(out.shape[1]):
            inverse = inverses[b % len(inverses), h]
            for j in range(out.shape[2]):
                pooling.read(out[b, h, j], inverse[j], sums[b, h], ledger[b, h])


@kernel
def window_shares(out: Array, positions: Array, queries: Array, key_landmarks: Array) -> None:
    """out = softmax(s·Q·K̃ᵀ)ᵀ, `(B, H, m, n)`, oldest first.

    With no `key_landmarks` the ring of `queries` holds their logits already.
    """
    streams, heads, slots, size = out.shape
    for b in range(streams):
        oldest = positions[b] % size
        for h in range(heads):
            ring, shares = queries[b, h], out[b, h]
            if key_landmarks.size:
                scale = 1 / math.sqrt(ring.shape[1])
                for j in range(slots):
                    matvec(shares[j][: size - oldest], ring[oldest:], key_landmarks[b, h, j], scale)
                    matvec(shares[j][size - oldest :], ring, key_landmarks[b, h, j], scale)
            else:
                _transpose(shares, 0, ring[oldest:])
                _transpose(shares, size - oldest, ring[:oldest])
            _softmax_columns(shares)


@piece
def _transpose(out: Array, column: int, x: Array) -> None:
    for start in range(0, len(x), 64):  # few enough rows to stay in the nearest cache
        rows = x[start : start + 64]
        for j in range(x.shape[1]):
            target = out[j][column + start :]
            for i in range(len(rows)):
                target[i] = rows[i, j]


@piece
def _softmax_columns(x: Array) -> None:
    for i in range(0, x.shape[1], LANES):
        peak, total = single(-np.inf), single(0)
        for j in range(len(x)):
            peak = maximum(load(x[j], i), peak)
        for j in range(len(x)):
            weights = exp(load(x[j], i) - peak)
            store(x[j], i, weights)
            total += weights
        share = 1.0 / total
        for j in range(len(x)):
            store(x[j], i, load(x[j], i) * share)
