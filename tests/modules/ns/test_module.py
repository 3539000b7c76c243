"""Newton–Schulz in the streaming modules."""

import copy

import pytest
import torch

from co_nystrom import CoWindowAttention
from co_nystrom.modules.abc import CoABC
from co_nystrom.modules.ns import NSAttention
from co_nystrom.testing import check_module, definition
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.feeding import STEP, advance, join, stream
from oracle import assert_equals_definition, streamed_paths
from zoo import RETRO, C, H, N, encoder, nystrom, shaken, window


def ns(c=C, h=H, n=N, **options):
    return shaken(NSAttention(c, h, n, **options))


def endless(c=C, h=H, newton_schulz=1):
    return shaken(CoABC(c, h, 3, newton_schulz=newton_schulz))


VARIANTS = {
    "ns": ns,
    "ns-thrice": lambda: ns(newton_schulz=3, bias=False, dropout=0.1),
    "ns-retro": lambda: ns(**RETRO),
    "nystrom": lambda: nystrom(newton_schulz=1, conv_kernel_size=3),
    "nystrom-fixed": lambda: nystrom("fixed", newton_schulz=2),
    "nystrom-retro": lambda: nystrom(newton_schulz=2, **RETRO),
    "endless": endless,
    "encoder": lambda: encoder(ns(n=4)),
    "encoder-retro": lambda: encoder(ns(n=4, **RETRO)),
}
CAUSAL = [name for name in VARIANTS if "retro" not in name]
BOUNDED = [name for name in VARIANTS if name != "endless"]
outputs = pytest.mark.parametrize("output", ["single", "retroactive"])


@pytest.mark.parametrize("name", VARIANTS)
def test_it_conforms(name):
    check_module(VARIANTS[name](), (2, C), age=128)


@pytest.mark.parametrize("name", VARIANTS)
def test_causal_steps_take_the_kernel(name):
    module = VARIANTS[name]()
    module.forward_step(torch.randn(2, C))
    assert module.last_path == ("kernel" if name in CAUSAL else "torch")


@outputs
def test_no_iterations_is_plain_attention_and_one_is_not(output):
    plain, clip = window(output=output), torch.randn(2, C, 20)
    off, on = (NSAttention(C, H, N, output=output, newton_schulz=k).eval() for k in (0, 1))
    off.load_state_dict(plain.state_dict())
    on.load_state_dict(plain.state_dict())
    assert torch.equal(off(clip), plain(clip))
    assert [x.shape for x in off.initial_state(1)] == [x.shape for x in plain.initial_state(1)]
    assert (on(clip) - plain(clip)).abs().max() > 0.05 * plain(clip).abs().max()


def test_the_receptive_field_is_reached():
    module, clip = ns(dtype=torch.float64), torch.randn(1, C, 20, dtype=torch.float64)
    (gradient,) = torch.autograd.grad(module(clip.requires_grad_())[:, :, -1].sum(), clip)
    assert gradient.any(1).sum() == module.receptive_field == 2 * N - 1
    assert nystrom(newton_schulz=1).receptive_field == nystrom().receptive_field + N - 1
    assert ns(**RETRO).receptive_field == N


@pytest.mark.parametrize("iterations", [2, 5, 6, 8, 9, 14])
def test_any_number_of_iterations(iterations):
    """The window is shorter than a head is wide, so every Gram matrix is singular."""
    module, clip = ns(n=3, newton_schulz=iterations), torch.randn(2, C, 40)
    assert_equals_definition(module, clip)
    assert module.last_path == ("kernel" if iterations <= 8 else "torch")
    assert_equals_definition(module.double(), clip.double())


@pytest.mark.parametrize(
    ("iterations", "dtype"), [(5, torch.float32), (8, torch.float64), (14, torch.float64)]
)
def test_many_retroactive_iterations(iterations, dtype):
    """These outputs are nearly parallel, so the formula magnifies float32's rounding."""
    module = ns(n=3, newton_schulz=iterations, dtype=dtype, **RETRO)
    assert_equals_definition(module, torch.randn(2, C, 40, dtype=dtype))


@pytest.mark.parametrize("iterations", [2, 8])
def test_more_iterations_without_a_window(iterations):
    assert_equals_definition(endless(newton_schulz=iterations), torch.randn(2, C, 40))


@pytest.mark.parametrize("iterations", [1, 2])
@pytest.mark.parametrize("width", [1, 7, 16, 35])
def test_awkward_head_widths(width, iterations):
    clip = torch.randn(2, 2 * width, 45)
    assert_equals_definition(ns(2 * width, 2, 19, newton_schulz=iterations), clip)
    assert_equals_definition(endless(2 * width, 2, iterations), clip)


