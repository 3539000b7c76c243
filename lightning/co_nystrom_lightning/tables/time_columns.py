"""Which columns hold the time, and how it is written in them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .cells import Cells, parse_numbers
from .clocks import DASHED_END
from .columns import mostly, spread
from .counted_times import count_format
from .date_order import ORDER_NAMES, find_date_order, find_pivot
from .dates import DAY, is_date, parse_clock, parse_date
from .errors import TableError
from .format import TimeFormat
from .names import find_columns, fold
from .options import TableOptions, is_none
from .periods import coded_format, distinct_times, fit, parts_format
from .time_names import hints_at_hour, is_end, is_start, is_time_name, named_part
from .unread_times import lacks_years


def find_time_format(
    cells: Cells,
    lines: np.ndarray,
    decimals: Mapping[str, str],
    options: TableOptions,
    notes: list[str],
) -> TimeFormat | None:
    """Find the time columns, among those that `options.time` names if it is set.

    `decimals` has the decimal mark of each numeric column.
    """
    if is_none(options.time):
        return None
    chosen = find_columns(options.time, list(cells), "--time")
    candidates = {name: cells[name] for name in chosen or cells}
    count = count_format(candidates, decimals, options, None) if options.time_unit else None
    time = None if count else _calendar_format(candidates, decimals, bool(chosen))
    if not count and (time is None or _repeats(cells, time)):
        count = count_format(candidates, decimals, options, time)
    if count:
        time, what = count
        if not options.time_unit:
            notes.append(
                f"Column {time.columns['count']!r} is read as {what}. --time-unit or --time none "
                "changes that."
            )
    clock = None if time else _clock_column(candidates, decimals, False)
    if clock and (
        chosen or is_time_name(clock) or fit(cells, TimeFormat({"clock": clock}), {})[1] > 0.8
    ):
        time = TimeFormat({"clock": clock})
        notes.append(f"Column {clock!r} has no date, so the first day is taken as 1970-01-01.")
    for name in chosen:
        if time is None or not (name in time.columns.values() or is_end(name)):
            raise TableError(
                f"--time names column {name!r}, but {cells[name][0]!r} on line {lines[0]} is not a "
                "time or a missing part of one. Name other columns, or use --time none."
            )
    if time is None:
        return None
    if {"week", "year+week"} & set(time.columns):
        notes.append(f"Weeks are read as {time.weeks} weeks, and dated by their first day.")
    time = replace(time, dash_ends=_has_dashed_ends(cells, time))
    if "date" in time.columns:
        order = options.date_order or find_date_order(cells, lines, time, decimals, notes)
        time = replace(time, date_order=order)
    return replace(time, pivot=find_pivot(cells, time, decimals))


def _repeats(cells: Cells, time: TimeFormat) -> bool:
    return len(distinct_times(cells, time)) < 0.75 * len(next(iter(cells.values())))


def _calendar_format(cells: Cells, decimals: Mapping[str, str], chosen: bool) -> TimeFormat | None:
    """Of the ways to read a date and a time of day, the one that tells the most rows apart."""
    rows = len(next(iter(cells.values()), ()))
    single = [time for name in cells if (time := _single_format(cells, name, decimals, chosen))]
    found = [time for time in single if "date" in time.columns]
    found += filter(None, [parts_format(cells, decimals, chosen)])
    # A meter that passes 2000 can look like a year with a fraction, so any other date is better.
    found += [time for time in single if not (found and "decimal_year" in time.columns)]
    found = [
        replace(t, columns=t.columns | _clock_roles(cells, t, decimals, chosen)) for t in found
    ]

    def rank(time: TimeFormat) -> tuple[object, ...]:
        name = next(iter(time.columns.values()))
        share = round(np.log2(len(distinct_times(cells, time)) / rows) * 3)
        named = (is_start(name), is_time_name(name)) if "date" in time.columns else ()
        return share, not is_end(name), named

    return max(found, key=rank, default=None)


def _single_format(
    cells: Cells, name: str, decimals: Mapping[str, str], chosen: bool
) -> TimeFormat | None:
    """How one column holds dates, if it does."""
    dates = TimeFormat({"date": name})
    if name in decimals and (chosen or is_time_name(name)):
        sample = spread(cells[name], 60)
        if sum(x.isdecimal() and len(x) >= 8 and is_date(x) for x in sample) > 0.9 * len(sample):
            return dates
    if time := coded_format(cells, name, decimals, chosen):
        # A year that many rows share is an input.
        is_input = "year" in time.columns and not is_time_name(name) and _repeats(cells, time)
        return None if is_input else time
    is_dates = name not in decimals and mostly(is_date, cells[name])
    return dates if is_dates and not lacks_years(cells[name], chosen) else None


def _clock_column(cells: Cells, decimals: Mapping[str, str], dotted: bool) -> str | None:
    """A column of times of day. 18.00 is also a number, so it needs `dotted` and a fitting name."""
    names = [
        name
        for name in cells
        if (name not in decimals or (dotted and is_time_name(name)))
        and mostly(parse_clock, cells[name])
    ]
    return max(names, key=lambda n: (not is_end(n), is_start(n), is_time_name(n)), default=None)


def _clock_roles(
    cells: Cells, day: TimeFormat, decimals: Mapping[str, str], chosen: bool
) -> dict[str, str]:
    """The columns that add the time of day to those of `day`."""
    if "date" in day.columns:
        sample = spread(cells[day.columns["date"]], 60)
        dates = [parse_date(cell, order) for cell in sample for order in ORDER_NAMES]
        if any(date and date[0] % DAY for date in dates):
            return {}
    elif not {"day", "day_of_year", "year+day"} & set(day.columns) or "hhmm" in day.columns:
        return {}
    others = {name: column for name, column in cells.items() if name not in day.columns.values()}
    needed = chosen or _repeats(cells, day)
    clock = _clock_column(others, decimals, needed) if "hour" not in day.columns else None
    if clock and (needed or fold(clock) in ("time", "zeit", "uhrzeit", "hora")):
        return {"clock": clock}
    if not needed:
        return {}

    def reads(roles: dict[str, str]) -> bool:
        return fit(cells, TimeFormat(roles), decimals)[0] > 0.8

    roles: dict[str, str] = {}
    for part in ("hour", "minute", "second"):
        if part in day.columns:
            continue
        name = next((name for name in others if named_part(name, part)), None)
        if name is None or not reads(roles | {part: name}):
            break
        if part == "minute" and not mostly(str.isdecimal, cells[name]):
            break  # Min is a minimum, and mm is rain.
        roles[part] = name
    if roles or "hour" in day.columns:
        return roles
    for name in sorted(others, key=is_end):
        named = is_time_name(name) or named_part(name, "hhmm") or named_part(name, "hour")
        if name in decimals and (chosen or named or hints_at_hour(name)) and fold(name) != "t":
            most = np.nanquantile(parse_numbers(others[name], decimals[name])[0], 0.99)
            role = "hour" if most <= 24 else "hhmm" if most <= 2400 else "hhmmss"
            # Rain per hour takes no even steps.
            counts = chosen or named or fit(cells, TimeFormat({role: name}), decimals)[1] > 0.8
            if not 24 < most < 100 and counts and reads({role: name}):
                return {role: name}
    return {}


def _has_dashed_ends(cells: Cells, time: TimeFormat) -> bool:
    """An offset from UTC has a value or two, whereas an interval's end moves with its start."""
    names = [name for role, name in time.columns.items() if role in ("date", "clock")]
    ends = (DASHED_END.search(cell) for name in names for cell in cells[name][:2000])
    return len({end[0] for end in ends if end}) > 3
