"""Where the table sits in a file: its header, and the titles, units and totals around it."""

import re
from collections import Counter
from dataclasses import dataclass

from .cells import is_missing, is_number
from .dates import is_date
from .errors import TableError, count, name_lines
from .names import unique_names
from .text import Record

_SAMPLE_ROWS = 200
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%/²³µ].*|[kmgh]?(wh?|v|a|pa|hz|g|m|s|l|bar)|[-cfk]|deg ?[cft]?|min|h"
    r"|pp[mb]|utc|eur|usd|units?|pcs|yyyy.*|hh:.*|volts|ts|rn|avg|smp|#yr|mo|dy|hr|mn",
    re.IGNORECASE,
)
_SUMMARY = re.compile(r"((grand )?totals?|sum|summe|gesamt|mean|average|min|max):?", re.IGNORECASE)


@dataclass
class Layout:
    """Where a table lies.

    Attributes:
        names: Those of the columns.
        header_line: 0 for none.
        records: The rows that hold something.
        gaps: The lines among those that hold empty cells, such as `,,`.
    """

    names: list[str]
    header_line: int
    records: list[Record]
    gaps: list[int]


def find_layout(records: list[Record], header_line: int | None, notes: list[str]) -> Layout:
    """Find the header and the data rows. `header_line` overrides the search."""
    filled = [record for record in records if not is_blank(record)]
    if not filled:
        raise TableError("The file is empty.")
    sample = [Record(line, [c.strip() for c in cells]) for line, cells in filled[:_SAMPLE_ROWS]]
    if header_line is None:
        header = _find_header(sample)
    else:
        header = next((record for record in filled if record.line == header_line), None)
        if header is None and header_line != 0:
            raise TableError(f"--header {header_line} names a line that is empty or not there.")

    first_line = header.line + 1 if header else 1
    if header is None and header_line is None:
        first_line = sample[_first_data_row(sample)].line
    if above := [r.line for r in sample if r.line < first_line - bool(header)]:
        notes.append(
            f"Skipped {name_lines(above)} above the table. --header names the header line."
        )
    body = [record for record in filled if record.line >= first_line]
    if not body:
        raise TableError(f"There is a header on line {first_line - 1}, but no rows below it.")
    body = _without_extras(body, header, notes)
    gaps = _gaps(records, body)

    width = Counter(len(record.cells) for record in body).most_common(1)[0][0]
    if header is None:
        notes.append("There is no header, so the columns are named column_1, column_2 and so on.")
        return Layout(unique_names([""] * width), 0, body, gaps)
    names = unique_names(_fit_header(header, body, width))
    if twice := [name for name, n in Counter(header.cells).items() if name.strip() and n > 1]:
        notes.append(f"Repeated column names are numbered: {', '.join(twice)}.")
    return Layout(names, header.line, body, gaps)


def _gaps(records: list[Record], body: list[Record]) -> list[int]:
    """Many empty rows at the end, or any above a footer, are a spreadsheet's padding."""
    first, last = body[0].line, body[-1].line
    start = max((r.line for r in records if r.line < first and not is_blank(r)), default=0)
    lines = [r.line for r in records if r.line > start and r.cells and is_blank(r)]
    inner = [line for line in lines if line < last]
    has_footer = any(r.line > last and not is_blank(r) for r in records)
    return inner if has_footer or len(lines) - len(inner) > max(2, len(inner)) else lines


def _cell_type(cell: str) -> str | None:
    if is_missing(cell):
        return None
    return "number" if is_number(cell) else "date" if is_date(cell) else "text"


