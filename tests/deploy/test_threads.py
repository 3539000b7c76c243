"""Calls on one model take turns. With one token throughout, their order makes no difference."""

import copy
from concurrent.futures import ThreadPoolExecutor, wait

import continual as co
import pytest
import torch

from co_nystrom import freeze, load_state, reset_streams, save_state, snapshot
from co_nystrom.conversion.adapter import Adapter, Convention
from co_nystrom.modules.turns import lock_of
from co_nystrom.testing.compare import require_close
from zoo import C, nystrom, window

MODELS = {
    "module": nystrom,
    "container": lambda: co.Sequential(nystrom(), co.Residual(window()), nystrom("fixed")).eval(),
    "adapter": lambda: Adapter(nystrom(), Convention()),
    "frozen": lambda: freeze(MODELS["container"](), 2),
}


def together(*jobs):
    with ThreadPoolExecutor(len(jobs)) as threads:
        return [future.result() for future in [threads.submit(job) for job in jobs]]


def stepper(model, x, steps=200):
    return lambda: torch.stack([model.forward_step(x) for _ in range(steps)])


def positions(state):
    return {count for key, x in state.items() if key.endswith("state.0") for count in x.tolist()}


@pytest.mark.parametrize("name", MODELS)
def test_two_threads_lose_no_step(name):
    model, x = MODELS[name](), torch.randn(2, C)
    alone = stepper(copy.deepcopy(model), x, 401)()
    assert all(y.isfinite().all() for y in together(stepper(model, x), stepper(model, x)))
    assert positions(snapshot(model)) == {400}
    require_close(model.forward_step(x), alone[-1], "the next step")


@pytest.mark.parametrize("name", MODELS)
def test_a_file_holds_the_state_between_two_steps(name, tmp_path):
    model, x = MODELS[name](), torch.randn(2, C)
    model.forward_step(x)
    reader, paths = copy.deepcopy(model), [tmp_path / f"{i}.state" for i in range(10)]
    together(stepper(model, x, 600), lambda: [save_state(model, path) for path in paths])
    for path in paths:
        load_state(reader, path)
        assert len(positions(snapshot(reader))) == 1


@pytest.mark.parametrize("name", MODELS)
def test_streams_are_restarted_between_steps(name):
    model, x = MODELS[name](), torch.randn(2, C)
    alone = stepper(copy.deepcopy(model), x, 600)()
    outputs, _ = together(
        stepper(model, x, 600), lambda: [reset_streams(model, [True, False]) for _ in range(10)]
    )
    assert outputs.isfinite().all()
    require_close(outputs[:, 1], alone[:, 1], "the stream that was left alone")


def test_a_snapshot_from_within_a_step_is_refused():
    """A signal handler can run there, between two layers."""
    model = MODELS["container"]()
    model[0].register_forward_hook(lambda *_: snapshot(model) and None)
    with pytest.raises(RuntimeError, match="between two steps"):
        model.forward_step(torch.randn(2, C))


@pytest.mark.parametrize("call", [copy.deepcopy, lambda model: model(torch.randn(2, C, 3))])
def test_a_copy_and_a_clip_wait_for_a_step_to_end(call):
    model = MODELS["container"]()
    with ThreadPoolExecutor(1) as other:
        with lock_of(model):
            waiting = other.submit(call, model)
            assert not wait([waiting], timeout=0.2).done
        waiting.result()
