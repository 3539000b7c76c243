"""How many directions each attention head uses, before and after Newton–Schulz."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from co_nystrom.modules.modes import evaluating


class Spectrum(NamedTuple):
    """Two summaries of a Gram matrix's eigenvalues λ, by their shares p = λ / Σλ.

    Both are 0 for a matrix of zeros.

    Attributes:
        leading_share: The largest p: 1 if all tokens lie on one line, and at least 1 / d.
        effective_rank: exp(−Σ p·ln p): r if the tokens spread evenly over r directions.
    """

    leading_share: Tensor
    effective_rank: Tensor


class HeadDiagnostics(NamedTuple):
    """The spectra of one attention layer, with a value per stream and head, `(B, H)`.

    Attributes:
        name: The layer's name in the model, which is empty for the model itself.
        before: Of the heads' outputs.
        after: Of the same after the layer's Newton–Schulz transform, if it has one.
    """

    name: str
    before: Spectrum
    after: Spectrum


def gram_spectrum(x: Tensor) -> Spectrum:
    """Summarise XᵀX for each X, tokens × features, of `(..., T, d)`. It gives float64, on the CPU.

    Examples:
        >>> [round(float(value), 3) for value in gram_spectrum(torch.eye(4))]
        [0.25, 4.0]
    """
    if not isinstance(x, Tensor) or not x.is_floating_point():
        came = x.dtype if isinstance(x, Tensor) else type(x).__name__
        raise TypeError(f"Expected `x` to be a float tensor, but got {came}.")
    if x.ndim < 2 or x.shape[-1] == 0:
        raise ValueError(f"Expected shape (..., tokens, features), but got {tuple(x.shape)}.")
    if not x.isfinite().all():
        raise ValueError("Expected finite `x`, but got NaN or infinity.")
    x = x.detach().cpu().double()
    eigenvalues = torch.linalg.eigvalsh(x.mT @ x).clamp(min=0)
    total = eigenvalues.sum(-1, keepdim=True)
    shares = eigenvalues / torch.where(total > 0, total, 1)
    return Spectrum(shares[..., -1], torch.special.entr(shares).sum(-1).exp() * (total[..., 0] > 0))


def ns_diagnostics(model: nn.Module, *inputs: Any, **options: Any) -> list[HeadDiagnostics]:
    """Run a model's `forward` once, and measure every head of its attention layers.

    A head's Gram matrix is taken over all the tokens of a clip, missing samples aside. The model
    runs in `eval()` mode. Its mode and the stream state of its layers are left as they were.

    Args:
        model: Any module that is, or holds, an attention of this package.
        *inputs: The arguments of `forward`: for a streaming module, a `(B, C, T)` clip.
        **options: Its keywords.

    Returns:
        A record for each layer, in the order that they ran.

    Examples:
        >>> from co_nystrom import NSAttention
        >>> (layer,) = ns_diagnostics(NSAttention(16, 2, 8), torch.randn(3, 16, 40))
        >>> layer.after.effective_rank.shape
        torch.Size([3, 2])
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"Expected `model` to be an nn.Module, but got {type(model).__name__}.")
    layers: dict[str, Any] = {
        name: module for name, module in model.named_modules() if hasattr(module, "_heads_observer")
    }
    if not layers:
        raise ValueError("Expected a co_nystrom attention in `model`, but found none.")
    records = []

    def observe(name: str, before: Tensor, after: Tensor, real: Tensor | None) -> None:
        if real is not None:
            before, after = (torch.where(real[:, None, :, None], x, 0) for x in (before, after))
        records.append(HeadDiagnostics(name, gram_spectrum(before), gram_spectrum(after)))

    try:
        for name, layer in layers.items():
            layer._heads_observer = partial(observe, name)
        with evaluating(model.modules()), torch.no_grad():
            model.forward(*inputs, **options)
    finally:
        for layer in layers.values():
            layer._heads_observer = None
    return records