@outputs
@pytest.mark.parametrize("n", [1, 2, 120])
def test_extreme_windows(n, output):
    clip = torch.randn(1, C, 2 * n + 9)
    assert_equals_definition(ns(n=n, output=output), clip, [(STEP, STEP, 11)])


@pytest.mark.parametrize("scale", [0, 1e-10, 1e-6, 1e4])
@pytest.mark.parametrize("name", ["ns", "ns-thrice", "ns-retro", "nystrom", "endless"])
def test_scales(name, scale):
    """The values are scaled, so that the heads' outputs are, and no bias hides them."""
    module, clip = VARIANTS[name](), torch.randn(2, C, 20)
    module.in_proj_weight.data[2 * C :] *= scale
    if module.in_proj_bias is not None:
        module.in_proj_bias.data.zero_()
        module.out_proj.bias.data.zero_()
    assert_equals_definition(module, clip)
    module.clean_state()
    loss = module(clip.requires_grad_()).sum() + module.forward_steps(clip).sum()
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss, [clip, *module.parameters()]))


@pytest.mark.parametrize("name", CAUSAL)
def test_later_tokens_do_not_move_earlier_outputs(name):
    module, clip = VARIANTS[name](), torch.randn(2, C, 30)
    expected = module(clip)
    for t in (1, 2, 8, 19):
        changed = torch.cat([clip[:, :, :t], 1e4 * torch.randn(2, C, 30 - t)], 2)
        require_close(module(changed)[:, :, :t], expected[:, :, :t], f"before step {t}")


@pytest.mark.parametrize("name", VARIANTS)
def test_constant_zero_and_missing_tokens(name):
    clip = torch.randn(4, C, 24)
    clip[0], clip[1] = 0, clip[1, :, :1].clone()
    clip[2, :, 3:11] = clip[3] = torch.nan
    assert_equals_definition(VARIANTS[name](), clip)


@pytest.mark.parametrize("name", BOUNDED)
def test_one_huge_token_is_gone_once_it_has_left(name):
    module = VARIANTS[name]()
    field = module.receptive_field
    clip = torch.randn(4, C, 2 * field + 16)
    clip[:3, :, 9] *= torch.tensor([30, 1e3, 1e6])[:, None]
    clip[3, :, 9] = 1e38 * clip[3, :, 9].sign()
    assert_equals_definition(module, clip, start=9 + field)


@pytest.mark.parametrize("iterations", [1, 5])
def test_outputs_that_shrink_steadily_for_many_windows(iterations):
    """No single token is an outlier, yet a running sum would keep the first ones' errors."""
    module = ns(newton_schulz=iterations, bias=False)
    module.in_proj_weight.data[: 2 * C] = 0
    clip = torch.randn(1, C, 130) * 1e9 * 0.85 ** torch.arange(130)
    expected = definition(module, clip)
    for name, y in streamed_paths(module, clip):
        for t in range(0, 130, 10):
            require_close(y[:, :, t : t + 10], expected[:, :, t : t + 10], f"{name}, step {t}")


def test_the_running_gram_matrix_is_not_rebuilt_on_ordinary_input():
    module, clip = ns(), torch.randn(1, C, 300)
    advance(module, clip)
    grams, wear = (buffer.array for buffer in module._binding.kernel.cache)
    # A rebuild would set the wear back to one trace.
    assert (wear > 100 * grams.trace(axis1=2, axis2=3)).all()


@pytest.mark.parametrize("name", CAUSAL)
@torch.no_grad()
def test_the_two_forms_hand_a_stream_back_and_forth(name):
    module, clip = VARIANTS[name](), torch.randn(2, C, 60)
    clip[1, 0, 17:20] = torch.nan
    answers = []
    for i, chunk in enumerate(clip.split([9, 5, 1, 17, 1, 22, 5], 2)):
        module.use_kernel = i % 2 == 1
        answers += advance(module, chunk, (STEP,) if i % 3 == 0 else (chunk.shape[2],))
        assert module.last_path == ("kernel" if module.use_kernel else "torch")
    require_close(join(answers), definition(module, clip), "the stream")


@outputs
def test_equal_sizes_do_not_broadcast(output):
    assert_equals_definition(ns(16, 4, 4, output=output), torch.randn(4, 16, 4), [(STEP,), (4,)])


