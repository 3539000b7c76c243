"""THUMOS14's videos, checked and split, whichever layout held them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ....data.copies import require_splits, without_copies
from ....errors import UsageError
from ..recordings import Corpus, Recording, hold_out

CLASSES = [
    "Background",
    "BaseballPitch",
    "BasketballDunk",
    "Billiards",
    "CleanAndJerk",
    "CliffDiving",
    "CricketBowling",
    "CricketShot",
    "Diving",
    "FrisbeeCatch",
    "GolfSwing",
    "HammerThrow",
    "HighJump",
    "JavelinThrow",
    "LongJump",
    "PoleVault",
    "Shotput",
    "SoccerPenalty",
    "TennisSwing",
    "ThrowDiscus",
    "VolleyballSpiking",
]
_AMBIGUOUS = len(CLASSES)


@dataclass(frozen=True)
class Matrix:
    """An array with a row per frame.

    Attributes:
        where: Names it in a message.
        open: Gives it. A file is mapped anew each time, as hundreds cannot all stay open.
    """

    where: str
    open: Callable[[], Any]

    def checked(self) -> np.ndarray:
        try:
            values = np.asarray(self.open())
        except (ValueError, EOFError) as error:
            raise UsageError(f"{self.where} is damaged, or holds no numbers: {error}") from error
        if values.ndim != 2 or not values.size or values.dtype.kind not in "biuf":
            raise UsageError(
                f"{self.where} must hold numbers, with a row per frame; "
                f"got shape {values.shape} of {values.dtype}"
            )
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise UsageError(f"{self.where} has a NaN or an infinity in frame {finite.argmin()}")
        return values


@dataclass(frozen=True)
class Video:
    """A video's labels, and its features by kind."""

    name: str
    labels: Matrix
    features: Mapping[str, Matrix]

    def read(self, frames: slice) -> np.ndarray:
        parts = [np.asarray(matrix.open())[frames] for matrix in self.features.values()]
        return np.concatenate(parts, axis=1, dtype=np.float32)


def thumos_corpus(
    training: Sequence[Video], test: Sequence[Video], holdout: float, files: list[Path]
) -> Corpus:
    """Checks every video, and sets some of the two or more training videos aside to validate."""
    widths = {kind: matrix.checked().shape[1] for kind, matrix in training[0].features.items()}
    recordings = [_recording(video, training[0], widths) for video in training]
    validation = hold_out(recordings, holdout)
    sizes = " + ".join(f"{width:,} {kind}" for kind, width in widths.items())
    notes = [f"THUMOS14, with {sizes} features. Ambiguous frames are streamed, but not scored."]
    splits = {
        "train": [recording for recording in recordings if recording not in validation],
        "validation": validation,
        "test": [_recording(video, training[0], widths) for video in test],
    }
    splits = without_copies(splits, _fingerprint, lambda video: video.name, "video", notes)
    require_splits(splits, files[0].parent, notes)
    return Corpus(
        **splits,
        classes=CLASSES,
        background=CLASSES[0],
        source={"vectors": widths},
        files=files,
        notes=notes,
    )


def _fingerprint(video: Recording) -> bytes:
    return hashlib.sha256(video.read(slice(None)).tobytes()).digest()


def _recording(video: Video, model: Video, widths: Mapping[str, int]) -> Recording:
    labels = video.labels.checked()
    if labels.shape[1] != _AMBIGUOUS + 1:
        raise UsageError(
            f"{video.labels.where} must have {_AMBIGUOUS + 1} classes, got {labels.shape[1]}"
        )
    if not ((labels == 0) | (labels == 1)).all():
        raise UsageError(f"{video.labels.where} must hold only 0 and 1")
    for kind, matrix in video.features.items():
        frames, width = matrix.checked().shape
        if frames != len(labels):
            raise UsageError(
                f"{matrix.where} has {frames:,} frames, and {video.labels.where} {len(labels):,}"
            )
        if width != widths[kind]:
            raise UsageError(
                f"{matrix.where} has {width:,} features, "
                f"and {model.features[kind].where} {widths[kind]:,}"
            )
    flags = labels == 1
    return Recording(video.name, video.read, flags[:, :_AMBIGUOUS] & ~flags[:, _AMBIGUOUS:])
