"""Train, evaluate and load streaming models built on `co_nystrom`.

Importing this package loads neither torch nor Lightning: each command imports what it needs.
"""

from .errors import UsageError
from .serving.loading import load
from .tasks.base import Predictor

__all__ = ["Predictor", "UsageError", "load"]
