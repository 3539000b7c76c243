"""The two cells: torch's GRU, the orthogonal matrix, and a state that stays finite."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from co_nystrom.functional import cells
from co_nystrom.kernels.plan import Plan
from co_nystrom.kernels.runner import Runner
from co_nystrom.modules.cells import NCGRUCell, lower_gru
from co_nystrom.modules.recurrent import CoCompactRecurrentBlock
from co_nystrom.testing import definition
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.feeding import STEP, stream
from oracle import streamed_paths
from recurrent_zoo import L, block
from zoo import C, H


def rnns(module):
    return module.position_rnn, module.memory_rnn


@pytest.mark.parametrize("form", [cells.gru, cells.fused_gru])
def test_the_gru_is_torchs(form):
    gru, x, hidden = nn.GRU(C, C, batch_first=True), torch.randn(3, 7, C), torch.randn(3, C)
    require_close(form(x, hidden, list(gru.parameters())), gru(x, hidden[None])[0], "the states")


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("steps", [1, 6])
def test_the_gru_kernel_runs_any_torch_gru(bias, steps):
    gru, x = nn.GRU(5, 19, bias=bias, batch_first=True), torch.randn(2, 3 * steps, 5)
    plan, hidden, outputs = Plan(2 * steps, 5), np.zeros((2, 19), np.float32), []
    out = lower_gru(plan, plan.input, hidden, list(gru.parameters()))
    for chunk in x.split(steps, 1):
        plan.input[...] = chunk.flatten(0, 1).numpy()
        Runner(plan).run()
        outputs.append(torch.tensor(out).view(2, steps, 19))
    require_close(torch.cat(outputs, 1), gru(x)[0], "the states")


@pytest.mark.parametrize(
    ("form", "shapes"),
    [(cells.gru, [(6, 2), (6, 2), 6, 6]), (cells.ncgru, [(6, 2), (4, 2), 4, (2, 2), 2])],
)
def test_first_and_second_derivatives(form, shapes):
    inputs = [torch.randn(s).double().requires_grad_() for s in [(2, 3, 2), (2, 2), *shapes]]

    def run(x, hidden, *weights):
        return form(x, hidden, weights)

    assert torch.autograd.gradcheck(run, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(run, inputs)


def test_a_saturated_modrelu_passes_no_gradient():
    module, clip = block("ncgru").double(), torch.randn(1, C, 2 * L).double()
    module.position_rnn.modrelu_bias.data[::2] = 2 * cells.CEILING
    weight = module.position_rnn.modrelu_bias
    got, wanted = (
        torch.autograd.grad((y * clip).sum(), weight)[0]
        for y in (module(clip), definition(module, clip))
    )
    require_close(got, wanted, "the gradient")
    assert (got[::2] == 0).all()


@pytest.mark.parametrize("channels", [1, 7, 8])
def test_u_starts_orthogonal(channels):
    cell = NCGRUCell(channels, None, None)
    assert torch.equal(cell.skew, -cell.skew.T)
    assert cell.signs.abs().eq(1).all()
    require_close(cell.orthogonal().T @ cell.orthogonal(), torch.eye(channels), "UᵀU", 1e-6)


def test_u_stays_orthogonal_after_training():
    module = CoCompactRecurrentBlock(C, H, 3, cell="ncgru")
    before = [rnn.orthogonal().detach() for rnn in rnns(module)]
    optimizer = torch.optim.AdamW(module.parameters(), 0.05)
    for _ in range(30):
        clip = torch.randn(8, C, 12)
        optimizer.zero_grad()
        (module(clip)[:, :, 3:] - clip[:, :, :-3]).square().mean().backward()
        optimizer.step()
    for rnn, first in zip(rnns(module), before, strict=True):
        u = rnn.orthogonal()
        assert (u - first).abs().max() > 0.1
        require_close(u.T @ u, torch.eye(C), "UᵀU", 1e-5)


@pytest.mark.parametrize("size", [1e-2, 1.0, 30.0])
@torch.no_grad()
def test_the_kernel_follows_edits_in_place_of_a_and_d(size):
    module, clip = block("ncgru"), torch.randn(1, C, 2 * L)
    stream(module, clip)
    binding = module._binding
    for name in ("skew", "signs", "skew"):
        for rnn in rnns(module):
            if name == "skew":
                rnn.skew.numpy()[-1] += size * torch.randn(C).numpy()
            else:
                rnn.signs.numpy()[0] *= -1
        twin = copy.deepcopy(module).double()
        module.forward_step(clip[:, :, 0], update_state=False)
        got = stream(module, clip, (STEP, 4))
        require_close(got, stream(twin, clip.double()), f"after an edit of {name}", 1e-5)
    assert module._binding is binding is not None


@torch.no_grad()
def pushed(module):
    """Open the reset gate and raise modReLU's bias, so that every step adds to the state."""
    for rnn in rnns(module):
        rnn.weight_hh.zero_()
        rnn.bias[:C], rnn.bias[C:] = 20, -20
        rnn.modrelu_bias.fill_(200)
    return module


def test_a_state_that_is_pushed_to_grow_stops_at_the_ceiling():
    module = pushed(block("ncgru"))
    for name, y in streamed_paths(module, torch.randn(1, C, 200), [(200,)]):
        assert y.isfinite().all(), name
        assert cells.CEILING / 2 < module.get_state()[1].abs().max() <= cells.CEILING, name


@pytest.mark.long
@pytest.mark.parametrize("kind", ["gru", "ncgru", "pushed"])
@torch.no_grad()
def test_the_state_is_finite_after_a_million_steps(kind):
    module = pushed(block("ncgru")) if kind == "pushed" else block(kind)
    for _ in range(100):
        clip = torch.randn(1, C, 10_000)
        clip[:, :, torch.randperm(9000)[:50]] *= 10 ** (30 * torch.rand(50))
        outputs = module.forward_steps(clip)
        assert outputs.isfinite().all()
    position, memory, hidden, *caches = module.get_state()
    assert (module.last_path, position.item()) == ("kernel", 1_000_000)
    assert all(cache.isfinite().all() for cache in caches)
    assert torch.cat([memory, hidden]).abs().max() <= 1.001 * (
        1 if kind == "gru" else cells.CEILING
    )
    if kind != "pushed":  # These weights forget, so a young stream comes to the same outputs.
        expected = definition(module, clip[:, :, -500:])
        require_close(outputs[:, :, -50:], expected[:, :, -50:], "the last steps")


@pytest.mark.long
@pytest.mark.parametrize("cell", ["gru", "ncgru"])
@torch.no_grad()
def test_error_does_not_grow_in_bfloat16(cell):
    module = block(cell, length=20, num_layers=1).bfloat16()
    clip = (torch.randn(1, C, 100_000) + 1).bfloat16()
    expected = copy.deepcopy(module).double()(clip.double())
    error = (stream(module, clip, (STEP, STEP, STEP, 94)) - expected).abs()
    assert error[:, :, -1000:].max() <= 2 * error[:, :, :1000].max()
