"""Sound that was piped, joined or put on another scale."""

import av
import numpy as np
import pytest
import soundfile

from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.audio.files import read_audio
from co_nystrom_lightning.tasks.audio.pcm import as_samples, read_pcm

RATE = 16_000
NOISE = np.random.default_rng(0).normal(0, 0.1, 40_000).astype(np.float32)
TONE = (0.3 * np.sin(np.arange(40_000) * 0.173)).astype(np.float32)
SHORTS = np.rint(TONE * 32_768).astype(np.int16)


class Pipe:
    data = b""

    def write(self, data):
        self.data += bytes(data)
        return len(data)


def piped(path, samples, codec, form, **options):
    with av.open(pipe := Pipe(), "w", form, options=options) as container:
        stream = container.add_stream(codec, RATE, layout="mono")
        if form == "mp3":
            stream.codec_context.qscale, stream.codec_context.global_quality = True, 236
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        container.mux(stream.encode(frame) + stream.encode())
    path.write_bytes(pipe.data)
    return path


def test_an_mp3_of_varying_bitrate_without_a_xing_header_gives_all_its_samples(tmp_path):
    path = piped(tmp_path / "a.mp3", np.r_[NOISE[:4000], TONE], "libmp3lame", "mp3")
    with av.open(path) as container:
        whole = np.concatenate([frame.to_ndarray()[0] for frame in container.decode()])
    assert soundfile.info(path).frames < len(whole) / 2
    np.testing.assert_allclose(read_audio(path, RATE), whole, atol=1e-4)


def test_a_long_mp3_equals_one_whole_read(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", np.resize(TONE, 2**18 + 9000), RATE)
    whole, _ = soundfile.read(path, dtype="float32")
    np.testing.assert_allclose(read_audio(path, RATE), whole, atol=1e-6)
    path.write_bytes(path.read_bytes() + b"TAG" + bytes(125))
    assert len(read_audio(path, RATE)) == len(whole)


@pytest.mark.parametrize("has_xing", [False, True])
def test_an_mp3_that_is_cut_or_padded(has_xing, tmp_path, capfd):
    path = piped(tmp_path / "a.mp3", NOISE, "libmp3lame", "mp3")
    if has_xing:
        soundfile.write(path, NOISE, RATE)
    data, whole = path.read_bytes(), read_audio(path, RATE)
    assert "Xing" not in capfd.readouterr().err
    path.write_bytes(data + bytes(8000))
    np.testing.assert_array_equal(read_audio(path, RATE), whole)
    path.write_bytes(data[:-20])
    cut = read_audio(path, RATE)
    np.testing.assert_array_equal(cut, whole[: max(len(cut), len(whole) - 576)])
    path.write_bytes(data[1000:])
    assert len(read_audio(path, RATE)) > 0.8 * len(whole)
    path.write_bytes(data[:3000] + bytes(2000) + data[3000:])
    with pytest.raises(UsageError, match="damaged"):
        read_audio(path, RATE)


def test_a_flac_that_ends_in_a_tag(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", SHORTS, RATE)
    path.write_bytes(path.read_bytes() + b"TAG" + bytes(125))
    np.testing.assert_array_equal(read_audio(path, RATE), SHORTS / 32_768)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_joined_files_are_not_read_in_part(name, tmp_path):
    soundfile.write(path := tmp_path / name, NOISE, RATE)
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(UsageError, match="joined"):
        read_audio(path, RATE)


@pytest.mark.parametrize(
    ("codec", "form", "options"),
    [
        ("flac", "flac", {}),
        ("pcm_s16le", "wav", {}),
        ("pcm_s16le", "wav", {"rf64": "always"}),
        ("pcm_s16be", "aiff", {}),
    ],
)
def test_a_file_that_was_written_to_a_pipe(codec, form, options, tmp_path):
    path = piped(tmp_path / f"a.{form}", TONE, codec, form, **options)
    np.testing.assert_allclose(read_audio(path, RATE), TONE, atol=1e-4)


def test_a_wav_whose_length_was_never_filled_in(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", SHORTS, RATE)
    data = path.read_bytes()
    path.write_bytes(b"RIFF\x24\0\0\0" + data[8:40] + bytes(4) + data[44:])
    np.testing.assert_array_equal(read_audio(path, RATE), SHORTS / 32_768)


@pytest.mark.parametrize(
    ("samples", "subtype"),
    [(SHORTS.astype("f4"), "FLOAT"), (SHORTS.astype("i4"), "PCM_32"), (TONE / 32_768, "FLOAT")],
)
def test_a_file_on_another_scale_is_refused(samples, subtype, tmp_path):
    soundfile.write(path := tmp_path / "a.wav", samples, RATE, subtype)
    with pytest.raises(UsageError, match="int16 scale"):
        read_audio(path, RATE)


@pytest.mark.parametrize(
    ("samples", "scale"),
    [
        (TONE * 32_768, "int16"),
        (np.array([0.0, 3, -2]), "int16"),
        (np.stack([SHORTS, -SHORTS], 1).astype("f8"), "int16"),
        (TONE * 2**31, "int32"),
        (SHORTS.astype("i4"), "int16"),
    ],
)
def test_an_array_on_another_scale_is_refused(samples, scale):
    with pytest.raises(UsageError, match=f"{scale} scale"):
        as_samples(samples)


def test_loud_and_quiet_samples_are_taken():
    np.testing.assert_array_equal(as_samples(8 * TONE), 8 * TONE)
    np.testing.assert_array_equal(as_samples(np.full(99, 256, "i4")), np.float32(2**-23))
    assert not as_samples(np.zeros(99, "i4")).any()


@pytest.mark.parametrize("size", [3, 4096])
@pytest.mark.parametrize(
    ("samples", "name"),
    [
        (TONE, "f32le"),
        (np.r_[np.zeros(999), SHORTS / 32_768].astype("f4"), "f32le"),
        (SHORTS.astype("i4") << 16, "s32le"),
        ((NOISE.astype("f8") * 2**31 * 1.01).astype("i4"), "s32le"),
    ],
)
def test_a_stream_of_wider_samples_is_refused(samples, name, size):
    data = samples.tobytes()
    with pytest.raises(UsageError, match=f"looks like {name}"):
        list(read_pcm((data[i : i + size] for i in range(0, len(data), size)), RATE, print))


@pytest.mark.parametrize(
    "samples",
    [
        SHORTS,
        np.sign(TONE) * 16_384 + NOISE * 999,
        np.resize([0, 16_384, 0, -16_384], 4000),
        np.random.default_rng(0).integers(-(2**15), 2**15, 4000),
    ],
)
def test_a_loud_stream_of_16_bits_is_taken(samples):
    (read,) = read_pcm([samples.astype("<i2").tobytes()], RATE, print)
    np.testing.assert_array_equal(read, samples.astype("<i2") / 32_768)
