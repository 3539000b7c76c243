"""Audio classification, as the pipeline sees it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...data.class_folders.splits import read_splits
from ..base import Batch, Episode, OnlineTask
from ..base.classification import accuracy
from .batches import Batches, Clip
from .config import AudioConfig
from .files import commonest_rate, find_audio, read_audio
from .network import build_front_end, build_network, clip_logits, whole_clip
from .plot import plot_labels

_LABEL_SMOOTHING = 0.1
_CALIBRATION_CLIPS = 256
_CALIBRATION_SECONDS = 10


class AudioTask(OnlineTask):
    """Every step of a clip names its class. Each test clip is a stream of its own."""

    caption = (
        "accuracy labels a clip by the mean of its steps, and last_step by its last one alone."
    )

    def __init__(self, config: AudioConfig) -> None:
        listing = find_audio(config.data_path, config.labels)
        # If no file has a rate, then none can be read, and `read_splits` says why.
        rate = config.sample_rate or commonest_rate(listing) or 16_000
        self.config, self._rate = config, rate
        self._front_end = build_front_end(config, rate)
        self.splits = read_splits(listing, partial(read_audio, rate=rate), config.split)
        self.data_digest = self.splits.digest
        self.spec = {"classes": self.splits.classes, "sample_rate": rate}
        block = self._front_end.block
        self.notes = [
            *self.splits.notes,
            f"Mono at {rate:,} Hz. A step is {block:,} samples, "
            f"and the window is {config.window * block / rate:.3g} s.",
        ]
        self._batches = Batches(config, block)
        self._truth = torch.tensor([clip.label for clip in self.splits.test])
        clips = self.splits.train[:_CALIBRATION_CLIPS]  # They come in no meaningful order.
        most = _CALIBRATION_SECONDS * rate
        self._front_end.calibrate([torch.from_numpy(clip.content[:most]) for clip in clips])

    def new_network(self) -> nn.Module:
        front_end = build_front_end(self.config, self._rate)
        front_end.load_state_dict(self._front_end.state_dict())
        return build_network(self.config, front_end, len(self.splits.classes))

    def training_batch(self, rng: np.random.Generator) -> Batch:
        return self._batches.draw(self.splits.train, rng)

    def validation_batches(self, context: int) -> list[Batch]:
        return list(self._batches.whole(self.splits.validation))

    def loss(self, outputs: Tensor, targets: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        labels, weights = targets
        losses = F.cross_entropy(
            outputs, labels, reduction="none", label_smoothing=_LABEL_SMOOTHING
        )
        return (losses * weights).sum(), weights.sum()

    def metrics(self) -> dict[str, Any]:
        return {"step_accuracy": _hits}

    def test_episodes(self, context: int) -> list[Episode]:
        return [self._episode(clip) for clip in self.splits.test]

    def score(self, answers: Sequence[Tensor]) -> dict[str, float]:
        logits = {
            "accuracy": torch.stack([clip_logits(answer) for answer in answers]),
            "last_step": torch.stack([answer[:, -1] for answer in answers]),
        }
        return {name: accuracy(values, self._truth) for name, values in logits.items()}

    def plot(self, answers: Mapping[str, Sequence[Tensor]], deployed: str, folder: Path) -> Path:
        path, seconds = folder / "audio.png", self._front_end.block / self._rate
        plot_labels(self.splits.classes, self._truth, answers, deployed, seconds, path)
        return path

    def _episode(self, clip: Clip) -> Episode:
        blocks = self._front_end.blocks(torch.from_numpy(clip.content))[0]
        padded = whole_clip(self.config, blocks)
        return Episode(padded, padded.shape[1] - blocks.shape[1])


def _hits(outputs: Tensor, targets: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    labels, weights = targets
    return ((outputs.argmax(1) == labels) * weights).sum(), weights.sum()
