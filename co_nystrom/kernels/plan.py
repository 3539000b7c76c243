"""A step as data: a list of operations, over buffers that each have a role.

Going from Python to compiled code costs more than a small kernel does, and evicts weights from
the cache. So a step is laid out once, on buffers that stay where they are. Nothing is compiled
here: `Runner` reads a plan to run it, and `Plan.restart` to start some of its streams anew.
"""

from collections.abc import Callable, Hashable, Iterator
from enum import Enum
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

T = TypeVar("T")
Array = NDArray[Any]
Streams = slice | Array  # places in a batch

ALWAYS = np.ones(1, np.bool_)
ALL = slice(None)


class Role(Enum):
    WEIGHT = "follows from the model, and no token changes it"
    STATE = "is the streams' state"
    CACHE = "follows from the state, and saves time"
    SCRATCH = "carries nothing from one step to the next"


class Buffer(NamedTuple):
    array: Array
    role: Role
    start: Array | None = None  # of state and caches: what one new stream has
    # Of the streams. Only the host's layers have them second, or a counter that all share.
    axis: int | None = 0

    def restart(self, streams: Streams) -> None:
        if self.axis is not None:
            self.array[(*(ALL,) * self.axis, streams)] = self.start
        elif streams is ALL:
            self.array[...] = self.start


class Operation(NamedTuple):
    function: Any  # a kernel, or with no `args` a call back into Python
    args: tuple[Any, ...] | None  # arrays, numbers, plans for the kernel to run, and tuples of them
    guard: Array  # one flag. While it is false, the operation is skipped.


class Constants:
    """What is made from a frozen model's weights, once for all of its plans."""

    def __init__(self, int8: bool) -> None:
        self.int8 = int8
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


class Plan:
    """Operations on `input`, `(rows, C)`, in the order that they were added.

    The rows are the tokens of the first stream, oldest first, then those of the second, and so on.

    Attributes:
        operations: The list.
        carried: The buffers of state and caches.
        constants: Given only if the weights will never change. It keeps what is made from them.
        guard: The flag that the next operation gets.
    """

    def __init__(self, rows: int, channels: int, constants: Constants | None = None) -> None:
        self.operations: list[Operation] = []
        self.carried: list[Buffer] = []
        self.constants, self.guard = constants, ALWAYS
        self._scratch: list[Array] = []
        self.input = self.work(scratch(rows, channels))

    def buffer(self, channels: int) -> Array:
        """New scratch space with one row per token."""
        return self.work(scratch(len(self.input), channels))

    def work(self, space: T) -> T:
        """Declare an array, or a tuple of them, as scratch space, and give it back."""
        self._scratch += _arrays(space)
        return space

    def flag(self) -> Array:
        """A new guard, which some operation must set."""
        return self.work(np.zeros(1, np.bool_))

    def native(self, operation: Any, *args: Any) -> None:
        """Add a kernel. It sees the arrays as they are when the plan runs."""
        self.operations.append(Operation(operation, args, self.guard))

    def python(self, function: Callable[[], object]) -> None:
        """Add a call back into Python, between two native stretches."""
        self.operations.append(Operation(function, None, self.guard))

    def buffers(self) -> list[Buffer]:
        """All that the kernels are given. An array that was not declared is a weight."""
        declared = [*self.carried, *(Buffer(x, Role.SCRATCH) for x in self._scratch)]
        bounds = [byte_bounds(buffer.array) for buffer in declared]
        given = {byte_bounds(x): x for x in _arrays(self) if x.size}
        return declared + [
            Buffer(x, Role.WEIGHT)
            for (low, high), x in given.items()
            if not any(low < stop and start < high for start, stop in bounds)
        ]

    def subplan(self, rows: int, channels: int) -> "Plan":
        """A plan to give to one of this one's kernels, whose scratch space is this one's too."""
        plan = Plan(rows, channels, self.constants)
        plan._scratch = self._scratch
        self.work(plan.input)
        return plan

    def restart(self, streams: Streams) -> None:
        """Make these streams new, in place."""
        for buffer in self.carried:
            buffer.restart(streams)


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, Plan):
        value = tuple(operation.args for operation in value.operations)
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from _arrays(item)


def scratch(*shape: int, dtype: type = np.float32) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
