"""Signals, schedulers and disks that get in a run's way."""

import errno
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from numba import njit
from rich.console import Console

from co_nystrom_lightning import terminal
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.runs.pipeline import Pipeline
from co_nystrom_lightning.training import Learner
from co_nystrom_lightning.training.online import telling_of_compiling


@pytest.fixture
def fit(finished, tiny_flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = [f"--data={finished.data}", *tiny_flags, "--model=none", "--steps=8"]
    return ["fit", "forecast", *flags, "--finetune-steps=0", "--out=run"]


def stop(command, monkeypatch, update):
    """Sends SIGTERM as the validation after so many updates ends."""

    def on_validation_end(learner):
        if learner.global_step == update:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "on_validation_end", on_validation_end)
        with pytest.raises(SystemExit, match="143"):
            main(command)


def test_sigterm_at_the_end_of_a_validation(fit, monkeypatch, capsys):
    stop(fit, monkeypatch, 0)
    stop(fit, monkeypatch, 8)
    assert main(fit) == 0
    assert "Resuming base from update 4" in capsys.readouterr().out


def test_sigterm_that_becomes_another_error(fit, monkeypatch):
    def fail(pipeline):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            raise RuntimeError("Connection closed by peer")

    monkeypatch.setattr(Pipeline, "fit", fail)
    with pytest.raises(SystemExit, match="143"):
        main(fit)


ALL_RANKS = """
import os, signal, sys
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.training import Learner

def training_step(learner, *arguments, step=Learner.training_step):
    if learner.global_step == 5:
        os.killpg(0, signal.SIGTERM)
    return step(learner, *arguments)

Learner.training_step = training_step
main(sys.argv[1:])
"""


@pytest.mark.long
@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_sigterm_to_all_processes(fit, capsys):
    command = [sys.executable, "-c", ALL_RANKS, *fit, "--devices=2"]
    stopped = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert stopped.returncode == 143
    assert all(line.endswith("...") for line in stopped.stderr.splitlines()), stopped.stderr
    assert main([*fit, "--devices=2"]) == 0
    assert "Resuming base from update 4" in capsys.readouterr().out


@pytest.mark.skipif(os.name != "posix", reason="needs colons in names")
@pytest.mark.parametrize("out", ["httpd-load", "memory::s3:"])
def test_lightning_loads_no_other_checkpoint(out, fit, monkeypatch, capsys):
    monkeypatch.setenv("SLURM_NTASKS", "1")
    monkeypatch.setenv("SLURM_JOB_NAME", "train")
    monkeypatch.setattr(torch.hub, "load_state_dict_from_url", Mock(side_effect=AssertionError))
    Path("hpc_ckpt_1.ckpt").write_text("another job's")
    stop([*fit, f"--out={out}"], monkeypatch, 8)
    assert main([*fit, f"--out={out}"]) == 0
    assert "Resuming base from update 4" in capsys.readouterr().out


@pytest.mark.parametrize("code", [errno.EACCES, errno.ENOSPC])
def test_a_checkpoint_that_cannot_be_written(code, fit, monkeypatch, refused):
    stop(fit, monkeypatch, 8)
    path = Path("run/checkpoints/base.ckpt")
    good = path.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", Mock(side_effect=OSError(code, os.strerror(code))))
    line = refused(*fit)
    assert "base.ckpt'" in line
    assert os.strerror(code) in line
    assert [file.read_bytes() for file in path.parent.iterdir()] == [good]


def test_a_slow_stage_says_what_it_is(monkeypatch):
    said = threading.Event()
    monkeypatch.setattr(terminal, "_PATIENCE", 0)
    monkeypatch.setattr(terminal, "say", say := Mock(side_effect=lambda line: said.set()))
    with terminal.status(Console(force_terminal=False), "reading the data"):
        said.wait(60)
    say.assert_called_once_with("reading the data...")


def test_compiling_is_announced_once(capsys):
    with telling_of_compiling():
        double = njit(lambda x: 2 * x)
        assert (double(1), double(0.5)) == (2, 1)
    assert capsys.readouterr().err.count("compiling the kernels") == 1
