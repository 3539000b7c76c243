"""How kernels are compiled, cached and given their arguments."""

import ast
import sys
import types
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.ccallback import CFunc
from numpy.typing import NDArray

from co_nystrom.kernels.cache import cache_of, digest

Array = NDArray[Any]
Arrays = tuple[Array, ...]

# Without Numba's runtime, a view of an array costs no atomic reference count. In return, compiled
# code may not allocate. `fastmath` stays off, because kernels must see NaN and infinity.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


# For a function that only compiled code calls, and for one so short that a call would show.
piece = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **_OPTIONS)


def entry(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls. It releases the GIL."""
    return _cached(numba.njit(function, nogil=True, **_OPTIONS), _cache_name(function))


class kernel:
    """Marks a function as an operation that a `Plan` can run.

    It becomes a C function of one pointer, to its arguments. So each kernel is compiled on its
    own and only if it is used, and no new combination of kernels needs a compile.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.__doc__, self._name = function.__doc__, _cache_name(function)
        self._function = piece(function)
        self._compiled: dict[Any, Any] = {}

    def prepare(self, args: tuple[Any, ...]) -> tuple[int, Array]:
        """The C function's address, and its record of `args`, which must be kept alive."""
        record, kind = np.array(words(args), np.int64), numba.typeof(args)
        if kind not in self._compiled:
            # The kernel is a global of this copy, since Numba can't cache a closure over it.
            scope = {"__name__": __name__, "_target": self._function}
            caller = types.FunctionType(_call_target.__code__, scope)
            compiled = CFunc(caller, ((numba.types.CPointer(kind),), numba.void), {}, _OPTIONS)
            # Two processes that add different signatures to one cache entry can mix them up.
            name = self._name and f"{self._name}_{digest(str(kind).encode())}"
            _cached(compiled, name).compile()
            self._compiled[kind] = compiled
        return self._compiled[kind].address, record


_target: Any = None


def _call_target(record: Any) -> None:
    _target(*record[0])


def _cache_name(function: Callable[..., Any]) -> str | None:
    """Numba notices a change to a function's own file, but not to the files that it calls into."""
    if not Path(function.__code__.co_filename).is_file():  # Nothing would show that it changed.
        return None
    sources: dict[str, bytes] = {}
    _gather(function.__code__.co_filename, function.__globals__.get("__package__") or "", sources)
    return f"{function.__name__}_{digest(b''.join(sorted(sources.values())))}"


def _gather(path: str, package: str, sources: dict[str, bytes]) -> None:
    """A file, and those that it imports from its own project or from this one, directly or not."""
    sources[path], names = _imports(path, package)
    for name in names:
        module = sys.modules.get(name)
        ours = name.partition(".")[0] in ("co_nystrom", package.partition(".")[0])
        file = getattr(module, "__file__", None) or ""
        if (
            ours
            and file not in sources
            and file.endswith(".py")
            and not hasattr(module, "__path__")
        ):
            _gather(file, getattr(module, "__package__", ""), sources)


@cache
def _imports(path: str, package: str) -> tuple[bytes, list[str]]:
    text, names = Path(path).read_bytes(), []
    for node in ast.parse(text).body:
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)]
    return text, names


def _cached(lazy: Any, name: str | None) -> Any:
    """Give our cache to one of Numba's functions that has not been compiled yet."""
    function = getattr(lazy, "__wrapped__", None)  # NUMBA_DISABLE_JIT leaves it unwrapped.
    if function and name:
        function.__qualname__ = name
        lazy._cache = cache_of(function)
    return lazy


def words(value: Any) -> list[int]:
    """A value as Numba lays it out in memory, in 64-bit words."""
    if isinstance(value, tuple):
        return [word for item in value for word in words(item)]
    if isinstance(value, np.ndarray) and value.flags.c_contiguous:
        # Numba's `arystruct_t`: two owners, which we leave out, and then the buffer.
        return [0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides]
    if type(value) is float:
        return [int(np.float64(value).view(np.int64))]
    if type(value) is int:
        return [value]
    raise TypeError(f"Expected contiguous arrays, ints and floats, but got {value!r:.60}.")
