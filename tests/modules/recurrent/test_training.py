"""The Compact Recurrent block's gradients, precision and capture."""

import copy

import pytest
import torch

from co_nystrom.modules.recurrent import CoCompactRecurrentBlock
from co_nystrom.testing import definition
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.feeding import MIXED, join, stream
from recurrent_zoo import VARIANTS, L, block
from user_modules import Step
from zoo import C, H

variants = pytest.mark.parametrize("variant", VARIANTS)
cells = pytest.mark.parametrize("cell", ["gru", "ncgru"])


@variants
def test_every_gradient_equals_the_definitions(variant):
    module, clip = block(variant).double().train(), torch.randn(2, C, 3 * L + 2).double()
    clip[1, 0, 3:6] = torch.nan
    variables, mix = [clip.requires_grad_(), *module.parameters()], torch.randn_like(clip)

    def gradients(y):
        return torch.autograd.grad((y.nan_to_num() * mix).sum(), variables)

    wanted = gradients(definition(module, clip))
    for call in (module.forward, module.forward_steps):
        for got, expected in zip(gradients(call(clip)), wanted, strict=True):
            require_close(got, expected, call.__name__)


@cells
def test_the_memory_rnn_learns_only_across_an_edge(cell):
    module = CoCompactRecurrentBlock(C, H, L, cell=cell)

    def largest_gradients(call, steps):
        clip = torch.randn(2, C, steps)
        loss = (call(clip) - clip).square().mean()
        grads = torch.autograd.grad(loss, module.memory_rnn.parameters(), materialize_grads=True)
        return [float(grad.abs().max()) for grad in grads]

    for call in (module.forward, module.forward_steps):
        assert min(largest_gradients(call, 4 * L)) > 1e-6
        assert max(largest_gradients(call, L)) == 0


@cells
@pytest.mark.parametrize("memory", [True, False])
def test_the_memory_learns_to_recall_the_segment_before(cell, memory):
    module = CoCompactRecurrentBlock(C, H, 2, cell=cell, memory=memory)
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(60):
        bits = torch.randn(32, 4).sign()
        clip = torch.zeros(32, C, 8)
        clip[:, 0] = bits.repeat_interleave(2, 1)
        loss = (module(clip)[:, 1, 3::2] - bits[:, :-1]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.1 if memory else loss > 0.9


def test_dropout_acts_in_training_only():
    module, clip = block(dropout=0.5), torch.randn(2, C, 2 * L)
    assert torch.equal(module(clip), module(clip))
    module.train()
    assert not torch.equal(module(clip), module(clip))
    assert not torch.equal(*(module.forward_steps(clip, update_state=False) for _ in range(2)))


@variants
def test_reset_parameters_fills_a_block_made_on_the_meta_device(variant):
    module = CoCompactRecurrentBlock(C, H, L, device="meta", **VARIANTS[variant])
    for tensor in module.to_empty(device="cpu").state_dict().values():
        tensor.fill_(torch.nan)
    module.reset_parameters()
    assert all(tensor.isfinite().all() for tensor in module.state_dict().values())


@pytest.mark.parametrize("variant", ["gru", "ncgru", "no-rnn"])
@pytest.mark.parametrize("shape", [(2, C, 3 * L), (2, C, 3, L)], ids=["tokens", "frames"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_and_autocast_keep_a_float32_state(variant, shape, dtype):
    module, clip = block(variant).train(), torch.randn(shape).to(dtype)
    halved = copy.deepcopy(module).to(dtype)
    for model, autocast in ((module, True), (halved, False)):
        with torch.autocast("cpu", dtype, enabled=autocast):
            outputs = model(clip), stream(model, clip, MIXED)
        for y in outputs:
            require_close(y, definition(model, clip), "half precision", tolerance=0.05)
        assert {part.dtype for part in model.get_state()[1:]} == {torch.float32}
        sum(outputs).float().square().mean().backward()
        assert all(p.grad.isfinite().all() for p in model.parameters())
    halved.forward_steps(torch.full_like(clip, torch.finfo(dtype).max))
    assert all(part.isfinite().all() for part in halved.get_state())


@variants
@pytest.mark.parametrize("shape", [(2, C), (2, C, L)], ids=["token", "frame"])
def test_a_step_reads_no_value_on_the_host(variant, shape):
    """Tensors on the meta device have no values, so any such read raises."""
    module = block(variant).to("meta")
    y, state = module._forward_step(torch.empty(shape, device="meta"), None)
    assert y.shape == shape
    assert [part.shape for part in state] == [part.shape for part in module.initial_state(2)]


@pytest.mark.parametrize("variant", ["gru", "ncgru-table"])
@torch.no_grad()
def test_an_exported_step_takes_any_batch_and_needs_no_solve(variant):
    module = block(variant, num_layers=1)
    if module.cell == "ncgru":
        constant = module.memory_rnn.orthogonal()
        module.memory_rnn.orthogonal = lambda: constant
    state, batch = module.initial_state(2), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        Step(module), (torch.randn(2, C), state), dynamic_shapes=(batch, (batch,) * len(state))
    )
    targets = " ".join(str(node.target) for node in program.graph.nodes)
    assert "linalg" not in targets
    assert "gru" not in targets.replace("ncgru", "")
    step = program.module()
    for streams in (1, 5):
        clip, state, outputs = torch.randn(streams, C, 3 * L), module.initial_state(streams), []
        clip[-1, 0, 3] = torch.nan
        for x in clip.unbind(2):
            y, state = step(x.contiguous(), state)
            outputs.append(y)
        require_close(join(outputs), definition(module, clip), "the exported step")


@cells
def test_forward_and_backward_compile(cell):
    module, clip = block(cell, length=2, num_layers=1).train(), torch.randn(2, C, 4)
    compiled = torch.compile(module.forward, backend="eager", fullgraph=True)
    weight = module.memory_rnn.weight_hh
    got, wanted = (torch.autograd.grad((f(clip) * clip).sum(), weight) for f in (compiled, module))
    require_close(*got, *wanted, "the compiled gradient")
