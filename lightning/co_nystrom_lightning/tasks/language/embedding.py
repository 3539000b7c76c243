"""An embedding that streams, so that a frozen step goes natively from a token to its logits."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from co_nystrom import StreamingModule
from co_nystrom.extension import Array, Kernel, Plan, add_scaled, fill, is_missing, kernel, view
from co_nystrom.modules.base import State


class TokenEmbedding(StreamingModule):
    """Token numbers `(B, 1, T)`, as floats, to √width times their rows of `weight`.

    A number that is no token's gives NaN, which the layers that follow take as a missing sample.

    Examples:
        >>> TokenEmbedding(5, width=8)(torch.tensor([[[4.0, 0.0, 5.0]]])).isnan().all(1)
        tensor([[False, False,  True]])
    """

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__(1)
        # The output layer shares the rows. Larger ones would have each token predict itself.
        self.weight = nn.Parameter(0.3 / width**0.5 * torch.randn(tokens, width))
        self._scale = width**0.5

    def _state_shapes(self) -> list[tuple[int, ...]]:
        return []

    def _advance(self, x: Tensor, count: Tensor, state: State) -> tuple[Tensor, State]:
        numbers = x.clamp(0, self.weight.shape[0] - 1).long()
        scale = torch.where(numbers == x, self._scale, torch.nan).to(x.dtype)
        return F.embedding(numbers[..., 0], self.weight) * scale, (state[0] + count,)

    def _kernel(self, state: State) -> Kernel:
        positions, table = view(state[0]), view(self.weight)

        def lower(plan: Plan, x: Array) -> Array:
            out = plan.buffer(table.shape[1])
            plan.native(_lookup_steps, out, x, positions, table, self._scale)
            return out

        return Kernel(lower)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, width={self.weight.shape[1]}"


@kernel
def _lookup_steps(out: Array, x: Array, positions: Array, table: Array, scale: float) -> None:
    for row in range(len(x)):
        number = x[row, 0]
        if 0 <= number < len(table) and number == np.floor(number):
            fill(out[row], 0.0)
            add_scaled(out[row], table[int(number)], scale)
        else:
            fill(out[row], np.nan)
        if not is_missing(x[row]):
            positions[row // (len(x) // len(positions))] += 1
