"""Choosing, sharing, fitting and writing controls."""

import io

import pytest
import torch
from torch import nn

from abc_zoo import ABC, KeyRouter, abc
from co_nystrom import CoEncoder, CoNystromAttention, controls, fit_landmarks
from co_nystrom.controls.choice import NAMES
from co_nystrom.modules.abc import CoABC
from co_nystrom.nn import ABCAttention
from co_nystrom.testing import ConformanceError, check_module
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.feeding import advance, stream
from oracle import assert_equals_definition
from zoo import C, H, M, encoder


@pytest.mark.parametrize("name", NAMES)
def test_each_name_builds_its_control_in_the_modules_dtype(name):
    module = CoABC(C, H, M, control=name, dtype=torch.float64).eval()
    assert type(module.control).__name__.lower() == f"{name}control"
    assert {tensor.dtype for tensor in module.state_dict().values()} == {torch.float64}
    assert_equals_definition(module, torch.randn(1, C, 15, dtype=torch.float64))


def test_the_mlp_has_one_weight_and_no_bias():
    shapes = {name: p.shape for name, p in CoABC(C, H, M).control.named_parameters()}
    assert shapes == {"weight": (H * M, C)}


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: CoABC(C, H, M, control="lstm"), ValueError, "'mlp', 'linformer'.*'lstm'"),
        (lambda: CoABC(C, H, M, control=controls.MLPControl), TypeError, "instance.*'mlp'"),
        (lambda: CoABC(C, H, M, control=controls.Control()), TypeError, "define `forward"),
        (lambda: CoABC(C, H, 0), ValueError, "num_slots"),
        (lambda: CoABC(C, H, 2.5), TypeError, "num_slots"),
        (lambda: CoABC(C, H, M, sequence_len=0), ValueError, "sequence_len"),
        (lambda: CoABC(C, H, M, control="window", sequence_len=9), ValueError, "None or 3"),
        (lambda: abc("dilated", n=5, newton_schulz=1), ValueError, "None or 7"),
        (lambda: abc("linformer", n=5), ValueError, "max_len=6"),
        (lambda: controls.MLPControl("tanh"), ValueError, "'exp', 'relu', 'sigmoid'"),
        (lambda: controls.LinformerControl(0), ValueError, "max_len"),
        (lambda: controls.DilatedControl(0), ValueError, "rate"),
        (lambda: controls.CompressiveControl(True), TypeError, "group_size"),
        (lambda: controls.RandomControl(-1), ValueError, "seed"),
        (lambda: controls.GlobalControl(3), TypeError, "positions"),
        (lambda: controls.GlobalControl([0, -1]), ValueError, "positions"),
        (lambda: controls.GlobalControl([1, 1]), ValueError, "distinct"),
        (lambda: abc(controls.GlobalControl([0, 1])), ValueError, "num_slots`, 3"),
        (lambda: abc(abc().control, m=5), ValueError, r"\(8, 2, 3\), but got \(8, 2, 5\)"),
        (lambda: abc(abc().control, dtype=torch.float64), ValueError, "float32.*float64"),
        (lambda: controls.share(nn.Linear(2, 2)), ValueError, "found none"),
        (lambda: controls.share(nn.Sequential(abc(), abc("relu"))), ValueError, "one kind"),
    ],
)
def test_impossible_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_a_users_control_can_be_causal_only():
    control, x = ABC["own"]().control, torch.randn(1, 7, C)
    control.causal_only = True
    with pytest.raises(ValueError, match="only form of KeyRouter"):
        ABCAttention(C, H, M, control=control)(x, x, x)


@pytest.mark.parametrize("name", ["window", "dilated", "compressive", "linformer"])
def test_a_source_that_a_control_cannot_pool(name):
    control, k = ABC[name]().control, torch.randn(1, H, 7, C // H)
    assert control.causal_only == (name != "linformer")
    with pytest.raises(ValueError, match="causal" if control.causal_only else "max_len"):
        control._pool(torch.randn(1, 7, C), k, k, torch.ones(1, 7, dtype=torch.bool))


def test_the_hash_is_even_and_follows_its_seed():
    def slots(seed, start=0):
        control = abc(controls.RandomControl(seed), m=8).control
        return control(None, None, start + torch.arange(8000)[None])[0, 0].argmax(1)

    assert torch.equal(slots(1), slots(1))
    assert (slots(1) == slots(2)).float().mean() < 0.2
    for drawn in (slots(0), slots(0, 2**62)):
        neighbours = (8 * drawn[1:] + drawn[:-1]).bincount(minlength=64)
        assert 80 < neighbours.min() <= neighbours.max() < 170


def test_layers_that_are_given_one_control_share_its_weight():
    first = abc()
    weight = first.control.weight.detach().clone()
    second = CoABC(C, H, M, control=first.control, sequence_len=5).eval()
    assert second.control.weight is first.control.weight
    assert torch.equal(second.control.weight, weight)

    clip = torch.randn(1, C, 9)
    each = [torch.autograd.grad(m(clip).sum(), first.control.weight)[0] for m in (first, second)]
    (first(clip) + second(clip)).sum().backward()
    require_close(first.control.weight.grad, sum(each), "the shared gradient")


def test_an_encoders_layers_have_their_own_controls_until_they_share_one():
    model, clip = encoder(abc(n=4), depth=3), torch.randn(1, C, 9)
    assert len({layer.self_attn.control.weight.sum().item() for layer in model.layers}) == 3
    stream(model, clip)
    before = len(list(model.parameters()))
    shared = controls.share(model)
    assert all(layer.self_attn.control is shared for layer in model.layers)
    assert len(list(model.parameters())) == before - 2
    assert_equals_definition(model, clip)
    assert model.last_path == "kernel"
    check_module(model, (1, C), only="no_stale_cache")


@pytest.mark.parametrize("name", ["exp", "cluster", "linformer", "own"])
def test_weights_saved_in_mid_stream_run_at_another_batch_size(name):
    module, loaded, file, clip = ABC[name](), ABC[name](), io.BytesIO(), torch.randn(1, C, 12)
    advance(module, torch.randn(8, C, 10))
    torch.save(module.state_dict(), file)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True), strict=True)
    require_close(stream(loaded, clip), module(clip), "the loaded module")


