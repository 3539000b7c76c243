"""What the attention modules offer beside the contract."""

import pytest
import torch
from torch import nn

from co_nystrom import CoNystromAttention, CoWindowAttention
from co_nystrom.testing.compare import identical, require_close
from co_nystrom.testing.definitions.heads import last, project
from co_nystrom.testing.definitions.nystrom import segments, weights
from co_nystrom.testing.feeding import stream
from zoo import RETRO, ZOO, C, H, M, N, nystrom, shaken, window


@pytest.mark.parametrize("name", ["nystrom-conv", "nystrom-fixed", "nystrom-retro"])
@pytest.mark.parametrize("use_kernel", [True, False])
@torch.no_grad()
def test_attention_weights_are_the_newest_querys(name, use_kernel):
    module, clip = ZOO[name](), torch.randn(2, C, 2 * N + 3)
    module.use_kernel = use_kernel
    clip[1, 0, [4, 11]] = torch.nan
    for t in range(clip.shape[2]):
        module.forward_step(clip[:, :, t])
        state, actual = module.get_state(), module.attention_weights()
        assert identical(list(module.get_state()), list(state))
        for b, tokens in enumerate(clip.mT[:, : t + 1]):
            q, k, _ = project(module, tokens[tokens.isfinite().all(1)])
            newest = q.shape[1] - 1
            row = weights(module, q, k, last(N, newest), segments(N, M, newest))[:, -1]
            expected = nn.functional.pad(row, (N - row.shape[1], 0))
            require_close(actual[b], expected, f"stream {b} at step {t}")


def test_attention_weights_need_a_stream():
    with pytest.raises((ValueError, RuntimeError), match="step"):
        nystrom().attention_weights()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("batch_first", [True, False])
def test_build_from_keeps_the_function_of_multihead_attention(bias, batch_first):
    mha = nn.MultiheadAttention(C, H, 0.25, bias, batch_first=batch_first, dtype=torch.float64)
    clip = torch.randn(2, C, 3, dtype=torch.float64)
    x = clip.mT if batch_first else clip.permute(2, 0, 1)
    y = shaken(mha)(x, x, x)[0]
    expected = y.mT if batch_first else y.permute(1, 2, 0)

    exact = CoWindowAttention.build_from(mha, 3, **RETRO).eval()
    full_rank = CoNystromAttention.build_from(mha, 3, 3, pinv_iterations=None, **RETRO).eval()
    for module in (exact, full_rank):
        require_close(module(clip), expected, type(module).__name__)
        assert module.dropout == 0.25
        keys = {key for key in module.state_dict() if "landmarks" not in key}
        assert keys == mha.state_dict().keys()
        assert module.in_proj_weight.data_ptr() != mha.in_proj_weight.data_ptr()


@pytest.mark.parametrize(
    "option", [{"kdim": 4}, {"vdim": 4}, {"add_bias_kv": True}, {"add_zero_attn": True}], ids=str
)
def test_build_from_names_what_it_cannot_keep(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        CoNystromAttention.build_from(nn.MultiheadAttention(C, H, **option), N, M)


@pytest.mark.parametrize("output", ["single", "retroactive"])
@pytest.mark.parametrize("build", [nystrom, lambda **o: nystrom("fixed", **o), window])
def test_dropout_acts_in_training_only(build, output):
    module, clip = build(dropout=0.5, output=output), torch.randn(2, C, 12)
    assert torch.equal(module(clip), module(clip))
    module.train()
    assert not torch.equal(module(clip), module(clip))
    first, second = (module.forward_steps(clip, update_state=False) for _ in range(2))
    assert not torch.equal(first, second)


@pytest.mark.parametrize(
    ("build", "field", "delay"),
    [
        (lambda: window(n=120), 120, 0),
        (lambda: window(n=120, **RETRO), 120, 119),
        (lambda: nystrom(n=120, m=7), 137, 0),
        (lambda: nystrom(n=120, m=4, **RETRO), 149, 119),
    ],
)
def test_receptive_field_and_delay(build, field, delay):
    module = build()
    assert (module.receptive_field, module.delay) == (field, delay)


@pytest.mark.parametrize("name", ["nystrom-retro", "window-retro"])
def test_a_retroactive_stream_answers_once_it_has_a_full_window(name):
    module, clip = ZOO[name](), torch.randn(2, C, N + 3)
    clip[0, 0, 0] = clip[1, 0, :3] = torch.nan
    outputs = module.forward_steps(clip, update_state=False)
    assert outputs.shape == (2, C, 3, N)
    assert outputs[0].isfinite().all()
    assert outputs[1, :, :2].isnan().all()
    assert outputs[1, :, 2].isfinite().all()

    assert all(module.forward_step(clip[:, :, t]) is None for t in range(N))
    require_close(stream(module, clip[:, :, N:]), outputs, "steps")
    assert module._forward_step(clip[:, :, -1], None)[0].isnan().all()
