"""Binds the ABC kernels to a module."""

from functools import partial
from typing import TYPE_CHECKING

from co_nystrom.controls.pooled import ACTIVATIONS, MLPControl
from co_nystrom.kernels import attention as window
from co_nystrom.kernels import pooling
from co_nystrom.kernels.jit import scratch
from co_nystrom.modules.abc import kernel as abc
from co_nystrom.modules.base import State
from co_nystrom.modules.native import Kernel, views

if TYPE_CHECKING:
    from co_nystrom.modules.abc import CoABC


def bind(module: "CoABC", state: State) -> Kernel:
    arrays, control = views(state), module.control
    slots, pair, size = module.num_slots, 2 * module.head_dim, module.sequence_len
    if not isinstance(control, MLPControl):
        return Kernel(
            module._between_projections(window.window_steps, arrays, scratch(slots)), arrays
        )

    activation, work = ACTIVATIONS.index(control.activation), abc.new_work(slots, pair, size)
    project = partial(module._between_projections, also=control.weight)
    if size is None:
        return Kernel(project(abc.prefix_steps, arrays, work, activation), arrays)
    cache = pooling.new_pools(len(state[0]), module.num_heads, slots, pair)
    return Kernel(project(abc.windowed_steps, arrays, cache, work, activation), arrays + cache)
