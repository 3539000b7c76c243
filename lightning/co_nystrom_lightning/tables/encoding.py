"""From bytes to text."""

import codecs
from contextlib import suppress

from .errors import TableError

__all__ = ["decode_text", "find_encoding"]

_UNICODE = ["utf_8", "utf_16", "utf_32"]
_UNMARKED = ["utf_16_le", "utf_16_be"]
_FEWEST_UNMARKED = 64  # Fewer bytes of almost anything pass for Chinese in UTF-16.


def decode_text(
    data: bytes,
    encoding: str | None = None,
    advice: str = "name its encoding with --encoding",
    legacy: str = "cp1252",
    doubt: float = 0.1,
) -> tuple[str, str]:
    """The text without its byte order mark, and the name of its encoding.

    Args:
        data: The bytes.
        encoding: What the user named. Without it, the text is Unicode or `legacy`.
        advice: What to do about a file that is neither.
        legacy: The one other encoding to consider.
        doubt: How garbled a reading may look, from 0 to 1.

    Raises:
        TableError: The bytes are not in that encoding. The message names their line.
    """
    from charset_normalizer import from_bytes  # --help has no use for it.

    if not encoding:
        known = [*_UNICODE, legacy, *(_UNMARKED if len(data) >= _FEWEST_UNMARKED else ())]
        best = from_bytes(
            data, cp_isolation=known, threshold=doubt, preemptive_behaviour=False
        ).best()
        encoding = best.encoding if best else "utf-8"  # which fails below, and shows where
    try:
        return data.decode(encoding).removeprefix("\ufeff"), codecs.lookup(encoding).name
    except LookupError:
        raise TableError(f"--encoding {encoding} is not a known text encoding.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TableError(
            f"The bytes {data[error.start : error.end]!r} on line {line} are not {encoding}. "
            f"Mend the file, or {advice}."
        ) from None


_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}


def find_encoding(data: bytes) -> str:
    """The name of a codec: a Unicode one where the bytes allow it, or else a Western one."""
    for encoding, marks in _BYTE_ORDER_MARKS.items():
        if data.startswith(marks):
            return encoding
    # Without a mark, UTF-16 shows in the zero half of each ASCII character.
    even, odd = data[0:4096:2], data[1:4096:2]
    for encoding, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if high.count(0) > len(high) / 2 > low.count(0):
            return encoding
    for encoding in ("utf-8", "cp1252"):
        with suppress(UnicodeDecodeError):
            data.decode(encoding)
            return encoding
    return "latin-1"
