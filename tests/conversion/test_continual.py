"""`co.continual` on the drop-ins."""

import continual as co
import pytest
import torch
from torch import nn

import co_nystrom
from zoo import C, H, M, N

TWINS = {
    co_nystrom.CoNystromAttention: lambda **options: co_nystrom.nn.NystromAttention(
        C, H, N, M, conv_kernel_size=3, **options
    ),
    co_nystrom.CoABC: lambda **options: co_nystrom.nn.ABCAttention(C, H, M, **options),
    co_nystrom.NSAttention: lambda **options: co_nystrom.nn.NSAttention(C, H, N, **options),
}


@pytest.mark.parametrize("kind", TWINS)
def test_it_gives_the_streaming_module_on_a_copy_of_the_weights(kind):
    drop_in = TWINS[kind](newton_schulz=2, dropout=0.3, bias=False, dtype=torch.float64)
    streaming = co.continual(drop_in)
    assert type(streaming) is kind
    assert (streaming.newton_schulz, streaming.dropout, streaming.training) == (2, 0.3, True)
    weights = {key: x for key, x in streaming.state_dict().items() if "landmarks" not in key}
    torch.testing.assert_close(weights, drop_in.state_dict(), rtol=0, atol=0)
    assert not set(streaming.parameters()) & set(drop_in.parameters())


@pytest.mark.parametrize("kind", TWINS)
def test_the_result_steps_on_its_kernel_in_a_chain(kind):
    model = co.continual(nn.Sequential(TWINS[kind](), nn.ReLU()).eval())
    model.forward_step(torch.randn(1, C))
    assert model[0].last_path == "kernel"


def test_a_window_is_needed_except_by_abc():
    for drop_in in (
        co_nystrom.nn.NSAttention(C, H),
        co_nystrom.nn.NystromAttention(C, H, num_landmarks=M),
    ):
        with pytest.raises(ValueError, match="`sequence_len`"):
            co.continual(drop_in)
