"""Numba's cache of compiled code, made safe to share, to damage and to run out of room for.

The cache only saves time, so whatever goes wrong with it leads to compiling afresh.
"""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import caching, registry, serialize


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def cache_of(function: Callable[..., Any]) -> Any:
    try:
        return _Cache(function)
    except RuntimeError:  # No folder is writable.
        return caching.NullCache()


class _Entry(caching.CompileResultCacheImpl):
    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        """Numba numbers the files of one name without a lock, so two machines could swap code."""
        processor = registry.cpu_target.target_context.codegen().magic_tuple()
        built_for = digest(repr((processor, numba.__version__)).encode())
        return super().get_filename_base(f"{fullname}_{built_for}", abiflags)

    def reduce(self, compiled: Any) -> tuple[str, bytes]:
        """With a checksum, since damaged machine code would crash the process, or be wrong."""
        content = serialize.dumps(super().reduce(compiled))
        return digest(content), content

    def rebuild(self, context: Any, saved: tuple[str, bytes]) -> Any:
        checksum, content = saved
        if checksum != digest(content):
            return None
        return super().rebuild(context, pickle.loads(content))


class _Cache(caching.FunctionCache):
    _impl_class = _Entry

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            with suppress(OSError):
                self.flush()  # Saving reads the index, too.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # A full disk, or a damaged index that we may not replace.
            super().save_overload(signature, compiled)
