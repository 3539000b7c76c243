"""The recalling network."""

from typing import Any

import continual as co
from torch import nn

from co_nystrom import CoCausalConv

from .config import RecallConfig


def build_network(config: RecallConfig) -> nn.Module:
    """One-hot steps `(B, 2·load + values, T)` to logits `(B, values, T)`.

    The outer layers see one step each, so all memory is the mechanism's.
    """
    embedding = CoCausalConv(2 * config.load + config.values, config.width, 1)
    nn.init.normal_(embedding.weight, std=3**-0.5)  # A step is the sum of up to three vectors.
    return co.Sequential(
        embedding, config.mechanism.build(config), CoCausalConv(config.width, config.values, 1)
    )


def reach(config: RecallConfig) -> int | None:
    """The most steps that an answer can depend on, or None if there is no bound."""
    module: Any = config.mechanism.build(config)
    return None if getattr(module, "unbounded_memory", False) else module.receptive_field
