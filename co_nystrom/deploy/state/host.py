"""The state of continual-inference's own layers, kept as they keep it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import continual as co
import torch
from continual.conv import _ConvCoNd
from continual.multihead_attention.mha_base import MultiheadAttentionBase
from continual.pooling import _PoolNd
from continual.transformer import RetroactiveUnity
from torch import Tensor, nn

from co_nystrom.deploy.state.layers import Layer, copies
from co_nystrom.modules.base import State

STATEFUL = (
    _ConvCoNd,
    _PoolNd,
    co.Delay,
    co.Skip,
    co.RecyclingPositionalEncoding,
    co.RNN,
    co.GRU,
    co.LSTM,
    co.SingleOutputMultiheadAttention,
    co.RetroactiveMultiheadAttention,
)


class Block(NamedTuple):
    """A tensor of the streams' own numbers."""

    shape: tuple[int | None, ...]  # with `None` for the streams
    open: bool = False  # whether more axes may follow, whose sizes the input decides


# A `range` stands for one counter, which all streams share, and gives the values it can have.
Part = Block | range


def parts_of(module: Any) -> list[Part]:
    """What one of the `STATEFUL` layers keeps, in the order of its `get_state`."""
    if isinstance(module, _ConvCoNd):
        taps = module.kernel_size[0] - 1
        sums = Block((taps, None, module.out_channels, taps), len(module.kernel_size) > 1)
        return [sums, range(taps), _phases(module, taps + 1)] if taps else []
    if isinstance(module, _PoolNd):
        length = module.dilation[0] * (module.kernel_size[0] - 1) + 1
        return [Block((length, None), True), range(module.kernel_size[0]), _phases(module, length)]
    if isinstance(module, co.Delay):
        delay = module.delay
        tokens = Block((delay + isinstance(module, RetroactiveUnity), None), True)
        return [tokens, range(-2 * delay, delay)] if delay else []
    if isinstance(module, co.Skip):
        return [range(-module.steps, 1)]
    if isinstance(module, co.RecyclingPositionalEncoding):
        return [range(module.pe.num_embeddings)]
    if isinstance(module, nn.RNNBase):
        widths = [module.proj_size or module.hidden_size]
        widths += [module.hidden_size] * isinstance(module, nn.LSTM)
        return [Block((module.num_layers, None, width)) for width in widths]
    memories = module._sdpa_default_state(batch_size=0)
    return [*(Block((None, *x.shape[1:])) for x in memories), range(-module.sequence_len, 1)]


def _phases(module: Any, length: int) -> range:
    first = module.stride[0] - length + module.padding[0]
    return range(min(first, 0), max(first + 1, module.stride[0]))


class HostLayer(Layer):
    """One of the `STATEFUL` layers."""

    known = True

    def __init__(self, path: str, module: nn.Module, frozen: tuple[Any, ...]) -> None:
        super().__init__(path, module, frozen)
        self.parts = parts_of(module)
        self.starts_at_zero = isinstance(module, nn.RNNBase)
        if isinstance(module, MultiheadAttentionBase):
            self.rows = module.num_heads
        # Its `get_state` and `set_state` do nothing.
        self._bare_counter = isinstance(module, co.RecyclingPositionalEncoding)

    def read(self) -> State | None:
        return copies([self.module.state_index]) if self._bare_counter else super().read()

    def write(self, state: State | None, dtype: torch.dtype | None = None) -> None:
        if self._bare_counter and state is not None:
            (self.module.state_index,) = copies(self._suited(state, dtype))
        else:
            super().write(state, dtype)

    def _suited(self, state: State, dtype: torch.dtype | None) -> Iterable[Tensor]:
        weight = next(self.module.parameters(), None)
        dtype = dtype if weight is None else weight.dtype
        moved = super()._suited(state, dtype)
        return (x.to(dtype=dtype) if x.is_floating_point() else x for x in moved)

    def size(self) -> int:
        return len(self.parts)

    def axes(self) -> list[int | None]:
        return [p.shape.index(None) if isinstance(p, Block) else None for p in self.parts]

    def check(self, state: State) -> None:
        rows = (self.streams(state) or 1) * self.rows
        for i, (tensor, part) in enumerate(zip(state, self.parts, strict=True)):
            came = tuple(tensor.shape)
            if isinstance(part, range):
                if tensor.dtype != torch.int64 or came or int(tensor) not in part:
                    raise ValueError(
                        f"Expected '{self.key(i)}' to be one int64 from {part[0]} to {part[-1]}, "
                        f"but got {tensor!r:.60}."
                    )
                continue
            wanted = tuple(rows if size is None else size for size in part.shape)
            if (came[: len(wanted)] if part.open else came) != wanted:
                verb = "start with" if part.open else "be"
                raise ValueError(
                    f"Expected the shape of '{self.key(i)}' to {verb} {wanted}, but got {came}."
                )
            if not (tensor.is_floating_point() or isinstance(self.module, co.Delay)):
                raise TypeError(f"Expected floats in '{self.key(i)}', but got {tensor.dtype}.")

    def new(self, streams: int) -> State | None:
        if not self.starts_at_zero:
            return None
        like = next(self.module.parameters())
        shapes = (part.shape for part in self.parts if isinstance(part, Block))
        return tuple(like.new_zeros([size or streams for size in shape]) for shape in shapes)
