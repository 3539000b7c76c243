"""One step within a segment, with one row per stream.

A cache is `(B, 2H, L + 1, d)`: keys and then values, with the memory's in slot 0.
"""

import numpy as np

from co_nystrom.kernels.attention import attend, split
from co_nystrom.kernels.jit import Array, Arrays, kernel
from co_nystrom.kernels.rows import admit, copy, fill, is_missing
from co_nystrom.kernels.runner import invoke_all


@kernel
def open_segments(tokens: Array, x: Array, state: Arrays, length: int, opening: Arrays) -> None:
    """Saturate `x` into `tokens`, and begin a segment in each stream that is at an edge.

    There the position RNN starts from the memory, and the plan `calls` takes the memory through
    the layers. It reads it from `row`, and whose it is from `stream`.
    """
    positions, memory, hidden = state
    calls, row, stream = opening
    for b in range(len(x)):
        copy(tokens[b], x[b])
        if admit(x[b], tokens[b], tokens[b]) and positions[b] % length == 0:
            copy(hidden[b], memory[b])
            copy(row[0], memory[b])
            stream[0] = b
            invoke_all(calls)


@kernel
def cache_memory(out: Array, qkv: Array, stream: Array, cache: Array) -> None:
    """The memory comes first, so it attends to itself alone and its answer is its value."""
    heads, width = cache.shape[1] // 2, cache.shape[3]
    for h in range(heads):
        _, k, v = split(qkv[0], h, width)
        copy(cache[stream[0], h, 0], k)
        copy(cache[stream[0], heads + h, 0], v)
        copy(out[0][h * width : (h + 1) * width], v)


@kernel
def attend_segment(
    out: Array, x: Array, qkv: Array, positions: Array, cache: Array, work: Array
) -> None:
    """Add each token to its cache, and attend over that. `work` has L + 1 places."""
    heads, length, width = cache.shape[1] // 2, cache.shape[2] - 1, cache.shape[3]
    for b in range(len(x)):
        if is_missing(x[b]):
            fill(out[b], np.nan)
            continue
        slot = positions[b] % length + 1
        for h in range(heads):
            q, k, v = split(qkv[b], h, width)
            keys, values = cache[b, h], cache[b, heads + h]
            copy(keys[slot], k)
            copy(values[slot], v)
            attend(out[b][h * width : (h + 1) * width], q, keys, values, work[: slot + 1])


@kernel
def add_places(tokens: Array, positions: Array, table: Array) -> None:
    """Add the table's row for each stream's place in its segment."""
    for b in range(len(tokens)):
        for i in range(tokens.shape[1]):
            tokens[b, i] += table[positions[b] % len(table), i]


@kernel
def count_tokens(positions: Array, x: Array) -> None:
    for b in range(len(x)):
        if not is_missing(x[b]):
            positions[b] += 1
