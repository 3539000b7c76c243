"""What every task is built on. Importing it loads neither torch nor pandas."""

from .task import Batch, Episode, OfflineTask, OnlineTask, Task

__all__ = ["Batch", "Episode", "OfflineTask", "OnlineTask", "Task"]
