"""The Newton–Schulz transform on plain tensors, and its diagnostics."""

import math

import continual as co
import pytest
import torch

from co_nystrom.functional import newton_schulz as ns
from co_nystrom.modules.diagnostics import gram_spectrum, ns_diagnostics
from co_nystrom.modules.ns import NSAttention
from co_nystrom.testing.compare import identical, require_close
from co_nystrom.testing.definitions.heads import attend, last, project
from co_nystrom.testing.definitions.newton_schulz import newton_schulz
from zoo import RETRO, C, H, N, encoder, shaken, window


def causal_definition(x, iterations, size):
    steps = x.shape[2]
    windows = (x[:, :, last(size or steps, t)] for t in range(steps))
    return torch.stack([newton_schulz(w, iterations)[:, :, -1] for w in windows], 2)


@pytest.fixture(params=["all at once", "head by head"])
def _both_ways(request, monkeypatch):
    monkeypatch.setattr(ns, "_LARGE_HEAD", 0 if request.param == "head by head" else math.inf)


def assert_same_with_gradient(ours, theirs, x):
    mix = torch.randn_like(ours)
    require_close(ours, theirs, "the output")
    require_close(*(torch.autograd.grad((y * mix).sum(), x)[0] for y in (ours, theirs)), "gradient")


def test_the_definition_maps_each_singular_value_by_the_polynomial():
    x = torch.randn(1, 9, 4, dtype=torch.float64)
    u, sigma, vt = torch.linalg.svd(x[0], full_matrices=False)
    s = sigma / (sigma.norm() + 1e-6)
    s = 3.4445 * s - 4.7750 * s**3 + 2.0315 * s**5
    expected = u * (s * sigma.norm() / (s.norm() + 1e-6)) @ vt
    require_close(newton_schulz(x, 1)[0], expected, "the definition")


@pytest.mark.usefixtures("_both_ways")
@pytest.mark.parametrize("iterations", [0, 1, 2, 7])
@pytest.mark.parametrize("shape", [(4, 4, 4, 4), (2, 3, 63, 5), (2, 3, 1, 6)])
def test_both_forms_equal_the_definition(shape, iterations):
    x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    assert_same_with_gradient(ns.bidirectional(x, iterations), newton_schulz(x, iterations), x)
    for size in (1, 10, 99) if iterations == 7 else (1, 10, 99, None):
        expected = causal_definition(x, iterations, size)
        assert_same_with_gradient(ns.causal(x, iterations, size), expected, x)


@pytest.mark.parametrize("iterations", [8, 12])
def test_many_iterations_over_a_whole_prefix(iterations):
    x = torch.randn(1, 2, 20, 6)
    expected = causal_definition(x.double(), iterations, None)
    require_close(ns.causal(x, iterations, None), expected, "the output")


@pytest.mark.usefixtures("_both_ways")
def test_padding_has_no_effect():
    x, real = torch.randn(3, 2, 9, 4), torch.ones(3, 9, dtype=torch.bool)
    real[0, 2:5] = real[1] = False
    padded = x.masked_fill(~real[:, None, :, None], torch.nan).requires_grad_()
    y = ns.bidirectional(padded, 2, real)
    for b in (0, 2):
        require_close(y[b][:, real[b]], newton_schulz(x[b][:, real[b]].double(), 2), f"row {b}")
    assert not y.transpose(1, 2)[~real].any()
    assert torch.autograd.grad(y.sum(), padded)[0].isfinite().all()


def test_large_interleaved_heads_come_back_ready_to_merge():
    x = torch.randn(128, 65, 12, 16).transpose(1, 2)
    y = ns.bidirectional(x, 1)
    assert y.transpose(1, 2).is_contiguous()
    require_close(y[:2], newton_schulz(x[:2].double(), 1), "the output")


@pytest.mark.parametrize("form", [ns.bidirectional, lambda x, k: ns.causal(x, k, 5)])
def test_half_precision_and_autocast_sum_in_float32(form):
    x = (300 * torch.randn(2, 2, 30, 4)).half()  # whose squares overflow in float16
    expected = form(x.float(), 1)
    assert torch.equal(form(x, 1), expected.half())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(form(x.float(), 1), expected)


@pytest.mark.parametrize("size", [32, None])
def test_what_backward_keeps_grows_linearly_with_the_clip(size):
    def saved_numbers(length):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.numel()), id):
            ns.causal(torch.randn(1, 2, length, 4, requires_grad=True), 1, size)
        return sum(sizes)

    assert saved_numbers(4096) <= 4.4 * saved_numbers(1024)


def test_spectra_of_known_matrices():
    singular = torch.tensor([[2.0, 2, 2], [5, 0, 0], [0, 0, 0], [2**0.5, 1, 1]])
    share, rank = gram_spectrum(torch.linalg.qr(torch.randn(7, 3)).Q * singular[:, None])
    assert share.tolist() == pytest.approx([1 / 3, 1, 0, 0.5], abs=1e-6)
    assert rank.tolist() == pytest.approx([3, 1, 0, 8**0.5], abs=1e-6)


@torch.no_grad()
def test_diagnostics_measure_the_heads_before_and_after():
    module, clip = shaken(NSAttention(C, H, N, **RETRO)), torch.randn(1, C, 30)
    q, k, v = project(module, clip[0].T)
    heads = attend(q, k) @ v
    (layer,) = ns_diagnostics(module, clip)
    for spectrum, x in ((layer.before, heads), (layer.after, newton_schulz(heads, 1))):
        require_close(torch.cat(spectrum), torch.stack(gram_spectrum(x)), "the spectrum", 1e-4)
    assert (layer.after.leading_share < layer.before.leading_share).all()
    assert (layer.after.effective_rank > layer.before.effective_rank).all()


def test_diagnostics_name_each_layer_and_leave_the_model_alone():
    stack, clip = encoder(NSAttention(C, H, N, dropout=0.5)), torch.randn(2, C, 20)
    model = co.Sequential(stack, window()).train()
    model.forward_steps(clip)
    state = list(stack.get_state())
    layers = ns_diagnostics(model, clip)
    assert [x.name for x in layers] == ["0.layers.0.self_attn", "0.layers.1.self_attn", "1"]
    assert identical(list(layers[2].before), list(layers[2].after))
    assert identical(list(stack.get_state()), state)
    assert all(module.training for module in model.modules())

    with_gap = torch.cat([clip[:, :, :5], torch.full((2, C, 3), torch.nan), clip[:, :, 5:]], 2)
    again = ns_diagnostics(model, with_gap)
    require_close(torch.stack(again[1].after), torch.stack(layers[1].after), "with a gap", 1e-4)
    assert len(layers) == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ns_diagnostics(torch.nn.Linear(2, 2), torch.ones(2)), ValueError, "found none"),
        (lambda: ns_diagnostics(torch.ones(2)), TypeError, "an nn.Module"),
        (lambda: ns_diagnostics(window(), torch.ones(2, C)), ValueError, "expected shape"),
        (lambda: gram_spectrum(torch.ones(3)), ValueError, "tokens, features"),
        (lambda: gram_spectrum([[1.0]]), TypeError, "float tensor"),
        (lambda: gram_spectrum(torch.full((2, 2), torch.nan)), ValueError, "finite"),
    ],
)
def test_bad_input_to_the_diagnostics(call, error, message):
    with pytest.raises(error, match=message):
        call()
