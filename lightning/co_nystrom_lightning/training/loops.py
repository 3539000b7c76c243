"""Runs a `Learner` under a Lightning `Trainer` that prints nothing of its own."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from rich.console import Console

from ..config import RunConfig
from ..errors import UsageError
from ..tasks.base import Episode
from .checkpoints import AtomicCheckpoint, LocalFiles, read_checkpoint
from .learner import HOST_WARNING, Learner, loader
from .online import OnlinePass
from .progress import TrainingProgress, progress_bar
from .ranks import Rank


def resume(learner: Learner, checkpoint: Path) -> int:
    """Recalls the phase's best weights so far, and says how many of its updates are done."""
    if not checkpoint.exists():
        return 0
    saved = read_checkpoint(checkpoint)
    learner.on_load_checkpoint(saved)
    return saved["global_step"]


def train(learner: Learner, checkpoint: Path, console: Console, rank: Rank | None = None) -> None:
    """This process's share of `Team.train`."""
    phase, config = learner.phase, learner.config
    done = resume(learner, checkpoint)
    if done < phase.updates:
        if done:
            console.print(f"Resuming {phase.name} from update {done}.")
        with quiet(), progress_bar(console, f"train {phase.name}", phase.updates, done) as update:
            trainer = _trainer(
                config.accelerator,
                config.devices,
                rank,
                max_steps=phase.updates,
                callbacks=[TrainingProgress(update, learner), AtomicCheckpoint(checkpoint)],
                enable_checkpointing=True,
                gradient_clip_val=1.0,
            )
            device = trainer.strategy.root_device
            with rank.joined(config.devices, device) if rank else nullcontext():
                if not done:
                    # The starting weights compete too, so that training cannot validate worse.
                    trainer.validate(learner, verbose=False)
                learner.train()
                trainer.fit(learner, ckpt_path=checkpoint if done else None, weights_only=True)
        if not (learner.improved or phase.first_update):
            console.print(
                "No update lowered the validation loss, so the starting weights are kept. "
                "More data, or a lower --learning-rate or --validate-every, may help."
            )
    if learner.best_weights:
        learner.network.load_state_dict(learner.best_weights)


def stream_test_split(
    learner: Learner, episodes: Sequence[Episode], console: Console
) -> OnlinePass:
    """Feeds the episodes to the learner's network, a step at a time, on the CPU."""
    steps = sum(episode.inputs.shape[1] for episode in episodes)
    with quiet(), progress_bar(console, f"stream {learner.phase.name}", steps) as update:
        trainer = _trainer("cpu", enable_checkpointing=False, inference_mode=False)
        update(note="loading kernels", refresh=True)
        learner.online = OnlinePass(
            learner.network,
            episodes[0].inputs[:, 0].shape,
            learner.config.mechanism.causal,
            lambda steps: update(advance=steps, note=""),
        )
        trainer.test(learner, loader(episodes), verbose=False)
    return learner.online


def check_accelerator(config: RunConfig) -> None:
    """Raises `UsageError` unless Lightning can train on the config's devices here."""
    with quiet():
        _trainer(config.accelerator, config.devices, enable_checkpointing=False)


def _trainer(
    accelerator: str, devices: int = 1, rank: Rank | None = None, **options: Any
) -> pl.Trainer:
    try:
        trainer = pl.Trainer(
            accelerator=accelerator,
            devices=devices,
            # A static graph may have parameters that the loss does not reach.
            strategy="auto" if devices == 1 else DDPStrategy(static_graph=True),
            # One machine, even inside a SLURM job.
            plugins=[rank or LightningEnvironment(), LocalFiles()],
            default_root_dir=os.devnull,  # There, Lightning would load any hpc_ckpt_N.ckpt.
            use_distributed_sampler=False,  # Each process validates on the whole split.
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            **options,
        )
    except (MisconfigurationException, ValueError) as error:
        raise UsageError(f"--accelerator {accelerator}: {error}") from error
    # Its handler of SIGTERM loses one that comes late in a loop, and upsets the processes' turns.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


@contextmanager
def quiet() -> Iterator[None]:
    """Mutes Lightning's tips, and gives Ctrl-C, which it catches, its usual meaning."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    on_interrupt = signal.getsignal(signal.SIGINT)
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(pytorch_lightning|lightning_fabric)\.")
            warnings.filterwarnings("ignore", HOST_WARNING)
            yield
    except SystemExit as error:
        if isinstance(error.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, on_interrupt)  # Lightning would ignore it from here on.
            raise KeyboardInterrupt from None
        raise
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
