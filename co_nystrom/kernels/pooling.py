"""Softmax pooling over a ring, in O(m·d) per step: add the new token and subtract the old one.

Subtraction leaves rounding errors behind, as large as the sums once were. So the sums are
float64, and each slot keeps account of its wear: the sum of all the sizes that it has had, which
bounds its error. A slot whose wear outgrows its present size is rebuilt from the ring. That
happens when an outlier leaves, and on ordinary input about once in 10⁹ steps.

A pool is a cache of the ring, and no part of a stream's state. For one head it is

- `sums`, `(m, d)`: Σ w·u, with weights w = exp(logit − shift);
- `ledger`, `(ROWS, m)`, with the rows named below.
"""

import numpy as np

from co_nystrom.kernels.jit import Array, inlined, piece
from co_nystrom.kernels.plan import scratch
from co_nystrom.kernels.rows import magnitude
from co_nystrom.kernels.simd import LANES, absolute, double, exp, lane_sum, load, single, store

SHIFT, TOTAL, SIZE, TOTAL_WEAR, SIZE_WEAR, NEW, OLD = range(7)  # TOTAL is Σ w, SIZE is Σ w·|u|₁
ROWS = 7
_MOST_WEAR = 1e9  # times 1.1e-16 is the worst relative error, which a pseudo-inverse magnifies
_MOST_TOTAL = 1e100


def new_pools(streams: int, heads: int, slots: int, width: int) -> tuple[Array, Array]:
    """`sums` and `ledger` for every head of every stream. Each is rebuilt on its first step."""
    ledger = scratch(streams, heads, ROWS, slots, dtype=np.float64)
    ledger[:, :, TOTAL_WEAR] = np.inf
    return scratch(streams, heads, slots, width, dtype=np.float64), ledger


@inlined
def push(
    sums: Array,
    ledger: Array,
    ring_logits: Array,
    ring_values: Array,
    position: int,
    logits: Array,
    value: Array,
    work: Array,
) -> None:
    """Write token number `position` into the rings and the first `len(logits)` slots.

    `work` is float64, and as long as the ring.
    """
    size, slots = len(ring_values), len(logits)
    old_logits, old_value = ring_logits[position % size], ring_values[position % size]
    leaves = 1.0 if position >= size else 0.0
    new_size, old_size = magnitude(value), magnitude(old_value)

    for j in range(0, slots, LANES):
        shift = load(ledger[SHIFT], j)
        new = exp(double(load(logits, j)) - shift)
        old = exp(double(load(old_logits, j)) - shift) * leaves
        total = load(ledger[TOTAL], j) + new
        bulk = load(ledger[SIZE], j) + new * new_size
        store(ledger[TOTAL_WEAR], j, load(ledger[TOTAL_WEAR], j) + total)
        store(ledger[SIZE_WEAR], j, load(ledger[SIZE_WEAR], j) + bulk)
        store(ledger[TOTAL], j, total - old)
        store(ledger[SIZE], j, bulk - old * old_size)
        store(ledger[NEW], j, new)
        store(ledger[OLD], j, old)
        store(old_logits, j, load(logits, j))

    for i in range(0, sums.shape[1], LANES):
        came, went = double(load(value, i)), double(load(old_value, i))
        for j in range(slots):
            store(sums[j], i, load(sums[j], i) + came * ledger[NEW, j] - went * ledger[OLD, j])
        store(old_value, i, load(value, i))

    for j in range(slots):
        sound = (
            ledger[TOTAL_WEAR, j] < _MOST_WEAR * ledger[TOTAL, j] < _MOST_WEAR * _MOST_TOTAL
            and ledger[SIZE_WEAR, j] <= _MOST_WEAR * ledger[SIZE, j]
        )
        if not sound:
            rebuild(sums, ledger, ring_logits, ring_values, j, work[: min(position + 1, size)])


@piece
def rebuild(
    sums: Array, ledger: Array, ring_logits: Array, ring_values: Array, slot: int, weights: Array
) -> None:
    """Pool one slot afresh, over the first `len(weights)` places of the ring."""
    shift = -np.inf
    for token in range(len(weights)):
        weights[token] = ring_logits[token, slot]
        shift = max(shift, weights[token])
    for token in range(0, len(weights), LANES):
        store(weights, token, exp(load(weights, token) - shift))

    total, bulk = 0.0, double(0)
    for i in range(0, sums.shape[1], LANES):
        total, pooled = 0.0, double(0)
        for token in range(len(weights)):
            value = double(load(ring_values[token], i))
            total += weights[token]
            pooled += value * weights[token]
            bulk += absolute(value) * weights[token]
        store(sums[slot], i, pooled)

    ledger[SHIFT, slot] = shift
    ledger[TOTAL, slot] = ledger[TOTAL_WEAR, slot] = total
    ledger[SIZE, slot] = ledger[SIZE_WEAR, slot] = lane_sum(bulk)


@inlined
def read(out: Array, mix: Array, sums: Array, ledger: Array) -> None:
    """out = Σ_j mix[j] · slot j, over the first `len(mix)` slots."""
    shares = ledger[NEW]
    for j in range(0, len(mix), LANES):
        store(shares, j, double(load(mix, j)) / load(ledger[TOTAL], j))
    for i in range(0, sums.shape[1], LANES):
        total = double(0)
        for j in range(len(mix)):
            total += load(sums[j], i) * shares[j]
        store(out, i, single(total))
