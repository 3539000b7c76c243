"""The processes of `--devices N`.

The first is the command's own. It alone holds the run folder, fits the landmarks and evaluates.
The others get each phase's starting weights from it, landmarks included, and only train.
"""

import multiprocessing
import pickle
import signal
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from rich.console import Console
from torch import Tensor, nn

from co_nystrom import CoNystromAttention

from ..config import RunConfig
from ..errors import UsageError
from ..tasks import find_task
from ..terminal import status
from .learner import Learner, Phase, weights_of
from .loops import check_accelerator, resume, train
from .ranks import Rank


class _Job(NamedTuple):
    phase: Phase
    weights: dict[str, Tensor]
    parameters: list[str]  # Names those weights that are not buffers.
    checkpoint: Path
    meeting_place: Path


class Team:
    """Trains each phase on `config.devices` processes, which start when first needed."""

    def __init__(self, config: RunConfig) -> None:
        self._config = config
        self._others: list[tuple[BaseProcess, Connection]] = []

    def train(self, learner: Learner, checkpoint: Path, console: Console) -> None:
        """Runs what is left of the learner's phase, and gives its network the best weights."""
        if self._config.devices == 1 or resume(learner, checkpoint) >= learner.phase.updates:
            return train(learner, checkpoint, console)
        network = learner.network
        parameters = [name for name, _ in network.named_parameters()]
        with TemporaryDirectory() as folder:
            place = Path(folder) / "ranks"
            job = _Job(learner.phase, weights_of(network), parameters, checkpoint, place)
            try:
                with status(console, "waiting for the other processes"):
                    self._start()
                    for _, pipe in self._others:
                        pipe.send_bytes(pickle.dumps(job))  # `send` would use shared memory.
                    self._wait()
                train(learner, checkpoint, console, Rank(0, place))
                self._wait()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        """Ends the other processes. They have nothing to save."""
        while self._others:
            process, pipe = self._others.pop()
            process.kill()
            process.join()
            pipe.close()

    def _start(self) -> None:
        if self._others:
            return
        check_accelerator(self._config)
        context = multiprocessing.get_context("spawn")
        for index in range(1, self._config.devices):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(self._config, index, theirs), daemon=True
            )
            process.start()
            theirs.close()
            self._others.append((process, ours))
        self._wait()

    def _wait(self) -> None:
        for index, (_, pipe) in enumerate(self._others, 1):
            try:
                pipe.recv_bytes()
            except (EOFError, ConnectionError):
                raise UsageError(
                    f"training process {index} has ended: the same command resumes the run"
                ) from None


def _serve(config: RunConfig, index: int, pipe: Connection) -> None:
    """Takes jobs until the first process has gone. Each empty message says "ready"."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # These are for the first process to answer.
        signal.signal(stop, signal.SIG_IGN)
    task = find_task(config.task).task(config)
    try:
        pipe.send_bytes(b"")
        while True:
            job: _Job = pickle.loads(pipe.recv_bytes())
            learner = Learner(_restored(task.new_network(), job), task, config, job.phase)
            pipe.send_bytes(b"")
            train(learner, job.checkpoint, Console(quiet=True), Rank(index, job.meeting_place))
            pipe.send_bytes(b"")
    except UsageError:
        return  # The first process has met the same, and says so.
    except (EOFError, ConnectionError, RuntimeError):
        if not pipe.poll(2):  # The first process is still there, so the fault lies here.
            raise


def _restored(network: nn.Module, job: _Job) -> nn.Module:
    network.load_state_dict(job.weights)
    for name, module in network.named_modules():
        if isinstance(module, CoNystromAttention) and f"{name}.key_landmarks" in job.parameters:
            queries, keys = (job.weights[f"{name}.{kind}_landmarks"] for kind in ("query", "key"))
            module.fix_landmarks(queries, keys, trainable=True)
    return network
