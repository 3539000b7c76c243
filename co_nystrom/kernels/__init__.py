"""Numba step kernels on plain, contiguous float32 arrays. This package is internal.

Tokens come as rows, stream by stream: row b·T + t is step t of stream b. A row of `x` with a NaN
or an infinity is a missing sample. Kernels update the state in place, allocate nothing, and
compile on their first call.
"""
