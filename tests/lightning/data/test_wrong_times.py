"""A wrong time costs its own row, a changed clock is followed, and a replay is skipped."""

import json
import warnings
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from co_nystrom import CoCausalConv
from co_nystrom_lightning import UsageError
from co_nystrom_lightning.data.features import RowEncoder, RowFeed
from co_nystrom_lightning.data.live import consumed
from co_nystrom_lightning.tables import TableOptions, read_table
from co_nystrom_lightning.tasks.base.table_predictor import TablePredictor

HOURS = pd.date_range("2024-05-06", periods=400, freq="h")
HEADER = "time,v,w\n"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Tiny(TablePredictor):
    """Each of its last twelve tokens shows in its answer."""

    def __init__(self, spec):
        super().__init__(spec)
        torch.manual_seed(0)
        self.network = CoCausalConv(self.feed.encoder.size, 1, 12).eval()
        self.network.use_kernel = False

    def _answer(self, output):
        return {"y": float(output[0])}

    def _exported_answer(self):
        raise NotImplementedError


def rows_at(times, seed=0):
    values = np.random.default_rng(seed).uniform(10, 99, (len(times), 2))
    return [f"{time},{v:.2f},{w:.2f}\n" for time, (v, w) in zip(times, values, strict=True)]


ROWS = rows_at(HOURS)


def moved(rows, hours):
    cut = (row.split(",", 1) for row in rows)
    return [f"{pd.Timestamp(time) + pd.Timedelta(hours=hours)},{rest}" for time, rest in cut]


def train(folder, rows, header=HEADER, **options):
    """Gives `stream`, which runs a new predictor on each input, with one state file."""
    (folder / "table.csv").write_text(header + "".join(rows))
    table = read_table(folder / "table.csv", TableOptions(**options))
    spec = json.loads(json.dumps(RowFeed.describe(table, RowEncoder.fit(table.frame))))

    def stream(*inputs):
        out, err = [], []
        for number, given in enumerate(inputs):
            predictor = Tiny(spec)
            if number:
                predictor.load_state(folder / "state")
            out += filter(None, predictor.follow([(header + "".join(given)).encode()], err.append))
            if number < len(inputs) - 1:
                predictor.save_state(folder / "state")
        return SimpleNamespace(out=out, err="\n".join(err))

    stream.spec = spec
    return stream


@pytest.fixture(scope="module", params=[None, "3h"])
def stream(request, tmp_path_factory):
    return train(tmp_path_factory.mktemp("hours"), ROWS, step=request.param)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"), ROWS)


def stepped(spec, rows):
    predictor, answers = Tiny(spec), []
    for row in rows:
        try:
            answers.append(
                predictor.step(dict(zip(["time", "v", "w"], row.split(","), strict=True)))
            )
        except UsageError:
            answers.append(None)
    return answers


@pytest.mark.parametrize("hours", [1, 2, 5, 50, 330, 200_000, -1, -5, -200_000])
def test_a_wrong_time_costs_its_own_row(hours, stream):
    rows = [*ROWS[:7], *moved(ROWS[7:8], hours), *ROWS[8:16]]
    right = stream(ROWS[:7] + ROWS[8:16]).out
    whole = stream(rows)
    assert whole.out[:7] + whole.out[-8:] == right
    assert len(whole.out) == 15 + (0 < hours <= 100)
    assert whole.err.count("line") == 1
    assert stepped(stream.spec, rows)[8:] == right[7:]
    for stop in (8, 9):
        assert stream(rows[:stop], rows).out[-8:] == right[7:]
        assert stream(rows[:stop], rows[stop:]).out[-8:] == right[7:]
    assert stream(rows, rows).out == whole.out


@pytest.mark.parametrize("hours", [(5, 5), (330, 330), (20, 9), (9, 20), (330, -330), (-9, -9)])
def test_two_wrong_times_in_a_row(hours, stream):
    rows = [*ROWS[:7], *moved(ROWS[7:8], hours[0]), *moved(ROWS[8:9], hours[1]), *ROWS[9:17]]
    assert stream(rows).out[-8:] == stream(ROWS[:7] + ROWS[9:17]).out[-8:]


