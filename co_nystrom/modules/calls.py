"""How our continual modules are called: with their hooks, in every call mode, and in turn."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast

import torch
from continual import CoModule, call_mode
from continual.module import CALL_MODES
from torch import nn
from torch._C import _current_graph_task_id

from co_nystrom import hooks
from co_nystrom.modules.turns import CONTAINERS, F, in_turn

_FORWARD, _STEP = CALL_MODES["forward"], CALL_MODES["forward_step"]


class HookedModule(CoModule, nn.Module):
    """A `CoModule` whose call is torch's own, where the host has an old copy of it.

    Its streaming calls are `streaming_call`s, which run the hooks however they are reached.
    """

    _takes_turns = True
    _call_impl = nn.Module._call_impl

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = self._call_mode if call_mode.prev is None else call_mode.cur
        if mode is _FORWARD:
            return self._wrapped_call_impl(*args, **kwargs)
        method: Any = self.forward_step if mode is _STEP else self.forward_steps
        return method(*args, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        # The host tells call modes apart by identity, which a copy would lose.
        return {name: x for name, x in super().__getstate__().items() if name != "_call_mode"}


def streaming_call(method: F) -> F:
    """Marks a method that moves a stream on. It runs within the module's hooks, and in turn."""
    locked = in_turn(method)

    @wraps(method)
    def call(self: nn.Module, input: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and _current_graph_task_id() != -1:
            raise RuntimeError(
                "Expected no streaming call during `backward()`, as activation checkpointing "
                "makes: the stream has moved on since the first call, so the gradient would be "
                "wrong. Checkpoint `forward`, or give `forward_steps` shorter chunks."
            )
        return hooks.call(self, lambda x, **given: locked(self, x, *args, **given), input, **kwargs)

    return cast(F, call)


def runs_own_hooks(layer: Any) -> bool:
    """Whether a streaming method does. One of a host container does unless its call ran them."""
    if not isinstance(layer, CONTAINERS):
        return isinstance(layer, HookedModule)
    return (layer._call_mode if call_mode.prev is None else call_mode.cur) is _FORWARD


def _hooked(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: nn.Module, input: Any, *args: Any, **kwargs: Any) -> Any:
        if not (hooks.has_hooks(self) and runs_own_hooks(self)):
            return method(self, input, *args, **kwargs)
        return hooks.call(self, lambda x, **given: method(self, x, *args, **given), input, **kwargs)

    return call


for _container in CONTAINERS:
    for _name in ("forward_step", "forward_steps"):
        setattr(_container, _name, _hooked(vars(_container)[_name]))


def with_hooks(layer: nn.Module, method: Callable[..., Any], input: Any, **options: Any) -> Any:
    """One of any layer's streaming methods, within the hooks that its `forward` would get."""
    if runs_own_hooks(layer):
        return method(input, **options)
    return hooks.call(layer, method, input, **options)


def call_forward(layer: nn.Module, input: Any) -> Any:
    """Any layer's `forward` with its hooks, whatever call mode is in force."""
    return hooks.call(layer, layer.forward, input)
