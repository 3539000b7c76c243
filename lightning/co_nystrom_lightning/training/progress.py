"""Progress bars: one per phase, and one per streamed variant."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from ..terminal import if_slow
from .learner import Learner

Update = Callable[..., None]


@contextmanager
def progress_bar(console: Console, title: str, total: int, done: int = 0) -> Iterator[Update]:
    """Shows a bar, and yields a function that takes the keywords of rich's `Progress.update`."""
    columns = (
        TextColumn("{task.description:<17}"),
        BarColumn(bar_width=20),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
    )
    # Drawn from this thread: rich's own would take the GIL in the middle of a timed step.
    with (
        Progress(*columns, console=console, auto_refresh=False) as progress,
        if_slow(console, title),
    ):
        bar = progress.add_task(title, total=total, completed=done, note="")
        drawn = time.monotonic()

        def update(**changes: Any) -> None:
            nonlocal drawn
            progress.update(bar, **changes)
            if time.monotonic() - drawn > 0.25:
                progress.refresh()
                drawn = time.monotonic()

        yield update


class TrainingProgress(pl.Callback):
    """Moves a bar with the updates, and writes the best validation loss beside it."""

    def __init__(self, update: Update, learner: Learner) -> None:
        self._update = update
        self._learner = learner

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        self._update(completed=trainer.global_step)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._update(note=f"validation {self._learner.best_loss:.4f}")
