import weakref
from fractions import Fraction

import numpy as np
import pytest

from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.video.files import read_video
from co_nystrom_lightning.tasks.video.sampling import sample_evenly

NOISE = np.random.default_rng(0).integers(256, size=(40, 48, 64), dtype=np.uint8)


def ramp(count, height=32, width=48):
    """Frame i has the level 20·i, so that it can be told after any codec."""
    return (
        np.ones((count, height, width), np.uint8) * 20 * np.arange(count, dtype="B")[:, None, None]
    )


def picked(path, count=4):
    frames = read_video(path, count, 8)
    assert (frames.shape, frames.dtype) == ((count, 8, 8, 3), np.uint8)
    return np.rint(frames.mean((1, 2, 3)) / 20).tolist()


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.mp4", "libx264", Fraction(30000, 1001)),
        ("12:30 é %d.mov", "mpeg4", 1),
        ("a.avi", "mpeg4", 240),
        ("a.webm", "libvpx-vp9", 30),
        ("a.mkv", "ffv1", 60),
        ("a.ts", "mpeg2video", 25),
        ("a.mpg", "mpeg1video", 25),
        ("a.wmv", "wmv2", 25),
        ("a.flv", "flv", 25),
        ("a.h264", "libx264", 50),
    ],
)
def test_any_format_and_rate(name, codec, rate, encode, tmp_path):
    assert picked(encode(tmp_path / name, ramp(12), codec, rate)) == [1, 4, 7, 10]


def test_an_animated_gif(encode, tmp_path):
    assert np.diff(picked(encode(tmp_path / "a.gif", ramp(12), "gif", 10))).min() > 0


@pytest.mark.parametrize(("count", "expected"), [(1, [0, 0, 0, 0]), (2, [0, 0, 1, 1])])
def test_a_short_clip_repeats_its_frames(count, expected, encode, tmp_path):
    assert picked(encode(tmp_path / "a.mp4", ramp(count, 18, 330))) == expected


def test_frames_are_spread_over_time_and_not_by_number(encode, tmp_path):
    times = [0, 1, 2, 3, 4, 5, 50, 51, 52, 53, 75, 99]
    assert picked(encode(tmp_path / "a.mkv", ramp(12), times=times)) == [5, 5, 9, 10]


def test_recordings_joined_end_to_end(encode, tmp_path):
    path = encode(tmp_path / "a.ts", ramp(6), "libx264")
    path.write_bytes(2 * path.read_bytes())
    assert picked(path) == [1, 4, 1, 4]


def test_a_recording_may_begin_between_key_frames(encode, tmp_path):
    path = encode(tmp_path / "a.ts", ramp(12).repeat(4, 0), "mpeg2video")
    path.write_bytes(path.read_bytes()[10 * 188 :])
    levels = picked(path, 48)
    assert levels == sorted(levels)
    assert 0 < levels[0] < levels[-1] == 11


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_sound_may_outlast_the_picture(name, encode, tmp_path):
    assert picked(encode(tmp_path / name, ramp(12), sound=3)) == [1, 4, 7, 10]


@pytest.mark.parametrize("turn", [90, 180, -90])
def test_a_phones_video_is_turned_upright(turn, encode, tmp_path):
    upright = np.kron([[[20, 90], [160, 230]]], np.ones((2, 32, 16))).astype(np.uint8)
    path = encode(tmp_path / "a.mp4", np.rot90(upright, -turn // 90, (1, 2)), turn=turn)
    assert np.abs(read_video(path, 1, 8)[0, ::7, ::7, 0] - [[20, 90], [160, 230]]).max() < 5


def test_a_long_clip_takes_bounded_memory():
    alive, held = weakref.WeakValueDictionary(), []

    def shrink(number):
        alive[number] = pixels = np.array(number)
        held.append(len(alive))
        return pixels

    chosen = sample_evenly(((number, 1) for number in range(100_000)), 5, shrink)
    assert np.abs(chosen - np.arange(10_000, 100_000, 20_000)).max() <= 20_000 / 8
    assert max(held) <= 41
    assert len(held) < 300


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_file_that_was_cut_short(name, encode, tmp_path):
    path = encode(tmp_path / name, NOISE)
    read_video(path, 4, 8)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UsageError, match=r"cannot read|cut short|damaged"):
        read_video(path, 4, 8)


@pytest.mark.parametrize("codec", ["mpeg4", "libx264"])
def test_a_file_with_a_hole(codec, encode, tmp_path):
    path = encode(tmp_path / "a.mp4", NOISE, codec)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 4000] = bytes(4000)
    path.write_bytes(data)
    with pytest.raises(UsageError, match=r"cannot read|damaged"):
        read_video(path, 4, 8)


def test_files_without_a_picture(encode, tmp_path):
    with pytest.raises(UsageError, match="no picture"):
        read_video(encode(tmp_path / "a.mp4", [], sound=1), 4, 8)
    for content, reason in [(b"", "empty"), (b"<html>Not found</html>", "cannot read")]:
        (tmp_path / "b.mp4").write_bytes(content)
        with pytest.raises(UsageError, match=reason):
            read_video(tmp_path / "b.mp4", 4, 8)
    (tmp_path / "notes.txt").write_text("FFmpeg can draw this as a terminal would.\n" * 100)
    with pytest.raises(UsageError, match="no picture"):
        read_video(tmp_path / "notes.txt", 4, 8)


def test_a_playlist_is_not_followed(encode, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "a.mp4", ramp(12))
    (tmp_path / "b.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(UsageError, match="cannot read"):
        read_video(tmp_path / "b.mp4", 4, 8)
