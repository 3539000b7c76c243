"""The native step of exact attention over a window."""

from co_nystrom.kernels.attention import attend, split
from co_nystrom.kernels.jit import Array, Arrays, kernel
from co_nystrom.kernels.rows import admit, copy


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
