"""The callback that tests a network as it will be deployed."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from co_nystrom.modules.copying import independent_copy

from ..tasks.base import Episode
from .bases import Callback
from .data import TaskData, TaskScores
from .means import Metrics, collection, pair
from .online import OnlinePass
from .shortcut import deployable

_LOGGED_COSTS = ("step_p50_us", "step_p99_us", "stream_gap")


class OnlineEvaluation(Callback):
    """Streams the batches of `trainer.test` through a frozen copy of a network, on the CPU.

    A batch is `(inputs, targets)`, and each of its clips `(C, T)` is a new stream that is answered
    step by step. The metrics get the outputs `(B, C_out, T)` and the targets, without the steps
    that had no answer.

    It logs `online/<metric>`, `online/step_p50_us` and `online/step_p99_us`. Unless the network is
    retroactive it also logs `online/stream_gap`, the largest difference from `forward` over the
    first eight streams.

    Args:
        metrics: As `Learner` takes them. A `TaskData` brings its own, if none are given.
        network: The attribute of the `LightningModule` that holds the network. It may have dots.

    Attributes:
        results: Of the latest test: what was logged, and `state_bytes` and `kernel_share`.
    """

    def __init__(self, metrics: Metrics | None = None, *, network: str = "network") -> None:
        self.metrics = collection(metrics)
        self.network = network
        self.results: dict[str, float] = {}
        self._on_steps: Callable[[int], None] | None = None
        self._pass: OnlinePass | None = None

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._find(pl_module)  # A wrong name should not wait for the end of training.

    def on_test_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        data = trainer.datamodule  # type: ignore[attr-defined]
        if not len(self.metrics) and isinstance(data, TaskData):
            self.metrics = collection(data.metrics)
        self.metrics.reset()
        self._pass = None

    def on_test_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        inputs, targets = tree_map_only(Tensor, Tensor.cpu, pair(batch))
        if not isinstance(inputs, Tensor) or inputs.ndim < 3:
            came = tuple(inputs.shape) if isinstance(inputs, Tensor) else type(inputs).__name__
            raise ValueError(f"Expected inputs of shape (B, C, T) to stream, but got {came}.")
        with torch.inference_mode(False), torch.no_grad():
            if self._pass is None:
                network = independent_copy(self._find(pl_module)).cpu().float().eval()
                self._pass = OnlinePass(network, inputs[0, :, 0].shape, on_steps=self._on_steps)
            if isinstance(targets, Episode):
                if not all(isinstance(metric, TaskScores) for metric in self.metrics.values()):
                    raise ValueError("Expected `TaskData.metrics`, which hold its test's truth.")
                return self.metrics.update(self._pass.feed(targets)[None], targets)
            answers = torch.stack([self._pass.feed(Episode(clip.float())) for clip in inputs])

        silent = answers.isnan().movedim(2, 0).flatten(1).all(1)
        if silent.any():
            answers = answers[:, :, ~silent]
            targets = tree_map_only(Tensor, lambda t: _without(t, silent), targets)
        if answers.numel():
            self.metrics.to(pl_module.device)  # Only there can the ranks add theirs up.
            given = tree_map_only(Tensor, lambda t: t.to(pl_module.device), (answers, targets))
            self.metrics.update(*given)

    def on_test_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._pass is None:
            return
        costs, self._pass = self._pass.metrics(), None
        scores = {name: float(score) for name, score in self.metrics.compute().items()}
        self.results = scores | costs
        for name in (*scores, *(name for name in _LOGGED_COSTS if name in costs)):
            reduction = "max" if name == "stream_gap" else "mean"
            pl_module.log(f"online/{name}", self.results[name], sync_dist=True, reduce_fx=reduction)

    def _find(self, module: nn.Module) -> nn.Module:
        try:
            network = deployable(attrgetter(self.network)(module))
        except AttributeError:
            children = [name for name, _ in module.named_children()]
            raise ValueError(
                f"Expected `network` to name an attribute of {type(module).__name__}, such as one "
                f"of {children}, but got {self.network!r}."
            ) from None
        if not hasattr(network, "forward_step"):
            raise TypeError(
                f"Expected {self.network!r} to be a network with `forward_step`, but got "
                f"{type(network).__name__}."
            )
        return network


def _without(target: Tensor, steps: Tensor) -> Tensor:
    """A target that has no value for each step stays whole."""
    return target[..., ~steps] if target.ndim > 1 and target.shape[-1] == len(steps) else target
