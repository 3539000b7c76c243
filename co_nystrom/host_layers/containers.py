"""Rules for the layers that hold others."""

from typing import Any

import continual as co
from continual import container
from torch import nn

from co_nystrom.deploy.frozen.graph import Graph, Tokens, Value
from co_nystrom.deploy.frozen.rules import NoLowering, lowering_rule

_REDUCTIONS = {
    container.reduce_sum: "sum",
    container.reduce_mul: "mul",
    container.reduce_max: "max",
    container.reduce_concat: "concat",
}


@lowering_rule(co.Sequential, nn.Sequential)
def _sequential(layers: Any, graph: Graph, x: Value) -> Value:
    for layer in layers:
        x = graph.lower(layer, x)
    return x


_sequential.takes_anything = True  # type: ignore[attr-defined]


@lowering_rule(co.BroadcastReduce)  # which is what `co.Residual` builds
def _broadcast_reduce(branches: Any, graph: Graph, x: Tokens) -> Tokens:
    kind = _REDUCTIONS.get(branches.reduce.__wrapped__)
    if kind is None:
        raise NoLowering("its `reduce` is a function")
    outputs = [graph.lower(branch, x) for branch in branches]
    if any(rows is x.rows for rows in graph._overwritten):
        raise NoLowering("a branch changes the others' input in place")
    return graph.reduce(kind, outputs)


@lowering_rule(co.Lambda)
def _lambda(layer: Any, graph: Graph, x: Tokens) -> Tokens:
    only = layer.forward_step_only_fn
    function = layer.fn if only is None else only
    parts = function.modules() if isinstance(function, nn.Module) else ()
    if any(hasattr(part, "forward_step") for part in parts):
        raise NoLowering("it calls a streaming layer's `forward`")
    graph._has_time = layer.takes_time and only is None
    return graph.lower(function, x)
