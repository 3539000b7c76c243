"""Long clips in chunks, with the state carried across the cuts."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from .means import Loss, terms


def in_chunks(network: Any, inputs: Any, targets: Any, chunk: int) -> Iterator[tuple[Tensor, Any]]:
    """Each chunk's outputs and targets. The clips are new streams, and leave no state behind.

    The last target belongs to the last step, so steps without an output need no target.
    """
    if not isinstance(inputs, Tensor) or inputs.ndim < 3:
        came = tuple(inputs.shape) if isinstance(inputs, Tensor) else type(inputs).__name__
        raise ValueError(f"Expected inputs of shape (B, C, T) for `chunk`, but got {came}.")
    left = inputs.shape[2]

    def cut(target: Tensor) -> Tensor:
        stop = target.shape[-1] - left if target.ndim > 1 else 0
        if not outputs.shape[2] <= stop <= inputs.shape[2] - left:
            raise ValueError(
                f"Expected targets that end in the {inputs.shape[2]} steps for `chunk`, but got "
                f"shape {tuple(target.shape)}."
            )
        return target[..., stop - outputs.shape[2] : stop]

    network.clean_state()
    try:
        for piece in inputs.split(chunk, dim=2):
            left -= piece.shape[2]
            if (outputs := network.forward_steps(piece)) is not None and outputs.numel():
                yield outputs, tree_map_only(Tensor, cut, targets)
            for layer in network.modules():  # Those of the host keep their state's graph.
                for name, state in layer._buffers.items():
                    if state is not None and state.requires_grad:
                        layer._buffers[name] = state.detach()
    finally:
        network.clean_state()


def chunked_terms(
    network: nn.Module, loss: Loss, inputs: Any, targets: Any, chunk: int
) -> tuple[Tensor, Tensor]:
    """`terms` over all the chunks, with only one chunk's graph in memory at a time.

    Each chunk's gradient is taken at once. The sum that is returned has them all as its own, so
    that Lightning can accumulate, clip and average them over ranks like any others.
    """
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    gradients = [torch.zeros_like(weight) for weight in weights]
    pieces = []
    for outputs, wanted in in_chunks(network, inputs, targets, chunk):
        total, count = terms(loss, outputs, wanted)
        with torch.autocast(total.device.type, enabled=False):
            new = torch.autograd.grad(total, weights, materialize_grads=True)
        for gradient, part in zip(gradients, new, strict=True):
            gradient += part
        pieces.append((total.detach(), count))
    if not pieces:
        raise ValueError(f"Expected an output for clips of {inputs.shape[2]} steps, but got none.")
    zero = sum(((w - w.detach()) * g).sum() for w, g in zip(weights, gradients, strict=True))
    totals, counts = map(torch.stack, zip(*pieces, strict=True))
    return totals.sum() + zero, counts.sum()
