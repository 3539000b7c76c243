"""Walks a model, and replaces its attention with ours."""

from collections.abc import Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import continual as co
from torch import nn

from co_nystrom.conversion import branches, encoders
from co_nystrom.conversion.adapter import Adapter, AttentionAdapter, Convention
from co_nystrom.conversion.encoders import HOST_ATTENTIONS
from co_nystrom.modules.attention import StreamingAttention
from co_nystrom.modules.base import StreamingModule
from co_nystrom.modules.closures import held_by
from co_nystrom.modules.copying import independent_copy
from co_nystrom.nn.base import DropIn
from co_nystrom.nn.weights import behaves_as, refusal, require_kept

_CONVERTIBLE = (*HOST_ATTENTIONS, co.TransformerEncoder, nn.TransformerEncoder)


def convert(model: nn.Module, attention: StreamingAttention) -> nn.Module:
    """A copy of a model that runs on our attention, with the same weights and a clean state.

    The host's two attentions become copies of the template. A `co.TransformerEncoder` or an
    `nn.TransformerEncoder` becomes a `CoEncoder`. A deep bidirectional encoder keeps its function
    only with a retroactive template; with a causal one it needs fine-tuning.

    If `model` is itself one of those four, the result takes `(B, C, T)` clips, as all our modules
    do. Inside a larger model, a part keeps the layout that the code around it uses.

    Args:
        model: Any module. It is left untouched.
        attention: The template, with the model's `embed_dim` and `num_heads`. It gives the
            mechanism, the window, and any weights beside the projections. It is left untouched.

    Raises:
        ValueError: Names each part that can't be converted, and why.

    Examples:
        >>> import torch
        >>> from co_nystrom import CoNystromAttention, fit_landmarks
        >>> trained = co.TransformerEncoder(co.TransformerEncoderLayerFactory(
        ...     16, 2, dim_feedforward=32, sequence_len=20), num_layers=1).eval()
        >>> model = convert(trained, CoNystromAttention(16, 2, sequence_len=20, num_landmarks=4))
        >>> fit_landmarks(model, [torch.randn(8, 16, 20)])
        >>> model.forward_step(torch.randn(1, 16)).shape
        torch.Size([1, 16])
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"Expected `model` to be an nn.Module, but got {type(model).__name__}.")
    if not isinstance(attention, StreamingAttention):
        came = f"{type(attention).__module__}.{type(attention).__name__}"
        raise TypeError(f"Expected `attention` to be a streaming attention of ours, got {came}.")

    walk = _Walk(attention)
    converted = walk.visit(independent_copy(model), "", ())
    if not walk.problems:
        walk.problems += [
            (path, part, "its function holds an attention, which can't be replaced there")
            for path, part in converted.named_modules()
            if any(isinstance(inner, _CONVERTIBLE) for inner in _in_function(vars(part).get("fn")))
        ]
    if walk.problems:
        raise refusal("convert", walk.problems)
    if not walk.replaced:
        kinds = ", ".join(f"co.{kind.__name__}" for kind in _CONVERTIBLE[:-1])
        raise ValueError(f"Expected a {kinds} or nn.TransformerEncoder in `model`, found none.")
    for part in converted.modules():
        if isinstance(part, co.CoModule):
            part.clean_state()
    return converted


def _in_function(value: object) -> Iterator[nn.Module]:
    """The modules that the function of a `co.Lambda` holds, which are no parts of the model."""
    if isinstance(value, nn.Module):
        yield from value.modules()
    elif isinstance(value, MethodType):
        yield from _in_function(value.__self__)
    elif isinstance(value, partial):
        for held in (value.func, *value.args, *value.keywords.values()):
            yield from _in_function(held)
    elif isinstance(value, FunctionType):
        for held in held_by(value).values():
            if isinstance(held, nn.Module | MethodType):
                yield from _in_function(held)


class _Walk:
    def __init__(self, template: StreamingAttention) -> None:
        self.template = template
        self.problems: list[tuple[str, nn.Module, object]] = []
        self.replaced: dict[nn.Module, StreamingModule] = {}

    def visit(self, part: nn.Module, path: str, above: tuple[nn.Module, ...]) -> nn.Module:
        """What takes the place of `part`. `above` holds the modules around it, outermost first."""
        if isinstance(part, (*_CONVERTIBLE, nn.MultiheadAttention, DropIn)):
            try:
                if part not in self.replaced:  # One that is used twice stays one.
                    self.replaced[part] = self._rebuilt(part, above)
                    require_kept(part, self.replaced[part])
            except ValueError as reason:
                self.problems.append((path, part, reason))
                return part
            return _for_caller(self.replaced[part], part, above)

        changed = any(isinstance(inner, _CONVERTIBLE) for inner in part.modules())
        branching = changed and isinstance(part, branches.BRANCHING)
        was_in_step = branching and branches.in_step(part)
        for name, child in part._modules.items():
            if child is not None:
                place = f"{path}.{name}".lstrip(".")
                part._modules[name] = self.visit(child, place, (*above, part))
        if branching:
            branches.refresh(part, was_in_step)
        return part

    def _rebuilt(self, part: Any, above: tuple[nn.Module, ...]) -> StreamingModule:
        template = self.template
        if not isinstance(part, _CONVERTIBLE):
            raise ValueError(
                "outside an nn.TransformerEncoder nothing tells how it is called; see "
                "`co_nystrom.nn.swap_attention` and `co.continual`"
            )
        if not behaves_as(part, *_CONVERTIBLE):
            raise ValueError("it changes what its base class computes")
        if isinstance(part, co.TransformerEncoder):
            return encoders.from_host(part, template)
        if isinstance(part, nn.TransformerEncoder):
            return encoders.from_torch(part, template)

        # The shape of a step must stay. A `Lambda` takes no steps: it calls `forward`.
        retroactive = isinstance(part, co.RetroactiveMultiheadAttention)
        if not any(isinstance(outer, co.Lambda) for outer in above):
            if retroactive != template._retroactive:
                wanted = "retroactive" if retroactive else "single"
                raise ValueError(f"it needs a template with output={wanted!r}")
            if retroactive and above and part.sequence_len != template.sequence_len:
                raise ValueError(f"it needs a template with sequence_len={part.sequence_len}")
        return encoders.attention_from(part, template)


def _for_caller(module: StreamingModule, old: Any, above: tuple[nn.Module, ...]) -> nn.Module:
    """`module`, in an adapter if the code around it counts on another convention."""
    if isinstance(old, nn.TransformerEncoder):
        convention = Convention(old.layers[0].self_attn.batch_first, channels_second=False)
    elif isinstance(old, co.TransformerEncoder):
        convention = Convention(newest_only=len(old.layers) > 1)
    else:
        results = getattr(old, "single_output_forward", False), old.forward_returns_attn_mask
        convention = Convention(old.batch_first, old.embed_dim_second, *results)
    our_layout = convention.batch_first and convention.channels_second
    in_graph = all(isinstance(outer, (co.Sequential, *branches.BRANCHING)) for outer in above)
    if not above or (our_layout and in_graph):
        return module
    if isinstance(old, HOST_ATTENTIONS):
        return AttentionAdapter(module, convention)
    return module if convention == Convention() else Adapter(module, convention)