@pytest.mark.parametrize(("place", "hours"), [(7, 6), (8, 6), (8, -5), (8, 720)])
def test_a_wrong_time_beside_a_real_gap(place, hours, stream):
    rows = ROWS[:7] + ROWS[17:27]
    right = stream(rows[:place] + rows[place + 1 :]).out
    rows[place : place + 1] = moved(rows[place : place + 1], hours)
    assert stream(rows).out[place - 16 :] == right[place - 16 :]


@pytest.mark.parametrize("place", [9, 51, 52, 53])
def test_a_wrong_time_among_many_gaps(place, stream):
    rows = [row for i, row in enumerate(ROWS[:120]) if i % 2 == 0 or i > 2 * place - 3]
    right = stream(rows[:place] + rows[place + 1 :]).out
    rows[place : place + 1] = moved(rows[place : place + 1], 50)
    assert stream(rows).out[place + 1 :] == right[place:]
    assert stream(rows[: place + 1], rows).out[place + 1 :] == right[place:]


def test_rows_that_are_far_apart_are_followed_after_an_outage(plain):
    later = [moved(ROWS[:1], 20_000 + 101 * i)[0] for i in range(7)]
    assert plain(ROWS[:9] + later).out[9:] == plain(later).out != []


@pytest.mark.parametrize("hours", [720, 72_000])
def test_a_clock_that_ran_ahead_comes_back_between_two_runs(hours, stream):
    ahead = ROWS[:9] + moved(ROWS[9:13], hours)
    right = stream(ahead + ROWS[13:18]).out
    assert len(right) == 18
    assert stream(ahead, ROWS[13:18]).out == right
    assert stream(ahead, *([row] for row in ROWS[13:18])).out == right


def test_a_row_on_a_weekend_does_not_cost_mondays(tmp_path):
    days = rows_at(pd.date_range("2024-05-06", periods=40))
    weekdays = [row for i, row in enumerate(days) if i % 7 < 5]
    stream = train(tmp_path, weekdays)
    assert stream(days).out == stream(weekdays).out


def test_two_rows_that_changed_places_both_count(stream):
    swapped = stream([*ROWS[:7], ROWS[8], ROWS[7], *ROWS[9:14]]).out
    assert len(swapped) == 14
    assert swapped[9:] == stream(ROWS[:14]).out[9:]


@pytest.mark.parametrize("gap", [2, 90, 310])
def test_a_real_gap_is_filled(gap, stream):
    rows = ROWS[:6] + ROWS[6 + gap : 10 + gap]
    filled = [*ROWS[:6], *(f"{time},,\n" for time in HOURS[6 : 6 + gap]), *rows[6:]]
    right = stream(filled).out[-4:]
    assert stream(rows).out[6:] == stepped(stream.spec, rows)[6:] == right
    assert stream(rows[:7], rows).out[6:] == right


def test_a_row_after_a_short_gap_is_answered_before_more_is_read(stream):
    chunks = iter([(HEADER + "".join(ROWS[:4] + ROWS[50:51])).encode(), b"later"])
    answers = Tiny(stream.spec).follow(chunks, pytest.fail)
    assert all(next(answers) for _ in range(5))
    assert next(chunks) == b"later"


@pytest.mark.parametrize("hours", [2, 30, 8760, 200_000, -8760, -200_000])
def test_a_wrong_first_row(hours, stream):
    rows, right = [*moved(ROWS[:1], hours), *ROWS[1:8]], stream(ROWS[1:8]).out
    whole = stream(rows)
    assert (whole.out[1:], "following them" in whole.err) == (right, True)
    assert stepped(stream.spec, rows)[3:] == right[2:]
    assert stream(rows[:1], rows[1:2], rows).out[1:] == right


@pytest.mark.parametrize("hours", [200_000, -200_000])
def test_a_far_jump_starts_a_new_stream(hours, stream):
    later = moved(ROWS[10:16], hours)
    right = stream(ROWS[:10]).out + stream(later).out
    assert stream(ROWS[:10] + later).out == right
    assert stream(ROWS[:10], later).out == right
    assert stream(ROWS[:10] + later[:2], ROWS[:10] + later[:5], ROWS[:10] + later).out == right


