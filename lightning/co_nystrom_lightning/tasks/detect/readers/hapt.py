"""The layout of HAPT: a phone's accelerometer and gyroscope, with labelled intervals."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from ....data.copies import require_splits, without_copies
from ....data.features import RowEncoder, RowFeed, screen_tables
from ....errors import UsageError
from ....tables import Table
from ....tables.encoding import decode_file
from ....tables.format import Column, TableFormat
from ..config import DetectConfig
from ..recordings import Corpus, Recording, hold_out
from .listing import listing

TEST_USERS = (2, 4, 9, 10, 12, 13, 18, 20, 24)
CLASSES = [
    "BACKGROUND",
    "WALKING",
    "WALKING_UPSTAIRS",
    "WALKING_DOWNSTAIRS",
    "SITTING",
    "STANDING",
    "LAYING",
    "STAND_TO_SIT",
    "SIT_TO_STAND",
    "SIT_TO_LIE",
    "LIE_TO_SIT",
    "STAND_TO_LIE",
    "LIE_TO_STAND",
]
_SENSORS = ("acc", "gyro")
_COLUMNS = [f"{sensor}_{axis}" for sensor in _SENSORS for axis in "xyz"]
_SIGNAL = re.compile(r"(?:acc|gyro)_exp(\d+)_user(\d+)\.txt")


def is_hapt(folder: Path) -> bool:
    return (folder / "RawData").is_dir() or bool(_experiments(folder))


def read_hapt(config: DetectConfig) -> Corpus:
    """Reads `RawData`, or the folder that holds it. The test users are the published ones."""
    folder = config.data_path
    folder = folder / "RawData" if (folder / "RawData").is_dir() else folder
    labels = folder / "labels.txt"
    intervals = _read_intervals(labels)
    keys = sorted({(experiment, user) for experiment, user in intervals[:, :2].tolist()})
    if unlabelled := sorted(_experiments(folder) - set(keys)):
        raise UsageError(f"{labels} has no labels for acc_{_name(*unlabelled[0])}.txt")

    signals, frames, truths = {}, {}, {}
    for key in keys:
        signals[key] = [folder / f"{sensor}_{_name(*key)}.txt" for sensor in _SENSORS]
        frames[key] = _read_signals(*signals[key])
        own = intervals[(intervals[:, :2] == key).all(axis=1), 2:]
        truths[key] = _truth(own, len(frames[key]), labels, signals[key][0])

    users = sorted({user for _, user in keys})
    test = [user for user in users if user in TEST_USERS]
    others = [user for user in users if user not in TEST_USERS]
    if not test or len(others) < 2:
        raise UsageError(
            f"{labels} must name one of the test users {TEST_USERS}, and two others; got {users}"
        )
    validation = hold_out(others, config.holdout)
    train = [user for user in others if user not in validation]
    notes = [f"HAPT. Users {validation} validate, and {test} test."]
    groups = {"train": train, "validation": validation, "test": test}
    splits = without_copies(
        {split: [key for key in keys if key[1] in group] for split, group in groups.items()},
        lambda key: frames[key].to_numpy().tobytes(),
        lambda key: _name(*key),
        "recording",
        notes,
    )
    require_splits(splits, folder, notes)
    # A live stream has both sensors in one row.
    rows = TableFormat("utf-8", ",", ".", 1, tuple(Column(name, "number") for name in _COLUMNS))
    fences = None
    if config.screen:
        tables, fences = screen_tables(
            [Table(frames[key], None, [], rows, folder) for key in keys],
            [len(frames[key]) * (key in splits["train"]) for key in keys],
        )
        for key, table in zip(keys, tables, strict=True):
            frames[key] = table.frame
            notes += [f"{_name(*key)}: {note}" for note in table.notes]
    training = pd.concat([frames[key] for key in splits["train"]])
    encoder = RowEncoder.fit(training, () if fences else _COLUMNS, fences)

    def recording(key: tuple[int, int]) -> Recording:
        cells = encoder.read(frames[key])
        tokens, _ = encoder.encode(cells, np.empty(0), encoder.nothing_seen())
        return Recording(_name(*key), np.ascontiguousarray(tokens.T).__getitem__, truths[key])

    kept = sorted(key for split in splits.values() for key in split)
    return Corpus(
        **{split: list(map(recording, keys)) for split, keys in splits.items()},
        classes=CLASSES,
        background=CLASSES[0],
        source={"table": RowFeed.describe(Table(training, None, [], rows, folder), encoder)},
        files=[labels, *(file for key in kept for file in signals[key])],
        notes=notes,
    )


def _name(experiment: int, user: int) -> str:
    return f"exp{experiment:02}_user{user:02}"


def _experiments(folder: Path) -> set[tuple[int, int]]:
    matches = (_SIGNAL.fullmatch(path.name) for path in listing(folder, ".txt"))
    return {(int(match[1]), int(match[2])) for match in matches if match}


def _read_signals(acc: Path, gyro: Path) -> pd.DataFrame:
    first, second = _read_numbers(acc, 3), _read_numbers(gyro, 3)
    if len(first) != len(second):
        raise UsageError(f"{acc} has {len(first):,} frames, and {gyro} {len(second):,}")
    return pd.DataFrame(np.hstack([first, second]), columns=_COLUMNS)


def _read_intervals(path: Path) -> np.ndarray:
    """Rows of experiment, user, activity, first frame and last frame, which count from 1."""
    rows = _read_numbers(path, 5)
    *_, activity, first, last = rows.T
    sound = (rows == rows.round()).all(axis=1) & (rows >= 1).all(axis=1) & (rows < 2**31).all(1)
    sound &= (activity < len(CLASSES)) & (first <= last)
    if not sound.all():
        raise UsageError(
            f"{path} has the row '{' '.join(f'{n:g}' for n in rows[sound.argmin()])}': expected "
            f"experiment, user, activity from 1 to {len(CLASSES) - 1}, first frame and last frame"
        )
    return rows.astype(int)


def _truth(intervals: np.ndarray, frames: int, labels: Path, signal: Path) -> np.ndarray:
    truth = np.zeros((frames, len(CLASSES)), bool)
    for activity, first, last in intervals:
        if last > frames:
            raise UsageError(f"{labels} labels frame {last:,}, and {signal} has {frames:,}")
        truth[first - 1 : last, activity] = True
    truth[:, 0] = ~truth.any(axis=1)
    return truth


def _read_numbers(path: Path, width: int) -> np.ndarray:
    if not path.is_file():
        raise UsageError(f"{path} is missing")
    text = decode_file(path).rstrip("\x1a")
    if not text.strip():
        raise UsageError(f"{path} is empty")
    try:
        rows = np.loadtxt(io.StringIO(text, newline=None), ndmin=2, comments=None)
        if rows.shape[1] == width:
            return rows
    except ValueError:
        pass
    lines = enumerate(text.splitlines(), 1)
    number, line = next(((n, line) for n, line in lines if _is_amiss(line, width)), (1, text))
    raise UsageError(
        f"{path}, line {number}: expected {width} numbers with spaces between, got {line[:60]!r}"
    )


def _is_amiss(line: str, width: int) -> bool:
    try:
        return len([float(word) for word in line.split()]) not in (0, width)
    except ValueError:
        return True
