"""The Newton–Schulz cases: what the transform adds to exact attention."""

from functools import partial

import torch

from co_nystrom.modules.ns import NSAttention

from ..reports.measure import Case, Result, checked, race, ratio
from . import peers
from .entrants import Shape, in_float64, ours, peer, race_training


def _attention(shape: Shape) -> NSAttention:
    return NSAttention(shape.channels, shape.heads, shape.window).eval()


@torch.inference_mode()
def step(shape: Shape, quick: bool) -> Result:
    clip, exact = shape.clip(), shape.exact()
    transformed, error = ours(_attention(shape), clip)
    calls = {
        "ours": transformed,
        "without NS": ours(exact, clip)[0],
        "host": peer(peers.host, exact, clip),
    }
    us = race(calls, quick)
    return Result(error, us, [ratio(us, "ours", "without NS"), ratio(us, "host", "ours")])


def training(shape: Shape, quick: bool) -> Result:
    steps = 1024
    clip, module, exact = torch.randn(1, shape.channels, steps), _attention(shape), shape.exact()
    error = checked("forward", module(clip), in_float64(module, clip, steps))
    us = race_training({"ours": module, "without NS": exact}, clip, quick)
    return Result(error, us, [ratio(us, "ours", "without NS")])


AUDIO, WIDE = Shape(192, 16, window=120), Shape()

CASES: dict[str, Case] = {
    "NS step (192, 16, 120)": partial(step, AUDIO),
    "NS step (256, 8, 1024)": partial(step, WIDE),
    "NS training time (192, 16, 120)": partial(training, AUDIO),
}
