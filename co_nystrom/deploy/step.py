"""A graph's `forward_step` as a pure function of its input and its state.

The host stops at the first layer that gives `None`. Here every layer always runs, and one that
would not have been reached keeps its old state.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import continual as co
import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import is_concrete_int
from torch.utils._pytree import tree_leaves, tree_map

from co_nystrom import hooks
from co_nystrom.deploy.onnx import layers as rules
from co_nystrom.deploy.state.layers import Layer, name_of
from co_nystrom.deploy.state.snapshots import STARTED
from co_nystrom.deploy.state.walk import is_frozen, is_wrapper, layers_of, plain, standing_in, walk
from co_nystrom.modules.calls import HookedModule


class ExportError(ValueError):
    """A model cannot be exported. The message names the layer, where one is to blame."""


@dataclass(frozen=True, eq=False)
class Maybe:
    """A tensor, which stands for `None` at steps where `ready` is false."""

    value: Tensor
    ready: Tensor | None  # `None` if it always is


class Step:
    """One step of a model. Call it once.

    Attributes:
        state: By the keys of `snapshot`. It may start empty, for clean streams, and is replaced.
    """

    def __init__(self, model: nn.Module, state: dict[str, Tensor]) -> None:
        self.state, self._model = dict(state), model
        self._names = {id(place.module): name_of(*place[:2]) for place in walk(model)}
        self._layers = {id(layer.module): layer for layer in layers_of(model)}
        self._unreached = dict(self._layers)

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, with NaN where there is none, and whether there is one."""
        self._streams = x.shape[0]
        answer = self._run(self._model, Maybe(x.clone(), None))
        if not isinstance(answer, Maybe):
            raise ExportError("Cannot export a model whose step gives several tensors.")
        for layer in self._unreached.values():
            raise ExportError(f"Cannot export {layer}: a step never calls its `forward_step`.")
        y, ready = answer.value, answer.ready
        if ready is None:
            return y, torch.tensor(True, device=x.device)
        return torch.where(ready, y, torch.nan if y.is_floating_point() else 0), ready

    def _run(self, module: Any, x: Any, hooked: bool = True) -> Any:
        if is_frozen(module):
            return _within_hooks(module, partial(self._run, plain(module)), x)
        try:
            if hooked and not isinstance(module, HookedModule):  # Ours run their own hooks.
                y = _within_hooks(module, partial(self._dispatch, module), x)
            else:
                y = self._dispatch(module, x)
            if isinstance(self._streams, torch.SymInt) and is_concrete_int(self._streams):
                raise ValueError("It fixes the number of streams, as `len(x)` does: use `x.shape`.")
            return y
        except ExportError:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ExportError(f"Cannot export {self._names[id(module)]}. {reason}") from error

    def _dispatch(self, module: Any, x: Any) -> Any:
        if id(module) in self._layers:
            return self._stateful(self._layers[id(module)], x)
        own = getattr(type(module), "forward_step", None)
        if own is co.Sequential.forward_step:
            return reduce(lambda x, child: self._run(child, x), module, x)
        if own is co.BroadcastReduce.forward_step:
            return _plainly(module.reduce, [self._run(child, x) for child in module])
        if own is co.Parallel.forward_step:
            return [self._run(child, x[i]) for i, child in enumerate(module)]
        if own is co.ParallelDispatch.forward_step:
            return module.forward(x)
        if own is not None and layers_of(module):
            return self._container(module, x)
        return _plainly(module.forward_step, x)

    def _stateful(self, layer: Layer, x: Maybe) -> Maybe:
        self._unreached.pop(id(layer.module), None)
        keys = [key for key in self.state if key.rpartition(".")[0] + "." == layer.key("")]
        started = self.state.get(layer.key(STARTED))
        before = tuple(self.state[key] for key in keys if key != layer.key(STARTED))
        y, ready, state = rules.step(layer, x.value, before or None, started)

        after = {layer.key(i): tensor for i, tensor in enumerate(state)}
        if not layer.starts_at_zero:
            after = {layer.key(STARTED): torch.tensor(int(bool(state)), device=y.device), **after}
        if x.ready is not None and keys:
            after = {key: torch.where(x.ready, new, self.state[key]) for key, new in after.items()}
        self.state |= after
        return Maybe(y, _all_of([x.ready, ready]))

    def _container(self, module: Any, x: Any) -> Any:
        """Run a container's own code, with pure steps in place of its stateful children's."""
        ready = _all_of([each.ready for each in tree_leaves(x)])
        passes_none = isinstance(module, co.Sequential | co.Conditional) or is_wrapper(module)

        def child_step(child: nn.Module, input: Any, update_state: bool = True) -> Any:
            nonlocal ready
            # The container's code has run the hooks, if it is one that calls its children.
            y = self._run(child, tree_map(lambda value: Maybe(value, ready), input), hooked=False)
            before, ready = ready, _all_of([each.ready for each in tree_leaves(y)])
            if ready is not before and not passes_none:
                name = self._names.get(id(child), type(child).__name__)
                raise ValueError(f"What it does when {name} gives None cannot be traced.")
            return tree_map(lambda each: each.value, y)

        def refuse(*args: Any, **kwargs: Any) -> None:
            raise ValueError("It steps a layer by `forward_steps`: use `forward_step`.")

        with ExitStack() as stack:
            for child in dict.fromkeys(_stepping_children(module)):
                pure = {"forward_step": partial(child_step, child), "forward_steps": refuse}
                stack.enter_context(standing_in(child, pure))
            y = type(module).forward_step(module, tree_map(lambda each: each.value, x))
        return _wrapped(y, ready)


def _stepping_children(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        if not hasattr(child, "forward_step"):
            yield from _stepping_children(child)
        elif is_frozen(child) or layers_of(child):
            yield child


def _within_hooks(module: nn.Module, step: Callable[[Any], Any], x: Any) -> Any:
    if not hooks.has_hooks(module):
        return step(x)
    flags: list[Tensor | None] = []

    def on_values(input: Any) -> Any:
        y = step(_wrapped(input, _all_of([each.ready for each in tree_leaves(x)])))
        flags.extend(each.ready for each in tree_leaves(y))
        return tree_map(lambda each: each.value, y)

    y = hooks.call(module, on_values, tree_map(lambda each: each.value, x))
    return _wrapped(y, _all_of(flags))


def _plainly(function: Any, x: Any) -> Any:
    """Call something stateless on the values."""
    y = function(tree_map(lambda each: each.value, x))
    return _wrapped(y, _all_of([each.ready for each in tree_leaves(x)]))


def _wrapped(y: Any, ready: Tensor | None) -> Any:
    if not all(isinstance(value, Tensor) for value in tree_leaves(y)):
        raise TypeError(f"Expected its step to give a tensor, but got {y!r:.60}.")
    return tree_map(lambda value: Maybe(value, ready), y)


def _all_of(flags: list[Tensor | None]) -> Tensor | None:
    distinct = list({id(flag): flag for flag in flags if flag is not None}.values())
    return reduce(torch.logical_and, distinct) if distinct else None
