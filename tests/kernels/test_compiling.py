"""What compiling does to a new process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import co_nystrom

PROGRAM = """
import sys
import co_nystrom
import torch

assert co_nystrom.__file__.startswith(sys.argv[1])
torch.set_num_threads(3)
module, x = co_nystrom.CoPositionalEncoding(4, 3).eval(), torch.randn(1, 4)
assert torch.allclose(module.forward_step(x), module(x[..., None])[..., 0])
assert module.last_path == "kernel"
assert torch.get_num_threads() == 3
"""


def install(folder):
    source, target = Path(co_nystrom.__file__).parent, folder / "co_nystrom"
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
    return target / "kernels"


def cache_log(folder):
    """Take a step with a home that nobody can write to, not even root: it lies inside a file."""
    (folder / "file").touch()
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    settings = {"HOME": str(folder / "file" / "home"), "NUMBA_DEBUG_CACHE": "1"}
    command = [sys.executable, "-c", PROGRAM, str(folder)]
    done = subprocess.run(command, cwd=folder, env=inherited | settings, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_the_kernel_runs_where_nothing_can_be_cached(tmp_path):
    (install(tmp_path) / "__pycache__").touch()
    assert "saved" not in cache_log(tmp_path)


@pytest.mark.long
def test_a_compile_is_kept_until_a_file_that_it_draws_on_changes(tmp_path):
    kernels = install(tmp_path)
    assert "data saved" in cache_log(tmp_path)
    again = cache_log(tmp_path)
    assert "data loaded" in again
    assert "saved" not in again
    with (kernels / "simd.py").open("a") as file:
        file.write("# Changed.\n")
    assert "data saved" in cache_log(tmp_path)
