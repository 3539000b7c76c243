"""How a streaming module keeps its state: apart from its weights, and where a kernel can see it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from co_nystrom.arguments import FixedOptions
from co_nystrom.functional.precision import wide_dtype
from co_nystrom.kernels.plan import ALL, Streams
from co_nystrom.modules.calls import HookedModule
from co_nystrom.modules.checks import check_input, check_state, check_values
from co_nystrom.modules.native import Binding
from co_nystrom.modules.turns import in_turn

State = tuple[Tensor, ...]

# What calls set on a module. Any other attribute may be one that its kernel was laid out by.
_BOOKKEEPING = {"_binding", "_idle", "_state", "_call_mode", "call_mode", "last_path"}


def new_state(like: Tensor, streams: int, shapes: Sequence[tuple[int, ...]]) -> State:
    """A position and float tensors of these shapes, for streams that have not begun."""
    floats = (like.new_zeros((streams, *shape), dtype=wide_dtype(like)) for shape in shapes)
    return (like.new_zeros(streams, dtype=torch.int64), *floats)


class StatefulModule(FixedOptions, HookedModule):
    """The half of `StreamingModule` that holds the state, and the kernel that is bound to it."""

    _idle: Binding | None = None  # of the streams before `clean_state`, for as many new ones

    def __init__(self, channels: int) -> None:
        nn.Module.__init__(self)
        self._channels = channels
        # Not buffers, which DDP would copy from one rank to the others.
        self._state: State | None = None
        self._binding: Binding | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _BOOKKEEPING:
            return object.__setattr__(self, name, value)
        changed = name not in vars(self) or vars(self)[name] is not value
        super().__setattr__(name, value)
        if changed:
            self._binding = self._idle = None

    def _state_shapes(self) -> Sequence[tuple[int, ...]]:
        """One stream's float tensors. In the state they follow its int64 position."""
        raise NotImplementedError

    def _parts(self) -> list[Any]:
        """The modules that keep its state, end to end, if it does not itself."""
        return []

    def initial_state(self, num_streams: int) -> State:
        """The state of new streams, which is all zeros. Floats are at least float32."""
        return new_state(self._like(), num_streams, self._state_shapes())

    @in_turn
    def get_state(self) -> State | None:
        """A copy of the state, or `None` while it is clean. Each tensor has the streams first."""
        state = self._stored()
        return None if state is None else tuple(tensor.clone() for tensor in state)

    @in_turn
    def set_state(self, state: Sequence[Tensor] | None) -> None:
        """Take a copy of what `get_state` gave, on this module's device."""
        if state is None:
            return self._clean()
        self._check_state(state)
        check_values(state)
        binding = self._binding
        if binding is not None and len(binding.state[0]) == len(state[0]) and binding.is_current():
            self._put(state, ALL, len(state[0]))
        else:
            self._store(state)

    @in_turn
    def clean_state(self) -> None:
        """Forget all streams. The next call may bring any number of them."""
        self._clean()

    @property
    def _state_shape(self) -> int:
        return len(self.initial_state(0))

    @property
    def _dynamic_state_inds(self) -> list[bool]:
        return [True] * self._state_shape

    def _stored(self) -> State | None:
        """The live state, which the kernel changes in place."""
        return self._state

    def _clean(self) -> None:
        for part in self._parts():
            part._clean()
        self._idle, self._binding, self._state = self._binding or self._idle, None, None

    def _wake(self, streams: int) -> None:
        """Start new streams on the kernel of those before `clean_state`, if they were as many."""
        idle, self._idle = self._idle, None
        if idle is None or len(idle.state[0]) != streams or self._stored() is not None:
            return
        for part in self._parts():
            part._wake(streams)
        if idle.is_current():
            self._binding = idle
            if not self._parts():
                idle.restart()
                self._state = idle.state

    def _split(self, state: Sequence[Tensor]) -> Iterator[tuple["StatefulModule", State]]:
        """Each of the `_parts`, with its share of a state."""
        rest = tuple(state)
        for part in self._parts():
            size = part._state_shape if part._state is None else len(part._state)
            yield part, rest[:size]
            rest = rest[size:]

    def _put(self, state: Sequence[Tensor], streams: Streams, size: int) -> None:
        """Write a state over some of a batch of `size` streams, in place."""
        for part, own in self._split(state):
            part._put(own, streams, size)
        if self._parts():
            return
        if self._state is None:
            self._store(self.initial_state(size))
        if self._binding is not None:
            self._binding.restart(streams)
        for tensor, new in zip(self._state or (), state, strict=True):
            tensor[streams] = new.detach().to(tensor)

    def _restart(self, streams: Streams) -> None:
        """Make some streams new, in place."""
        for part in self._parts():
            part._restart(streams)
        if self._state is None:
            return
        if self._binding is None:
            self._put(self.initial_state(1), streams, len(self._state[0]))
        else:
            self._binding.restart(streams)

    def _store(self, state: Sequence[Tensor]) -> None:
        """Keep a copy, in tensors of its own."""
        self._binding = self._idle = None
        for part, own in self._split(state):
            part._store(own)
        if self._parts():
            return
        with torch.inference_mode(False):  # or the state would be of no use in later training
            self._state = tuple(
                like.new_empty(tensor.shape).copy_(tensor.detach())
                for tensor, like in zip(state, self.initial_state(0), strict=True)
            )

    def _like(self) -> Tensor:
        """A tensor with the module's dtype and device."""
        weight = next(self.parameters(), None)
        return next(self.buffers()) if weight is None else weight

    @in_turn
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        state, self._binding, self._idle, self._state = self._state, None, None, None
        if state is not None and not state[0].is_meta:
            self._store(state)
        return self

    @in_turn
    def __getstate__(self) -> dict[str, Any]:
        state = None if self._state is None else tuple(tensor.clone() for tensor in self._state)
        return {**super().__getstate__(), "_state": state, "_binding": None, "_idle": None}

    # Bad input

    def _check_input(self, input: Tensor, rank: int) -> None:
        check_input(type(self).__name__, input, rank, self._channels, self._like())

    def _check_state(self, state: Sequence[Tensor]) -> None:
        check_state(state, self.initial_state(0))

    def _check_fit(self, stored: State | None) -> None:
        """An option or a part may have been changed for one with another kind of state."""
        if stored is None:
            return
        if [x.shape[1:] for x in stored] != [x.shape[1:] for x in self.initial_state(0)]:
            raise ValueError(
                f"Expected the {type(self).__name__} that began these streams, but its options "
                "or parts have changed, and their state does not fit. Call `clean_state()`."
            )