@pytest.mark.parametrize("name", VARIANTS)
def test_gradients_equal_the_definitions(name):
    module, clip = VARIANTS[name]().double(), torch.randn(2, C, 19, dtype=torch.float64)
    clip[0, 1, 0] = clip[1, :, 4] = torch.nan
    variables, mix = [clip.requires_grad_(), *module.parameters()], torch.randn_like(clip)
    ours, theirs = (
        torch.autograd.grad((y * mix).nansum(), variables)
        for y in (module(clip), definition(module, clip))
    )
    for i, pair in enumerate(zip(ours, theirs, strict=True)):
        require_close(*pair, f"gradient {i}")


@pytest.mark.parametrize("use_kernel", [True, False])
@torch.no_grad()
def test_an_old_stream_without_a_window_still_counts_new_tokens(use_kernel):
    """At this size, float32 alone would round each new token away."""
    module, clip = endless(), torch.randn(1, C, 200)
    module.forward_steps(torch.randn(1, C, 20))
    *own, gram = module.get_state()
    module.set_state((*own, 2**30 * gram))
    twin, start = copy.deepcopy(module).double(), 2**30 * gram.double().sum(2)
    module.use_kernel = use_kernel
    require_close(stream(module, clip), stream(twin, clip.double()), "the outputs")
    added, expected = (m.get_state()[-1].double().sum(2) - start for m in (module, twin))
    require_close(added, expected, "what the tokens added", 1e-4)


class Step(torch.nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x, state):
        return self.module._forward_step(x, state)


@pytest.mark.parametrize("name", ["ns", "ns-retro", "endless"])
@torch.no_grad()
def test_an_exported_step_takes_any_batch(name):
    module, clip = VARIANTS[name](), torch.randn(5, C, 3 * N)
    state, batch = module.initial_state(2), {0: torch.export.Dim.DYNAMIC}
    shapes = (batch, (batch,) * len(state))
    step = torch.export.export(Step(module), (torch.randn(2, C), state), dynamic_shapes=shapes)
    step, state, answers = step.module(), module.initial_state(5), []
    for x in clip.unbind(2):
        y, state = step(x.contiguous(), state)
        answers.append(y)
    require_close(join(answers), definition(module, clip, streaming=True), "the exported step")


def test_attention_weights_leave_the_transform_out():
    plain, transformed, clip = nystrom(), nystrom(newton_schulz=1), torch.randn(1, C, 12)
    transformed.load_state_dict(plain.state_dict())
    advance(plain, clip)
    advance(transformed, clip)
    assert torch.equal(transformed.attention_weights(), plain.attention_weights())


def test_build_from_keeps_the_weights_and_transforms():
    source = torch.nn.MultiheadAttention(C, H)
    module = NSAttention.build_from(source, N)
    assert torch.equal(module.in_proj_weight, source.in_proj_weight)
    assert "newton_schulz=1" in repr(module)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: ns(newton_schulz=-1), ValueError, "`newton_schulz` to be at least 0"),
        (lambda: ns(newton_schulz=True), TypeError, "`newton_schulz` to be an integer"),
        (lambda: CoWindowAttention(C, H, None), TypeError, "`sequence_len` to be an integer"),
        (lambda: endless(newton_schulz=9), ValueError, "at most 8 without a `sequence_len`"),
    ],
)
def test_impossible_arguments(build, error, message):
    with pytest.raises(error, match=message):
        build()


@pytest.mark.long
@pytest.mark.parametrize("name", ["ns", "endless"])
@torch.no_grad()
def test_error_does_not_grow_in_bfloat16(name):
    module, clip = VARIANTS[name]().bfloat16(), (torch.randn(1, C, 100_000) + 1).bfloat16()
    expected = copy.deepcopy(module).double()(clip.double())
    error = (stream(module, clip, (*[STEP] * 3, 37)) - expected).abs()
    assert error[:, :, -1000:].max() <= 2 * error[:, :, 2 * N : 2 * N + 1000].max()


@pytest.mark.long
@torch.no_grad()
def test_a_million_steps_with_outliers():
    module, block, calm = ns(), 10_000, 10 * N
    for _ in range(100):
        clip = torch.randn(1, C, block)
        clip[:, :, torch.randperm(block - calm)[:50]] *= 10 ** (8 * torch.rand(50))
        answers = module.forward_steps(clip)
        assert module.last_path == "kernel"
        expected = definition(module, clip[:, :, -calm:])[:, :, module.receptive_field :]
        require_close(answers[:, :, -expected.shape[2] :], expected, "after the outliers")
