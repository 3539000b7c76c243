"""State that moves between plain and frozen models."""

import continual as co
import pytest
import torch

from co_nystrom.deploy import freeze, load_state, reset_streams, restore, save_state, snapshot
from onnx_checks import require_same
from stream_graphs import GRAPHS, build, run, same_answers, same_state, tokens
from zoo import C, nystrom, window


@pytest.mark.parametrize("name", GRAPHS)
def test_streams_move_to_a_frozen_model_and_back(name, tmp_path):
    model, steps, path = build(name), tokens(name, 40), tmp_path / "feed.state"
    sides, answers = (freeze(model, 3, step_shape=steps.shape[2:]), model), []
    for turn, piece in enumerate(steps.split([0, 1, 2, 3, 7, 14, 13])):
        answers += run(sides[turn % 2], piece)
        save_state(sides[turn % 2], path)
        load_state(sides[1 - turn % 2], path)
    require_same(answers, run(build(name), steps), name)


def test_a_frozen_part_has_the_keys_and_the_digest_of_a_plain_one(tmp_path):
    inner = co.Sequential(window(), co.Delay(1))
    last, steps = nystrom(), torch.randn(20, 2, C)
    plain, mixed = co.Sequential(inner, last).eval(), co.Sequential(freeze(inner, 2), last)
    run(plain, steps[:9])
    save_state(plain, tmp_path / "feed.state")
    state, expected = snapshot(plain), run(plain, steps[9:])
    load_state(mixed, tmp_path / "feed.state")
    assert same_state(snapshot(mixed), state)
    require_same(run(mixed, steps[9:]), expected, "the mixed model")


def test_single_streams_of_a_frozen_model():
    model, steps = build("ours"), tokens("ours", 20)
    frozen = freeze(model, 3)
    run(model, steps[:9])
    restore(frozen, snapshot(model, stream=1), stream=1)
    moved = [y[1] for y in run(frozen, steps[9:])]
    require_same(moved, [y[1] for y in run(model, steps[9:])], "the moved stream")
    reset_streams(frozen, [False, True, False])
    restarted = [y[1] for y in run(frozen, steps)]
    assert same_answers(restarted, [y[1] for y in run(freeze(model, 3), steps)])


def test_a_frozen_model_refuses_another_number_of_streams():
    model = window()
    frozen = freeze(model, 2)
    run(frozen, torch.randn(3, 2, C))
    run(model, torch.randn(3, 5, C))
    before = snapshot(frozen)
    with pytest.raises(ValueError, match=r"2 streams, as the model was frozen for, .* has 5"):
        restore(frozen, snapshot(model))
    assert same_state(snapshot(frozen), before)


def test_a_state_that_the_kernels_refuse_changes_nothing():
    model, steps = co.Sequential(co.Delay(2), window()).eval(), torch.randn(12, 2, C)
    frozen = freeze(model, 2)
    run(frozen, steps[:5])
    state = snapshot(frozen)
    with pytest.raises(ValueError, match=r"(?i)expected"):
        restore(frozen, {**state, "0.state.0": torch.zeros(2, 2, C + 1)})
    assert same_state(snapshot(frozen), state)
    require_same(run(frozen, steps[5:]), run(model, steps)[5:], "the frozen model")
    assert snapshot(frozen)["1.state.0"].tolist() == [10, 10]
