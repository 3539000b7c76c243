"""Binds the Newton–Schulz kernels to a module's state."""

from collections.abc import Callable

from torch import Tensor

from co_nystrom.kernels import newton_schulz
from co_nystrom.kernels.plan import Plan
from co_nystrom.modules.native import Array, view


def bind(
    position: Tensor, memory: Tensor, iterations: int
) -> tuple[Callable[[Plan, Array, Array], None], tuple[Array, ...]]:
    """What adds the transform of the heads of tokens `x` to a plan, and its caches.

    `memory` is a ring, `(B, H, n, d)`, or the two parts of a Gram matrix, `(B, H, 2, d, d)`.
    """
    kept, (streams, count, *_, width) = view(memory), memory.shape
    work = newton_schulz.new_work(width, iterations)
    cache: tuple[Array, ...]
    args: tuple[object, ...]
    if memory.ndim == 5:
        steps, cache, args = newton_schulz.prefix_steps, (), (kept, work, iterations)
    else:
        steps, cache = newton_schulz.window_steps, newton_schulz.new_cache(streams, count, width)
        args = view(position), kept, cache, work, iterations, newton_schulz.most_wear(iterations)

    def lower(plan: Plan, heads: Array, x: Array) -> None:
        plan.work(work)
        plan.native(steps, heads, x, *args)

    return lower, cache
