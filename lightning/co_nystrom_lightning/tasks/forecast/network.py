"""The forecasting network: a linear forecast, and an encoder that corrects it.

    tokens ─┬─ each target's last `lookback` values ─ linear ──────────────────┬─ + ─ forecast
            └─ numbers less their mean over as many ─ conv ─ encoder ─ linear ─┘

Only the linear forecast sees a column's level, so a drift cannot take the encoder to values that it
was never trained on.
"""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import continual as co
import torch
from torch import Tensor, nn

from co_nystrom import CoCausalConv

from ...data.features import RowEncoder
from .config import ForecastConfig
from .shared_conv import SharedConv


def build_network(config: ForecastConfig, spec: Mapping[str, Any]) -> nn.Module:
    """Tokens `(B, size, T)` to forecasts `(B, targets·horizon, T)`, target by target.

    It awaits its weights. Without a `lookback` in the task's `spec`, it is the lower branch alone,
    on the tokens as they are.
    """
    encoder = RowEncoder.from_dict(spec["table"]["encoder"])
    targets, lookback = spec["targets"], spec.get("lookback")
    learnt = co.Sequential(
        CoCausalConv(encoder.size, config.width, config.kernel_size),
        config.mechanism.build(config),
        CoCausalConv(config.width, len(targets) * config.horizon, 1),  # Linear, with a kernel.
    )
    if not lookback:
        return learnt
    branches = OrderedDict(
        linear=linear_forecast(encoder, targets, config.horizon, lookback),
        correction=co.Sequential(OrderedDict(centring=centring(encoder, lookback), learnt=learnt)),
    )
    return co.BroadcastReduce(branches)


def linear_forecast(
    encoder: RowEncoder, targets: Sequence[str], horizon: int, lookback: int
) -> co.Sequential:
    """Each target's horizon from its own past, by the weights of the last layer."""
    places = [encoder.index(name) for name in targets]
    picked = _constant_map(torch.eye(encoder.size)[places])
    return co.Sequential(picked, SharedConv(len(places), horizon, lookback))


def centring(encoder: RowEncoder, lookback: int) -> co.BroadcastReduce:
    """Takes from each numeric channel its mean over the last `lookback` tokens."""
    places = [place for place, column in enumerate(encoder.columns) if not column.categories]
    pick = torch.eye(encoder.size)[places]
    means = SharedConv(len(places), 1, lookback)
    less_means = co.Sequential(_constant_map(pick), means, _constant_map(-pick.T))
    return co.BroadcastReduce(co.Identity(), less_means)


def _constant_map(matrix: Tensor) -> co.Linear:
    layer = co.Linear(matrix.shape[1], matrix.shape[0], bias=False, channel_dim=1)
    layer.weight = nn.Parameter(matrix.contiguous(), requires_grad=False)
    return layer
