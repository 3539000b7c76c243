import csv
from random import Random
from types import SimpleNamespace

import pytest

from co_nystrom_lightning.cli import main

TINY = ["--width=16", "--layers=1", "--feedforward=16", "--window=32"]
TINY += ["--steps=40", "--validate-every=20", "--learning-rate=0.02"]


def _notes(count=120):
    """Texts of many lengths, with commas, quotes and line breaks. One word gives the label."""
    random = Random(0)
    filler = ["the", "pump,", "was", '"checked"', "today\n", "café;", "again"]
    rows = []
    for number in range(count):
        label, word = [("fine", "quiet"), ("faulty", "rattles")][number % 2]
        words = [*random.choices(filler, k=random.randint(3, 14)), word]
        random.shuffle(words)
        rows.append((f"{number} {' '.join(words)}".strip(), label))
    return rows


def _write_table(path, rows, header=("text", "label"), delimiter=",", encoding="utf-8"):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *rows] if header else rows)
    return path


@pytest.fixture
def notes():
    return _notes()


@pytest.fixture
def write_table():
    return _write_table


@pytest.fixture
def tiny():
    return TINY


@pytest.fixture(scope="session")
def classifier(tmp_path_factory):
    """A whole run on a table. Tests must leave it as it is."""
    folder = tmp_path_factory.mktemp("text")
    data, out = _write_table(folder / "notes.csv", _notes()), folder / "run"
    assert main(["run", "text", f"--data={data}", f"--out={out}", "--landmarks=4", *TINY]) == 0
    return SimpleNamespace(data=data, out=out)
