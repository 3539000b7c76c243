"""The bridge from a module to its kernel: NumPy views of live tensors, and their upkeep."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch._C._dynamo.guards import _empty_strided_cpu  # type: ignore[attr-defined]

from co_nystrom import hooks
from co_nystrom.modules.turns import lock_of
from co_nystrom.modules.watch import Watch

if TYPE_CHECKING:  # Numba is imported by the first step that needs it.
    from co_nystrom.kernels.jit import kernel
    from co_nystrom.kernels.plan import Plan

Array = NDArray[Any]
Lower = Callable[["Plan", Array], Array]

# From this many tokens on, a matrix product beats one matrix–vector product per token.
MANY_TOKENS = 8
# Longer calls go piece by piece, so that their buffers stay small and in the cache.
_MOST_TOKENS = 512
_MOST_PLANS = 8
_FLOAT32 = torch.float32


class Kernel(NamedTuple):
    """A module's kernel, bound to its weights and state."""

    lower: Lower  # adds the work on (B·T, C) tokens to a plan, and gives the output's buffer
    changes: tuple[Array, ...]  # every array that is carried from call to call
    read: Callable[[Array], Tensor] | None = None  # makes a retroactive answer of that buffer


class Binding:
    """Runs a kernel on a module's own tensors, for as long as `is_current`."""

    def __init__(self, module: nn.Module, kernel: Kernel, step_shape: tuple[int, int]) -> None:
        self.kernel, self._shape = kernel, torch.Size(step_shape)
        self.lock, self.is_current = lock_of(module), Watch(module).is_current
        self._own_hooks = (*hooks.tables(module), *hooks.GLOBAL_TABLES)
        self._plans: dict[int, tuple[Plan, Array]] = {}
        self._shortcut: Callable[[int, int, int, int], None] | None = None

    def step(self, x: Tensor) -> Tensor | None:
        """The usual step, with as little Python as will do. `None` if this is not one."""
        shortcut = self._shortcut
        if (
            shortcut is None
            or type(x) is not Tensor
            or x.shape != self._shape
            or x.dtype is not _FLOAT32
            or not x.is_cpu
            or x.is_neg()
            or any(self._own_hooks)
            or not self.is_current()
        ):
            return None
        out, (row, channel) = self._new_output(), x.stride()
        shortcut(x.data_ptr(), row, channel, out.data_ptr())
        return out

    def steps(self, clip: Tensor, update_state: bool) -> Tensor:
        """From `(B, C, T)` to `(B, C′, T)`, or to `(B, C′, 1, ...)` through `read`."""
        saved = [] if update_state else [(array, array.copy()) for array in self.kernel.changes]
        try:
            return self._run(clip.numpy(force=True).transpose(0, 2, 1))
        finally:
            for array, before in saved:
                array[...] = before

    def _run(self, x: Array) -> Tensor:
        streams, length = len(x), max(1, _MOST_TOKENS // len(x))
        outputs = []
        for start in range(0, x.shape[1], length):
            piece = x[:, start : start + length]
            plan, output = self._plan(piece.shape[1])
            plan.input.reshape(piece.shape)[...] = piece
            plan.run()
            if self.kernel.read is not None:
                with torch.no_grad(), torch.autocast("cpu", enabled=False):
                    return self.kernel.read(output).unsqueeze(2)
            outputs.append(output.reshape(streams, piece.shape[1], -1).copy())
        return torch.from_numpy(np.concatenate(outputs, 1)).mT

    def _plan(self, steps: int) -> tuple["Plan", Array]:
        if steps not in self._plans:
            from co_nystrom.kernels.plan import Plan

            if len(self._plans) == _MOST_PLANS:  # Keep the plan that the shortcut points into.
                del self._plans[next(length for length in self._plans if length > 1)]
            plan = Plan(self._shape[0] * steps, self._shape[1])
            output = self.kernel.lower(plan, plan.input)
            self._plans[steps] = plan, output
            if steps == 1 and self.kernel.read is None:
                self._new_output = allocator(*output.shape)
                self._shortcut = plan.on_addresses(output)
        return self._plans[steps]


def allocator(rows: int, channels: int) -> Callable[[], Tensor]:
    """Makes a step's output as torch's compiler does, in a third of the time of `torch.empty`."""
    return partial(_empty_strided_cpu, (rows, channels), (channels, 1), _FLOAT32)


def view(tensor: Tensor) -> Array:
    return tensor.detach().numpy()


def views(tensors: Iterable[Tensor]) -> tuple[Array, ...]:
    return tuple(map(view, tensors))


def view_bias(bias: Tensor | None, size: int) -> Array:
    if bias is None:
        return np.zeros(size, np.float32)
    if bias.shape != (size,):  # Kernels check no bounds.
        raise ValueError(f"Expected a bias of shape ({size},), but got {tuple(bias.shape)}.")
    return view(bias)


def follow_weights(plan: "Plan", operation: "kernel", *args: Any) -> None:
    """Add a kernel that derives something from weights. If they can't change, it runs just now."""
    if plan.constants is None:
        plan.native(operation, *args)
    else:
        now = plan.subplan(0, 0)
        now.native(operation, *args)
        now.run()


def linear(plan: "Plan", x: Array, weight: Tensor, bias: Tensor | None) -> Array:
    """x @ weightᵀ + bias: through torch for many tokens, unless the weights can be repacked."""
    from co_nystrom.kernels import dense, packed

    shape = len(plan.input), weight.shape[1]
    if x.shape != shape:  # Kernels check no bounds.
        raise ValueError(f"Expected tokens of shape {shape} for a layer, but got {x.shape}.")
    out, offset = plan.buffer(len(weight)), view_bias(bias, len(weight))
    if plan.constants is not None:
        plan.native(packed.linear, out, x, *plan.constants.packed(view(weight)), offset)
    elif len(x) < MANY_TOKENS:
        plan.native(dense.linear, out, x, view(weight), offset, np.zeros(1, np.bool_))
    else:
        row, tokens, target = map(torch.from_numpy, (offset, x, out))
        plan.python(partial(_product, row, tokens, weight.detach().T, target))
    return out


def grouped_linear(
    plan: "Plan", x: Array, weight: Tensor, bias: Tensor | None, groups: int
) -> Array:
    """`linear`, where each group of outputs reads just its own group of inputs."""
    from co_nystrom.kernels import dense

    if groups == 1:
        return linear(plan, x, weight, bias)
    out, blocks = plan.buffer(len(weight)), view(weight).reshape(groups, -1, weight.shape[1])
    plan.native(dense.grouped_linear, out, x, blocks, view_bias(bias, len(weight)))
    return out


def _product(bias: Tensor, x: Tensor, matrix: Tensor, out: Tensor) -> None:
    with torch.inference_mode():  # The buffers may have been made in that mode, or outside it.
        torch.addmm(bias, x, matrix, out=out)
