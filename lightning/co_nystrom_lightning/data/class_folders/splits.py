"""Reads labelled files, and splits them into training, validation and test."""

import hashlib
import math
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from ...errors import UsageError
from ...storage import digest
from ..copies import without_copies
from .layout import LabelledFile, Listing, Split

Content = TypeVar("Content")
_SPLITS: tuple[Split, ...] = ("train", "validation", "test")
_SHARES = (0.8, 0.1, 0.1)


class Example(NamedTuple, Generic[Content]):
    """A file, the index of its class, and what was read from it."""

    path: Path
    label: int
    content: Content


@dataclass(frozen=True)
class Splits(Generic[Content]):
    """Labelled examples. No split is empty, and every class has some in `train`.

    Attributes:
        digest: Identifies the contents, labels and splits, wherever the folder lies.
        notes: Lines for the user: each file that was skipped, the classes and the sizes.
    """

    classes: list[str]
    train: list[Example[Content]]
    validation: list[Example[Content]]
    test: list[Example[Content]]
    digest: str
    notes: list[str]


def check_shares(shares: Sequence[float]) -> None:
    """Raises `UsageError` unless `--split` is three positive numbers."""
    if len(shares) != 3 or not all(0 < share < math.inf for share in shares):
        came = " ".join(f"{share:g}" for share in shares)
        raise UsageError(f"--split must be three shares above 0, as in 0.8 0.1 0.1, got {came}")


def read_splits(
    listing: Listing,
    read: Callable[[Path], Content],
    shares: Sequence[float] = _SHARES,
    *,
    checksum: Callable[[Path], str] = digest,
    unit: str = "file",
    fatal: tuple[type[Exception], ...] = (),
) -> Splits[Content]:
    """Reads every file, and takes each split that the layout lacks out of the training files.

    Each class is split on its own, in the order of its files' checksums. So neither names nor
    seeds move a file, and copies of one file stay in one split. A copy of a held-out file is left
    out, even if it has another label or format.

    Args:
        listing: From `find_files`.
        read: Gives a file's content. If it raises `UsageError` or `OSError`, the file is skipped
            and named in the notes, with the error's message as the reason.
        shares: Of training, validation and test.
        checksum: Identifies a content, for paths that only name something, such as a table's row.
        unit: What messages call the thing that a path names.
        fatal: Errors of `read` that stop the run.

    Raises:
        UsageError: There are too few classes or files, or a class has no training file, or
            the shares were changed to no effect.
    """
    check_shares(shares)
    if tuple(shares) != _SHARES and {file.split for file in listing.files} >= set(_SPLITS):
        raise UsageError(f"--split does not apply: {listing.root} has all three splits")
    notes = list(listing.notes)
    contents, checksums, files = {}, {}, []
    for file in listing.files:
        try:
            contents[file.path], checksums[file.path] = read(file.path), checksum(file.path)
            files.append(file)
        except fatal:
            raise
        except (UsageError, OSError) as error:
            reason = getattr(error, "strerror", None) or str(error).rstrip(".")
            notes.append(f"Skipped {file.path}: {reason}.")

    def refuse(problem: str) -> UsageError:
        skipped = " ".join([*notes[:3], *(["And more."] if notes[3:] else [])])
        return UsageError(f"{listing.root} {problem}{f'. {skipped}' if skipped else ''}")

    classes = sorted({file.label for file in files}, key=_natural)
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else f"no readable {unit}"
        raise refuse(f"has {found}, and it takes two classes to learn")
    readable = files
    # Copies go first, so that a split which held nothing else is drawn anew.
    files = _without_copies(files, checksums, unit, notes)
    files = _assign(files, checksums, dict(zip(_SPLITS, shares, strict=True)))
    files = _without_copies(files, checksums, unit, notes)
    files = _without_copies(files, _likenesses(files, contents), unit, notes)
    trained = {file.label for file in files if file.split == "train"}
    for file in readable:
        if file.label not in trained:
            raise refuse(f"has no training {unit} of class {file.label!r}, that of {file.path}")

    index = {label: i for i, label in enumerate(classes)}
    train, validation, test = (
        [Example(f.path, index[f.label], contents[f.path]) for f in files if f.split == split]
        for split in _SPLITS
    )
    if not (validation and test):
        raise refuse(f"has too few {unit}s to validate and test on: give each class three or more")
    if untested := sorted(trained - {classes[example.label] for example in test}, key=_natural):
        notes.append(f"Learnt, but with no {unit} to test on: {_listed(untested)}.")
    notes.append(f"{len(classes)} classes: {_listed(classes)}.")
    sizes = " / ".join(f"{len(examples):,}" for examples in (train, validation, test))
    notes.append(f"Training / validation / test: {sizes} {unit}s.")
    summary = repr([(file.split, file.label, checksums[file.path]) for file in files])
    identity = hashlib.sha256(summary.encode()).hexdigest()
    return Splits(classes, train, validation, test, identity, notes)


def _without_copies(
    files: list[LabelledFile], keys: Mapping[Path, Hashable], unit: str, notes: list[str]
) -> list[LabelledFile]:
    splits: dict[str, list[Path]] = {}
    for file in files:
        splits.setdefault(file.split or "train", []).append(file.path)
    kept = set(chain(*without_copies(splits, keys.__getitem__, str, unit, notes).values()))
    return [file for file in files if file.path in kept]


def _likenesses(files: list[LabelledFile], contents: Mapping[Path, Any]) -> dict[Path, Hashable]:
    """Equal for files that read alike, unless all of their class do, as with blank pictures."""
    keys, kinds = {}, dict[str, set[bytes]]()
    for file in files:
        content = contents[file.path]
        is_array = hasattr(content, "tobytes")
        data = content.tobytes() if is_array else ascii(str(content).split()).encode()
        keys[file.path] = hashlib.sha256(data).digest()
        kinds.setdefault(file.label, set()).add(keys[file.path])
    return {f.path: keys[f.path] if len(kinds[f.label]) > 1 else f.path for f in files}


def _assign(
    files: list[LabelledFile], checksums: dict[Path, str], shares: dict[Split, float]
) -> list[LabelledFile]:
    """The files, each with a split, in an order that their names have no part in."""
    given = {file.split for file in files}
    lacking = [split for split in _SPLITS[1:] if split not in given]
    whole = shares["train"] + sum(shares[split] for split in lacking)
    pools: dict[str, set[str]] = {}
    for file in files:
        if file.split in (None, "train"):
            pools.setdefault(file.label, set()).add(checksums[file.path])

    drawn: dict[tuple[str, str], Split] = {}
    for label, pool in pools.items():
        left = sorted(pool)
        for split in lacking:
            count = max(1, round(len(pool) * shares[split] / whole))
            for _ in range(min(count, len(left) - 1)):
                drawn[label, left.pop()] = split

    def placed(file: LabelledFile) -> LabelledFile:
        if file.split in (None, "train"):
            return file._replace(split=drawn.get((file.label, checksums[file.path]), "train"))
        return file

    return sorted(map(placed, files), key=lambda f: (checksums[f.path], f.label, f.split))


def _natural(label: str) -> tuple[list[int | str], str]:
    """Sorts 2 before 10."""
    parts = re.split(r"(\d+)", label.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], label


def _listed(labels: Iterable[str], most: int = 20) -> str:
    labels = list(labels)
    return ", ".join(labels[:most]) + (f" and {len(labels) - most} more" if labels[most:] else "")