@pytest.mark.parametrize("hours", [-9, -15, -720])
def test_a_clock_that_is_set_back_is_followed(hours, stream):
    rows = ROWS[:18] + moved(ROWS[18:36], hours)
    whole = stream(rows)
    assert (len(whole.out), whole.err.count("following them")) == (36, 1)
    assert whole.out[18]["time"] == (HOURS[18] + pd.Timedelta(hours=hours)).isoformat()
    assert stepped(stream.spec, rows)[20:] == whole.out[20:]
    for stop in (18, 19, 22):
        assert stream(rows[:stop], rows[stop:]).out == whole.out
        assert stream(rows[:stop], rows).out == whole.out


def test_a_clock_that_is_set_back_by_weeks_keeps_the_memory(plain):
    """The calendar repeats each week, so only the times differ."""
    out = plain(ROWS[:18] + moved(ROWS[18:24], -336)).out
    assert [a["y"] for a in out] == pytest.approx([a["y"] for a in plain(ROWS[:24]).out], abs=1e-5)


@pytest.mark.parametrize("remembered", [10_000, 8])
def test_a_replay_is_no_change_of_clock(remembered, stream, monkeypatch):
    monkeypatch.setattr(consumed, "_REMEMBERED", remembered)
    right = stream(ROWS[10:40]).out
    again = stream(ROWS[10:30] + ROWS[10:40])
    assert (again.out, again.err) == (right, "skipped 20 rows already consumed")
    assert stream(ROWS[10:30] + ROWS[23:27] + ROWS[30:40]).out == right
    assert list(filter(None, stepped(stream.spec, ROWS[10:30] + ROWS[10:40]))) == right
    for start in (0, 4, 10, 15):
        assert stream(ROWS[10:30], ROWS[start:40]).out == right
    revised = ROWS[:25] + rows_at(HOURS[25:30], seed=1) + ROWS[30:40]
    assert stream(ROWS[10:30], revised).out == right


def test_old_rows_that_come_slowly_are_live(plain, monkeypatch):
    assert len(plain(ROWS[200:210], ROWS[50:60]).out) == 10
    monkeypatch.setattr(consumed, "time", SimpleNamespace(monotonic=count(step=5).__next__))
    assert len(plain(ROWS[200:210], ROWS[50:60]).out) == 18


def test_old_rows_that_keep_pace_with_the_wall_clock_are_live(tmp_path, monkeypatch):
    rows = rows_at(pd.date_range("2024-05-06", periods=80, freq="500ms").strftime("%F %T.%f"))
    stream = train(tmp_path, rows)
    monkeypatch.setattr(consumed, "time", SimpleNamespace(monotonic=count(step=0.5).__next__))
    assert len(stream(rows[70:], rows[10:30]).out) == 10 + 14


def test_step_tells_what_it_did(plain):
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        stepped(plain.spec, [*ROWS[:5], ROWS[50], *ROWS[6:9], *moved(ROWS[9:12], -99)])
    first, second = told
    assert ("ran ahead" in str(first.message), first.filename) == (True, __file__)
    assert "following them" in str(second.message)


@pytest.mark.parametrize("written", ["%Y-%m-%d %H:%M", "%Y-%m-%d %H:%M%z", "%H:%M"])
def test_a_replay_through_the_repeated_hour(written, tmp_path):
    times = pd.date_range("2024-10-26", periods=120, freq="30min", tz="Europe/Berlin")
    rows = rows_at((times.tz_convert("UTC") if written == "%H:%M" else times).strftime(written))
    stream = train(tmp_path, rows)
    whole = stream(rows[:62])
    assert (len(whole.out), whole.err) == (62, "")
    for stop, again in [(51, 0), (53, 0), (55, 0), (55, 52), (56, 53), (58, 54), (54, 54)]:
        assert stream(rows[:stop], rows[again:62]).out == whole.out


WINTER = pd.date_range("2024-01-01", periods=100, freq="h", tz="Europe/Berlin")


