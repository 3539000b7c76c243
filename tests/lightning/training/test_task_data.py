"""`TaskData` in a user's `Trainer`."""

import json

import pytest
import pytorch_lightning as pl
import torch
import yaml
from pytorch_lightning.callbacks import WeightAveraging
from pytorch_lightning.cli import LightningCLI
from safetensors.torch import load_file
from torch.utils.data import DataLoader

from co_nystrom import freeze
from co_nystrom_lightning import FixLandmarks, Learner, OnlineEvaluation, TaskData, UsageError
from own_parts import QUIET, attention, trainer

pytestmark = pytest.mark.filterwarnings("ignore")

TINY = {"width": 8, "heads": 2, "layers": 1, "feedforward": 8, "batch_size": 2, "validate_every": 2}
RECALL = {"segments": 2, "test_streams": 8, "model": "nystrom", **TINY}


def learner(data):
    return Learner(data.new_network(), data.loss, data.metrics, learning_rate=0.01, weight_decay=0)


def test_the_parts_score_a_run_as_the_command_did(finished):
    keys = yaml.safe_load((finished.out / "config.yaml").read_text())
    del keys["format_version"]
    data = TaskData(**keys | {"data": finished.data})
    model, online = learner(data), OnlineEvaluation(data.metrics)
    model.network.load_state_dict(load_file(finished.out / "model" / "fixed.safetensors"))
    (validation,) = trainer().validate(model, datamodule=data, verbose=False)
    (test,) = trainer(online).test(model, datamodule=data, verbose=False)
    row = json.loads((finished.out / "metrics.json").read_text())["fixed"]
    assert validation["val/loss"] == validation["val/mse"] == row["validation_loss"]
    assert (test["online/mse"], test["online/mae"]) == pytest.approx((row["mse"], row["mae"]))
    assert not freeze(data.deployable(model.network).eval()).torch_layers


def test_loaders_are_real_and_leave_the_global_generator_alone():
    data, state = TaskData("recall", **RECALL), torch.get_rng_state()
    train, *others = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    assert all(isinstance(one, DataLoader) and len(list(one)) == len(one) for one in others)
    assert len({batch.inputs.numpy().tobytes() for _ in range(2) for batch in train}) == 4
    assert torch.equal(torch.get_rng_state(), state)


def test_accumulated_batches_differ_and_a_resumed_fit_gets_the_same(tmp_path):
    class Seen(list, pl.Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            self.append(batch.inputs.numpy().tobytes())

    def fit(*callbacks, **options):
        data, seen = TaskData("recall", **RECALL), Seen()
        fitter = trainer(seen, FixLandmarks(1), *callbacks, max_steps=3, accumulate_grad_batches=2)
        fitter.fit(learner(data), datamodule=data, **options)
        return list(seen)

    whole = fit(pl.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1))
    assert len(set(whole)) == 6
    assert fit(ckpt_path=tmp_path / "step=1.ckpt") == whole[2:]


def test_dropout_is_on_again_after_a_validation(tmp_path):
    (tmp_path / "a.txt").write_text("a b c d e f g\n" * 40)
    data = TaskData("language", data=tmp_path / "a.txt", window=2, dropout=0.5, **TINY)
    model, fitter = learner(data), trainer(WeightAveraging(), max_epochs=1)
    fitter.fit(model, datamodule=data)
    inputs, _ = next(iter(data.train_dataloader()))
    assert data.deployable(model.network).training
    assert torch.equal(model.eval()(inputs), model(inputs))
    assert fitter.callback_metrics["val/bits"] > fitter.callback_metrics["val/loss"]


def test_a_task_that_does_not_stream_is_tested_by_the_learner():
    data = TaskData("text", window=16, documents=30, landmarks=4, **TINY)
    model = learner(data)
    (scores,) = trainer().test(model, datamodule=data, verbose=False)
    expected = data.task.test("", model.network.eval(), None)["accuracy"]
    assert scores["test/accuracy"] == pytest.approx(expected)


def test_the_trainer_of_the_other_distribution(tmp_path):
    other, data = pytest.importorskip("lightning.pytorch"), TaskData("recall", **RECALL)
    best = other.callbacks.ModelCheckpoint(tmp_path, monitor="val/loss")
    callbacks = [FixLandmarks(1, trainable=True), OnlineEvaluation(), best]
    callbacks.append(other.callbacks.WeightAveraging())
    options = {"default_root_dir": tmp_path, "gradient_clip_val": 1, "max_steps": 4, **QUIET}
    model, fitter = learner(data), other.Trainer(callbacks=callbacks, **options)
    fitter.fit(model, data)
    assert "online/accuracy" in fitter.test(model, data, ckpt_path="best", verbose=False)[0]


def test_an_unknown_key_is_named():
    with pytest.raises(UsageError, match="did you mean 'window'"):
        TaskData("recall", windw=4)


def test_lightning_cli_builds_them_all(monkeypatch, tmp_path):
    class Command(LightningCLI):
        def add_arguments_to_parser(self, parser):
            parser.link_arguments("data", "model.network", TaskData.new_network, "instantiate")
            parser.link_arguments("data.loss", "model.loss", apply_on="instantiate")
            parser.link_arguments("data.metrics", "model.metrics", apply_on="instantiate")

    monkeypatch.chdir(tmp_path)
    callbacks = [
        {"class_path": "co_nystrom_lightning.FixLandmarks", "init_args": {"at_step": 1}},
        {"class_path": "co_nystrom_lightning.OnlineEvaluation"},
    ]
    data = {"init_args": {"task": "recall"}, "dict_kwargs": RECALL}
    config = {
        "data": {"class_path": "co_nystrom_lightning.TaskData", **data},
        "model": {"learning_rate": 0.01, "weight_decay": 0.0},
        "trainer": {"max_steps": 2, "callbacks": callbacks, **QUIET},
    }
    (tmp_path / "fit.yaml").write_text(yaml.safe_dump(config))
    options = {"subclass_mode_data": True, "seed_everything_default": False}
    command = Command(Learner, TaskData, args=["fit", "--config=fit.yaml"], **options)
    assert attention(command.model).key_landmarks is not None
    assert "val/accuracy" in command.trainer.callback_metrics
    assert torch.load(next(tmp_path.rglob("*.ckpt")), weights_only=True)["global_step"] == 2
