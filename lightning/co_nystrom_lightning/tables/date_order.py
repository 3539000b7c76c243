"""Whether 01/02/60 is in January or February, and in which century, from evidence in the file."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from .cells import Cells
from .columns import spread
from .dates import parse_date
from .errors import TableError
from .format import TimeFormat
from .times import read_clocks

ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def find_date_order(
    cells: Cells, lines: np.ndarray, time: TimeFormat, decimals: Mapping[str, str], notes: list[str]
) -> str:
    """The order that reads the most dates or, failing that, leaves far fewer gaps."""
    name = time.columns["date"]
    sample = spread(cells[name])
    if all(parse_date(x, "dmy") == parse_date(x, "ymd") == parse_date(x, "mdy") for x in sample):
        return "ymd"
    # Every k-th row of a regular series is regular too, and far quicker to read three ways.
    stride = len(lines) // 3000 + 1
    cells, lines = {key: cells[key][::stride] for key in time.columns.values()}, lines[::stride]
    readings = {
        order: read_clocks(cells, replace(time, date_order=order), decimals)[0]
        for order in ORDER_NAMES
        if any(parse_date(cell, order) for cell in sample)
    }
    read = {order: int((~np.isnat(clocks)).sum()) for order, clocks in readings.items()}
    # One stray date is no proof, so an order that misses only one still has its step weighed.
    fill = {o: _fill(readings[o]) for o in readings if read[o] >= max(read.values()) - 1}
    best, *rivals = sorted(fill, key=lambda order: -fill[order])
    close = [order for order in rivals if 2 * fill[order] > fill[best]]
    best, *close = sorted([best, *close], key=lambda order: -read[order])
    for rival in close:
        differ = np.flatnonzero(readings[best].view(np.int64) != readings[rival].view(np.int64))
        if read[rival] == read[best] and len(differ):
            row = differ[0]
            one, other = (pd.Timestamp(readings[order][row]).date() for order in (best, rival))
            raise TableError(
                f"{cells[name][row]!r} in column {name!r} on line {lines[row]} could be {one} or "
                f"{other}, and no other date settles it. "
                f"Use --date-order {best} or --date-order {rival}."
            )
    if any(read[rival] >= read[best] for rival in rivals):
        notes.append(
            f"Dates are read {ORDER_NAMES[best]}, which gives the most regular step. "
            "--date-order changes that."
        )
    return best


def find_pivot(cells: Cells, time: TimeFormat, decimals: Mapping[str, str]) -> int:
    """The first two-digit year before 2000: 69, or an earlier one with which the rows start."""
    if not {"date", "year"} & set(time.columns):
        return time.pivot
    stride = len(next(iter(cells.values()))) // 300 + 1
    cells = {name: [*cells[name][::stride], cells[name][-1]] for name in time.columns.values()}
    usual, early = (
        read_clocks(cells, replace(time, pivot=p), decimals)[0] for p in (time.pivot, 0)
    )
    years = early[~np.isnat(early)].astype("M8[Y]").astype(int) + 70
    if not (usual > early).any():
        return time.pivot
    # One wrong year moves no century, so a row must be followed by the same year or the next.
    pairs = [(a, b) for a, b in pairwise(years.tolist()) if abs(a - b) <= 1]
    rising = sum(b - a for a, b in pairs) >= 0
    first = min(pairs[0 if rising else -1]) if pairs else time.pivot
    earlier = 0 <= first < time.pivot and (first >= 40 or any(69 in p for p in pairs))
    return first if earlier else time.pivot


def _fill(clocks: np.ndarray) -> float:
    """The share of a grid that some times fill, leaving out the first and last few."""
    ticks = np.unique(clocks[~np.isnat(clocks)]).astype(np.int64)
    ticks = ticks[len(ticks) // 100 : len(ticks) - len(ticks) // 100]
    steps = np.diff(ticks)
    if not len(steps):
        return 1.0
    return min(1.0, float(np.quantile(steps, 0.5, method="lower") / steps.mean()))
