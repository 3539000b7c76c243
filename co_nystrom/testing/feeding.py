"""Ways to feed a clip to a module. Each gives one output per token, with NaN for `None`."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from co_nystrom.modules.calls import call_forward
from co_nystrom.testing.compare import Violation

STEP = 0
"""In a list of chunk sizes: one token through `forward_step`, not `forward_steps`."""

MIXED = (5, STEP, 17, 1, STEP, STEP, 2)


def advance(module: Any, clip: Tensor, sizes: Sequence[int] = (STEP,)) -> list[Tensor | None]:
    """Stream a clip in chunks, cycling through `sizes`, and list the output of each step."""
    outputs: list[Tensor | None] = []
    for size in cycle(sizes):
        t = len(outputs)
        if t >= clip.shape[2]:
            break
        if size == STEP:
            outputs.append(module.forward_step(clip[:, :, t]))
            continue
        chunk = clip[:, :, t : t + size]
        result = module.forward_steps(chunk)
        answers = () if result is None else result.unbind(2)
        outputs += [*[None] * (chunk.shape[2] - len(answers)), *answers]
    return outputs


def join(outputs: Sequence[Tensor | None]) -> Tensor:
    """Stack the outputs of steps along time."""
    for output in outputs:
        if output is not None:
            blank = torch.full_like(output, torch.nan)
            return torch.stack([blank if y is None else y for y in outputs], 2)
    raise Violation(f"{len(outputs)} steps gave no output")


def stream(module: Any, clip: Tensor, sizes: Sequence[int] = (STEP,)) -> Tensor:
    """Stream a clip from the module's present state, and stack the outputs along time."""
    return join(advance(module, clip, sizes))


def call_modes(module: Any, clip: Tensor) -> Iterator[tuple[str, Tensor]]:
    """Yield the name and the outputs of each way to run a clip, each from a clean state."""
    yield "forward", call_forward(module, clip)
    for name, sizes in (("forward_step", (STEP,)), ("forward_steps", (clip.shape[2],))):
        module.clean_state()
        yield name, stream(module, clip, sizes)
    module.clean_state()
    yield "steps and chunks mixed", stream(module, clip, MIXED)
