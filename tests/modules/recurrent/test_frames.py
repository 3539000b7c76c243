"""The Compact Recurrent block on video."""

import pytest
import torch

from co_nystrom.testing import check_module, definition
from co_nystrom.testing.compare import identical, require_close
from co_nystrom.testing.feeding import STEP, stream
from oracle import assert_equals_definition
from recurrent_zoo import VARIANTS, block
from zoo import C

P = 3


@pytest.mark.parametrize("variant", VARIANTS)
def test_conforms(variant):
    check_module(block(variant, length=P, num_layers=1), (2, C, P), age=32)


@pytest.mark.parametrize("cell", ["gru", "ncgru"])
@pytest.mark.parametrize("patches", [1, P])
def test_deep_blocks_with_missing_and_huge_patches(cell, patches):
    clip = torch.randn(3, C, 9, patches)
    clip[0, 1, 2:4, -1] = clip[1] = torch.nan
    clip[2, :, 1, 0] = 3e38 * torch.randn(C).sign()
    module = block(cell, length=patches, num_layers=3)
    assert_equals_definition(module, clip, [(STEP, 4)])
    assert module.last_path == "torch"
    assert module.get_state()[0].tolist() == [7 * patches, 0, 9 * patches]


def test_patches_attend_in_both_directions_and_frames_in_one():
    module, clip = block(length=P), torch.randn(1, C, 3, P)
    changed = clip.clone()
    changed[:, :, 1, -1] = torch.randn(C)
    moved = (module(changed) - module(clip)).abs().amax(1)[0]
    assert (moved[0] == 0).all()
    assert (moved[1:] > 1e-4).all()


def test_no_frames():
    assert block(length=P)(torch.randn(2, C, 0, P)).shape == (2, C, 0, P)


def test_a_frame_of_another_size_is_refused():
    message = r"\(streams, 8\), or \(streams, 8, 3\) for video, but got \(1, 8, 4\)"
    with pytest.raises(ValueError, match=message):
        block(length=P).forward_step(torch.randn(1, C, 4))


@torch.no_grad()
def test_frames_and_tokens_meet_only_at_an_edge():
    module, frame, tokens = block(length=P), torch.randn(1, C, P), torch.randn(1, C, P + 1)
    stream(module, tokens)
    before = module.get_state()
    with pytest.raises(ValueError, match=r"\[1\] tokens into one"):
        module.forward_step(frame)
    assert identical(list(module.get_state()), list(before))
    # The pure step can't look, so it ends the open segment.
    assert module._forward_step(frame, before)[1][0].item() == 3 * P

    stream(module, tokens[:, :, 2:])
    module.forward_step(frame)
    twin = block(length=P).double()
    twin.load_state_dict(module.state_dict())
    twin.set_state(module.get_state())
    require_close(stream(module, tokens), stream(twin, tokens.double()), "tokens after a frame")
    assert module.last_path == "kernel"


def test_the_memory_rnn_learns_from_later_frames():
    module, clip = block(length=P).double(), torch.randn(2, C, 4, P, dtype=torch.float64)
    weights, mix = list(module.memory_rnn.parameters()), torch.randn_like(clip)
    ours = torch.autograd.grad((module(clip) * mix).sum(), weights)
    wanted = torch.autograd.grad((definition(module, clip) * mix).sum(), weights)
    for got, expected in zip(ours, wanted, strict=True):
        assert expected.abs().max() > 1e-3
        require_close(got, expected, "the gradient")
