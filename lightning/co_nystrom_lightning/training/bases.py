"""Base classes that the `Trainer` of either distribution accepts.

PyPI's `lightning` holds a second copy of `pytorch_lightning`, and each knows only its own classes.
"""

from importlib import import_module
from typing import TYPE_CHECKING

import pytorch_lightning as pl


def _twin(name: str) -> list[type]:
    try:
        return [getattr(import_module("lightning.pytorch"), name)]
    except ImportError:
        return []


if TYPE_CHECKING:
    from pytorch_lightning import Callback
    from pytorch_lightning import LightningDataModule as DataModule
    from pytorch_lightning import LightningModule as Module
else:

    class Callback(pl.Callback, *_twin("Callback")):
        pass

    class DataModule(pl.LightningDataModule, *_twin("LightningDataModule")):
        pass

    class Module(pl.LightningModule, *_twin("LightningModule")):
        if _twin("LightningModule"):  # It would take the other's defaults for overrides.
            configure_sharded_model = val_dataloader = None


__all__ = ["Callback", "DataModule", "Module"]
