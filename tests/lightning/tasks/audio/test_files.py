"""Audio files in the forms that users have them."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

from co_nystrom_lightning.data.class_folders.splits import read_splits
from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.audio.files import commonest_rate, find_audio, read_audio


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate // 2) / rate)


@pytest.mark.parametrize(
    ("suffix", "subtype", "rate", "channels", "tolerance"),
    [
        ("wav", "PCM_U8", 8000, 1, 0.01),
        ("wav", "PCM_16", 44100, 2, 0.002),
        ("wav", "PCM_24", 48000, 6, 0.002),
        ("wav", "PCM_32", 4000, 1, 0.002),
        ("wav", "FLOAT", 22050, 1, 0.002),
        ("wav", "DOUBLE", 8000, 2, 1e-6),
        ("wav", "ULAW", 8000, 1, 0.02),
        ("wav", "GSM610", 8000, 1, 0.2),  # Lossy, and it cannot seek.
        ("flac", "PCM_24", 96000, 2, 0.002),
        ("aiff", "PCM_16", 11025, 1, 0.002),
        ("au", "PCM_16", 22050, 1, 0.002),
        ("ogg", "VORBIS", 16000, 2, 0.05),
    ],
)
def test_any_format_gives_the_same_samples(tmp_path, suffix, subtype, rate, channels, tolerance):
    path = tmp_path / f"é [1].{suffix}"
    gains = np.linspace(0.5, 1.5, channels) if channels > 1 else np.ones(1)
    soundfile.write(path, tone(rate)[:, None] * gains, rate, subtype)
    samples = read_audio(path, 8000)
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples[400:3600], tone(8000)[400:3600], atol=tolerance)


def test_a_header_that_claims_too_much_is_read_to_the_end(tmp_path):
    soundfile.write(path := tmp_path / "piped.wav", tone(8000), 8000)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    np.testing.assert_allclose(read_audio(path, 8000), tone(8000), atol=1e-4)


def test_unreadable_files_are_named_and_skipped(tmp_path):
    for i in range(6):
        soundfile.write(tmp_path / f"{'ab'[i % 2]}_{i}.WAV", tone(8000)[i:], 8000 * (1 + (i < 2)))
    (tmp_path / "a_empty.wav").touch()
    (tmp_path / "a_text.wav").write_text("version https://git-lfs.github.com/spec/v1")
    (tmp_path / "a_phone.m4a").write_bytes(b"\0\0\0\x20ftypM4A ")
    (tmp_path / "a_gone.wav").symlink_to("nowhere")
    soundfile.write(tmp_path / "a_none.wav", np.zeros(0), 8000)
    soundfile.write(tmp_path / "a_nan.wav", np.array([0, np.nan]), 8000, "FLOAT")
    listing = find_audio(tmp_path)
    assert commonest_rate(listing) == 8000
    splits = read_splits(listing, lambda path: read_audio(path, 8000))
    assert len(splits.train + splits.validation + splits.test) == 6
    reasons = {
        "a_empty.wav": "it is empty",
        "a_text.wav": "soundfile cannot read it",
        "a_phone.m4a": "convert it to WAV",
        "a_gone.wav": "No such file",
        "a_none.wav": "no samples",
        "a_nan.wav": "NaN",
    }
    for name, reason in reasons.items():
        (note,) = [note for note in splits.notes if str(tmp_path / name) in note]
        assert reason in note


def test_a_folder_of_unreadable_files_names_some(tmp_path):
    (tmp_path / "a_1.wav").touch()
    assert commonest_rate(find_audio(tmp_path)) is None
    with pytest.raises(UsageError, match=r"no readable file.*a_1\.wav: it is empty"):
        read_splits(find_audio(tmp_path), lambda path: read_audio(path, 8000))


@pytest.mark.parametrize(("takes", "tested"), [(50, {0, 1, 2, 3, 4}), (6, set())])
def test_spoken_digits_keep_their_own_split(tmp_path, takes, tested):
    for name in [*(f"{d}_theo_{i}" for d in "01" for i in range(takes)), "0_theo_3 copy"]:
        (tmp_path / f"{name}.wav").write_text(name)
    listing = find_audio(tmp_path)
    assert {int(f.path.stem.split("_")[2]) for f in listing.files if f.split == "test"} == tested
    if tested:
        splits = read_splits(listing, Path.read_text)
        assert [len(splits.train), len(splits.validation), len(splits.test)] == [81, 10, 10]
