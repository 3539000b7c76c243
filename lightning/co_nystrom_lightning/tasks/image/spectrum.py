"""The spectrum of each head's output, before and after Newton–Schulz, and its plot."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from torch import Tensor, nn

from co_nystrom.modules.diagnostics import gram_spectrum
from co_nystrom.nn import NSAttention

from ...reports.figures import drawing

_COLUMNS = 4
_SMALLEST_SHARE = 1e-5


class Heads(NamedTuple):
    """Means over the images, for each head of a layer.

    Attributes:
        shares: Of the Gram matrix's eigenvalues in their sum, largest first, `(H, eigenvalues)`.
        effective_rank: `(H,)`.
    """

    shares: Tensor
    effective_rank: Tensor


class LayerSpectra(NamedTuple):
    before: Heads
    after: Heads


@torch.no_grad()
def measure_spectra(network: nn.Module, images: Tensor) -> list[LayerSpectra]:
    """What `ns_diagnostics` summarises, with every eigenvalue."""
    calls: list[tuple[NSAttention, Tensor]] = []
    hooks = [
        module.register_forward_pre_hook(lambda layer, inputs: calls.append((layer, inputs[0])))
        for module in network.modules()
        if isinstance(module, NSAttention)
    ]
    try:
        network(images)
    finally:
        for hook in hooks:
            hook.remove()
    return [LayerSpectra(_heads(a, x, 0), _heads(a, x, a.newton_schulz)) for a, x in calls]


def _heads(attention: NSAttention, tokens: Tensor, iterations: int) -> Heads:
    probe = deepcopy(attention)
    probe.newton_schulz = iterations
    probe.add_module("out_proj", nn.Identity())  # Its output is now the heads, side by side.
    x = probe(tokens, tokens, tokens)[0].unflatten(2, (probe.num_heads, -1)).transpose(1, 2)
    shares = nn.functional.normalize(torch.linalg.svdvals(x.double()).square(), p=1, dim=-1)
    return Heads(shares.mean(0), gram_spectrum(x).effective_rank.mean(0))


def plot_spectra(layers: Sequence[LayerSpectra], variant: str, path: Path) -> None:
    """A panel for each layer, with a thin line for each head and a thick one for their mean."""
    rows, columns = -(-len(layers) // _COLUMNS), min(len(layers), _COLUMNS)
    with drawing(path, max(6, 3.2 * columns), 0.4 + 2.5 * rows, dpi=90) as figure:
        figure.suptitle(f"{variant}: eigenvalues of each head's Gram matrix", x=0.01, ha="left")
        for i, (before, after) in enumerate(layers):
            axes = figure.add_subplot(rows, columns, i + 1)
            if torch.equal(before.shares, after.shares):
                _draw(axes, before, "no transform", "dimgrey")
            else:
                _draw(axes, before, "before", "dimgrey")
                _draw(axes, after, "after", "tab:blue")
            axes.set(yscale="log", ylim=(_SMALLEST_SHARE, 1), xlabel="eigenvalue, largest first")
            axes.set_ylabel("" if i % columns else "share of their sum")
            axes.set_title(f"Layer {i + 1}", fontsize="medium")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            axes.legend(loc="upper right", fontsize="small", borderaxespad=0)


def _draw(axes: Axes, heads: Heads, name: str, colour: str) -> None:
    places = range(1, heads.shares.shape[1] + 1)
    axes.plot(places, heads.shares.T.numpy(), color=colour, lw=0.7, alpha=0.4)
    label = f"{name}: rank {heads.effective_rank.mean():.1f}"
    axes.plot(places, heads.shares.mean(0).numpy(), color=colour, lw=2, label=label)
