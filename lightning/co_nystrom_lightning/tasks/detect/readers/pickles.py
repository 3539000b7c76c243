"""Reads dicts of numeric NumPy arrays from a pickle, without running anything that it names.

Even NumPy's own classes are too much to hand to a pickle: with them it can build an array of
objects over bytes of its choosing. So each name gets a stand-in that only views bytes as numbers.
"""

import pickle
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from ....errors import UsageError


def read_pickle(path: Path) -> Any:
    """The content of a pickle. `np.asarray` turns what was an array into one, without a copy.

    Raises:
        UsageError: The file is empty, is damaged, or holds more than plain values and arrays.
    """
    if not path.stat().st_size:
        raise UsageError(f"{path} is empty")
    with path.open("rb") as file:
        try:
            return _Unpickler(file, encoding="latin1").load()  # Python 2 wrote bytes as text.
        except _RefusedError as error:
            raise UsageError(
                f"{path} holds {error}, which is not read, as a pickle could run code that way: "
                "save dicts of numeric NumPy arrays"
            ) from None
        except Exception as error:  # Bytes that are no pickle can raise nearly anything.
            raise UsageError(f"{path} is damaged, or is not a pickle: {error!r}") from error


class _RefusedError(Exception):
    """Names what a pickle asked for."""


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biuf]\d+", code):
            raise _RefusedError(f"an array of type {code!r}")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code  # The byte order.


class _Array:
    """NumPy pickles an array as an empty one, which is then given its state."""

    def __init__(self, *_: object) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.values = _view(data, dtype, shape, "F" if fortran else "C").values

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


def _view(data: Any, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> _Array:
    flat = np.frombuffer(_bytes(data) if isinstance(data, str) else data, dtype.code)
    array = _Array()
    if axes is None:
        array.values = flat.reshape(shape, order=order)
    else:
        array.values = flat.reshape(shape).transpose(axes)
    return array


def _scalar(dtype: _Dtype, data: Any) -> Any:
    return _view(data, dtype, (), "C").values.item()


def _bytes(text: str = "", *_: object) -> bytes:
    return text.encode("latin1")


_STAND_INS = {
    "numpy.ndarray": _Array,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _view,
    "_codecs.encode": _bytes,  # Protocol 2 has no bytes of its own.
    "__builtin__.bytes": _bytes,
    "collections.OrderedDict": OrderedDict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}"
        if stand_in := _STAND_INS.get(wanted.replace("numpy._core.", "numpy.core.")):
            return stand_in
        raise _RefusedError(wanted)