def blobs(centres, length):
    """A clip whose tokens lie close to the centres, `(k, C)`, in turn."""
    return (centres.repeat(length, 1) + 0.01 * torch.randn(length * len(centres), C)).T[None]


@torch.no_grad()
def assert_centroids_are_the_keys_of(control, *pairs):
    keys = torch.cat([layer._project(x[None], None)[1][0] for layer, x in pairs], 1)
    assert torch.cdist(keys, control.centroids).amin(2).max() < 0.05


def test_fitting_sets_the_centroids_and_cleans_the_state():
    module, centres = abc("cluster"), 3 * torch.randn(M, C)
    module.forward_step(torch.randn(1, C))
    fit_landmarks(module, [blobs(centres, 30)])
    assert_centroids_are_the_keys_of(module.control, (module, centres))
    assert module.get_state() is None
    assert "control.centroids" in dict(module.named_buffers())


def test_a_shared_control_is_fitted_to_the_keys_of_all_its_layers():
    class Both(nn.ModuleList):
        def forward(self, clip):
            return sum(layer(clip) for layer in self)

    first, centres = abc("cluster", m=4), 3 * torch.randn(2, C)
    model = Both([first, abc(first.control, m=4)])
    fit_landmarks(model, [blobs(centres, 30)])
    assert_centroids_are_the_keys_of(first.control, *((layer, centres) for layer in model))


def test_fitting_a_model_with_both_kinds_of_layer():
    model = nn.Sequential(CoEncoder(abc("cluster"), 2, 12), abc(), CoNystromAttention(C, H, 6, 2))
    before = [layer.self_attn.control.centroids.clone() for layer in model[0].layers]
    fit_landmarks(model, [torch.randn(2, C, 30)], trainable=True)
    for layer, old in zip(model[0].layers, before, strict=True):
        assert not torch.equal(layer.self_attn.control.centroids, old)
    assert model[2].key_landmarks.requires_grad


@pytest.mark.parametrize(
    ("control", "length", "options", "message"),
    [
        ("exp", 9, {}, "'cluster' control"),
        ("cluster", 2, {}, "at least 3 tokens"),
        ("cluster", 9, {"trainable": True}, "centroids"),
    ],
)
def test_fitting_refuses(control, length, options, message):
    with pytest.raises(ValueError, match=message):
        fit_landmarks(abc(control), [torch.randn(1, C, length)], **options)


def test_a_subclass_of_the_mlp_is_not_given_its_kernel():
    class Sharper(controls.MLPControl):
        def forward(self, x, keys, positions):
            return 3 * super().forward(x, keys, positions)

    module = abc(Sharper())
    assert_equals_definition(module, torch.randn(1, C, 9))
    assert module.last_path == "torch"


def test_the_kit_catches_a_control_that_looks_at_other_tokens():
    class Peeking(KeyRouter):
        def forward(self, x, keys, positions):
            return super().forward(x, keys - keys.mean(2, keepdim=True), positions)

    with pytest.raises(ConformanceError, match="call_modes"):
        check_module(abc(Peeking()), (2, C), only="call_modes")


@pytest.mark.parametrize(
    ("logits", "error", "message"),
    [
        (torch.zeros(2, 5, M), ValueError, r"\(2, 2, 5, 3\).*\(2, 5, 3\)"),
        (torch.zeros(2, H, 5, M, dtype=torch.bool), TypeError, "float tensor.*bool"),
    ],
)
def test_a_control_that_gives_something_else(logits, error, message):
    class Wrong(controls.Control):
        def forward(self, x, keys, positions):
            return logits

    with pytest.raises(error, match=message):
        abc(Wrong())(torch.randn(2, C, 5))
