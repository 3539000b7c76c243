"""A conversion keeps or refuses what was done to a module, and takes the masks that it can."""

import continual as co
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from co_nystrom import CoWindowAttention, convert
from co_nystrom.nn import NSAttention
from co_nystrom.testing.compare import require_close
from zoo import RETRO, C, H, N, shaken

T = 10
AGE = torch.arange(T)[:, None] - torch.arange(T)


def torch_encoder(batch_first=True):
    layer = nn.TransformerEncoderLayer(C, H, 12, 0.0, nn.ReLU(), batch_first=batch_first)
    encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(C), enable_nested_tensor=False)
    for own in encoder.layers:  # Torch's copies of a layer hide this behind a plain function.
        vars(own).pop("activation", None)
    return shaken(encoder)


def host_encoder():
    layer = co.TransformerEncoderLayerFactory(C, H, dim_feedforward=12, sequence_len=N)
    return shaken(co.TransformerEncoder(layer, 1))


def hooked(part):
    part.register_forward_hook(lambda _, inputs, out: 2 * out if torch.is_tensor(out) else None)


def pruned(part):
    prune.l1_unstructured(part, "bias", 0.5)


@pytest.mark.parametrize(
    ("path", "alter"),
    [
        ("layers.0.linear1", hooked),
        ("layers.0.activation", hooked),
        ("norm", hooked),
        ("layers.1.norm1", pruned),
        ("layers.1.linear2", parametrizations.weight_norm),
    ],
)
def test_a_part_that_is_kept_stays_altered(path, alter):
    encoder, x = torch_encoder(), torch.randn(2, N, C)
    alter(encoder.get_submodule(path))
    steps = convert(encoder, CoWindowAttention(C, H, N)).forward_steps(x.mT)
    require_close(steps.mT, encoder(x, AGE[:N, :N] < 0), "steps")


@pytest.mark.parametrize(
    ("path", "alter"),
    [
        ("", hooked),
        ("layers.0", hooked),
        ("layers.0.dropout1", hooked),
        ("layers.1.self_attn", hooked),
        ("layers.1.self_attn.out_proj", hooked),
        ("layers.1.self_attn.out_proj", pruned),
    ],
)
def test_an_altered_part_that_would_go_is_refused(path, alter):
    encoder = torch_encoder()
    alter(encoder.get_submodule(path))
    with pytest.raises(ValueError, match=r"hook|pruned"):
        convert(encoder, CoWindowAttention(C, H, N))


def test_the_hosts_pruned_linear_layer_is_refused():
    encoder = host_encoder()
    pruned(next(part for part in encoder.modules() if isinstance(part, co.Linear)))
    with pytest.raises(ValueError, match="linear layer has a hook or pruning"):
        convert(encoder, CoWindowAttention(C, H, N))


@pytest.mark.parametrize("alter", [hooked, lambda part: pruned(part.out_proj)])
def test_the_other_conversions_refuse_too(alter):
    drop_in, exact = NSAttention(C, H, N), nn.MultiheadAttention(C, H)
    alter(drop_in), alter(exact)
    with pytest.raises(ValueError, match=r"hook|pruned"):
        co.continual(drop_in)
    with pytest.raises(ValueError, match="hook, pruning"):
        CoWindowAttention.build_from(exact, N)


def test_an_attention_within_a_function_is_refused():
    inner = host_encoder()
    model = co.Sequential(host_encoder(), co.Lambda(lambda x: inner(x), takes_time=True))
    with pytest.raises(ValueError, match=r"'1' \(Lambda\): its function holds an attention"):
        convert(model, CoWindowAttention(C, H, N))


@pytest.mark.parametrize(
    ("options", "mask"),
    [({}, (AGE < 0) | (AGE >= N)), (RETRO, torch.zeros(T, T)), (RETRO, AGE > T)],
    ids=["band", "zeros", "false"],
)
def test_a_converted_encoder_takes_the_mask_that_it_computes(options, mask):
    encoder, x = torch_encoder(batch_first=False), torch.randn(T, 2, C)
    (adapter,) = convert(nn.ModuleList([encoder]), CoWindowAttention(C, H, N, **options))
    require_close(adapter(x, mask), encoder(x, mask), "outputs")
    assert adapter(x, mask).is_contiguous()
    assert adapter.forward_steps(x).is_contiguous()
    with pytest.raises(ValueError, match="another pattern"):
        adapter(x, (AGE < 0) | (AGE >= N - 1))


def test_copies_of_a_query_with_a_gap_are_self_attention():
    host = co.SingleOutputMultiheadAttention(C, H, sequence_len=N, batch_first=True)
    (adapter,) = convert(nn.ModuleList([shaken(host)]), CoWindowAttention(C, H, N))
    x = torch.randn(2, C)
    x[0, 0] = torch.nan
    assert adapter.forward_step(x, x.clone(), x.clone()).isnan().all(1).tolist() == [True, False]
