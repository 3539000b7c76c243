"""The detecting network."""

from collections.abc import Mapping
from typing import Any

import continual as co
from torch import nn

from co_nystrom import CoCausalConv

from ...data.features import RowEncoder
from .config import DetectConfig


def frame_size(spec: Mapping[str, Any]) -> int:
    """Channels of one frame."""
    if "vectors" in spec:
        return sum(spec["vectors"].values())
    return RowEncoder.from_dict(spec["table"]["encoder"]).size


def build_network(config: DetectConfig, spec: Mapping[str, Any]) -> nn.Module:
    """Tokens `(B, stride·frame_size, T)` to logits `(B, classes, T)`."""
    return co.Sequential(
        CoCausalConv(config.stride * frame_size(spec), config.width, config.kernel_size),
        config.mechanism.build(config),
        CoCausalConv(config.width, len(spec["classes"]), 1),  # A linear layer with a kernel.
    )
