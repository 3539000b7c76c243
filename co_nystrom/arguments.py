"""Checks of constructor arguments, with errors that say what was expected and what came."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, Literal

Output = Literal["single", "retroactive"]


def whole(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"Expected `{name}` to be an integer, but got {value!r}.")
    if int(value) < least:
        raise ValueError(f"Expected `{name}` to be at least {least}, but got {value}.")
    return int(value)


def at_most(name: str, value: object, limit_name: str, limit: int) -> int:
    number = whole(name, value)
    if number > limit:
        raise ValueError(f"Expected `{name}` to be at most `{limit_name}`, {limit}; got {number}.")
    return number


def divisor(name: str, value: object, total_name: str, total: int) -> int:
    number = whole(name, value)
    if total % number:
        raise ValueError(f"Expected `{name}` to divide `{total_name}`, {total}; got {number}.")
    return number


def probability(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"Expected `{name}` to be a number, but got {value!r}.")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"Expected `{name}` to be between 0 and 1, but got {value}.")
    return float(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"Expected `{name}` to be True or False, but got {value!r}.")
    return value


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"Expected `{name}` to be one of {listed}, but got {value!r}.")
    return value


def hooks_of(module: Any) -> dict[str, dict[int, Any]]:
    """Those of a torch module's tables of hooks that are in use, by name."""
    tables = {name: x for name, x in vars(module).items() if "_hooks" in name}
    return {name: table for name, table in tables.items() if isinstance(table, dict) and table}


def is_altered(module: Any) -> bool:
    """Whether a torch module has a hook or a parametrization. Pruning works through a hook."""
    return bool(hooks_of(module)) or "parametrizations" in module._modules


def unusual_options(attention: Any) -> str:
    """Names the options of an `nn.MultiheadAttention` that we have no form for, if it uses any."""
    used = {
        "`add_bias_kv`": attention.bias_k is not None,
        "`add_zero_attn`": attention.add_zero_attn,
        "`kdim` or `vdim`": not attention._qkv_same_embed_dim,
    }
    return " and ".join(name for name in used if used[name])


class FixedOptions:
    """Refuses a new value for an option that a module's weights or state were shaped by."""

    _fixed_options: tuple[str, ...] = ()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fixed_options and vars(self).get(name, value) != value:
            raise AttributeError(
                f"Expected `{name}` to stay {vars(self)[name]!r}, as this {type(self).__name__} "
                f"was built, but got {value!r}. Build a new module, and load the weights into it."
            )
        super().__setattr__(name, value)
