"""Snapshots of whole graphs, and restoring them."""

import continual as co
import pytest
import torch
from torch import nn

from co_nystrom.deploy.state.snapshots import restore, snapshot
from co_nystrom.deploy.warm import warm_up
from co_nystrom.modules.native import Binding
from stream_graphs import GRAPHS, build, run, same_answers, same_state, tokens
from user_modules import Smoother
from zoo import C, encoder, nystrom, window


@pytest.mark.parametrize("cut", [0, 1, 4, 23])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_restored_model_goes_on_bit_for_bit(name, cut):
    steps, model, other = tokens(name, cut + 20), build(name), build(name)
    run(model, steps[:cut])
    state = snapshot(model)
    expected = run(model, steps[cut:])

    run(other, tokens(name, 9, streams=2))
    for _ in range(2):  # Neither model's steps reach into the snapshot.
        restore(other, state)
        assert same_state(snapshot(other), state)
        assert same_answers(run(other, steps[cut:]), expected)


def test_keys_are_paths_and_an_encoder_is_one_layer():
    model = co.Sequential(co.Residual(co.Conv1d(C, C, 3, padding=1)), encoder(window(), 1)).eval()
    ours = [f"1.state.{i}" for i in range(4)]
    assert list(snapshot(model)) == ["0.0.state.started", "0.1.state.started", *ours]
    run(model, torch.randn(2, 1, C))
    delay = ["0.0.state.started", "0.0.state.0", "0.0.state.1"]
    conv = ["0.1.state.started", "0.1.state.0", "0.1.state.1", "0.1.state.2"]
    assert list(snapshot(model)) == [*delay, *conv, *ours]
    assert list(snapshot(model[1])) == [f"state.{i}" for i in range(4)]


def test_a_clean_snapshot_leaves_room_for_any_number_of_streams():
    model = build("hosted")
    clean = snapshot(model)
    run(model, tokens("hosted", 20))
    restore(model, clean)
    steps = tokens("hosted", 20, streams=5)
    assert same_answers(run(model, steps), run(build("hosted"), steps))


def without(prefix):
    return lambda state: {k: v for k, v in state.items() if not k.startswith(prefix)}


def changed(key, change):
    return lambda state: {**state, key: change(state[key])}


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (without("11.state.0"), ValueError, r"'11.state.0' for layer '11' \(GRU\)"),
        (without("9."), ValueError, "'9.state.started'"),
        (lambda state: {**state, "12.state.0": torch.zeros(1)}, ValueError, "also got '12.state"),
        (changed("11.state.0", lambda x: x[..., 1:]), ValueError, r"be \(1, 3, 8\)"),
        (changed("11.state.0", lambda x: x[:, 1:]), ValueError, "one number of streams"),
        (changed("11.state.0", lambda x: x.long()), TypeError, "floats in '11.state.0'"),
        (changed("11.state.0", lambda x: x.tolist()), TypeError, "to be a tensor"),
        (changed("10.state.2", lambda x: x[:, :, 1:]), ValueError, "layer '10'"),
        (changed("10.state.2", lambda x: x * torch.nan), ValueError, "layer '10'.*finite"),
        (changed("9.state.1", lambda x: x + 9), ValueError, "from -4 to 1"),
        (changed("9.state.started", lambda x: x + 1), ValueError, "0 or 1"),
        (lambda state: list(state.values()), TypeError, "dict of tensors"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, error, message):
    model = build("hosted")
    run(model, tokens("hosted", 20))
    old = snapshot(model)
    run(model, tokens("hosted", 3))
    live = snapshot(model)
    with pytest.raises(error, match=message):
        restore(model, spoil(old))
    assert same_state(snapshot(model), live)


def test_a_state_follows_the_models_dtype():
    model, wide, steps = build("hosted"), build("hosted").double(), tokens("hosted", 30)
    run(model, steps[:20])
    restore(wide, snapshot(model))
    assert {x.dtype for x in snapshot(wide).values()} == {torch.int64, torch.float64}
    expected = [y if y is None else y.double() for y in run(model, steps[20:])]
    torch.testing.assert_close(run(wide, steps[20:].double()), expected, atol=1e-5, rtol=0)


def test_a_state_from_inference_mode_or_with_a_graph_is_plain():
    model, steps = build("hosted"), tokens("hosted", 24)
    for x in steps[:20]:
        model.forward_step(x)
    with torch.inference_mode():
        state = snapshot(model)
        restore(model, state)
    assert not any(x.requires_grad or x.is_inference() for x in state.values())
    assert any(y is not None for y in run(model, steps[20:]))


def test_a_graph_may_fold_an_axis_into_its_batch():
    def make():
        torch.manual_seed(0)
        return co.Sequential(window(), co.Reshape(-1, C // 2), co.GRU(C // 2, 3)).eval()

    model, other, steps = make(), make(), torch.randn(8, 3, C)
    run(model, steps[:4])
    restore(other, snapshot(model))
    assert same_answers(run(other, steps[4:]), run(model, steps[4:]))


def test_state_that_cannot_be_read_is_named():
    class Secretive(co.CoModule, nn.Module):
        _state_shape = 1

    class Odd(Smoother):
        def get_state(self):
            return {"count": 3}

    with pytest.raises(TypeError, match=r"layer '1' \(Secretive\)"):
        snapshot(co.Sequential(window(), Secretive()))
    with pytest.raises(TypeError, match=r"the model \(Odd\) to give a tuple of tensors"):
        snapshot(Odd())


@pytest.mark.parametrize("steps", [0, 5])
def test_warm_up_runs_each_kernel_and_changes_nothing(steps, monkeypatch):
    model = co.Sequential(window(), co.Delay(1), nystrom("fixed")).eval()
    run(model, torch.randn(steps, 2, C))
    model[2].train()
    before, calls, real = snapshot(model), [], Binding.steps
    monkeypatch.setattr(Binding, "steps", lambda *args: calls.append(len(args[1])) or real(*args))
    warm_up(model, num_streams=2)
    assert calls == [2, 2]
    assert same_state(snapshot(model), before)
    assert [layer.training for layer in model] == [False, False, True]
