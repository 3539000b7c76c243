"""Lets `copy.deepcopy` and `pickle` take the host's modules, as they take torch's.

The host keeps closures in its modules, which can't be pickled, and whose copies would go on
computing with the original's weights. It also tells call modes apart by identity, which a copy
loses. `mend_host` tells `copy` and `pickle` how to make these anew.
"""

import copy
import inspect
from functools import partial, wraps
from typing import Any

import continual as co
from continual import convert
from continual.module import CALL_MODES, _callmode
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from co_nystrom.modules.closures import Carried

_forward_stepping = inspect.unwrap(convert.forward_stepping)
# It gives a torch layer these attributes. Most are closures over that layer.
_STEPPING = vars(_forward_stepping(nn.Identity())).keys() - vars(nn.Identity()).keys()
_OWN_TOO = {"stride", "padding"}  # which a layer may have had before
_ADDED = _STEPPING - _OWN_TOO | {"__reduce_ex__", "__deepcopy__"}


def is_stepping(module: object) -> bool:
    """Whether `co.forward_stepping` has been applied, as the host's containers do unasked."""
    return getattr(module, "__dict__", {}).keys() >= _STEPPING


def time_axis(module: nn.Module) -> int:
    """The `dim` that `co.forward_stepping` was given."""
    return inspect.getclosurevars(vars(module)["forward_step"]).nonlocals["dim"]


def without_stepping(module: nn.Module) -> nn.Module:
    """A plain layer on the same parameters."""
    plain = object.__new__(type(module))
    plain.__setstate__(_plain_state(module))
    return plain


def independent_copy(model: nn.Module, memo: dict[int, Any] | None = None) -> nn.Module:
    """A deep copy. `memo` has, by `id`, what stands in it for some of the model's objects."""
    memo = {} if memo is None else memo
    for part in model.modules():
        if is_stepping(part):  # `forward_stepping` may have been imported before it was mended.
            _made_copyable(part)
        # A derived weight is part of a graph, and such a tensor refuses to be copied.
        for value in (*part._buffers.values(), *vars(part).values()):
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    return copy.deepcopy(model, memo)


def mend_host() -> None:
    co.forward_stepping = convert.forward_stepping = forward_stepping
    co.CoModule.__getstate__, co.CoModule.__setstate__ = _get_state, _set_state
    for name, mode in CALL_MODES.items():
        mode.__reduce_ex__ = lambda protocol, name=name: (_callmode, (name,))
        mode.__deepcopy__ = lambda memo, mode=mode: mode


# Torch layers that step


@wraps(_forward_stepping)
def forward_stepping(module: nn.Module, dim: int = 2) -> nn.Module:
    plain = module.forward

    # The host's own would run the layer's hooks a second time.
    def forward(*args: Any, **kwargs: Any) -> Any:
        mode = _callmode(module.call_mode if co.call_mode.prev is None else co.call_mode.cur)
        for name in ("forward_step", "forward_steps"):
            if mode is CALL_MODES[name]:
                return getattr(module, name)(*args, **kwargs)
        return plain(*args, **kwargs)

    _forward_stepping(module, dim).forward = forward
    return _made_copyable(module)


def _made_copyable(layer: nn.Module) -> nn.Module:
    # On this one layer, since its class is torch's. `copy` and `pickle` look there first.
    vars(layer).update(__reduce_ex__=partial(_reduce, layer), __deepcopy__=None)
    return layer


def _reduce(layer: nn.Module, protocol: int) -> tuple[Any, ...]:
    return empty_stepping, (type(layer), time_axis(layer)), _plain_state(layer)


def empty_stepping(kind: type[nn.Module], dim: int) -> nn.Module:
    """A layer that awaits its attributes. Pickles name this function, so it must stay here."""
    return forward_stepping(object.__new__(kind), dim)


def _plain_state(layer: nn.Module) -> dict[str, Any]:
    # A parametrized layer may be copied, though it refuses to give its state.
    state = nn.Module.__getstate__(layer) if is_parametrized(layer) else layer.__getstate__()
    return {name: value for name, value in state.items() if name not in _ADDED}


# The host's own modules


def _get_state(module: Any) -> Any:
    state: Any = super(co.CoModule, module).__getstate__()
    if not isinstance(module, nn.Module):
        return state
    state = {name: _copyable(value) for name, value in state.items()}
    return state | {"_buffers": {name: _copyable(x) for name, x in state["_buffers"].items()}}


def _copyable(value: Any) -> Any:
    if isinstance(value, Tensor) and not value.is_leaf:  # a stream's state, or a derived weight
        return value.detach()
    return Carried(value) if Carried.is_needed(value) else value


def _set_state(module: Any, state: dict[str, Any]) -> None:
    # Only a shallow copy still has the stand-ins.
    state = {name: x.function if isinstance(x, Carried) else x for name, x in state.items()}
    getattr(super(co.CoModule, module), "__setstate__", vars(module).update)(state)
