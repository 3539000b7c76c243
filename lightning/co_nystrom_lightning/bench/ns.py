"""The Newton–Schulz cases: what the transform adds to exact attention."""

from collections.abc import Callable
from functools import partial

import torch

from co_nystrom.modules.ns import NSAttention
from co_nystrom_lightning.bench import peers
from co_nystrom_lightning.bench.entrants import Shape, in_float64, ours, peer
from co_nystrom_lightning.reports.measure import Figure, Result, checked, race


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
    figures = [
        Figure("ours / without NS", us["ours"] / us["without NS"]),
        Figure("host / ours", us["host"] / us["ours"]),
    ]
    return Result(error, us, figures)


def training(shape: Shape, quick: bool) -> Result:
    steps = 1024
    clip, module, exact = torch.randn(1, shape.channels, steps), _attention(shape), shape.exact()
    error = checked("forward", module(clip), in_float64(module, clip, steps))
    calls = {
        "ours": lambda: module(clip).square().mean().backward(),
        "without NS": lambda: exact(clip).square().mean().backward(),
    }
    us = race(calls, quick)
    return Result(error, us, [Figure("ours / without NS", us["ours"] / us["without NS"])])


AUDIO, WIDE = Shape(192, 16, window=120), Shape()

CASES: dict[str, Callable[[bool], Result]] = {
    "NS step (192, 16, 120)": partial(step, AUDIO),
    "NS step (256, 8, 1024)": partial(step, WIDE),
    "NS training time (192, 16, 120)": partial(training, AUDIO),
}
