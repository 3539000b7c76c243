"""What `image` and `video` share as tasks: labelled pictures in memory, and their batches."""

from collections.abc import Sequence

import numpy as np
import torch

from ...data.class_folders.splits import Example, Splits
from ..base import Batch
from ..base.classification import ClassificationTask
from .keys import PictureConfig

_CALIBRATION_EXAMPLES = 256


class PictureTask(ClassificationTask):
    """Each example is `(..., size, size, 3)` in uint8: one picture, or a clip's frames."""

    def __init__(self, config: PictureConfig, splits: Splits[np.ndarray]) -> None:
        self.config, self.splits = config, splits
        self.data_digest, self.notes = splits.digest, list(splits.notes)
        if config.data is not None:  # Generated clips are slow to learn, by heart or otherwise.
            self.examples = len(splits.train)
        sample = splits.train[:_CALIBRATION_EXAMPLES]  # They come in no meaningful order.
        pixels = [example.content.reshape(-1, 3) for example in sample]
        mean = np.mean([each.mean(0) for each in pixels], 0)
        variance = np.mean([np.square(each - mean).mean(0) for each in pixels], 0)
        scale = np.sqrt(variance).clip(1)
        self.spec = {"classes": splits.classes, "mean": mean.tolist(), "scale": scale.tolist()}
        commonest = np.bincount([example.label for example in splits.test]).max()
        self.caption = (
            f"{self.caption} Guessing one class gives {commonest / len(splits.test):.4f}."
        )

    def training_batch(self, rng: np.random.Generator) -> Batch:
        train = self.splits.train
        drawn = [train[i] for i in rng.integers(len(train), size=self.config.batch_size)]
        return _batch([one._replace(content=self._perturbed(one.content, rng)) for one in drawn])

    def validation_batches(self, context: int) -> list[Batch]:
        return self._batches(self.splits.validation)

    def test_batches(self) -> list[Batch]:
        return self._batches(self.splits.test)

    def _batches(self, examples: Sequence[Example[np.ndarray]]) -> list[Batch]:
        count = 2 * self.config.batch_size  # Without gradients, that many fit as well.
        return [_batch(examples[i : i + count]) for i in range(0, len(examples), count)]

    def _perturbed(self, pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Shifted and mirrored, all frames alike. The edge fills what the shift lays bare."""
        size, most = self.config.size, round(self.config.shift * self.config.size)
        rows, columns = np.arange(size) + rng.integers(-most, most + 1, (2, 1))
        if self.config.flip and rng.random() < 0.5:
            columns = columns[::-1]
        return pixels.take(rows, -3, mode="clip").take(columns, -2, mode="clip")


def _batch(examples: Sequence[Example[np.ndarray]]) -> Batch:
    pixels = np.stack([example.content for example in examples])
    return Batch(torch.from_numpy(pixels), torch.tensor([example.label for example in examples]))
