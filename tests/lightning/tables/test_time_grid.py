"""Rows land on a regular grid, whatever the clock did."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from co_nystrom_lightning.tables import TableError


def series(times, values=None):
    values = range(len(times)) if values is None else values
    return "time,v\n" + "".join(f"{t},{v}\n" for t, v in zip(times, values, strict=True))


def counted(index):
    return pd.DataFrame({"v": np.arange(len(index), dtype=float)}, index=index.as_unit("us"))


def noted(table, *words):
    return any(all(word in note for word in words) for note in table.notes)


HOURS = pd.date_range("2024-01-01", periods=200, freq="h")


@pytest.mark.parametrize("kept", [0.95, 0.5, 0.25])
def test_absent_rows_are_missing(kept, read):
    expected = counted(HOURS)
    absent = np.random.default_rng(0).random(200) > kept
    absent[[0, -1]] = False
    expected[absent] = np.nan
    table = read(expected.dropna().to_csv())
    assert_frame_equal(table.frame, expected)
    assert noted(table, f"{absent.sum()} absent rows")


@pytest.mark.parametrize("freq", ["20ms", "500us", "1s", "10min", "1D", "7D", "28D", "30D"])
def test_even_steps(freq, read):
    times = pd.date_range("2024-01-01 00:00:07", periods=40, freq=freq)
    table = read(series(times))
    assert_frame_equal(table.frame, counted(times))
    assert table.step == pd.Timedelta(freq)


@pytest.mark.parametrize("freq", ["MS", "ME", "3MS", "3ME", "12MS", "B"])
def test_calendar_steps(freq, read):
    expected = counted(pd.date_range("2019-01-01", periods=40, freq=freq))
    expected.iloc[17] = np.nan
    assert_frame_equal(read(expected.dropna().to_csv()).frame, expected)


@pytest.mark.parametrize("written", ["%Y-%m", "%b %Y", "%m/%Y", "%d/%m/%Y", "%m/%d/%Y"])
def test_months(written, read):
    times = pd.date_range("2019-01-01", periods=30, freq="MS")
    assert_frame_equal(read(series(times.strftime(written))).frame, counted(times))


def test_mid_month_dates_keep_their_day(read):
    times = pd.date_range("2019-01-01", periods=30, freq="MS") + pd.Timedelta(days=14)
    assert list(read(series(times)).frame.index) == list(times)


@pytest.mark.parametrize(
    ("freq", "jitter"), [("1h", 90), ("1min", 2), ("1s", 0.2), ("20ms", 0.002)]
)
@pytest.mark.parametrize("seed", range(3))
def test_jitter(freq, jitter, seed, read):
    expected = counted(pd.date_range("2024-01-01", periods=500, freq=freq))
    expected.iloc[100:140] = np.nan
    kept = expected.dropna()
    noise = pd.to_timedelta(np.random.default_rng(seed).uniform(-jitter, jitter, len(kept)), "s")
    table = read(series((kept.index + noise).round("s" if jitter > 1 else "us"), kept["v"]))
    assert_frame_equal(table.frame, expected)
    assert noted(table, "onto the grid")


@pytest.mark.parametrize("step", [1 / 30, 1.003])
def test_a_step_that_is_not_round_loses_no_row(step, read):
    table = read(series((np.arange(5000) * step).round(3)))
    assert table.frame["v"].tolist() == list(range(5000))
    assert table.step.total_seconds() == pytest.approx(step, rel=1e-4)


def test_a_clock_without_a_date_passes_midnight(read):
    times = pd.date_range("1970-01-01 23:00", periods=100, freq="30min")
    assert_frame_equal(read(series(times.time)).frame, counted(times))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/Chicago"])
@pytest.mark.parametrize(("start", "days"), [("2024-03-01", 35), ("2024-10-20", 20)])
@pytest.mark.parametrize("form", ["local", "offsets", "newest first"])
def test_clock_changes(zone, start, days, form, read):
    true = pd.date_range(start, periods=days * 48, freq="30min", tz=zone)
    header, *rows = series(true if form == "offsets" else true.tz_localize(None)).splitlines()
    table = read("\n".join([header, *(rows[::-1] if form == "newest first" else rows)]))
    assert_frame_equal(table.frame, counted(pd.date_range(start, periods=len(true), freq="30min")))
    assert noted(table, "clock changes")


def test_local_days_and_months_stay_at_midnight(read):
    for freq in ("D", "MS"):
        true = pd.date_range("2024-01-01", periods=300, freq=freq, tz="Europe/Berlin")
        assert list(read(series(true)).frame.index) == list(true.tz_localize(None))


def test_timezone_option(read):
    true = pd.date_range("2024-04-01", periods=300, freq="h", tz="America/Santiago")
    text = series(true.tz_localize(None))
    assert noted(read(text), "Dropped line", "--timezone")
    assert read(text, timezone="America/Santiago").frame["v"].tolist() == list(range(300))


def test_a_gap_at_a_clock_change_can_be_declared_a_gap(read):
    times = pd.date_range("2024-03-30", periods=72, freq="h").drop("2024-03-31 02:00")
    assert noted(read(series(times)), "--timezone UTC")
    assert read(series(times), timezone="UTC").frame["v"].isna().sum() == 1


def test_other_rows_refute_a_clock_change(read):
    times = pd.date_range("2024-03-30", "2025-04-02", freq="h").drop("2024-03-31 02:00")
    assert read(series(times)).frame["v"].isna().sum() == 1


@pytest.mark.parametrize(
    "wild", ["1970-01-01", "2204-01-03 02:00", "9999-12-31", "0001-01-01", "x"]
)
def test_one_wild_time(wild, read):
    expected = counted(HOURS)
    expected.iloc[50] = np.nan
    table = read(series([*HOURS[:50], wild, *HOURS[51:]]))
    assert_frame_equal(table.frame, expected)
    assert noted(table, "Dropped", "line 52")


def test_a_mistyped_time_does_not_displace_the_true_row(read):
    table = read(series([*HOURS[:5], HOURS[150], *HOURS[6:]]))
    assert table.frame["v"].iloc[150] == 150
    assert noted(table, "Dropped line 7")


def test_distant_stretches_are_refused(read):
    with pytest.raises(TableError, match=r"longest gap.*line 201.*line 202.*--time none"):
        read(series([*HOURS, *(HOURS + pd.Timedelta(days=9000))]))


def test_several_series_are_refused_or_averaged(read):
    text = series(HOURS.repeat(2))
    with pytest.raises(TableError, match=r"line 3.*several series.*--step"):
        read(text)
    assert read(text, step="1h").frame["v"].tolist() == [2 * i + 0.5 for i in range(200)]


def test_uneven_times_are_refused_or_averaged(read):
    gaps = np.random.default_rng(0).exponential(60, 400).round()
    events = pd.Series(np.arange(400.0), HOURS[0] + pd.to_timedelta(gaps.cumsum(), "s"))
    with pytest.raises(TableError, match=r"not evenly spaced.*--step"):
        read(series(events.index))
    assert len(read(series(events.index), time="none").frame) == 400
    averaged = read(series(events.index), step="30min").frame["v"]
    np.testing.assert_allclose(averaged, events.resample("30min").mean(), atol=1)


@pytest.mark.parametrize("options", [{}, {"step": "1h"}])
@pytest.mark.parametrize(
    ("row", "hours"),
    [(190, 30), (190, 12), (199, 48), (0, -48), (0, 400), (3, -20), (80, 9), (80, -40)],
)
def test_a_wrong_time_costs_its_row_alone(row, hours, options, read):
    times = HOURS.delete(row).insert(row, HOURS[row] + pd.Timedelta(hours=hours))
    table = read(series(times), **options)
    expected = counted(HOURS).drop(HOURS[row]).asfreq("h")
    assert_frame_equal(table.frame, expected)
    assert noted(table, f"Dropped line {row + 2}")


@pytest.mark.parametrize("hours", [1, -1, 2])
def test_a_time_that_is_a_little_wrong_displaces_no_row(hours, read):
    times = HOURS.delete(80).insert(80, HOURS[80 + hours])
    assert_frame_equal(read(series(times)).frame, counted(HOURS).drop(HOURS[80]).asfreq("h"))


def test_rows_that_came_late_or_changed_places_are_kept(read):
    order = [*range(20), *range(21, 60), 20, 150, *range(61, 150), 60, *range(151, 200)]
    assert_frame_equal(read(series(HOURS[order], order)).frame, counted(HOURS))


def test_a_clock_without_a_date_outlives_a_wrong_row(read):
    times = pd.date_range("1970-01-01", periods=100, freq="h")
    clocks = times.delete(30).insert(30, times[42])
    assert_frame_equal(read(series(clocks.time)).frame, counted(times).drop(times[30]).asfreq("h"))


@pytest.mark.parametrize("change", ["30min", "5h", "20D"])
def test_a_clock_that_is_put_forward_is_followed(change, read):
    table = read(series([*HOURS[:120], *(HOURS[120:] + pd.Timedelta(change))]))
    assert table.frame["v"].dropna().tolist() == list(range(200))
