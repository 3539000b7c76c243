"""Finds line-aligned files, and reads them into the three splits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from ...data.copies import without_copies
from ...data.texts.files import read_lines
from ...data.texts.splits import SPLITS, named_splits
from ...errors import UsageError
from ...tables.errors import quote
from .config import TranslateConfig

_TEST_FIRST = SPLITS[::-1]  # The order in which splits are held out.
_HELD_SHARE, _MOST_HELD = 0.05, 1000


class Pair(NamedTuple):
    source: str
    target: str

    def is_whole(self) -> bool:
        return bool(self.source.strip() and self.target.strip())


class _Files(NamedTuple):
    source: Path
    target: Path


@dataclass
class Corpus:
    """Sentences as their files have them.

    Attributes:
        splits: The pairs of `train`, `validation` and `test`.
        origins: Where each split came from, for messages.
        notes: Name the pairs that were left out as copies.
    """

    splits: dict[str, list[Pair]]
    origins: dict[str, str]
    notes: list[str]

    @property
    def digest(self) -> str:
        return sha256(
            ascii([list(map(tuple, self.splits[s])) for s in _TEST_FIRST]).encode()
        ).hexdigest()


def read_corpus(config: TranslateConfig) -> Corpus:
    """A split that has no files is held out of the training pairs."""
    corpus = Corpus({}, {}, [])
    for split, found in _find(config).items():
        corpus.splits[split] = [pair for files in found for pair in _read(files, config.encoding)]
        corpus.origins[split] = ", ".join(files.source.name for files in found)
    _leave_out_copies(corpus)
    for split in _TEST_FIRST[:2]:
        if not corpus.splits[split]:
            corpus.splits["train"], corpus.splits[split] = _hold_out(corpus.splits["train"])
            corpus.origins[split] = f"held out of {corpus.origins['train']}"
    _leave_out_copies(corpus)  # Those that differ only in their spaces.
    if not all(corpus.splits.values()):
        problem = f"{config.data_path} has too few different sentences for three splits"
        raise UsageError(". ".join([problem, *corpus.notes]))
    return corpus


def _leave_out_copies(corpus: Corpus) -> None:
    """Those of a held-out pair, and any other translation of a test sentence."""
    tested = {" ".join(pair.source.split()) for pair in corpus.splits.get("test", ())}

    def key(pair: Pair) -> object:
        source, target = (" ".join(side.split()) for side in pair)
        if not source:
            return object()  # A blank is no one's copy.
        return source if source in tested else (source, target)

    corpus.splits = without_copies(
        corpus.splits, key, lambda pair: quote(pair.source), "pair", corpus.notes
    )


def _read(files: _Files, encoding: str | None) -> list[Pair]:
    sources, targets = (read_lines(path, encoding) for path in files)
    common = min(len(sources), len(targets))
    if any(line.strip() for line in sources[common:] + targets[common:]):
        raise UsageError(
            f"{files.source} has {len(sources):,} lines and {files.target} has {len(targets):,}: "
            "each line needs its translation on the same line of the other file"
        )
    pairs = list(map(Pair, sources, targets))
    if not any(pair.is_whole() for pair in pairs):
        raise UsageError(f"{files.source} and {files.target} hold no pair of sentences")
    return pairs


def _hold_out(pairs: list[Pair]) -> tuple[list[Pair], list[Pair]]:
    """The rest, and the held. Repeats of a source sentence stay together, whatever the seed."""
    sources = {pair.source for pair in pairs if pair.is_whole()}
    count = min(_MOST_HELD, max(1, round(_HELD_SHARE * len(sources))))
    held = set(sorted(sources, key=lambda text: sha256(text.encode()).digest())[:count])
    return [p for p in pairs if p.source not in held], [p for p in pairs if p.source in held]


def _find(config: TranslateConfig) -> dict[str, list[_Files]]:
    data = config.data_path
    if not data.is_dir():
        if config.translations is None:
            raise UsageError(f"{data} is one file: give its other half as --translations FILE")
        return {"train": [_Files(data, Path(config.translations))]}
    if config.translations is not None:
        raise UsageError(f"--translations goes with a file as --data, and {data} is a folder")

    paths = sorted(path for path in data.glob("[!.]*") if path.is_file())
    sources, targets = _by_stem(paths, config.source), _by_stem(paths, config.target)
    if not (sources and targets):
        raise UsageError(
            f"{data} has no files like train.{config.source} and train.{config.target}: set "
            "--source and --target to your files' endings, or give --data FILE --translations FILE"
        )
    found: dict[str, list[_Files]] = {}
    for stem in sorted(sources.keys() | targets.keys()):
        split = ["train", *named_splits(stem)][-1]
        if split == "test" and (config.test_set or "") not in stem:
            continue
        if stem not in sources or stem not in targets:
            lacking = config.target if stem in sources else config.source
            raise UsageError(f"{(sources | targets)[stem]} has no {stem}{lacking} beside it")
        found.setdefault(split, []).append(_Files(sources[stem], targets[stem]))
    _check(found, config)
    return found


def _by_stem(paths: Iterable[Path], language: str) -> dict[str, Path]:
    """A file that lies there both packed and unpacked counts once."""
    pattern = rf"(|.*[._-]){re.escape(language)}(\.txt)?(\.gz|\.xz|\.bz2)?"
    files: dict[str, Path] = {}
    for path in paths:
        if match := re.fullmatch(pattern, path.name, re.IGNORECASE):
            files.setdefault(match[1], path)
    return files


def _check(found: dict[str, list[_Files]], config: TranslateConfig) -> None:
    data, tests = config.data_path, [files.source.name for files in found.get("test", [])]
    if "train" not in found:
        raise UsageError(f"{data} has no training files, such as train.{config.source}")
    if len(tests) > 1:
        raise UsageError(
            f"{data} has several test sets ({', '.join(tests)}): pick one by --test-set"
        )
    if config.test_set is not None and not tests:
        raise UsageError(f"--test-set {config.test_set} is in the name of no test file in {data}")
