"""What people read while a command works."""

import re
import sys

__all__ = ["printable", "say"]

# Control characters, line separators, marks that reverse the text, and a file name's stray bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    r"""One line, in which whatever a terminal would obey is spelt out.

    >>> print(printable("Zürich\x1b[2J\n"))
    Zürich\x1b[2J\n
    """
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def say(line: object) -> None:
    """Tells the user, on stderr, what is happening or what went wrong."""
    if sys.stderr is not None:  # `print` would take None for stdout.
        print(printable(line), file=sys.stderr, flush=True)
