"""JSON Lines, read as a table: an object is a row, and its keys name the columns."""

import json
import unicodedata

from ...errors import UsageError
from ...tables.text import Record

JSON_SUFFIXES = frozenset({".jsonl", ".ndjson", ".json"})


def json_records(text: str) -> tuple[list[str], list[Record]]:
    """The names, and the rows under them.

    Raises:
        UsageError: A line is no object, or there is none.
    """
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                rows[number] = json.loads(line)
            except (ValueError, RecursionError):
                rows[number] = None
            if not isinstance(rows[number], dict):
                raise UsageError(f"line {number} is not one whole JSON object, as each must be")
    names = list(dict.fromkeys(name for row in rows.values() for name in row))
    if not names:
        raise UsageError("it is empty")
    return names, [Record(n, [_cell(row.get(name)) for name in names]) for n, row in rows.items()]


def _cell(value: object) -> str:
    """An escape may spell half a character, or one that is not composed."""
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode()).strip()
