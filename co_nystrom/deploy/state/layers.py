"""One layer's stream state: how it is read, written, named, checked and divided into streams."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from co_nystrom.modules.base import State


class Layer:
    """A stateful layer, at a path in a model. As it stands, it suits a user's own `CoModule`.

    Its state is a tuple of tensors, or `None` while it is clean.

    Attributes:
        frozen: The frozen models that it is inside.
    """

    # Whether new streams have all zeros. The other layers are stored with a flag, `started`.
    starts_at_zero = False
    # Whether the library vouches for `axes`. A user's module is taken to have its streams first.
    known = False
    rows = 1  # places that one stream takes along its axis

    def __init__(self, path: str, module: nn.Module, frozen: tuple[Any, ...]) -> None:
        self.path, self.frozen = path, frozen
        self.module: Any = module

    def __str__(self) -> str:
        return name_of(self.path, self.module)

    def key(self, part: int | str) -> str:
        return f"{self.path}.state.{part}" if self.path else f"state.{part}"

    def read(self) -> State | None:
        """A detached copy of the state."""
        state = self.module.get_state()
        if state is None:
            return None
        if not isinstance(state, tuple | list) or not all(isinstance(x, Tensor) for x in state):
            raise TypeError(
                f"Expected `get_state` of {self} to give a tuple of tensors or None, "
                f"but got {state!r:.80}."
            )
        return copies(state) or None

    def write(self, state: State | None, dtype: torch.dtype | None = None) -> None:
        """Give the layer a copy. Floats take its weights' type, or else `dtype`."""
        if state is None:
            self.module.clean_state()
        else:
            self.module.set_state(copies(self._suited(state, dtype)))

    def _suited(self, state: State, dtype: torch.dtype | None) -> Iterable[Tensor]:
        # A user's module may keep sums in a wider type than its weights.
        like = next(iter((*self.module.parameters(), *self.module.buffers())), None)
        return state if like is None else (x.to(like.device) for x in state)

    def size(self) -> int | None:
        """How many tensors the state has, if the layer says."""
        return getattr(self.module, "_state_shape", 0) or None

    def axes(self) -> list[int | None]:
        """Each tensor's axis of streams, or `None` for one that all streams share."""
        return [0 if own else None for own in getattr(self.module, "_dynamic_state_inds", ())]

    def check(self, state: State) -> None:
        """Raise `ValueError` or `TypeError` unless the layer could have this state."""

    def new(self, streams: int) -> State | None:
        """The state of streams that have had no token, if it can be told beforehand."""
        initial_state = getattr(self.module, "initial_state", None)
        return None if initial_state is None else tuple(initial_state(streams))

    def streams(self, state: State | None) -> int | None:
        """How many streams a state holds, if it shows."""
        for tensor, axis in zip(state or (), self.axes(), strict=False):
            if axis is not None and tensor.ndim > axis:
                return tensor.shape[axis] // self.rows
        return None


class StreamingLayer(Layer):
    """A `StreamingModule`, with all that is inside it."""

    starts_at_zero = known = True

    def write(self, state: State | None, dtype: torch.dtype | None = None) -> None:
        self.module.set_state(state)

    def check(self, state: State) -> None:
        self.module._check_state(state)


def name_of(path: str, module: nn.Module) -> str:
    """What messages call a layer."""
    kind = type(module).__name__
    return f"layer '{path}' ({kind})" if path else f"the model ({kind})"


def copies(tensors: Iterable[Tensor]) -> State:
    with torch.inference_mode(False):  # or a later step could not change them in place
        return tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in tensors)
