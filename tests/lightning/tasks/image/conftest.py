from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from co_nystrom_lightning.cli import main

TINY = {
    "size": 12,
    "patch": 4,
    "width": 12,
    "heads": 2,
    "layers": 2,
    "feedforward": 16,
    "steps": 50,
    "validate_every": 50,
    "batch_size": 16,
    "learning_rate": 0.02,
}


def _stripes(label, rng):
    """Of any size and colour, so that only their direction tells the class."""
    height, width = rng.integers(20, 50, 2)
    wave = np.sin(np.linspace(0, 6 * np.pi, height if label == "across" else width))
    light = 128 + 100 * (wave[:, None, None] if label == "across" else wave[:, None])
    return (np.ones((height, width, 3)) * light * rng.uniform(0.7, 1, 3)).astype(np.uint8)


@pytest.fixture
def stripes():
    return _stripes


@pytest.fixture(scope="session")
def striped(tmp_path_factory):
    """Class folders in mixed formats, with one file that is no image."""
    root, rng = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    for label in ("across", "down"):
        (root / label).mkdir()
        for i, suffix in enumerate(["png", "JPG", "bmp", "tif"] * 15):
            Image.fromarray(_stripes(label, rng)).save(root / label / f"{i}.{suffix}")
    (root / "down" / "broken.png").write_text("no image")
    return root


@pytest.fixture(scope="session")
def tiny(striped):
    return TINY | {"data": str(striped)}


@pytest.fixture(scope="session")
def trained(striped, tiny, tmp_path_factory):
    """A whole run. Tests must leave it as it is."""
    out = tmp_path_factory.mktemp("trained") / "run"
    assert main(["run", "image", f"--out={out}", *(f"--{k}={v}" for k, v in tiny.items())]) == 0
    return SimpleNamespace(data=striped, out=out)