@pytest.mark.parametrize(
    ("trained", "zone", "fed", "on_its_clock", "offset", "note"),
    [
        ("", "Europe/Berlin", "", "11:00", None, ""),
        ("", "Europe/Berlin", "+02:00", "11:00", "+02:00", ""),
        ("", "Europe/Berlin", "Z", "13:00", "+00:00", ""),
        ("", "Europe/Berlin", "+11:00", "11:00", None, "read without it"),
        ("", None, "+11:00", "12:00", None, "read without it"),
        ("", None, "Z", "12:00", None, ""),
        ("Z", None, "-03:00", "15:00", "-03:00", ""),
        ("%z", None, "+01:00", "12:00", None, ""),
        ("%z", None, "+02:00", "11:00", "+02:00", ""),
        ("%z", None, "", "12:00", None, "read as +01:00"),
    ],
)
def test_the_answer_has_the_time_that_the_row_shows(
    trained, zone, fed, on_its_clock, offset, note, tmp_path
):
    stream = train(tmp_path, rows_at(WINTER.strftime("%Y-%m-%d %H:%M" + trained)), timezone=zone)
    result = stream([f"2024-07-01 12:00{fed},50,50\n"])
    (answer,) = result.out
    assert (answer["time"], answer.get("offset")) == ("2024-07-01T12:00:00", offset)
    assert (note in result.err, bool(result.err)) == (True, bool(note))
    predictor = Tiny(stream.spec)
    predictor.step({"time": f"2024-07-01 12:00{fed}", "v": 50, "w": 50})
    assert f"{predictor.feed.time:%H:%M}" == on_its_clock


def test_daily_rows_stay_at_midnight_in_summer(tmp_path):
    days = pd.date_range("2024-01-01", periods=60, tz="Europe/Berlin")
    (answer,) = train(tmp_path, rows_at(days))(["2024-07-01 00:00+02:00,50,50\n"]).out
    assert answer["time"] == "2024-07-01T00:00:00"


@pytest.fixture(params=["time,v,w\n", "v,w\n", "w\n"])
def table(request, tmp_path):
    width = request.param.count(",") + 1
    rows = [",".join(row.split(",")[-width:]) for row in ROWS[:40]]
    return train(tmp_path, rows, request.param), rows, width


def test_a_row_that_was_cut_off_counts_whole_on_resuming(table):
    stream, rows, width = table
    right = stream(rows[:12]).out
    for end in range(1, len(rows[5]), 2):
        cut = [*rows[:5], rows[5][:end]]
        out = stream(cut, cut if width == 3 else [], rows[0 if width == 3 else 5 : 12]).out
        assert out[:5] + out[-7:] == right


def test_a_whole_last_row_needs_no_line_end(table):
    stream, rows, width = table
    right, first = stream(rows[:12]).out, [*rows[:5], rows[5].rstrip()]
    assert stream(first).out == right[:6]
    assert stream(first, [rows[6].rstrip()], rows[7:12]).out == right
    if width == 3:
        assert stream(first, first, rows[:12]).out == right


def test_a_cut_cell_that_never_comes_again_is_missing(plain):
    blank = [*ROWS[:5], ROWS[5][:-6] + "\n", *ROWS[6:9]]
    assert plain([*ROWS[:5], ROWS[5][:-5]], ROWS[6:9]).out[6:] == plain(blank).out[6:]
    result = plain([*ROWS[:5], ROWS[5][:22]], ROWS[6:9])
    assert result.out == plain(ROWS[:5] + ROWS[6:9]).out
    assert "line 7: the input ends inside the row" in result.err


def test_empty_cells_are_a_row_only_without_times(table):
    stream, rows, width = table
    empty, marked = "," * (width - 1) or '""', ",".join(["NA"] * width) + "\n"
    result = stream([f"{empty}\n", *rows[:3], "\n", f"{empty}\r\n", "  \n", *rows[3:6]])
    right = rows[:6] if width == 3 else [marked, *rows[:3], marked, *rows[3:6]]
    assert (result.out, result.err) == (stream(right).out, "")
    assert len(result.out) == len(right)
