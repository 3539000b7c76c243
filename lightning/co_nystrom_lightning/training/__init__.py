"""The Lightning parts: they work in any `Trainer`, and are all that a run trains with."""

from .data import TaskData
from .evaluation import OnlineEvaluation
from .landmarks import FixLandmarks
from .learner import Learner

__all__ = ["FixLandmarks", "Learner", "OnlineEvaluation", "TaskData"]
