from types import SimpleNamespace

import numpy as np
import pytest

from co_nystrom_lightning.cli import main

TINY = {
    "window": 2,
    "width": 32,
    "heads": 4,
    "layers": 1,
    "feedforward": 16,
    "steps": 160,
    "validate_every": 160,
    "batch_size": 16,
    "learning_rate": 0.02,
    "weight_decay": 0,
}
NAMES = ["ant", "bee", "cat", "dog"]


@pytest.fixture(scope="session")
def echoes(tmp_path_factory):
    """Lines such as `cat sees cat`. Only the first word is a surprise, at one of four.

    In the test stream a segment ends after the first word, so only a memory can know the last.
    """
    path = tmp_path_factory.mktemp("echoes") / "echoes.txt"
    names = np.random.default_rng(0).choice(NAMES, 3000)
    path.write_text("".join(f"{name} sees {name}\n" for name in names))
    return path


@pytest.fixture(scope="session")
def tiny_keys(echoes):
    return TINY | {"data": str(echoes)}


@pytest.fixture(scope="session")
def writer(tiny_keys, tmp_path_factory):
    """A whole run. Tests must leave it as it is."""
    out = tmp_path_factory.mktemp("writer") / "run"
    flags = [f"--{key}={value}" for key, value in tiny_keys.items()]
    assert main(["run", "language", f"--out={out}", *flags]) == 0
    return SimpleNamespace(out=out, flags=flags, names=NAMES)
