"""One layer's stream state: how it is read, written, named, checked, divided and stepped."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from co_nystrom.host_layers.base import Answer
from co_nystrom.kernels.plan import ALL, Streams
from co_nystrom.modules.base import State
from co_nystrom.modules.checks import check_values

STARTED = "started"


class Layer:
    """A stateful layer, at a path in a model. As it stands, it suits a user's own `CoModule`.

    Its state is a tuple of tensors, or `None` while it is clean.

    Attributes:
        frozen: The frozen models that it is inside.
        native: Whether the plan of the innermost holds all of its state.
    """

    # Whether new streams have all zeros. The other layers are stored with a flag, `started`.
    starts_at_zero = False
    # Whether the library vouches for `axes`. A user's module is taken to have its streams first.
    known = False
    # Whether kernels may point into its tensors, so that `put` must write into those.
    in_place = False
    rows = 1  # places that one stream takes along its axis

    def __init__(self, path: str, module: nn.Module, frozen: tuple[Any, ...]) -> None:
        self.path, self.frozen = path, frozen
        self.module: Any = module
        self.native = bool(frozen) and frozen[-1]._program.in_torch.isdisjoint(module.modules())

    def __str__(self) -> str:
        return name_of(self.path, self.module)

    def key(self, part: int | str) -> str:
        return f"{self.path}.state.{part}" if self.path else f"state.{part}"

    def read(self) -> State | None:
        """A detached copy of the state."""
        state = self.peek()
        return state and copies(state)

    def peek(self) -> State | None:
        """The state, which may be the live one."""
        state = self.module.get_state()
        if state is None:
            return None
        if not isinstance(state, tuple | list) or not all(isinstance(x, Tensor) for x in state):
            raise TypeError(
                f"Expected `get_state` of {self} to give a tuple of tensors or None, "
                f"but got {state!r:.80}."
            )
        return tuple(state) or None

    def write(self, state: State | None, dtype: torch.dtype | None = None) -> None:
        """Give the layer a copy. Floats take its weights' type, or else `dtype`."""
        if state is None:
            self.module.clean_state()
        else:
            self._set(copies(self._suited(state, dtype)))

    def _set(self, state: State) -> None:
        self.module.set_state(state)

    def put(self, state: State, streams: Streams, size: int) -> None:
        """Write a state over some of a batch of `size` streams, if the layer is `in_place`."""
        self.fill(self.peek() or (), state, streams)

    def fill(self, batch: State, state: State, streams: Streams) -> None:
        """Write `state` into `batch`: over all of it, or as each of these streams."""
        for whole, new, axis in zip(batch, state, self.axes, strict=True):
            if streams is ALL:
                whole.copy_(new.detach())
            elif axis is not None:
                places = whole.unflatten(axis, (-1, self.rows))
                places[(*(ALL,) * axis, streams)] = new.detach().unsqueeze(axis).to(whole)

    def restart(self, streams: Streams) -> None:
        """Make some streams new, if the layer `starts_at_zero`."""
        state = copies(self.peek() or ())  # The old tensors may be in a graph, or be an answer.
        for tensor, axis in zip(state, self.axes, strict=True):
            tensor[(*(ALL,) * (axis or 0), streams)] = 0
        self._set(state)

    def _suited(self, state: State, dtype: torch.dtype | None) -> Iterable[Tensor]:
        # A user's module may keep sums in a wider type than its weights.
        like = next(iter((*self.module.parameters(), *self.module.buffers())), None)
        return state if like is None else (x.to(like.device) for x in state)

    def size(self) -> int | None:
        """How many tensors the state has, if the layer says."""
        return getattr(self.module, "_state_shape", 0) or None

    @cached_property
    def axes(self) -> list[int | None]:
        """Each tensor's axis of streams, or `None` for one that all streams share."""
        return [0 if own else None for own in getattr(self.module, "_dynamic_state_inds", ())]

    def shares_counter(self) -> bool:
        return None in self.axes

    def check(self, state: State) -> None:
        """Raise `ValueError` or `TypeError` unless the layer could have this state."""

    def new(self, streams: int) -> State | None:
        """The state of streams that have had no token, if it can be told beforehand."""
        initial_state = getattr(self.module, "initial_state", None)
        return None if initial_state is None else tuple(initial_state(streams))

    def streams(self, state: State | None) -> int | None:
        """How many streams a state holds, if it shows."""
        for tensor, axis in zip(state or (), self.axes, strict=False):
            if axis is not None and tensor.ndim > axis:
                return tensor.shape[axis] // self.rows
        return None

    def step(self, x: Tensor, state: State | None, started: Tensor | None) -> Answer:
        """A pure step from `state`, or from a clean one if that is `None` or `started` is 0."""
        # A user's module does not say how it starts, so take its first step and a later one.
        y, after = self.module._forward_step(x, None)
        if state is not None and y is not None:
            later, rest = self.module._forward_step(x, tuple(tensor.clone() for tensor in state))
            y, *after = resumed((later, *rest), started, (y, *after))
        if y is None:
            raise ValueError("It gives None by a rule of its own, which cannot be traced.")
        return y, None, tuple(after or ())


class StreamingLayer(Layer):
    """A `StreamingModule`, with all that is inside it."""

    starts_at_zero = known = in_place = True

    def peek(self) -> State | None:
        return self.module._stored()

    def streams(self, state: State | None) -> int | None:
        return len(state[0]) if state and state[0].ndim else None

    def shares_counter(self) -> bool:
        return False

    def write(self, state: State | None, dtype: torch.dtype | None = None) -> None:
        self.module.set_state(state)

    def put(self, state: State, streams: Streams, size: int) -> None:
        self.module._put(state, streams, size)

    def restart(self, streams: Streams) -> None:
        self.module._restart(streams)

    def check(self, state: State) -> None:
        self.module._check_state(state)
        check_values(state)

    def step(self, x: Tensor, state: State | None, started: Tensor | None) -> Answer:
        y, after = self.module._forward_step(x, state)
        return y, (after[0].amax(0) > self.module.delay if self.module.delay else None), after


def resumed(state: State | None, started: Tensor | None, clean: State) -> State:
    if state is None or started is None:
        return state or clean
    going = started != 0
    return tuple(torch.where(going, old, new) for old, new in zip(state, clean, strict=True))


def name_of(path: str, module: nn.Module) -> str:
    """What messages call a layer."""
    kind = type(module).__name__
    return f"layer '{path}' ({kind})" if path else f"the model ({kind})"


def copies(tensors: Iterable[Tensor]) -> State:
    with torch.inference_mode(False):  # or a later step could not change them in place
        return tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in tensors)
