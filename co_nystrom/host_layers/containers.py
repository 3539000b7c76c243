"""The host's layers that hold others. They have no state of their own."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import continual as co
from continual import container
from torch import nn

from co_nystrom.host_layers.base import HostAdapter
from co_nystrom.kernels.flow import Flow, NoLowering, Tokens

Apply = Callable[[Any, Any], Any]

_REDUCTIONS = {
    container.reduce_sum: "sum",
    container.reduce_mul: "mul",
    container.reduce_max: "max",
    container.reduce_concat: "concat",
}


class Container(HostAdapter):
    def route(self, x: Any, step: Apply, call: Apply) -> Any:
        """Its pure step, from `step(child, x)`, and `call(function, x)` for what has no state."""
        raise NotImplementedError


class Sequential(Container):
    kinds = (co.Sequential,)

    def route(self, x: Any, step: Apply, call: Apply) -> Any:
        return reduce(lambda x, child: step(child, x), self.layer, x)

    def lower(self, flow: Flow, x: Any) -> Any:
        return self.route(x, flow.lower, flow.lower)


class BroadcastReduce(Container):
    kinds = (co.BroadcastReduce,)  # which is what `co.Residual` builds

    def route(self, x: Any, step: Apply, call: Apply) -> Any:
        return call(self.layer.reduce, [step(branch, x) for branch in self.layer])

    def lower(self, flow: Flow, x: Tokens) -> Tokens:
        kind = _REDUCTIONS.get(self.layer.reduce.__wrapped__)
        if kind is None:
            raise NoLowering("its `reduce` is a function")
        outputs = [flow.lower(branch, x) for branch in self.layer]
        if any(rows is x.rows for rows in flow.overwritten):
            raise NoLowering("a branch changes the others' input in place")
        return flow.reduce(kind, outputs)


class Parallel(Container):
    kinds = (co.Parallel,)

    def route(self, x: Any, step: Apply, call: Apply) -> Any:
        return [step(branch, x[i]) for i, branch in enumerate(self.layer)]


class ParallelDispatch(Container):
    kinds = (co.ParallelDispatch,)

    def route(self, x: Any, step: Apply, call: Apply) -> Any:
        return self.layer.forward(x)


class Lambda(HostAdapter):
    kinds = (co.Lambda,)

    def lower(self, flow: Flow, x: Tokens) -> Tokens:
        only = self.layer.forward_step_only_fn
        function = self.layer.fn if only is None else only
        parts = function.modules() if isinstance(function, nn.Module) else ()
        if any(hasattr(part, "forward_step") for part in parts):
            raise NoLowering("it calls a streaming layer's `forward`")
        flow.has_time = self.layer.takes_time and only is None
        return flow.lower(function, x)
