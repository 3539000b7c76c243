"""Calls on one model take turns.

Kernels release the GIL and change the state in place, so a second thread could step, copy or free
a state in the middle of a step. Each model therefore has a lock. So does each of the host's
containers, whose step is only half taken between two of its layers.
"""

import copy
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from threading import RLock
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import continual as co
import torch
from torch import nn

F = TypeVar("F", bound=Callable[..., Any])
CONTAINERS = (co.Sequential, co.BroadcastReduce, co.Parallel)

# Not attributes, which would keep a model from being copied or pickled.
_LOCKS: WeakKeyDictionary[object, RLock] = WeakKeyDictionary()
_RESTING: ContextVar[frozenset[RLock]] = ContextVar("resting", default=frozenset())


def lock_of(model: object) -> RLock:
    return _LOCKS.get(model) or _LOCKS.setdefault(model, RLock())


def in_turn(method: F) -> F:
    """Make a module's method wait for any other thread's call on that module."""

    @wraps(method)
    def call(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return method(self, *args, **kwargs)
        with lock_of(self):
            return method(self, *args, **kwargs)

    return cast(F, call)


@in_turn
def copy_in_turn(model: nn.Module, memo: dict[int, Any]) -> Any:
    """The `__deepcopy__` of a module whose parts hold the state, and must all be at one step."""
    return copy._reconstruct(model, memo, *model.__reduce_ex__(4))  # type: ignore[attr-defined]


def between_steps(function: F) -> F:
    """Make a function of a whole model's state wait until no step is under way."""

    @wraps(function)
    def call(model: nn.Module, *args: Any, **kwargs: Any) -> Any:
        resting = _RESTING.get()
        locks = [lock for lock in map(lock_of, _stepping(model)) if lock not in resting]
        if any(lock._is_owned() for lock in locks):  # type: ignore[attr-defined]
            raise RuntimeError(
                f"Expected `{function.__name__}` between two steps, but it was called in the "
                "middle of one, as by a signal handler or a layer's hook. Set a flag there, and "
                "call it once the step has returned."
            )
        mark = _RESTING.set(resting.union(locks))
        try:  # An `ExitStack` takes as long as restarting a stream does.
            for lock in locks:
                lock.acquire()
            return function(model, *args, **kwargs)
        finally:
            for lock in locks:
                if lock._is_owned():  # type: ignore[attr-defined]
                    lock.release()
            _RESTING.reset(mark)

    return cast(F, call)


def _stepping(model: object) -> Iterator[nn.Module]:
    """The outermost modules that hold their lock while they step."""
    if getattr(type(model), "_takes_turns", False):
        yield cast(nn.Module, model)
    elif isinstance(model, nn.Module):
        for child in model.children():
            yield from _stepping(child)


for _container in CONTAINERS:
    _container._takes_turns = True
    _container.__deepcopy__ = copy_in_turn
    # `forward` too, since each of these calls sets its layers' call modes for a while.
    for _name in ("forward", "forward_step", "forward_steps", "clean_state"):
        setattr(_container, _name, in_turn(vars(_container)[_name]))
