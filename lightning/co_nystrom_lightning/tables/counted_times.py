"""A numeric column that counts time: since 1970, in spreadsheet days or from the start."""

import re
from collections.abc import Mapping

import numpy as np

from .cells import Cells, parse_numbers
from .format import TimeFormat
from .names import fold
from .options import TableOptions
from .time_names import hints_at_time, is_end, is_time_name, named_part
from .unread_times import is_digits_of_time

_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_SCALES = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def count_format(
    cells: Cells, decimals: Mapping[str, str], options: TableOptions, taken: TimeFormat | None
) -> tuple[TimeFormat, str] | None:
    """The first such column, and what it counts.

    Beside a date that was found in the columns of `taken`, only a count since 1970 is better.
    """
    chosen = options.time is not None
    for name in sorted(cells, key=is_end):
        named = chosen or is_time_name(name)
        if name not in decimals or not (named or hints_at_time(name) or len(cells[name][0]) > 8):
            continue
        values = parse_numbers(cells[name], decimals[name])[0]
        values = values[~np.isnan(values)]
        if not len(values) or (taken and name in taken.columns.values()):
            continue
        steps = np.diff(values)
        one_way = len(steps) > 0 and max((steps > 0).mean(), (steps < 0).mean()) >= 0.9
        unit = _epoch_unit(values)
        is_count = options.time_unit or not is_digits_of_time(name, values)
        hinted = one_way and hints_at_time(name)
        is_serial = np.quantile(values, 0.05) > 20_000 and np.median(values) < 80_000
        if unit and is_count and (named or hinted or counts_since_1970(values)):
            what = f"{_UNIT_NAMES[unit]} since 1970"
        elif taken or not (
            chosen or (one_way and (named or (is_serial and named_part(name, "day"))))
        ):
            continue
        elif is_serial:
            unit, what = "serial", "a spreadsheet's day numbers"
        else:
            suffix = re.search(r"[ _(\[](ms|us|ns)[)\]]?$", fold(name))
            unit = suffix[1] if suffix else "s"
            counts_rows = values[0] in (0, 1) and (steps == 1).all()
            is_no_count = not is_count or (counts_rows and not chosen)
            if is_no_count and not (suffix or options.time_unit):
                continue
            what = f"{_UNIT_NAMES[unit]} from the start"
        return TimeFormat({"count": name}, unit=options.time_unit or unit), what
    return None


def counts_since_1970(values: np.ndarray) -> bool:
    """Whether numbers are of the size of such a count, and evenly spaced."""
    steps = np.diff(values := values[~np.isnan(values)])
    even = len(steps) and np.median(steps) and np.mean(steps == np.median(steps)) > 0.8
    return bool(even and _epoch_unit(values))


def _epoch_unit(values: np.ndarray) -> str | None:
    middle = np.median(values)
    return next((unit for unit, scale in _SCALES.items() if 1e8 < middle / scale < 5e9), None)
