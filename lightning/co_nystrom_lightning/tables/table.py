"""A table that has been read."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from .errors import TableError
from .format import TableFormat
from .names import find_column, fold


@dataclass(eq=False)
class Table:
    """A table on a regular grid.

    Attributes:
        frame: One row per step, oldest first; absent rows are all missing. The index is a
            `DatetimeIndex` without a zone, or a `RangeIndex` if there is no time column. Numbers
            are float64 and text is `str`, both with NaN for missing. Time, row-number and empty
            columns are left out.
        step: The time between rows, or None if there is no time column. It is a day for business
            days, and the mean length for months.
        notes: What was decided, dropped or repaired, for the user.
        format: How the file is written.
        path: The file.
        early: Only where `--step` has the rows averaged: how long before a step a row may come,
            and still belong to it.
        rows: Likewise only there: the rows before they were averaged, oldest first, each indexed
            by its step's position in `frame`.
    """

    frame: pd.DataFrame
    step: pd.Timedelta | None
    notes: list[str]
    format: TableFormat
    path: Path
    early: pd.Timedelta | None = None
    rows: pd.DataFrame | None = None

    def column(self, name: str) -> str:
        """The frame's name for a column that is typed in any case.

        Raises:
            TableError: If there is no such column. The message lists those that there are.
        """
        try:
            return find_column(name, list(self.frame.columns))
        except TableError as error:
            left_out = [
                f" The file's {column.name!r} is left out, as its kind is {column.kind!r}."
                for column in self.format.columns
                if fold(column.name) == fold(name) and column.name not in self.frame
            ]
            raise TableError(f"{self.path}: {error}{''.join(left_out)}") from None
