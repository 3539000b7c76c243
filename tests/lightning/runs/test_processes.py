"""`--devices 2` and `--nodes 2`."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch
from rich.console import Console

from co_nystrom_lightning.cli import main
from co_nystrom_lightning.runs.pipeline import Pipeline
from co_nystrom_lightning.tasks.base import Batch
from co_nystrom_lightning.training import TaskData, landmarks

KILLED_IN_THE_LAST_PHASE = """
import os, signal, sys
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.training import Learner

def training_step(learner, *arguments, step=Learner.training_step):
    if (learner.trainer.checkpoint_callback.path.stem, learner.global_step) == ("trainable", 5):
        os.kill(os.getpid(), signal.SIGKILL)
    return step(learner, *arguments)

Learner.training_step = training_step
main(sys.argv[1:])
"""


def both_batches(data, length):
    """What two processes draw for each update, as one batch."""
    first = data.first_batch + data.trainer.global_step
    for update in range(first, first + length):
        batches = []
        for rank in (0, 1):
            rng = np.random.default_rng([data.config.seed, update, rank])
            rng.integers(2**63)
            batches.append(data.task.training_batch(rng))
        yield Batch(*map(torch.cat, zip(*batches, strict=True)))


@pytest.mark.long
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
    variables, children = dict(os.environ), psutil.Process().children()
    assert main(["run", str(out)]) == 0
    assert "Resuming trainable from update 4" in capsys.readouterr().out
    assert (dict(os.environ), psutil.Process().children()) == (variables, children)

    def first_ranks(*arguments, batches=landmarks._first_batches):
        return [Batch(x[: len(x) // 2], y) for x, y in batches(*arguments)]

    monkeypatch.setattr(TaskData, "_draws", both_batches)
    monkeypatch.setattr(landmarks, "_first_batches", first_ranks)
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
    assert "torchrun or srun" in refused("fit", copied, "--nodes", 2, "--overwrite")


def test_a_launcher_and_the_flags_must_agree(copied, refused, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "x", "WORLD_SIZE": "2", "RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    assert "world size (2)" in refused("run", copied)


def under_torchrun(node, port):
    place = [f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1", *place], {}


def under_srun(node, port):
    slurm = {"NTASKS": 2, "NTASKS_PER_NODE": 1, "NNODES": 2, "LOCALID": 0, "JOB_NAME": "train"}
    slurm |= {"PROCID": node, "NODEID": node, "STEP_ID": 0}
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "ENVIRONMENT": "BATCH"}
    return [], place | {f"SLURM_{name}": str(value) for name, value in slurm.items()}


@pytest.mark.long
@pytest.mark.parametrize("launcher", [under_torchrun, under_srun])
def test_two_nodes_train_as_two_devices_and_only_the_first_writes(
    launcher, finished, tiny_flags, tmp_path, monkeypatch
):
    # Both get as many threads, since Adam magnifies the rounding of a gradient that is zero.
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    command = ["run", "forecast", f"--data={finished.data}", *tiny_flags, "--trainable-landmarks"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    nodes = []
    for node in (0, 1):
        (folder := tmp_path / str(node)).mkdir()
        words, variables = launcher(node, port)
        words += ["-m", "co_nystrom_lightning.cli", *command, "--nodes=2", "--out=run"]
        env = os.environ | variables
        nodes.append(subprocess.Popen([sys.executable, *words], cwd=folder, env=env))
    try:
        assert [node.wait(600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    assert not list((tmp_path / "1").iterdir())
    assert main([*command, "--devices=2", f"--out={tmp_path / 'devices'}"]) == 0
    ours, expected = (
        torch.load(tmp_path / run / "checkpoints" / "trainable.ckpt")["state_dict"]
        for run in ("0/run", "devices")
    )
    torch.testing.assert_close(ours, expected)
