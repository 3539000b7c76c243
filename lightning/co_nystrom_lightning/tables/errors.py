"""The error that the reader raises, and the wording that its messages share."""

from collections.abc import Collection

from ..errors import UsageError


class TableError(UsageError):
    """A table cannot be read. The message names the place, the cause and the flag to use."""


def count(number: int, noun: str) -> str:
    """Put a number before a noun.

    >>> count(1, "row"), count(2067, "cell")
    ('1 row', '2,067 cells')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def quote(cell: str) -> str:
    """Show a cell, or the start of a long one."""
    return repr(cell if len(cell) <= 60 else cell[:57] + "...")


def name_lines(lines: Collection[int]) -> str:
    """Name the first few of some line numbers.

    >>> name_lines([7]), name_lines([9, 2, 4, 11, 12])
    ('line 7', 'lines 2, 4, 9 and 2 more')
    """
    shown = ", ".join(map(str, sorted(lines)[:3]))
    more = f" and {len(lines) - 3:,} more" if len(lines) > 3 else ""
    return f"line{'' if len(lines) == 1 else 's'} {shown}{more}"
