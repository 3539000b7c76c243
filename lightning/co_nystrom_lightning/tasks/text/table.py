"""A table of texts and their labels. Unlike a sensor's, its cells are long, and hold anything."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from string import digits
from typing import NamedTuple

from ...data.texts.files import read_text
from ...errors import UsageError
from ...tables.errors import name_lines
from ...tables.names import find_columns, fold, unique_names
from ...tables.text import Record, split_texts
from .json_lines import JSON_SUFFIXES, json_records

_TEXTS = {"text", "sentence", "review", "document", "content", "message", "body", "source"}
_LABELS = {"label", "labels", "target", "class", "category", "sentiment", "topic"}


class Row(NamedTuple):
    line: int
    text: str
    label: str


def read_rows(
    path: Path,
    text: Sequence[str],
    target: str | None,
    notes: list[str],
    encoding: str | None = None,
) -> list[Row]:
    """The rows that have both a text and a label. The others are named in `notes`.

    Args:
        path: The file, with tabs, commas, semicolons or bars between its cells, or JSON Lines.
        text: The columns of text. If empty, the names decide, or else the lengths of two columns.
        target: The column of labels, likewise.
        notes: Gets lines for the user.
        encoding: What the user named.
    """
    content = read_text(path, encoding)
    is_json = JSON_SUFFIXES & set(map(str.lower, path.suffixes))
    try:
        names, body = json_records(content) if is_json else _split_header(split_texts(content))
        texts, label = _columns(names, body, text, target)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    columns = ", ".join(repr(names[i]) for i in texts)
    notes.append(f"{path.name}: the text is in {columns}, and the label in {names[label]!r}.")

    rows, skipped = [], dict[str, list[int]]()
    for line, cells in body:
        cells = cells + [""] * (len(names) - len(cells))
        row = Row(line, "\n".join(cells[i] for i in texts).strip(), " ".join(cells[label].split()))
        faults = {
            "too many cells, as when a text lacks its quotes": any(cells[len(names) :]),
            "no text or no label": not (row.text and row.label),
            "the header again": cells[: len(names)] == names,
        }
        if fault := next((fault for fault, holds in faults.items() if holds), None):
            skipped.setdefault(fault, []).append(line)
        else:
            rows.append(row)
    said = [f"Skipped {name_lines(lines)} of {path}: {why}." for why, lines in skipped.items()]
    if len(rows) < len(body) / 2:
        raise UsageError(f"most rows are unusable. {' '.join(said)}")
    notes += said
    return rows


def _split_header(records: list[Record]) -> tuple[list[str], list[Record]]:
    """The names, and the rows under them. What comes before the first full row is a title."""
    filled = [sum(map(bool, cells)) for _, cells in records]
    start = next((i for i, count in enumerate(filled[:-1]) if count > 1), None)
    if start is None:
        raise UsageError("it takes rows with a text and a label, between commas or tabs")
    named = (i for i, r in enumerate(records[:10]) if filled[i] > 1 and _is_named(r.cells))
    start = next(named, start)
    first, rest = records[start].cells, records[start + 1 :]
    # A label comes again further down its column, and a name does not.
    again = (
        x and x == y for _, row in rest if row != first for x, y in zip(first, row, strict=False)
    )
    if not _is_named(first) and any(again):
        return unique_names([""] * len(first)), records[start:]
    return unique_names(first), rest


def _is_named(cells: list[str]) -> bool:
    names = set(map(fold, cells))
    return bool(names & _TEXTS and names & _LABELS)


def _columns(
    names: list[str], body: list[Record], text: Sequence[str], target: str | None
) -> tuple[list[int], int]:
    """The places of the texts, and that of the label."""
    texts = find_columns(text, names, "--text")
    labels = find_columns(target, names, "--target") if target else []
    if not text:
        texts = [name for name in names if fold(name) in _TEXTS and name not in labels]
    if not target:
        labels = [name for name in names if fold(name) in _LABELS and name not in texts]
    sizes = Counter[str]()
    for _, cells in body:
        sizes.update({name: len(cell) for name, cell in zip(names, cells, strict=False) if cell})
    worded = {n for _, row in body for n, x in zip(names, row, strict=False) if x.strip(digits)}
    if len(sizes) == 2:  # Of two columns, the longer is the text, unless it only numbers the rows.
        others = [name for name, _ in sizes.most_common() if name not in texts + labels]
        texts, labels = texts or [x for x in others[:1] if x in worded], labels or others[-1:]
    if len(labels) != 1 or not texts or (len(texts) > 1 and not text) or labels[0] in texts:
        raise UsageError(
            "name the column of text with --text, and another, of labels, with --target. "
            f"Choose from: {', '.join(names)}"
        )
    return [names.index(name) for name in texts], names.index(labels[0])
