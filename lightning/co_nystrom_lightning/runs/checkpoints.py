"""Lightning checkpoints that survive a kill, and that load without running code."""

import io
import pickle
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.plugins.io import TorchCheckpointIO

from ..errors import UsageError
from ..storage import atomic, check_version

# Our entry in a Lightning checkpoint.
RECORD = "co_nystrom"


class LocalFiles(TorchCheckpointIO):
    """Lightning's own takes some paths for URLs, and says nothing if it may not write.

    Args:
        saved: The checkpoint to resume from. Only the first process needs to see its file.
    """

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        super().__init__()
        self._saved = saved or {}

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, *_: Any, **__: Any) -> None:
        torch.save(checkpoint, content := io.BytesIO())  # Into a file, it hides why a write failed.
        with atomic(Path(path)) as scratch:
            scratch.write_bytes(content.getbuffer())

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return self._saved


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
