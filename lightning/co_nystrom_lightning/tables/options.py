"""What a user can say about a table, where the file does not say it."""

import zoneinfo
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from .errors import TableError

if TYPE_CHECKING:
    import pandas as pd

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "space": " "}
_CHOICES = {
    "date_order": ("dmy", "mdy", "ymd"),
    "decimal": (".", ","),
    "time_unit": ("s", "ms", "us", "ns", "serial"),
}


@dataclass
class TableOptions:
    """How to read a table. Whatever is left unset is worked out from the file.

    Attributes:
        missing: A value that marks a missing cell, such as -200, or a list such as [-200,-999].
            Empty cells, NA, NaN, null and ? are always missing.
        time: The time column, several such as Date,Time, or "none" to take the rows in order.
        date_order: How to read 01/02/2024: dmy is 1 February, and mdy is January 2.
        time_unit: What a numeric time column counts: s, ms, us or ns since 1970, or serial for
            a spreadsheet's days.
        timezone: The zone of times without an offset, such as Europe/Berlin. UTC says that the
            clock never changes.
        step: The time between rows, such as 15min. Rows within one step are averaged.
        decimal: The decimal mark, "." or ",".
        delimiter: The character between cells, or one of tab, comma, semicolon and space.
        encoding: The text encoding, such as utf-8 or cp1251.
        header: The line that holds the column names, counted from 1, or 0 if there is none.
        text: A column to keep as text although it holds numbers, or several.
        one_series: Says that the rows are one series, although a column seems to tell several
            apart.
    """

    missing: float | str | list[float | str] | None = None
    time: str | list[str] | None = None
    date_order: Literal["dmy", "mdy", "ymd"] | None = None
    time_unit: Literal["s", "ms", "us", "ns", "serial"] | None = None
    timezone: str | None = None
    step: str | None = None
    decimal: Literal[".", ","] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: int | None = None
    text: str | list[str] | None = None
    one_series: bool = False

    def check(self) -> None:
        """Raise `TableError` for a value that no file could satisfy."""
        for name, choices in _CHOICES.items():
            if (value := getattr(self, name)) not in (None, *choices):
                flag = name.replace("_", "-")
                raise TableError(f"--{flag} must be one of {choices}, not {value!r}.")
        if self.timezone is not None:
            try:
                zoneinfo.ZoneInfo(self.timezone)
            except (KeyError, ValueError, OSError):
                raise TableError(
                    f"--timezone must be a name such as Europe/Berlin, not {self.timezone!r}."
                ) from None

    def delimiter_character(self) -> str | None:
        """The character that `delimiter` stands for."""
        if self.delimiter is None:
            return None
        character = _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter)
        if len(character) != 1 or character in '"\r\n':
            raise TableError(
                "--delimiter must be one character, or tab, comma, semicolon or space, "
                f"not {self.delimiter!r}."
            )
        return character

    def step_duration(self) -> "pd.Timedelta | None":
        """The duration that `step` stands for."""
        import pandas as pd

        if self.step is None:
            return None
        text = str(self.step).strip()
        try:
            duration = pd.Timedelta(text[:-1] + "D" if text.endswith("d") else text)
        except ValueError:
            duration = pd.Timedelta(0)
        if not duration >= pd.Timedelta(microseconds=1) or not text[-1].isalpha():
            raise TableError(f"--step must be a duration such as 15min or 1D, not {self.step!r}.")
        return duration


def is_none(value: object) -> bool:
    """Whether an option is the word "none"."""
    return [word.lower() for word in as_list(value)] == ["none"]


def as_list(value: object) -> list[str]:
    """Turn an option that takes nothing, one value or several into a list of strings.

    >>> as_list(None), as_list(-200.0), as_list(["x", 1.5])
    ([], ['-200'], ['x', '1.5'])
    """
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(v).removesuffix(".0") if isinstance(v, float) else str(v).strip() for v in values]
