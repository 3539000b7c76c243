"""Video that was piped or mirrored."""

import av
import numpy as np
import pytest

from co_nystrom_lightning.tasks.video.files import read_video

GREY = np.kron([[20, 90], [160, 230]], np.ones((16, 16))).astype(np.uint8)


class Pipe:
    data = b""

    def write(self, data):
        self.data += bytes(data)
        return len(data)


def write(file, form, codec, prepare=lambda stream: None):
    with av.open(file, "w", form) as container:
        stream = container.add_stream(codec, 25, width=32, height=32)
        prepare(stream)
        for _ in range(10):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(GREY, "gray")))
        container.mux(stream.encode())


@pytest.mark.parametrize(
    ("form", "codec"), [("avi", "mpeg4"), ("matroska", "mpeg4"), ("ivf", "libvpx")]
)
def test_a_file_that_was_written_to_a_pipe(form, codec, tmp_path):
    write(pipe := Pipe(), form, codec)
    (tmp_path / "a").write_bytes(pipe.data)
    assert np.abs(read_video(tmp_path / "a", 2, 32)[..., 0] - GREY.astype(int)).mean() < 3


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_every_display_matrix(turns, mirrored, tmp_path):
    path = tmp_path / "a.mp4"
    write(path, "mp4", "mpeg4", lambda s: s.set_display_rotation(90 * turns, hflip=mirrored))
    shown = np.rot90(GREY, turns)[:, :: -1 if mirrored else 1]
    assert np.abs(read_video(path, 2, 32)[..., 0] - shown.astype(int)).mean() < 3
