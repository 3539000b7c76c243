"""Every path computes what a call of the module does, whatever was hooked, derived or changed."""

import copy

import continual as co
import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint
from torchmetrics import MeanSquaredError

from abc_zoo import abc
from co_nystrom import CoCausalConv, CoWindowAttention, OnnxStream, export_onnx, freeze
from co_nystrom.deploy import lowering_rule
from co_nystrom.testing import check_module
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.feeding import MIXED, STEP, advance, stream
from recurrent_zoo import block
from zoo import RETRO, ZOO, C, H, encoder, nystrom, window

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")

MODELS = {
    "encoder": lambda: encoder(nystrom("fixed"), norm=nn.LayerNorm(C)),
    "abc": abc,
    "recurrent": lambda: block("ncgru"),
}


def halve(module, inputs, output):
    return None if output is None else output / 2


def clip(steps=12):
    return torch.randn(2, C, steps)


def require_streams_as_called(model, x):
    with torch.no_grad():
        expected = model(x)
        require_close(stream(freeze(model, 2), x), expected, "the frozen model")
        model.clean_state()
        require_close(stream(model, x, MIXED), expected, "the stream")


@pytest.mark.parametrize("name", MODELS)
def test_a_hook_on_any_one_part_counts_in_mid_stream(name):
    model, x = MODELS[name](), clip(7)
    for path, part in model.named_modules():
        model.clean_state()
        advance(model, x[:, :, :2])
        assert model.last_path == "kernel"
        with part.register_forward_hook(halve):
            model.forward_step(x[:, :, 2])
            assert model.last_path == ("torch" if path else "kernel")
            require_streams_as_called(model, x)


@pytest.mark.parametrize("path", ["layers.0", "layers.1.self_attn", "layers.0.self_attn.out_proj"])
@pytest.mark.parametrize("options", [{}, RETRO])
@torch.no_grad()
def test_the_parts_of_an_encoder_run_their_hooks(path, options):
    model, x = encoder(window(**options)), clip(7)
    before = model(x)
    model.get_submodule(path).register_forward_pre_hook(lambda _, inputs: inputs[0].flip(0))
    assert not torch.allclose(model(x), before, atol=1e-3)
    require_close(stream(model, x)[:, :, -1], model(x)[:, :, -1], "the last step")


def test_strict_freezing_names_a_hooked_part():
    model = window()
    model.out_proj.register_forward_hook(halve)
    with pytest.raises(ValueError, match="`out_proj` has hooks"):
        freeze(model, strict=True)


