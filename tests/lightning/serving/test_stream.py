"""`co-nystrom stream`: a feed in, answers out, and no difference after a stop."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pytest

from co_nystrom_lightning import load
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.serving.session import Session

COMMAND = [
    sys.executable,
    "-c",
    "import sys, co_nystrom_lightning.cli as c; sys.exit(c.main())",
    "stream",
]
posix = pytest.mark.skipif(os.name != "posix", reason="It needs signals.")


@pytest.fixture
def lines(served):
    return served.data.read_text().splitlines(keepends=True)


@pytest.fixture
def stream(served, monkeypatch, capsys):
    """Run the command on some lines."""

    def stream(lines, *flags, run=served.out, status=0):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("".join(lines).encode())))
        capsys.readouterr()
        assert main(["stream", str(run), *map(str, flags)]) == status
        out, err = capsys.readouterr()
        return SimpleNamespace(out=out.splitlines(), err=err.splitlines())

    return stream


@pytest.fixture
def timeless(configure, frame):
    """A run on a table with no time column, and that table's lines."""
    config = configure(frame.reset_index(drop=True).dropna(how="all"), steps=1, finetune_steps=0)
    flags = ["--window=8", "--width=8", "--heads=2", "--layers=1", "--steps=1", "--model=window"]
    paths = [f"--data={config.data}", f"--out={config.out}"]
    assert main(["fit", "forecast", *paths, *flags, "--finetune-steps=0"]) == 0
    return config.out, config.data_path.read_text().splitlines(keepends=True)


def changed(line, place, cell):
    cells = line.rstrip("\n").split(",")
    cells[place] = cell
    return ",".join(cells) + "\n"


def test_it_answers_as_the_predictor_does(stream, lines, served, frame):
    predictor = load(served.out)
    expected = [predictor.step(row) for row in frame.reset_index().to_dict("records")]
    result = stream(lines)
    assert (list(map(json.loads, result.out)), result.err) == (expected, [])


@pytest.mark.parametrize("given", [[], ["time,load,temp,wind\n"]])
def test_no_rows(given, stream):
    assert vars(stream(given)) == {"out": [], "err": []}


def test_a_bad_cell_is_missing(stream, lines):
    bad = stream([*lines[:5], changed(lines[5], 1, "high"), lines[6][:-1] + ",9\n", *lines[7:20]])
    blank = stream([*lines[:5], changed(lines[5], 1, ""), lines[6][:19] + ",,,\n", *lines[7:20]])
    assert bad.out == blank.out
    assert bad.err == [
        "line 6: 'high' in column 'load' is not a number: read as missing",
        "line 7: expected 4 cells, got 5: read as missing",
    ]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("soon", "'soon' is not a time"),
        ("2024-05-06 01:00", "not a step after"),
        ("2042-05-06 04:00", "over 10,000 steps"),
        pytest.param("7" * 1_000_001, "over 1,000,000 characters", id="long"),
    ],
)
def test_a_row_with_no_place_in_time_is_absent(cell, message, stream, lines):
    bad = stream([*lines[:5], changed(lines[5], 0, cell), *lines[6:20]])
    assert bad.out == stream([*lines[:5], *lines[6:20]]).out
    (line,) = bad.err
    assert line.startswith("line 6: ")
    assert message in line


def test_the_longest_gap_can_be_set(stream, lines):
    rows = [*lines[:5], lines[12], *lines[5:8]]
    strict = stream(rows, "--longest-gap", "7")
    assert strict.out == stream(lines[:8]).out
    assert "over 7 steps" in strict.err[0]
    assert stream(rows[:6], "--longest-gap", "7").out == strict.out[:4]
    assert len(stream(rows[:6], "--longest-gap", "8").out) == 5


def test_a_row_dated_ahead_leaves_no_trace(stream, lines, tmp_path):
    rows = [*lines[:5], changed(lines[5], 0, "2024-05-06 09:00"), *lines[6:20]]
    right = stream([*lines[:5], *lines[6:20]]).out
    assert stream(rows[:6], "--state", tmp_path / "state").out[:4] == right[:4]
    assert stream(rows, "--state", tmp_path / "state").out == right[4:]


def test_a_report_is_safe_for_a_terminal(stream, lines):
    (line,) = stream([*lines[:3], changed(lines[3], 1, "\x1b[2J\x9b")]).err
    assert (line.isprintable(), r"\x1b[2J" in line) == (True, True)


def test_another_header_is_an_error(stream, lines):
    (line,) = stream(["time,demand,temp,wind\n", *lines[1:]], status=2).err
    assert line.endswith("lacks load.")


@pytest.mark.parametrize(("stop", "again"), [(1, 1), (31, 31), (100, 1), (101, 60)])
def test_resuming(stop, again, stream, lines, tmp_path):
    """Stops with no row, in a run of missing cells, and on both sides of absent rows."""
    state = tmp_path / "new" / "state"
    first = stream(lines[:stop], "--state", state)
    second = stream([lines[0], *lines[again:130]], "--state", state)
    assert first.out + second.out == stream(lines[:130]).out
    assert second.err[1:] == [f"skipped {stop - again} rows already consumed"] * (again < stop)


def test_a_refused_jump_is_not_taken_when_it_is_fed_again(stream, lines, tmp_path):
    jump = pd.Timestamp("2024-05-06") + pd.Timedelta(hours=10_020)
    lines = [*lines[:5], changed(lines[5], 0, str(jump)), *lines[6:80]]
    first = stream(lines[:50], "--state", tmp_path / "state")
    assert first.out + stream(lines, "--state", tmp_path / "state").out == stream(lines).out


