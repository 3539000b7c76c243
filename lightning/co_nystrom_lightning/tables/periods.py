"""Dates that are written as numbers: 202303, 2023-W09, 2023.25, or a column for each part.

A measurement can look like any of these, so a reading must also give evenly spaced times. The less
the names say, the more even the times must be.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from .cells import Cells, parse_numbers
from .clocks import WEEKS, read_clock
from .columns import spread
from .format import TimeFormat
from .key_names import is_key_name
from .time_names import hints_at_date, hints_at_time, named_part

_CODE = re.compile(
    r"(1[5-9]|2[01])\d\d[-/_.,:– \dwek]*|([wekc]+[-. ]?\d\d?\W+|\d\d?\.)(19|20)\d\d", re.IGNORECASE
)
_DAYS = (
    ("year", "month", "day"),
    ("year", "day_of_year"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
    ("year",),
)
_UNNAMED = (
    ("year", "month"),
    ("year", "week"),
    ("year", "day_of_year"),
    ("year", "month", "day"),
    ("year", "day_of_year", "hour"),
    ("year", "day_of_year", "hhmm"),
    ("year", "month", "day", "hour"),
    ("year", "month", "day", "hhmm"),
    ("year", "month", "day", "hour", "minute"),
)


def distinct_times(cells: Cells, time: TimeFormat) -> list[tuple[str, ...]]:
    """The cells of each time, once, in the file's order."""
    return list(dict.fromkeys(zip(*(cells[name] for name in time.columns.values()), strict=True)))


def fit(cells: Cells, time: TimeFormat, decimals: Mapping[str, str]) -> tuple[float, float]:
    """The share of the first times that a format reads, and that of even steps between them."""
    rows = [row for row in distinct_times(cells, time)[:2000] if any(row)]
    ticks = [clock[0] for row in rows if (clock := read_clock(row, time, decimals))]
    read, steps = len(ticks) / max(1, len(rows)), np.diff(ticks)
    if not len(steps) or not (usual := np.quantile(steps, 0.5, method="lower")):
        return read, 0.0
    return read, float(np.mean(np.abs(steps / usual - 1) < 0.15))


def with_calendar(cells: Cells, time: TimeFormat, decimals: Mapping[str, str]) -> TimeFormat:
    """Choose how weeks are numbered, by the names and by the years that have a week 53."""
    if not {"week", "year+week"} & set(time.columns):
        return time
    is_epidemic = bool(re.search("mmwr|epi", " ".join(time.columns.values()), re.IGNORECASE))

    def rank(calendar: str) -> tuple[float, float, bool]:
        read, even = fit(cells, replace(time, weeks=calendar), decimals)
        return read, 0 if "%" in calendar else even, is_epidemic and calendar == "CDC"

    return replace(time, weeks=max(WEEKS, key=rank))


def coded_format(
    cells: Cells, name: str, decimals: Mapping[str, str], chosen: bool
) -> TimeFormat | None:
    """How one column holds a year and a part of it, if it does."""
    sample = spread(cells[name], 20)
    if sum(bool(_CODE.fullmatch(cell)) for cell in sample) < max(1, 0.7 * len(sample)):
        return None
    named = chosen or hints_at_time(name)
    roles = ["year+year", "year+month", "year+week", "year+day", "year+quarter"]
    if re.search("week|woche|wk|ww|kw", name, re.IGNORECASE):
        roles.remove("year+month")
    elif name in decimals and not any("32" <= cell[4:6] <= "53" for cell in cells[name]):
        roles.remove("year+week")  # 200131 may be a day of January 2020.
    if name not in decimals:
        # 2023-03 is a month, unless the name or the other cells say that it is a week.
        roles = ["date" if role == "year+month" else role for role in roles]
    else:
        values = np.unique(parse_numbers(cells[name], decimals[name])[0])
        values = values[~np.isnan(values)]
        if np.median(values) < 13:  # 03.2023
            roles = ["date"]
        elif np.median(values) < 2200:
            roles = _year_roles(name, values, chosen)
        elif named or np.diff(values).max(initial=0) >= 40:  # As from 202312 to 202401.
            roles.append("date")
        else:
            return None
    formats = [with_calendar(cells, TimeFormat({role: name}), decimals) for role in roles]
    fits = [fit(cells, time, decimals) for time in formats]
    least = 0 if chosen or name not in decimals else 0.4 if named else 0.7
    passed = [i for i, (read, even) in enumerate(fits) if read >= 0.8 and even >= least]
    return formats[max(passed, key=lambda i: round(sum(fits[i]), 1))] if passed else None


