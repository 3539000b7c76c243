"""Inputs, shapes and ages on which a bounded memory can go wrong."""

import copy

import pytest
import torch

from abc_zoo import ABC, BOUNDED, POOLED, SCHEDULED, abc
from co_nystrom import controls
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.feeding import STEP, advance, stream
from oracle import assert_equals_definition, streamed_paths
from zoo import C, N

every = pytest.mark.parametrize("name", ABC)
activations = pytest.mark.parametrize("activation", ["exp", "relu", "sigmoid"])
memories = pytest.mark.parametrize("n", [None, N])


@every
@torch.no_grad()
def test_later_tokens_do_not_move_earlier_outputs(name):
    module, clip = ABC[name](), torch.randn(2, C, 40)
    expected = module(clip)
    for t in (1, 2, 8, 19):
        changed = torch.cat([clip[:, :, :t], 1e6 * torch.randn(2, C, 40 - t)], 2)
        require_close(module(changed)[:, :, :t], expected[:, :, :t], f"before step {t}")


@every
def test_constant_zero_and_missing_tokens(name):
    clip = torch.stack([torch.zeros(C, 20), torch.randn(C, 1).expand(C, 20), torch.randn(C, 20)])
    clip[2, :, 3:11] = torch.nan
    assert_equals_definition(ABC[name](), clip)


@pytest.mark.parametrize("name", BOUNDED)
def test_one_huge_token_is_gone_once_it_has_left(name):
    module = ABC[name]()
    field = module.receptive_field
    clip = torch.randn(4, C, field + 20)
    clip[:3, :, 9] *= torch.tensor([30, 1e3, 1e6])[:, None]
    clip[3, :, 9] = 1e38 * clip[3, :, 9].sign()
    assert_equals_definition(module, clip, start=9 + field)


@pytest.mark.parametrize("name", POOLED)
def test_an_unbounded_memory_stays_finite_after_the_largest_token(name):
    clip = torch.randn(1, C, 20)
    clip[:, :, 4] = 1e38 * clip[:, :, 4].sign()
    for path, outputs in streamed_paths(ABC[name](), clip):
        assert outputs.isfinite().all(), path


@torch.no_grad()
def steered(activation, n):
    """Channel 0 is added to every slot's score, and nothing else reads it."""
    module = abc(activation, n=n)
    module.in_proj_weight[:, 0], module.control.weight[:, 0] = 0, 1
    return module


@activations
@memories
@pytest.mark.parametrize("slope", [-2.0, 2.0])
def test_scores_that_move_steadily_for_many_windows(activation, n, slope):
    clip = torch.randn(1, C, 10 * N)
    clip[:, 0] = slope * torch.arange(10 * N)
    assert_equals_definition(steered(activation, n), clip)


@activations
@memories
def test_scores_of_a_hundred_give_right_outputs_and_finite_gradients(activation, n):
    module, clip = steered(activation, n), torch.randn(3, C, 40)
    clip[:, 0] = 100 * clip[:, 0].sign()
    clip[0, 0, :20], clip[1, 0, :20] = -100, 100
    assert_equals_definition(module, clip)
    clip.requires_grad_()
    module.clean_state()
    loss = module(clip).square().sum() + module.forward_steps(clip).square().sum()
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss, [clip, *module.parameters()]))


@memories
@torch.no_grad()
def test_heads_answer_zero_while_no_slot_holds_anything(n):
    module, clip = steered("relu", n), torch.randn(1, C, 30)
    clip[:, 0], clip[:, 0, 10] = -100, 100
    empty = [t for t in range(30) if t < 10 or (n and t >= 10 + n)]
    for path, outputs in [*streamed_paths(module, clip), ("forward", module(clip))]:
        assert (outputs[0].T[empty] == module.out_proj.bias).all(), path
    assert_equals_definition(module, clip)


@every
def test_chunks_after_the_ring_has_wrapped_and_a_stream_split_in_two(name):
    sizes = (*[STEP] * (N + 2), 5, 1, 17, 1, 3 * N + 1, STEP, STEP)
    assert_equals_definition(ABC[name](), torch.randn(1, C, 4 * N + 29), [sizes, (31,)])


