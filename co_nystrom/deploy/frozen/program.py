"""A frozen model's plans, one per thread, bound to the state that it has now."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import co_nystrom.deploy.lowering  # noqa: F401 - registers the rules
from co_nystrom.deploy.frozen.graph import Foreign, Graph, Tokens, Value
from co_nystrom.kernels import dense
from co_nystrom.kernels.packed import Constants
from co_nystrom.kernels.plan import ALWAYS, Plan
from co_nystrom.modules.native import allocator


class Program:
    """The whole of a step.

    Attributes:
        step: Takes a step on float32 tokens in the CPU's memory. Nothing checks them.
        through_torch: The layers that have no native form, and why.
    """

    def __init__(
        self, model: nn.Module, shape: torch.Size, constants: Constants, threads: int
    ) -> None:
        edges = [shape[0] * thread // threads for thread in range(threads + 1)]
        barred: set[nn.Module] = set()
        while True:
            self._graphs = [
                Graph(Plan(stop - start, shape[1], constants), range(start, stop), shape[0], barred)
                for start, stop in pairwise(edges)
            ]
            self._input: Value = Foreign([None], ALWAYS, torch.zeros(shape, dtype=torch.float32))
            if len(shape) == 2:
                self._input = Tokens(self._graphs[0]._plan.input, ALWAYS)
            self._output: Value = self._graphs[0].lower(model, self._input)
            # Neither path would see the other's steps of a layer that they share.
            if not (shared := self._graphs[0]._on_both_paths()):
                break
            barred |= shared
        self.through_torch = self._graphs[0]._through_torch
        self.step: Callable[[Tensor], Any] = self._step_by_stages
        _load_entries()
        if not self.through_torch and isinstance(self._output, Tokens):
            others = [g.lower(model, Tokens(g._plan.input, ALWAYS)) for g in self._graphs[1:]]
            self.step = self._native_step([self._output, *others])

    def try_step(self, x: Tensor) -> Any:
        """Take a step, and put the state back."""
        saved = [(array, array.copy()) for graph in self._graphs for array in graph._changes]
        self._graphs[0]._update_state[0] = False
        try:
            return self.step(x)
        finally:
            self._graphs[0]._update_state[0] = True
            for array, before in saved:
                array[...] = before

    def caches(self) -> list[np.ndarray]:
        """What is carried from step to step, and is no part of the state."""
        return [array for graph in self._graphs for array in graph._changes if not _is_state(array)]

    def _step_by_stages(self, x: Tensor) -> Any:
        if isinstance(self._input, Tokens):
            self._input.rows[...] = x.numpy(force=True)
        else:
            self._input.box[0] = x
        self._graphs[0]._plan.run()
        out = self._output
        if not out.ready[0]:
            return None
        return torch.from_numpy(out.rows.copy()) if isinstance(out, Tokens) else out.box[0]

    def _native_step(self, outputs: list[Tokens]) -> Callable[[Tensor], Tensor | None]:
        pairs = zip(self._graphs, outputs, strict=True)
        first, *others = [graph._plan.on_addresses(out.rows) for graph, out in pairs]
        assert first is not None
        ready, channels = outputs[0].ready, outputs[0].channels
        new_output = allocator(self._graphs[0]._all_streams, channels)
        starts = [graph._streams.start for graph in self._graphs]
        pool = cache(lambda process: ThreadPoolExecutor(len(others)))  # A fork loses threads.

        def alone(x: Tensor) -> Tensor | None:
            out, (row, channel) = new_output(), x.stride()
            first(x.data_ptr(), row, channel, out.data_ptr())
            return out if ready is ALWAYS or ready[0] else None

        def together(x: Tensor) -> Tensor | None:
            out, jobs, workers = new_output(), [], pool(os.getpid())
            source, strides, target = x.data_ptr(), x.stride(), out.data_ptr()
            try:
                for call, start in zip(others, starts[1:], strict=True):
                    places = (
                        source + 4 * start * strides[0],
                        *strides,
                        target + 4 * start * channels,
                    )
                    jobs.append(workers.submit(call, *places))  # type: ignore[arg-type]
                first(source, *strides, target)  # type: ignore[call-arg]
            finally:  # The others must not outlive the tensors that they point into.
                wait(jobs)
            return out if ready[0] else None

        return together if others else alone


def _is_state(array: Any) -> bool:
    """The kernels see the state through views of its tensors."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, Tensor)


@cache
def _load_entries() -> None:
    """Run a plan of no tokens in both ways, so that no first step has to load them."""
    plan = Plan(0, 1)
    plan.native(dense.add, plan.input, plan.input)
    plan.run()
    plan.on_addresses(plan.input)(0, 0, 0, 0)  # type: ignore[misc]
