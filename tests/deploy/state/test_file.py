"""State files: resuming, refusing, and surviving a kill."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import continual as co
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from abc_zoo import abc
from co_nystrom import controls, freeze
from co_nystrom.deploy.state.caches import read_caches
from co_nystrom.deploy.state.file import StateFileError, load_state, save_state
from co_nystrom.deploy.state.snapshots import snapshot
from stream_graphs import (
    GRAPHS,
    PINNED_TOKENS,
    build,
    pinned,
    run,
    same_answers,
    same_state,
    tokens,
)
from zoo import C, nystrom, window

VERSION_1 = Path(__file__).parents[1] / "version_1"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "feed.state"


@pytest.mark.parametrize("cut", [0, 21])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_resumed_model_goes_on_bit_for_bit(name, cut, path):
    model, other, steps = build(name), build(name), tokens(name, cut + 20)
    run(model, steps[:cut])
    save_state(model, path, metadata={"rows": cut, "last": {"µ": 0.1}})
    assert load_state(other, str(path)) == {"rows": cut, "last": {"µ": 0.1}}
    assert same_answers(run(other, steps[cut:]), run(model, steps[cut:]))
    assert list(path.parent.iterdir()) == [path]


def test_a_frozen_model_keeps_its_running_sums_while_its_weights_stay(path):
    model = nystrom("fixed")
    frozen, other = freeze(model), freeze(model)
    frozen.forward_steps(torch.randn(1, C, 40))
    save_state(frozen, path)
    load_state(other, path)
    assert read_caches(other) == read_caches(frozen) != {}

    with torch.no_grad():
        model.key_landmarks += 1
    tuned, x = freeze(model), torch.randn(1, C)
    for each in (tuned, model):
        load_state(each, path, allow_changed_weights=True)
    torch.testing.assert_close(tuned.forward_step(x), model.forward_step(x))

    rewritten(caches="{}")(path)
    with pytest.raises(StateFileError, match="checksum"):
        load_state(other, path)


def test_a_version_1_file_still_loads():
    model, unbroken = pinned(), pinned()
    assert load_state(model, VERSION_1 / "pinned.state") == {"rows": 9}
    expected = run(unbroken, PINNED_TOKENS)[9:]
    torch.testing.assert_close(run(model, PINNED_TOKENS[9:]), expected, atol=1e-5, rtol=0)


def rewritten(**changes):
    def spoil(path):
        with safe_open(path, "pt") as file:
            header = {**file.metadata(), **changes}
        save_file({k: x.clone() for k, x in load_file(path).items()}, path, header)

    return spoil


def edited(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (edited(lambda data: b""), "cut short"),
        (edited(lambda data: data[:100]), "cut short"),
        (edited(lambda data: data[:-1]), "cut short"),
        (edited(lambda data: b"time,value\n1,2\n"), "not a state file"),
        (edited(lambda data: data[:-2] + bytes([data[-2] ^ 1]) + data[-1:]), "checksum"),
        (rewritten(metadata=json.dumps({"rows": 1})), "checksum"),
        (rewritten(format_version="2"), "format version 2, and this release reads up to 1"),
        (lambda path: save_file({"weight": torch.zeros(2)}, path), "`save_state` did not write"),
    ],
)
def test_a_bad_file_is_refused_by_name(spoil, message, path):
    model = pinned()
    run(model, PINNED_TOKENS[:9])
    save_state(model, path)
    spoil(path)
    run(model, PINNED_TOKENS[9:])
    live = snapshot(model)
    with pytest.raises(StateFileError, match=f"feed.state .*{message}"):
        load_state(model, path)
    assert same_state(snapshot(model), live)


def seeded(make):
    torch.manual_seed(0)
    return co.Sequential(make()).eval()


@pytest.mark.parametrize(
    ("saved", "other", "message"),
    [
        (window, nystrom, "layer '0' is CoWindowAttention there, and CoNystromAttention here"),
        (window, lambda: window(n=9), "layer '0' has sequence_len 7 there, and 9 here"),
        (nystrom, lambda: nystrom(pinv_iterations=2), "pinv_iterations 6 there, and 2 here"),
        (lambda: abc("random"), lambda: abc(controls.RandomControl(4)), "'0.control' has seed 3"),
        (nn.ReLU, nn.Tanh, "is ReLU there, and Tanh here"),
        (lambda: co.Conv1d(C, C, 3), lambda: co.Conv1d(C, C, 3, 2), r"stride \[1\] there"),
        (lambda: co.Linear(C, 2), lambda: co.Linear(C, 3), "out_features 2 there"),
    ],
)
def test_a_file_from_another_architecture_is_refused(saved, other, message, path):
    save_state(seeded(saved), path)
    with pytest.raises(StateFileError, match=f"feed.state is from another model: .*{message}"):
        load_state(seeded(other), path, allow_changed_weights=True)


def test_other_weights_are_refused_unless_allowed(path):
    model, tuned = pinned(), pinned()
    run(model, PINNED_TOKENS)
    save_state(model, path)
    load_state(pinned().double().train(), path)
    tuned[2].out_proj.bias.data[0] += 1e-6
    with pytest.raises(StateFileError, match=r"feed\.state .* the weights differ"):
        load_state(tuned, path)
    assert same_state(snapshot(tuned), snapshot(pinned()))
    load_state(tuned, path, allow_changed_weights=True)
    assert same_state(snapshot(tuned), snapshot(model))


def test_a_failed_save_leaves_the_old_file(path):
    model = pinned()
    save_state(model, path, metadata={"rows": 1})
    with pytest.raises(TypeError, match="that JSON can hold"):
        save_state(model, path, metadata={"rows": torch.ones(1)})
    assert load_state(model, path) == {"rows": 1}
    with pytest.raises(FileNotFoundError, match="absent"):
        load_state(model, path.with_name("absent"))


def test_a_save_keeps_a_link_and_the_files_mode(path):
    link = path.with_name("latest")
    save_state(pinned(), path)
    path.chmod(0o600)
    link.symlink_to(path)
    save_state(pinned(), link, metadata={"rows": 2})
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert load_state(pinned(), path) == {"rows": 2}


# It saves one stream, and then stops in the middle of a second save, to be killed there.
WRITER = """
import os, signal, sys, torch
from co_nystrom.deploy.state.file import save_state
from stream_graphs import build, run

def stall(descriptor):
    os.ftruncate(descriptor, 1000)
    print("saving", flush=True)
    signal.pause()

model = build("ours")
run(model, torch.load(sys.argv[2]))
save_state(model, sys.argv[1], stream=2, metadata={"save": 1})
os.fsync = stall
save_state(model, sys.argv[1], metadata={"save": 2})
"""


def test_a_stream_from_a_process_that_was_killed_while_saving_resumes(path, tmp_path):
    model, other, steps = build("ours"), build("ours"), tokens("ours", 20)
    run(model, steps[:11])
    torch.save(steps[:11], tmp_path / "steps.pt")
    command = [sys.executable, "-c", WRITER, path, tmp_path / "steps.pt"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as writer:
        line = writer.stdout.readline()
        writer.kill()
    assert (line, writer.returncode) == (b"saving\n", -signal.SIGKILL)
    assert len(list(tmp_path.glob(".feed.state.*"))) == 1

    assert load_state(other, path, stream=2, num_streams=3) == {"save": 1}
    assert torch.equal(*(torch.stack(run(m, steps[11:]))[:, 2] for m in (other, model)))
    save_state(other, path)
    assert not list(tmp_path.glob(".feed.state.*"))
