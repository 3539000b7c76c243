"""The causal Newton–Schulz transform, on a running Gram matrix for each head.

Over a window the matrix is a float64 cache of the ring, and no part of a stream's state. It adds
the new token and subtracts the old one, and keeps account of its wear as a pool does: the sum of
all the traces that it has had bounds its error. When that outgrows its present trace, as after an
outlier, it is rebuilt from the ring.

Matrices here are padded with zeros to whole vectors, since a partial store is slow.
"""

import math

import numpy as np

from co_nystrom.kernels.jit import Array, Arrays, kernel, piece
from co_nystrom.kernels.plan import scratch
from co_nystrom.kernels.rows import copy, dot, is_missing
from co_nystrom.kernels.simd import LANES, double, lane_sum, load, single, store

# The torch form has the same.
A, B, C = 3.4445, -4.7750, 2.0315
EPSILON = 1e-6

_MOST_WEAR = 1e10  # times 1.1e-16 is the worst relative error


def _padded(width: int) -> int:
    return width + -width % LANES


def new_cache(streams: int, heads: int, width: int) -> Arrays:
    """Each head's Gram matrix and its wear. It is rebuilt on its first step."""
    grams = scratch(streams, heads, width, _padded(width), dtype=np.float64)
    return grams, np.full((streams, heads), np.inf)


def new_work(width: int, iterations: int) -> Arrays:
    """A Gram matrix, three more matrices and two vectors. One iteration needs just float32."""
    side, dtype = _padded(width), np.float32 if iterations == 1 else np.float64
    gram = scratch(width, side, dtype=np.float64)
    return gram, scratch(3, side, side, dtype=dtype), scratch(2, side, dtype=dtype)


def most_wear(iterations: int) -> float:
    """Each iteration multiplies an error in the Gram matrix by up to a²."""
    return _MOST_WEAR / A ** (2 * iterations)


@kernel
def window_steps(
    heads: Array,
    x: Array,
    positions: Array,
    ring: Array,
    cache: Arrays,
    work: Arrays,
    iterations: int,
    limit: float,
) -> None:
    """Transform `heads` in place. `positions` already count these tokens."""
    grams, wear = cache
    streams, count, size, width = ring.shape
    steps = len(x) // streams
    for b in range(streams):
        t = positions[b]
        for row in range(b * steps, (b + 1) * steps):
            t -= not is_missing(x[row])
        for row in range(b * steps, (b + 1) * steps):
            if is_missing(x[row]):
                continue
            for h in range(count):
                new, old = heads[row][h * width : (h + 1) * width], ring[b, h, t % size]
                gram = grams[b, h]
                _slide(gram, new, old)
                trace = _trace(gram)
                wear[b, h] += trace + dot(old, old)
                copy(old, new)
                if not wear[b, h] <= limit * trace:
                    _rebuild(gram, ring[b, h])
                    wear[b, h] = _trace(gram)
                _transform(new, gram, work[1], work[2], iterations)
            t += 1


@kernel
def prefix_steps(heads: Array, x: Array, pairs: Array, work: Arrays, iterations: int) -> None:
    """Transform `heads` in place. Each of `pairs` is a rounded Gram matrix and what it lacks."""
    streams, count, _, _, width = pairs.shape
    gram = work[0]
    for row in range(len(x)):
        if is_missing(x[row]):
            continue
        b = row // (len(x) // streams)
        for h in range(count):
            new, high, low = heads[row][h * width : (h + 1) * width], pairs[b, h, 0], pairs[b, h, 1]
            for i in range(0, width, LANES):
                came = double(load(new, i))
                for j in range(width):
                    total = double(load(high[j], i)) + load(low[j], i) + came * new[j]
                    store(gram[j], i, total)
                    store(high[j], i, total)
                    store(low[j], i, total - single(total))
            _transform(new, gram, work[1], work[2], iterations)


@piece
def _slide(gram: Array, new: Array, old: Array) -> None:
    for i in range(0, len(new), LANES):
        came, went = double(load(new, i)), double(load(old, i))
        for j in range(len(new)):
            store(gram[j], i, load(gram[j], i) + came * new[j] - went * old[j])


@piece
def _rebuild(gram: Array, ring: Array) -> None:
    for j in range(len(gram)):
        for i in range(0, len(gram), LANES):
            total = double(0)
            for token in range(len(ring)):
                total += double(load(ring[token], i)) * ring[token, j]
            store(gram[j], i, total)


@piece
def _trace(gram: Array) -> float:
    total = 0.0
    for j in range(len(gram)):
        total += gram[j, j]
    return total


@piece
def _transform(x: Array, gram: Array, matrices: Array, vectors: Array, iterations: int) -> None:
    """In place, as a row of the X that `gram` comes from."""
    width, norm = len(x), math.sqrt(_trace(gram))
    a, factor, both = matrices[0], matrices[1], matrices[2]
    y, following, scale = vectors[0], vectors[1], 1 / (norm + EPSILON)
    for i in range(0, width, LANES):
        store(y, i, double(load(x, i)) * scale)
        for j in range(width):
            store(a[j], i, load(gram[j], i) * (scale * scale))

    for done in range(iterations):
        if done:
            _product(a, both, factor, width)
        _product(factor, a, a, width)
        for j in range(width):
            for i in range(0, width, LANES):
                store(factor[j], i, load(factor[j], i) * C + load(a[j], i) * B)
            factor[j, j] += A
        _product(both, factor, a, width)
        for i in range(0, width, LANES):
            total = load(factor[0], i) * y[0]
            for j in range(1, width):
                total += load(factor[j], i) * y[j]
            store(following, i, total)
        y, following = following, y

    squares = double(0)
    for i in range(0, width, LANES):
        part = load(both[0], i) * load(factor[0], i)
        for j in range(1, width):
            part += load(both[j], i) * load(factor[j], i)
        squares += part
    restore = norm / (math.sqrt(lane_sum(squares)) + EPSILON)
    for i in range(0, width, LANES):
        store(x, i, load(y, i) * restore)


@piece
def _product(out: Array, left: Array, right: Array, width: int) -> None:
    """out = left @ right, four rows at a time, which may reach into the padding."""
    for row in range(0, width, 4):
        for i in range(0, width, LANES):
            a = b = c = d = load(right[0], i) * 0
            for j in range(width):
                part = load(right[j], i)
                a += part * left[row, j]
                b += part * left[row + 1, j]
                c += part * left[row + 2, j]
                d += part * left[row + 3, j]
            store(out[row], i, a)
            store(out[row + 1], i, b)
            store(out[row + 2], i, c)
            store(out[row + 3], i, d)
