"""What a Python function holds, and how to copy it together with the layers among that."""

import copy
import dis
import pkgutil
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from torch import Tensor, nn


@lru_cache(maxsize=1024)
def instructions(code: CodeType) -> tuple[dis.Instruction, ...]:
    """Those of a function, and of the functions inside it."""
    return tuple(step for part in _parts(code) for step in dis.get_instructions(part))


def _parts(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _parts(constant)


def held_by(function: FunctionType) -> dict[str, Any]:
    """By name, the values of a function's globals, closure and default arguments."""
    code, scope = function.__code__, function.__globals__
    names = [step.argval for step in instructions(code) if step.opname == "LOAD_GLOBAL"]
    held = {name: scope[name] for name in names if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            held[name] = cell.cell_contents
    parameters, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
    held |= dict(zip(parameters[len(parameters) - len(defaults) :], defaults, strict=True))
    return held | (function.__kwdefaults__ or {})


def _has_weights(value: object) -> bool:
    if isinstance(value, list | tuple):  # A list of other tensors is a place to collect them in.
        return any(isinstance(part, nn.Module | nn.Parameter) for part in value)
    # A tensor that is part of a graph refuses to be copied.
    return isinstance(value, nn.Module) or (isinstance(value, Tensor) and value.is_leaf)


def _is_hosts_closure(function: FunctionType) -> bool:
    package = function.__globals__.get("__package__") or ""
    return package.partition(".")[0] == "continual" and "<locals>" in function.__code__.co_qualname


class Carried:
    """Stands in for a function while its module is copied or pickled.

    A deep copy has its own copies of the function's layers and tensors, as a bound method's has.
    """

    def __init__(self, function: FunctionType) -> None:
        self.function = function

    @staticmethod
    def is_needed(value: object) -> bool:
        return isinstance(value, FunctionType) and (
            _is_hosts_closure(value) or any(map(_has_weights, held_by(value).values()))
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> FunctionType:
        old = self.function
        layers = {name: x for name, x in held_by(old).items() if _has_weights(x)}
        copies = {id(x): copy.deepcopy(x, memo) for x in layers.values()}

        def own(values: dict[str, Any]) -> dict[str, Any]:
            return {name: copies.get(id(x), x) for name, x in values.items()}

        cells = zip(old.__code__.co_freevars, old.__closure__ or (), strict=True)
        closure = tuple(CellType(own(layers)[k]) if k in layers else cell for k, cell in cells)
        scope = own(old.__globals__) if layers.keys() & old.__globals__.keys() else old.__globals__
        defaults = tuple(copies.get(id(x), x) for x in old.__defaults__ or ())
        new = FunctionType(old.__code__, scope, old.__name__, defaults, closure)
        new.__kwdefaults__ = own(old.__kwdefaults__ or {})
        vars(new).update(own(vars(old)))
        return new

    def __reduce__(self) -> tuple[Any, ...]:
        function, code = self.function, self.function.__code__
        if not _is_hosts_closure(function):
            return copy.copy, (function,)  # which gives the function itself
        place = function.__globals__["__name__"], code.co_qualname
        values = [cell.cell_contents for cell in function.__closure__ or ()]
        return closure_at, (*place, function.__name__, values), vars(function)


def closure_at(module: str, qualname: str, name: str, values: list[Any]) -> FunctionType:
    """Make one of the host's closures again. Pickles name this function, so it must stay here."""
    outer = pkgutil.resolve_name(f"{module}:{qualname.partition('.<locals>')[0]}")
    code = next(part for part in _parts(outer.__code__) if part.co_qualname == qualname)
    return FunctionType(code, outer.__globals__, name, None, tuple(map(CellType, values)))
