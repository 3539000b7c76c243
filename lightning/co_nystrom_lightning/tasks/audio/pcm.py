"""Raw sound, from bytes or from arrays, as mono float32 samples where full scale is ±1."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from ...errors import UsageError
from ..base import Report

_SIGNATURES = (b"RIFF", b"RF64", b"fLaC", b"OggS", b"FORM", b".snd", b"caff")
_MP3_TAGS = (b"ID3\x02", b"ID3\x03", b"ID3\x04")
_HEADROOM = 16  # A float may pass full scale, and 24 dB above it is more than a recorder gives.
_FEWEST = 16  # Fewer samples may all be small by chance.
_HEAD = 1024  # Bytes of sound that show how wide its samples are.


def as_samples(values: ArrayLike) -> np.ndarray:
    """Floats, int16 or int32, shaped `(samples,)` or `(samples, channels)`.

    >>> as_samples(np.array([[16384, 0], [-32768, -32768]], np.int16)).tolist()
    [0.25, -1.0]
    """
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"expected an array of samples: {error}") from error
    kind, size = array.dtype.kind, array.dtype.itemsize
    if not (kind == "f" or (kind == "i" and size in (2, 4))):
        raise UsageError(f"expected samples as floats within ±1, int16 or int32, got {array.dtype}")
    if not (array.ndim == 1 or (array.ndim == 2 and 0 < array.shape[1] <= 32)):
        raise UsageError(f"expected shape (samples,) or (samples, channels), got {array.shape}")
    if kind == "f":
        if not np.isfinite(array).all():
            raise UsageError("expected finite samples, got a NaN or an infinity")
        check_floats(array)
    # Quiet samples of 24 bits are small too, but their last byte is empty.
    elif size == 4 and array.size >= _FEWEST and _peak(array) <= 2**15 and (array % 256).any():
        raise UsageError(
            f"expected int32 samples where full scale is 2**31, got none beyond {_peak(array):g}: "
            "if they are on the int16 scale, pass them as int16"
        )
    samples = (array if array.ndim == 1 else array.mean(axis=1)).astype(np.float32)
    return samples if kind == "f" else samples / np.float32(2 ** (8 * size - 1))


def check_floats(samples: np.ndarray) -> None:
    """Raises `UsageError` if they are on an integer type's scale."""
    peak = _peak(samples)
    if peak > _HEADROOM or (peak > 1 and (samples == samples.round()).all()):
        scale, full = ("int16", "32768") if peak <= 2**15 else ("int32", "2**31")
        raise UsageError(
            f"expected float samples within ±1, got up to {peak:g}: "
            f"if they are on the {scale} scale, divide them by {full}"
        )


def check_clip(samples: np.ndarray) -> None:
    """Raises `UsageError` if a whole clip is above dither, and yet within one step of int16."""
    if 2**-22 < _peak(samples) < 2**-15:
        raise UsageError(
            f"its loudest sample is {_peak(samples):.2g} of full scale, as when samples on the "
            "int16 scale are stored as int32, or divided by 32768 twice"
        )


def _peak(samples: np.ndarray) -> float:
    return max(float(samples.max(initial=0)), -float(samples.min(initial=0)))


def read_pcm(chunks: Iterable[bytes], rate: int, report: Report) -> Iterator[np.ndarray]:
    """The samples of each chunk of signed 16-bit little-endian mono, wherever the chunks are cut.

    Raises:
        UsageError: The bytes start as an audio file does, or as samples of 32 bits do.
    """
    rest, head, started = b"", b"", False
    convert = f"-f s16le -ac 1 -ar {rate} -"
    for chunk in chunks:
        rest += chunk
        if not started and len(rest) < 4:
            continue
        if not started and rest.startswith(_SIGNATURES + _MP3_TAGS):
            raise UsageError(
                "the input is an audio file, and stream reads raw samples: pipe it through "
                f"`ffmpeg -i FILE {convert}`"
            )
        if len(head) < _HEAD:
            head += chunk if started else rest
            silence = len(head) - len(head.lstrip(b"\0"))
            head = head[silence - silence % 4 :]
            if len(head) >= _HEAD and (wide := _wide_format(head[:_HEAD])):
                raise UsageError(
                    f"the input looks like {wide}, and stream reads mono samples of 16 bits: "
                    f"pipe it through `ffmpeg -f {wide} -ar {rate} -i - {convert}`"
                )
        started, whole = True, len(rest) // 2
        samples, rest = np.frombuffer(rest, "<i2", whole), rest[2 * whole :]
        yield as_samples(samples)
    if len(rest) >= 2:
        yield as_samples(np.frombuffer(rest, "<i2", 1))
    if len(rest) % 2:
        report("the input ended inside a sample: its last byte is left out")


def _wide_format(data: bytes) -> str | None:
    """FFmpeg's name for 32-bit samples. Read as 16 bits, every other one is noise or nothing."""
    low, high = np.frombuffer(data, "<i2").reshape(-1, 2).T.astype(int)

    def exponents(halves: np.ndarray) -> float:
        """The share that would start a float of about 2**-20 to 2**31."""
        return float(np.isin(halves >> 7 & 255, range(107, 159)).mean())

    if len(set(high)) <= 4:  # A test tone may alternate in any way.
        return None
    if exponents(high[high != 0]) > 0.95 and exponents(low) < 0.5:
        return "f32le"
    if not low.any() or (low.std() > 16_000 and high.std() < 0.75 * low.std() and _is_even(low)):
        return "s32le"
    return None


def _is_even(values: np.ndarray) -> bool:
    """Whether they spread over the whole range, as no tone does."""
    return bool(np.bincount((values + 2**15) >> 13, minlength=8).min() > len(values) / 20)
