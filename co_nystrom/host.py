"""Imports `continual` without the Lightning that it would bring along.

The host imports Lightning, which takes seconds, just to learn this process's rank for its log
messages. Without Lightning it assumes rank 0. So where the rank is 0 anyway, Lightning is hidden
from it, and the host ends up exactly as it would have been.
"""

import os
import sys
import threading
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "SLURM_PROCID", "JSM_NAMESPACE_RANK")


class _NoLightning:
    """An import finder that hides Lightning from the thread that made it."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pytorch_lightning" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(name=name)


def _import_host() -> ModuleType:
    import_module("torch")  # First, so that nothing but the host is told that Lightning is absent.
    if any(os.environ.get(name, "0") != "0" for name in _RANK_VARIABLES) or find_spec("horovod"):
        return import_module("continual")
    finder = _NoLightning()
    sys.meta_path.insert(0, finder)
    try:
        return import_module("continual")
    finally:
        sys.meta_path.remove(finder)


continual = _import_host()
