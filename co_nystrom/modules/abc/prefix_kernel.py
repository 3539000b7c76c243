"""Softmax pooling over an endless stream, in O(m·d) per step.

For one head, a pool is laid out as the torch form's `Prefix`: the shifts, the totals and the sums,
and then the remainders that rounding has left out of those two.
"""

import numpy as np

from co_nystrom.kernels.jit import Array, Arrays, inlined
from co_nystrom.kernels.simd import LANES, exp, load, store

LOWEST = -1e30  # the shift of an empty slot, which the state holds as 0


@inlined
def weigh(pool: Arrays, logits: Array) -> None:
    """Turn a token's logits into its weights, in place, and add those to the totals."""
    shifts, totals, sums, total_remainders, sums_remainders = pool
    for j in range(len(logits)):
        if (totals[j] == 0 or logits[j] > shifts[j]) and logits[j] > LOWEST:
            shift = np.ceil(logits[j])
            kept = np.float32(0) if totals[j] == 0 else np.exp(shifts[j] - shift)
            shifts[j] = shift
            totals[j] *= kept
            total_remainders[j] *= kept
            for i in range(sums.shape[1]):
                sums[j, i] *= kept
                sums_remainders[j, i] *= kept
    for j in range(0, len(logits), LANES):
        weights = exp(load(logits, j) - load(shifts, j))
        store(logits, j, weights)
        old, new = load(totals, j), weights + load(total_remainders, j)
        total = old + new
        store(totals, j, total)
        store(total_remainders, j, new - (total - old))


@inlined
def add(pool: Arrays, weights: Array, value: Array) -> None:
    """Add a token to the sums, with the weights that `weigh` gave."""
    sums, remainders = pool[2], pool[4]
    for j in range(len(weights)):
        row, remainder, weight = sums[j], remainders[j], weights[j]
        for i in range(len(value)):
            old, new = row[i], value[i] * weight + remainder[i]
            total = old + new
            row[i], remainder[i] = total, new - (total - old)
