from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from co_nystrom_lightning.cli import main

RATE = 4000
TINY = {
    "window": 8,
    "landmarks": 2,
    "width": 16,
    "heads": 2,
    "layers": 1,
    "feedforward": 16,
    "mels": 12,
    "steps": 70,
    "finetune_steps": 20,
    "validate_every": 70,
    "batch_size": 16,
    "learning_rate": 0.02,
}
SWEEPS = {"fall": (1400, 300), "rise": (300, 1400), "steady": (800, 800)}


def _sweep(label, rng, rate=RATE):
    """A rise and a fall have one spectrum: only the order of their frames tells them apart."""
    hertz = np.linspace(*SWEEPS[label], int(rate * rng.uniform(0.1, 0.25))) * rng.uniform(0.9, 1.1)
    tone = np.sin(2 * np.pi * hertz.cumsum() / rate)
    return rng.uniform(0.1, 0.8) * (tone + rng.normal(0, 0.02, len(tone)))


@pytest.fixture
def sweep():
    return _sweep


@pytest.fixture(scope="session")
def sweeps(tmp_path_factory):
    """Class folders in mixed formats, with one file that is no audio."""
    root, rng = tmp_path_factory.mktemp("sweeps"), np.random.default_rng(0)
    for label in SWEEPS:
        (root / label).mkdir()
        for i in range(36):
            soundfile.write(root / label / f"{i}.wav", _sweep(label, rng), RATE)
        for i in range(4):
            stereo = np.stack([_sweep(label, rng, 11025)] * 2, 1)
            soundfile.write(root / label / f"{i}.flac", stereo, 11025, "PCM_24")
    (root / "rise" / "broken.wav").write_text("no audio")
    return root


@pytest.fixture(scope="session")
def tiny_run(sweeps):
    """The arguments of a tiny run, after the command."""

    def tiny_run(out, **keys):
        keys = TINY | {"data": sweeps, "out": out} | keys
        return ["audio", *(f"--{key}={value}" for key, value in keys.items())]

    return tiny_run


@pytest.fixture(scope="session")
def trained(sweeps, tiny_run, tmp_path_factory):
    """A whole run. Tests must leave it as it is."""
    out = tmp_path_factory.mktemp("trained") / "run"
    assert main(["run", *tiny_run(out)]) == 0
    return SimpleNamespace(data=sweeps, out=out)
