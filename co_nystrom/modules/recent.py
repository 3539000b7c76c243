"""The window of raw tokens that a retroactive stack needs for its residuals."""

from functools import partial

import numpy as np
from torch import Tensor

from co_nystrom.functional.ring import extend, rewind
from co_nystrom.functional.window import windows
from co_nystrom.kernels.plan import Plan
from co_nystrom.modules.attention import StreamingAttention
from co_nystrom.modules.base import State, StreamingModule
from co_nystrom.modules.native import Array, Kernel, view


class RecentTokens(StreamingModule):
    """The last n tokens of each step, `(B, T, n, C)`."""

    like: Tensor

    def __init__(self, attention: StreamingAttention) -> None:
        super().__init__(attention.embed_dim)
        self.size = attention.sequence_len
        self.register_buffer("like", attention.in_proj_weight.new_zeros(1), persistent=False)

    def _state_shapes(self) -> list[tuple[int, ...]]:
        return [(1, self.size, self._channels)]

    def _advance(self, x: Tensor, count: Tensor, state: State) -> tuple[Tensor, State]:
        position, ring = state
        tokens = extend(ring, x[:, None].to(ring.dtype), position)
        recent = windows(tokens, x.shape[1])[:, 0].to(x.dtype)
        return recent, (position + count, rewind(tokens, self.size, position, count))

    def _kernel(self, state: State) -> Kernel:
        positions, ring = view(state[0]), view(state[1])[:, 0]

        size = self.size

        def remember(x: Array) -> None:
            real = np.flatnonzero(np.isfinite(x).all(1))
            ring[real, positions[real] % size] = x[real]
            positions[real] += 1

        def lower(plan: Plan, x: Array) -> Array:
            plan.python(partial(remember, x))
            return x

        def read(x: Array) -> Tensor:
            return extend(state[1], state[1][:, :, :0], state[0])[:, 0]

        return Kernel(lower, read=read)
