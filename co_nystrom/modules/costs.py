"""What a step costs: multiply–adds in matrix products, and bytes of state."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from co_nystrom.controls import MLPControl
from co_nystrom.modules.abc import CoABC
from co_nystrom.modules.base import StepCost, StreamingModule
from co_nystrom.modules.conv import CoCausalConv
from co_nystrom.modules.encoder import CoEncoder
from co_nystrom.modules.modes import evaluating
from co_nystrom.modules.nystrom import CoNystromAttention
from co_nystrom.modules.position import CoPositionalEncoding
from co_nystrom.modules.recurrent import CoCompactRecurrentBlock
from co_nystrom.modules.window import CoWindowAttention


class Work(NamedTuple):
    weights: float  # products with a weight matrix
    attention: float  # all the others


def step_cost(module: StreamingModule) -> StepCost:
    with evaluating(module.modules()):
        work = _kernel_work(module) if module._has_kernel() else None
        work = work or _torch_work(module)
    size = sum(tensor.nbytes for tensor in module.initial_state(1))
    return StepCost(round(work.weights + work.attention), round(work.attention), size)


def count(call: Callable[[], object]) -> Work:
    """The products that torch does in a call. Those with weights are never batched."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    batched = counter.get_flop_counts().get("Global", {}).get(torch.ops.aten.bmm, 0)
    return Work((counter.get_total_flops() - batched) / 2, batched / 2)


def _torch_work(module: StreamingModule) -> Work:
    token = module._like().new_zeros(1, module._channels, 1)
    return count(lambda: module._torch_steps(token, module.initial_state(1)))


@singledispatch
def _kernel_work(module: StreamingModule) -> Work | None:
    return None


def _attention(module: Any, own: float, weights: float = 0) -> Work:
    """A mechanism's own products, with the projections and Newton–Schulz."""
    channels, d, rounds = module.embed_dim, module.head_dim, module.newton_schulz
    if rounds:
        gram = 1 if module.sequence_len is None else 2  # The leaving token is taken out.
        own += channels * d * (gram + rounds + 1 + (3 * rounds - 1) * d)
    return Work(4 * channels**2 + weights, own)


@_kernel_work.register
def _(module: CoWindowAttention) -> Work:
    return _attention(module, 2 * module.sequence_len * module.embed_dim)


@_kernel_work.register
def _(module: CoNystromAttention) -> Work:
    channels, heads = module.embed_dim, module.num_heads
    n, m, taps = module.sequence_len, module.num_landmarks, module.conv_kernel_size or 0
    continual = module.key_landmarks is None
    # Two sets of logits, a token in and a token out, the pseudo-inverse, and the read.
    own: float = 5 * m * channels + heads * m**2
    if continual:  # m times in n steps, a landmark is new.
        link = m**2 * channels + heads * 4 * m**3 * (module.pinv_iterations or 0)
        own += (link + 2 * n * channels) * m / n
    if not module._retroactive:
        return _attention(module, own + taps * channels)
    own += m**2 * channels + continual * n * m * channels
    if taps == 0 and m < module.head_dim:  # The H·m summaries are projected, and then mixed.
        return _attention(module, own + n * heads * m * channels, (m - 1) * channels**2)
    return _attention(module, own + n * (m + taps) * channels, (n - 1) * channels**2)


@_kernel_work.register
def _(module: CoABC) -> Work:
    read = 2 * module.num_slots * module.embed_dim
    if not isinstance(module.control, MLPControl):
        return _attention(module, read)
    writes = 1 if module.sequence_len is None else 2
    return _attention(module, (1 + writes) * read, module.control.weight.numel())


@_kernel_work.register
def _(module: CoCompactRecurrentBlock) -> Work:
    def matrices(part: torch.nn.Module) -> int:
        return sum(weight.numel() for weight in part.parameters() if weight.ndim == 2)

    channels, length, layers = module.embed_dim, module.segment_len, module._layers()
    # Once a segment, the memory goes through the layers, as far as the last one's keys.
    memory = sum(map(matrices, layers[:-1])) + 3 * channels**2
    weights = sum(map(matrices, module.children())) + memory / length
    return Work(weights, len(layers) * channels * (length + 3))


@_kernel_work.register
def _(module: CoEncoder) -> Work:
    layers = module._layers()
    if module._retroactive:
        window = module._like().new_zeros(1, module.delay + 1, module.embed_dim)
        rest = count(lambda: module._newest(module._finish(layers[0], window, window)))
        parts = [_kernel_work(layers[0].self_attn), rest]
    else:
        parts = [_kernel_work(layer.self_attn) for layer in layers]
        parts += [Work(2 * layer.linear1.weight.numel(), 0) for layer in layers]
    return Work(*map(sum, zip(*filter(None, parts), strict=True)))


@_kernel_work.register
def _(module: CoCausalConv) -> Work:
    return Work(module.weight.numel(), 0)


@_kernel_work.register
def _(module: CoPositionalEncoding) -> Work:
    return Work(0, 0)


def register_with_ptflops(kind: type[StreamingModule]) -> None:
    """Let `ptflops` count this kind of module, if it is installed."""
    try:
        from ptflops.pytorch_ops import MODULES_MAPPING
    except ImportError:
        return
    MODULES_MAPPING[kind] = _ptflops_hook


def _ptflops_hook(module: Any, inputs: tuple[torch.Tensor, ...], output: object) -> None:
    tokens = inputs[0].numel() // module._channels
    module.__flops__ += tokens * module.step_cost().operations
