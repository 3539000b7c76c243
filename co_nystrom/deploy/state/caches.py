"""What a frozen model's kernels keep beside the stream's state, such as running sums.

A kernel can rebuild these from the state, but then with other rounding errors than it had
gathered, which now and then show in an answer's last digit. Saving them makes resuming exact.
"""

import functools
from base64 import b64decode, b64encode
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
from torch import nn

from co_nystrom.deploy.state.walk import is_frozen

_version = functools.cache(version)


def read_caches(model: nn.Module) -> dict[str, Any]:
    """The caches as JSON values. A model that is not frozen has none."""
    caches = _caches(model)
    contents = [b64encode(cache.tobytes()).decode() for cache in caches]
    return {"layout": _layout(model, caches), "contents": contents} if caches else {}


def write_caches(model: nn.Module, saved: Mapping[str, Any]) -> None:
    """Call it right after restoring the state. Caches of another layout are left to be rebuilt."""
    caches = _caches(model)
    if caches and saved.get("layout") == _layout(model, caches):
        for cache, content in zip(caches, saved["contents"], strict=True):
            cache[...] = np.frombuffer(b64decode(content), cache.dtype).reshape(cache.shape)


def _caches(model: Any) -> list[np.ndarray]:
    return model._program.caches() if is_frozen(model) else []


def _layout(model: nn.Module, caches: list[np.ndarray]) -> str:
    shapes = [(cache.dtype.str, cache.shape) for cache in caches]
    return f"{_version('co-nystrom')} {model.weights} {shapes}"
