"""Landmarks in a `state_dict()`.

A distributed checkpoint reads just the keys that the module to be loaded has. So a Nyström module
always saves the same three: both sets of landmarks, which are zeros while they are continual, and
a number for their kind.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from co_nystrom.functional.capture import holds

NAMES = ("query_landmarks", "key_landmarks")
KIND = "landmarks_trainable"
CONTINUAL = -1.0  # Fixed landmarks have 0, and trainable ones 1.


def landmarks_in(state_dict: Mapping[str, Any], prefix: str) -> tuple[Tensor, Tensor] | None:
    """The fixed landmarks that it holds, if any."""
    queries, keys = (state_dict.get(prefix + name) for name in NAMES)
    if queries is None or keys is None:
        return None
    kind = state_dict.get(prefix + KIND)
    said_fixed = kind is not None and holds(kind > CONTINUAL / 2)
    filled = holds(queries == 0) is False and holds(keys == 0) is False
    return (queries, keys) if said_fixed or filled else None


def without_landmarks(state_dict: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    own = {prefix + name for name in (*NAMES, KIND)}
    return {key: value for key, value in state_dict.items() if key not in own}
