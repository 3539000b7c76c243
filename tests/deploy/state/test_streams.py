"""Restarting and moving single streams."""

import continual as co
import pytest
import torch

from co_nystrom import convert
from co_nystrom.deploy.state.snapshots import reset_streams, restore, snapshot
from co_nystrom.testing.compare import require_close
from stream_graphs import GRAPHS, build, run, same_answers, same_state, tokens
from user_modules import Smoother
from zoo import RETRO, C, encoder, nystrom, window


def stream(answers, i):
    return torch.stack([y[i] for y in answers if y is not None])


def test_reset_streams_are_as_new_and_the_others_go_on():
    model, untouched, steps = build("ours"), build("ours"), tokens("ours", 30)
    run(model, steps[:11])
    reset_streams(model, torch.tensor([True, False, True]))
    answers = torch.stack(run(model, steps[11:]))
    assert torch.equal(answers[:, ::2], torch.stack(run(build("ours"), steps[11:]))[:, ::2])
    assert torch.equal(answers[:, 1], stream(run(untouched, steps)[11:], 1))


def test_resetting_a_clean_model_leaves_it_clean():
    model = build("ours")
    reset_streams(model, [True, False])
    assert same_state(snapshot(model), snapshot(build("ours")))


class Restartable(Smoother):
    def initial_state(self, num_streams):
        return self.initial(torch.zeros(num_streams, C))


def test_a_users_module_restarts_if_it_tells_its_initial_state():
    model, steps = Restartable(C).eval(), torch.randn(6, 2, C)
    run(model, steps[:5])
    reset_streams(model, [False, True])
    assert snapshot(model)["state.0"].tolist() == [5, 0]
    torch.testing.assert_close(model.forward_step(steps[5])[1], model.gain * steps[5, 1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: co.Conv1d(C, C, 2), r"layer '1' \(Conv1d\) shares one counter"),
        (lambda: co.Delay(1), r"layer '1' \(Delay\) shares one counter"),
        (lambda: co.RecyclingPositionalEncoding(C, 4), "RecyclingPositionalEncoding"),
        (lambda: Smoother(C), r"layer '1' \(Smoother\): it needs a method `initial_state"),
        (
            lambda: co.Sequential(encoder(nystrom(**RETRO)), co.GRU(C, C)),
            r"layer '1.1' \(GRU\) does not pause",
        ),
    ],
)
def test_a_layer_that_cannot_restart_one_stream_is_named(make, message):
    model = co.Sequential(window(), make()).eval()
    run(model, torch.randn(9, 2, C))
    before = snapshot(model)
    with pytest.raises(ValueError, match=message):
        reset_streams(model, [True, False])
    assert same_state(snapshot(model), before)


def test_stateless_host_layers_do_not_stand_in_the_way():
    model = co.Sequential(co.Conv1d(C, C, 1), co.Residual(window())).eval()
    run(model, torch.randn(3, 2, C))
    reset_streams(model, [True, False])
    assert snapshot(model)["1.1.state.0"].tolist() == [0, 3]


def test_a_converted_layer_has_just_the_state_of_the_module_inside():
    attention = co.SingleOutputMultiheadAttention(C, 2, sequence_len=7)
    model = convert(co.Sequential(attention), window()).eval()
    run(model, torch.randn(3, 2, C))
    reset_streams(model, [True, False])
    assert list(snapshot(model)) == [f"0.module.state.{i}" for i in range(4)]
    assert snapshot(model)["0.module.state.0"].tolist() == [0, 3]


@pytest.mark.parametrize("name", GRAPHS)
def test_a_stream_goes_on_alone_or_in_a_batch_of_its_own_age(name):
    model, alone, other, untouched = (build(name) for _ in range(4))
    steps, others = tokens(name, 34), tokens(name, 34, streams=2)
    run(model, steps[:22])
    run(other, others[:22])
    one = snapshot(model, stream=2)
    restore(alone, one)
    restore(other, one, stream=0)

    expected = stream(run(model, steps[22:]), 2)
    require_close(stream(run(alone, steps[22:, 2:]), 0), expected, "alone")
    others[22:, 0] = steps[22:, 2]
    answers = run(other, others[22:])
    require_close(stream(answers, 0), expected, "moved")
    assert torch.equal(stream(answers, 1), stream(run(untouched, others)[22:], 1))


@pytest.mark.parametrize("age", [0, 4])
def test_a_stream_joins_a_batch_of_another_age(age):
    model, other, untouched = (build("ours") for _ in range(3))
    steps, others = tokens("ours", 20), tokens("ours", age + 9)
    run(model, steps[:11])
    run(other, others[:age])
    restore(other, snapshot(model, stream=0), stream=1, num_streams=3)
    others[age:, 1] = steps[11:, 0]
    answers = run(other, others[age:])
    assert torch.equal(stream(answers, 1), stream(run(model, steps[11:]), 0))
    assert torch.equal(stream(answers, 2), stream(run(untouched, others)[age:], 2))


def test_a_clean_stream_restarts_the_one_that_it_replaces():
    model, reset, steps = build("ours"), build("ours"), tokens("ours", 5)
    run(model, steps)
    run(reset, steps)
    restore(model, snapshot(build("ours"), stream=0), stream=1)
    reset_streams(reset, [False, True, False])
    assert same_state(snapshot(model), snapshot(reset))


def test_a_shared_counter_moves_only_into_a_batch_of_one():
    model, other, steps = build("hosted"), build("hosted"), tokens("hosted", 30, streams=1)
    run(model, steps[:20])
    one = snapshot(model, stream=0)
    with pytest.raises(ValueError, match="shares one counter"):
        restore(other, one, stream=1, num_streams=2)
    run(other, tokens("hosted", 21))
    before = snapshot(other)
    with pytest.raises(ValueError, match=r"layer '0' \(RecyclingPositionalEncoding\) shares"):
        restore(other, one, stream=1)
    assert same_state(snapshot(other), before)

    other = build("hosted")
    run(other, steps[:3])
    restore(other, one, stream=0)
    assert same_answers(run(other, steps[20:]), run(model, steps[20:]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: snapshot(m, stream=3), ValueError, "below 3"),
        (lambda m: snapshot(m, stream=-1), ValueError, "at least 0"),
        (lambda m: snapshot(m, stream=True), TypeError, "integer"),
        (lambda m: snapshot(m.state_dict()), TypeError, "to be a module"),
        (lambda m: restore(m, snapshot(m, 0), stream=3), ValueError, "below 3"),
        (lambda m: restore(m, snapshot(m), stream=0), ValueError, "state of one stream"),
        (lambda m: restore(m, snapshot(m, 0), 0, num_streams=4), ValueError, "to be 3"),
        (lambda m: restore(m, snapshot(m), num_streams=3), ValueError, "only with `stream`"),
        (lambda m: restore(window(), snapshot(m, 0), stream=1), ValueError, "is clean"),
        (lambda m: reset_streams(m, [True]), ValueError, r"shape \(3,\)"),
        (lambda m: reset_streams(m, [0, 1, 2]), TypeError, "booleans"),
    ],
)
def test_bad_arguments(call, error, message):
    model = window()
    run(model, torch.randn(2, 3, C))
    with pytest.raises(error, match=message):
        call(model)
    assert snapshot(model)["state.0"].tolist() == [2, 2, 2]
