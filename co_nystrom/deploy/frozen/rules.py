"""The table of lowering rules."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from torch import nn

from co_nystrom.hooks import has_hooks
from co_nystrom.kernels.flow import NoLowering
from co_nystrom.modules.base import StreamingModule
from co_nystrom.modules.copying import is_stepping
from co_nystrom.overrides import CALLS, inherits, owner

Rule = Callable[[Any, Any, Any], Any]
R = TypeVar("R", bound=Rule)

_RULES: dict[object, Rule] = {}


def lowering_rule(*kinds: type[nn.Module] | Callable[..., Any]) -> Callable[[R], R]:
    """Register how `freeze` runs a kind of layer, or a function inside a `co.Lambda`.

    The rule is called as `rule(layer, graph, x)`. It applies the operations of `graph`, a `Graph`,
    to the tokens `x`, and returns the result. It serves subclasses too, unless they override
    `forward` or a step method. A later rule replaces an earlier one.

    Examples:
        >>> class Double(nn.Module):
        ...     def forward(self, x):
        ...         return 2 * x
        >>> @lowering_rule(Double)
        ... def _(layer, graph, x):
        ...     return graph.affine(x, scale=2)
    """
    for kind in kinds:
        if not callable(kind) or isinstance(kind, nn.Module):
            raise TypeError(f"Expected a layer's class or a function, but got {kind!r:.60}.")

    def register(rule: R) -> R:
        for kind in kinds:
            if rule.__module__.startswith(__package__):  # Ours may load after a user's.
                _RULES.setdefault(kind, rule)
            else:
                _RULES[kind] = rule
        return rule

    return register


def rule_for(layer: Any) -> Rule:
    if not isinstance(layer, nn.Module):
        function = layer.func if isinstance(layer, partial) and not layer.args else layer
        found = next((rule for kind, rule in _RULES.items() if kind is function), None)
        if found is None:
            raise NoLowering(f"{getattr(function, '__name__', function)} has no rule")
        return found
    if has_hooks(layer):
        raise NoLowering("it has hooks")
    if vars(layer).keys() & CALLS and not is_stepping(layer):
        raise NoLowering("it replaces a method")
    own = type(layer)
    kind = next((kind for kind in own.__mro__ if kind in _RULES), None)
    # A mechanism's kernel is written for the calls that its class has.
    speaker = owner(own, "_kernel") if kind is StreamingModule else kind
    if kind and speaker and inherits(own, speaker, CALLS):
        return _RULES[kind]
    raise NoLowering(f"{type(layer).__name__} has no rule")
