"""Tells the layouts of labelled streams apart, and reads each into a `Corpus`."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from ....errors import UsageError
from ....tables import TableOptions
from ..config import DetectConfig
from ..recordings import Corpus
from .hapt import is_hapt, read_hapt
from .labelled_tables import read_labelled_tables, tables_in
from .thumos import has_folders, has_pickles, read_folders, read_pickles

__all__ = ["read_corpus"]

_TABLE_KEYS = (
    *(field.name for field in fields(TableOptions) if field.name != "one_series"),
    *("target", "background", "blank_is_background", "exclude", "split"),
)
_Reader = Callable[[DetectConfig], Corpus]


def read_corpus(config: DetectConfig) -> Corpus:
    """Reads `config.data`, in whichever layout it has.

    Raises:
        UsageError: A file is missing, empty or at odds with another. The message names it.
    """
    layout, read, foreign = _recognise(config.data_path)
    config.refuse(foreign, f"{config.data}, {layout}")
    return read(config)


def _recognise(path: Path) -> tuple[str, _Reader, tuple[str, ...]]:
    """What the path is, its reader, and the keys that this reader has no use for."""
    if not path.exists():
        raise UsageError(f"{path} does not exist: check --data")
    if not path.is_dir():
        if path.suffix.lower() in (".pickle", ".pkl", ".npy"):
            raise UsageError(f"{path} is one file of several: give their folder as --data")
        return "a table", read_labelled_tables, ("holdout", "features")
    if is_hapt(path):
        return "which holds HAPT", read_hapt, (*_TABLE_KEYS, "features")
    if has_folders(path):
        return "which holds THUMOS14", read_folders, _TABLE_KEYS
    if has_pickles(path):
        return "which holds THUMOS14", read_pickles, _TABLE_KEYS
    if tables_in(path):
        return "a folder of tables", read_labelled_tables, ("holdout", "features")
    raise UsageError(
        f"{path} holds nothing to learn from: expected tables (*.csv), HAPT's RawData, "
        "or THUMOS14's pickles or target_perframe"
    )
