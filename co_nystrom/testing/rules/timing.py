"""Rule 2: output from the first step, or from the first full window if retroactive."""

from typing import Any

from co_nystrom.modules.calls import call_forward
from co_nystrom.testing.compare import require, require_close
from co_nystrom.testing.feeding import advance
from co_nystrom.testing.trial import Trial


def check(trial: Trial) -> None:
    module, clip = trial.fresh(), trial.clip()
    declared = delay, field, padding = _declared(module)
    require(delay == 0 or trial.retroactive, f"a causal module's delay must be 0, got {delay}")
    expected = (field - 1 - delay,)
    require(padding[:1] == expected, f"expected padding {expected}, got {padding}")
    if getattr(module, "unbounded_memory", False):
        require(field == 1, f"with unbounded memory receptive_field must be 1, got {field}")

    require(module.forward_steps(clip[:, :, :0]) is None, "forward_steps on T = 0 must give None")
    outputs = advance(module, clip)
    for t, output in enumerate(outputs):
        given = "None" if output is None else "an output"
        require((output is None) == (t < delay), f"delay is {delay}, but step {t} gave {given}")
    newest = outputs[-1]
    if trial.retroactive and newest is not None and newest.ndim > len(trial.step_shape):
        window = newest.shape[2]
        require(delay == window - 1, f"a window of {window} needs delay {window - 1}, got {delay}")
    require(module.forward_steps(clip[:, :, :0]) is None, "forward_steps on T = 0 must give None")

    length = call_forward(module, clip).shape[2]
    require(length == trial.length, f"forward gave {length} outputs for {trial.length} tokens")
    plain = trial.fresh().forward_steps(clip)
    require(
        plain.shape[2] == length - delay,
        f"forward_steps gave {plain.shape[2]} outputs for {length} tokens with delay {delay}",
    )
    require_close(trial.fresh().forward_steps(clip, pad_end=True), plain, "with pad_end=True")

    require(
        _declared(module) == declared,
        f"(delay, receptive_field, padding) went from {declared} to {_declared(module)}",
    )


def _declared(module: Any) -> tuple[int, int, tuple[int, ...]]:
    return int(module.delay), int(module.receptive_field), tuple(module.padding)
