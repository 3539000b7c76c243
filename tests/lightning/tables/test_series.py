"""Several series in one table stop the reader, and an input with few values does not."""

import numpy as np
import pandas as pd
import pytest

from co_nystrom_lightning.tables import TableError, read_table

HOURS = pd.date_range("2024-01-01", periods=120, freq="h")


def panel(name, keys, times, order):
    rng, parts = np.random.default_rng(0), []
    for i, key in enumerate(keys):
        time = {
            "equal": HOURS,
            "in turns": HOURS + i * pd.Timedelta("20min"),
            "staggered": HOURS + i * pd.Timedelta("7min"),
            "unread": HOURS.strftime("%j days %H:%M"),
            "counted": range(120),
            "none": None,
        }[times]
        load = (10 * i + np.sin(np.arange(120) / 4) + rng.normal(0, 0.1, 120)).round(2)
        parts.append(pd.DataFrame({"time": time, name: key, "load": load}))
    frame = pd.concat(parts).dropna(axis="columns")
    return (frame if order == "blocks" else frame.sort_index(kind="stable")).to_csv(index=False)


@pytest.mark.parametrize("order", ["blocks", "interleaved"])
@pytest.mark.parametrize("times", ["equal", "in turns", "staggered", "unread", "counted", "none"])
@pytest.mark.parametrize(
    ("name", "keys"),
    [("region", ["north", "south", "east"]), ("x", ["ab", "cd", "ef"]), ("Store", [4, 17, 9])],
)
def test_the_key_is_named(name, keys, times, order, read):
    text = panel(name, keys, times, order)
    for options in ({}, {"step": "2h"}, {"time": "none"}):
        with pytest.raises(TableError, match=f"several series: 3, .*column '{name}'") as error:
            read(text, **options)
        assert "--step" not in str(error.value)
    assert len(read(text, time="none", one_series=True).frame) == 360


@pytest.mark.parametrize("times", ["equal", "in turns", "staggered", "counted"])
def test_a_number_under_any_name_is_a_key(times, read):
    with pytest.raises(TableError, match="column 'x'"):
        read(panel("x", [4, 17, 9], times, "blocks"))


@pytest.mark.parametrize("order", ["blocks", "any"])
def test_levels_show_a_key_on_consecutive_times(order, read):
    rng = np.random.default_rng(0)
    codes = np.arange(120) // 40 if order == "blocks" else rng.integers(0, 3, 120)
    frame = pd.DataFrame({"x": np.array(["ab", "cd", "ef"])[codes], "v": rng.random(120)}, HOURS)
    assert list(read(frame.to_csv()).frame) == ["x", "v"]
    with pytest.raises(TableError, match="column 'x'"):
        read(frame.assign(v=frame["v"] + 10 * codes).to_csv())


def test_a_short_series_beside_a_long_one(read):
    rows = [f"{t},{key},1.5" for key, times in (("a", HOURS), ("b", HOURS[:5])) for t in times]
    with pytest.raises(TableError, match="column 'region'"):
        read("\n".join(["time,region,v", *rows]))


def test_a_rate_per_hour_is_no_clock(read):
    rain = iter(np.random.default_rng(0).integers(0, 24, 240))
    rows = [
        f"{day:%F},{key},{next(rain)}" for day in pd.date_range("2024", periods=120) for key in "ab"
    ]
    with pytest.raises(TableError, match="column 'x'"):
        read("\n".join(["date,x,mm per hour", *rows]))


def test_series_are_averaged_on_request(read):
    text = panel("region", "ab", "equal", "blocks")
    assert read(text, step="1h", one_series=True).frame["load"].mean() == pytest.approx(5, abs=0.1)


def test_two_columns_make_the_key(read):
    rows = [f"{t},{geo},{kind},1.5" for t in HOURS for geo in ("DE", "FR") for kind in "xyz"]
    with pytest.raises(TableError, match=r"series: 6, .*'geo' and column 'nace'"):
        read("\n".join(["time,geo,nace,v", *rows]))


def test_a_grid_of_places(read):
    rows = [f"{t},{a},{b},{t.hour}" for t in HOURS for a in (50.25, 50.5) for b in (8.5, 8.75)]
    with pytest.raises(TableError, match="column 'lat' and column 'lon'"):
        read("\n".join(["time,lat,lon,v", *rows]), step="1h")


def test_years_of_several_countries(read):
    rows = [f"{name},{year},{year % 7}" for year in range(1990, 2020) for name in ("Chad", "Peru")]
    with pytest.raises(TableError, match="column 'name'"):
        read("\n".join(["name,year,v", *rows]))


def test_sensors_that_report_when_they_like(read):
    rng = np.random.default_rng(0)
    times = HOURS[0] + pd.to_timedelta(rng.exponential(60, 300).cumsum(), "s")
    frame = pd.DataFrame({"sensor_id": rng.integers(1, 4, 300), "v": rng.random(300)}, times)
    with pytest.raises(TableError, match="column 'sensor_id'"):
        read(frame.to_csv(), step="10min")


def test_a_time_that_starts_again_is_not_averaged(read):
    text = "time,v\n" + "".join(f"{t},{i}\n" for i, t in enumerate([*HOURS, *HOURS]))
    with pytest.raises(TableError, match=r"starts again on line 122.*several series"):
        read(text, step="1h")


@pytest.mark.parametrize("freq", ["h", "D", "B", None])
def test_inputs_are_not_keys(freq, read):
    rng, count = np.random.default_rng(0), np.arange(336)
    times = pd.date_range("2024-01-01", periods=336, freq=freq or "D")
    state = rng.choice(["heating", "cooling", "waiting"], 28).repeat(12)
    frame = pd.DataFrame(
        {
            "load": (9 * (state == "heating") + 5 * (times.day_of_week > 4) + rng.random(336)),
            "state": state,
            "from": rng.choice(["N", "NE", "SW", "calm"], 336),
            "colour": rng.choice(["red", "blue"], 336),
            "when": times.day_name(),
            "d": times.day_of_week,
            "shift": np.resize(list("ABC"), 336),
            "label": np.repeat(["walk", "sit", "fall"], 112),
            "machine_state": np.repeat(["a", "b", "c"], 112),
            "pump": np.repeat(["off", "on"], 168),
            "count": count // 5,
            "weather_id": rng.choice([500, 800], 28).repeat(12),
        },
        times,
    )
    assert list(read(frame.to_csv(index=bool(freq))).frame) == list(frame)


def test_labels_are_no_key(tmp_path):
    (path := tmp_path / "table.csv").write_text("v,Gesture\n" + "1.5,wave\n" * 9 + "2.5,clap\n" * 9)
    with pytest.raises(TableError, match="column 'Gesture'"):
        read_table(path)
    assert len(read_table(path, labels="gesture").frame) == 18