@pytest.mark.parametrize("name", [name for name in ABC if "global" not in name])
def test_equal_sizes_do_not_broadcast_and_one_slot_will_do(name):
    window = {"n": 4} if "bounded" in name else {}
    module = ABC[name](c=16, h=4, m=4, **window)
    assert_equals_definition(module, torch.randn(4, 16, 4), [(STEP,), (4,)])
    assert_equals_definition(ABC[name](m=1), torch.randn(1, C, 12), [(STEP, 5)])


@pytest.mark.parametrize(
    "build",
    [
        lambda: abc(n=1),
        lambda: abc(n=2, m=5),
        lambda: abc("relu", n=120, m=7),
        lambda: abc(controls.LinformerControl(1)),
        lambda: abc(controls.LinformerControl(70)),
        lambda: abc(controls.DilatedControl(40)),
        lambda: abc(controls.CompressiveControl(40)),
    ],
)
def test_extreme_sizes(build):
    clip = torch.randn(2, C, 170)
    clip[1, :, 30:47] = torch.nan
    assert_equals_definition(build(), clip, [(STEP, 11, 140)])


@pytest.mark.parametrize("name", ["exp", "relu-bounded", "cluster", *SCHEDULED])
def test_autocast_keeps_the_state_in_float32(name):
    module, clip = ABC[name](), torch.randn(2, C, 12)
    expected = module(clip)
    with torch.autocast("cpu", torch.bfloat16):
        for path, y in [("forward", module(clip)), *streamed_paths(module, clip)]:
            assert (y - expected).abs().mean() < 0.02 * expected.abs().max(), path
    assert {p.dtype for p in module.get_state() if p.is_floating_point()} == {torch.float32}


@pytest.mark.parametrize(("use_kernel", "steps"), [(True, 20_000), (False, 600)])
@torch.no_grad()
def test_tokens_still_count_after_a_hundred_million_others(use_kernel, steps):
    """Each new weight is then below half the last bit of a float32 sum."""
    module = abc()
    module.use_kernel = use_kernel
    module.forward_steps(torch.randn(1, C, 100))
    position, shift, *sums = module.get_state()
    module.set_state((position + 2**27, shift + 3, *(x * 2**20 for x in sums)))
    twin, start = copy.deepcopy(module).double(), module.get_state()

    clip = torch.randn(1, C, steps)
    advance(module, clip)
    twin.forward_steps(clip.double())

    def gained(state):
        return sum(state[i].double() - start[i].double() for i in (2, 4))  # with remainders

    assert torch.equal(module.get_state()[1], start[1])
    ours, expected = (gained(m.get_state()) for m in (module, twin))
    require_close(ours, expected, "what the totals gained", 1e-4)


@pytest.mark.long
@pytest.mark.parametrize("name", ["exp", "sigmoid-bounded", "random", "compressive"])
@torch.no_grad()
def test_error_does_not_grow_in_bfloat16(name):
    module, clip = ABC[name]().bfloat16(), (torch.randn(1, C, 100_000) + 1).bfloat16()
    expected = copy.deepcopy(module).double()(clip.double())
    error = (stream(module, clip, (*[STEP] * 4, 46)) - expected).abs()
    assert error[:, :, -1000:].max() <= 2 * error[:, :, 20:1020].max()


@pytest.mark.long
@pytest.mark.parametrize(("n", "slope"), [(None, 0), (None, 1e-5), (N, 0)])
@torch.no_grad()
def test_three_million_steps_on_the_kernel(n, slope):
    """Scores that creep upwards would wear out sums that are rescaled at each new maximum."""
    module, block = steered("exp", n), 30_000
    if slope:
        module.control.weight[:, 1:] = 0
    twin = copy.deepcopy(module).double()
    for start in range(0, 100 * block, block):
        clip = torch.randn(1, C, block) + 1
        clip[:, 0] = slope * torch.arange(start, start + block)
        outputs, expected = module.forward_steps(clip), twin.forward_steps(clip.double())
        require_close(outputs, expected, f"after {start} steps", 2e-6)
    assert module.last_path == "kernel"
