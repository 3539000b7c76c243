"""What `--model` chooses for `language`. Each builder imports torch itself."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from ...config.mechanisms import Mechanism, ModelKeys, crt

if TYPE_CHECKING:
    from torch import nn

    from co_nystrom.modules.attention import StreamingAttention


class _Keys(ModelKeys, Protocol):
    kernel_size: int

    @property
    def clip_length(self) -> int: ...


def _transformer(attention: StreamingAttention, config: _Keys) -> nn.Module:
    """A convolution gives each token its sense of order, as CRT's position RNN does."""
    import continual as co
    from torch import nn

    from co_nystrom import CoCausalConv, CoEncoder

    conv = CoCausalConv(config.width, config.width, config.kernel_size)
    sizes, norm = (config.layers, config.feedforward), nn.LayerNorm(config.width)
    return co.Sequential(
        co.BroadcastReduce(co.Identity(), conv, reduce="sum", auto_delay=False),
        CoEncoder(attention, *sizes, dropout=config.dropout, norm=norm),
    )


def _window(config: _Keys) -> nn.Module:
    from co_nystrom import CoWindowAttention

    sizes = config.width, config.heads, config.window
    return _transformer(CoWindowAttention(*sizes, dropout=config.dropout), config)


def _abc(config: _Keys, control: str) -> nn.Module:
    from co_nystrom import CoABC, controls

    # Slots that covered more than a training clip would meet sums that they never learnt from.
    options: dict[str, Any] = {"control": control, "dropout": config.dropout}
    if control == "mlp":
        options["sequence_len"] = config.clip_length
    elif control == "linformer":
        options["control"] = controls.LinformerControl(max_len=config.clip_length)
    return _transformer(CoABC(config.width, config.heads, config.landmarks, **options), config)


_BUILDERS: dict[str, Any] = {
    "crt": crt,  # Nothing may precede the block: a convolution would see past a segment's edge.
    "crt-ncgru": partial(crt, cell="ncgru"),
    "crt-no-memory": partial(crt, memory=False),
    "crt-learned-position": partial(crt, recurrent_position=False),
    "abc-mlp": partial(_abc, control="mlp"),
    "abc-linformer": partial(_abc, control="linformer"),
    "abc-window": partial(_abc, control="window"),
    "window": _window,
}
_UNUSED = {"crt": ("landmarks", "kernel_size"), "abc": (), "window": ("landmarks",)}
MODELS = {
    name: Mechanism(build, name, unused=_UNUSED[name.partition("-")[0]])
    for name, build in _BUILDERS.items()
}
