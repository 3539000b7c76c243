import copy
import pickle
import subprocess
import sys
import threading

import continual as co
import pytest
import torch

import co_nystrom.testing
from co_nystrom import CoCausalConv, CoNystromAttention
from co_nystrom.testing import ConformanceError, check_module
from co_nystrom.testing.compare import identical
from user_modules import RunningMean, Smoother
from zoo import RETRO, C, nystrom


def test_public_names():
    assert co_nystrom.testing.__all__ == [
        "ConformanceError",
        "check_module",
        "define",
        "definition",
    ]


def test_the_kit_needs_no_test_library():
    code = "import sys, co_nystrom.testing; print({'pytest', 'hypothesis'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("cls", "shape"), [(Smoother, (3,)), (RunningMean, (1, 3))])
def test_a_users_module_passes(cls, shape):
    check_module(cls(), shape)


def test_a_stateless_module_with_spatial_dimensions_passes():
    def squash(clip):
        gap = ~clip.isfinite().all(1, keepdim=True)
        return clip.tanh().masked_fill(gap, torch.nan)

    class Squash(co.Lambda):
        def forward_steps(self, clip, pad_end=False, update_state=True):
            return self.forward(clip) if clip.shape[2] else None

    check_module(Squash(squash, takes_time=True), (2, 3, 4, 5), age=64)


def test_a_host_layer_fails_the_rules_that_it_does_not_keep():
    with pytest.raises(ConformanceError) as caught:
        check_module(co.Conv1d(3, 3, 3), (2, 3), age=64)
    assert {"timing", "missing_samples", "bad_input"} <= caught.value.failures.keys()
    assert not {"call_modes", "nothing_lingers"} & caught.value.failures.keys()


def test_the_module_and_the_random_state_are_untouched():
    module = nystrom(dropout=0.5).train()
    module.forward_steps(torch.randn(5, C, 9))
    weights, state = copy.deepcopy(module.state_dict()), module.get_state()
    random_state = torch.get_rng_state()

    with torch.inference_mode():
        check_module(module, (2, C), age=32)

    assert torch.equal(torch.get_rng_state(), random_state)
    assert module.training
    assert identical(list(module.get_state()), list(state))
    assert identical(list(module.state_dict().values()), list(weights.values()))
    assert all(parameter.grad is None for parameter in module.parameters())


def test_a_reference_finds_what_all_call_modes_get_wrong_together():
    def running_mean(module, clip):
        assert clip.dtype == module.gain.dtype == torch.float64
        return module.gain[:, None] * clip.cumsum(2) / torch.arange(1, clip.shape[2] + 1)

    check_module(RunningMean(), (2, 3), reference=running_mean, only="call_modes")
    with pytest.raises(ConformanceError, match="against the reference"):
        check_module(Smoother(), (2, 3), reference=running_mean, only="call_modes")


@pytest.mark.parametrize("wrap", [lambda module: module, co.Sequential], ids=["bare", "chained"])
def test_the_definition_is_found_by_type(wrap):
    class Negated(CoCausalConv):
        def forward(self, clip):
            return -super().forward(clip)

    with pytest.raises(ConformanceError, match=r"forward in torch\.float32 against the definition"):
        check_module(wrap(Negated(3, 3, 2)), (2, 3), only="call_modes")


def test_a_window_in_the_wrong_order_is_found():
    class NewestFirst(CoNystromAttention):
        def forward_step(self, x, update_state=True):
            y = super().forward_step(x, update_state)
            return None if y is None else y.flip(2)

    with pytest.raises(ConformanceError, match="forward_step in"):
        check_module(NewestFirst(C, 2, 4, 2, **RETRO), (2, C), only="call_modes")


def test_a_crash_is_a_failure_with_its_cause():
    with pytest.raises(ConformanceError, match=r"raised ValueError: .* 3 channels") as caught:
        check_module(Smoother(3), (2, 5), only=["timing", "state"])
    assert isinstance(caught.value.__cause__, ValueError)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_module_that_cannot_be_copied_is_reported():
    module = Smoother()
    module.lock = threading.Lock()
    with pytest.raises(ConformanceError, match="no_stale_cache: copying the module"):
        check_module(module, (2, 3))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"module": torch.nn.Linear(3, 3)}, TypeError, r"co\.CoModule.*Linear"),
        ({"step_shape": 3}, ValueError, "step_shape.*got 3"),
        ({"step_shape": (0, 3)}, ValueError, "step_shape"),
        ({"only": ["speed"]}, ValueError, "only.*call_modes.*speed"),
        ({"skip": "speed"}, ValueError, "skip.*call_modes.*speed"),
        ({"only": "state", "skip": "state"}, ValueError, "no rule"),
        ({"reference": torch.zeros(3)}, TypeError, "reference"),
        ({"age": 0}, ValueError, "age.*0"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        check_module(**{"module": Smoother(), "step_shape": (2, 3), **arguments})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_checks_run_on_the_modules_device():
    module = nystrom(dropout=0.1).cuda()
    random_state = torch.cuda.get_rng_state()
    check_module(module, (2, C))
    assert torch.equal(torch.cuda.get_rng_state(), random_state)


def test_a_container_with_torchs_own_layers_can_be_checked():
    model = co.Sequential(nystrom(), torch.nn.BatchNorm1d(C), torch.nn.GELU())
    check_module(model, (2, C), only=["call_modes", "independent_streams"])


def test_a_frozen_model_is_refused_with_the_reason():
    with pytest.raises(TypeError, match="the model that it was made from"):
        check_module(co_nystrom.freeze(nystrom(), 2), (2, C))
