"""What the tasks share that give one label to a whole document, image or clip."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .task import Batch, OfflineTask


def accuracy(logits: Tensor, truth: Tensor) -> float:
    """The exact share of right labels. Torchmetrics' float32 would put 285 of 300 below 0.95.

    >>> accuracy(torch.eye(2)[[0] * 285 + [1] * 15], torch.zeros(300))
    0.95
    """
    return int((logits.argmax(1) == truth).sum()) / len(truth)


class ClassificationTask(OfflineTask):
    """The network gives logits `(B, classes)`, and a batch's targets are class numbers `(B,)`."""

    caption = "accuracy is the share of the test split that gets its own label."
    label_smoothing = 0.0

    @abstractmethod
    def test_batches(self) -> Sequence[Batch]:
        """The test split."""

    def loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        total = F.cross_entropy(
            outputs, targets, reduction="sum", label_smoothing=self.label_smoothing
        )
        return total, total.new_tensor(len(targets))

    def test(self, variant: str, network: nn.Module, plots: Path) -> dict[str, float]:
        batches = self.test_batches()
        logits = torch.cat([network(batch.inputs) for batch in batches])
        truth = torch.cat([batch.targets for batch in batches])
        return {"accuracy": accuracy(logits, truth)}
