"""The Gram matrix XᵀX at each step of a stream, over a window or over all tokens so far.

Steps go in blocks. What all steps of a block see is summed once, and each step adds the few
tokens that are its own. Nothing is ever subtracted, so an outlier leaves no trace.
"""

import math

import torch
from torch import Tensor

from co_nystrom.functional.capture import fixed
from co_nystrom.functional.precision import double, narrow
from co_nystrom.functional.ring import blocks, even_length

_PREFIX_BLOCK = 16


def window_grams(tokens: Tensor, steps: int) -> Tensor:
    """`(B, H, T, d, d)`, each over its step's last n, of the n + T tokens that `extend` gives."""
    size = fixed(tokens.shape[2] - steps)
    if steps == 1:
        return _gram(tokens[:, :, None, 1:])
    # A step pays for L tokens of its own and for n / L shared ones.
    length = even_length(steps, math.isqrt(size))
    leaving, staying, arriving = blocks(tokens, length, size).split(
        [length, size - length, length], -2
    )
    own = torch.where(_came(length, tokens), arriving.unsqueeze(-3), leaving.unsqueeze(-3))
    return (_gram(own) + _gram(staying).unsqueeze(-3)).flatten(2, 3)[:, :, :steps]


def prefix_grams(x: Tensor, start: Tensor) -> Tensor:
    """`(B, H, T, d, d)`, each `start` plus all of `x` so far. `start` and long sums are float64."""
    steps = x.shape[2]
    length = even_length(steps, _PREFIX_BLOCK)
    cut, before = blocks(x, length), start.unsqueeze(2)
    if length < steps:
        before = torch.cat([before, double(_gram(cut[:, :, :-1]))], 2).cumsum(2)
    own = torch.where(_came(length, x), cut.unsqueeze(-3), 0)
    return (_gram(own) + narrow(before, x).unsqueeze(-3)).flatten(2, 3)[:, :, :steps]


def _came(length: int, like: Tensor) -> Tensor:
    """Whether each token of a block has come by each step: `(step, token, 1)`."""
    order = torch.arange(length, device=like.device)
    return (order <= order[:, None]).unsqueeze(-1)


def _gram(x: Tensor) -> Tensor:
    return x.mT @ x
