"""What `--model` chooses for `translate`: the decoder. Each builder imports torch itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from ...config.mechanisms import Mechanism, ModelKeys

if TYPE_CHECKING:
    from torch import nn


class _Keys(ModelKeys, Protocol):
    source_slots: int
    decoder_layers: int


def stack(kind: type[nn.Module], count: int, config: _Keys) -> Any:
    """Their self-attention and feed-forward blocks add nothing at first, which speeds learning."""
    from torch import nn

    sizes = config.width, config.heads, config.feedforward, config.dropout
    layers: list[Any] = [kind(*sizes, batch_first=True, norm_first=True) for _ in range(count)]
    for layer in layers:
        nn.init.zeros_(layer.self_attn.out_proj.weight)
        nn.init.zeros_(layer.linear2.weight)
    return nn.ModuleList(layers)


def _exact(config: _Keys) -> nn.ModuleList:
    from torch import nn

    layers = stack(nn.TransformerDecoderLayer, config.decoder_layers, config)
    for layer in layers:
        # The source's words reach the logits from the first update on, as they are.
        nn.init.eye_(layer.multihead_attn.in_proj_weight[2 * config.width :])
        nn.init.eye_(layer.multihead_attn.out_proj.weight)
    return layers


def _abc(config: _Keys) -> nn.ModuleList:
    """The exact decoder's first weights, around ABC. The layers share each kind's control."""
    from co_nystrom.controls import MLPControl
    from co_nystrom.nn import ABCAttention

    layers = _exact(config)
    for name, slots in ("self_attn", config.landmarks), ("multihead_attn", config.source_slots):
        options: dict[str, Any] = {"control": MLPControl(), "dropout": config.dropout}
        for layer in layers:
            attention = ABCAttention(config.width, config.heads, slots, **options)
            attention.load_state_dict(getattr(layer, name).state_dict(), strict=False)
            setattr(layer, name, attention)
    return layers


MODELS = {
    "exact": Mechanism(_exact, "exact", unused=("landmarks", "source_slots", "timed_lengths")),
    "abc": Mechanism(_abc, "abc"),
}
