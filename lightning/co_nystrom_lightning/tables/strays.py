"""Rows whose time is wrong, in a file whose other times are right."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def find_strays(ticks: np.ndarray) -> np.ndarray:
    """A mask of the wrong times, given all times in the order that they were recorded."""
    strays = np.zeros(len(ticks), dtype=bool)
    if len(np.unique(ticks)) < 5:
        return strays
    gaps = np.diff(np.unique(ticks))
    if np.mean(np.diff(ticks) >= 0) > 0.7:
        for length in (1, 2):
            strays[_out_of_place(ticks, float(np.median(gaps)), length)] = True
    order = np.flatnonzero(~strays)[np.argsort(ticks[~strays], kind="stable")]
    strays[np.delete(order, _main_stretch(ticks[order]))] = True
    return strays


def _out_of_place(ticks: np.ndarray, step: float, length: int) -> np.ndarray:
    """Each run of `length` rows with distant times, in the place of times that no row has.

    A row that only came late leaves no such place, and a row that changed places with another has
    its own filled.
    """
    runs = sliding_window_view(ticks, length + 2)
    before, times, after = runs[:, :1], runs[:, 1:-1], runs[:, -1:]
    distant = (times > after + 2 * step) | (times < before - 2 * step)
    has_room = np.abs(after - before - (length + 1) * step) < step / 2
    rows = np.flatnonzero((distant & has_room).all(axis=1))
    ordered = np.sort(ticks)
    is_free = ordered[np.searchsorted(ordered, before[rows, 0], "right")] == after[rows, 0]
    return rows[is_free, None] + np.arange(1, length + 1)


def _main_stretch(ticks: np.ndarray) -> np.ndarray:
    """The positions of sorted times, less any at either end that lie apart.

    Those are a few that would double the span, or a single one behind an unusual gap.
    """
    few = max(1, len(ticks) // 100)
    inner = ticks[few:-few]
    if len(inner) < 3 or inner[0] == inner[-1]:
        return np.arange(len(ticks))
    gaps = np.diff(np.unique(inner))
    limit = max(inner[-1] - inner[0], 100 * np.median(gaps))
    stretch = np.cumsum(np.diff(ticks, prepend=ticks[0]) > limit)
    kept = np.flatnonzero(stretch == stretch[few])
    if len(kept) < 20:
        return kept
    first, last = np.diff(ticks[kept])[[0, -1]] > 10 * np.quantile(gaps, 0.99, method="lower")
    return kept[int(first) : len(kept) - int(last)]
