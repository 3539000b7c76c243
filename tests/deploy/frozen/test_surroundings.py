"""A frozen model beside hooks, shared layers, other processes and torch's global modes."""

import multiprocessing
from contextlib import contextmanager

import continual as co
import pytest
import torch
from torch import nn

from co_nystrom import freeze
from onnx_checks import require_same
from stream_graphs import run
from zoo import C, nystrom, window


def frozen_alike(model, channels=C, **options):
    steps, frozen = torch.randn(16, 2, channels), freeze(model.eval(), 2, **options)
    require_same(run(frozen, steps), run(model, steps.clone()), "the frozen model")
    return frozen


def test_a_pickle_gets_no_tensor_that_the_kernels_point_into():
    """Sending a tensor to another process moves its memory, and frees the old."""
    frozen = freeze(co.Conv1d(C, C, 3))
    sent, live = frozen.__reduce__()[1][0], frozen._model
    addresses = [{x.data_ptr() for x in (*m.parameters(), *m.buffers())} for m in (sent, live)]
    assert addresses[0].isdisjoint(addresses[1])


@contextmanager
def default_float64():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def mixed():
    dilated = co.MaxPool1d(2, 1, dilation=2)
    difference = co.BroadcastReduce(window(), co.Identity(), reduce=lambda ys: ys[0] - ys[1])
    return co.Sequential(co.Conv1d(C, C, 2), co.GRU(C, C), dilated, difference).eval()


@pytest.mark.parametrize("make", [window, mixed])
@pytest.mark.parametrize("mode", [default_float64, lambda: torch.device("meta")])
def test_torchs_defaults_do_not_reach_the_kernels(make, mode):
    model, steps = make(), torch.randn(9, 2, C)
    with mode():
        frozen = freeze(model, 2)
    require_same(run(frozen, steps), run(model, steps), "the frozen model")


@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: co.call_mode("forward_steps")])
def test_the_callers_mode_does_not_reach_the_layers_in_torch(mode):
    model, clip = mixed(), torch.randn(2, C, 12)
    frozen = freeze(model, 2)
    with mode():
        first = frozen.forward_steps(clip[:, :, :8])
    both = torch.cat([first, frozen.forward_steps(clip[:, :, 8:])], 2)
    torch.testing.assert_close(both, model.forward_steps(clip))


def test_a_second_padded_end_sees_the_steps_since_the_first():
    model = co.Sequential(nystrom("fixed"), co.Conv1d(C, C, 3, padding=1)).eval()
    frozen = freeze(model, 2)
    for pad_end, clip in zip([True, False, True], torch.randn(3, 2, C, 4), strict=True):
        ours, theirs = (each.forward_steps(clip, pad_end=pad_end) for each in (frozen, model))
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("make", [lambda: nystrom("fixed"), lambda: co.Conv1d(C, C, 3, padding=2)])
def test_a_layer_that_torch_steps_in_one_place_is_not_native_in_another(make):
    shared = make()
    frozen = frozen_alike(co.Sequential(shared, window(), co.Conditional(lambda *_: True, shared)))
    assert [name[0] for name in frozen.torch_layers] == ["0", "2"]


def test_one_layer_in_torch_at_two_widths():
    shared = nn.Softsign()
    frozen_alike(co.Sequential(co.Linear(C, 4), shared, co.Linear(4, 6), shared))


@pytest.mark.parametrize("around", [co.Sequential, co.Residual, lambda layer: layer])
def test_hooks_run_as_they_do_in_forward(around):
    layer = co.Linear(C, C, channel_dim=1)
    layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    model, clip = around(layer), torch.randn(2, C, 5)
    frozen = freeze(model, 2)
    torch.testing.assert_close(frozen.forward_steps(clip), model(clip))
    assert "it has hooks" in repr(frozen)


def test_an_activation_that_changes_a_residual_in_place():
    relu, linear = nn.ReLU(inplace=True), co.Linear(C, C)
    assert "in place" in repr(frozen_alike(co.Residual(co.Sequential(relu, linear))))
    frozen_alike(co.Residual(co.Sequential(linear, relu)), strict=True)


def test_a_torch_layer_with_time_on_another_axis():
    frozen_alike(co.Sequential(window(), co.forward_stepping(nn.Softmax(1), dim=1)))


def test_a_frozen_first_layer_gives_the_shape_of_a_step():
    frozen_alike(co.Sequential(freeze(co.Conv1d(3, C, 2), 2), window()), channels=3)


@pytest.mark.filterwarnings("ignore")
def test_input_that_a_kernel_cannot_serve_is_refused():
    frozen, x = freeze(window()), torch.randn(1, C)
    with pytest.raises(TypeError, match="export_onnx"):
        torch.jit.trace(lambda x: frozen.forward_step(x), x)
    with pytest.raises(RuntimeError, match="subclass"):  # It has no memory of its own.
        frozen.forward_step(torch.masked.masked_tensor(x, x > 0))


def test_restarts_do_not_pile_up_derived_weights():
    frozen = frozen_alike(nn.utils.parametrizations.weight_norm(co.Linear(C, C)), strict=True)
    for _ in range(3):
        frozen.clean_state()
    assert len(frozen._program.plans[0].constants._made) == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own():
    frozen = frozen_alike(window(), threads=2)
    fork, x = multiprocessing.get_context("fork"), torch.randn(2, C)
    child = fork.Process(target=frozen.forward_step, args=(x,))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_a_plain_module_with_a_step_of_its_own_is_told_what_to_be():
    class Net(torch.nn.Linear):
        def forward_step(self, x):
            return self(x)

    with pytest.raises(TypeError, match=r"Net has no `delay`.*co\.Sequential"):
        freeze(Net(2, 2))
