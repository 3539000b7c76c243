"""The config keys of `video`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from ...config import Memory
from ...config.mechanisms import Mechanism, crt
from ..image.keys import PictureConfig

if TYPE_CHECKING:
    from torch import nn

_ORDERS = ("anticlockwise", "clockwise", "shuffled")  # The classes of generated clips.


def _block(memory: bool, config: VideoConfig) -> nn.Module:
    """On clips `(B, width, T, patches)`."""
    return crt(config, config.patches, memory=memory)


_MECHANISMS = {
    name: Mechanism(partial(_block, memory), name)
    for name, memory in (("crt", True), ("crt-no-memory", False))
}


@dataclass(kw_only=True)
class VideoConfig(PictureConfig):
    """Video.

    Attributes:
        data: A folder of video files. Without it, clips are generated.
        model: With or without the memory that goes from frame to frame.
        frames: How many the model sees of a clip, spread evenly over its length.
        scenes: Scenes to generate, without --data. Each gives one clip of every class.
        seed: Seeds the weights and the batches. The generated clips are always the same.
    """

    task = "video"
    mechanisms = _MECHANISMS
    needs_data = False

    data: str | None = None
    model: str = "crt"
    frames: int = 6
    scenes: int = 500
    patch: int = 16
    flip: bool = False

    width: int = 32
    layers: int = 1
    feedforward: int = 64
    steps: int = 800
    batch_size: int = 96
    learning_rate: float = 0.01
    validate_every: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        # The memory needs four to learn from, and any shuffle of three is a turn of the circle.
        self._require_at_least(4, "frames")
        self._require_at_least(3, "scenes")
        if self.data is not None:
            self.refuse(["scenes"], "a run with --data")
        else:
            self.refuse(["labels"], "a run without --data")
            self._require("flip", not self.flip, "off, since a mirror swaps the generated classes")

    @property
    def plots(self) -> list[str]:
        clips = [f"clips/test/{order}/{scene}.mp4" for order in _ORDERS for scene in (0, 1)]
        return ["clips.png", *(clips if self.data is None else [])]

    def memory(self, spec: Mapping[str, Any]) -> Memory:
        generated = len(_ORDERS) * self.scenes // 4 if self.data is None else 0  # A byte a number.
        data = 3 * self.size**2 * self.frames * (self.batch_size + generated)
        return self._memory(self.frames * self.patches, 3 * self.patch**2, data=data)
