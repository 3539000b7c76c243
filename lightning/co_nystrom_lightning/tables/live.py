"""Where the rows are in a live feed: below its header, and among units and comments."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from .cells import is_missing, is_number
from .dates import is_date
from .errors import TableError, quote
from .format import TableFormat
from .layout import is_blank, is_units
from .lines import LONGEST_LINE, Input, live_records
from .names import fold, unique_names
from .rows import Row, RowParser, match_header
from .text import Record

_SPARE_TITLES = 20  # Lines above the header, beyond those that the training file had.


class Unended(Row):
    """A last row without a line end.

    Attributes:
        sure: The row, less a last cell that is shorter than any above it. None if it has fewer
            cells than any above it, and so is cut short.
    """

    sure: Row | None = None


def live_rows(
    chunks: Iterable[bytes], table_format: TableFormat, after: Callable[[], int | None]
) -> Iterator[tuple[int, Row]]:
    """Each row of a feed that is written like an earlier file, with the number of its line.

    Titles, units, comments and repeats of the header are passed over, as in a file. So is a row of
    empty cells, unless there is no time column: then nothing else shows that a row is missing.

    Args:
        chunks: The bytes, in pieces of any size. A row is given as soon as its line has ended.
        table_format: The format of that file.
        after: Gives the time of the row before, for `RowParser.parse`.

    Raises:
        TableError: The header lacks a column.
    """
    source, leading = Input(chunks), list[int]()
    records = live_records(source, table_format)
    if table_format.time is not None:
        records = (record for record in records if not (record.cells and is_blank(record)))
    if (start := _find_start(_filled(records, leading), table_format)) is None:
        return
    first, is_header = start
    header = first.cells if is_header and not is_number(first.cells[-1]) else None
    numbered = False
    if is_header:
        names = _names(first)
        # R writes no name above its row numbers.
        numbered = unique_names(["", *names]) == [column.name for column in table_format.columns]
        table_format = match_header(names, table_format)
    parser, width = RowParser(table_format), len(table_format.columns)

    under_header, fewest, shortest = is_header, width, 0
    gaps = (Record(line, [""] * width) for line in leading if table_format.time is None)
    for record in records if is_header else chain(gaps, [first], records):
        line, cells = record
        if not cells:
            problem = f"the line is over {LONGEST_LINE:,} characters long"
            yield line, parser.parse([])._replace(problems=[problem])
        elif table_format.time is None and is_blank(record) and not source.is_unended:
            yield line, parser.parse([""] * width)
        elif cells != header:
            is_numbered = numbered and len(cells) == width + 1 and cells[0].isdecimal()
            cells = cells[1:] if is_numbered else cells
            row = parser.parse(cells, after())
            aside = row.problems and (cells[0][:2] == "# " or (under_header and is_units(record)))
            if aside and not _has_values(record):
                continue
            if source.is_unended:
                row = Unended(*row)
                last = cells[-1] if len(cells[-1]) >= shortest else ""
                row.sure = (
                    None if len(cells) < fewest else parser.parse([*cells[:-1], last], after())
                )
            yield line, row
            under_header, fewest = False, min(fewest, len(cells))
            if not is_missing(cells[-1]):
                shortest = min(shortest or LONGEST_LINE, len(cells[-1]))


def _filled(records: Iterator[Record], skipped: list[int]) -> Iterator[Record]:
    """The records that hold something. `skipped` has the lines of those just before that don't."""
    for record in records:
        if record.cells and (is_blank(record) or all(map(is_missing, record.cells))):
            skipped.append(record.line)
        else:
            yield record
            skipped.clear()


def _find_start(records: Iterator[Record], table: TableFormat) -> tuple[Record, bool] | None:
    """The header, or else the first row, and whether it is the header. None if nothing comes."""
    needed = [column.name for column in table.needed]
    nearest: tuple[list[str], Record] | None = None
    for count, record in enumerate(records, 1):
        if table.header_line == 0:
            if _has_values(record) or count > _SPARE_TITLES:
                return record, False
            continue
        if not (lacks := _lacking(record, table)):
            return record, True
        is_row = _has_values(record) and not RowParser(table).parse(record.cells).problems
        if is_row and nearest is None and (table.time or table.header_line == 1):
            return record, False
        if nearest is None or len(lacks) < len(nearest[0]):
            nearest = lacks, record
        is_header = len(needed) - len(lacks) >= max(2, len(lacks))
        if record.line >= table.header_line and (
            is_row or is_header or count > table.header_line + _SPARE_TITLES
        ):
            break
    if nearest is None:
        return None
    lacks, record = nearest
    raise TableError(
        f"Expected a header with {', '.join(needed)}, separated by {table.delimiter!r} as in "
        f"training. Line {record.line}, {quote(table.delimiter.join(record.cells))}, "
        f"lacks {', '.join(lacks)}."
    )


def _names(record: Record) -> list[str]:
    """A header's cells, less the mark of a comment."""
    return [cell.removeprefix("# ") if i == 0 else cell for i, cell in enumerate(record.cells)]


def _lacking(record: Record, table: TableFormat) -> list[str]:
    """The needed columns that a row does not name."""
    names = {fold(name) for name in unique_names(_names(record))}
    return [column.name for column in table.needed if fold(column.name) not in names]


def _has_values(record: Record) -> bool:
    return any(is_number(cell) or is_date(cell) for cell in map(str.strip, record.cells))
