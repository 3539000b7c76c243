"""The tasks that `co-nystrom run` accepts: the packages here, and those that others install.

A task's `__init__` and `config` import nothing slow, and its other modules are imported only when
needed. For the task `foo`:

- `config` has `FooConfig`, a `RunConfig`;
- `task` has `FooTask`, an `OnlineTask` or an `OfflineTask`: data, loss, scores and plots;
- `predictor` has `FooPredictor`, a `Predictor`: the network, and raw input to answers;
- `comparison`, if there is one, has `plot_runs`, which draws for `co-nystrom table --plot`.

An entry point of the group `co_nystrom.tasks` names such a package, or one module with it all.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..config import RunConfig
from ..errors import UsageError, unknown
from .base import OfflineTask, OnlineTask, Predictor

__all__ = ["TASKS", "TaskEntry", "TaskError", "find_task", "installed_tasks"]


class TaskError(UsageError):
    """A task is not installed, or its package is broken."""


@dataclass(frozen=True)
class TaskEntry:
    """Finds one task's classes. Nothing is imported until one is asked for."""

    name: str
    module: str

    @property
    def config(self) -> type[RunConfig]:
        return self._find("config")

    @property
    def task(self) -> type[OnlineTask | OfflineTask]:
        return self._find("task")

    @property
    def predictor(self) -> type[Predictor]:
        return self._find("predictor")

    @property
    def comparison(self) -> Callable[..., None] | None:
        return getattr(self._module("comparison"), "plot_runs", None)

    def _module(self, part: str) -> Any:
        whole, name = import_module(self.module), f"{self.module}.{part}"
        return import_module(name) if hasattr(whole, "__path__") and find_spec(name) else whole

    def _find(self, part: str) -> Any:
        name = re.sub(r"[\W_]", "", f"{self.name} {part}".title())
        try:
            cls = getattr(self._module(part), name)
            if part == "config" and not (issubclass(cls, RunConfig) and cls.task == self.name):
                raise TypeError(f"{name} must be a RunConfig whose task is {self.name!r}")
        except Exception as error:  # Importing another's package can raise anything.
            if self.name in TASKS:
                raise
            raise TaskError(
                f"the task {self.name!r} cannot be loaded from {self.module}: "
                f"{type(error).__name__}: {error}"
            ) from error
        return cls


TASKS = {
    path.parent.name: TaskEntry(path.parent.name, f"{__name__}.{path.parent.name}")
    for path in sorted(Path(__file__).parent.glob("*/config.py"))
}


def installed_tasks() -> dict[str, TaskEntry]:
    """Ours, and then those of other packages, which cannot take a name that is taken."""
    tasks = dict(TASKS)
    for point in entry_points(group="co_nystrom.tasks"):
        tasks.setdefault(name := point.name.lower(), TaskEntry(name, point.value))
    return tasks


def find_task(name: object, stored_in: Path | None = None) -> TaskEntry:
    """`stored_in` is the file of a run that has this name, which is then no slip of the hand."""
    tasks = installed_tasks()
    if (key := str(name).lower()) in tasks:
        return tasks[key]
    if stored_in is None:
        raise unknown("task", name, tasks)
    raise TaskError(
        f"{stored_in} needs the task {name!r}, which is not installed: "
        "install the package that adds it"
    )
