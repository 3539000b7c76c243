"""A model's `forward_step` as a pure function of its input and its state.

The host stops at the first layer that gives `None`. Here every layer always runs, and one that
would not have been reached keeps its old state.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import continual as co
import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.utils._pytree import tree_leaves, tree_map

from co_nystrom import hooks
from co_nystrom.deploy.state.layers import STARTED, Layer, name_of
from co_nystrom.deploy.state.walk import is_frozen, is_wrapper, layers_of, plain, walk
from co_nystrom.host_layers import adapter_for
from co_nystrom.host_layers.containers import Container
from co_nystrom.modules.base import StreamingModule
from co_nystrom.modules.calls import HookedModule
from co_nystrom.modules.closures import Carried
from co_nystrom.modules.copying import independent_copy


class ExportError(ValueError):
    """A model cannot be exported. The message names the layer, where one is to blame."""


@dataclass(frozen=True, eq=False)
class Maybe:
    """A tensor, which stands for `None` at steps where `ready` is false."""

    value: Tensor
    ready: Tensor | None  # `None` if it always is


class PureStep:
    """`(x, state) → (y, ready, state)` of a whole model, in `eval()` mode.

    It works on a copy that shares the model's parameters, and leaves the model itself alone. The
    state has the keys of `snapshot`, and is empty for clean streams. `y` is NaN unless `ready`.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = _working_copy(model)
        self._names = {id(place.module): name_of(*place[:2]) for place in walk(self._model)}
        self._layers = {id(layer.module): layer for layer in layers_of(self._model)}
        self._callers: list[tuple[nn.Module, Tensor | None]] = []  # see `_container`
        for module in self._model.modules():
            if isinstance(module, StreamingModule):
                with self._blaming(module):
                    module._prepare_export()
            elif self._runs_own_code(module):
                for child in _stepping_children(module):
                    vars(child).update(
                        forward_step=partial(self._child_step, child), forward_steps=_refuse
                    )

    def __call__(
        self, x: Tensor, state: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        self._state, self._streams, self._unreached = dict(state), x.shape[0], dict(self._layers)
        answer = self._run(self._model, Maybe(x.clone(), None))
        if not isinstance(answer, Maybe):
            raise ExportError("Cannot export a model whose step gives several tensors.")
        for layer in self._unreached.values():
            raise ExportError(f"Cannot export {layer}: a step never calls its `forward_step`.")
        y, ready = answer.value, answer.ready
        if ready is None:
            return y, torch.tensor(True, device=x.device), self._state
        return torch.where(ready, y, torch.nan if y.is_floating_point() else 0), ready, self._state

    @contextmanager
    def _blaming(self, module: nn.Module) -> Iterator[None]:
        try:
            yield
        except ExportError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ExportError(f"Cannot export {self._names[id(module)]}. {reason}") from error

    def _run(self, module: Any, x: Any, hooked: bool = True) -> Any:
        with self._blaming(module):
            step = partial(self._dispatch, module)
            # Ours run their own hooks.
            hooked = hooked and hooks.has_hooks(module) and not isinstance(module, HookedModule)
            y = _within_hooks(module, step, x) if hooked else step(x)
            if isinstance(self._streams, torch.SymInt) and is_concrete_int(self._streams):
                raise ValueError("It fixes the number of streams, as `len(x)` does: use `x.shape`.")
            return y

    def _dispatch(self, module: Any, x: Any) -> Any:
        if id(module) in self._layers:
            return self._stateful(self._layers[id(module)], x)
        if container := _known_container(module):
            return container.route(x, self._run, _plainly)
        if self._runs_own_code(module):
            return self._container(module, x)
        return _plainly(module.forward_step, x)

    def _stateful(self, layer: Layer, x: Maybe) -> Maybe:
        self._unreached.pop(id(layer.module), None)
        state = self._state
        keys = [key for key in state if key.rpartition(".")[0] + "." == layer.key("")]
        before = tuple(state[key] for key in keys if key != layer.key(STARTED))
        y, ready, own = layer.step(x.value, before or None, state.get(layer.key(STARTED)))

        after = {layer.key(i): tensor for i, tensor in enumerate(own)}
        if not layer.starts_at_zero:
            after = {layer.key(STARTED): torch.tensor(int(bool(own)), device=y.device), **after}
        if x.ready is not None:  # All zeros is a clean state.
            after = {
                key: torch.where(x.ready, new, state.get(key, 0)) for key, new in after.items()
            }
        state |= after
        return Maybe(y, _all_of([x.ready, ready]))

    # A container that has no adapter runs its own code, in which its children's steps are pure.

    def _runs_own_code(self, module: nn.Module) -> bool:
        steps = hasattr(type(module), "forward_step") and id(module) not in self._layers
        return steps and not _known_container(module) and bool(layers_of(module))

    def _container(self, module: Any, x: Any) -> Any:
        self._callers.append((module, _ready(x)))
        try:
            return _wrapped(type(module).forward_step(module, _values(x)), self._callers[-1][1])
        finally:
            self._callers.pop()

    def _child_step(self, child: nn.Module, input: Any, update_state: bool = True) -> Any:
        caller, ready = self._callers[-1]
        # The container's code has run the hooks, if it is one that calls its children.
        y = self._run(child, tree_map(lambda value: Maybe(value, ready), input), hooked=False)
        self._callers[-1] = caller, _ready(y)
        passes_none = isinstance(caller, co.Sequential | co.Conditional) or is_wrapper(caller)
        if self._callers[-1][1] is not ready and not passes_none:
            raise ValueError(
                f"What it does when {self._names[id(child)]} gives None cannot be traced."
            )
        return _values(y)


def _working_copy(model: nn.Module) -> nn.Module:
    """Frozen parts are plain again. Parameters are shared, as are objects that may not copy."""
    memo: dict[int, Any] = {}
    for module in model.modules():
        if is_frozen(module):
            if any(hooks.tables(module)):
                raise ExportError(
                    "Cannot export a frozen model's hooks: give them to the plain one."
                )
            memo[id(module)] = _working_copy(plain(module))
        shared = [x for x in vars(module).values() if not _may_hold_layers(x)]
        memo |= {id(x): x for x in (*shared, *module.parameters(recurse=False))}
    twin = independent_copy(model, memo)
    for module in model.modules():  # A function that still held the model's layers would step them.
        if hasattr(type(module), "forward_step") and not isinstance(module, co.CoModule):
            held = {name: Carried(x) for name, x in vars(module).items() if Carried.is_needed(x)}
            vars(memo[id(module)]).update({k: copy.deepcopy(x, memo) for k, x in held.items()})
    return twin.eval()


def _may_hold_layers(value: object) -> bool:
    parts = (value, *getattr(value, "__dict__", {}).values())
    usual = callable(value) or isinstance(value, Tensor | dict | list | set | tuple)
    return usual or any(isinstance(part, nn.Module) for part in parts)


def _known_container(module: nn.Module) -> Container | None:
    adapter = adapter_for(module)
    return (
        adapter if isinstance(adapter, Container) and adapter.speaks_for("forward_step") else None
    )


def _stepping_children(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if not hasattr(child, "forward_step"):
            yield from _stepping_children(child)
        elif layers_of(child):
            yield child


def _refuse(*args: Any, **kwargs: Any) -> None:
    raise ValueError("It steps a layer by `forward_steps`: use `forward_step`.")


def _within_hooks(module: nn.Module, step: Callable[[Any], Any], x: Any) -> Any:
    flags: list[Tensor | None] = []

    def on_values(input: Any) -> Any:
        y = step(_wrapped(input, _ready(x)))
        flags.append(_ready(y))
        return _values(y)

    return _wrapped(hooks.call(module, on_values, _values(x)), flags[0])


def _plainly(function: Any, x: Any) -> Any:
    """Call something stateless on the values."""
    return _wrapped(function(_values(x)), _ready(x))


def _values(x: Any) -> Any:
    return tree_map(lambda each: each.value, x)


def _ready(x: Any) -> Tensor | None:
    return _all_of([each.ready for each in tree_leaves(x)])


def _wrapped(y: Any, ready: Tensor | None) -> Any:
    if not all(isinstance(value, Tensor) for value in tree_leaves(y)):
        raise TypeError(f"Expected its step to give a tensor, but got {y!r:.60}.")
    return tree_map(lambda value: Maybe(value, ready), y)


def _all_of(flags: list[Tensor | None]) -> Tensor | None:
    distinct = list({id(flag): flag for flag in flags if flag is not None}.values())
    return reduce(torch.logical_and, distinct) if distinct else None
