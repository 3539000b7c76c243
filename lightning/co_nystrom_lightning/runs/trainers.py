"""The `Trainer`s of a run, which print nothing of their own and leave its signals alone."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins import environments
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from ..config import RunConfig
from ..errors import UsageError
from .checkpoints import LocalFiles

# co.Sequential.state_dict calls torch in a deprecated way, which a user cannot mend.
_HOST_WARNING = "Positional args are being deprecated"


def environment(config: RunConfig) -> environments.ClusterEnvironment:
    """Who starts the processes: torchrun, srun, or else Lightning."""
    torchrun, slurm = environments.TorchElasticEnvironment, environments.SLURMEnvironment
    # A job's own script has its variables too, but is one process. And a job's tasks may each be
    # a run of their own.
    in_script = os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ
    is_team = config.processes > 1 and os.environ.get("SLURM_NTASKS") == str(config.processes)
    cluster: environments.ClusterEnvironment = environments.LightningEnvironment()
    try:
        if torchrun.detect():
            cluster = torchrun()
        elif is_team and slurm.detect() and not in_script:
            cluster = slurm(auto_requeue=False)
        cluster.validate_settings(config.devices, config.nodes)
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"--devices {config.devices} --nodes {config.nodes}: {error}") from error
    return cluster


def trainer(config: RunConfig, saved: dict[str, Any] | None = None, **options: Any) -> pl.Trainer:
    """For training on the config's devices, perhaps from a checkpoint that has been read."""
    cluster = environment(config)
    try:
        return _plain(
            accelerator=config.accelerator,
            devices=config.devices,
            num_nodes=config.nodes,
            precision=config.precision,
            # A static graph may have parameters that the loss does not reach.
            strategy="auto" if config.processes == 1 else DDPStrategy(static_graph=True),
            plugins=[cluster, LocalFiles(saved)],
            **options,
        )
    except (MisconfigurationException, ValueError) as error:
        raise UsageError(f"--accelerator {config.accelerator}: {error}") from error


def tester(*callbacks: pl.Callback) -> pl.Trainer:
    """For this process alone, on the CPU."""
    plugins = [environments.LightningEnvironment()]
    return _plain(accelerator="cpu", devices=1, plugins=plugins, callbacks=list(callbacks))


def _plain(logger: Any = False, enable_checkpointing: bool = False, **options: Any) -> pl.Trainer:
    made = pl.Trainer(
        default_root_dir=os.devnull,  # There, Lightning would load any hpc_ckpt_N.ckpt.
        logger=logger,
        enable_checkpointing=enable_checkpointing,
        enable_progress_bar=False,
        enable_model_summary=False,
        inference_mode=False,
        **options,
    )
    # Its handler of SIGTERM loses one that comes late in a loop, and upsets the processes' turns.
    made._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return made


@contextmanager
def quiet() -> Iterator[None]:
    """Mutes Lightning's tips, and gives Ctrl-C, which it catches, its usual meaning."""
    names = "pytorch_lightning", "lightning_fabric", "lightning.pytorch", "lightning.fabric"
    loggers = [logging.getLogger(name) for name in names]
    on_interrupt = signal.getsignal(signal.SIGINT)
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(pytorch_lightning|lightning_fabric)\.")
            warnings.filterwarnings("ignore", _HOST_WARNING)
            yield
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)  # Lightning would ignore it from here on.
            raise KeyboardInterrupt from None
        raise
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
