"""The walk through a model that finds its stateful layers, and gives them their paths."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from continual import CoModule
from torch import nn

from co_nystrom.deploy.state import host as host_state
from co_nystrom.deploy.state.layers import Layer, StreamingLayer, name_of
from co_nystrom.modules.base import StreamingModule


class Place(NamedTuple):
    path: str
    module: nn.Module
    frozen: tuple[Any, ...]  # the frozen models around it
    covered: bool  # whether a `StreamingModule` around it answers for its state


def is_frozen(module: nn.Module) -> bool:
    return hasattr(module, "_state_changed")


def walk(model: nn.Module) -> Iterator[Place]:
    """Each module once, as in `named_modules`. A frozen model's plain copy stands in its place."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"Expected `model` to be a module, but got {type(model).__name__}.")
    seen: set[int] = set()

    def visit(place: Place) -> Iterator[Place]:
        path, module, frozen, covered = place
        if id(module) in seen:
            return
        seen.add(id(module))
        if is_frozen(module):
            yield from visit(Place(path, plain(module), (*frozen, module), covered))
            return
        yield place
        covered = covered or isinstance(module, StreamingModule)
        for name, child in module.named_children():
            yield from visit(Place(f"{path}.{name}" if path else name, child, frozen, covered))

    return visit(Place("", model, (), False))


def plain(frozen: Any) -> nn.Module:
    return frozen._model


def layers_of(model: nn.Module) -> list[Layer]:
    """The layers that keep stream state, in the order in which they were added."""
    found = (_layer(*place[:3]) for place in walk(model) if not place.covered)
    return [layer for layer in found if layer is not None]


def _layer(path: str, module: nn.Module, frozen: tuple[Any, ...]) -> Layer | None:
    if isinstance(module, StreamingModule):
        return StreamingLayer(path, module, frozen)
    get_state = getattr(type(module), "get_state", CoModule.get_state)
    if any(
        isinstance(module, kind) and get_state is kind.get_state for kind in host_state.STATEFUL
    ):
        layer = host_state.HostLayer(path, module, frozen)
        return layer if layer.parts else None
    size = getattr(module, "_state_shape", 0)
    if isinstance(size, list | tuple) or not hasattr(module, "forward_step"):
        return None  # A container lists its children's sizes, and the walk comes to them.
    if get_state is not CoModule.get_state:
        return None if is_wrapper(module) else Layer(path, module, frozen)
    if size and next(module.children(), None) is None:
        raise TypeError(
            f"Expected `get_state` and `set_state` on {name_of(path, module)}, whose "
            f"`_state_shape` says that it has state."
        )
    return None


def is_wrapper(module: Any) -> bool:
    """Whether its `get_state` just hands on its one child's, as a converted layer's does."""
    children = [child for child in module.children() if hasattr(child, "get_state")]
    marked = (torch.empty(0),)
    if len(children) == 1:
        # If it fails on the marked state, it does more than hand it on.
        with standing_in(children[0], {"get_state": lambda: marked}), suppress(Exception):
            return module.get_state() is marked
    return False


@contextmanager
def standing_in(module: nn.Module, methods: Mapping[str, object]) -> Iterator[None]:
    """Replace some of one module's methods for a while."""
    own = vars(module)
    before = {name: own[name] for name in methods if name in own}
    own.update(methods)
    try:
        yield
    finally:
        for name in methods:
            del own[name]
        own.update(before)
