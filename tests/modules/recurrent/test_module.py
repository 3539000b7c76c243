"""The Compact Recurrent block on tokens: the contract, hard input and the choice of path."""

import itertools

import pytest
import torch
from torch import nn

from co_nystrom.modules.recurrent import CoCompactRecurrentBlock
from co_nystrom.testing import check_module, definition
from co_nystrom.testing.compare import require_close
from co_nystrom.testing.feeding import MIXED, STEP, advance, join, stream
from oracle import assert_equals_definition, streamed_paths
from recurrent_zoo import VARIANTS, L, block
from zoo import C, H

variants = pytest.mark.parametrize("variant", VARIANTS)
cells = pytest.mark.parametrize("cell", ["gru", "ncgru"])


@variants
def test_conforms(variant):
    # In bfloat16 modReLU jumps now and then, which over a few steps would pass for growth.
    check_module(block(variant), (2, C), age=512 if "ncgru" in variant else 64)


@cells
def test_the_torch_form_conforms(cell):
    module = block(cell, num_layers=1)
    module.use_kernel = False
    check_module(module, (1, C), age=64)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@variants
def test_conforms_on_cuda(variant):
    check_module(block(variant).cuda(), (2, C))


@pytest.mark.parametrize(("variant", "depth"), list(itertools.product(VARIANTS, range(1, 7))))
def test_every_depth_with_every_option(variant, depth):
    module = block(variant, length=3, num_layers=depth, dim_feedforward=None, dropout=0.1)
    assert [layer.linear1.out_features for layer in module.layers] == [4 * C] * depth
    assert_equals_definition(module, torch.randn(1, C, 8), [(STEP, 4)])
    assert module.last_path == "kernel"


@variants
def test_chunks_across_segment_edges_with_streams_at_their_own_places(variant):
    clip = torch.randn(L + 1, C, 4 * L + 29)
    for b in range(L):
        clip[b, 0, :b] = torch.nan
    clip[1, :, 12 : 13 + 2 * L] = clip[L] = torch.inf
    assert_equals_definition(block(variant), clip, [(*[STEP] * 2, 5, 1, 17, 1, 3 * L + 1, 2, 2, 3)])


@cells
@pytest.mark.parametrize(
    ("streams", "c", "h", "length", "steps"),
    [(4, 16, 4, 4, 4), (2, 8, 2, 1, 6), (1, 35, 5, 17, 40), (2, 3, 3, 2, 9), (19, 8, 2, 3, 30)],
    ids=["equal sizes", "one token a segment", "odd sizes", "narrow", "many streams"],
)
def test_awkward_shapes(cell, streams, c, h, length, steps):
    clip = torch.randn(streams, c, steps)
    clip[-1, 0, 2] = torch.nan
    module = block(cell, c=c, h=h, length=length)
    assert_equals_definition(module, clip, [(STEP, STEP, steps), (steps,)])


@cells
def test_constant_zero_and_strided_tokens(cell):
    clip = torch.randn(24, 2 * C, 3).permute(2, 1, 0)[:, ::2, ::2]
    clip[0], clip[1] = 0, torch.randn(C, 1)
    assert_equals_definition(block(cell), clip)


@variants
@torch.no_grad()
def test_later_tokens_do_not_move_earlier_outputs(variant):
    module, clip = block(variant), torch.randn(2, C, 3 * L)
    expected = module(clip)
    for t in (1, L, L + 1, 2 * L - 1):
        changed = torch.cat([clip[:, :, :t], 1e4 * torch.randn(2, C, 3 * L - t)], 2)
        for name, y in [("forward", module(changed)), *streamed_paths(module, changed, [(7,)])]:
            require_close(y[:, :, :t], expected[:, :, :t], f"{name} before step {t}")


@variants
def test_one_huge_token(variant):
    module, clip = block(variant), torch.randn(4, C, 4 * L)
    clip[:3, :, L + 1] *= torch.tensor([30, 1e3, 1e6])[:, None]
    clip[3, :, L + 1] = 3e38 * clip[3, :, L + 1].sign()
    assert_equals_definition(module, clip, start=2 * L)
    for name, y in streamed_paths(module, clip):
        assert y.isfinite().all(), name
        assert all(part.isfinite().all() for part in module.get_state()), name


@cells
def test_logits_of_a_hundred_give_finite_outputs_and_gradients(cell):
    module, clip = block(cell), torch.randn(2, C, 3 * L, requires_grad=True)
    for layer in module.layers:
        layer.self_attn.in_proj_weight.data[: 2 * C] = 7 * torch.eye(C).repeat(2, 1)
    assert_equals_definition(module, clip.detach())
    loss = (module(clip) + module.forward_steps(clip)).square().sum()
    assert all(g.isfinite().all() for g in torch.autograd.grad(loss, [clip, *module.parameters()]))


