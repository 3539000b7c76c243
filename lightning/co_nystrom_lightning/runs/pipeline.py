"""The stages that every task goes through: fit, fix landmarks, evaluate online.

    base (steps) ─┬─ fine-tune ──────────── continual, or the model's own name
                  ├─ k-means, fine-tune ─── fixed
                  └─ k-means, fine-tune ─── trainable, whose landmarks learn too

All branches get the same updates on the same batches, so only the landmarks set them apart.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from rich.console import Console
from torch import Tensor, nn

from ..config import RunConfig
from ..config.builder import is_builder
from ..config.mechanisms import TRAINABLE
from ..errors import UsageError, require
from ..reports.scores import Metrics, metrics_table
from ..storage import read_json, write_json
from ..tasks.base import OfflineTask, OnlineTask
from ..tasks.base.weights import load_weights
from ..terminal import printable, status
from ..training import OnlineEvaluation, TaskData
from ..training.landmarks import nystrom_layers
from ..training.online import telling_of_compiling
from .checkpoints import RECORD, read_checkpoint
from .claim import Claim
from .curves import Point, plot_curves, write_curves
from .folder import RunFolder
from .launch import Launch, lost_a_process
from .limits import check_limits, is_new
from .phases import Phase, Record, fit_phase, new_learner
from .progress import TrainingProgress, progress_bar
from .saved_model import SavedModel
from .trainers import quiet, tester

_FINETUNE_RATE = 1 / 3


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
        if config.logger == "tensorboard":
            require("tensorboard", "--logger tensorboard")
        with status(console, "reading the data"):  # Bad data leaves the folder untouched.
            self.data = TaskData._of(config)
            self.task = self.data.task
            if is_new(config, overwrite):
                check_limits(config, self.task.spec)
        self._has_landmarks = config.mechanism.has_landmarks
        if is_builder(config.model):  # So does a bad builder.
            layers = nystrom_layers(self._new_network())
            self._has_landmarks &= any(layer.key_landmarks is None for layer in layers)
            if config.trainable_landmarks and not self._has_landmarks:
                console.print(f"--trainable-landmarks has no effect on --model {config.model}.")
        self._launch = Launch(config)
        self._curves_changed = False
        self._claim = Claim(config, self.task.data_digest, overwrite)
        for note in self.task.notes:
            console.print(printable(note), style="dim")

    @property
    def folder(self) -> RunFolder:
        return self._claim.folder

    @property
    def saved(self) -> SavedModel:
        return SavedModel(self.folder.model)

    def close(self) -> None:
        """Ends the training processes, and lets others use the folder."""
        self._launch.close()
        self._claim.release()

    def run(self) -> Metrics:
        """All the stages that apply to the model."""
        self._fit()
        if self._has_landmarks:
            self._fix_landmarks()
        return self.evaluate()

    def fit(self) -> None:
        """Trains the base model, and fine-tunes it as it is."""
        self._fit()
        self._end_training()
        self._claim.commit()

    def _fit(self) -> None:
        variant = self.config.mechanism.variant
        if not self._already_trained(variant):
            self._finetune(variant)

    def fix_landmarks(self) -> None:
        """Fixes the base model's landmarks with k-means, and fine-tunes that."""
        if not self._has_landmarks:
            self.console.print(f"--model {self.config.model} has no landmarks to fix.")
            return self._end_training()
        self._fix_landmarks()
        self._end_training()
        self._claim.commit()

    def _fix_landmarks(self) -> None:
        self._require_fit()
        for variant in self.config.variants[1:]:
            if not self._already_trained(variant):
                self._finetune(variant, fixes_landmarks=True)

    def evaluate(self) -> Metrics:
        """Tests each saved variant, and scores it beside the baselines."""
        self._require_fit()
        read_json(self.saved.description)  # No scores for a model that cannot be loaded.
        self._end_training()
        networks = {name: self._saved_network(name) for name in self.saved.variants(self.config)}
        with telling_of_compiling():
            if isinstance(self.task, OnlineTask):
                metrics = self._test_online(self.task, networks)
            else:
                metrics = self._test_offline(self.task, networks)
        for variant, network in networks.items():
            learner = new_learner(network, self.data, self.config.learning_rate)
            with quiet():
                (scores,) = tester().validate(learner, datamodule=self.data, verbose=False)
            metrics[variant]["validation_loss"] = scores["val/loss"]
            metrics[variant]["updates"] = self.config.steps + self.config.finetune_steps

        write_json(self.folder.metrics, metrics)
        self._claim.commit()
        self.console.print(metrics_table(metrics))
        self.console.print(printable(self.task.caption), style="dim")
        lines = [f"Scores: {self.folder.metrics}"]
        for name in sorted({name.partition("/")[0] for name in self.config.plots}):
            if (path := self.folder.plots / name).exists():
                lines.append(f"{'Plot' if path.suffix == '.png' else 'Also'}:   {path}")
        if self.folder.curves_plot.exists():
            lines.append(f"Curves: {self.folder.curves_plot}")
        builder = f", model={self.config.model!r}" if is_builder(self.config.model) else ""
        lines += [f"Model:  co_nystrom_lightning.load({str(self.folder.path)!r}{builder})"]
        self._print_paths(*lines)
        return metrics

    def _print_paths(self, *lines: str) -> None:
        self.console.print("\n".join(map(printable, lines)), soft_wrap=True)  # Each in one piece.

    def _test_online(self, task: OnlineTask, networks: Mapping[str, nn.Module]) -> Metrics:
        metrics: Metrics = {}
        answers: dict[str, Sequence[Tensor]] = {}
        for variant, network in networks.items():
            metrics[variant], answers[variant] = self._stream(task, variant, network)
        with status(self.console, "scoring the baselines"):
            for name, (answers[name], settings) in task.baselines().items():
                metrics[name] = task.score(answers[name]) | settings
        task.plot(answers, list(networks)[-1], self.folder.plots)
        return metrics

    def _stream(self, task: OnlineTask, name: str, network: nn.Module) -> tuple[Any, list[Tensor]]:
        """A row of results, and the answers that earned it."""
        evaluation = OnlineEvaluation(self.data.metrics)
        episodes = task.test_episodes(self.data.context(network))
        steps = sum(episode.inputs.shape[1] for episode in episodes)
        with quiet(), progress_bar(self.console, f"stream {name}", steps) as update:
            update(note="loading kernels", refresh=True)
            evaluation._on_steps = lambda steps: update(advance=steps, note="")
            learner = new_learner(network, self.data, self.config.learning_rate)
            tester(evaluation).test(learner, datamodule=self.data, verbose=False)
        scores: Any = evaluation.metrics["TaskScores"]
        return evaluation.results, scores.answers

    def _test_offline(self, task: OfflineTask, networks: Mapping[str, nn.Module]) -> Metrics:
        with status(self.console, "testing"), torch.no_grad():
            plots = self.folder.plots
            metrics = {name: task.test(name, network, plots) for name, network in networks.items()}
            return metrics | task.baselines()

    def _new_network(self) -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.config.seed)
            return self.data.new_network()

    def _saved_network(self, variant: str) -> nn.Module:
        network = self._new_network()
        load_weights(network, self.saved.weights(variant))
        return network.eval()

    def _base_network(self) -> nn.Module:
        config, network = self.config, self._new_network()
        self._train(Phase("base", config, config.steps, config.learning_rate), network)
        return network

    def _finetuning(self, name: str, config: RunConfig, fixes_landmarks: bool) -> Phase:
        rate, trainable = config.learning_rate * _FINETUNE_RATE, name == TRAINABLE
        updates, first = config.finetune_steps, config.steps
        return Phase(name, config, updates, rate, first, fixes_landmarks, trainable)

    def _finetune(self, variant: str, fixes_landmarks: bool = False) -> None:
        network = self._base_network()
        self._train(self._finetuning(variant, self.config, fixes_landmarks), network)
        self.saved.save(variant, network, self.config, self.task.spec)

    def _train(self, phase: Phase, network: nn.Module) -> None:
        """Runs what is left of a phase, and gives the network its best weights."""
        path, console = self.folder.checkpoint(phase.name), self.console
        saved = read_checkpoint(path) if path.exists() else None
        record, done = Record(path, saved), saved["global_step"] if saved else 0
        if done < phase.updates or (phase.fixes_landmarks and not saved):
            if done:
                console.print(f"Resuming {phase.name} from update {done}.")
            if phase.name in self.config.phases:
                others, steps, file = self._curves(), self.config.steps, self.folder.curves
                record.on_save = lambda own: write_curves(others | {phase.name: own}, steps, file)
                self._curves_changed = True
            logs = self.config.logger == "tensorboard" and phase.name in self.config.phases
            events = self.folder.events(phase.name).resolve() if logs else None
            try:
                with status(console, "waiting for the other processes"):
                    self._launch.connect(self.folder.config)
                    self._launch.share((phase, saved, self.task.data_digest))
                with progress_bar(console, f"train {phase.name}", phase.updates, done) as update:
                    progress = TrainingProgress(update, record)
                    fit_phase(phase, network, self.data, record, [progress], events)
            except RuntimeError as error:
                if not lost_a_process(error):
                    raise
                raise UsageError(
                    "another training process has ended: the same command resumes the run"
                ) from error
            if not (record.improved or phase.first_update):
                console.print(
                    "No update lowered the validation loss, so the starting weights are kept. "
                    "More data, or a lower --learning-rate or --validate-every, may help."
                )
        if record.best_weights:
            network.load_state_dict(record.best_weights)

    def _curves(self) -> dict[str, list[Point]]:
        """Of each phase that has one in its checkpoint."""
        curves = {}
        for name in self.config.phases:
            with suppress(FileNotFoundError, KeyError, UsageError):
                curves[name] = read_checkpoint(self.folder.checkpoint(name))[RECORD]["curve"]
        return curves

    def _end_training(self) -> None:
        """Lets the other processes go, and draws the curves."""
        self._launch.dismiss()
        plot = self.folder.curves_plot
        if (self._curves_changed or not plot.exists()) and (curves := self._curves()):
            plot_curves(curves, self.config.steps, plot)
        self._curves_changed = False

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
