"""Rules for continual modules: ours bring their kernels, and the host's have adapters."""

from functools import partial
from typing import Any

import continual as co
from torch import nn

from co_nystrom.conversion.adapter import Adapter, AttentionAdapter
from co_nystrom.conversion.branches import HoldBack
from co_nystrom.deploy.frozen.graph import Graph
from co_nystrom.deploy.frozen.rules import lowering_rule
from co_nystrom.host_layers import ADAPTERS, adapter_for
from co_nystrom.host_layers.containers import Sequential
from co_nystrom.kernels.flow import NoLowering, Tokens
from co_nystrom.modules.base import StreamingModule
from co_nystrom.modules.encoder import CoEncoder
from co_nystrom.modules.watch import obstacle


def _require_kernel(module: Any, graph: Graph, x: Tokens, has_kernel: bool) -> None:
    if module._retroactive:
        raise NoLowering("it is retroactive")
    if reason := obstacle(module):
        raise NoLowering(reason)
    if not has_kernel:
        raise NoLowering("it has no kernel with these options")
    graph.expect(x, module._channels)


@lowering_rule(StreamingModule)
def _module(module: StreamingModule, graph: Graph, x: Tokens) -> Tokens:
    _require_kernel(module, graph, x, module._has_kernel())
    if module not in graph.bound:
        if graph.streams.start == 0:
            module._store(module.initial_state(graph.all_streams))
        state = tuple(x[graph.streams.start : graph.streams.stop] for x in module._stored() or ())
        kernel = graph.bound[module] = module._whole_kernel(state)
        graph.plan.carried += kernel.carried(state, module.initial_state(1))
    return graph.apply(graph.bound[module].lower, x)


@lowering_rule(CoEncoder)
def _encoder(encoder: CoEncoder, graph: Graph, x: Tokens) -> Tokens:
    encoder._check_fit(None)
    _require_kernel(encoder, graph, x, all(layer.has_kernel() for layer in encoder._layers()))
    for layer in encoder._layers():
        attended = graph.lower(layer.self_attn, graph.apply(layer.lower_before, x))
        after = partial(layer.lower_after, attended=attended.rows)
        x = graph.apply(after, x)
    return x if encoder.norm is None else graph.lower(encoder.norm, x)


@lowering_rule(Adapter, AttentionAdapter)
def _converted(adapter: Adapter, graph: Graph, x: Tokens) -> Tokens:
    y = graph.lower(adapter.module, x)
    if not isinstance(y, Tokens):  # Every layout has `(B, C)` alike, but not a window.
        raise NoLowering("it lays out a whole window")
    return y


@lowering_rule(*ADAPTERS.keys() - {co.Sequential}, HoldBack)
def _hosts(layer: nn.Module, graph: Graph, x: Tokens) -> Tokens:
    adapter = adapter_for(layer)
    assert adapter is not None
    return adapter.lower(graph, x)


@lowering_rule(co.Sequential, nn.Sequential)
def _sequential(layers: nn.Module, graph: Graph, x: Any) -> Any:
    return Sequential(layers, co.Sequential).lower(graph, x)


_sequential.takes_anything = True  # type: ignore[attr-defined]
