"""Finds the files under a folder, and the label and the split that each one's path gives it."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from ...errors import UsageError
from ...storage import CONFIG, MANIFEST

Split = Literal["train", "validation", "test"]
LabelSource = Literal["auto", "folders", "names"]

_SPLIT_FOLDERS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
}
_LITTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


class LabelledFile(NamedTuple):
    """A file and its class. `split` is None unless the layout gives one."""

    path: Path
    label: str
    split: Split | None


class Listing(NamedTuple):
    """What `find_files` found under `root`, with a note on whatever it left out."""

    root: Path
    files: list[LabelledFile]
    notes: list[str]


def find_files(
    root: Path, suffixes: Collection[str], labels: LabelSource = "auto", *, kind: str
) -> Listing:
    """Lists `LABEL/**/file` or `LABEL_file`, either of them perhaps under `train/` and `test/`.

    Folders that merely wrap the rest, as an unpacked archive has, are looked through. Hidden
    files and run folders are ignored. Labels that differ only in case are one class.

    Args:
        root: The folder.
        suffixes: Those of the files to list, in lower case and with the dot.
        labels: Where labels come from. `"auto"` takes folders if there are two or more.
        kind: What messages call the files, such as `"image"`.

    Raises:
        UsageError: The folder is missing, or holds no such files with a label.
    """
    if not root.is_dir():
        problem = "is a file" if root.exists() else "does not exist"
        raise UsageError(f"{root} {problem}: --data takes a folder of {kind} files")
    notes: list[str] = []
    paths = [path for path in _walk(root, (), notes) if path.suffix.lower() in suffixes]
    if not paths:
        raise UsageError(f"{root} holds no {kind} file. {' '.join(notes[:3])}".rstrip(". "))

    # The training files decide the layout, since another split may hold just one class.
    groups = _by_split(paths, notes)
    training = groups.get("train", paths)
    depth = len(_common_folder(training).parts)
    folders = {_folder_label(path, depth) for path in training} - {""}
    in_folders = labels == "folders" or (labels == "auto" and len(folders) > 1)

    files, spellings = [], dict[str, str]()
    for split, members in groups.items():
        for path in members:
            label = _folder_label(path, depth) if in_folders else _name_label(path)
            if label:
                label = spellings.setdefault(label.casefold(), label)
                files.append(LabelledFile(path, label, split))
            else:
                reason = "it is in no class folder" if in_folders else "its name has no label"
                notes.append(f"Skipped {path}: {reason}.")
    if not files:
        raise UsageError(
            f"no file in {root} has a label: put each class in a folder of its own, "
            f"or name the files as in LABEL_1{paths[0].suffix}"
        )
    return Listing(root, files, notes)


def _walk(folder: Path, above: tuple[Path, ...], notes: list[str]) -> Iterator[Path]:
    """Files in a fixed order. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        notes.append(f"Skipped {folder}: {error.strerror}.")
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _LITTER:
            continue
        if not os.path.isdir(entry):
            yield Path(entry)
        elif not _is_run(Path(entry)):
            yield from _walk(Path(entry), (*above, real), notes)


def _is_run(folder: Path) -> bool:
    """With `--data .` the runs lie among the classes, and their plots would pass for images."""
    return os.path.exists(folder / MANIFEST) and os.path.exists(folder / CONFIG)


def _common_folder(paths: list[Path]) -> Path:
    return Path(os.path.commonpath({path.parent for path in paths}))


def _by_split(paths: list[Path], notes: list[str]) -> dict[Split | None, list[Path]]:
    """The files of each split folder. Without one for training, `test/` is just a class."""
    top = _common_folder(paths)
    groups: dict[Split | None, list[Path]] = {}
    for path in paths:
        split = _SPLIT_FOLDERS.get(path.relative_to(top).parts[0].lower())
        groups.setdefault(split, []).append(path)
    named = groups.keys() - {None}
    if "train" not in named or len(named) == 1:  # A lone `train/` may hold recordings of trains.
        return {None: paths}
    for name in sorted({path.relative_to(top).parts[0] for path in groups.pop(None, [])}):
        notes.append(f"Skipped {top / name}: it is outside the training and test folders.")
    return groups


def _folder_label(path: Path, depth: int) -> str:
    folders = path.parent.parts[depth:]
    return _tidy(folders[0]) if folders else ""


def _name_label(path: Path) -> str:
    """What precedes the first underscore, or else the number in `blues.00042` or `dog (2)`.

    >>> [_name_label(Path(name)) for name in ("7_theo_3.wav", "blues.00042.au", "dog.wav")]
    ['7', 'blues', '']
    """
    match = re.match(r"([^_]*)_", path.stem) or re.fullmatch(r"(.+?)[-. ]+\(?\d+\)?", path.stem)
    return _tidy(match[1]) if match else ""


def _tidy(label: str) -> str:
    # macOS spells é as two characters, and a name need not be valid UTF-8.
    return unicodedata.normalize("NFC", os.fsencode(label).decode(errors="replace")).strip()
