"""From pixels to tokens."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from .keys import PictureConfig


class Patches(nn.Module):
    """Pictures `(..., size, size, 3)` in uint8 to tokens `(..., patches, width)`, row by row.

    Each colour is standardised by `spec`'s `mean` and `scale`, which the training split gave.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, config: PictureConfig, spec: Mapping[str, Any]) -> None:
        super().__init__()
        self.patch = config.patch
        self.project = nn.Linear(3 * config.patch**2, config.width)
        for name in ("mean", "scale"):
            self.register_buffer(name, torch.tensor(spec[name]), persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        x = (pictures - self.mean) / self.scale
        # (..., rows, patch, columns, patch, 3), and then each patch's pixels side by side.
        x = x.unflatten(-2, (-1, self.patch)).unflatten(-4, (-1, self.patch))
        return self.project(x.transpose(-4, -3).flatten(-3).flatten(-3, -2))
