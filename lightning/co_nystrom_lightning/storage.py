"""Files that users keep: written atomically, and marked with a format version."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from .errors import UsageError

# Raise it only for a change that older releases would misread, and keep reading the old form.
FORMAT_VERSION = 1
MANIFEST, CONFIG = "run.json", "config.yaml"  # The files by which a run folder is known.


def atomic(path: Path) -> AbstractContextManager[Path]:
    """Yields a scratch path that replaces `path` once the block has finished without error."""
    from co_nystrom.deploy.atomic import replacing  # It brings torch, which `--help` must not.

    return replacing(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Reads a versioned JSON file."""
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    check_version(content.get("format_version") if isinstance(content, dict) else None, path)
    return content


def check_version(version: object, path: Path) -> None:
    """Refuses a file that has no version, or one from a later release."""
    if not str(version).isdecimal():
        raise UsageError(f"{path} has no valid format_version, so co-nystrom did not write it")
    if int(str(version)) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade co-nystrom"
        )


def digest(path: Path, files: Iterable[Path] | None = None) -> str:
    """SHA-256 of a file's content, or of the names and contents of a folder's files.

    Args:
        path: The file or the folder. Where it lies, and what it is called, play no part.
        files: The files under the folder that count. By default, all but the hidden ones.
    """
    if not path.is_dir():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    counted = _visible(path) if files is None else files
    names = (file.relative_to(path).as_posix() for file in counted)
    listing = [(name, digest(path / name)) for name in sorted(names)]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()


def _visible(folder: Path) -> Iterator[Path]:
    for path in folder.glob("[!.]*"):
        if path.is_dir():
            yield from _visible(path)
        elif path.is_file():
            yield path
