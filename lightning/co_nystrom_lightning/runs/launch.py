"""Training on several processes, which Lightning, torchrun or srun starts.

Each runs a `co-nystrom` command. The first alone holds the run folder and evaluates. It tells the
others which phase comes next, and DDP gives them its weights.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import distributed

from ..config import RunConfig
from ..errors import UsageError
from ..training import TaskData
from .phases import Record, fit_phase
from .trainers import environment, quiet, trainer

_VARIABLES = "MASTER_ADDR MASTER_PORT NODE_RANK LOCAL_RANK WORLD_SIZE OMP_NUM_THREADS"


class Launch:
    """This process's connection to the others. With one process, it does nothing."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._strategy: Any = None
        self._dismissed = False
        self._undo = ExitStack()

    @property
    def is_external(self) -> bool:
        """Whether torchrun or srun has started the others, so that they are waiting already."""
        return not isinstance(environment(self._config), LightningEnvironment)

    def connect(self, config_file: Path | None = None) -> None:
        """Waits for the others. Unless they run already, Lightning starts them on that file."""
        config = self._config
        if config.processes == 1 or self._strategy is not None:
            return
        if config.nodes > 1 and not self.is_external:
            raise UsageError(f"--nodes {config.nodes} needs torchrun or srun to start the command")
        variables = {name: os.environ.get(name) for name in _VARIABLES.split()}
        self._undo.callback(_restore, variables, torch.get_num_threads())
        with quiet(), _as_command("fit", str(config_file), f"--model={config.model}"):
            strategy: Any = trainer(config).strategy
            self._undo.callback(_disconnect, strategy.launcher)
            strategy.launcher.launch(strategy.setup_environment)
        self._strategy = strategy

    def share(self, message: Any = None) -> Any:
        """The first process's message."""
        if self._strategy is None:
            return message
        return pickle.loads(self._strategy.broadcast(pickle.dumps(message)))

    def dismiss(self) -> None:
        """Tells the others that training is over."""
        if self.is_external and not self._dismissed:
            self.connect()
        if self._strategy is not None:
            self.share(None)
            self._strategy.barrier()
        self._dismissed = True
        self.close()

    def close(self) -> None:
        """The others have nothing to save, so any that were started here are simply ended."""
        self._strategy = None
        self._undo.close()


def is_follower(config: RunConfig) -> bool:
    """Whether this process is one of several, and not the first."""
    cluster = environment(config)
    if isinstance(cluster, LightningEnvironment):
        return config.processes > 1 and cluster.local_rank() > 0
    return cluster.global_rank() > 0


def follow(config: RunConfig) -> None:
    """Trains each phase that the first process names. It writes nothing."""
    data, launch = TaskData._of(config), Launch(config)
    try:
        launch.connect()
        while (job := launch.share()) is not None:
            phase, saved, data_digest = job
            if data_digest != data.task.data_digest:
                raise UsageError(f"{config.data} is not the data that the first process reads")
            vars(data.task)["config"] = phase.config  # A sweep trains other models than the run's.
            with suppress(UsageError):  # The first process has met the same, and says so.
                fit_phase(phase, data.new_network(), data, Record(Path(phase.name), saved))
        launch._strategy.barrier()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except RuntimeError as error:
        if not lost_a_process(error):
            raise
        raise SystemExit(1) from None
    finally:
        launch.close()


def lost_a_process(error: RuntimeError) -> bool:
    return isinstance(error, distributed.DistError) or "gloo/transport" in str(error)


@contextmanager
def _as_command(*arguments: str) -> Iterator[None]:
    """Lightning repeats this program, which may be a user's script or a notebook."""
    program = sys.modules["__main__"]
    before = sys.argv, program.__spec__
    sys.argv, program.__spec__ = ["", *arguments], find_spec("co_nystrom_lightning.cli.__main__")
    try:
        yield
    finally:
        sys.argv, program.__spec__ = before


def _disconnect(launcher: Any) -> None:
    children = launcher.procs.copy()
    launcher.procs.clear()  # Lightning watches this list, and kills us if one of them fails.
    for child in children:
        child.kill()
        child.wait()
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _restore(variables: dict[str, str | None], threads: int) -> None:
    torch.set_num_threads(threads)
    for name, value in variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
