"""The LightningModule that trains and streams any task's network."""

import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from ..config import RunConfig
from ..errors import UsageError
from ..storage import FORMAT_VERSION
from ..tasks.base import Batch, Episode, Task
from .online import OnlinePass

# Our entry in a Lightning checkpoint.
RECORD = "co_nystrom"
# co.Sequential.state_dict calls torch in a deprecated way, which a user cannot mend.
HOST_WARNING = "Positional args are being deprecated"
_SHORTEST_ROUND = 10  # Updates between two validations of a small split.


@dataclass(frozen=True)
class Phase:
    """One stretch of training, with its own optimizer, schedule and checkpoint.

    Attributes:
        name: Names the progress bar and the checkpoint.
        updates: Its length.
        learning_rate: The peak of its schedule.
        first_update: Updates made before it. Phases that start together see the same batches.
    """

    name: str
    updates: int
    learning_rate: float
    first_update: int = 0


class Learner(pl.LightningModule):
    """Trains on clips, remembers the weights that validate best, and tests online.

    Training and validation call `forward`, so they leave the stream's state alone.

    Attributes:
        best_loss: The lowest validation loss so far.
        best_weights: The network's `state_dict` at that time.
        improved: Whether any update has validated better than the starting weights.
        online: Takes the episodes of `trainer.test`.
    """

    online: OnlinePass

    def __init__(self, network: nn.Module, task: Task, config: RunConfig, phase: Phase) -> None:
        super().__init__()
        self.network = network
        self.task = task
        self.config = config
        self.phase = phase
        self.best_loss = math.inf
        self.best_weights: dict[str, Tensor] = {}
        self.improved = False
        self._validation: list[tuple[Tensor, Tensor]] = []

    @property
    def context(self) -> int:
        """Steps that fill the state. Unbounded memory gets as many as a training clip."""
        field = getattr(self.network, "receptive_field", 1)
        return max(field, self.config.shortest_clip)

    def train_dataloader(self) -> "_Draws":
        return _Draws(self)

    def val_dataloader(self) -> Any:
        return loader(self.task.validation_batches(self.context))

    @torch.no_grad()
    def validation_loss(self) -> float:
        """Of the network as it is now, on the CPU."""
        return _mean([self._loss(batch) for batch in self.task.validation_batches(self.context)])

    def _loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.task.loss(self.task.trained_part(self.network)(batch.inputs), batch.targets)

    def configure_optimizers(self) -> Any:
        parameters = list(self.network.parameters())
        groups: list[dict[str, Any]] = [
            {"params": [p for p in parameters if p.ndim > 1]},
            {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(
            groups, self.phase.learning_rate, weight_decay=self.config.weight_decay
        )
        updates = self.phase.updates
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: _rate(i, updates))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def training_step(self, batch: Batch, index: int) -> Tensor:
        total, count = self._loss(batch)
        if not self.trainer.strategy.reduce_boolean_decision(bool(total.isfinite()), all=True):
            raise UsageError(
                f"training diverged at update {self.global_step}: "
                "lower --learning-rate, and start again with --overwrite"
            )
        if self.global_step + 1 == self.phase.updates:
            self.trainer.should_stop = True  # Validates once more, even within a round.
        return total / count.clamp(min=1)

    def validation_step(self, batch: Batch, index: int) -> None:
        self._validation.append(self._loss(batch))

    def on_validation_epoch_end(self) -> None:
        loss = _mean(self._validation)
        self._validation.clear()
        if loss < self.best_loss:
            self.best_loss = loss
            self.best_weights = weights_of(self.network)
            self.improved = self.global_step > 0

    def test_step(self, episode: Episode, index: int) -> None:
        self.online.feed(episode)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[RECORD] = {
            "format_version": FORMAT_VERSION,
            "best_loss": self.best_loss,
            "best_weights": self.best_weights,
            "improved": self.improved,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best_loss = checkpoint[RECORD]["best_loss"]
        self.best_weights = checkpoint[RECORD]["best_weights"]
        self.improved = checkpoint[RECORD].get("improved", True)


@dataclass
class _Draws:
    """The batches between two validations, which Lightning counts as an epoch.

    An update's batch and dropout follow from the seed and the update's number alone, so a
    resumed run ends with the weights of one that was never stopped.
    """

    learner: Learner

    def __len__(self) -> int:
        config, examples = self.learner.config, self.learner.task.examples
        batch = config.batch_size * config.devices
        if examples is None or config.validate_every * batch < 2 * examples:
            return config.validate_every
        # Two passes can be enough to learn the split by heart, so it is validated twice in each.
        return min(config.validate_every, max(_SHORTEST_ROUND, examples // (2 * batch)))

    def __iter__(self) -> Iterator[Batch]:
        learner = self.learner
        for _ in range(len(self)):
            update = learner.phase.first_update + learner.global_step
            rng = np.random.default_rng([learner.config.seed, update, learner.global_rank])
            torch.manual_seed(rng.integers(2**63))
            yield learner.task.training_batch(rng)


def weights_of(network: nn.Module) -> dict[str, Tensor]:
    """A copy of the network's `state_dict`, on the CPU."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", HOST_WARNING)
        return {name: tensor.cpu().clone() for name, tensor in network.state_dict().items()}


def _mean(losses: Sequence[tuple[Tensor, Tensor]]) -> float:
    totals, counts = zip(*losses, strict=True)
    return float(sum(totals) / sum(counts))


def loader(items: Any) -> torch.utils.data.DataLoader[Any]:
    # Lightning would take a bare list for several loaders.
    return torch.utils.data.DataLoader(items, batch_size=None)


def _rate(update: int, updates: int) -> float:
    """A linear warm-up over the first tenth, under a cosine that falls to zero."""
    warm_up = min(1.0, (update + 1) / (0.1 * updates))
    return warm_up * 0.5 * (1 + math.cos(math.pi * update / updates))
