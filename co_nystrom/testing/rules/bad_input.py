"""Rule 9: bad input raises `ValueError` or `TypeError`, and leaves the state alone."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from co_nystrom.testing.compare import Violation, identical, require
from co_nystrom.testing.states import snapshot
from co_nystrom.testing.trial import Trial


def check(trial: Trial) -> None:
    running, clip = trial.running(), trial.clip(trial.delay + 3)
    stateful = bool(snapshot(running))
    if not stateful and not trial.has_weights:
        return  # Nothing in the module fixes a shape or a dtype.

    calls = {"forward": clip, "forward_step": clip[:, :, 0], "forward_steps": clip}
    for method, x in calls.items():
        for fault, bad in _faults(x, method, trial.has_weights):
            _require_refusal(running, method, fault, bad)
            if trial.has_weights:
                _require_refusal(trial.fresh(), method, fault, bad)
        if stateful and method != "forward":
            # One stream is the size that would broadcast without an error.
            for batch in {1, len(x) + 1} - {len(x)}:
                fault = f"a batch of {batch} when the state has {len(x)}"
                _require_refusal(running, method, fault, torch.cat([x, x])[:batch])


def _faults(x: Tensor, method: str, has_weights: bool) -> Iterator[tuple[str, Tensor]]:
    if has_weights or method != "forward":  # Otherwise only the state fixes the shape.
        token = x.flatten(1)[:, : x.shape[1]]  # (B, C)
        yield "too few dimensions", token[0] if method == "forward_step" else token
        yield "too many dimensions", x[..., None]
        yield "too many channels", torch.cat([x, x[:, :1]], 1)
        if x.shape[1] > 1:
            yield "one channel", x[:, :1]
        yield "integers", x.long()
    if has_weights:
        other = torch.float64 if x.dtype == torch.float32 else torch.float32
        yield f"{other} when the weights are {x.dtype}", x.to(other)


def _require_refusal(module: Any, method: str, fault: str, x: Tensor) -> None:
    before = snapshot(module)
    try:
        getattr(module, method)(x)
    except (TypeError, ValueError) as error:
        require(str(error), f"{method} refuses {fault} without a message")
    except Exception as error:
        reason = f"{method} answers {fault} with {type(error).__name__}"
        raise Violation(f"{reason}, not ValueError or TypeError") from error
    else:
        raise Violation(f"{method} accepts {fault}")
    require(identical(snapshot(module), before), f"{method} changes the state on {fault}")
