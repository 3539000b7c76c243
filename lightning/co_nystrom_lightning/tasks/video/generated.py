"""Clips whose class lies only in the order of their frames.

A scene is a ball at evenly spaced places around a circle, one place in each frame. Its frames are
played in three orders, one for each class. So all classes hold the very same frames, and as the
circle starts at a random angle, no frame's place in a clip says anything either.
"""

from pathlib import Path

import numpy as np

from ...storage import atomic

ORDERS = ("anticlockwise", "clockwise", "shuffled")

_SIDE = 64
_RATE = 8


def write_clips(root: Path, scenes: dict[str, int], frames: int) -> None:
    """Writes `root/SPLIT/CLASS/N.mp4`, with so many scenes in each split. It never varies."""
    for split, count in scenes.items():
        for i in range(count):
            rng = np.random.default_rng([i, *split.encode()])
            scene = _scene(frames, rng)
            for label, order in zip(ORDERS, _orders(frames, rng), strict=True):
                (folder := root / split / label).mkdir(parents=True, exist_ok=True)
                write_video(folder / f"{i}.mp4", scene[order])


def write_video(path: Path, frames: np.ndarray) -> None:
    """Encodes `(T, height, width, 3)` in uint8 as MPEG-4.

    Every frame is a key frame, at one quality. Otherwise its artefacts would depend on the frame
    before it, and give the order away.
    """
    import av

    with (
        atomic(path) as scratch,
        scratch.open("wb") as file,
        av.open(file, "w", "mp4") as container,
    ):
        stream = container.add_stream("mpeg4", _RATE, {"g": "1", "qmin": "3", "qmax": "3"})
        stream.height, stream.width = frames.shape[1:3]
        stream.thread_count = 1  # The bytes must not depend on the number of cores.
        reformatter = av.video.reformatter.VideoReformatter()
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(stream.encode(reformatter.reformat(frame, format="yuv420p")))
        container.mux(stream.encode())


def _scene(frames: int, rng: np.random.Generator) -> np.ndarray:
    """A light ball that goes once around, clockwise, on a dark and grainy ground."""
    centre = rng.uniform(0.45, 0.55, 2)
    orbit, radius = rng.uniform(0.22, 0.3), rng.uniform(0.12, 0.17)
    angles = 2 * np.pi * (rng.random() + np.arange(frames) / frames)[:, None, None]
    across = (np.arange(_SIDE) + 0.5) / _SIDE
    x = across - centre[0] - orbit * np.cos(angles)
    y = across[:, None] - centre[1] - orbit * np.sin(angles)  # Rows count downwards.
    covered = ((radius - np.hypot(x, y)) * _SIDE + 0.5).clip(0, 1)[..., None]
    ground = rng.uniform(20, 90, 3) + rng.uniform(-20, 20, (frames, _SIDE, _SIDE, 1))
    return (ground + covered * (rng.uniform(130, 255, 3) - ground)).astype(np.uint8)


def _orders(frames: int, rng: np.random.Generator) -> list[np.ndarray]:
    """As in `ORDERS`. The shuffle is never a turn of the circle."""
    forward = shuffled = np.arange(frames)
    while len(set(np.diff(shuffled) % frames)) == 1:
        shuffled = rng.permutation(frames)
    return [forward[::-1], forward, shuffled]
