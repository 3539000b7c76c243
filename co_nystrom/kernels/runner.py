"""Runs a plan in Numba. Each stretch of kernels becomes a table of addresses, and one call."""

from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from co_nystrom.kernels.jit import Array, entry, piece, words
from co_nystrom.kernels.plan import Operation, Plan


class Runner:
    """Compiles or loads a plan's kernels, and keeps alive all that the tables point to."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._alive: list[object] = []
        self._stages: list[Array | Operation] = []
        for native, stretch in groupby(plan.operations, lambda each: each.args is not None):
            operations = list(stretch)
            self._stages += [self._table(operations)] if native else operations
        _run(self._table([]))  # So that no first step has to load it.

    def run(self) -> None:
        for stage in self._stages:
            if isinstance(stage, np.ndarray):
                _run(stage)
            elif stage.guard[0]:
                stage.function()

    def on_addresses(self, output: Array) -> Callable[[int, int, int, int], None] | None:
        """The whole plan as `f(source, row_stride, channel_stride, target)`, if it is all native.

        That fills `input` from the float32 tokens at address `source`, whose strides count
        elements, and copies `output` to address `target`. Nothing checks those addresses.
        """
        if not all(isinstance(stage, np.ndarray) for stage in self._stages):
            return None
        # Numba takes longer to unpack three arrays, and to choose a signature, than a small step.
        arrays = self._stages[0] if self._stages else self._table([]), self.plan.input, output
        record = np.array(words(arrays), np.int64)
        self._alive += [record, arrays]
        return partial(_run_between.compile((numba.int64,) * 5), record.ctypes.data)

    def _table(self, operations: list[Operation]) -> Array:
        """A row for each kernel: its address, that of its arguments, and that of its guard."""
        rows = []
        for kernel, args, guard in operations:
            address, record = kernel.prepare(args := self._resolved(args))
            self._alive += [args, record]
            rows.append((address, record.ctypes.data, guard.ctypes.data))
        return np.array(rows, np.int64).reshape(-1, 3)

    def _resolved(self, value: Any) -> Any:
        """A kernel gets a plan as its table, for `invoke_all`."""
        if isinstance(value, Plan):
            return self._table(value.operations)
        return tuple(map(self._resolved, value)) if isinstance(value, tuple) else value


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