def _first_data_row(sample: list[Record]) -> int:
    """The first row that, like the next, has numbers and dates where the later rows do."""
    types = [[_cell_type(cell) for cell in record.cells] for record in sample]
    votes = Counter(pair for row in types[len(types) // 2 :] for pair in enumerate(row) if pair[1])
    usual = {position: kind for (position, kind), _ in reversed(votes.most_common())}

    def is_data(row: list[str | None]) -> bool:
        cells = [(usual.get(i), kind) for i, kind in enumerate(row) if kind]
        for deciding in ("date", "number"):
            if deciding in usual.values():
                fits = [kind == deciding for expected, kind in cells if expected == deciding]
                return 2 * sum(fits) > len(fits)
        return False

    data = [*map(is_data, types), True]
    starts = [i for i in range(len(sample)) if data[i]]
    # With no numbers or dates to go by, the first row is the header.
    start = next((i for i in starts if data[i + 1]), starts[0] if starts else 1)
    while start and data[start - 1]:
        start -= 1
    return start


def _find_header(sample: list[Record]) -> Record | None:
    start = _first_data_row(sample)
    used = {i for record in sample[start:] for i, cell in enumerate(record.cells) if cell}
    if start == 0:
        cells = [cell for cell in sample[0].cells if cell]
        counted = len(cells) > 1 and cells == [str(i) for i in range(len(cells))]
        return sample[0] if counted else None  # pandas numbers the columns that have no name.

    def score(record: Record) -> int:
        """Two for each name, and one for each value, or for the blank above an index column."""
        names = {c for i, c in enumerate(record.cells) if c and (i in used or not used)}
        return sum(1 + (_cell_type(name) == "text") for name in names) + (not record.cells[0])

    above = sample[:start]
    candidates = [r for r in above if "text" in map(_cell_type, r.cells)] or above[:1]
    *rivals, best = sorted(candidates, key=score)
    if rivals and len(used) > 1 and is_units(best) and score(rivals[-1]) == score(best):
        best = rivals[-1]
    is_title = len(used) > 1 and not any(best.cells[1:]) and len(best.cells) != len(used) - 1
    return None if is_title else best


def is_blank(record: Record) -> bool:
    """Whether a row holds nothing."""
    return not "".join(record.cells).strip(" \t\xa0`\x1a")


def is_units(record: Record) -> bool:
    """Whether most of a row's cells are units, such as kW."""
    cells = [cell.strip() for cell in record.cells if cell.strip()]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)


def _without_extras(body: list[Record], header: Record | None, notes: list[str]) -> list[Record]:
    """Drop a row of units, comments, repeated headers, and totals or remarks at the end."""

    usual = [_cell_type(cell.strip()) for cell in body[len(body) // 2].cells]

    def is_remark(record: Record) -> bool:
        types = [_cell_type(cell.strip()) for cell in record.cells]
        misplaced = any(a == "text" != b for a, b in zip(types, usual, strict=False))
        wordy = set(types) - {None} == {"text"}
        return wordy and (misplaced or len(types) != len(usual))

    def is_summary(record: Record) -> bool:
        cells = [cell.strip() for cell in record.cells]
        return any(map(_SUMMARY.fullmatch, cells)) and not any(map(is_date, cells))

    start, stop = 0, len(body)
    while is_remark(body[start]) and (len(usual) > 1 or is_units(body[start])):
        start += 1
    # A word such as "max" is a label, not a summary, if the rows before the last few use it too.
    footer = max(len(body) - 5, len(body) // 2 + 1)
    labelled = any(map(is_summary, body[:footer][-50:]))
    while is_remark(body[stop - 1]) or (not labelled and is_summary(body[stop - 1])):
        stop -= 1
    names = header.cells if header and not is_number(header.cells[-1]) else None
    kept = [
        record
        for record in body[start:stop]
        if record.cells != names and not (record.cells[0][:2] == "# " and is_remark(record))
    ]
    if not kept:
        raise TableError("There are no rows of data below the header.")
    if skipped := {record.line for record in body} - {record.line for record in kept}:
        notes.append(
            f"Skipped {name_lines(list(skipped))}: units, totals, remarks or a second header."
        )
    return kept


def _fit_header(header: Record, body: list[Record], width: int) -> list[str]:
    """Make the header as wide as the rows."""
    cells = [header.cells[0].removeprefix("# "), *header.cells[1:]]
    wider = [record for record in body if "".join(record.cells[len(cells) :]).strip()]
    if 2 * len(wider) <= len(body):
        return cells
    if width == len(cells) + 1 and all(r.cells[0] == str(i) for i, r in enumerate(body[:9], 1)):
        return ["", *cells]  # R writes no name above its row numbers.
    raise TableError(
        f"The header on line {header.line} has {count(len(cells), 'cell')}, but line "
        f"{wider[0].line} has {len(wider[0].cells)}, like most rows. Check --delimiter and "
        "--header; decimal commas between commas need quotes."
    )