@cells
@torch.no_grad()
def test_the_memory_is_all_that_crosses_an_edge(cell):
    module, clip = block(cell), torch.randn(1, C, 2 * L)
    expected = module(clip)[:, :, L:]
    for use_kernel in (False, True):
        module.use_kernel = use_kernel
        module.clean_state()
        module.forward_steps(clip[:, :, :L])
        position, memory, *rest = module.get_state()
        module.set_state((position, memory, *map(torch.randn_like, rest)))
        require_close(stream(module, clip[:, :, L:]), expected, "with all else overwritten")
    assert (module(clip[:, :, L:]) - expected).abs().max() > 1e-2


def test_what_the_switches_leave():
    full, forgetful, table = block(), block("gru-no-memory"), block("gru-table")
    assert (full.unbounded_memory, full.receptive_field) == (True, 1)
    assert (forgetful.unbounded_memory, forgetful.receptive_field) == (False, L)
    assert forgetful.memory_rnn is None
    assert table.position_rnn is None
    assert table.position_table.shape == (L, C)
    clip = torch.randn(1, C, 2 * L)
    require_close(forgetful(clip)[:, :, L:], forgetful(clip[:, :, L:]), "a segment on its own")
    assert sum(part.numel() for part in full.initial_state(1)[1:]) == 2 * C + 2 * 2 * (L + 1) * C


@variants
@torch.no_grad()
def test_the_two_forms_hand_a_stream_back_and_forth(variant):
    module, clip, outputs = block(variant), torch.randn(2, C, 24), []
    clip[1, 0, 7:10] = torch.nan
    module.set_state([torch.zeros_like(part) for part in module.initial_state(2)])
    for i, chunk in enumerate(clip.split(3, 2)):
        module.use_kernel = i % 2 == 0
        outputs += advance(module, chunk, (3,) if i % 4 > 1 else (STEP,))
        assert module.last_path == ("kernel" if module.use_kernel else "torch")
    require_close(join(outputs), definition(module, clip), "the whole stream")


@torch.no_grad()
def test_a_position_beyond_32_bits():
    module, clip = block("gru-table"), torch.randn(1, C, 2 * L)
    position, *rest = module.initial_state(1)
    for use_kernel in (False, True):
        module.use_kernel = use_kernel
        module.set_state((position + L * 2**40, *rest))
        require_close(stream(module, clip, MIXED), module(clip), "an old stream")


def test_a_replaced_part_steps_through_torch():
    module, clip = block(), torch.randn(1, C, 2 * L)
    module.forward_step(clip[:, :, 0])
    module.norm = nn.RMSNorm(C)
    module.clean_state()
    require_close(stream(module, clip), definition(module, clip), "with another norm")
    assert module.last_path == "torch"


@cells
def test_weights_saved_in_mid_stream_load_at_another_batch_size(cell):
    saved, loaded, clip = block(cell), block(cell), torch.randn(8, C, 2 * L)
    stream(saved, clip[:, :, :7])
    loaded.load_state_dict(saved.state_dict())
    require_close(stream(loaded, clip[:1]), saved(clip[:1]), "the loaded block")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cell": "lstm"}, ValueError, "`cell` to be one of 'gru', 'ncgru', but got 'lstm'"),
        ({"embed_dim": 0}, ValueError, "`embed_dim` to be at least 1"),
        ({"num_heads": 3}, ValueError, "`num_heads` to divide `embed_dim`"),
        ({"segment_len": 0}, ValueError, "`segment_len` to be at least 1"),
        ({"segment_len": 2.5}, TypeError, "`segment_len` to be an integer"),
        ({"num_layers": 0}, ValueError, "`num_layers` to be at least 1"),
        ({"dim_feedforward": 0}, ValueError, "`dim_feedforward` to be at least 1"),
        ({"memory": "yes"}, TypeError, "`memory` to be True or False"),
        ({"recurrent_position": 1}, TypeError, "`recurrent_position` to be True or False"),
        ({"dropout": 1.5}, ValueError, "`dropout` to be between 0 and 1"),
        ({"cell": "ncgru", **VARIANTS["no-rnn"]}, ValueError, "leaves no RNN"),
    ],
)
def test_impossible_arguments(options, error, message):
    with pytest.raises(error, match=message):
        CoCompactRecurrentBlock(**{"embed_dim": C, "num_heads": H, "segment_len": L, **options})
