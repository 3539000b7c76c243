"""Numbers, text and missing markers in single cells."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

Cells = Mapping[str, Sequence[str]]
"""The stripped cells of each column, by name."""

_MISSING = frozenset({"", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n"})
# These mean "no value" among numbers, but can be labels among text.
_MISSING_NUMBER = _MISSING | {"none", "-", "--", "---", "–", "—", ".", "..", "-nan"}

_SWAP_MARKS = str.maketrans(".,", ",.")
_PLAIN_SIGNS = str.maketrans("−–’", "--'", "$€£¥%")
_WRITTEN = re.compile(
    r"(?P<before>[-+(]?) ?"
    r"(?P<digits>(?:[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}|\d*)(?:\.\d*)?"
    r"(?:[eE][-+]?\d+)?)"
    r" ?(?P<after>[-)]?)"
)
_SIGNS = {"": 1.0, "+": 1.0, "-": -1.0, "()": -1.0}


def is_missing(cell: str) -> bool:
    """Whether a cell holds one of the usual ways to say that a number is missing."""
    return cell.casefold() in _MISSING_NUMBER


def parse_number(cell: str, decimal: str) -> float:
    """The finite number in a cell, or NaN.

    >>> parse_number("1.234,5", ","), parse_number("(1,234.5)", "."), parse_number("1,5", ".")
    (1234.5, -1234.5, nan)
    """
    if decimal == ",":
        cell = cell.translate(_SWAP_MARKS)
    try:
        value = float(cell)
    except ValueError:
        match = _WRITTEN.fullmatch(
            unicodedata.normalize("NFKC", cell).translate(_PLAIN_SIGNS).strip()
        )
        if match is None:
            return math.nan
        try:
            sign = _SIGNS[match["before"] + match["after"]]
            value = sign * float(re.sub("[, ']", "", match["digits"]))
        except (KeyError, ValueError):
            return math.nan
    return value if math.isfinite(value) and "_" not in cell else math.nan


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return not (math.isnan(parse_number(cell, ".")) and math.isnan(parse_number(cell, ",")))


class NumberReader:
    """Reads one cell of a numeric column: NaN if it is missing, and None if it is unreadable.

    Attributes:
        markers: The numbers that mean missing.
    """

    def __init__(self, decimal: str, missing: Sequence[str] = ()) -> None:
        self._decimal = decimal
        self._words = _MISSING_NUMBER | {marker.casefold() for marker in missing}
        # A marker is typed with a point, or as the file writes it. -200 also covers -200,0.
        typed = (parse_number(marker, decimal if "," in marker else ".") for marker in missing)
        self.markers = {value for value in typed if not math.isnan(value)}

    def __call__(self, cell: str) -> float | None:
        value = parse_number(cell, self._decimal)
        if math.isnan(value):
            return value if cell.casefold() in self._words else None
        return math.nan if value in self.markers else value


class TextReader:
    """Reads one cell of a text column: None if it is missing."""

    def __init__(self, missing: Sequence[str] = ()) -> None:
        self._words = _MISSING | {marker.casefold() for marker in missing}

    def __call__(self, cell: str) -> str | None:
        return None if cell.casefold() in self._words else unicodedata.normalize("NFC", cell)


def parse_numbers(
    cells: Sequence[str], decimal: str, missing: Sequence[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Read a column of numbers.

    Returns:
        The values, NaN where missing or unreadable, and a mask of the unreadable cells.
    """
    codes, distinct = pd.factorize(np.array(cells, dtype=object))
    values = list(map(NumberReader(decimal, missing), distinct))
    unreadable = np.array([value is None for value in values], dtype=bool)
    return np.array(values, dtype=np.float64)[codes], unreadable[codes]


def parse_texts(cells: Sequence[str], missing: Sequence[str] = ()) -> list[str | None]:
    """Read a column of text, with None where it is missing."""
    read = TextReader(missing)
    texts = {cell: read(cell) for cell in set(cells)}
    return [texts[cell] for cell in cells]
