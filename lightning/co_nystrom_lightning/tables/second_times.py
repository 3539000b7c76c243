"""Columns that say again when a row was. As inputs they would only grow, and as targets mislead."""

from collections.abc import Mapping

import numpy as np

from .cells import Cells, parse_number, parse_numbers
from .clocks import read_clock
from .columns import mostly
from .counted_times import counts_since_1970
from .dates import DAY, is_date, parse_clock
from .format import TimeFormat
from .periods import coded_format, distinct_times
from .time_names import is_end, is_time_name


def second_times(cells: Cells, time: TimeFormat, decimals: Mapping[str, str]) -> list[str]:
    """The other columns that hold the end of the time's interval, or the time in another form."""
    times = distinct_times(cells, time)
    clocks = [read_clock(times[row], time, decimals) for row in (0, -1)]
    years = [1970 + clock[0] / (365.2425 * DAY) if clock else np.nan for clock in clocks]

    def is_second(name: str) -> bool:
        column = cells[name]
        if name not in decimals:
            if is_end(name) and mostly(parse_clock, column):
                return True
            return len(set(column)) > 0.9 * len(times) and mostly(is_date, column)
        ends = [parse_number(column[row], decimals[name]) for row in (0, -1)]
        if np.allclose(ends, years, rtol=0, atol=0.1) and len(set(column)) > 0.9 * len(times):
            return True
        if coded := coded_format(cells, name, decimals, False):
            return not {"year", "decimal_year", "decimal_month"} & set(coded.columns)
        return is_time_name(name) and counts_since_1970(parse_numbers(column, decimals[name])[0])

    return [name for name in cells if name not in time.columns.values() and is_second(name)]
