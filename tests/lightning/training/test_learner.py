"""`Learner` among Lightning's own loggers, callbacks and options."""

import continual as co
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torchmetrics import MeanAbsoluteError

from co_nystrom import CoCausalConv
from co_nystrom_lightning import Learner
from own_parts import loader, network, trainer

pytestmark = pytest.mark.filterwarnings("ignore")


def learner(model=None, metrics=None, learning_rate=0.02, **options):
    model = network() if model is None else model
    return Learner(
        model, F.mse_loss, metrics, learning_rate=learning_rate, weight_decay=0.01, **options
    )


def test_it_logs_what_a_checkpoint_can_watch(tmp_path):
    best, logger = ModelCheckpoint(tmp_path, monitor="val/loss"), CSVLogger(tmp_path)
    fitter = trainer(best, logger=logger, max_epochs=6, log_every_n_steps=1)
    fitter.fit(learner(metrics={"mae": MeanAbsoluteError()}), loader(), loader())
    rows = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert rows[["train/loss", "val/loss", "val/mae"]].count().tolist() == [24, 6, 6]
    assert rows["val/loss"].min() < rows["train/loss"][0] / 2

    kept = Learner.load_from_checkpoint(best.best_model_path, network=network(), loss=F.mse_loss)
    x, y = loader().dataset.tensors
    assert F.mse_loss(kept(x), y).item() == pytest.approx(rows["val/loss"].min(), rel=1e-4)


def test_early_stopping_has_something_to_watch():
    fitter = trainer(EarlyStopping("val/loss", patience=2), max_epochs=-1)
    fitter.fit(learner(learning_rate=0), loader(4), loader(4))
    assert fitter.current_epoch == 3


def test_scores_are_over_the_split_and_not_over_its_batches():
    model, uneven = learner(metrics={"mae": F.l1_loss}), loader(5)
    (scores,) = trainer().test(model, uneven, verbose=False)
    x, y = uneven.dataset.tensors
    expected = {"test/loss": F.mse_loss(model(x), y), "test/mae": F.l1_loss(model(x), y)}
    assert scores == pytest.approx({name: v.item() for name, v in expected.items()}, rel=1e-5)


@pytest.mark.parametrize("chunk", [None, 7])
def test_accumulated_batches_are_one_larger_batch(chunk):
    small, large = (learner(CoCausalConv(1, 1, 3), chunk=chunk) for _ in range(2))
    large.load_state_dict(small.state_dict())
    trainer(max_epochs=2, accumulate_grad_batches=2).fit(small, loader(batch_size=2))
    trainer(max_epochs=2).fit(large, loader())
    torch.testing.assert_close(small.state_dict(), large.state_dict())


def host_layers():
    torch.manual_seed(0)
    return co.Sequential(co.Conv1d(1, 4, 3), co.Conv1d(4, 1, 2))


@pytest.mark.parametrize("build", [network, host_layers])
def test_chunks_carry_the_state_and_cut_the_gradient(build):
    model, plain = learner(build(), chunk=10), build()
    x, y = loader(4).dataset.tensors
    whole = plain(x)
    expected = F.mse_loss(whole, y[:, :, -whole.shape[2] :])
    loss = model.training_step((x, y), 0)
    torch.testing.assert_close(loss, expected)
    (scores,) = trainer().validate(model, loader(4), verbose=False)
    assert scores["val/loss"] == pytest.approx(expected.item(), rel=1e-4)

    if build is network:
        loss.backward()
        for piece, target in zip(x.split(10, 2), y.split(10, 2), strict=True):
            (F.mse_loss(plain.forward_steps(piece), target, reduction="sum") / y.numel()).backward()
        torch.testing.assert_close(*([p.grad for p in m.parameters()] for m in (model, plain)))


@pytest.mark.parametrize("chunk", [None, 12])
def test_it_learns_in_bfloat16(chunk):
    model, fitter = learner(chunk=chunk), trainer(max_epochs=5, precision="bf16-mixed")
    (before,) = trainer().validate(model, loader(), verbose=False)
    fitter.fit(model, loader(), loader())
    assert fitter.callback_metrics["val/loss"] < before["val/loss"] / 2


def test_mistakes_are_named():
    x = torch.zeros(2, 1, 8)
    with pytest.raises(TypeError, match="forward_steps"):
        learner(torch.nn.Linear(1, 1), chunk=4)
    with pytest.raises(TypeError, match=r"batch of \(inputs, targets\)"):
        learner().training_step(x, 0)
    with pytest.raises(ValueError, match="targets that end in the 8 steps"):
        learner(chunk=4).training_step((x, torch.zeros(2)), 0)
