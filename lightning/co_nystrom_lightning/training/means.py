"""Losses and metrics, as means over all the batches and all the ranks."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric, MetricCollection

Loss = Callable[..., Any]
Metrics = Mapping[str, Metric | Loss] | Sequence[Metric] | Metric | MetricCollection


def pair(batch: Any) -> tuple[Any, Any]:
    if not isinstance(batch, tuple | list) or len(batch) != 2:
        size = f" of {len(batch)}" if isinstance(batch, tuple | list) else ""
        raise TypeError(
            f"Expected a batch of (inputs, targets), but got a {type(batch).__name__}{size}."
        )
    return batch[0], batch[1]


def terms(loss: Loss, outputs: Any, targets: Any) -> tuple[Tensor, Tensor]:
    """The sum of a loss, and its number of terms. A mean counts once for each output."""
    value = loss(outputs, targets)
    if isinstance(value, tuple):
        return value[0], torch.as_tensor(value[1], device=value[0].device)
    value = torch.as_tensor(value).float()
    if value.numel() != 1:
        raise ValueError(
            f"Expected a mean, or a sum and its number of terms, but {loss!r} gave a tensor of "
            f"shape {tuple(value.shape)}."
        )
    count = outputs.numel() if isinstance(outputs, Tensor) else 1
    return value.squeeze() * count, value.new_tensor(count)


class Mean(Metric):
    """The mean of a function's terms."""

    total: Tensor
    count: Tensor

    def __init__(self, function: Loss) -> None:
        super().__init__()
        self.function = function
        self.add_state("total", torch.zeros(()), "sum")
        self.add_state("count", torch.zeros(()), "sum")

    def update(self, outputs: Any, targets: Any) -> None:
        total, count = terms(self.function, outputs, targets)
        self.total += total
        self.count += count

    def compute(self) -> Tensor:
        return self.total / self.count


def collection(metrics: Metrics | None) -> MetricCollection:
    """Copies of these metrics, so that two parts can be given the same ones."""
    given: Any = {} if metrics is None else metrics
    if isinstance(given, Mapping):
        given = {name: m if isinstance(m, Metric) else Mean(m) for name, m in given.items()}
    if not isinstance(given, MetricCollection):
        given = MetricCollection(given, compute_groups=False)
    return given.clone()
