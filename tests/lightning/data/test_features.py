"""Rows to tokens."""

import numpy as np
import pandas as pd
import pytest

from co_nystrom_lightning import UsageError
from co_nystrom_lightning.data.features import RowEncoder, RowFeed, Splits
from co_nystrom_lightning.tables import read_table


def encode(encoder, frame):
    return encoder.encode(encoder.read(frame), frame.index.to_numpy(), encoder.nothing_seen())[0]


def test_a_gap_holds_the_last_value_and_raises_a_flag():
    encoder = RowEncoder.fit(pd.DataFrame({"v": [8.0, 12, 8, 12], "wind": ["N", "N", "S", "S"]}))
    rows = pd.DataFrame({"v": [np.nan, 14, np.nan, 6], "wind": [None, "S", None, "E"]})
    assert encode(encoder, rows).T.tolist() == [
        # v, N, S, v is missing, wind is missing
        [0, 0, 0, 1, 1],
        [2, 0, 1, 0, 0],
        [2, 0, 1, 1, 1],
        [-2, 0, 0, 0, 0],
    ]


def test_constants_and_free_text_are_left_out():
    frame = pd.DataFrame({"v": [1.0, 2, 3], "same": 5.0, "id": ["a", "b", "c"]})
    assert [column.name for column in RowEncoder.fit(frame).columns] == ["v"]


@pytest.mark.parametrize(
    ("frequency", "rows", "cycles"),
    [("h", 72, ["day"]), ("h", 400, ["day", "week"]), ("D", 800, ["week", "year"]), ("s", 99, [])],
)
def test_the_calendar_shows_the_cycles_seen_twice(frequency, rows, cycles):
    index = pd.date_range("2024-01-01", periods=rows, freq=frequency)
    encoder = RowEncoder.fit(pd.DataFrame({"v": np.arange(rows)}, index))
    assert (encoder.cycles, encoder.size) == (cycles, 2 + 6 * len(cycles))


TIMES = {
    "hours": pd.date_range("2024-01-01", periods=60, freq="h"),
    "business days": pd.date_range("2024-01-03", periods=60, freq="B"),
    "month starts": pd.date_range("2010-01-01", periods=60, freq="MS"),
    "month ends": pd.date_range("2010-01-31", periods=60, freq="ME"),
    "mid-months": pd.date_range("2010-01-01", periods=60, freq="MS") + pd.Timedelta(days=14),
    "quarters": pd.date_range("2000-01-01", periods=60, freq="QS"),
    "spring": pd.date_range("2024-03-29", periods=60, freq="h", tz="Europe/Berlin"),
    "autumn": pd.date_range("2024-10-25", periods=60, freq="h", tz="Europe/Berlin"),
}


@pytest.mark.parametrize("name", TIMES)
def test_live_rows_give_the_tokens_of_the_whole_table(name, tmp_path):
    values = np.random.default_rng(0).normal(size=60).round(3)
    values[[0, 20]] = np.nan
    saved = pd.DataFrame({"time": TIMES[name].tz_localize(None), "v": values}).drop([9, 30, 31])
    saved.to_csv(tmp_path / "table.csv", index=False)
    table = read_table(tmp_path / "table.csv")
    assert len(table.frame) == 60
    encoder = RowEncoder.fit(table.frame)
    feed = RowFeed(RowFeed.describe(table, encoder))
    live = np.hstack([feed.push(row) for row in saved.to_dict("records")])
    np.testing.assert_array_equal(live, encode(encoder, table.frame))


@pytest.mark.parametrize("split", [[0.5, 0.5], [0.7, 0.2, 0.2], [0.8, 0, 0.2], [90, 10, 10]])
def test_impossible_splits(split):
    with pytest.raises(UsageError, match="--split"):
        Splits.of(100, split)
