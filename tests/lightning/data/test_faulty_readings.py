"""Readings such as 9999: dropped alike in training, in a stream and in the exported graph."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from co_nystrom_lightning import load
from co_nystrom_lightning.data.features import Column, RowEncoder, RowFeed, screen_tables
from co_nystrom_lightning.data.features.fence import PATIENCE
from co_nystrom_lightning.data.features.layer import RowLayer
from co_nystrom_lightning.data.features.screen import Screen
from co_nystrom_lightning.tables import TableOptions, read_table
from co_nystrom_lightning.tasks.detect.config import DetectConfig
from co_nystrom_lightning.tasks.detect.task import DetectTask
from co_nystrom_lightning.tasks.forecast.task import ForecastTask

ROWS, TRAINING = 1000, 700
STEPS = np.arange(ROWS)


def usual(seed=0):
    """From about 3 to 9."""
    return (6 + 2.5 * np.sin(STEPS / 4) + np.random.default_rng(seed).normal(0, 0.2, ROWS)).round(2)


def put(values, rows, value):
    values = np.array(values, float)
    values[rows] = value
    return values


@pytest.fixture
def dropped(tmp_path):
    """The rows that training drops. A stream and the graph must make the same tokens."""

    def dropped(values, graph=True):
        pd.DataFrame({"other": usual(1), "v": values}).to_csv(tmp_path / "t.csv", index=False)
        raw = read_table(tmp_path / "t.csv")
        (table,), fences = screen_tables([raw], [TRAINING])
        encoder = RowEncoder.fit(table.frame[:TRAINING], ["v"], fences)
        tokens, _ = encoder.encode(encoder.read(table.frame), STEPS, encoder.nothing_seen())
        rows = np.flatnonzero(table.frame["v"].isna() & raw.frame["v"].notna()).tolist()
        assert any("Read as missing" in note for note in table.notes) == bool(rows)

        feed = RowFeed(json.loads(json.dumps(RowFeed.describe(table, encoder))))
        for i, row in enumerate(raw.frame.to_dict("records")):
            feed.set_state(json.loads(json.dumps(feed.get_state())))
            assert feed.push(row)[:, 0].tolist() == tokens[:, i].tolist()
            assert any("read as missing" in notice for notice in feed.notices) == (i in rows)
        if graph:
            stepped = RowLayer(feed)(torch.tensor(raw.frame.to_numpy().T[None]))
            np.testing.assert_array_equal(stepped[0], tokens)
        return rows

    return dropped


@pytest.mark.parametrize("fault", [9999, -200, 9.9e37, 7777.5, -127])
def test_a_fault_costs_its_own_row(fault, dropped):
    rows = [0, 300, 301, 302, 750, 752, *range(900, 900 + PATIENCE)]
    assert dropped(put(usual(), rows, fault)) == rows


@pytest.mark.parametrize("level", [0, 1000])
def test_a_marker_is_never_a_level(level, dropped):
    rows = [*range(20, 600), *range(800, 950)]
    assert dropped(put(level + usual() * (1 + level / 10), rows, -200)) == rows


def test_an_error_code_that_keeps_coming_is_dropped(dropped):
    assert dropped(put(usual(), STEPS[::25], 850)) == STEPS[::25].tolist()


def test_two_error_codes_are_dropped(dropped):
    values = put(put(usual(), STEPS[::50], 850), STEPS[25::50], -127)
    assert dropped(values) == STEPS[::25].tolist()


def test_a_marker_among_flags_is_dropped(dropped):
    assert dropped(put(STEPS % 2, STEPS[::5], -200)) == STEPS[::5].tolist()


def test_a_level_that_lasts_is_followed(dropped):
    values = put(usual() + 500 * (STEPS >= 800), [802, 900], [np.nan, 9999])
    assert dropped(values) == [800, 801, 803, 804, 805, 900]


@pytest.mark.filterwarnings("ignore:.*far from its other values")
@pytest.mark.parametrize("rise", [40, 500, -1e6])
def test_forecasts_move_with_a_new_level_and_back(rise, finished, frame, configure, tmp_path):
    frame = frame.asfreq("h")
    moved = frame.assign(temp=frame["temp"] + rise * ((STEPS[:400] >= 330) & (STEPS[:400] < 380)))
    predictor, resumed = load(finished.out), load(finished.out)

    def forecasts(table):
        predictor.reset()
        rows = table.reset_index().to_dict("records")
        answers = [predictor.step(row) for row in rows[:360]]
        predictor.save_state(tmp_path / "state")
        resumed.load_state(tmp_path / "state")
        return np.array(
            [a["forecast"]["temp"] for a in answers + list(map(resumed.step, rows[360:]))]
        )

    live = forecasts(moved)
    change = live - forecasts(frame)
    assert np.abs(change[338:380] - rise).max() < 12  # The values span that much.
    assert np.abs(change[380:]).max() < 12

    task = ForecastTask(configure(moved))
    series, tokens = task.series, torch.from_numpy(task.series.tokens)
    tested = load(finished.out).network.forward_steps(tokens[None])[0, 3:].T.numpy()
    expected = series.targets[1].unscale(tested + series.offsets[1, :, None])
    np.testing.assert_allclose(live, expected, atol=1e-3)
    (answer,), _ = task.baselines()["persistence"]
    last = series.targets[1].unscale(answer[3].numpy() + series.offsets[1, 319:397])
    np.testing.assert_allclose(last, series.table.frame["temp"].ffill()[319:397], rtol=1e-6)


@pytest.mark.parametrize("name", ["mostly zero", "a count through 999", "a count that resets"])
def test_real_data_gets_no_offset(name, configure):
    series = ForecastTask(configure(pd.DataFrame({"v": REAL[name] + 0.5}))).series
    assert not series.offsets.any()
    np.testing.assert_array_equal(series.held, series.last)


def test_a_marker_is_dropped_from_a_series_that_is_mostly_zero(dropped):
    assert dropped(put(put(0 * STEPS, STEPS[::40], 2), [100, 801], [9999, -200])) == [100, 801]


REAL = {
    "mostly zero": put(put(0 * STEPS, STEPS[::90], 0.2), 905, 60),
    "zero until later": put(0 * STEPS, [800, 900], 40),
    "a count through 999": STEPS + 300.0,
    "a count that resets": STEPS % 333 * 31.0,
    "growth": 1.03**STEPS,
    "a flag": put(0 * STEPS, [5, 6, 950], 1),
    "a switch": 65535.0 * (STEPS % 7 < 2),
    "heavy tails": np.random.default_rng(0).lognormal(0, 2, ROWS),
    "frequent spikes": usual() + 900 * (STEPS % 50 == 0),
    "two levels": usual() + 900 * (STEPS % 400 < 10),
    "a load that feeds back": -200.0 * (STEPS % 7 < 2),
    "a battery": np.choose(STEPS // 24 % 3, [-200.0, 0, 100]),
    "three spikes of a size": usual() + 900 * (STEPS % 250 == 100),
    "large sales after none": put(0 * STEPS, [750, 800, 900], 5000),
    "large sales after one": put(0 * STEPS, [100, 800, 900], 5000),
    "a descent through -200": 600.0 - STEPS,
}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("graph", [False, pytest.param(True, marks=pytest.mark.long)])
def test_real_data_stays(name, graph, dropped):
    assert dropped(REAL[name], graph) == []


def test_a_fault_is_left_out_of_its_steps_mean(configure):
    index = pd.date_range("2024-01-01", periods=ROWS, freq="3min", name="time")
    faulty = pd.DataFrame({"v": put(usual(), [107, 907], -200)}, index)
    task = ForecastTask(configure(faulty, step="1h", window=4))
    clean = ForecastTask(configure(faulty.where(faulty > 0), "clean", step="1h", window=4))
    np.testing.assert_array_equal(task.series.tokens, clean.series.tokens)
    feed = RowFeed(task.spec["table"])
    live = [feed.push(row)[:, -1] for row in faulty.reset_index().to_dict("records")]
    np.testing.assert_allclose(np.transpose(live[19::20]), task.series.tokens, atol=1e-6)


def test_faults_reach_no_scale_target_or_baseline(configure, frame):
    rows = [60, 61, 285, 370]
    frame.iloc[rows, 1] = np.nan
    clean = ForecastTask(configure(frame, "clean"))
    frame.iloc[rows, 1] = [9999, 9999, -200, 9.9e37]
    task = ForecastTask(configure(frame))
    assert task.spec == clean.spec
    np.testing.assert_array_equal(task.series.values, clean.series.values)
    for name, ((answer,), _) in clean.baselines().items():
        assert torch.equal(task.baselines()[name][0][0], answer)
    assert any("4 readings" in note and "temp" in note for note in task.notes)


@pytest.mark.parametrize("tables", [1, 4])
def test_detect_drops_them_too(tables, tmp_path):
    def corpus(fault):
        folder = tmp_path / str(fault)
        folder.mkdir()
        for i in range(tables):
            frame = pd.DataFrame({"v": put(usual(i), [9, 900], fault), "label": STEPS // 50 % 2})
            frame.to_csv(folder / f"{i}.csv", index=False)
        return DetectTask(DetectConfig(data=str(folder if tables > 1 else folder / "0.csv"))).corpus

    faulty, clean = corpus(9999), corpus(np.nan)
    assert faulty.source == clean.source
    np.testing.assert_array_equal(faulty.test[0].read(slice(ROWS)), clean.test[0].read(slice(ROWS)))


@pytest.mark.parametrize("target", [["load"], ["load", "set"], []])
@pytest.mark.parametrize(
    ("rows", "value"), [([40], 20.001), ([40], 21), ([40, 90, 91], 20.1), (STEPS[:280:2], 20.001)]
)
def test_a_nearly_constant_column_counts_as_constant(rows, value, target, configure, frame):
    frame = frame.asfreq("h").assign(set=np.where(STEPS[:400] < 340, 20.0, 25.0))
    clean = ForecastTask(configure(frame, "clean", target=target)).series
    frame["set"] = put(frame["set"], rows, value)
    series = ForecastTask(configure(frame, target=target)).series
    np.testing.assert_allclose(series.tokens[:, 280:], clean.tokens[:, 280:], atol=0.01)
    np.testing.assert_allclose(series.values[:, 280:], clean.values[:, 280:], atol=0.01)


def test_an_input_far_outside_its_training_range_does_little_harm(configure):
    def mse(level):
        quiet = np.random.default_rng(2).normal(20, 0.001, ROWS) + level * (STEPS >= 850)
        task = ForecastTask(configure(pd.DataFrame({"v": usual(), "set": quiet}), target=["v"]))
        assert np.abs(task.series.tokens).max() <= 10
        return task.score(task.baselines()["linear"][0])["mse"]

    assert mse(5) < 1.2 * mse(0)


def test_a_column_stored_without_a_fence_drops_only_the_wildest():
    stored = {"name": "v", "mean": 6.0, "scale": 1.8, "categories": []}
    column = Column.from_dict(stored)
    assert column.to_dict() == stored  # State files hold a digest of it.
    screen = Screen([column])
    assert [bool(screen.take({"v": v})[1]) for v in (9999, -200, 5e4, 7, 900)] == [1, 1, 1, 0, 0]


def test_without_screening_every_reading_counts(configure, frame):
    frame.iloc[60, 1] = 9999
    _, temp = ForecastTask(replace(configure(frame), screen=False)).series.targets
    assert (temp.mean, temp.fence) == (pytest.approx(frame.asfreq("h")["temp"][:280].mean()), None)


@pytest.mark.parametrize("name", ["AirQualityUCI", "ETTh1", "PRSA_data_2010.1.1-2014.12.31"])
@pytest.mark.long
def test_public_tables_lose_their_markers_and_nothing_else(name):
    if "CO_NYSTROM_DATA" not in os.environ:
        pytest.skip("CO_NYSTROM_DATA does not name the folder of public data")
    path = Path(os.environ["CO_NYSTROM_DATA"]) / f"{name}.csv"
    raw = read_table(path)
    expected = read_table(path, TableOptions(missing=-200)) if "Air" in name else raw
    for share in (0.3, 0.7):
        (table,), _ = screen_tables([raw], [int(share * len(raw.frame))])
        pd.testing.assert_frame_equal(table.frame, expected.frame)
