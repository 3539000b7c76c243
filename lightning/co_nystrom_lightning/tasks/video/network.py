"""A Compact Recurrent Transformer over frames."""

from collections.abc import Mapping
from typing import Any, cast

from torch import Tensor, nn

from co_nystrom import CoCompactRecurrentBlock

from ..image.patches import Patches
from .config import VideoConfig


class VideoNetwork(nn.Module):
    """Clips `(B, T, size, size, 3)` in uint8 to logits `(B, classes)`: the mean of the frames'.

    Every frame has an equal say, so a model without memory sees the whole clip too. It lacks only
    the order.
    """

    def __init__(self, config: VideoConfig, spec: Mapping[str, Any]) -> None:
        super().__init__()
        # The block comes last, so that both models draw the same weights for these.
        self.patches = Patches(config, spec)
        self.head = nn.Linear(config.width, len(spec["classes"]))
        self.block = cast(CoCompactRecurrentBlock, config.mechanism.build(config))

    def forward(self, clips: Tensor) -> Tensor:
        tokens = self.patches(clips).permute(0, 3, 1, 2)  # (B, C, T, P)
        return self.head(self.block(tokens).mean((2, 3)))

    def step(self, frames: Tensor) -> Tensor:
        """The logits of each stream's next frame, `(B, size, size, 3)`. The memory moves on."""
        tokens = cast(Tensor, self.block.forward_step(self.patches(frames).mT))
        return self.head(tokens.mean(2))
