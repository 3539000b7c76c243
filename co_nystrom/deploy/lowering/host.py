"""Rules for the host's stateful layers. Their kernels work on the host's own state tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import continual as co
import numpy as np
import torch
from torch import Tensor

from co_nystrom.deploy.frozen.graph import Graph, Tokens
from co_nystrom.deploy.frozen.rules import NoLowering, lowering_rule
from co_nystrom.host_layers import kernel as host
from co_nystrom.kernels.jit import kernel
from co_nystrom.modules import native
from co_nystrom.modules.cells import lower_gru
from co_nystrom.modules.native import Array, view


def _state(layer: Any, graph: Graph, new: Callable[[], Sequence[Tensor]]) -> list[Array]:
    """Views of a layer's state, which starts as `new` gives it."""
    if layer not in graph._bound:
        if graph._streams.start == 0:
            clean = new()
            state = layer.get_state() or clean
            shapes = [[tuple(tensor.shape) for tensor in each] for each in (clean, state)]
            if shapes[0] != shapes[1]:
                name = type(layer).__name__
                raise ValueError(f"Expected {name} to hold {shapes[0]}, but got {shapes[1]}.")
            pairs = zip(clean, state, strict=True)
            layer.set_state(tuple(like.contiguous().copy_(x.detach()) for like, x in pairs))
        _bind(layer, graph, layer.get_state())
    return graph._bound[layer]


def _bind(layer: Any, graph: Graph, state: Sequence[Tensor]) -> None:
    def counter(tensor: Tensor) -> Array:
        """All threads count alike. The first keeps the layer's count, and the others copies."""
        return view(tensor if graph._streams.start == 0 else tensor.clone()).reshape(1)

    graph._bound[layer] = [view(tensor) if tensor.ndim else counter(tensor) for tensor in state]
    graph._changes += graph._bound[layer]


def _timed(operation: kernel, graph: Graph, x: Tokens, channels: int, *args: Any) -> Tokens:
    """Add a kernel that may have no output."""
    plan, due = graph._plan, np.zeros(1, np.bool_)
    out, plan.guard = plan.buffer(channels), x.ready
    plan.native(operation, out, due, x.rows, graph._streams.start, *args)
    return Tokens(out, graph._both(x.ready, due))


def _require_constant_padding(layer: Any) -> None:
    if layer.padding[0] and layer._make_padding is torch.clone:
        raise NoLowering("it pads with its first token")


@lowering_rule(co.Delay)
def _delay(layer: Any, graph: Graph, x: Tokens) -> Tokens:
    if layer.delay == 0:
        return x
    state = _state(layer, graph, lambda: layer.init_state(_zeros(graph, x.channels)))
    return _timed(host.delay, graph, x, x.channels, *state)


@lowering_rule(co.Skip)
def skip(layer: Any, graph: Graph, x: Tokens) -> Tokens:
    if layer not in graph._bound:
        _bind(layer, graph, [layer.state_index])
    due, graph._plan.guard = np.zeros(1, np.bool_), x.ready
    graph._plan.native(host.skip, due, *graph._bound[layer])
    return Tokens(x.rows, graph._both(x.ready, due))


@lowering_rule(co.Conv1d)
def _conv(layer: Any, graph: Graph, x: Tokens) -> Tokens:
    graph._expect(x, layer.in_channels)
    _require_constant_padding(layer)
    channels, (taps,) = layer.out_channels, layer.kernel_size
    if taps == 1 and not layer._stateless:
        raise NoLowering("it has one tap, and a stride or padding")
    # One row per channel and tap, the newest token's tap first.
    weight = graph._once(layer, lambda: layer.weight.flip(2).mT.flatten(0, 1).contiguous())
    bias = layer.bias if taps == 1 else None
    product = partial(native.grouped_linear, weight=weight, bias=bias, groups=layer.groups)
    parts = graph._apply(product, x)
    if taps == 1:
        return parts
    state = _state(layer, graph, lambda: layer.init_state(_zeros(graph, channels, taps - 1)))
    offset = native.view_bias(layer.bias, channels)
    return _timed(host.conv, graph, parts, channels, *state, int(layer.stride[0]), offset)


@lowering_rule(co.AvgPool1d, co.MaxPool1d)
def _pool(layer: Any, graph: Graph, x: Tokens) -> Tokens:
    _require_constant_padding(layer)
    if layer.dilation[0] != 1:
        raise NoLowering("it is dilated")
    state = _state(layer, graph, lambda: layer.init_state(_zeros(graph, x.channels)))
    largest = int(isinstance(layer, co.MaxPool1d))
    return _timed(host.pool, graph, x, x.channels, *state, int(layer.stride[0]), largest)


@lowering_rule(co.GRU)
def _gru(layer: Any, graph: Graph, x: Tokens) -> Tokens:
    graph._expect(x, layer.input_size)
    shape = (layer.num_layers, graph._all_streams, layer.hidden_size)
    (state,) = _state(layer, graph, lambda: [torch.zeros(shape, dtype=torch.float32)])
    for hidden, weights in zip(state, layer.all_weights, strict=True):
        own = hidden[graph._streams.start : graph._streams.stop]
        x = graph._apply(partial(lower_gru, hidden=own, weights=weights), x)
    return x


@lowering_rule(co.RecyclingPositionalEncoding)
def _positions(layer: Any, graph: Graph, x: Tokens) -> Tokens:
    table = graph._once(layer, lambda: layer.pe(torch.arange(layer.pe.num_embeddings)))
    graph._expect(x, table.shape[1])
    if layer not in graph._bound:
        _bind(layer, graph, [layer.state_index])
    return graph._map(host.recycle_positions, x, *graph._bound[layer], view(table))


def _zeros(graph: Graph, *shape: int) -> Tensor:
    return torch.zeros(graph._all_streams, *shape, dtype=torch.float32)
