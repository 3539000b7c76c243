"""The tasks that `co-nystrom run` accepts.

Every package here is a task. Its `__init__` and `config` import nothing slow, and the other two
modules are imported only when needed. For the package `foo`:

- `config` has `FooConfig`, a `RunConfig`;
- `task` has `FooTask`, an `OnlineTask` or an `OfflineTask`: data, loss, scores and plots;
- `predictor` has `FooPredictor`, a `Predictor`: the network, and raw input to answers;
- `comparison`, if there is one, has `plot_runs`, which draws for `co-nystrom table --plot`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from ..errors import unknown

if TYPE_CHECKING:
    from ..config import RunConfig
    from .base import OfflineTask, OnlineTask
    from .base.predictor import Predictor

__all__ = ["TASKS", "TaskEntry", "find_task"]


@dataclass(frozen=True)
class TaskEntry:
    """Finds the classes in one task's package."""

    package: str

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
        module = f"{__name__}.{self.package}.comparison"
        return resolve_name(f"{module}:plot_runs") if find_spec(module) else None

    def _find(self, module: str) -> Any:
        name = f"{self.package}_{module}".title().replace("_", "")
        return resolve_name(f"{__name__}.{self.package}.{module}:{name}")


TASKS = {
    path.parent.name: TaskEntry(path.parent.name)
    for path in sorted(Path(__file__).parent.glob("*/config.py"))
}


def find_task(name: object) -> TaskEntry:
    if (key := str(name).lower()) not in TASKS:
        raise unknown("task", name, TASKS)
    return TASKS[key]
