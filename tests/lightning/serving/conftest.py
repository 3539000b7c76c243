"""A run in whose answers every layer shows."""

import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load, save_file


@pytest.fixture(scope="module")
def served(finished, tmp_path_factory):
    """So short a run may keep the zeros that its last layer starts with, which hide the encoder."""
    out = shutil.copytree(finished.out / "model", tmp_path_factory.mktemp("served") / "model")
    generator = torch.Generator().manual_seed(0)
    for path in sorted(out.glob("*.safetensors")):
        weights = load(path.read_bytes())
        for _, weight in sorted(weights.items()):
            if weight.ndim > 1 and not weight.any():
                weight.normal_(0, 0.1, generator=generator)
        save_file(weights, path, {"format_version": "1"})
    return SimpleNamespace(data=finished.data, out=out)
