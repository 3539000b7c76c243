"""What `stream --state` and `export` of release 0.1.0 wrote goes on with the answers of then.

The files were made from the feeds below. Never write them again: add a folder beside them.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from co_nystrom import OnnxStream
from co_nystrom_lightning.cli import main

from .test_saved_models import leaves

VERSION_1 = Path(__file__).parents[1] / "version_1"
STREAMS = VERSION_1 / "streams"
SENSOR = (VERSION_1 / "sensor.csv").read_text().splitlines()
# Berlin's clocks skip 02:00 on 31 March.
SPRING = pd.date_range("2024-03-30", periods=36, freq="h", tz="Europe/Berlin")
BERLIN = ["time,load", *(f"{t:%F %T},{1000 + 13 * (i * 5 % 11)}" for i, t in enumerate(SPRING))]
HEIGHTS = [f"{100 + 3 * (i % 7)},lift" for i in range(18)]
SOUND = (8000 * np.sin(np.arange(5000) ** 1.3 / 40)).astype("<i2").tobytes()
STEPS = [json.dumps({"key": i % 4, "value": (3 + i) % 8, "ask": i // 2 % 4}) for i in range(14)]

# The model's folder, what it was fed before it saved its state, and what it was fed after that.
FEEDS = {
    # It stops at a missing cell, and is fed some rows again.
    "forecast": ("run", SENSOR[:32], SENSOR[:1] + SENSOR[28:38]),
    # It stops in the middle of a step of two hours.
    "stepped": ("streams/stepped", SENSOR[:24], SENSOR[:1] + SENSOR[24:29]),
    "berlin": ("streams/berlin", BERLIN[:32], BERLIN[:1] + BERLIN[25:]),
    "detect": ("models/detect", ["height,state", *HEIGHTS[:13]], ["height,state", *HEIGHTS[13:]]),
    # Some samples wait for the rest of their block.
    "audio": ("models/audio", SOUND[:7000], SOUND[7000:]),
    "language": ("models/language", ["a b c d e f g", "h i"], ["j", "a b c"]),
    "recall": ("models/recall", STEPS[:11], STEPS[11:]),
}
ONNX_ROWS = [
    [[1714953600.0 + 3600 * i, 1000 + 9 * i, np.nan if i == 9 else 12, i % 3]] for i in range(12)
]


def stream(folder, feed, state, monkeypatch, capsys):
    content = feed if isinstance(feed, bytes) else "".join(f"{line}\n" for line in feed).encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert main(["stream", str(VERSION_1 / folder), "--state", str(state)]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def known(name):
    return json.loads((STREAMS / "answers.json").read_text("utf-8"))[name]


@pytest.mark.parametrize("name", FEEDS)
def test_a_version_1_stream_resumes(name, tmp_path, monkeypatch, capsys):
    folder, _, after = FEEDS[name]
    state = shutil.copy(STREAMS / f"{name}.state", tmp_path)
    answers, expected = stream(folder, after, state, monkeypatch, capsys), known(name)
    if name == "berlin":  # That release answered on the winter's clock.
        expected = [answer["forecast"] for answer in expected]
        answers = [answer["forecast"] for answer in answers]
    assert len(answers) == len(expected) > 0
    answers, expected = leaves(answers), leaves(expected)
    for key, value in expected.items():
        close = pytest.approx(value, rel=1e-5, abs=1e-4) if isinstance(value, float) else value
        assert answers[key] == close, key


def test_a_version_1_export_gives_its_known_answer():
    exported = OnnxStream(STREAMS / "forecast.onnx")
    assert exported.metadata["output"]["targets"] == ["load", "temp"]
    answers = [exported.forward_step(np.array(row)) for row in ONNX_ROWS]
    np.testing.assert_allclose(answers[-1], known("onnx"), rtol=1e-5)
