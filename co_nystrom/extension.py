"""What a `StreamingModule` of your own needs for a native kernel. Importing it loads Numba.

Its `_kernel(state)` gives a `Kernel`, whose `lower(plan, x)` adds operations to a `Plan`. An
operation is a function marked with `kernel`, which works on float32 arrays in place. It may call
NumPy's scalar functions, functions marked with `piece`, and the helpers on rows that are here. It
may not allocate, and nothing checks its indices.
"""

from co_nystrom.kernels.jit import Array as Array
from co_nystrom.kernels.jit import Arrays as Arrays
from co_nystrom.kernels.jit import kernel
from co_nystrom.kernels.jit import piece as _piece
from co_nystrom.kernels.order import window_rows
from co_nystrom.kernels.plan import Plan
from co_nystrom.kernels.rows import add_scaled, copy, fill, is_missing
from co_nystrom.modules.costs import Work
from co_nystrom.modules.native import Kernel, exact_linear, linear, view, views

__all__ = [
    "Kernel",
    "Plan",
    "Work",
    "add_scaled",
    "copy",
    "exact_linear",
    "fill",
    "is_missing",
    "kernel",
    "linear",
    "piece",
    "view",
    "views",
    "window_rows",
]

piece = _piece
"""Marks a function that only kernels call."""
