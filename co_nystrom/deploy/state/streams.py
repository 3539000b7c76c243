"""Single streams of a batch: taking one out, and the checks before some are replaced."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from co_nystrom import arguments
from co_nystrom.deploy.state.layers import Layer, StreamingLayer, copies
from co_nystrom.kernels.plan import Streams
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


def size_for(batch: States, single: States, stream: int, num_streams: int | None) -> int:
    """The size of the batch that a stream is to be put into."""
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
    if size is not None and size > 1:
        _check_waiting(batch)
    return size or 1


def chosen(states: States, mask: Tensor | Sequence[bool]) -> tuple[Streams, int]:
    """The streams to restart, and the size of their batch."""
    flags = mask.numpy(force=True) if isinstance(mask, Tensor) else np.asarray(mask)
    if flags.dtype != np.bool_:
        raise TypeError(f"Expected `mask` to hold booleans, but got {flags.dtype}.")
    size = count(states)
    if flags.ndim != 1 or size not in (None, len(flags)):
        raise ValueError(f"Expected `mask` of shape ({size or 'streams'},), but got {flags.shape}.")
    for layer in states:
        if layer.shares_counter():
            raise ValueError(
                f"Cannot restart single streams: {layer} shares one counter across the batch. "
                "`CoCausalConv` and `CoPositionalEncoding` keep one for each stream."
            )
    _check_waiting(states)
    places = flags.nonzero()[0]
    return slice(places[0], places[0] + 1) if len(places) == 1 else places, len(flags)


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
    axes, rows = layer.axes, layer.rows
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
    if state is None and layer.shares_counter():
        raise _out_of_step(layer)
    if state is None:
        raise ValueError(
            f"Cannot start single streams of {layer}: it needs a method "
            "`initial_state(num_streams)` that gives the state of new ones."
        )
    return state


def fitted(
    layer: Layer, batch: State | None, single: State | None, size: int
) -> tuple[State, State]:
    """A batch and one stream that can take a place in it. `None` stands for new streams."""
    batch, single = batch or _new(layer, size), single or _new(layer, 1)
    pairs = zip(_views(layer, batch, 0, size), _views(layer, single, 0, 1), strict=True)
    for (old, new), axis in zip(pairs, layer.axes, strict=True):
        if old.shape != new.shape:
            shapes = f"{tuple(old.shape)} for {layer}, but got {tuple(new.shape)}"
            raise ValueError(f"Expected a stream of shape {shapes}.")
        if axis is None and not torch.equal(old.cpu(), new.cpu()):
            raise _out_of_step(layer)
    return batch, single


def _out_of_step(layer: Layer) -> ValueError:
    return ValueError(
        f"Cannot move the stream: {layer} shares one counter across the batch, and the stream's "
        "own counter differs from it."
    )
