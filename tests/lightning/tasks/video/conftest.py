import av
import numpy as np
import pytest

PIXELS = {"gif": "rgb8", "ffv1": "gray16le", "png": "gray"}


def _encode(path, frames, codec="mpeg4", rate=25, times=None, turn=0, sound=0):
    """`times` counts in frames at `rate`, and `sound` is in seconds."""
    with path.open("wb") as file, av.open(file, "w") as container:
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        if len(frames):
            stream = container.add_stream(codec, rate)
            stream.height, stream.width = frames.shape[1:3]
            stream.pix_fmt = PIXELS.get(codec, "yuv420p")
            stream.thread_count = 1
            if turn:
                stream.set_display_rotation(turn)
            for pixels, time in zip(frames, times or range(len(frames)), strict=True):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "gray")
                frame.pts = time
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        if audio:
            silence = np.zeros((1, 8000 * sound), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux(audio.encode(frame) + audio.encode())
    return path


@pytest.fixture(scope="session")
def encode():
    """Writes grey frames `(T, height, width)`."""
    return _encode
