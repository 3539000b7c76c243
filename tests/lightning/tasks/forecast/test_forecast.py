"""The forecasting task: scaling, targets, scores and baselines."""

import re

import numpy as np
import pandas as pd
import pytest
import torch

from co_nystrom_lightning import UsageError
from co_nystrom_lightning.tasks.forecast.task import ForecastTask


def baseline_answers(task):
    return {name: answers[0] for name, (answers, _) in task.baselines().items()}


def test_scaling_comes_from_the_training_split(configure, frame):
    training = frame.asfreq("h")["load"].iloc[:280]
    frame.loc[frame.index > training.index[-1], "load"] *= 50
    load, _ = ForecastTask(configure(frame)).series.targets
    assert (load.mean, load.scale) == pytest.approx((training.mean(), training.std(ddof=0)))


def test_a_target_that_would_overflow_the_loss_is_named(configure, frame):
    frame.iloc[300:320, 0] = 7e20  # It lasts, so it is no faulty reading.
    with pytest.raises(UsageError, match=r"'load' holds 7e\+20.*--missing 7e\+20"):
        ForecastTask(configure(frame))
    assert np.nanmax(ForecastTask(configure(frame, missing=["7e+20"])).series.values) < 10


def test_each_row_is_trained_on_the_rows_after_it_within_its_split(configure):
    ramp = pd.DataFrame({"v": np.arange(100) + 0.5})
    task = ForecastTask(configure(ramp, batch_size=400, lookback=0))
    (column,) = task.series.targets

    def row_numbers(values):
        return (column.unscale(values.numpy()) - 0.5).round()

    training = task.training_batch(np.random.default_rng(0))
    (validation,) = task.validation_batches(context=8)
    for batch, first, last in ((training, 1, 69), (validation, 70, 79)):
        targets = row_numbers(batch.targets)
        ahead = targets - row_numbers(batch.inputs[:, :1])
        assert [set(a[~np.isnan(a)]) for a in ahead.swapaxes(0, 1)] == [{1}, {2}, {3}]
        assert (np.nanmin(targets), np.nanmax(targets)) == (first, last)


def test_missing_targets_are_left_out_of_the_loss(configure, frame):
    outputs = torch.tensor([1.0, 5.0, 2.0], requires_grad=True)
    total, count = ForecastTask(configure(frame)).loss(outputs, torch.tensor([0, torch.nan, 0]))
    total.backward()
    assert (total.item(), count.item(), outputs.grad.tolist()) == (5, 2, [2, 0, 4])


def test_no_baseline_sees_the_future(configure, frame):
    split = [120, 40, 240]  # More than a season of test rows follows the change.
    before = baseline_answers(ForecastTask(configure(frame, split=split)))
    frame.loc["2024-05-20":, ["load", "temp"]] += 500  # From row 336; the first origin is 159.
    for name, after in baseline_answers(ForecastTask(configure(frame, split=split))).items():
        assert torch.equal(after[:, :177], before[name][:, :177])
        assert not torch.equal(after[:, 177:], before[name][:, 177:])


def test_persistence_on_a_ramp(configure):
    ramp = np.arange(100) + 0.5
    task = ForecastTask(configure(pd.DataFrame({"v": ramp})))
    score = task.score([baseline_answers(task)["persistence"]])
    assert score["mae"] == pytest.approx(2 / ramp[:70].std(), rel=1e-5)
    assert score["mse"] == pytest.approx((1 + 4 + 9) / 3 / ramp[:70].var(), rel=1e-5)


@pytest.mark.parametrize("horizon", [3, 20])
def test_a_repeating_series_is_forecast_exactly(horizon, configure):
    values = np.tile(np.random.default_rng(0).normal(size=11).round(2), 40)
    task = ForecastTask(configure(pd.DataFrame({"v": values}), horizon=horizon))
    answers = baseline_answers(task)
    assert task.score([answers["seasonal_naive"]])["mse"] < 1e-12
    assert task.score([answers["linear"]])["mse"] < 1e-6


@pytest.mark.parametrize("rows", [12, 30, 100])
@pytest.mark.parametrize("model", ["nystrom", "crt"])
def test_a_short_table_is_told_the_flags_that_fit(rows, model, configure, frame):
    keys = {"model": model, "window": 96, "horizon": 24, "landmarks": 16}
    with pytest.raises(UsageError, match="too short") as error:
        ForecastTask(configure(frame[:rows], **keys))
    keys |= {key: int(value) for key, value in re.findall(r"--(\w+) (\d+)", str(error.value))}
    task = ForecastTask(configure(frame[:rows], **keys))
    assert task.training_batch(np.random.default_rng(0)).targets.isfinite().any()
    assert all(np.isfinite(task.score([a])["mse"]) for a in baseline_answers(task).values())


@pytest.mark.parametrize(("target", "message"), [("wind", "holds text"), ("lod", "load, temp")])
def test_bad_targets(target, message, configure, frame):
    with pytest.raises(UsageError, match=message):
        ForecastTask(configure(frame, target=[target]))
