"""What an adapter says about a layer of the host.

Every form of a layer keeps the host's own state tensors, so that a stream can move between them.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from co_nystrom.kernels.flow import Flow, NoLowering, Tokens
from co_nystrom.kernels.plan import Array, Buffer, Role
from co_nystrom.modules.base import State
from co_nystrom.modules.native import view
from co_nystrom.overrides import inherits

ADAPTERS: dict[type, type["HostAdapter"]] = {}


class Block(NamedTuple):
    """A tensor of the streams' own numbers."""

    shape: tuple[int | None, ...]  # with `None` for the streams
    open: bool = False  # whether more axes may follow, whose sizes the input decides


# A `range` stands for one counter, which all streams share, and gives the values it can have.
Part = Block | range
# Is given a layer's clean state, and gives the one to go on from.
Resume = Callable[[State], State]
# The output, whether there is one (`None` for always), and the next state.
Answer = tuple[Tensor, Tensor | None, State]


class HostAdapter:
    """Speaks for one layer, whose class is or derives from `kind`, one of the adapter's `kinds`.

    Attributes:
        starts_at_zero: Whether new streams have all zeros.
        rows: The places that one stream takes along its axis.
    """

    kinds: ClassVar[tuple[type, ...]]
    starts_at_zero, rows = False, 1

    def __init_subclass__(cls) -> None:
        ADAPTERS.update(dict.fromkeys(vars(cls).get("kinds", ()), cls))

    def __init__(self, layer: Any, kind: type) -> None:
        self.layer, self.kind = layer, kind

    def speaks_for(self, *methods: str) -> bool:
        """Whether the layer's class leaves these methods as the host wrote them."""
        return inherits(type(self.layer), self.kind, methods)

    # Its state

    def parts(self) -> list[Part]:
        """What it keeps, in the order of its `get_state`."""
        return []

    def axes(self) -> list[int | None]:
        return [p.shape.index(None) if isinstance(p, Block) else None for p in self.parts()]

    def new(self, streams: int) -> State | None:
        """The state of new streams, if it `starts_at_zero`."""
        return None

    def get(self) -> State | None:
        """The live tensors."""
        return self.layer.get_state()

    def set(self, state: State) -> None:
        self.layer.set_state(state)

    # Its pure step, which has no branch on a counter

    def step(self, x: Tensor, resume: Resume) -> Answer:
        raise ValueError(
            "Its step branches on its state. For the host's attention, `co_nystrom.convert` "
            "gives a model that can be exported."
        )

    # Its lowering

    def lower(self, flow: Flow, x: Tokens) -> Tokens:
        raise NoLowering(f"{type(self.layer).__name__} has no rule")

    def carried(self, flow: Flow, clean: Sequence[Tensor]) -> list[Array]:
        """Give the layer this clean state, and the plan its buffers. They hold all the streams."""
        if self.layer in flow.bound:
            return flow.bound[self.layer]
        first, stop = flow.streams.start, flow.streams.stop
        if first == 0:
            self.set(tuple(x.detach().clone(memory_format=torch.contiguous_format) for x in clean))
        arrays = flow.bound[self.layer] = []
        for tensor, axis in zip(self.get() or (), self.axes(), strict=True):
            if axis is None:  # All threads count alike. The first keeps the layer's own count.
                whole = own = view(tensor).reshape(1)
                if first:
                    flow.mirrors.append((whole := own.copy(), own))
                flow.plan.carried.append(Buffer(whole, Role.STATE, whole.copy(), None))
            else:
                whole, own = view(tensor), view(tensor.narrow(axis, first, stop - first))
                flow.plan.carried.append(Buffer(own, Role.STATE, own.take([0], axis), axis))
            arrays.append(whole)
        return arrays

    def timed(self, kernel: Any, flow: Flow, x: Tokens, row: Sequence[int], *args: Any) -> Tokens:
        """Add a kernel that may have no output, on a ring with rows of this shape, `(C, ...)`."""
        clean = self.layer.init_state(torch.zeros(flow.all_streams, *row, dtype=torch.float32))
        plan, state = flow.plan, self.carried(flow, clean)
        out, due, plan.guard = plan.buffer(row[0]), plan.flag(), x.ready
        plan.native(kernel, out, due, x.rows, flow.streams.start, *state, *args)
        return Tokens(out, flow.both(x.ready, due))


def written(buffer: Tensor, place: Tensor, row: Tensor) -> Tensor:
    return buffer.index_put((place[None],), row[None])


def counted(counter: Tensor, period: int) -> Tensor:
    """The host's counters rise from below 0, and then go round."""
    return torch.where(counter < 0, counter + 1, (counter + 1) % period)
