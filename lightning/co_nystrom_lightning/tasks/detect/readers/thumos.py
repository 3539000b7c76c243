"""THUMOS14's two layouts: the pickles of OadTR, and the folders of LSTR."""

import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....errors import UsageError
from ..config import DetectConfig
from ..recordings import Corpus
from .listing import listing
from .pickles import read_pickle
from .videos import Matrix, Video, thumos_corpus

_KINDS = ("rgb", "flow")
_TARGETS = "target_perframe"
# Each split's word in a file's name, and the fewest videos that it needs.
_SPLITS = {"val": 2, "test": 1}


def has_pickles(folder: Path) -> bool:
    return bool(_pickles(folder))


def has_folders(folder: Path) -> bool:
    return (folder / _TARGETS).is_dir() or any(_feature_folders(folder, kind) for kind in _KINDS)


def read_pickles(config: DetectConfig) -> Corpus:
    """Reads `thumos_val_anno.pickle`, the pickle of `val` features, and the same for `test`."""
    folder, files = config.data_path, []
    for split in _SPLITS:  # All four are found before gigabytes are read.
        named = _of_split(_pickles(folder), split)
        labels = [path for path in named if "anno" in path.stem.lower()]
        usual = folder / f"thumos_{split}_anno.pickle"
        features = [path for path in named if path not in labels]
        files += [
            usual if usual in labels else _only(labels, usual, config),
            _only(features, folder / f"thumos_*_{split}*.pickle", config),
        ]
    training = _pickled_videos(files[0], files[1], _SPLITS["val"])
    test = _pickled_videos(files[2], files[3], _SPLITS["test"])
    return thumos_corpus(training, test, config.holdout, files)


def read_folders(config: DetectConfig) -> Corpus:
    """Reads `<video>.npy` from `target_perframe`, an `rgb_*` folder and a `flow_*` folder."""
    folder = config.data_path
    targets = folder / _TARGETS
    if not targets.is_dir():
        raise UsageError(f"{targets} is missing: it holds each video's labels")
    kinds = {k: _only(_feature_folders(folder, k), folder / f"{k}_*", config) for k in _KINDS}
    splits, files = [], []
    for split, fewest in _SPLITS.items():
        names = {
            path.name
            for inner in (targets, *kinds.values())
            for path in _of_split(listing(inner, ".npy"), split)
        }
        if len(names) < fewest:
            raise UsageError(
                f"{targets} must hold at least {fewest} of video_{split}*.npy, got {len(names)}"
            )
        splits.append([_mapped_video(name, targets, kinds) for name in sorted(names)])
        files += [inner / name for name in sorted(names) for inner in (targets, *kinds.values())]
    return thumos_corpus(splits[0], splits[1], config.holdout, files)


def _pickles(folder: Path) -> list[Path]:
    return listing(folder, ".pickle", ".pkl")


def _feature_folders(folder: Path, kind: str) -> list[Path]:
    return sorted(path for path in folder.glob(f"{kind}_*") if path.is_dir())


def _of_split(paths: Iterable[Path], split: str) -> list[Path]:
    word = re.compile(rf"(?<![a-z]){split}(idation)?(?![a-z])")
    return [path for path in paths if word.search(path.stem.lower())]


def _only(found: list[Path], expected: Path, config: DetectConfig) -> Path:
    """The one candidate whose name has most of the words in `--features`."""
    if not found:
        raise UsageError(f"{expected} is missing")
    votes = [sum(word.lower() in p.name.lower() for word in config.features) for p in found]
    best = [path for path, count in zip(found, votes, strict=True) if count == max(votes)]
    if len(best) > 1:
        raise UsageError(
            f"{expected.parent} holds {' and '.join(path.name for path in best)}: "
            "choose with --features and a word that only one name has"
        )
    return best[0]


def _pickled_videos(label_file: Path, feature_file: Path, fewest: int) -> list[Video]:
    labels, features = _by_video(label_file), _by_video(feature_file)
    if len(labels) < fewest:
        raise UsageError(f"{label_file} must hold at least {fewest} videos, got {len(labels)}")
    if absent := sorted(labels.keys() - features.keys()):
        raise UsageError(
            f"{feature_file} lacks {len(absent)} of the videos in {label_file.name}, "
            f"such as {absent[0]}"
        )
    return [
        Video(
            name,
            _entry(labels, name, "anno", label_file),
            {kind: _entry(features, name, kind, feature_file) for kind in _KINDS},
        )
        for name in sorted(labels)
    ]


def _by_video(path: Path) -> dict[str, Any]:
    content = read_pickle(path)
    if not isinstance(content, dict) or not content:
        raise UsageError(f"{path} must hold a dict with an entry per video")
    return {str(name): entry for name, entry in content.items()}


def _entry(videos: dict[str, Any], name: str, key: str, path: Path) -> Matrix:
    entry = videos[name]
    if not isinstance(entry, dict) or key not in entry:
        raise UsageError(f"{path} has no {key!r} for {name}")
    return Matrix(f"{path}[{name}][{key}]", partial(entry.get, key))


def _mapped_video(name: str, targets: Path, kinds: dict[str, Path]) -> Video:
    features = {kind: _mapped(folder / name) for kind, folder in kinds.items()}
    return Video(Path(name).stem, _mapped(targets / name), features)


def _mapped(path: Path) -> Matrix:
    if not path.is_file():
        raise UsageError(f"{path} is missing, and another folder has that video")
    if not path.stat().st_size:
        raise UsageError(f"{path} is empty")
    # Unlike `np.load`, this has no way to a pickle.
    return Matrix(str(path), partial(np.lib.format.open_memmap, path, "r"))
