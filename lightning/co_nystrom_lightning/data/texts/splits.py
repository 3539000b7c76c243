"""Training, validation and test text: from one file, or from a folder with a file for each."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeVar

from ...errors import UsageError
from .files import read_text

Token = TypeVar("Token")
_MARKS = {
    "train": {"train", "training"},
    "validation": {"val", "valid", "validation", "dev", "devset", "newsdev"},
    "test": {"test", "testing", "testset", "tst", "devtest", "newstest", "heldout", "eval"},
}
SPLITS = tuple(_MARKS)
_PASSAGE = 200  # Characters. A longer text does not come again by chance, even within a line.


def named_splits(name: str) -> list[str]:
    """Those that a word of a file's name stands for, in the order of `SPLITS`.

    >>> named_splits("newstest2014.de"), named_splits("contest.txt")
    (['test'], [])
    """
    words = set(re.findall("[a-z]+", name.lower()))
    return [split for split, marks in _MARKS.items() if words & marks]


def find_splits(path: Path) -> dict[str, Path]:
    """The file of each split that has one. A word of its name says which.

    Raises:
        UsageError: The folder has no training file, or it is unclear which file is which.
    """
    if not path.is_dir():
        return {"train": path}
    inside = sorted(file for file in path.glob("[!.]*") if file.name != "__MACOSX")
    if len(inside) == 1:
        return find_splits(inside[0])
    files: dict[str, Path] = {}
    for name in SPLITS:
        found = [file for file in inside if file.is_file() and name in named_splits(file.name)]
        # Mikolov's folder has ptb.char.train.txt beside ptb.train.txt.
        found = [file for file in found if not file.name.startswith("ptb.char.")] or found
        if len(found) > 1:
            names = " and ".join(file.name for file in found[:2])
            raise UsageError(f"{path} has several files for the {name} split, {names}: keep one")
        if found and found[0] in files.values():
            raise UsageError(f"{found[0]} names two splits: rename it")
        if found:
            files[name] = found[0]
    if "train" not in files:
        raise UsageError(
            f"{path} has no file with train in its name: give --data one text file, "
            "or a folder with files such as train.txt, valid.txt and test.txt"
        )
    return files


def read_split_texts(
    files: Mapping[str, Path], encoding: str | None, notes: list[str]
) -> dict[str, str]:
    """Each file's text, without that of a held-out file which it repeats.

    Separate texts share some lines by chance. So lines go only if they are most of the held-out
    file. A validation file that this empties counts as absent.
    """
    texts = {name: read_text(path, encoding) for name, path in files.items()}
    for name, held in ("validation", "test"), ("train", "test"), ("train", "validation"):
        if not (texts.get(name, "").strip() and texts.get(held, "").strip()):
            continue
        rest = _without(texts[name], texts[held])
        if rest == texts[name]:
            continue
        notes.append(f"Left the text of {files[held].name} out of {files[name].name}.")
        if rest.strip():
            texts[name] = rest
        elif name == "validation":
            del texts[name]
        else:
            raise UsageError(f"{files[name]} holds only copies of held-out text, {files[held]}'s")
    return texts


def _without(text: str, held: str) -> str:
    lines, wanted = text.split("\n"), set(map(str.strip, held.split("\n"))) - {""}
    shared = wanted.intersection(map(str.strip, lines))
    if sum(map(len, shared)) > sum(map(len, wanted)) / 2:
        return "\n".join(line for line in lines if line.strip() not in shared)
    return text.replace(held.strip(), "") if len(held) > _PASSAGE else text


def refuse_shares(path: Path, files: Collection[str]) -> None:
    """For a user who has set `--split`, which does nothing if every split has a file."""
    if len(files) == len(SPLITS):
        raise UsageError(f"--split does not apply: {path} has a file for each split")


def cut_splits(
    tokens: list[Token], files: Collection[str], shares: Sequence[float]
) -> dict[str, list[Token]]:
    """The training text in order: its own split, and then each that has no file."""
    wanted = {n: s for n, s in zip(SPLITS, shares, strict=True) if n == "train" or n not in files}
    total = sum(wanted.values())
    edges = [0, *(round(len(tokens) * end / total) for end in accumulate(wanted.values()))]
    return {name: tokens[a:b] for name, (a, b) in zip(wanted, pairwise(edges), strict=True)}
