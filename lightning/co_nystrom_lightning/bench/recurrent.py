"""The Compact Recurrent cases, at C = 128, H = 4, L = 35 and three layers."""

import copy
from collections.abc import Callable
from functools import cache, partial
from itertools import cycle
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from co_nystrom.modules.cells import NCGRUCell
from co_nystrom.modules.recurrent import CoCompactRecurrentBlock

from ..reports.measure import Call, Case, Result, checked, race, ratio
from .entrants import in_float64, ours, race_training
from .peers import Step

CHANNELS, HEADS, LENGTH, LAYERS = 128, 4, 35, 3

CellName = Literal["gru", "ncgru"]


def _block(cell: CellName) -> CoCompactRecurrentBlock:
    return CoCompactRecurrentBlock(CHANNELS, HEADS, LENGTH, num_layers=LAYERS, cell=cell).eval()


def _torch_form(block: CoCompactRecurrentBlock) -> Step:
    """A copy that may not take its kernel. It is spared solving for U at every step."""
    twin = copy.deepcopy(block)
    twin.use_kernel = False
    twin.clean_state()
    for rnn in twin.modules():
        if isinstance(rnn, NCGRUCell):
            vars(rnn)["orthogonal"] = cache(rnn.orthogonal)
    return twin.forward_step


def _lean(block: Any, streams: int) -> Step:
    """The least that torch must do: streams in step, none missing, and caches written in place."""
    caches = torch.zeros(LAYERS, 2, streams, HEADS, LENGTH + 1, CHANNELS // HEADS)
    layers = [(layer, *own) for layer, own in zip(block.layers, caches, strict=True)]
    memory = hidden = torch.zeros(streams, CHANNELS)
    slots = cycle(range(1, LENGTH + 1))

    def one_step(rnn: Any) -> Callable[[Tensor, Tensor], Tensor]:
        scan = rnn.scan()
        return rnn if isinstance(rnn, nn.GRUCell) else lambda x, h: scan(x[:, None], h)[:, 0]

    position_rnn, memory_rnn = one_step(block.position_rnn), one_step(block.memory_rnn)

    def transform(x: Tensor, slot: int) -> Tensor:
        for layer, keys, values in layers:
            attention = layer.self_attn
            qkv = F.linear(layer.norm1(x), attention.in_proj_weight, attention.in_proj_bias)
            q, keys[:, :, slot], values[:, :, slot] = qkv.view(streams, 3, HEADS, -1).unbind(1)
            seen = keys[:, :, : slot + 1], values[:, :, : slot + 1]
            heads = F.scaled_dot_product_attention(q[:, :, None], *seen)
            x = x + attention.out_proj(heads.flatten(1))
            x = x + layer.linear2(F.gelu(layer.linear1(layer.norm2(x))))
        return x

    def lean(x: Tensor) -> Tensor:
        nonlocal memory, hidden
        slot = next(slots)
        if slot == 1:
            transform(memory, 0)
            hidden = memory
        hidden = position_rnn(x, hidden)
        y = block.norm(transform(x + hidden, slot))
        memory = memory_rnn(y, memory)
        return y

    return lean


def _ready(name: str, step: Step, clip: Tensor, wanted: Tensor) -> Call:
    """A call that takes the next step, once the steps through `clip` have ended in `wanted`."""
    tokens = cycle([token.contiguous() for token in clip.unbind(2)])
    checked(name, [step(next(tokens)) for _ in range(clip.shape[2])][-1], wanted)
    return lambda: step(next(tokens))


@torch.inference_mode()
def step(cell: CellName, streams: int, quick: bool) -> Result:
    """Whole segments are timed, so that the memory's pass through the layers is counted in."""
    block, clip = _block(cell), torch.randn(streams, CHANNELS, 2 * LENGTH + 3)
    kernel, error = ours(block, clip)
    wanted = in_float64(block, clip)[:, :, 0]
    peers = {"torch form": _torch_form(block), "lean torch": _lean(block, streams)}
    calls = {name: _ready(name, peer, clip, wanted) for name, peer in peers.items()}
    us = race({"kernel": kernel, **calls}, quick, multiple=LENGTH)
    figures = [ratio(us, name, "kernel") for name in peers]
    return Result(error, us, figures)


def training(quick: bool) -> Result:
    """Forward and backward on 16 clips of four segments, beside the same layers on whole clips."""
    clip = torch.randn(16, CHANNELS, 4 * LENGTH)
    blocks = {"gru": _block("gru").train(), "ncgru": _block("ncgru").train()}
    error = max(checked(k, b(clip), in_float64(b, clip, 4 * LENGTH)) for k, b in blocks.items())
    layer = nn.TransformerEncoderLayer(
        CHANNELS, HEADS, 4 * CHANNELS, 0.0, "gelu", batch_first=True, norm_first=True
    )
    encoder = nn.TransformerEncoder(layer, LAYERS, enable_nested_tensor=False)
    mask = nn.Transformer.generate_square_subsequent_mask(4 * LENGTH)
    models: dict[str, Callable[[Tensor], Tensor]] = dict(blocks)
    models["transformer"] = lambda x: encoder(x.mT, mask, is_causal=True)
    us = race_training(models, clip, quick)
    figures = [ratio(us, name, "transformer") for name in blocks]
    return Result(error, us, figures)


CASES: dict[str, Case] = {
    "compact recurrent step, GRU": partial(step, "gru", 1),
    "compact recurrent step, NC-GRU": partial(step, "ncgru", 1),
    "compact recurrent step, 32 streams": partial(step, "gru", 32),
    "compact recurrent training time": training,
}
