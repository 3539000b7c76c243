"""A causal convolution over the last tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from co_nystrom import arguments
from co_nystrom.functional.ring import span
from co_nystrom.kernels.plan import Plan
from co_nystrom.modules.base import State, StreamingModule
from co_nystrom.modules.costs import Work
from co_nystrom.modules.native import Array, Kernel, grouped_linear, view

# Beyond this many multiplications in a call, torch's grouped convolution makes up for its overhead.
_KERNEL_WORK = 2**21


class CoCausalConv(StreamingModule):
    """A convolution over the last tokens, with zeros before the first.

    Unlike a padded `co.Conv1d`, it gives one output per token in every call mode, and pauses on a
    missing sample. Its `weight` and `bias` are those of `nn.Conv1d`.

    Args:
        in_channels: Channels in.
        out_channels: Channels out.
        kernel_size: How many tokens it sees, the newest included.
        groups: Blocks of channels that don't mix. It must divide both numbers of channels.
        device: Of the parameters.
        dtype: Of the parameters.

    Examples:
        >>> CoCausalConv(3, 16, kernel_size=5)(torch.randn(1, 3, 20)).shape
        torch.Size([1, 16, 20])
    """

    _fixed_options = ("in_channels", "out_channels", "kernel_size", "groups")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        *,
        groups: int = 1,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(arguments.whole("in_channels", in_channels))
        self.in_channels = self._channels
        self.out_channels = arguments.whole("out_channels", out_channels)
        self.kernel_size = arguments.whole("kernel_size", kernel_size)
        self.groups = arguments.divisor("groups", groups, "in_channels", self.in_channels)
        arguments.divisor("groups", groups, "out_channels", self.out_channels)
        shape = (self.out_channels, self.in_channels // self.groups, self.kernel_size)
        self.weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        self.bias = nn.Parameter(torch.empty(self.out_channels, device=device, dtype=dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights, as `nn.Conv1d` does."""
        bound = self.weight[0].numel() ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    @property
    def receptive_field(self) -> int:
        return self.kernel_size

    def _state_shapes(self) -> list[tuple[int, ...]]:
        return [(self.in_channels, self.kernel_size)]  # the last tokens, oldest first

    def _advance(self, x: Tensor, count: Tensor, state: State) -> tuple[Tensor, State]:
        position, recent = state
        tokens = torch.cat([recent, x.mT.to(recent.dtype)], 2)
        y = F.conv1d(tokens[:, :, 1:].to(x.dtype), self.weight, self.bias, groups=self.groups)
        kept = span(count, self.kernel_size)[:, None].expand_as(recent)
        return y.mT, (position + count, tokens.gather(2, kept))

    def _kernel_suits(self, streams: int, steps: int) -> bool:
        tokens = streams * steps
        return self.groups == 1 or tokens == 1 or tokens * self.weight.numel() <= _KERNEL_WORK

    def _kernel_work(self) -> Work:
        return Work(self.weight.numel(), 0)

    def _kernel(self, state: State) -> Kernel:
        from co_nystrom.kernels.order import window_rows

        positions, recent = view(state[0]), view(state[1].flatten(1))
        weights = self.weight.detach().flatten(1), self.bias, self.groups

        def lower(plan: Plan, x: Array) -> Array:
            windows = plan.buffer(recent.shape[1])
            plan.native(window_rows, windows, x, positions, recent)
            return grouped_linear(plan, windows, *weights)

        return Kernel(lower)

    def extra_repr(self) -> str:
        sizes = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        return f"{sizes}, groups={self.groups}"
