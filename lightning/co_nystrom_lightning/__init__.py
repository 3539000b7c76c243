"""Train, evaluate and load streaming models built on `co_nystrom`.

Importing this package loads neither torch nor Lightning: each command imports what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import UsageError
from .serving.loading import load
from .tasks.base import Predictor

if TYPE_CHECKING:
    from .training import FixLandmarks, Learner, OnlineEvaluation, TaskData

__all__ = [
    "FixLandmarks",
    "Learner",
    "OnlineEvaluation",
    "Predictor",
    "TaskData",
    "UsageError",
    "load",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".training", __name__), name)
