"""Video files, as PyAV reads them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...errors import UsageError, require
from ..image.pixels import square
from .sampling import sample_evenly

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer
    from av.video.reformatter import VideoReformatter

_COMMON = ".mp4 .m4v .mov .qt .mkv .webm .avi .mpg .mpeg .ts .mts .m2ts .wmv .flv .gif"
_RARE = ".3gp .3g2 .asf .ogv .vob .mxf .dv .f4v .m2v .y4m .nut .ivf .h264 .h265 .hevc .mjpeg"
SUFFIXES = frozenset(f"{_COMMON} {_RARE}".split())

_NO_OTHER_FILES = {"protocol_whitelist": "none"}  # FFmpeg would follow a playlist under any name.
_USUAL_RATE = 25


def read_video(path: Path, count: int, size: int) -> np.ndarray:
    """`count` upright frames, spread evenly over the file's time, as `(count, size, size, 3)`.

    Raises:
        UsageError: It is no usable video. The message gives the reason, and not the path.
        OSError: It cannot be opened.
    """
    require("av", "reading video")
    import av

    with path.open("rb") as file:
        if not file.peek(1):
            raise UsageError("it is empty")
        try:
            with av.open(file, "r", options=_NO_OTHER_FILES, metadata_errors="ignore") as container:
                cover = av.stream.Disposition.attached_pic
                streams = [one for one in container.streams.video if not one.disposition & cover]
                if not streams or container.format.name == "tty":  # It would draw a text file.
                    raise UsageError("it has no picture")
                stream = max(streams, key=lambda one: one.width if one.codec_context else 0)
                frames = _timed(_decoded(container, stream), stream)
                shrink = partial(_shrunk, av.video.reformatter.VideoReformatter(), size)
                return sample_evenly(frames, count, shrink)
        except (av.FFmpegError, OSError) as error:
            raise UsageError(f"PyAV cannot read it ({error.strerror})") from error


def _decoded(container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame]:
    """Every frame. FFmpeg hides most damage, so this looks for it."""
    import av

    started, reached = False, 0.0
    for packet in container.demux():  # The sound too, which may outlast the picture.
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None and packet.time_base is not None:
            reached = max(reached, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not stream:
            continue
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if started:
                raise
            continue  # A broadcast's recording begins between two key frames.
        if started and any(frame.is_corrupt for frame in frames):
            raise UsageError(f"it is damaged near {reached:.1f} s")
        started = started or bool(frames)
        yield from frames
    if not started:
        raise UsageError("it has no picture that can be decoded")
    promised = (container.duration or 0) / av.time_base
    # A writer that could not go back leaves a count of frames that is huge or, in an AVI, zero.
    piped = stream.frames >= 2**30 or (container.format.name == "avi" and not stream.frames)
    if reached and not piped and reached + 2 * _interval(stream) < 0.9 * promised:
        raise UsageError(f"it is cut short, at {reached:.1f} s of {promised:.1f} s")


def _timed(frames: Iterable[VideoFrame], stream: VideoStream) -> Iterator[tuple[VideoFrame, float]]:
    """Each frame, and how long it shows for, in usual frames. Times may be absent or fall."""
    interval, last = _interval(stream), None
    for frame in frames:
        if last is not None:
            gap = 0 if frame.time is None or last.time is None else frame.time - last.time
            yield last, gap / interval if gap > 0 else 1
        last = frame
    if last is not None:
        seconds = float((last.duration or 0) * (last.time_base or 0))
        yield last, max(seconds / interval, 1)


def _interval(stream: VideoStream) -> float:
    """The usual seconds between two frames."""
    return float(1 / (stream.guessed_rate or _USUAL_RATE))


def _shrunk(reformatter: VideoReformatter, size: int, frame: VideoFrame) -> np.ndarray:
    pixels = square(reformatter.reformat(frame, format="rgb24").to_ndarray(), size)
    # A phone stores video on its side or mirrored, with a matrix that puts it right.
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    (xx, xy), (yx, yy) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(xy) > abs(xx):
        pixels, xx, yy = pixels.swapaxes(0, 1), yx, xy
    return pixels[:: -1 if yy < 0 else 1, :: -1 if xx < 0 else 1]
