"""Columns that look like time, and cannot be read. Without them, gaps would go unseen."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise

import numpy as np

from .cells import Cells, parse_numbers
from .columns import mostly, spread
from .errors import TableError, quote
from .format import TimeFormat
from .time_names import hints_at_date, hints_at_time, is_time_name, named_part

_YEAR = re.compile(r"(?<![\d.])(19|20)\d\d(\d{4})?(?!\d)")
_DAY_OR_CLOCK = re.compile(
    r"\d:\d\d|^\d\d?[-/.]\d\d?([-/.]\d\d)?\.?(\s|$)|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec",
    re.IGNORECASE,
)
_MONTH_AND_NUMBER = re.compile(r"(\d\d?\W*)?([^\W\d]+)\W*(?(1)|\d\d?)")


def refuse_unread_time(cells: Cells, lines: np.ndarray, decimals: Mapping[str, str]) -> None:
    """Raise `TableError` if a table in which no time was found seems to have one."""
    names = [name for name in cells if looks_like_time(cells, name, decimals)][:1]
    if names := names or _parts(cells):
        row = next((i for i, cell in enumerate(cells[names[0]]) if cell), 0)
        example = quote(" ".join(cells[name][row] for name in names))
        raise TableError(
            f"{example} on line {lines[row]}, in {' and '.join(map(repr, names))}, looks like a "
            "time, but cannot be read as one. Write times like 2023-03-05 14:00, name other "
            "columns with --time, or use --time none to take the rows in order."
        )


def refuse_mixed_periods(cells: Cells, lines: np.ndarray, time: TimeFormat) -> None:
    """Raise `TableError` if a column has rows for quarters and also for years or months."""
    column = cells.get(time.columns.get("date", ""), ())
    if not any(re.fullmatch(r"\d{4}(\W?Q\d)?", cell) for cell in spread(column)):
        return
    rows: dict[int, list[int]] = {}
    for row, cell in enumerate(column):
        if _YEAR.search(cell):
            rows.setdefault(0 if len(cell) == 4 else 1 if "q" in cell.lower() else 2, []).append(
                row
            )
    firsts = sorted(found[0] for found in rows.values() if len(found) > 3)
    if len(firsts) > 1:
        examples = " and ".join(f"{quote(column[row])} on line {lines[row]}" for row in firsts)
        raise TableError(
            f"Column {time.columns['date']!r} holds periods of several lengths, such as "
            f"{examples}. Keep the rows of one length, or name another column with --time."
        )


def refuse_fiscal_years(
    cells: Cells, lines: np.ndarray, time: TimeFormat, clocks: np.ndarray
) -> None:
    """Raise `TableError` if January follows December within a year, which sorting would undo."""
    if "year" not in time.columns or len(np.unique(clocks)) < 0.9 * len(clocks):
        return
    years = np.array(cells[time.columns["year"]])
    days = np.diff(clocks) / np.timedelta64(1, "D")
    days = days if (days > 0).sum() > (days < 0).sum() else -days
    turns = np.flatnonzero((years[1:] == years[:-1]) & (days < -330)) + 1
    if len(turns) > len(set(years)) / 2 and (days > 0).mean() > 0.8:
        raise TableError(
            f"The calendar starts again on line {lines[turns[0]]}, but {time.columns['year']!r} "
            f"stays {years[turns[0]]}, as a fiscal year does. Write the calendar year, name other "
            "columns with --time, or use --time none to take the rows in order."
        )


def looks_like_time(cells: Cells, name: str, decimals: Mapping[str, str]) -> bool:
    """Whether one column's name and cells suggest a time."""
    column = cells[name]
    if name in decimals:
        if not hints_at_time(name):
            return False
        values = parse_numbers(column, decimals[name])[0]
        values = values[~np.isnan(values)]
        steps = np.diff(values)
        usual = np.median(steps) if len(steps) > 2 and values[0] > 10_000 else 0
        counts = usual and np.isclose(steps, usual, rtol=0.01).mean() > 0.8
        return bool(counts) or is_digits_of_time(name, values)
    distinct = len(set(column))
    # A label such as P1 comes back again and again, and a time does not.
    if distinct < 3 or (distinct <= 31 and 2 * distinct < sum(1 for _ in groupby(column))):
        return False
    named, first = hints_at_time(name), name == next(iter(cells))

    def fits(cell: str) -> bool:
        is_short = len(cell) < 80 and sum(map(str.isalpha, cell)) <= (30 if named else 12)
        shaped = named or _YEAR.search(cell) or (first and _DAY_OR_CLOCK.search(cell))
        return bool(is_short and shaped and any(map(str.isdecimal, cell)))

    return mostly(fits, column)


def is_digits_of_time(name: str, values: np.ndarray) -> bool:
    """Whether a time column's numbers are digits side by side, as in 230305 or 1410, and no count.

    Such numbers mostly take one step, and leap where a digit is carried.
    """
    steps = np.diff(values)
    steps = steps[steps != 0]
    if len(steps) < 3 or (values % 1).any() or np.mean(steps == np.median(steps)) < 0.6:
        return False
    leaps = np.count_nonzero(np.abs(steps - np.median(steps)) >= 40)
    if hints_at_date(name) and 10_000 < np.median(values) < 1e8 and (leaps or is_time_name(name)):
        return True
    pairs = np.concatenate([values % 100, values // 100 % 100])
    return bool(leaps > 1 and (pairs < 60).all() and (values.max() > 1e8 or (values % 100).any()))


def lacks_years(column: Sequence[str], chosen: bool) -> bool:
    """Whether the 23 in cells such as Mar-23 is a day: the number changes, and the month stays."""
    found = [_MONTH_AND_NUMBER.fullmatch(cell) for cell in list(dict.fromkeys(column))[:400]]
    months = [match[2] for match in found if match]
    if 2 * len(months) <= len(found) or (chosen and len(set(months)) == 1):
        return False
    return 2 * sum(one == other for one, other in pairwise(months)) >= len(months) - 1


def _parts(cells: Cells) -> list[str]:
    """Two columns that are named after parts of a date, of which the larger seldom changes."""
    for larger, smaller in (
        ("year", "month"),
        ("year", "week"),
        ("year", "day_of_year"),
        ("month", "day"),
        ("day", "hour"),
        ("day_of_year", "hour"),
        ("day_of_year", "hhmm"),
    ):
        pair = [next((n for n in cells if named_part(n, part)), "") for part in (larger, smaller)]
        if all(pair) and 3 * sum(1 for _ in groupby(cells[pair[0]])) < len(cells[pair[0]]):
            return pair
    return []
