"""One bank of filters, applied to every channel of a stream."""

import torch
import torch.nn.functional as F
from torch import Tensor

from co_nystrom import StreamingModule
from co_nystrom.extension import Array, Kernel, Plan, exact_linear, view, window_rows
from co_nystrom.functional.ring import span
from co_nystrom.modules.base import State


class SharedConv(StreamingModule):
    """`CoCausalConv` with a group per channel, where all groups have the same weights.

    A step then reads those weights once, not once per channel. They are set, and never trained.

    Args:
        channels: Channels in. Each gives `filters` consecutive channels out.
        filters: Outputs per channel.
        kernel_size: How many tokens it sees, the newest included.

    Attributes:
        weight: `(filters, kernel_size)`, oldest tap first. At first, each filter is the mean.
        bias: `(filters,)`.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, channels: int, filters: int, kernel_size: int) -> None:
        super().__init__(channels)
        self.register_buffer("weight", torch.full((filters, kernel_size), 1 / kernel_size))
        self.register_buffer("bias", torch.zeros(filters))

    @property
    def receptive_field(self) -> int:
        return self.weight.shape[1]

    def _state_shapes(self) -> list[tuple[int, ...]]:
        return [(self._channels, self.receptive_field)]  # the last tokens, oldest first

    def _advance(self, x: Tensor, count: Tensor, state: State) -> tuple[Tensor, State]:
        position, recent = state
        tokens = torch.cat([recent, x.mT.to(recent.dtype)], 2)
        each = tokens[:, :, 1:].to(x.dtype).flatten(0, 1)[:, None]
        y = F.conv1d(each, self.weight[:, None], self.bias).unflatten(0, (-1, self._channels))
        kept = span(count, self.receptive_field)[:, None].expand_as(recent)
        return y.flatten(1, 2).mT, (position + count, tokens.gather(2, kept))

    def _kernel(self, state: State) -> Kernel:
        positions, recent = view(state[0]), view(state[1].flatten(1))

        def lower(plan: Plan, x: Array) -> Array:
            windows = plan.buffer(recent.shape[1])
            plan.native(window_rows, windows, x, positions, recent)
            # Never in int8: beside one large tap, the hundreds of small ones would be lost.
            return exact_linear(plan, windows, self.weight, self.bias)

        return Kernel(lower)
