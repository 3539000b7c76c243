"""Reading a file, from its bytes to a frame on a regular grid."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from .cells import Cells
from .clock_changes import named_zone, settle_clock
from .columns import (
    find_decimals,
    find_kind,
    is_row_number,
    note_sentinels,
    refuse_mixed_units,
    spread,
)
from .errors import TableError, count, name_lines
from .format import Column, Kind, TableFormat, TimeFormat
from .layout import find_layout
from .names import find_columns, fold
from .options import TableOptions, as_list, is_none
from .placing import place_rows
from .rows import parse_values, to_columns
from .second_times import second_times
from .series import refuse_several_series
from .table import Table
from .text import decode, find_delimiter, split_records
from .time_columns import find_time_format
from .time_names import counts_time
from .times import parse_times, read_clocks
from .unread_times import (
    looks_like_time,
    refuse_fiscal_years,
    refuse_mixed_periods,
    refuse_unread_time,
)


def read_table(
    path: str | os.PathLike[str], options: TableOptions | None = None, *, labels: str | None = None
) -> Table:
    """Read a delimited text file, working out how it is written.

    Args:
        path: The file.
        options: What is known about it.
        labels: A column of class labels, which is never taken to tell several series apart.

    Raises:
        TableError: If the file is unreadable or ambiguous. The message names the flag to use.
    """
    try:
        return _read(Path(path), options or TableOptions(), labels)
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}. Expected a CSV or other text file.") from None
    except TableError as error:
        raise TableError(f"{path}: {error}") from None


def _read(path: Path, options: TableOptions, labels: str | None) -> Table:
    options.check()
    step = options.step_duration()
    notes: list[str] = []
    text, encoding = decode(path.expanduser().read_bytes(), options.encoding, notes)
    delimiter = options.delimiter_character() or find_delimiter(text)
    layout = find_layout(split_records(text, delimiter, notes), options.header, notes)
    lines = np.array([record.line for record in layout.records])
    cells, short, long = to_columns([record.cells for record in layout.records], layout.names)
    if short.any():
        notes.append(f"Too few cells on {name_lines(lines[short])}: the last ones are missing.")
    if long.any():
        notes.append(f"Too many cells on {name_lines(lines[long])}: all values there are missing.")

    missing = tuple(as_list(options.missing))
    decimal, columns, time = _find_columns(cells, lines, delimiter, options, notes)
    written = TableFormat(encoding, delimiter, decimal, layout.header_line, columns, missing)
    frame, unreadable = parse_values(cells, long, written)
    for name, mask in unreadable.items():
        if mask.any():
            notes.append(
                f"Column {name!r} has {count(mask.sum(), 'unreadable cell')}, such as "
                f"{cells[name][mask.argmax()]!r}, on {name_lines(lines[mask])}: read as missing."
            )
    frame, written = _without_empty_columns(frame, written, notes)
    note_sentinels(frame, notes)
    decimals = {c.name: c.decimal for c in columns if c.kind in ("number", "time", "row number")}
    labels = next((name for name in cells if labels and fold(name) == fold(labels)), None)

    if time is None:
        unread = [n for n in frame.columns if counts_time(n) or looks_like_time(cells, n, decimals)]
        if not options.one_series:
            refuse_several_series(frame, lines, unread, labels)
        if not is_none(options.time):
            as_text = find_columns(options.text, list(cells), "--text")
            refuse_unread_time({n: cells[n] for n in cells if n not in as_text}, lines, decimals)
        for flag in ("step", "timezone", "date_order", "time_unit"):
            if getattr(options, flag):
                raise TableError(
                    f"--{flag.replace('_', '-')} needs a time column: name it with --time."
                )
        notes.append("No time column, so the rows are taken in order. --time names one.")
        if layout.gaps:
            notes.append(f"No values on {name_lines(layout.gaps)}: read as missing rows.")
            frame = frame.set_axis(lines).reindex(np.union1d(lines, layout.gaps))
        return Table(frame.reset_index(drop=True), None, notes, written, path)
    filled = frame.select_dtypes("number").notna().any(axis="columns").to_numpy()
    times, time = _read_times(cells, lines, time, decimals, options.timezone, filled, notes)
    rows = times.index.to_numpy()
    frame, lines = frame.iloc[rows].set_axis(pd.DatetimeIndex(times)), lines[rows]
    if not options.one_series:
        refuse_several_series(frame, lines, (), labels)
    frame, grid, averaged = place_rows(frame, lines, step, notes)
    written = replace(written, time=time, frequency=grid.frequency)
    return Table(frame, grid.step, notes, written, path, grid.early, averaged)


def _find_columns(
    cells: Cells, lines: np.ndarray, delimiter: str, options: TableOptions, notes: list[str]
) -> tuple[str, tuple[Column, ...], TimeFormat | None]:
    """Decide the decimal mark, the kind of each column and the format of the time."""
    as_text = find_columns(options.text, list(cells), "--text")
    missing = as_list(options.missing)
    kinds: dict[str, Kind] = {
        name: "text" if name in as_text else find_kind(column, missing)
        for name, column in cells.items()
    }
    numeric = {name: cells[name] for name in cells if kinds[name] == "number"}
    decimal: str
    if options.decimal:
        decimal, decimals = options.decimal, dict.fromkeys(numeric, str(options.decimal))
    else:
        decimal, decimals = find_decimals(numeric, lines, delimiter)
    others = {name: column for name, column in cells.items() if name not in as_text}
    time = find_time_format(others, lines, decimals, options, notes)
    for name in time.columns.values() if time else ():
        kinds[name] = "time"
    for name in second_times(others, time, decimals) if time else ():
        kinds[name] = "second time"
        notes.append(f"Column {name!r} also tells the time, and is left out.")
    numbers = sum(kind == "number" for kind in kinds.values())
    for position, name in enumerate(cells):
        if kinds[name] != "number":
            continue
        refuse_mixed_units(name, cells[name], decimals[name])
        if numbers > 1 and is_row_number(name, cells[name], decimals[name], position == 0):
            kinds[name], numbers = "row number", numbers - 1
            notes.append(f"Column {name!r} numbers the rows, and is left out.")
        elif decimals[name] != decimal:
            notes.append(
                f"Column {name!r} has the decimal mark {decimals[name]!r}, unlike the rest."
            )
    return decimal, tuple(Column(n, kinds[n], decimals.get(n, decimal)) for n in cells), time


def _without_empty_columns(
    frame: pd.DataFrame, written: TableFormat, notes: list[str]
) -> tuple[pd.DataFrame, TableFormat]:
    frame = frame.dropna(axis="columns", how="all")
    columns = tuple(
        replace(c, kind="empty") if c.kind in ("number", "text") and c.name not in frame else c
        for c in written.columns
    )
    if frame.columns.empty:
        found = ", ".join(f"{column.name!r} ({column.kind})" for column in columns)
        raise TableError(
            f"No column holds values: {found}. Check --delimiter, --decimal and --time."
        )
    if empty := [column.name for column in columns if column.kind == "empty"]:
        notes.append(f"Left out {count(len(empty), 'empty column')}: {', '.join(empty)}.")
    return frame, replace(written, columns=columns)


def _read_times(
    cells: Cells,
    lines: np.ndarray,
    time: TimeFormat,
    decimals: Mapping[str, str],
    zone: str | None,
    filled: np.ndarray,
    notes: list[str],
) -> tuple[pd.Series, TimeFormat]:
    """The readable times by row position, in the order that they were recorded."""
    refuse_mixed_periods(cells, lines, time)
    clocks, offsets = read_clocks(cells, time, decimals)
    refuse_fiscal_years(cells, lines, time, clocks)
    rows = np.arange(len(clocks))
    if np.sign(np.diff(clocks[~np.isnat(clocks)]).astype(np.int64)).sum() < -len(rows) / 4:
        rows = rows[::-1]
        notes.append("The newest row comes first, so the order is reversed.")
    if zone is None and np.isnat(offsets).all():
        written = " ".join(f"{n} {' '.join(spread(cells[n]))}" for n in time.columns.values())
        zone = named_zone(written, clocks[rows], filled[rows])
    time = settle_clock(clocks[rows], offsets[rows], time, zone, notes)
    times = pd.Series(parse_times(clocks[rows], offsets[rows], time), index=rows)
    if len(bad := np.sort(rows[times.isna()])):
        example = " ".join(cells[name][bad[0]] for name in time.columns.values()).strip()
        where = f"{name_lines(lines[bad])}, such as {example!r}"
        if len(bad) > max(3, len(rows) / 5) or len(bad) == len(rows):
            raise TableError(
                f"The time is unreadable on {where}. Check --date-order, name other columns with "
                "--time, or use --time none."
            )
        notes.append(f"Dropped {count(len(bad), 'row')} with no readable time: {where}.")
    return times.dropna(), time
