"""Rules for this package's modules, which bring their own kernels."""

from functools import partial
from typing import Any

from co_nystrom.deploy.graph import Graph, Tokens
from co_nystrom.deploy.rules import NoLowering, lowering_rule
from co_nystrom.modules.base import StreamingModule
from co_nystrom.modules.encoder import CoEncoder
from co_nystrom.modules.recurrent import CoCompactRecurrentBlock
from co_nystrom.modules.watch import obstacle


def _require_kernel(module: Any, graph: Graph, x: Tokens, has_kernel: bool) -> None:
    if module._retroactive:
        raise NoLowering("it is retroactive")
    if reason := obstacle(module):
        raise NoLowering(reason)
    if not has_kernel:
        raise NoLowering("it has no kernel with these options")
    graph._expect(x, module._channels)


@lowering_rule(StreamingModule, CoCompactRecurrentBlock)
def _module(module: StreamingModule, graph: Graph, x: Tokens) -> Tokens:
    _require_kernel(module, graph, x, module._has_kernel())
    if module not in graph._bound:
        if module._stored() is None:
            module._store(module.initial_state(graph._all_streams))
        own = slice(graph._streams.start, graph._streams.stop)
        graph._bound[module] = module._whole_kernel(tuple(t[own] for t in module._stored() or ()))
        graph._changes += graph._bound[module].changes
    return graph._apply(graph._bound[module].lower, x)


@lowering_rule(CoEncoder)
def _encoder(encoder: CoEncoder, graph: Graph, x: Tokens) -> Tokens:
    encoder._check_fit(None)
    _require_kernel(encoder, graph, x, all(layer.has_kernel() for layer in encoder._layers()))
    for layer in encoder._layers():
        attended = graph.lower(layer.self_attn, graph._apply(layer.lower_before, x))
        after = partial(layer.lower_after, attended=attended.rows)
        x = graph._apply(after, x)
    return x if encoder.norm is None else graph.lower(encoder.norm, x)
