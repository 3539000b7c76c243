"""A positional encoding that repeats."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from co_nystrom import arguments
from co_nystrom.functional.ring import span
from co_nystrom.kernels.plan import Plan
from co_nystrom.modules.base import State, StreamingModule
from co_nystrom.modules.checks import autocast_takes
from co_nystrom.modules.native import Array, Kernel, view


class CoPositionalEncoding(StreamingModule):
    """Adds a vector for t mod `period` to token t of each stream.

    In training, `forward` starts each clip at a random place, so that a model learns distances
    and not where its clips began. The streaming calls always follow the stream's own position.

    Args:
        embed_dim: Channels, C.
        period: Steps after which the vectors repeat. Make it at least as long as the window.
        learned: Train the vectors. They start as they would otherwise stay: sines and cosines
            that make a whole number of turns per period, so that there is no seam.
        device: Of the table.
        dtype: Of the table.

    Attributes:
        table: The vectors, `(period, C)`.

    Examples:
        >>> y = CoPositionalEncoding(8, period=4).eval()(torch.zeros(1, 8, 5))
        >>> torch.equal(y[:, :, 0], y[:, :, 4])
        True
    """

    table: Tensor
    _fixed_options = ("embed_dim", "period", "learned")
    _unplaced = False  # whether the weights around it were assigned, with any device and dtype

    def __init__(
        self,
        embed_dim: int,
        period: int,
        *,
        learned: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(arguments.whole("embed_dim", embed_dim))
        self.embed_dim = self._channels
        self.period = arguments.whole("period", period)
        self.learned = arguments.flag("learned", learned)
        table = torch.empty(self.period, self.embed_dim, device=device, dtype=dtype)
        if learned:
            self.table = nn.Parameter(table)
        else:
            self.register_buffer("table", table, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Fill the table with sines and cosines, from 1 turn per period to period / 2."""
        pairs = (self.embed_dim + 1) // 2
        turns = np.geomspace(1, max(1, (self.period - 1) // 2), pairs).round()
        angles = 2 * np.pi / self.period * (np.arange(self.period)[:, None] * turns % self.period)
        waves = np.stack([np.sin(angles), np.cos(angles)], 2).reshape(self.period, -1)
        self.table.data.copy_(torch.from_numpy(waves[:, : self.embed_dim]).to(self.table.dtype))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self.table
        super()._apply(fn, recurse)
        if not self.learned and self.table is not before:
            self.reset_parameters()  # It is not saved, so it must not keep a narrower type's error.
        return self

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, metadata: dict[str, Any], *args: Any
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, metadata, *args)
        if not self.learned and metadata.get("assign_to_params_buffers"):
            self._unplaced = True
            if self.table.is_meta:
                self.to_empty(device="cpu")

    def _check_input(self, input: Tensor, rank: int) -> None:
        """Nothing that was loaded tells where a fixed table belongs, so the input does."""
        if self._unplaced and isinstance(input, Tensor) and input.is_floating_point():
            table = self.table
            dtype = table.dtype if autocast_takes(input, table) else input.dtype
            if (input.device, dtype) != (table.device, table.dtype):
                self.to(input.device, dtype)
        super()._check_input(input, rank)

    def _state_shapes(self) -> list[tuple[int, ...]]:
        return []

    def _advance(self, x: Tensor, count: Tensor, state: State) -> tuple[Tensor, State]:
        (position,) = state
        return x + self.table[span(position, x.shape[1]) % self.period], (position + count,)

    def _clip(self, x: Tensor, count: Tensor) -> Tensor:
        start = torch.randint_like(count, self.period) if self.training else torch.zeros_like(count)
        return self._advance(x, count, (start,))[0]

    def _kernel(self, state: State) -> Kernel:
        from co_nystrom.kernels.order import position_steps

        positions, table = view(state[0]), view(self.table)

        def lower(plan: Plan, x: Array) -> Array:
            out = plan.buffer(x.shape[1])
            plan.native(position_steps, out, x, positions, table)
            return out

        return Kernel(lower)

    def extra_repr(self) -> str:
        return f"{self.embed_dim}, period={self.period}, learned={self.learned}"
