"""A trained video classifier."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ...errors import UsageError, require
from ..base import Answer, OfflinePredictor, Report
from ..base.answers import labelled
from ..image.paths import read_named
from ..image.pixels import as_array, eight_bits, square, white_of
from .config import VideoConfig
from .files import read_video
from .network import VideoNetwork
from .sampling import sample_evenly


class VideoPredictor(OfflinePredictor):
    """Labels a whole clip with `step`, or a frame at a time with `push`.

    Attributes:
        classes: The labels, in the order of the network's outputs.
    """

    def __init__(self, config: VideoConfig, spec: Mapping[str, Any]) -> None:
        self.network = VideoNetwork(config, spec)
        self.classes: list[str] = spec["classes"]
        self._count, self._size = config.frames, config.size
        self.reset()

    def frames(self, clip: Any) -> np.ndarray:
        """What the model sees of a clip, `(frames, size, size, 3)` in uint8.

        Args:
            clip: A file's path, or an array `(T, height, width)` or `(T, height, width, channels)`
                of any length and size. White is 1 in floats, 65,535 in uint16, and otherwise 255.
        """
        if isinstance(clip, str | os.PathLike):
            return read_named(clip, partial(read_video, count=self._count, size=self._size))
        array = as_array(clip)
        one_picture = array.ndim == 3 and array.shape[2] <= 4
        if array.ndim not in (3, 4) or array.size == 0 or one_picture:
            raise UsageError(
                "expected a clip of shape (frames, height, width) or (frames, height, width, "
                f"channels), got {array.shape}: `push` takes one frame"
            )
        timed, white = ((frame, 1) for frame in array), white_of(array)
        return sample_evenly(timed, self._count, lambda x: square(eight_bits(x, white), self._size))

    @torch.no_grad()
    def step(self, row: Any) -> Answer:
        """The label and the scores of a whole clip, as `frames` takes it. `push` is not upset."""
        logits = self.network(torch.from_numpy(self.frames(row))[None])
        return labelled(self.classes, logits[0].numpy())

    @torch.no_grad()
    def push(self, frame: Any) -> Answer:
        """Takes the next frame, an array or a Pillow image, and answers for all since `reset`.

        After a clip's `frames`, the answer is that of `step`.
        """
        pixels = torch.from_numpy(square(frame, self._size))
        self._total += self.network.step(pixels[None])[0].numpy()
        self._pushed += 1
        return labelled(self.classes, self._total / self._pushed)

    def follow(self, chunks: Iterable[bytes], report: Report) -> Iterator[Answer | None]:
        require("av", "reading video")  # Or each line would pass for a bad one.
        return super().follow(chunks, report)

    def reset(self) -> None:
        """Forgets the frames that were pushed."""
        self.network.block.clean_state()
        self._total, self._pushed = np.zeros(len(self.classes)), 0
