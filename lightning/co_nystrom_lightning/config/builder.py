"""`--model package.module:function`: a user's own sequence module."""

from __future__ import annotations

import os
import re
import sys
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from ..errors import UsageError

if TYPE_CHECKING:
    from torch import nn


def is_builder(model: object) -> bool:
    return re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", str(model)) is not None


def named_again(stored: str, given: str | None) -> str:
    """The model to build for a stored run. Its files alone never make us import code."""
    if is_builder(stored) and not is_builder(given):
        raise UsageError(
            f"this run's model is built by {stored}, and a run folder imports no code by itself: "
            f"if you trust it, pass --model {stored}, or model={stored!r} in Python"
        )
    if given is not None and not is_builder(stored):
        raise UsageError(f"--model names a builder, and this run has none: its model is {stored}")
    return given or stored


def build(config: Any) -> nn.Module:
    """Imports and calls the config's builder, and checks what it makes."""
    import torch

    sys.path.append(os.getcwd())  # An installed command does not look there.
    try:
        builder = resolve_name(config.model)
    except (AttributeError, ImportError) as error:
        raise UsageError(f"--model {config.model} cannot be imported: {error}") from error
    finally:
        sys.path.reverse()
        sys.path.remove(os.getcwd())
        sys.path.reverse()
    module = builder(config) if callable(builder) else builder
    if not (isinstance(module, torch.nn.Module) and hasattr(module, "forward_step")):
        raise UsageError(
            f"--model {config.model} must give a module with forward_step, such as a "
            f"co.Sequential, got {type(module).__name__}"
        )
    clip = torch.zeros(1, config.width, config.shortest_clip)
    expected = f"--model {config.model} must answer every step of (B, {config.width}, T) in kind"
    try:
        with torch.no_grad():
            shape = module.eval()(clip).shape
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"{expected}: {error}") from error
    if shape != clip.shape or (delay := getattr(module, "delay", 0)):
        came = f"a delay of {delay}" if shape == clip.shape else tuple(shape)
        raise UsageError(f"{expected}, got {came} for {tuple(clip.shape)}")
    return module.train()
