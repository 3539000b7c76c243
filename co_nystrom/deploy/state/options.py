"""A layer's options: the attributes that it is built with, as JSON values.

No list says which they are, so the layers of torch, of the host and of users all have theirs. An
attribute counts if the constructor sets it and a step does not. A function is told by its name,
and one without a name of its own also by its code and the values that it holds.

State files store these, so an option must keep its value in later releases, or take a new name.
"""

import dis
import hashlib
import inspect
import sys
from enum import Enum
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from co_nystrom.modules.closures import held_by, instructions
from co_nystrom.modules.copying import is_stepping, time_axis

# What runs while a layer is in use. The attributes that these methods set are its state.
_USES = (
    *("__call__", "forward", "forward_step", "forward_steps", "_forward_step"),
    *("set_state", "clean_state", "train", "_apply"),
)
# Options that change how a layer trains or where it runs, and not its answers.
_IDLE = {"device", "dtype", "inplace", "momentum", "use_kernel"}
_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_DEPTH = 4
_UNKNOWN: Any = object()


def options_of(layer: nn.Module) -> dict[str, Any]:
    found = _options(layer, False, _DEPTH)
    # Code is compiled otherwise by another Python, which will pass over an option of this name.
    exact = _options(layer, True, _DEPTH)
    found |= {f"{name} ({_PYTHON})": x for name, x in exact.items() if x != found[name]}
    if is_stepping(layer):
        found["time axis"] = time_axis(layer)
    return found


def _options(owner: Any, with_code: bool, depth: int) -> dict[str, Any]:
    if isinstance(owner, nn.modules.dropout._DropoutNd):
        return {}
    parameters, built, changing = _attributes(owner.__class__)
    found = {}
    for attribute, value in getattr(owner, "__dict__", {}).items():
        name = attribute.lstrip("_")
        if attribute in changing or name in _IDLE or "drop" in name:
            continue
        if isinstance(value, Tensor) and getattr(owner, "_forward_pre_hooks", None):
            continue  # Pruning derives it from the weights.
        # A list or a tensor that was not given may be a place to collect things in.
        constant = not isinstance(value, list | dict | Tensor)
        is_public = attribute == name or callable(value)
        if name in parameters or (attribute in built and constant and is_public):
            found[name] = _value(value, with_code, depth)
    return {name: value for name, value in found.items() if value is not _UNKNOWN}


@lru_cache(maxsize=256)
def _attributes(kind: type) -> tuple[set[str], set[str], set[str]]:
    """The constructor's parameters, the attributes that it sets, and those that using it sets."""
    methods: dict[str, list[CodeType]] = {}
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, FunctionType):
                code = getattr(inspect.unwrap(member), "__code__", member.__code__)
                methods.setdefault(name, []).append(code)

    def set_by(*names: str) -> set[str]:
        waiting, left, stored = list(names), dict(methods), set()
        while waiting:
            for code in left.pop(waiting.pop(), []):
                steps = instructions(code)
                stored |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
                waiting += [name for name in code.co_names if name != "__init__"]
        return stored

    signatures = [inspect.getargs(code).args for code in methods.get("__init__", [])]
    return {name for names in signatures for name in names}, set_by("__init__"), set_by(*_USES)


def _value(value: Any, with_code: bool, depth: int) -> Any:
    """What is the same in every process, or `_UNKNOWN`."""
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if isinstance(value, int | float | str | None):
        return value
    if depth == 0 or isinstance(value, nn.Parameter):  # Weights may be allowed to change.
        return _UNKNOWN
    if isinstance(value, Tensor) and value.layout is torch.strided:
        numbers = value.detach().to("cpu", torch.float32).numpy()
        return f"tensor {list(value.shape)} {hashlib.sha256(numbers.tobytes()).hexdigest()[:8]}"
    if isinstance(value, dict):
        value = sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, list | tuple):
        items = [_value(item, with_code, depth - 1) for item in value]
        return _UNKNOWN if any(item is _UNKNOWN for item in items) else items
    return _function(value, with_code, depth - 1) if callable(value) else _UNKNOWN


def _function(function: Any, with_code: bool, depth: int) -> Any:
    function = inspect.unwrap(function)
    given: dict[Any, Any] = {}
    if isinstance(function, partial):
        name = _function(function.func, with_code, depth)
        given = dict(enumerate(function.args)) | function.keywords
    elif hasattr(function, "__name__") and not isinstance(function, nn.Module):
        name = function.__name__
        if with_code and _is_anonymous(function):
            name, given = f"{name} with code {_code(function)}", _constants(function)
    elif isinstance(function, nn.Module) and next(function.children(), None) is not None:
        return _UNKNOWN  # as a rule, the model that the function is a part of
    else:
        name, given = type(function).__name__, _options(function, with_code, depth)
    values = {key: _value(x, with_code, depth) for key, x in given.items() if key not in _IDLE}
    shown = sorted(f"{key}={_shown(x)}" for key, x in values.items() if x is not _UNKNOWN)
    return f"{name}({', '.join(shown)})" if shown and name is not _UNKNOWN else name


def _shown(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _is_anonymous(function: Any) -> bool:
    """A lambda, or a function that another one makes. Torch's own change with its releases."""
    if not isinstance(function, FunctionType) or "<" not in function.__code__.co_qualname:
        return False
    return not function.__globals__.get("__name__", "").startswith("torch.")


def _constants(function: FunctionType) -> dict[str, Any]:
    """What a function holds, less what it assigns or may collect things in."""
    steps = instructions(function.__code__)
    assigned = {step.argval for step in steps if step.opname in ("STORE_DEREF", "STORE_GLOBAL")}
    held = held_by(function).items()
    return {k: x for k, x in held if k not in assigned and not isinstance(x, list | dict)}


def _code(function: FunctionType) -> str:
    """A digest of its names, constants and operators, which are the same wherever it is written."""
    words = []
    for step in instructions(function.__code__):
        if step.opcode in dis.haslocal:
            words.append(str(step.arg))  # What it calls its own variables is of no account.
        elif isinstance(step.argval, str):
            words.append(step.argval)
        elif step.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
            words.append("" if isinstance(step.argval, CodeType | frozenset) else repr(step.argval))
        elif step.opname.startswith(("BINARY", "UNARY")):
            words.append(step.argrepr or step.opname)
    return hashlib.sha256(" ".join(words).encode()).hexdigest()[:8]
