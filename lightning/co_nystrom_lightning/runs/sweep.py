"""What each number of landmarks scores and costs, in place of a run's exact attention.

Training with many moving landmarks is slow, so all points start from the one exact model:

    base (steps) ─┬─ fine-tune ──────────── window ── the same weights ── continual, for each m
                  └─ k-means, fine-tune ─── fixed, for each m
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from torch import nn

from ..config.mechanisms import FIXED
from ..reports.scores import Metrics, metrics_table
from ..storage import write_json
from ..tasks.base import Episode
from ..tasks.detect.clips import Clip
from ..tasks.detect.config import DetectConfig
from ..tasks.detect.network import build_network
from ..tasks.detect.sweep_plot import plot_sweep
from ..tasks.detect.task import DetectTask
from ..terminal import status
from ..training.online import OnlinePass, telling_of_compiling
from .pipeline import Pipeline

_HEADINGS = {
    "validation_loss": "validation\nloss",
    "mAP": "test\nmAP",
    "accuracy": "test\naccuracy",
}


class Sweep(Pipeline):
    """Its checkpoints and results lie with the run's own, so `--overwrite` removes them too."""

    config: DetectConfig
    task: DetectTask

    def sweep(self, counts: Sequence[int]) -> None:
        self.fit()
        base, exact = self._base_network(), self._saved_network("window")
        with telling_of_compiling():
            rows: Metrics = {"window": self._measure("window", exact)}
            for count in counts:
                moving, fixed = self._with_landmarks(exact, count), self._fixed(base, count)
                for name, network in (f"continual {count}", moving), (f"{FIXED} {count}", fixed):
                    rows[name] = self._measure(name, network) | {"landmarks": count}
        plot = self.folder.plots / "landmarks.png"
        write_json(plot.with_suffix(".json"), rows)
        plot_sweep(rows, plot)
        self.console.print(metrics_table(rows, _HEADINGS))
        self.console.print("Choose by the validation loss.", style="dim")
        self._print_paths(f"Scores: {plot.with_suffix('.json')}", f"Plot:   {plot}")

    def _with_landmarks(self, trained: nn.Module, count: int) -> nn.Module:
        config = replace(self.config, model="nystrom", landmarks=count)
        network = build_network(config, self.task.spec)
        network.load_state_dict(nn.Module.state_dict(trained))
        return network.eval()

    def _fixed(self, base: nn.Module, count: int) -> nn.Module:
        network, name = self._with_landmarks(base, count), f"sweep-{count}"
        if not self.folder.checkpoint(name).exists():  # It would bring its landmarks along.
            self._fit_landmarks(network)
        self._train(self._finetuner(name, network))
        return network.eval()

    def _measure(self, name: str, network: Any) -> dict[str, float]:
        with status(self.console, f"streaming {name}"):
            test = _streamed(network, self.task.test_episodes(network.receptive_field))
            loss = self._validation_loss(network)
        return {"validation_loss": loss} | self.task.score(test.answers) | test.metrics()

    def _validation_loss(self, network: Any) -> float:
        sizes = self.config.stride, network.receptive_field, self.config.window
        clips = [Clip.covering(recording, *sizes) for recording in self.task.corpus.validation]
        online = _streamed(network, (Episode(clip.inputs(), clip.context) for clip in clips))
        losses = [
            self.task.loss(answer[None], clip.counts()[None, :, clip.context :])
            for answer, clip in zip(online.answers, clips, strict=True)
        ]
        return float(sum(total for total, _ in losses) / sum(count for _, count in losses))


def _streamed(network: nn.Module, episodes: Iterable[Episode]) -> OnlinePass:
    """Never calls `forward`, which costs as much as training would."""
    first = next(others := iter(episodes))
    online = OnlinePass(network, first.inputs[:, 0].shape, causal=False)
    for episode in chain([first], others):
        online.feed(episode)
    return online
