"""Hands one attention's projections to another."""

import copy
from typing import Any, TypeVar

from torch import nn

from co_nystrom.arguments import is_altered, unusual_options

Attention = TypeVar("Attention", bound=nn.Module)


def behaves_as(module: object, *kinds: type) -> bool:
    """Whether `module` is one of these, or of a subclass that changes only how it is built."""
    if "forward" in getattr(module, "__dict__", ()):
        return False
    for kind in type(module).__mro__:
        if kind in kinds:
            return True
        methods = [name for name, member in vars(kind).items() if callable(member)]
        if any(name != "__init__" and hasattr(k, name) for name in methods for k in kinds):
            return False
    return False


def require_fit(source: Any, template: Any) -> None:
    """Raise unless `template` can compute with the projections of `source`."""
    if isinstance(source, nn.MultiheadAttention) and (unusual := unusual_options(source)):
        raise ValueError(f"it uses {unusual}")
    for size in ("embed_dim", "num_heads"):
        own, other = getattr(source, size), getattr(template, size)
        if own != other:
            raise ValueError(f"its `{size}` is {own}, and the template's is {other}")
    require_plain(source, "its")
    require_plain(template, "the template's")


def require_plain(attention: Any, whose: str) -> None:
    """Raise unless the projections are just parameters, which another attention can take."""
    for part, stem in ((attention, "in_proj_"), (attention.out_proj, "")):
        for name in (f"{stem}weight", f"{stem}bias"):
            if name not in part._parameters and getattr(part, name, "absent") is not None:
                raise ValueError(f"{whose} projections are pruned, parametrized or wrapped")
    if is_altered(attention.out_proj):
        raise ValueError(f"{whose} `out_proj` has a hook")


def require_kept(old: nn.Module, new: nn.Module) -> None:
    """Raise if a part of `old` is altered, and `new` holds neither it nor a shallow copy."""
    kept = {id(part._forward_hooks) for part in new.modules()}
    for path, part in old.named_modules():
        if is_altered(part) and id(part._forward_hooks) not in kept:
            raise ValueError(
                f"{f'its {path!r}' if path else 'it'} has a hook, pruning or a parametrization, "
                "which would be lost; remove that, and apply it to the result"
            )


def take_projections(attention: Any, source: Any) -> None:
    """Take the parameters themselves, so that tied and frozen ones stay so."""
    attention.in_proj_weight, attention.in_proj_bias = source.in_proj_weight, source.in_proj_bias
    attention.out_proj = as_linear(source.out_proj)


def as_linear(source: Any) -> nn.Linear:
    """A plain `nn.Linear` that holds the parameters of `source`."""
    if is_altered(source):
        raise ValueError("a linear layer has a hook or pruning, which would be lost")
    linear = nn.Linear(source.in_features, source.out_features, device="meta")
    linear.weight, linear.bias = source.weight, source.bias
    return linear


def adopt(template: Attention, source: Any) -> Attention:
    """A copy of `template` on the projections of `source`, with its device, dtype and mode.

    It has the dropout of `source`, unless the template has one.
    """
    require_fit(source, template)
    attention: Any = copy.deepcopy(template)
    attention.to(source.in_proj_weight.device, source.in_proj_weight.dtype)
    take_projections(attention, source)
    attention.dropout = attention.dropout or source.dropout
    return attention.train(source.training)


def refusal(verb: str, problems: list[tuple[str, nn.Module, object]]) -> ValueError:
    """One error that names every part of a model that stands in the way."""
    lines = [
        f"- {repr(path) if path else 'the model'} ({type(part).__name__}): {reason}"
        for path, part, reason in problems
    ]
    return ValueError("\n".join([f"Cannot {verb}:", *lines]))
