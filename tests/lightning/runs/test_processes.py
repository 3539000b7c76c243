"""`--devices 2`."""

import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from rich.console import Console

from co_nystrom_lightning.cli import main
from co_nystrom_lightning.runs.pipeline import Pipeline
from co_nystrom_lightning.tasks.base import Batch
from co_nystrom_lightning.training import learner

KILLED_IN_THE_LAST_PHASE = """
import os, signal, sys
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.training import Learner

def training_step(learner, *arguments, step=Learner.training_step):
    if (learner.phase.name, learner.global_step) == ("trainable", 5):
        os.kill(os.getpid(), signal.SIGKILL)
    return step(learner, *arguments)

Learner.training_step = training_step
main(sys.argv[1:])
"""


def both_batches(draws):
    """What two processes draw for each update, as one batch."""
    owner = draws.learner
    for _ in range(len(draws)):
        update, batches = owner.phase.first_update + owner.global_step, []
        for rank in (0, 1):
            rng = np.random.default_rng([owner.config.seed, update, rank])
            rng.integers(2**63)
            batches.append(owner.task.training_batch(rng))
        yield Batch(*map(torch.cat, zip(*batches, strict=True)))


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_two_processes_killed_and_resumed_train_as_one_on_both_batches(
    configure, frame, monkeypatch, capsys
):
    """The second's gradients would differ, were its landmarks or their trainability other."""
    # With no gap, and no horizon that leaves the split, all batches have as many terms.
    keys = {"horizon": 1, "dropout": 0, "finetune_steps": 8, "trainable_landmarks": True}
    config = configure(frame.asfreq("h").ffill(), devices=2, **keys)
    Pipeline(config, Console(quiet=True)).close()
    out = config.out_path
    # Its output ends only when the second process, which shares the pipes, has gone too.
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_IN_THE_LAST_PHASE, "run", str(out)],
        capture_output=True,
        text=True,
    )
    assert killed.returncode == -signal.SIGKILL
    assert all(line.endswith("...") for line in killed.stderr.splitlines())
    assert main(["run", str(out)]) == 0
    assert "Resuming trainable from update 4" in capsys.readouterr().out
    assert not multiprocessing.active_children()

    monkeypatch.setattr(learner._Draws, "__iter__", both_batches)
    alone = replace(config, devices=1, out=f"{out}-alone")
    with closing(Pipeline(alone, Console(quiet=True))) as pipeline:
        pipeline.fit()
        pipeline.fix_landmarks()
    for phase in ("base", "continual", "fixed", "trainable"):
        ours, expected = (
            torch.load(folder / "checkpoints" / f"{phase}.ckpt")["state_dict"]
            for folder in (out, alone.out_path)
        )
        # A key's bias has no gradient but rounding, which Adam scales up to whole steps.
        keys = [key for key in expected if not key.endswith(("in_proj_bias", "key_landmarks"))]
        torch.testing.assert_close(
            {key: ours[key] for key in keys},
            {key: expected[key] for key in keys},
            atol=1e-3,
            rtol=0,
        )


def test_the_number_of_processes_is_part_of_a_run(copied, refused):
    assert "--devices was 1, now 2" in refused("run", copied, "--devices", 2)
    assert "at least 1" in refused("run", copied, "--devices", 0)
