"""Recall, as the pipeline sees it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...errors import UsageError
from ..base import Batch, Episode, OnlineTask
from ..base.classification import hits
from .config import RecallConfig
from .curves import Curve, write_curves
from .network import build_network, reach
from .plot import plot_curves
from .streams import UNSCORED, draw, evened

_GENERATOR_VERSION = 1  # Raise it when the streams change, so that no table mixes old and new.
_VALIDATION_STREAMS = 32


class RecallTask(OnlineTask):
    """Training never sees a stream twice. Validation and test are the same for every seed."""

    def __init__(self, config: RecallConfig) -> None:
        self.config = config
        # Spawned seeds differ from all those that training makes of --seed.
        validation, test = np.random.default_rng(_GENERATOR_VERSION).spawn(2)
        self._validation = draw(config, validation, _VALIDATION_STREAMS, config.segments)
        streams = draw(config, test, config.test_streams, config.segments, balanced=True)
        self.streams = evened(streams, config.segments, test)
        self._questions = int((self.streams.truth != UNSCORED).sum()) // config.segments
        if not self._questions:
            raise UsageError("the test has no question at some distance: raise --test-streams")
        sizes = config.window, config.load, config.values, config.segments, config.test_streams
        self.data_digest = "-".join(map(str, ["recall", _GENERATOR_VERSION, *sizes]))
        self.spec = {}
        self.notes = [
            f"Cues in a stream: {config.load}, in its first {config.opening} steps. "
            f"A segment is {config.window} steps.",
            f"The test asks {self._questions:,} questions at each of {config.segments} distances.",
        ]
        self.caption = (
            "at_D is the accuracy at a distance of D segments, and accuracy the mean over all "
            f"distances. Chance is {1 / config.values:.4f}."
        )

    def new_network(self) -> nn.Module:
        return build_network(self.config)

    def training_batch(self, rng: np.random.Generator) -> Batch:
        # Most batches are short. They are cheap, and in long streams nearly all questions are
        # beyond a window, so that their gradients would drown the rest.
        config = self.config
        segments = int((config.segments + 1) ** rng.random() ** 2)
        streams = draw(config, rng, config.batch_size, segments)
        return Batch(streams.inputs, streams.truth)

    def validation_batches(self, context: int) -> list[Batch]:
        return [Batch(self._validation.inputs, self._validation.truth)]

    def loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        total = F.cross_entropy(outputs, targets, ignore_index=UNSCORED, reduction="sum")
        return total, (targets != UNSCORED).sum()

    def metrics(self) -> dict[str, Any]:
        return {"accuracy": hits}

    def test_episodes(self, context: int) -> list[Episode]:
        return [Episode(inputs) for inputs in self.streams.inputs]

    def accuracies(self, answers: Sequence[Tensor]) -> list[float]:
        """At each distance, from 1 segment on."""
        right = torch.stack(list(answers)).argmax(1) == self.streams.truth
        hits = torch.bincount(self.streams.distances[right] - 1, minlength=self.config.segments)
        return [count / self._questions for count in hits.tolist()]

    def score(self, answers: Sequence[Tensor]) -> dict[str, float]:
        curve = self.accuracies(answers)
        shown = sorted({*(2**octave for octave in range(len(curve).bit_length())), len(curve)})
        return {"accuracy": float(np.mean(curve))} | {f"at_{d}": curve[d - 1] for d in shown}

    def plot(self, answers: Mapping[str, Sequence[Tensor]], deployed: str, folder: Path) -> Path:
        config, path = self.config, folder / "recall.png"
        curves = {
            variant: Curve(config, self.accuracies(answer), reach(config))
            for variant, answer in answers.items()
        }
        write_curves(curves, folder)
        plot_curves(curves, path)
        return path
