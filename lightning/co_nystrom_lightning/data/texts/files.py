"""Reads a text file, whatever its encoding and line ends, and compressed or not."""

import bz2
import gzip
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable
from pathlib import Path

from ...errors import UsageError
from ...tables.encoding import decode_text

_UNPACKERS: dict[bytes, Callable[[bytes], bytes]] = {
    b"\x1f\x8b": gzip.decompress,
    b"\xfd7zXZ": lzma.decompress,
    b"BZh91AY": bz2.decompress,
}
_SAMPLE = 4096


class EncodingError(UsageError):
    """A file is text, but in an encoding that has to be named."""


def read_text(path: Path, encoding: str | None = None) -> str:
    """The text in Unicode's composed form, with a line feed for each line end.

    Raises:
        UsageError: The file is missing, damaged or not text. The message names it.
    """
    data = _read_bytes(path)
    not_text = f"{path} is not a text file: unpack it, save it as plain text or name its --encoding"
    try:
        text, _ = decode_text(data, encoding)
    except UsageError as error:
        if _is_binary(data[:_SAMPLE].decode("latin-1")):
            raise UsageError(not_text) from None
        raise EncodingError(f"{path}: {error}") from None
    if _is_binary(text[:_SAMPLE]):
        raise UsageError(not_text)
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
    return unicodedata.normalize("NFC", text)


def read_lines(path: Path, encoding: str | None = None) -> list[str]:
    """The lines, blank ones too. Unlike in `str.splitlines`, a form feed or U+2028 ends none."""
    text = read_text(path, encoding)
    return text.removesuffix("\n").split("\n") if text else []


def _is_binary(sample: str) -> bool:
    return len(re.findall("[\x00-\x08\x0e-\x19]", sample)) > len(sample) / 50


def _read_bytes(path: Path) -> bytes:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from error
    for start, unpack in _UNPACKERS.items():
        if data.startswith(start):
            try:
                return unpack(data)
            except (EOFError, OSError, ValueError, lzma.LZMAError, zlib.error) as error:
                raise UsageError(f"{path} is damaged: {error}") from error
    return data
