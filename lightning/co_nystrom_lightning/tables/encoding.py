"""From bytes to text."""

import codecs

from .errors import TableError

__all__ = ["decode_text"]

_USUAL = ["utf_8", "utf_16", "utf_32", "cp1252"]
_UNMARKED = ["utf_16_le", "utf_16_be"]
_FEWEST_UNMARKED = 64  # Fewer bytes of almost anything pass for Chinese in UTF-16.
_MESS = 0.1  # At the usual 0.2, German in UTF-8 with a stray byte passes for Windows-1252.


def decode_text(
    data: bytes,
    encoding: str | None = None,
    advice: str = "name its encoding with --encoding",
) -> tuple[str, str]:
    """The text without its byte order mark, and the name of its encoding.

    Args:
        data: The bytes.
        encoding: What the user named. Without it, the text is Unicode or Windows-1252.
        advice: What to do about a file that is neither.

    Raises:
        TableError: The bytes are not in that encoding. The message names their line.
    """
    from charset_normalizer import from_bytes  # --help has no use for it.

    if not encoding:
        known = [*_USUAL, *(_UNMARKED if len(data) >= _FEWEST_UNMARKED else ())]
        best = from_bytes(
            data, cp_isolation=known, threshold=_MESS, preemptive_behaviour=False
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
