"""What Newton–Schulz adds to a ViT block: batch 128, 65 tokens, C = 192, 12 heads."""

import copy
from functools import partial

import torch
from torch import Tensor, nn

from co_nystrom.nn import NSAttention, swap_attention

from ..reports.measure import Case, Result, checked, race, ratio
from .entrants import train

BATCH, TOKENS, CHANNELS, HEADS, FEED_FORWARD = 128, 65, 192, 12, 384


def _blocks() -> dict[str, nn.Module]:
    """One block's weights on three attentions. In inference torch's own is a fused operator."""
    block = nn.TransformerEncoderLayer(
        CHANNELS, HEADS, FEED_FORWARD, 0.0, "gelu", batch_first=True, norm_first=True
    )
    ours = {
        name: swap_attention(copy.deepcopy(block), NSAttention(CHANNELS, HEADS, newton_schulz=n))
        for name, n in (("with NS", 1), ("without NS", 0))
    }
    return {**ours, "torch's block": block}


def _infer(block: nn.Module, x: Tensor) -> None:
    with torch.inference_mode():
        block(x)


def vit_block(training: bool, quick: bool) -> Result:
    blocks, x = _blocks(), torch.randn(BATCH, TOKENS, CHANNELS, requires_grad=training)
    with torch.no_grad():
        checked("The block without NS", blocks["without NS"](x), blocks["torch's block"](x))
        wanted = copy.deepcopy(blocks["with NS"]).double()(x[:2].double())
        error = checked("The block with NS", blocks["with NS"](x)[:2], wanted)
    run = train if training else _infer
    us = race(
        {name: partial(run, block.train(training), x) for name, block in blocks.items()}, quick
    )
    figures = [ratio(us, "with NS", name) for name in ("without NS", "torch's block")]
    return Result(error, us, figures)


CASES: dict[str, Case] = {
    "NS in a ViT block, inference": partial(vit_block, False),
    "NS in a ViT block, forward and backward": partial(vit_block, True),
}
