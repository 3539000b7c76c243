"""Attentions that have the same projections take each other's weights."""

import pytest
import torch
from torch import nn

import co_nystrom
from zoo import C, H, N, encoder, nystrom, window

OTHERS = {
    "window": window,
    "ns": lambda: co_nystrom.NSAttention(C, H, N),
    "abc": lambda: co_nystrom.CoABC(C, H, N, control="window"),
    "drop-in": lambda: co_nystrom.nn.NSAttention(C, H),
}


@pytest.mark.parametrize("name", OTHERS)
def test_continual_weights_load_strictly_and_fixed_landmarks_are_not_dropped(name):
    source, other = nystrom(), OTHERS[name]()
    other.load_state_dict(source.state_dict())
    assert torch.equal(other.in_proj_weight, source.in_proj_weight)
    with pytest.raises(RuntimeError, match="key_landmarks"):
        other.load_state_dict(nystrom("fixed").state_dict())


def test_torchs_encoder_finds_all_its_weights():
    source = encoder(nystrom())
    layer = nn.TransformerEncoderLayer(C, H, source.layers[0].linear1.out_features)
    theirs = nn.TransformerEncoder(layer, source.num_layers, enable_nested_tensor=False)
    missing, unexpected = theirs.load_state_dict(source.state_dict(), strict=False)
    assert not missing
    assert all("landmarks" in key for key in unexpected)
