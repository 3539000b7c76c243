"""The config keys of `image`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ...config import Memory
from ...config.mechanisms import Mechanism
from .keys import PictureConfig

if TYPE_CHECKING:
    from torch import nn


def _encoder(iterations: int, config: ImageConfig) -> nn.Module:
    """Pre-norm layers on tokens `(B, patches, width)`."""
    from torch import nn

    from co_nystrom.nn import NSAttention

    sizes, dropout = (config.width, config.heads), config.dropout
    layers = nn.Sequential()
    for _ in range(config.layers):
        layer = nn.TransformerEncoderLayer(
            *sizes, config.feedforward, dropout, "gelu", batch_first=True, norm_first=True
        )
        attention = NSAttention(*sizes, newton_schulz=iterations, dropout=dropout)
        layer.add_module("self_attn", attention)
        layers.append(layer)
    return layers


_MECHANISMS = {f"ns{n}": Mechanism(partial(_encoder, n), f"ns{n}", causal=False) for n in range(3)}


@dataclass(kw_only=True)
class ImageConfig(PictureConfig):
    """Images.

    Attributes:
        model: The number of Newton–Schulz steps on each head. ns0 is plain attention.
        batch_size: Images per update.
        seed: Seeds the weights and the batches.
    """

    task = "image"
    earlier = MappingProxyType({"flip": True})
    mechanisms = _MECHANISMS

    model: str = "ns1"
    heads: int = 3
    layers: int = 3
    steps: int = 1600
    batch_size: int = 32
    weight_decay: float = 0.05
    validate_every: int = 200
    seed: int = 0

    @property
    def plots(self) -> list[str]:
        return ["spectrum.png"]

    def memory(self, spec: Mapping[str, Any]) -> Memory:
        return self._memory(
            self.patches, 3 * self.patch**2, data=3 * self.batch_size * self.size**2
        )