def _year_roles(name: str, values: np.ndarray, chosen: bool) -> list[str]:
    """The readings of numbers near 2000. Under a name such as time, they may be seconds too."""
    dated = named_part(name, "year") or bool(re.search("year|date|datum", name, re.IGNORECASE))
    is_other = re.search(r"^t$|[ _(\[][mun]?s(ec.*)?[)\]]?$", name, re.IGNORECASE) or hints_at_date(
        name
    )
    timed = dated or ((chosen or hints_at_time(name)) and not is_other)
    if not (values % 1).any():
        return ["year"] if timed and (dated or (np.diff(values) == 1).mean() > 0.8) else []
    months = 12 * float(np.median(np.diff(values))) if len(values) > 1 else 0
    if any(abs(months - step) < 0.1 for step in (1, 3, 6)):
        return ["decimal_month"] if timed or (name == "column_1" and months < 4) else []
    if dated:
        return ["year+month", "year+quarter", "decimal_year"]
    return ["decimal_year"] if timed and abs(months - 12 / 52) < 0.005 else []


def parts_format(cells: Cells, decimals: Mapping[str, str], chosen: bool) -> TimeFormat | None:
    """A column for the year and others for its parts: those that tell the most rows apart."""
    rows = len(next(iter(cells.values()), ()))

    def rank(time: TimeFormat) -> float:
        return round(np.log2(len(distinct_times(cells, time)) / rows), 1)

    found = []
    for roles, least in chain(_named_parts(cells), _unnamed_parts(cells, decimals, chosen)):
        time = with_calendar(cells, TimeFormat(roles), decimals)
        read, even = fit(cells, time, decimals)
        # A year that many rows share is an input.
        if read >= 0.8 and even >= least and (len(roles) > 1 or chosen or rank(time) > -0.4):
            found.append(time)
            if "day" in roles and any(named_part(name, "hour") for name in cells):
                return time  # The clock's columns are found by their names.
    return max(found, key=rank, default=None)


def _named_parts(cells: Cells) -> Iterator[tuple[dict[str, str], float]]:
    """Columns by role, and how even their steps must be."""

    def first(part: str) -> str | None:
        return next((name for name in cells if named_part(name, part)), None)

    if first("year") is None:
        return
    names = {role: first(role) for role in {role for roles in _DAYS for role in roles}}
    if not (names["month"] or names["week"]):
        names["day_of_year"] = names["day_of_year"] or names["day"]
    for name in filter(hints_at_time, cells):  # A column such as Period holds M01 or Q1.
        for role, code in (("month", r"M\d\d"), ("quarter", r"Q0?\d")):
            if not names[role] and re.fullmatch(code, cells[name][0]):
                names[role] = name
    for roles in _DAYS:
        if len(found := {role: has for role in roles if (has := names[role])}) == len(roles):
            yield found, 0.5 if "quarter" in roles else 0


def _unnamed_parts(
    cells: Cells, decimals: Mapping[str, str], chosen: bool
) -> Iterator[tuple[dict[str, str], float]]:
    """The same, for the columns that follow one of years near the start of the row."""
    names = list(cells)[:10]
    for place, year in enumerate(names):
        years = spread(cells[year], 20)
        if year in decimals and years and all(re.fullmatch(r"(1[89]|20)\d\d", y) for y in years):
            for roles in _UNNAMED:
                columns = names[place : place + len(roles)]
                if len(columns) == len(roles) and _may_be_parts(cells, columns, chosen):
                    yield dict(zip(roles, columns, strict=True)), 0.5 if chosen else 0.96
            return


def _may_be_parts(cells: Cells, columns: Sequence[str], chosen: bool) -> bool:
    if chosen:
        return len(columns) == len(cells)
    # The last part must tell rows apart. Beside a year that never changes, any count would.
    times = [
        set(zip(*(cells[name] for name in part), strict=True)) for part in (columns[:-1], columns)
    ]
    is_part = 1 < len(times[0]) < 0.75 * len(times[1])
    is_whole = all(cell.isdecimal() for cell in spread(cells[columns[-1]], 60))
    return is_part and is_whole and not any(map(is_key_name, columns))
