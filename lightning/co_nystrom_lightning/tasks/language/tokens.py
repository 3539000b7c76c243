"""Text as tokens, and tokens as text."""

import re
import unicodedata

from .config import Unit

LINE_END = "\n"
_WORD = re.compile(r"\S+|\n")


def tokenize(text: str, unit: Unit) -> list[str]:
    r"""Words or characters, with `LINE_END` for each line end.

    >>> tokenize(" a  cat\r\nsat", "words"), tokenize("a b\n", "characters")
    (['a', 'cat', '\n', 'sat'], ['a', ' ', 'b', '\n'])
    """
    text = unicodedata.normalize("NFC", re.sub(r"\r\n?", LINE_END, text))
    return _WORD.findall(text) if unit == "words" else list(text)


def spell(token: str, previous: str, unit: Unit) -> str:
    """A token as it is printed: a word has a space before it, unless it starts a line."""
    return f" {token}" if unit == "words" and LINE_END not in (token, previous) else token
