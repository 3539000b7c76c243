"""Time and peak memory against a document's length, for one layer of the `text` task's encoder.

It has the sizes of Nyströmformer on the Long Range Arena: C = 64, 2 heads and 64 landmarks.
"""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..reports.measure import Case, Figure, Result, checked, peak_bytes, race
from ..tasks.text.attention import AttentionConfig
from ..tasks.text.encoder import Encoder, Shape

CHANNELS, HEADS, FEED_FORWARD, LANDMARKS = 64, 2, 128, 64
LENGTHS = (128, 512, 1024, 2048, 8192)
MODES = {"inference": False, "forward and backward": True}
OURS = ("nystrom", "abc", "ns")
TOKENS = 2048  # Short documents come in a batch of this many tokens.
FUSED = "exact, fused"


def name_of(length: int, mode: str) -> str:
    return f"document length {length}, {mode}"


def _layers(training: bool) -> dict[str, Any]:
    """One layer's weights under each attention."""
    exact = Encoder(Shape(1, 1, CHANNELS, HEADS, 1, FEED_FORWARD))
    layers = {}
    for model in ("exact", *OURS):
        encoder = copy.deepcopy(exact)
        encoder.swap(AttentionConfig(model=model, landmarks=LANDMARKS))
        layers[model] = encoder.layers[0]
    if not training:  # Torch has a second way to infer, and the faster of the two is the peer.
        layers[FUSED] = nn.TransformerEncoderLayer(
            CHANNELS, HEADS, FEED_FORWARD, 0.0, "gelu", batch_first=True, norm_first=True
        )
        layers[FUSED].load_state_dict(layers["exact"].state_dict())
    return {name: layer.train(training) for name, layer in layers.items()}


def _call(layer: nn.Module, x: Tensor, padding: Tensor) -> None:
    with torch.set_grad_enabled(layer.training):
        out = layer(x, src_key_padding_mask=padding)
        if layer.training:
            torch.autograd.grad(out.square().mean(), [x, *layer.parameters()])


def at_length(length: int, training: bool, quick: bool) -> Result:
    layers, real = _layers(training), length - length // 16
    x = torch.randn(max(1, TOKENS // length), length, CHANNELS, requires_grad=training)
    padding = (torch.arange(length) >= real).expand(len(x), -1)
    error = 0.0
    with torch.no_grad():
        for name in OURS:  # Against float64, on the first document without its padding.
            wanted = copy.deepcopy(layers[name]).double()(x[:1, :real].double())
            got = layers[name](x, src_key_padding_mask=padding)[:1, :real]
            error = max(error, checked(name, got, wanted))

    calls = {name: partial(_call, layer, x, padding) for name, layer in layers.items()}
    us = race(calls, quick)
    megabytes = {name: peak_bytes(calls[name]) / 1e6 for name in ("exact", *OURS)}
    exact = min(us[name] for name in us.keys() - OURS)
    figures = [Figure(f"time, {name} / exact", us[name] / exact) for name in OURS]
    figures += [
        Figure(f"memory, {name} / exact", megabytes[name] / megabytes["exact"]) for name in OURS
    ]
    return Result(error, us, [*figures, Figure("memory of exact, MB", megabytes["exact"])])


CASES: dict[str, Case] = {
    name_of(length, mode): partial(at_length, length, training)
    for mode, training in MODES.items()
    for length in LENGTHS
}
