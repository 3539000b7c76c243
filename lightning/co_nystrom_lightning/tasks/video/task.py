"""Video classification, as the pipeline sees it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn

from ...data.class_folders.layout import find_files
from ...data.class_folders.splits import Splits, read_splits
from ...errors import require
from ..base.answers import labelled
from ..image.pictures import PictureTask
from .config import VideoConfig
from .files import SUFFIXES, read_video
from .generated import write_clips
from .network import VideoNetwork
from .plot import plot_clips

_PLOTTED_CLASSES = 8
_EXAMPLE_SCENES = 2


class VideoTask(PictureTask):
    """One label for each clip. Generated clips are written as files, and read like any others."""

    config: VideoConfig
    caption = "accuracy is the share of test clips that get their own label."

    def __init__(self, config: VideoConfig) -> None:
        require("av", "the task video")
        generated = config.data is None
        super().__init__(config, _made(config) if generated else _read(config))
        if generated:
            self.notes.insert(0, "No --data: the clips are generated, and differ only in order.")
        self.notes.append(
            f"{config.frames} frames of each clip, at {config.size} × {config.size}, "
            f"in {config.patches} patches."
        )

    def new_network(self) -> nn.Module:
        return VideoNetwork(self.config, self.spec)

    def test(self, variant: str, network: nn.Module, plots: Path) -> dict[str, float]:
        classes = self.splits.classes
        # By name, so that generated clips show one scene in all its orders.
        by_name = sorted(self.splits.test, key=lambda clip: clip.path, reverse=True)
        firsts = {clip.label: clip.content for clip in by_name}
        shown = sorted(firsts)[:_PLOTTED_CLASSES]
        clips, titles = [firsts[label] for label in shown], []
        for label, logits in zip(shown, network(torch.from_numpy(np.stack(clips))), strict=True):
            answer = labelled(classes, logits.numpy())
            said = f"{answer['label']} ({answer['scores'][answer['label']]:.0%})"
            titles.append(f"{classes[label]}: {variant} says {said}")
        plot_clips(clips, titles, plots / "clips.png")
        if self.config.data is None:
            write_clips(plots / "clips", {"test": _EXAMPLE_SCENES}, self.config.frames)
        return super().test(variant, network, plots)


def _reader(config: VideoConfig) -> Callable[[Path], np.ndarray]:
    return partial(read_video, count=config.frames, size=config.size)


def _read(config: VideoConfig) -> Splits[np.ndarray]:
    listing = find_files(config.data_path, SUFFIXES, config.labels, kind="video")
    return read_splits(listing, _reader(config), config.split)


def _made(config: VideoConfig) -> Splits[np.ndarray]:
    """Whole scenes go to a split, so that each split holds the same frames in every class."""
    shares = dict(zip(("train", "validation", "test"), config.split, strict=True))
    whole = sum(shares.values())
    scenes = {name: max(1, round(config.scenes * share / whole)) for name, share in shares.items()}
    with TemporaryDirectory() as folder:
        write_clips(Path(folder), scenes, config.frames)
        return read_splits(find_files(Path(folder), SUFFIXES, kind="video"), _reader(config))
