"""The online pass, and the other ways in which a task can differ from `forecast`."""

import json
import signal
from dataclasses import dataclass

import continual as co
import pytest
import torch
from rich.console import Console
from torch import nn

from co_nystrom import CoCausalConv, CoEncoder, CoWindowAttention
from co_nystrom_lightning import UsageError
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.config import RunConfig
from co_nystrom_lightning.config.mechanisms import Mechanism
from co_nystrom_lightning.runs.pipeline import Pipeline
from co_nystrom_lightning.storage import digest
from co_nystrom_lightning.tasks import TASKS, TaskEntry
from co_nystrom_lightning.tasks.base import Batch, Episode, OfflineTask
from co_nystrom_lightning.training.online import OnlinePass


def test_each_episode_starts_clean():
    network = co.Sequential(CoCausalConv(2, 3, 4), co.Lambda(torch.sin, takes_time=True)).eval()
    online, clips = OnlinePass(network, (2,)), torch.randn(10, 2, 6)
    for clip in clips:
        online.feed(Episode(clip, context=1))
    torch.testing.assert_close(torch.stack(online.answers), network(clips)[:, :, 1:])
    metrics = online.metrics()
    assert metrics["state_bytes"] == 8 + 2 * 4 * 4
    assert metrics["kernel_share"] == 0.5
    assert metrics["stream_gap"] < 1e-6


def test_steps_without_an_answer_are_nan():
    attention = CoWindowAttention(4, 1, 5, output="retroactive")
    network = co.Sequential(CoEncoder(attention, 2, 8)).eval()
    online, clip = OnlinePass(network, (4,), causal=False), torch.randn(4, 7)
    online.feed(Episode(clip[:, :3]))
    with pytest.raises(UsageError, match="lower --window"):
        online.metrics()
    online.feed(Episode(clip))
    short, whole = online.answers
    assert (short.shape, short.isnan().all()) == ((4, 3), True)
    assert whole.isnan().all(0).tolist() == [True] * 4 + [False] * 3
    torch.testing.assert_close(whole[:, -1], network(clip[None, :, 2:])[0, :, -1])
    assert "stream_gap" not in online.metrics()


@dataclass(kw_only=True)
class SumConfig(RunConfig):
    task = "sum"
    needs_data = False
    mechanisms = {"dense": Mechanism(lambda config: nn.Linear(2, 1), "dense")}  # noqa: RUF012

    model: str = "dense"


class SumTask(OfflineTask):
    def __init__(self, config):
        self.config, self.data_digest, self.spec, self.notes, self.caption = config, "", {}, [], ""

    def new_network(self):
        return self.config.mechanism.build(self.config)

    def training_batch(self, rng):
        x = torch.tensor(rng.normal(size=(16, 2))).float()
        return Batch(x, x.sum(1, keepdim=True))

    def validation_batches(self, context):
        return [Batch(torch.eye(2), torch.ones(2, 1))]

    def loss(self, outputs, targets):
        return (outputs - targets).square().sum(), torch.tensor(len(targets))

    def test(self, variant, network, plots):
        return {"error": abs(network(torch.tensor([2.0, 3.0])).item() - 5)}


def test_a_task_with_its_own_model_no_data_and_no_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(TASKS, "sum", TaskEntry("sum", __name__))
    monkeypatch.setattr(TaskEntry, "task", SumTask)
    Pipeline(SumConfig(steps=80, finetune_steps=0, learning_rate=0.2), Console(quiet=True)).run()
    (row,) = json.loads((tmp_path / "runs/sum-dense/metrics.json").read_text()).values()
    assert list(row) == ["error", "validation_loss", "updates"]
    assert row["error"] < 0.2


def test_a_folder_is_known_by_its_names_and_contents(tmp_path):
    def folder(name, files):
        for path, text in files.items():
            (tmp_path / name / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name / path).write_text(text)
        return tmp_path / name

    files = {"a/1": "x", "b/1": "y"}
    known = digest(folder("first", files))
    assert digest(folder("moved", files | {".hidden/1": "z"})) == known
    assert digest(folder("swapped", {"a/1": "y", "b/1": "x"})) != known
    more = folder("more", files | {"notes": "z"})
    assert digest(more) != known
    assert digest(more, [more / "b/1", more / "a/1"]) == known


def test_sigterm_ends_the_test(copied, monkeypatch):
    def feed(online, episode, feed=OnlinePass.feed):
        signal.raise_signal(signal.SIGTERM)
        feed(online, episode)

    monkeypatch.setattr(OnlinePass, "feed", feed)
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit) as end:
        main(["evaluate", str(copied)])
    assert end.value.code == 128 + signal.SIGTERM
    assert signal.getsignal(signal.SIGTERM) is before
