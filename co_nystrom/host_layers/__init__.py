"""One adapter for each layer of continual-inference: its state, its pure step and its lowering."""

from typing import Any

from co_nystrom.host_layers import attention, containers, conv, delay, recurrent  # noqa: F401
from co_nystrom.host_layers.base import ADAPTERS, HostAdapter


def adapter_for(layer: Any) -> HostAdapter | None:
    """That of the nearest of the layer's classes that has one."""
    kind = next((kind for kind in type(layer).__mro__ if kind in ADAPTERS), None)
    return None if kind is None else ADAPTERS[kind](layer, kind)
