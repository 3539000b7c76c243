"""Finds a module's definition by its type, and applies it to each stream's real tokens."""

from functools import singledispatch
from typing import Any

import torch
from torch import Tensor

from co_nystrom.modules.copying import independent_copy


class NoDefinitionError(TypeError):
    """No definition is registered for the module's type."""


@singledispatch
def define(module: Any, x: Tensor, streaming: bool) -> Tensor:
    """Compute a float64 module's outputs for one stream of finite tokens `x`, (T, C).

    `@define.register(YourModule)` gives a class its definition.

    Time comes first and channels last in the result too. With `streaming` there is one output for
    each step from `module.delay` on; without it, the outputs are those of `forward`.
    """
    raise NoDefinitionError(f"there is no definition of {type(module).__name__}")


def definition(module: Any, clip: Tensor, *, streaming: bool = False) -> Tensor:
    """Compute what a module should give in `eval()` mode, slowly and in float64.

    Args:
        module: One of this package's modules, or a `co.Sequential` of them. Only its weights and
            options are read. If it is float64, gradients reach its parameters.
        clip: `(B, C, T)`. A token with a NaN or an infinity is a missing sample.
        streaming: Give the outputs of T calls of `forward_step` from a clean state, in place of
            those of `forward`. The two differ only for retroactive modules.

    Returns:
        `(B, C, T)`, or `(B, C, T, n)` for the steps of retroactive attention. It is NaN wherever
        the module gives NaN or `None`.

    Raises:
        TypeError: If there is no definition of the module's type.

    Example:
        >>> from co_nystrom import CoWindowAttention
        >>> module, clip = CoWindowAttention(8, 2, 4).eval(), torch.randn(1, 8, 10)
        >>> torch.allclose(module(clip).double(), definition(module, clip), atol=1e-5)
        True
    """
    weights = (*module.parameters(), *module.buffers())
    if any(w.is_floating_point() and w.dtype != torch.float64 for w in weights):
        module = independent_copy(module).double()
    delay = module.delay if streaming else 0
    streams = clip.double().movedim(1, -1)  # (B, T, C)

    # A trial on zeros gives an output's shape even if no stream has enough real tokens.
    shape = define(module, streams.new_zeros(delay + 1, *streams.shape[2:]), streaming).shape[1:]
    outputs = streams.new_full((*streams.shape[:2], *shape), torch.nan)
    for b, x in enumerate(streams):
        real = x.isfinite().flatten(1).all(1).nonzero()[:, 0]
        if len(real) > delay:
            outputs[b, real[delay:]] = define(module, x[real], streaming)
    return outputs.movedim(-1, 1)
