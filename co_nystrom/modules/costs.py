"""What a step costs: multiply–adds in matrix products, and bytes of state."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode


class Work(NamedTuple):
    """Multiply–adds in a step."""

    weights: float  # products with a weight matrix
    attention: float  # all the others


class StepCost(NamedTuple):
    """What one stream costs, on average, once its window is full.

    Attributes:
        operations: Multiply–adds in a step's matrix products.
        attention_operations: Those of them that are not with a weight matrix.
        state_bytes: The size of the state.
    """

    operations: int
    attention_operations: int
    state_bytes: int


def count_work(call: Callable[[], object]) -> Work:
    """The products that torch does in a call. Those with weights are never batched."""
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    batched = counter.get_flop_counts().get("Global", {}).get(torch.ops.aten.bmm, 0)
    return Work((counter.get_total_flops() - batched) / 2, batched / 2)


def register_with_ptflops(kind: type) -> None:
    """Let `ptflops` count this kind of module, if it is installed."""
    try:
        from ptflops.pytorch_ops import MODULES_MAPPING
    except ImportError:
        return
    MODULES_MAPPING[kind] = _ptflops_hook


def _ptflops_hook(module: Any, inputs: tuple[torch.Tensor, ...], output: object) -> None:
    tokens = inputs[0].numel() // module._channels
    module.__flops__ += tokens * module.step_cost().operations
