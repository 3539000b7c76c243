"""Lightning checkpoints that survive a kill, and that load without running code."""

import io
import pickle
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from ..errors import UsageError
from ..storage import atomic, check_version
from .learner import RECORD


class AtomicCheckpoint(pl.callbacks.Checkpoint):
    """Replaces one file after every validation. A kill leaves the previous one whole."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)  # With the optimizer's state.


class LocalFiles(TorchCheckpointIO):
    """Lightning's own takes some paths for URLs, and says nothing if it may not write."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        torch.save(checkpoint, content := io.BytesIO())  # Into a file, it hides why a write failed.
        with atomic(Path(path)) as scratch:
            scratch.write_bytes(content.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


def read_checkpoint(path: Path) -> dict[str, Any]:
    damage = pickle.UnpicklingError, EOFError, LookupError, OSError, RuntimeError
    with path.open("rb") as file:
        try:
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
            version = checkpoint[RECORD]["format_version"]
        except damage as error:
            raise UsageError(
                f"{path} is damaged: delete it, and that phase is trained anew"
            ) from error
    check_version(version, path)
    return checkpoint
