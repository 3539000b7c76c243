"""The state of one of the host's layers, as its adapter describes it."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import continual as co
import torch
from torch import Tensor

from co_nystrom.deploy.state.layers import Layer, resumed
from co_nystrom.host_layers.base import Answer, HostAdapter
from co_nystrom.modules.base import State


class HostLayer(Layer):
    known = True

    def __init__(self, path: str, adapter: HostAdapter, frozen: tuple[Any, ...]) -> None:
        super().__init__(path, adapter.layer, frozen)
        self.adapter, self.parts, self.axes = adapter, adapter.parts(), adapter.axes()
        self.starts_at_zero, self.rows = adapter.starts_at_zero, adapter.rows
        self.in_place = self.native

    def peek(self) -> State | None:
        state = self.adapter.get()
        return tuple(state) if state else None

    def _set(self, state: State) -> None:
        self.adapter.set(state)

    def _suited(self, state: State, dtype: torch.dtype | None) -> Iterable[Tensor]:
        weight = next(self.module.parameters(), None)
        dtype = dtype if weight is None else weight.dtype
        moved = super()._suited(state, dtype)
        return (x.to(dtype=dtype) if x.is_floating_point() else x for x in moved)

    def size(self) -> int:
        return len(self.parts)

    def check(self, state: State) -> None:
        rows = (self.streams(state) or 1) * self.rows
        for i, (tensor, part) in enumerate(zip(state, self.parts, strict=True)):
            came = tuple(tensor.shape)
            if isinstance(part, range):
                if tensor.dtype != torch.int64 or came or int(tensor) not in part:
                    raise ValueError(
                        f"Expected '{self.key(i)}' to be one int64 from {part[0]} to {part[-1]}, "
                        f"but got {tensor!r:.60}."
                    )
                continue
            wanted = tuple(rows if size is None else size for size in part.shape)
            if (came[: len(wanted)] if part.open else came) != wanted:
                verb = "start with" if part.open else "be"
                raise ValueError(
                    f"Expected the shape of '{self.key(i)}' to {verb} {wanted}, but got {came}."
                )
            if not (tensor.is_floating_point() or isinstance(self.module, co.Delay)):
                raise TypeError(f"Expected floats in '{self.key(i)}', but got {tensor.dtype}.")

    def new(self, streams: int) -> State | None:
        return self.adapter.new(streams)

    def step(self, x: Tensor, state: State | None, started: Tensor | None) -> Answer:
        if not self.adapter.speaks_for("forward_step", "_forward_step"):
            raise ValueError("Its class replaces the host's step, whose pure form is known.")
        return self.adapter.step(x, partial(resumed, state, started))
