"""The Newton–Schulz transform of a head's outputs X, tokens × features:

    Y = X / (‖X‖ + ε)
    repeat:  A = YᵀY;  Y ← Y·(a·I + b·A + c·A²)
    NS(X) = Y · ‖X‖ / (‖Y‖ + ε)

A is d × d, and follows from the Gram matrix XᵀX. So nothing here is tokens × tokens.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from co_nystrom.functional.capture import is_recording
from co_nystrom.functional.gram import prefix_grams, window_grams
from co_nystrom.functional.missing import real_tokens
from co_nystrom.functional.precision import double, full_precision, narrow, widen
from co_nystrom.functional.ring import extend, rewind
from co_nystrom.functional.window import windows

A, B, C = 3.4445, -4.7750, 2.0315
EPSILON = 1e-6

# Each iteration multiplies the rounding errors of a singular Gram matrix by a², about 12. So one
# iteration can start from a float32 matrix, and these many from a float64 one:
MOST_FOR_FLOAT64 = 5  # and keep the tolerance of a float64 output
MOST_FOR_FLOAT32 = 8  # and keep that of a float32 output

_LARGE_HEAD = 2**16  # numbers, over all streams


def bidirectional(x: Tensor, iterations: int, real: Tensor | None = None) -> Tensor:
    """NS of each matrix in `(B, H, ..., T, d)`.

    Args:
        x: Any floating type, which the result has too. The sums are at least float32.
        iterations: 0 gives `x` back.
        real: `(B, T)`, true at real tokens. The others have no effect, and their output is 0.
    """
    if iterations == 0:
        return x
    with full_precision(x):
        y = widen(x)
        if y.ndim == 4 and _head_by_head(y, y.shape[2] * y.shape[3]):
            # Attention leaves the heads interleaved, and they are merged that way. One head is a
            # strided view that a product can read, where all at once would be copied twice.
            heads = [_zero_padding(head, real) for head in y.transpose(1, 2).unbind(2)]
            y = torch.stack(_transform(heads, iterations), 2).transpose(1, 2)
        else:
            y = _zero_padding(y, None if real is None else real[:, None])
            y = _transform([y.flatten(0, -3)], iterations)[0].view(x.shape)
    return y.to(x.dtype)


def causal(x: Tensor, iterations: int, size: int | None) -> Tensor:
    """For each token of `(B, H, T, d)`, the last row of NS of the last `size` tokens, or of all."""
    if iterations == 0:
        return x
    streams, heads, steps, width = x.shape
    with full_precision(x):
        y = widen(x)
        if size is None and iterations <= MOST_FOR_FLOAT32:
            y = _over_prefix(y, double(y.new_zeros((streams, heads, width, width))), iterations)
        else:
            size = min(size or steps, steps)
            y = _over_window(F.pad(y, (0, 0, size, 0)), steps, iterations)
    return y.to(x.dtype)


def window_steps(
    x: Tensor, count: Tensor, position: Tensor, ring: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """Advance by T tokens. `ring`, `(B, H, n, d)`, holds the last n, and zeros at the start."""
    tokens = extend(ring, x, position)
    out = _over_window(tokens, x.shape[2], iterations)
    return out, rewind(tokens, ring.shape[2], position, count)


def prefix_steps(x: Tensor, count: Tensor, pair: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """Advance by T tokens. `pair`, `(B, H, 2, d, d)`, adds up to the Gram matrix of all so far.

    Its second half keeps what the first has rounded off, so an old stream still counts new tokens.
    """
    real = real_tokens(count, x.shape[2])
    x, start = _zero_padding(x, real[:, None]), double(pair).sum(2)
    out, wide = _over_prefix(x, start, iterations), double(x)
    total = start + wide.mT @ wide
    rounded = total.to(pair.dtype)
    return out, narrow(torch.stack([rounded, (total - rounded).to(pair.dtype)], 2), pair)


def _head_by_head(x: Tensor, numbers: int) -> bool:
    """Whether, at `numbers` per head and stream, less memory traffic pays for more calls."""
    return x.is_cpu and not is_recording() and x.shape[1] > 1 and len(x) * numbers >= _LARGE_HEAD


def _zero_padding(x: Tensor, real: Tensor | None) -> Tensor:
    return x if real is None else torch.where(real[..., None], x, 0)


def _transform(parts: list[Tensor], iterations: int) -> list[Tensor]:
    """NS of each matrix in several `(N, T, d)`."""
    gram = torch.cat([y.mT @ y for y in parts])
    norm = _root(_trace(gram))
    scale = 1 / (norm + EPSILON)
    gram = gram * scale.square()
    for _ in range(iterations - 1):
        # A fresh Gram matrix for each iteration, so that no rounding error compounds.
        parts, scale = _times(parts, _polynomial(gram) * scale), torch.ones_like(scale)
        gram = torch.cat([y.mT @ y for y in parts])
    factor = _polynomial(gram)
    return _times(parts, factor * (scale * _restore(norm, gram, factor)))


def _times(parts: list[Tensor], factors: Tensor) -> list[Tensor]:
    own = factors.unflatten(0, (len(parts), -1)).unbind()
    return [y @ factor for y, factor in zip(parts, own, strict=True)]


def _precise(x: Tensor, iterations: int) -> Tensor:
    return x if iterations == 1 else double(x)


def _over_window(tokens: Tensor, steps: int, iterations: int) -> Tensor:
    """Answer the last T of the n + T tokens that `extend` gives."""
    if _head_by_head(tokens, steps * tokens.shape[3] ** 2):
        return torch.cat([_over_window(head, steps, iterations) for head in tokens.split(1, 1)], 1)
    if iterations > MOST_FOR_FLOAT64:
        return narrow(bidirectional(windows(double(tokens), steps), iterations)[..., -1, :], tokens)
    grams = window_grams(_precise(tokens, iterations), steps)
    return _from_grams(tokens[:, :, -steps:], grams, iterations)


def _over_prefix(x: Tensor, start: Tensor, iterations: int) -> Tensor:
    """Answer tokens that follow those of the Gram matrix `start`."""
    if _head_by_head(x, x.shape[2] * x.shape[3] ** 2):
        heads = zip(x.split(1, 1), start.split(1, 1), strict=True)
        return torch.cat([_over_prefix(*head, iterations) for head in heads], 1)
    return _from_grams(x, prefix_grams(_precise(x, iterations), start), iterations)


def _from_grams(x: Tensor, grams: Tensor, iterations: int) -> Tensor:
    """Transform each token of `(..., d)` as a row of the X that its `(..., d, d)` comes from."""
    y, gram = _precise(x, iterations).flatten(0, -2).unsqueeze(1), grams.flatten(0, -3)
    norm = _root(_trace(gram))
    scale = 1 / (norm + EPSILON)
    y, gram = y * scale, gram * scale.square()
    factor = _polynomial(gram)
    for _ in range(iterations - 1):
        y, gram = y @ factor, factor @ gram @ factor
        factor = _polynomial(gram)
    return narrow((y @ factor * _restore(norm, gram, factor)).view(x.shape), x)


def _polynomial(gram: Tensor) -> Tensor:
    """a·I + b·A + c·A², for each A in `(N, d, d)`."""
    eye = torch.eye(gram.shape[-1], dtype=gram.dtype, device=gram.device)
    return torch.baddbmm(gram, gram, gram, beta=B, alpha=C) + A * eye


def _restore(norm: Tensor, gram: Tensor, factor: Tensor) -> Tensor:
    """‖X‖ / (‖Y·factor‖ + ε), where `gram` is YᵀY."""
    return norm / (_root((gram @ factor * factor).sum((1, 2), keepdim=True)) + EPSILON)


def _trace(gram: Tensor) -> Tensor:
    return gram.flatten(1)[:, :: gram.shape[-1] + 1].sum(1)[:, None, None]


def _root(x: Tensor) -> Tensor:
    """The square root, with a gradient of 0 at 0, as a norm has."""
    return torch.where(x == 0, 0, torch.where(x == 0, 1, x).sqrt())
