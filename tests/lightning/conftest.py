import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from co_nystrom_lightning.cli import main
from co_nystrom_lightning.tasks.forecast.config import ForecastConfig

TINY = {
    "window": 8,
    "landmarks": 2,
    "horizon": 3,
    "width": 8,
    "heads": 2,
    "layers": 1,
    "feedforward": 16,
    "kernel_size": 3,
    "steps": 12,
    "finetune_steps": 4,
    "validate_every": 4,
    "batch_size": 4,
    "learning_rate": 0.03,
    "dropout": 0.1,
}


def _sensor_frame():
    """400 hours with a daily cycle, missing cells in every split, and absent rows."""
    rng = np.random.default_rng(0)
    index = pd.date_range("2024-05-06", periods=400, freq="h", name="time")
    daily = np.sin(2 * np.pi * np.arange(400) / 24)
    frame = pd.DataFrame(
        {
            "load": (1000 + 100 * daily + rng.normal(0, 5, 400)).round(2),
            "temp": (12 - 4 * daily + rng.normal(0, 1, 400)).round(1),
            "wind": rng.choice(["N", "S", "W"], 400),
        },
        index=index,
    )
    frame.iloc[[30, 31, 290, 333, 334], 0] = np.nan
    frame.iloc[[50, 340], 1:] = np.nan
    return frame.drop(index[[100, 101, 350, 351, 352]])


def _tiny_flags():
    return [f"--{key}={value}" for key, value in TINY.items()]


@pytest.fixture
def frame():
    return _sensor_frame()


@pytest.fixture
def tiny_flags():
    return _tiny_flags()


@pytest.fixture
def configure(tmp_path):
    """Save a frame, and give a tiny config for it."""

    def configure(frame, name="run", **keys):
        data = tmp_path / f"{name}.csv"
        frame.to_csv(data, index=frame.index.name is not None)
        return ForecastConfig(**TINY | {"data": str(data), "out": str(tmp_path / name)} | keys)

    return configure


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A whole run on the sensor table. Tests must leave it as it is."""
    folder = tmp_path_factory.mktemp("finished")
    data, out = folder / "sensor.csv", folder / "run"
    _sensor_frame().to_csv(data)
    assert main(["run", "forecast", f"--data={data}", f"--out={out}", *_tiny_flags()]) == 0
    return SimpleNamespace(data=data, out=out)


@pytest.fixture
def copied(finished, tmp_path):
    """A copy of the finished run, to change."""
    return shutil.copytree(finished.out, tmp_path / "copy")


@pytest.fixture
def refused(capsys):
    """Run a command that must fail with one line, and give that line."""

    def refused(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 2
        *progress, line = capsys.readouterr().err.splitlines()
        assert all(said.endswith(("...", "keeps a copy.")) for said in progress)
        assert line.startswith("error: ")
        return line

    return refused
