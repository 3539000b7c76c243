"""A path that a user gives to a predictor."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...errors import UsageError


def read_named(name: str | os.PathLike[str], read: Callable[[Path], np.ndarray]) -> np.ndarray:
    """Reads a file for a predictor. Any failure is a `UsageError` that names it."""
    text = os.fspath(name)
    if not os.path.exists(text):  # A file manager copies a path with quotes around it.
        text = os.path.expanduser(text.strip().strip("\"'"))
    if not os.path.isfile(text):
        raise UsageError(f"{text} {'is not a file' if os.path.exists(text) else 'does not exist'}")
    try:
        return read(Path(text))
    except (UsageError, OSError) as error:
        raise UsageError(f"{text}: {getattr(error, 'strerror', None) or error}") from error
