"""Rule 7: gradients flow within one call, and never through the stored state."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from co_nystrom.modules.calls import call_forward
from co_nystrom.modules.copying import independent_copy
from co_nystrom.testing.compare import require, require_close
from co_nystrom.testing.feeding import STEP, advance
from co_nystrom.testing.states import get_states, tensors
from co_nystrom.testing.trial import Trial, is_ours

NUDGE = 1e-7
TOLERANCE = 1e-4


def check(trial: Trial) -> None:
    with torch.enable_grad():
        _check_slope(trial, "forward", lambda module, x: call_forward(module, x))
        _check_slope(trial, "forward_steps", lambda module, x: module.forward_steps(x))
        _check_truncation(trial)
        _check_inference(trial)
        _check_checkpointing(trial)


def _check_slope(trial: Trial, name: str, call: Callable[[Any, Tensor], Tensor]) -> None:
    """Compare with finite differences along one direction in the input and every parameter."""
    clip = trial.clip().double()

    def start() -> tuple[Any, list[Tensor]]:
        module = trial.fresh(torch.float64)
        trained = [p for p in module.parameters() if p.requires_grad]
        return module, [clip.clone().requires_grad_(), *trained]

    module, variables = start()
    outputs = call(module, variables[0])
    require(outputs.requires_grad, f"{name} is not differentiable")
    mix = trial.noise(*outputs.shape).double()
    direction = [trial.noise(*variable.shape).double() for variable in variables]
    grads = torch.autograd.grad((outputs * mix).sum(), variables, materialize_grads=True)
    terms = torch.stack([(g * d).sum() for g, d in zip(grads, direction, strict=True)])

    @torch.no_grad()
    def loss(distance: float) -> Tensor:
        module, variables = start()
        for variable, d in zip(variables, direction, strict=True):
            variable += distance * d
        return (call(module, variables[0]) * mix).sum()

    slope = (loss(NUDGE) - loss(-NUDGE)) / (2 * NUDGE)
    require(
        (terms.sum() - slope).abs() <= TOLERANCE * terms.abs().sum(),
        f"{name}: the gradient gives a slope of {terms.sum():.6g}, finite differences {slope:.6g}",
    )


def _check_truncation(trial: Trial) -> None:
    for training in (True, False):
        module = trial.fresh().train(training)
        earlier, later = trial.clip().requires_grad_(), trial.clip().requires_grad_()
        for name, size in (("forward_steps", trial.length), ("forward_step", STEP)):
            advance(module, earlier[:, :, : max(size, 1)], (size,))
            attached = any(tensor.requires_grad for tensor in tensors(get_states(module)))
            require(not attached, f"{name} stores state that is not detached")
        module.forward_steps(later).sum().backward()
        require(earlier.grad is None, "gradients flow through the state into an earlier call")
        require(
            later.grad is not None and later.grad.isfinite().all(),
            "forward_steps in mid-stream gives no finite gradient",
        )


def _check_checkpointing(trial: Trial) -> None:
    """Checkpointing repeats a call during `backward()`, when the stream has moved on."""
    module, clip = trial.running(), trial.clip().requires_grad_()
    if not is_ours(module):
        return
    twin: Any = independent_copy(module)
    (expected,) = torch.autograd.grad(twin.forward_steps(clip).square().sum(), clip)
    try:
        checkpoint(module.forward_steps, clip, use_reentrant=False).square().sum().backward()
    except RuntimeError as error:
        require("checkpoint" in str(error), f"checkpointing fails without being named: {error}")
    else:
        assert clip.grad is not None
        require_close(clip.grad, expected, "the gradient of a checkpointed forward_steps")


def _check_inference(trial: Trial) -> None:
    module, step = trial.running(), trial.clip(1)[:, :, 0]

    def paths() -> list[str | None]:
        return [getattr(part, "last_path", None) for part in module.modules()]

    require(not module.forward_step(step).requires_grad, "forward_step in eval() builds a graph")
    with_grad = paths()
    with torch.no_grad():
        module.forward_step(step)
    require(paths() == with_grad, "forward_step in eval() takes another path under no_grad")
