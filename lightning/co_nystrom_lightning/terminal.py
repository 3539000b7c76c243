"""What people read while a command works."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# Control characters, line separators, marks that reverse the text, and a file name's stray bytes.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_PATIENCE = 3.0  # seconds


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


def discard_stdout() -> None:
    """Call it after a `BrokenPipeError`, which Python's flush at exit would raise again."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), sys.stdout.fileno())


@contextmanager
def if_slow(console: "Console", doing: str) -> Iterator[None]:
    """Says what the block is doing once it takes long, where `console` cannot draw progress."""
    timer = threading.Timer(_PATIENCE, say, [f"{doing}..."])
    timer.daemon = True
    if not (console.is_terminal or console.quiet):
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def status(console: "Console", doing: str) -> Iterator[None]:
    """A spinner on a terminal, and elsewhere a line on stderr if the block takes long."""
    with console.status(doing), if_slow(console, doing):
        yield
