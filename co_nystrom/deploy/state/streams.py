"""Single streams of a batch: taking one out, putting one in, and restarting some."""

from collections.abc import Sequence

import torch
from torch import Tensor

from co_nystrom import arguments
from co_nystrom.deploy.state.layers import Layer, StreamingLayer, copies
from co_nystrom.modules.base import State

States = dict[Layer, State | None]


def counts(states: States) -> dict[Layer, int]:
    """The number of streams in each of the known layers that show one."""
    found = {layer: layer.streams(state) for layer, state in states.items() if layer.known}
    return {layer: streams for layer, streams in found.items() if streams is not None}


def count(states: States) -> int | None:
    """The size of the batch, on which all layers must agree. `None` if it is clean."""
    first: tuple[Layer, int] | None = None
    for layer, state in states.items():
        streams = layer.streams(state) or (layer.frozen[0].num_streams if layer.frozen else None)
        if streams is None:
            continue
        first = first or (layer, streams)
        if streams != first[1]:
            raise ValueError(
                f"Expected one number of streams, but {first[0]} has {first[1]}, "
                f"and {layer} has {streams}."
            )
    return None if first is None else first[1]


def picked(states: States, stream: int) -> States:
    """One stream as a batch of its own, with the counters that it shares with the others."""
    size = count(states)
    _check_place(stream, size)
    return {
        layer: state and copies(_views(layer, state, stream, size or 1))
        for layer, state in states.items()
    }


def placed(batch: States, single: States, stream: int, num_streams: int | None) -> States:
    """`batch`, whose tensors this changes, with one stream replaced."""
    for layer, state in single.items():
        if layer.streams(state) not in (None, 1):
            raise ValueError(
                "Expected the state of one stream, as `snapshot(model, stream=i)` gives, "
                f"but {layer} has {layer.streams(state)}."
            )
        if state is not None:
            _views(layer, state, 0, 1)
    size = count(batch)
    if num_streams is not None:
        if size not in (None, arguments.whole("num_streams", num_streams)):
            raise ValueError(f"Expected `num_streams` to be {size}, as now, but got {num_streams}.")
        size = num_streams
    if size is None and arguments.whole("stream", stream, least=0) > 0:
        raise ValueError(
            f"Expected `num_streams` with stream={stream}, since the model is clean, and does "
            "not show how large its batch is."
        )
    _check_place(stream, size)
    if size is None or size == 1:
        return single
    _check_waiting(batch)
    return {layer: _put(layer, batch[layer], single[layer], stream, size) for layer in batch}


def restarted(states: States, mask: Tensor | Sequence[bool]) -> States:
    """`states`, whose tensors this changes, with new streams where `mask` is true."""
    chosen = mask if isinstance(mask, Tensor) else torch.tensor(mask)
    if chosen.dtype != torch.bool:
        raise TypeError(f"Expected `mask` to hold booleans, but got {chosen.dtype}.")
    size = count(states)
    if chosen.ndim != 1 or size not in (None, len(chosen)):
        shape = tuple(chosen.shape)
        raise ValueError(f"Expected `mask` of shape ({size or 'streams'},), but got {shape}.")
    for layer in states:
        if None in layer.axes():
            raise ValueError(
                f"Cannot restart single streams: {layer} shares one counter across the batch. "
                "`CoCausalConv` and `CoPositionalEncoding` keep one for each stream."
            )
    _check_waiting(states)
    for layer, state in states.items():
        if state is not None:
            new = _new(layer, 1)
            for stream in chosen.nonzero()[:, 0].tolist():
                _put(layer, state, new, stream, len(chosen))
    return states


def _check_place(stream: int, size: int | None) -> None:
    if arguments.whole("stream", stream, least=0) >= (size or stream + 1):
        raise ValueError(f"Expected `stream` below {size}, the number of streams; got {stream}.")


def _check_waiting(states: States) -> None:
    """While a stream fills a retroactive window beside older ones, it gives NaN and not `None`."""
    waiting = None
    for layer in states:
        if isinstance(layer, StreamingLayer):
            waiting = layer if layer.module.delay else waiting
        elif waiting is not None and layer.known:
            raise ValueError(
                f"Cannot change single streams: {waiting} gives NaN until a stream has filled "
                f"its window, and {layer} does not pause on that."
            )


def _views(layer: Layer, state: State, stream: int, size: int) -> list[Tensor]:
    """One stream's part of each tensor, or all of a shared one."""
    axes, rows = layer.axes(), layer.rows
    if len(axes) != len(state) or any(
        axis is not None and x.shape[axis : axis + 1] != (size * rows,)
        for x, axis in zip(state, axes, strict=True)
    ):
        raise ValueError(
            f"Cannot tell the streams of {layer} apart. Expected `_dynamic_state_inds` to be true "
            f"for each tensor with the streams first, but got {layer.module._dynamic_state_inds} "
            f"for shapes {[tuple(x.shape) for x in state]}."
        )
    return [
        x if axis is None else x.narrow(axis, stream * rows, rows)
        for x, axis in zip(state, axes, strict=True)
    ]


def _new(layer: Layer, streams: int) -> State:
    state = layer.new(streams)
    if state is None and None in layer.axes():
        raise _out_of_step(layer)
    if state is None:
        raise ValueError(
            f"Cannot start single streams of {layer}: it needs a method "
            "`initial_state(num_streams)` that gives the state of new ones."
        )
    return copies(state)


def _put(
    layer: Layer, batch: State | None, single: State | None, stream: int, size: int
) -> State | None:
    if batch is None and single is None:
        return None
    batch, single = batch or _new(layer, size), single or _new(layer, 1)
    pairs = zip(_views(layer, batch, stream, size), _views(layer, single, 0, 1), strict=True)
    for (old, new), axis in zip(pairs, layer.axes(), strict=True):
        if old.shape != new.shape:
            shapes = f"{tuple(old.shape)} for {layer}, but got {tuple(new.shape)}"
            raise ValueError(f"Expected a stream of shape {shapes}.")
        if axis is None and not torch.equal(old.cpu(), new.cpu()):
            raise _out_of_step(layer)
        old.copy_(new)
    return batch


def _out_of_step(layer: Layer) -> ValueError:
    return ValueError(
        f"Cannot move the stream: {layer} shares one counter across the batch, and the stream's "
        "own counter differs from it."
    )
