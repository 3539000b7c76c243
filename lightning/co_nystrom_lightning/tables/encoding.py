"""From bytes to text."""

import codecs
from pathlib import Path
from typing import Any

from .errors import TableError

_KNOWN = ["utf_8", "utf_16", "utf_32", "cp1252", "utf_16_le", "utf_16_be"]
_MESS = 3  # The usual 0.2 refuses a short header of units. UTF-16 read as UTF-8 scores about 4.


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
        found = from_bytes(data, cp_isolation=_KNOWN, threshold=_MESS, preemptive_behaviour=False)
        sure = [match.encoding for match in found if not _is_doubtful(match, data)]
        # With no answer, UTF-8 fails below, which shows where.
        encoding = "utf-8" if "utf_8" in sure or not sure else sure[0]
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


def decode_file(path: Path) -> str:
    """For a file that `--encoding` does not apply to."""
    try:
        return decode_text(path.read_bytes(), advice="save it as UTF-8")[0]
    except TableError as error:
        raise TableError(f"{path}: {error}") from None


def _is_doubtful(match: Any, data: bytes) -> bool:
    """Another code page, or UTF-8 with a stray byte, can pass for Windows-1252 or for UTF-16."""
    if match.encoding == "cp1252":
        return match.chaos > 0.2 or not data.decode("utf-8", "ignore").isascii()
    return match.encoding in _KNOWN[-2:] and b"\0" not in data