def test_without_times_nothing_is_skipped_and_a_bad_row_is_a_step(timeless, stream, tmp_path):
    run, lines = timeless
    first = stream(lines[:10], "--state", tmp_path / "state", run=run)
    second = stream([lines[0], "garbage\n", *lines[:20]], "--state", tmp_path / "state", run=run)
    assert first.out + second.out == stream([*lines[:10], "?,?,?\n", *lines[1:20]], run=run).out
    assert second.err[0] == "resuming after 9 rows"

    saved = (tmp_path / "state").read_bytes()
    (line,) = stream(lines, "--state", tmp_path / "state", status=2).err
    assert "from another model" in line
    assert (tmp_path / "state").read_bytes() == saved


def test_a_file_that_is_no_state_is_left_alone(stream, lines, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("mine")
    (line,) = stream(lines, "--state", notes, status=2).err
    assert (str(notes) in line, notes.read_text()) == (True, "mine")
    assert "not a file" in stream(lines, "--state", tmp_path, status=2).err[0]


@pytest.mark.parametrize("flags", [["--save-every", "-1"], ["--weights", "int4"], ["--variant=x"]])
def test_bad_flags(flags, stream):
    assert len(stream([], *flags, status=2).err) == 1


@posix
@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_waits_for_whole_rows(number, status, stream, lines, served, tmp_path, capsys):
    """The signal comes in the middle of a step, and the input then ends inside a line."""
    from co_nystrom_lightning.data.features import RowFeed

    def push(feed, row, push=RowFeed.push):
        tokens = push(feed, row)
        if feed.rows == 7:
            signal.raise_signal(number)
        return tokens

    def run():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(RowFeed, "push", push)
            text = "".join(lines[:12]) + lines[12][:23]
            patch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
            try:
                return main(["stream", str(served.out), "--state", str(tmp_path / "state")])
            except SystemExit as end:
                return end.code

    capsys.readouterr()
    handler = signal.getsignal(number)
    assert (run(), signal.getsignal(number)) == (status, handler)
    first = capsys.readouterr().out.splitlines()
    assert len(first) == 11
    assert first + stream(lines[:30], "--state", tmp_path / "state").out == stream(lines[:30]).out


def test_a_failed_save_does_not_end_the_answers(served, lines, tmp_path, monkeypatch, capsys):
    def save_state(path):
        raise OSError("No space left on device")

    predictor = load(served.out)
    monkeypatch.setattr(predictor, "save_state", save_state)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("".join(lines[:4]).encode())))
    capsys.readouterr()
    with pytest.raises(OSError, match="No space"):
        Session(predictor, tmp_path / "state", 0).run()
    out, err = capsys.readouterr()
    assert (out.count("\n"), err.count("could not save")) == (3, 3)


def start(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    plain = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, env=plain, **pipes)


def ask(process, lines, answers):
    process.stdin.write("".join(lines))
    process.stdin.flush()
    return [process.stdout.readline().rstrip("\n") for _ in range(answers)]


@posix
@pytest.mark.long
def test_killed_while_it_runs(stream, lines, served, tmp_path):
    state, whole = tmp_path / "state", stream(lines).out
    with start(served.out, "--state", state, "--save-every", 0.2) as process:
        assert ask(process, lines[:2], 1) == whole[:1]
        while not state.exists() and process.poll() is None:  # It saves while the input is silent.
            time.sleep(0.02)
        assert "in use" in stream(lines, "--state", state, status=2).err[0]
        assert ask(process, lines[2:], 50) == whole[1:51]
        process.kill()
        answered = 51 + len(process.stdout.readlines())
    rest = stream(lines, "--state", state).out
    assert 1 <= len(whole) - len(rest) <= answered
    assert rest == whole[len(whole) - len(rest) :]


@posix
def test_it_says_what_it_waits_for_and_a_closed_pipe_ends_it_quietly(served, lines):
    with start(served.out) as process:
        ask(process, lines[:2], 1)
        process.stdout.close()
        ask(process, lines[2:4], 0)
        said = [line.split()[0] for line in process.stderr]
        assert (said, process.wait()) == (["Loading", "Compiling", "Ready."], 0)


@pytest.mark.long
def test_memory_is_flat_over_a_million_rows(served, tmp_path):
    def write():
        process.stdin.write("time,load,temp,wind\n")
        for first in range(0, 1_000_000, 1000):
            times = np.datetime64("2024-01-01T00:00") + np.arange(first, first + 1000) * 60
            cells = ["bad", *range(first + 1, first + 1000)]
            process.stdin.writelines(
                f"{at},{n},1.5,w{n}\n" for at, n in zip(times, cells, strict=True)
            )
        process.stdin.flush()

    sizes = []
    with start(served.out, "--state", tmp_path / "state", "--save-every", 1) as process:
        threading.Thread(target=write, daemon=True).start()
        threading.Thread(target=process.stderr.read, daemon=True).start()
        for _ in range(10):
            assert all(process.stdout.readline() for _ in range(100_000))
            memory = psutil.Process(process.pid).memory_info()
            # Pages of libraries come and go with the load on the machine.
            sizes.append(memory.rss - getattr(memory, "shared", 0))
        process.terminate()
        assert process.wait() == 0
    print("resident MB:", [round(size / 1e6, 1) for size in sizes])
    assert max(sizes) - sizes[0] < 2e6
