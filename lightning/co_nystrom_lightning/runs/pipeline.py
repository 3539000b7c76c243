"""The stages that every task goes through: fit, fix landmarks, evaluate online.

    base (steps) ─┬─ fine-tune ──────────── continual, or the model's own name
                  ├─ k-means, fine-tune ─── fixed
                  └─ k-means, fine-tune ─── trainable, whose landmarks learn too

All branches get the same updates on the same batches, so only the landmarks set them apart.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from rich.console import Console
from torch import Tensor, nn

from co_nystrom import fit_landmarks

from ..config import RunConfig
from ..config.mechanisms import TRAINABLE
from ..errors import UsageError
from ..reports.scores import Metrics, metrics_table
from ..storage import read_json, write_json
from ..tasks import find_task
from ..tasks.base import OfflineTask, OnlineTask
from ..tasks.base.weights import load_weights
from ..terminal import printable, status
from ..training import Learner, Phase, Team, quiet, stream_test_split
from ..training.online import telling_of_compiling
from .claim import Claim
from .folder import RunFolder
from .limits import check_limits, is_new
from .saved_model import SavedModel

_FINETUNE_RATE = 1 / 3
_KMEANS_BATCHES = 8


class Pipeline:
    """One run in its folder. A stage skips whatever an earlier call has finished.

    Args:
        config: The run's config.
        console: Shows progress and results.
        overwrite: Make a new run, which replaces the folder's own once a stage has finished it.
    """

    def __init__(self, config: RunConfig, console: Console, overwrite: bool = False) -> None:
        self.config = config
        self.console = console
        with status(console, "reading the data"):  # Bad data leaves the folder untouched.
            self.task = find_task(config.task).task(config)
            if is_new(config, overwrite):
                check_limits(config, self.task.spec)
            else:
                self._check_read_as_before(RunFolder(config.out_path).current)
        self._claim = Claim(config, self.task.data_digest, overwrite)
        self._team = Team(config)
        for note in self.task.notes:
            console.print(printable(note), style="dim")

    def _check_read_as_before(self, folder: RunFolder) -> None:
        """Weights fit only the inputs that they were trained on, whatever the table's bytes."""
        description = SavedModel(folder.model).description
        if not (description.exists() and folder.holds(self.config, self.task.data_digest)):
            return
        before = _table_inputs(read_json(description).get("spec", {}))
        if before and before != _table_inputs(self.task.spec):
            raise UsageError(
                "this release reads the table's columns differently than the one that trained "
                f"{folder.path}: that model still streams, and `run --overwrite` trains it anew"
            )

    @property
    def folder(self) -> RunFolder:
        return self._claim.folder

    @property
    def saved(self) -> SavedModel:
        return SavedModel(self.folder.model)

    def close(self) -> None:
        """Ends the training processes, and lets others use the folder."""
        self._team.close()
        self._claim.release()

    def run(self) -> Metrics:
        """All the stages that apply to the model."""
        self._fit()
        if self.config.mechanism.has_landmarks:
            self._fix_landmarks()
        return self.evaluate()

    def fit(self) -> None:
        """Trains the base model, and fine-tunes it as it is."""
        self._fit()
        self._claim.commit()

    def _fit(self) -> None:
        variant = self.config.mechanism.variant
        if not self._already_trained(variant):
            self._finetune(variant, self._base_network())

    def fix_landmarks(self) -> None:
        """Fixes the base model's landmarks with k-means, and fine-tunes that."""
        if not self.config.mechanism.has_landmarks:
            self.console.print(f"--model {self.config.model} has no landmarks to fix.")
            return
        self._fix_landmarks()
        self._claim.commit()

    def _fix_landmarks(self) -> None:
        self._require_fit()
        for variant in self.config.variants[1:]:
            if self._already_trained(variant):
                continue
            network = self._base_network().eval()
            self._fit_landmarks(network, trainable=variant == TRAINABLE)
            self._finetune(variant, network)

    def evaluate(self) -> Metrics:
        """Tests each saved variant, and scores it beside the baselines."""
        self._require_fit()
        read_json(self.saved.description)  # No scores for a model that cannot be loaded.
        learners = {
            variant: self._finetuner(variant, self._saved_network(variant))
            for variant in self.saved.variants(self.config)
        }
        with telling_of_compiling():
            if isinstance(self.task, OnlineTask):
                metrics = self._test_online(self.task, learners)
            else:
                metrics = self._test_offline(self.task, learners)
        for variant, learner in learners.items():
            metrics[variant]["validation_loss"] = learner.validation_loss()
            metrics[variant]["updates"] = self.config.steps + self.config.finetune_steps

        write_json(self.folder.metrics, metrics)
        self._claim.commit()
        self.console.print(metrics_table(metrics))
        self.console.print(printable(self.task.caption), style="dim")
        lines = [f"Scores: {self.folder.metrics}"]
        for name in sorted({name.partition("/")[0] for name in self.config.plots}):
            if (path := self.folder.plots / name).exists():
                lines.append(f"{'Plot' if path.suffix == '.png' else 'Also'}:   {path}")
        lines += [f"Model:  co_nystrom_lightning.load({str(self.folder.path)!r})"]
        self._print_paths(*lines)
        return metrics

    def _print_paths(self, *lines: str) -> None:
        self.console.print("\n".join(map(printable, lines)), soft_wrap=True)  # Each in one piece.

    def _test_online(self, task: OnlineTask, learners: Mapping[str, Learner]) -> Metrics:
        metrics: Metrics = {}
        answers: dict[str, Sequence[Tensor]] = {}
        for variant, learner in learners.items():
            online = stream_test_split(learner, task.test_episodes(learner.context), self.console)
            answers[variant] = online.answers
            metrics[variant] = task.score(online.answers) | online.metrics()
        with status(self.console, "scoring the baselines"):
            for name, (answers[name], settings) in task.baselines().items():
                metrics[name] = task.score(answers[name]) | settings
        task.plot(answers, list(learners)[-1], self.folder.plots)
        return metrics

    def _test_offline(self, task: OfflineTask, learners: Mapping[str, Learner]) -> Metrics:
        with status(self.console, "testing"), torch.no_grad():
            plots = self.folder.plots
            metrics = {name: task.test(name, one.network, plots) for name, one in learners.items()}
            return metrics | task.baselines()

    def _fit_landmarks(self, network: nn.Module, trainable: bool = False) -> None:
        rng, seed = np.random.default_rng(self.config.seed), self.config.seed
        clips = [self.task.training_batch(rng).inputs for _ in range(_KMEANS_BATCHES)]
        with status(self.console, "fitting the landmarks with k-means"):
            fit_landmarks(self.task.trained_part(network), clips, seed=seed, trainable=trainable)

    def _saved_network(self, variant: str) -> nn.Module:
        network = self.task.new_network()
        load_weights(network, self.saved.weights(variant))
        return network.eval()

    def _base_network(self) -> nn.Module:
        config = self.config
        torch.manual_seed(config.seed)
        network = self.task.new_network()
        phase = Phase("base", config.steps, config.learning_rate)
        self._train(Learner(network, self.task, config, phase))
        return network

    def _finetuner(self, variant: str, network: nn.Module) -> Learner:
        config = self.config
        rate = config.learning_rate * _FINETUNE_RATE
        phase = Phase(variant, config.finetune_steps, rate, first_update=config.steps)
        return Learner(network, self.task, config, phase)

    def _finetune(self, variant: str, network: nn.Module) -> None:
        self._train(self._finetuner(variant, network))
        with quiet():
            self.saved.save(variant, network, self.config, self.task.spec)

    def _train(self, learner: Learner) -> None:
        self._team.train(learner, self.folder.checkpoint(learner.phase.name), self.console)

    def _already_trained(self, variant: str) -> bool:
        trained = variant in self.saved.variants(self.config)
        if trained:
            self._print_paths(f"Already trained: {self.saved.weights(variant)}")
        return trained

    def _require_fit(self) -> None:
        if not self.saved.variants(self.config):
            raise UsageError(
                f"{self.folder.path} holds no trained model: run `co-nystrom fit` first"
            )


def _table_inputs(spec: Mapping[str, Any]) -> list[Any]:
    if "table" not in spec:
        return []
    encoder = spec["table"]["encoder"]
    columns = [(column["name"], *column["categories"]) for column in encoder["columns"]]
    return [*columns, *encoder["cycles"]]
