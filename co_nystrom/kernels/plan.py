"""A list of kernels with their arguments, which one native call runs.

Going from Python to compiled code costs more than a small kernel does, and evicts weights from
the cache. So a step is laid out once, on buffers that stay where they are.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from co_nystrom.kernels.jit import Array, _words, entry, kernel, piece, scratch

if TYPE_CHECKING:
    from co_nystrom.kernels.packed import Constants

ALWAYS = np.ones(1, np.bool_)


class Plan:
    """Operations on `input`, `(rows, C)`, in the order that they were added.

    Attributes:
        constants: Given only if the weights will never change. It keeps what is made from them.
        guard: An operation is skipped while the flag that was here when it was added is false.
    """

    def __init__(self, rows: int, channels: int, constants: "Constants | None" = None) -> None:
        self.input = scratch(rows, channels)
        self.constants = constants
        self.guard = ALWAYS
        self._stages: list[Array | Callable[[], object]] = []
        self._alive: list[object] = []

    def buffer(self, channels: int) -> Array:
        """New space for one row per token."""
        return scratch(len(self.input), channels)

    def native(self, operation: kernel, *args: Any) -> None:
        """Add a kernel. It sees the arrays as they are when the plan runs."""
        address, record = operation.prepare(args)
        self._alive += [args, record, self.guard]
        calls = np.array([[address, record.ctypes.data, self.guard.ctypes.data]], np.int64)
        if self._stages and isinstance(self._stages[-1], np.ndarray):
            calls = np.concatenate([self._stages[-1], calls])
            self._stages.pop()
        self._stages.append(calls)

    def python(self, function: Callable[[], object]) -> None:
        """Add a call back into Python, between two native stretches."""
        guard = self.guard
        self._stages.append(function if guard is ALWAYS else lambda: guard[0] and function())

    def run(self) -> None:
        for stage in self._stages:
            if isinstance(stage, np.ndarray):
                _run(stage)
            else:
                stage()

    def mark(self) -> object:
        """A point to `rewind` to, which drops the operations that were added since."""
        return list(self._stages)

    def rewind(self, mark: Any) -> None:
        self._stages = mark

    def subplan(self, rows: int, channels: int) -> "Plan":
        """A plan for one of this one's kernels to run, which lives as long as this one."""
        self._alive.append(plan := Plan(rows, channels, self.constants))
        return plan

    def calls(self) -> Array:
        """What a kernel hands to `invoke_all` to run this plan, which must be all native."""
        (stage,) = self._stages or [np.zeros((0, 3), np.int64)]
        assert isinstance(stage, np.ndarray)
        return stage

    def on_addresses(self, output: Array) -> Callable[[int, int, int, int], None] | None:
        """The whole plan as `f(source, row_stride, channel_stride, target)`, if it is all native.

        That fills `input` from the float32 tokens at address `source`, whose strides count
        elements, and copies `output` to address `target`. Nothing checks those addresses.
        """
        if not all(isinstance(stage, np.ndarray) for stage in self._stages):
            return None
        # Numba takes longer to unpack three arrays, and to choose a signature, than a small step.
        arrays = self.calls(), self.input, output
        record = np.array(_words(arrays), np.int64)
        self._alive += [record, arrays]
        return partial(_run_between.compile((numba.int64,) * 5), record.ctypes.data)  # type: ignore[attr-defined]


@intrinsic
def _invoke(typing: Any, function: Any, record: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        callee = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer]).as_pointer())
        builder.call(callee, [builder.inttoptr(args[1], pointer)])

    return numba.void(function, record), build


def _pointer_to(element: Any) -> Any:
    kind = numba.types.CPointer(element)

    def typed(typing: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(kind))

        return kind(address), build

    return intrinsic(typed)


_floats_at, _flag_at = _pointer_to(numba.float32), _pointer_to(numba.uint8)
_arrays_at = _pointer_to(numba.types.Tuple([numba.int64[:, ::1], *[numba.float32[:, ::1]] * 2]))


@piece
def invoke_all(calls: Array) -> None:
    for i in range(len(calls)):
        if _flag_at(calls[i, 2])[0]:
            _invoke(calls[i, 0], calls[i, 1])


@entry
def _run(calls: Array) -> None:
    invoke_all(calls)


@entry
def _run_between(
    record: int, source: int, row_stride: int, channel_stride: int, target: int
) -> None:
    calls, first, last = _arrays_at(record)[0]
    tokens, answers = _floats_at(source), _floats_at(target)
    for row in range(first.shape[0]):
        for i in range(first.shape[1]):
            first[row, i] = tokens[row * row_stride + i * channel_stride]
    invoke_all(calls)
    for row in range(last.shape[0]):
        for i in range(last.shape[1]):
            answers[row * last.shape[1] + i] = last[row, i]
