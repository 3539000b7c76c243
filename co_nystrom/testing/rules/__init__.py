"""One check for each rule of the contract, in the contract's order. Each has its own file."""

from importlib import import_module

_NAMES = (
    *("call_modes", "timing", "independent_streams", "nothing_lingers", "missing_samples"),
    *("state", "gradients", "no_stale_cache", "bad_input"),
)
RULES = {name: import_module(f"{__name__}.{name}").check for name in _NAMES}
