"""Daylight saving: finding clock changes, and the one clock that all rows are put on."""

import re
import zoneinfo
from dataclasses import replace

import numpy as np
import pandas as pd

from .dates import DAY, HOUR
from .format import TimeFormat
from .strays import find_strays
from .times import zone_offsets

# One zone for each common rule. Only the moments of change matter, not the offset itself.
_ZONES = (
    "Europe/Berlin",
    "Europe/London",
    "Europe/Athens",
    "America/New_York",
    "Australia/Sydney",
    "Pacific/Auckland",
)
_ZONE_NAMES = {
    "CEST|MESZ": "Europe/Berlin",
    "EEST": "Europe/Athens",
    "WET/WEST|BST": "Europe/London",
    "UTC|utc|GMT": "UTC",
}


def named_zone(text: str, clocks: np.ndarray, filled: np.ndarray) -> str | None:
    """The zone that a header or a cell names, as in "MTU (CET/CEST)", if the times bear it out.

    Some publishers give the hour that the clocks skip a row, which is not `filled` with values.
    """
    for names, zone in _ZONE_NAMES.items():
        if re.search(rf"(?<![A-Za-z])({names})(?![A-Za-z]|\s*[-+]\d)", text):
            known = ~np.isnat(clocks)
            clocks, filled = clocks[known], filled[known]
            times = clocks - zone_offsets(clocks, zone)
            skipped = np.isnat(times)
            worse = _irregular(times[~skipped]).sum() > _irregular(clocks).sum()
            return None if worse or (skipped & filled).any() else zone
    return None


def settle_clock(
    clocks: np.ndarray, offsets: np.ndarray, time: TimeFormat, zone: str | None, notes: list[str]
) -> TimeFormat:
    """Add the zone and the oldest row's offset to a format. Rows come oldest first."""
    time = replace(time, has_offsets=bool((~np.isnat(offsets)).any()))
    known = ~np.isnat(clocks)
    clocks, offsets = clocks[known], offsets[known]
    is_local = bool({"count", "date", "year", "year+day"} & set(time.columns)) and time.unit in (
        None,
        "serial",
    )
    if zone is None and is_local and np.isnat(offsets).all() and (zone := _find_zone(clocks)):
        notes.append(
            f"The clock jumps by an hour when it does in {zone}, so that is read as daylight "
            "saving. If it is a gap or a repeat, use --timezone UTC."
        )
    if not is_local:
        zone = None
    if zone:
        offsets = np.where(np.isnat(offsets), zone_offsets(clocks, zone), offsets)
    known = ~np.isnat(offsets)
    if not known.any():
        return replace(time, timezone=zone)
    clocks, offsets = clocks[known], offsets[known]
    right = ~find_strays(clocks.astype(np.int64))
    clocks, offsets = clocks[right], offsets[right]
    oldest = offsets[np.argmin(clocks)]
    if (offsets != oldest).any():
        if _times_of_day(clocks) < 0.75 * _times_of_day(clocks - offsets):
            return replace(time, utc_offset=None)
        notes.append("The clock changes. All times are given on the clock of the oldest row.")
    return replace(time, timezone=zone, utc_offset=int(pd.Timedelta(oldest).total_seconds()))


def _times_of_day(times: np.ndarray) -> int:
    return len(np.unique(times.astype(np.int64) % DAY))


def _irregular(times: np.ndarray) -> np.ndarray:
    """A mask of the steps between sorted times that are not the usual one."""
    steps = np.diff(np.sort(times)).astype(np.int64)
    step = np.median(steps[steps > 0]) if steps.any() else 0
    return np.abs(steps - step) > min(step, HOUR) / 4


def _find_zone(clocks: np.ndarray) -> str | None:
    """The zone whose changes explain the jumps of an hour, and which no row contradicts."""
    if not (before := _irregular(clocks)).any():
        return None
    best, most = None, (0, 0)
    for zone in _ZONES:
        try:
            offsets = zone_offsets(clocks, zone)
        except zoneinfo.ZoneInfoNotFoundError:
            continue
        if not np.isnat(offsets).any():
            after = _irregular(clocks - offsets)
            # A logger that overwrites the repeated hour trades the spring gap for an autumn one.
            score = int(before.sum() - after.sum()), int((before & ~after).sum())
            if score > most:
                best, most = zone, score
    return best
