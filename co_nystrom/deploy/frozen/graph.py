"""What a lowering rule works with: tokens that are yet to come, and operations on them."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.dropout import _DropoutNd

from co_nystrom import arguments
from co_nystrom.deploy.frozen.rules import NoLowering, rule_for
from co_nystrom.hooks import has_hooks
from co_nystrom.modules import native
from co_nystrom.modules.copying import is_stepping, time_axis
from co_nystrom.modules.native import Array

if TYPE_CHECKING:
    from co_nystrom.kernels.jit import kernel
    from co_nystrom.kernels.plan import Plan


class Tokens(NamedTuple):
    """One token per stream, as they will be at some point of a step."""

    rows: Array  # (streams, channels)
    ready: Array  # one flag, which is false in a step where the plain model has `None` here

    @property
    def channels(self) -> int:
        return self.rows.shape[1]


class Foreign(NamedTuple):
    """Anything else that a layer gives, such as frames or a list. Only torch can go on with it."""

    box: list[Any]  # holds the value
    ready: Array
    example: Any


Value = Tokens | Foreign


class Graph:
    """The operations that a lowering rule can use. Each takes tokens and gives new ones."""

    def __init__(
        self, plan: "Plan", streams: range, all_streams: int, barred: set[nn.Module]
    ) -> None:
        self._plan = plan
        self._barred = barred  # layers that must run through torch wherever they are used
        self._streams, self._all_streams = streams, all_streams  # A thread has just its share.
        self._changes: list[Array] = []  # every array that is carried from step to step
        self._bound: dict[nn.Module, Any] = {}  # A layer that is used twice has one state.
        self._through_torch: dict[nn.Module, str] = {}
        self._overwritten: list[Array] = []  # tokens that the plain model changes in place
        self._update_state = [True]
        self._has_time = False  # whether the present layer sees `(B, C, 1)`, and not `(B, C)`

    def lower(self, layer: Any, x: Any) -> Any:
        """Apply a layer, or a function, by its own rule."""
        from co_nystrom.deploy.frozen.fallback import through_torch

        mark, had_time = self._plan.mark(), self._has_time
        self._has_time = had_time or is_stepping(layer)
        in_torch = self._through_torch
        in_place = getattr(layer, "inplace", False) is True and not isinstance(layer, _DropoutNd)
        if in_place and isinstance(x, Tokens):
            self._overwritten.append(x.rows)
        try:
            rule = rule_for(layer)
            if is_stepping(layer) and time_axis(layer) not in (2, -1):
                raise NoLowering("its axis of time is not the last")
            if isinstance(layer, nn.Module) and layer in self._barred:
                raise NoLowering("it runs through torch in another place")
            if isinstance(x, Foreign) and not getattr(rule, "takes_anything", False):
                raise NoLowering("its input is not (streams, channels)")
            y = rule(layer, self, x)
            self._require_hooks_kept(layer)
            return y
        except NoLowering as reason:
            if not hasattr(layer, "forward_step"):  # Only the layer that holds it can step.
                raise
            self._plan.rewind(mark)
            self._through_torch = in_torch | {layer: str(reason)}
            return through_torch(layer, self, x)
        finally:
            self._has_time = had_time

    def linear(self, x: Tokens, weight: Tensor, bias: Tensor | None = None) -> Tokens:
        """x @ weightᵀ + bias."""
        if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
            raise NoLowering("its weight and bias are not a matrix and a vector that fit")
        self._expect(x, weight.shape[1])
        weights = weight.float(), None if bias is None else bias.float().contiguous()
        return self._apply(lambda plan, rows: native.linear(plan, rows, *weights), x)

    def affine(self, x: Tokens, scale: Tensor | float = 1, shift: Tensor | float = 0) -> Tokens:
        """x · scale + shift, each a number or one number per channel."""
        from co_nystrom.kernels import tokenwise

        return self._map(tokenwise.affine, x, self._vector(x, scale), self._vector(x, shift))

    def reduce(self, kind: str, parts: Sequence[Tokens]) -> Tokens:
        """Join branches by `"sum"`, `"mul"`, `"max"` or `"concat"`."""
        from co_nystrom.kernels import tokenwise

        kinds = {"sum": tokenwise.SUM, "mul": tokenwise.MUL, "max": tokenwise.MAX, "concat": None}
        code = kinds[arguments.choice("kind", kind, kinds)]
        if not all(isinstance(part, Tokens) for part in parts):
            raise NoLowering("a branch's output is not (streams, channels)")
        ready = reduce(self._both, [part.ready for part in parts])
        parts = [Tokens(part.rows, ready) for part in parts]

        def join(a: Tokens, b: Tokens) -> Tokens:
            if code is not None:
                self._expect(b, a.channels)
                return self._map(tokenwise.combine, a, b.rows, code)
            out = self._map(tokenwise.place, a, 0, channels=a.channels + b.channels)
            self._plan.native(tokenwise.place, out.rows, b.rows, a.channels)
            return out

        return reduce(join, parts)

    # The rest serves the package's own rules.

    def _apply(self, lower: Callable[["Plan", Array], Array], x: Tokens) -> Tokens:
        self._plan.guard = x.ready
        return Tokens(lower(self._plan, x.rows), x.ready)

    def _map(self, operation: "kernel", x: Tokens, *args: Any, channels: int = 0) -> Tokens:
        """Add `operation(out, x, *args)`."""
        out = self._plan.buffer(channels or x.channels)
        self._plan.guard = x.ready
        self._plan.native(operation, out, x.rows, *args)
        return Tokens(out, x.ready)

    def _both(self, a: Array, b: Array) -> Array:
        from co_nystrom.host_layers import kernel as host
        from co_nystrom.kernels.plan import ALWAYS

        if a is ALWAYS or b is ALWAYS or a is b:
            return b if a is ALWAYS else a
        self._plan.guard = ALWAYS
        self._plan.native(host.both, out := np.zeros(1, np.bool_), a, b)
        return out

    def _require_hooks_kept(self, layer: Any) -> None:
        """A rule may read a part's weights, and never hand that part to `lower`."""
        for name, part in layer.named_modules() if isinstance(layer, nn.Module) else ():
            if has_hooks(part) and part not in self._in_torch():
                raise NoLowering(f"its `{name}` has hooks")

    def _in_torch(self) -> set[nn.Module]:
        return {part for layer in self._through_torch for part in layer.modules()}

    def _on_both_paths(self) -> set[nn.Module]:
        """Layers whose state a kernel is bound to, and which torch also steps."""
        return self._in_torch() & self._bound.keys()

    def _once(self, key: object, make: Callable[[], Any]) -> Any:
        """Keep what is made from the weights, for every plan of this model."""
        assert self._plan.constants is not None
        return self._plan.constants.once(key, make)

    def _expect(self, x: Tokens, channels: int) -> None:
        """Kernels check no bounds. Torch will broadcast, or say what is wrong."""
        if x.channels != channels:
            raise NoLowering(f"it expects {channels} channels, but gets {x.channels}")

    def _vector(self, x: Tokens, value: Tensor | float) -> Array:
        vector = torch.as_tensor(value, dtype=torch.float32).detach().flatten()
        if len(vector) != 1:
            self._expect(x, len(vector))
        return vector.expand(x.channels).contiguous().numpy()