def test_a_rule_that_reads_a_hooked_parts_weights_is_not_used():
    class Wrapped(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(C, C)

        def forward(self, x):
            return self.linear(x)

    lowering_rule(Wrapped)(lambda own, graph, x: graph.linear(x, *own.linear.parameters()))
    model = co.Lambda(Wrapped())
    model.fn.linear.register_forward_hook(halve)
    require_streams_as_called(model, clip())


def test_a_global_hook_counts():
    model = window()
    advance(model, clip(2))
    with nn.modules.module.register_module_forward_hook(halve):
        x, frozen = clip(), freeze(model, 2)
        model.clean_state()
        for each in (model, frozen):
            require_close(stream(each, x), each(x), "the steps")


@pytest.mark.parametrize("around", [co.Sequential, co.Residual, freeze, lambda layer: layer])
def test_a_modules_own_hook_runs_once_in_each_call(around):
    module, seen = window(), []
    module.register_forward_hook(lambda _, inputs, y: seen.append(y.shape))
    model = around(module)
    seen.clear()
    model.forward_step(torch.randn(1, C))
    model(torch.randn(1, C, 3))
    assert seen == [(1, C), (1, C, 3)]


@pytest.mark.parametrize("derive", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_normalised_weight_is_loaded_and_trained(derive):
    model, other = (derive(CoCausalConv(C, C, 3)).eval() for _ in range(2))
    x = clip()
    advance(model, x)
    model.load_state_dict(other.state_dict())
    model.clean_state()
    require_close(stream(model, x), other(x), "the steps")
    require_close(stream(freeze(model, 2), x), other(x), "the frozen steps")

    optimizer, losses = torch.optim.SGD(model.train().parameters(), 0.5), []
    for _ in range(8):
        losses.append(model.forward_steps(x).square().mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(
    ("make", "path", "weight"),
    [
        (nystrom, "", "in_proj_weight"),
        (MODELS["encoder"], "layers.0.self_attn", "in_proj_weight"),
        (block, "memory_rnn", "weight_hh"),
        (lambda: abc("linformer"), "control", "weight"),
        (lambda: co.Conv1d(C, C, 1).eval(), "", "weight"),
    ],
)
def test_a_pruned_weight_follows_what_is_loaded(make, path, weight):
    model, other, x = make(), make(), clip()
    for each in (model, other):
        prune.l1_unstructured(each.get_submodule(path), weight, 0.3)
    model.load_state_dict(other.state_dict())
    prune.remove(other.get_submodule(path), weight)
    require_close(stream(freeze(model, 2), x), other(x), "the frozen steps")
    require_close(model(x), other(x), "forward")


def first(model):
    return model.layers[0]


CHANGES = {
    "norm_first": lambda m: setattr(first(m), "norm_first", False),
    "activation": lambda m: setattr(first(m), "activation", "relu"),
    "a function": lambda m: setattr(first(m), "activation", torch.tanh),
    "eps": lambda m: setattr(m.norm, "eps", 1),
    "pinv_iterations": lambda m: setattr(first(m).self_attn, "pinv_iterations", 1),
    "transposed": lambda m: setattr(w := first(m).self_attn.out_proj.weight, "data", w.data.T),
    "a method": lambda m: setattr(first(m).linear2, "forward", lambda x: x[..., :C]),
    "a layer less": lambda m: m.layers.pop(1),
    "no norm": lambda m: setattr(m, "norm", None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_mid_stream_counts(change):
    model, x = MODELS["encoder"](), clip(24)
    advance(model, x[:, :, :20])
    unchanged, in_torch = copy.deepcopy(model), copy.deepcopy(model)
    in_torch.use_kernel = False
    CHANGES[change](model), CHANGES[change](in_torch)
    outputs, before, expected = (stream(m, x[:, :, 20:]) for m in (model, unchanged, in_torch))
    require_close(outputs, expected, "the steps")
    assert not torch.allclose(outputs, before, atol=1e-4)


def test_a_controls_option_and_a_single_new_weight_count():
    model = abc()
    advance(model, clip(3))
    model.control.activation = "sigmoid"
    model.forward_step(torch.randn(2, C))
    require_streams_as_called(model, clip())

    conv, x = CoCausalConv(1, 1, 1).eval(), torch.ones(1, 1)
    conv.forward_step(x), conv.forward_step(x)
    conv._parameters["bias"] = nn.Parameter(conv.bias.detach().clone())  # equal, but another
    conv.forward_step(x)
    conv.bias.data += 1
    require_close(conv.forward_step(x), conv(x[:, :, None])[:, :, 0], "the step")


def test_a_layer_left_in_training_mode_drops_out():
    model = block(dropout=0.5)
    advance(model, clip(2))
    model.layers[0].train()
    model.forward_step(torch.randn(2, C))
    assert model.last_path == "torch"


def test_a_subclass_with_other_maths_has_no_kernel():
    class Doubled(CoWindowAttention):
        def _advance(self, x, count, state):
            return super()._advance(2 * x, count, state)

    require_streams_as_called(Doubled(C, H, 4).eval(), clip())


@pytest.mark.parametrize(
    ("name", "option"),
    [
        *[("nystrom", option) for option in ("sequence_len", "num_heads", "num_landmarks")],
        *[("conv", "kernel_size"), ("position", "period"), ("recurrent", "segment_len")],
    ],
)
def test_a_size_cannot_be_reassigned(name, option):
    module = ZOO[name]()
    setattr(module, option, getattr(module, option))
    with pytest.raises(AttributeError, match=f"`{option}` to stay"):
        setattr(module, option, 1)


@pytest.mark.parametrize("use_kernel", [True, False])
def test_an_option_that_needs_another_state_asks_for_a_new_stream(use_kernel):
    model = window()
    model.use_kernel = use_kernel
    advance(model, clip(2))
    model.newton_schulz = 1
    with pytest.raises(ValueError, match="clean_state"):
        model.forward_step(torch.randn(2, C))
    model.clean_state()
    require_streams_as_called(model, clip())


def test_an_unchanged_module_keeps_its_kernel():
    model = co.Sequential(MODELS["encoder"]()).eval()
    advance(model, clip(2))
    binding = model[0]._binding
    advance(model.eval(), clip(2)), advance(model[0], clip(2)), model(clip())
    assert model[0]._binding is binding is not None


def test_an_exported_step_has_the_hooks(tmp_path):
    model, x = co.Sequential(co.Conv1d(C, C, 2), nn.Tanh(), window()).eval(), clip()
    for part in (model, *model, model[2].out_proj):
        part.register_forward_hook(halve)
    export_onnx(model, tmp_path / "step.onnx", x[:, :, 0])
    for each in (OnnxStream(tmp_path / "step.onnx"), freeze(model, 2)):
        require_close(stream(each, x)[:, :, 1:], model(x), "the steps")


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: freeze(m, 2)])
def test_hooks_of_every_kind_run_as_on_any_module(wrap):
    model, x, seen = wrap(window()), clip().requires_grad_(), []
    expected = model(x)
    (slope,) = torch.autograd.grad(expected.sum(), x)
    model.register_forward_pre_hook(lambda _, args, kw: seen.append("pre"), with_kwargs=True)
    model.register_forward_hook(lambda _, args, kw, y: y + 1, with_kwargs=True)
    model.register_full_backward_pre_hook(lambda _, grads: (2 * grads[0],))
    for call in (model, model.forward_steps):
        y = call(x)
        require_close(y, expected + 1, "the output")
        require_close(torch.autograd.grad(y.sum(), x)[0], 2 * slope, "the gradient")
    assert seen == ["pre", "pre"]


def test_compile_compiles_forward_and_leaves_steps_to_the_kernel():
    model, x, graphs = ZOO["conv"](), clip(), []
    expected = model(x)
    model.compile(backend=lambda graph, inputs: graphs.append(graph) or graph.forward)
    require_close(model(x), expected, "the compiled forward")
    require_close(stream(co.Sequential(model), x, (STEP,)), expected, "the steps")
    assert graphs
    assert model.last_path == "kernel"


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("around", [co.Sequential, lambda m: freeze(m, 2), lambda m: m])
def test_checkpointing_a_stream_is_refused_by_name(around, reentrant):
    model, x = around(nystrom()), clip().requires_grad_()
    y = checkpoint(model.forward_steps, x, use_reentrant=reentrant)
    with pytest.raises(RuntimeError, match="checkpointing"):
        y.sum().backward()


def test_checkpointing_forward_gives_the_plain_gradient():
    model, x = MODELS["encoder"](), clip().requires_grad_()
    checkpoint(model, x, use_reentrant=False).square().sum().backward()
    require_close(x.grad, torch.autograd.grad(model(x).square().sum(), x)[0], "the gradient")


def test_a_metric_that_views_its_input_takes_the_output():
    y, target = nystrom()(clip()), clip()
    assert MeanSquaredError()(y, target).item() == pytest.approx(
        (y - target).square().mean().item()
    )


def test_a_recurrent_block_streams_one_layer_at_two_depths():
    model = block(num_layers=2)
    model.layers[1] = model.layers[0]
    require_streams_as_called(model, clip())


def test_an_encoder_ties_parameters_and_refuses_one_attention_at_two_depths():
    model, x = encoder(window()), clip()
    first, second = (layer.self_attn for layer in model.layers)
    second.in_proj_weight, second.out_proj = first.in_proj_weight, first.out_proj
    require_streams_as_called(model, x)
    model.layers[1] = model.layers[0]
    for call in (lambda: model.forward_step(x[:, :, 0]), lambda: freeze(model)):
        with pytest.raises(ValueError, match="its own attention"):
            call()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_chunk_keeps_its_tangent():
    model, x = window().requires_grad_(False), clip()
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, clip())
        steps, whole = (forward_ad.unpack_dual(f(dual))[1] for f in (model.forward_steps, model))
    require_close(steps, whole, "the tangent")


@pytest.mark.parametrize("derive", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_the_kit_passes_a_normalised_weight(derive):
    check_module(derive(CoCausalConv(2, 2, 2)), (2, 2), age=16)


def test_a_container_runs_its_own_hook_when_it_is_called():
    model, x = co.Sequential(window(), window()).eval(), clip()
    model.register_forward_hook(halve)
    with co.call_mode("forward_step"):
        steps = torch.stack([model(token) for token in x.unbind(2)], 2)
    require_close(steps, model(x), "the steps")
    require_streams_as_called(co.Sequential(model), x)


@pytest.mark.parametrize("around", [co.Sequential, co.Residual, lambda layer: layer])
def test_a_containers_hook_runs_once_however_it_is_stepped(around):
    inner = co.Sequential(window())
    inner.register_forward_hook(halve)
    model, x = around(inner).eval(), clip()
    require_streams_as_called(model, x)
    model.clean_state()
    model.call_mode = "forward_steps"
    steps = model(x)
    model.call_mode = "forward"
    require_close(steps, model(x), "the steps of a call")
