"""From the bytes of a live feed to rows of cells, as they arrive and in bounded memory."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from .format import TableFormat
from .text import Record, split_cells

LONGEST_LINE = 1_000_000  # In bytes; for UTF-16 and UTF-32, in characters.
_MOST_LINES_PER_ROW = 100
_LINE_END = re.compile(r"\r\n|\r|\n")
_MARKED = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


class Input:
    """Passes on a feed's chunks.

    Attributes:
        is_unended: Whether they are over, and stopped inside a line. That line may be whole, or
            its writer may have died.
    """

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self.is_unended = chunks, False

    def __iter__(self) -> Iterator[bytes]:
        last = b"\n"
        for chunk in self._chunks:
            last = chunk.rstrip(b"\0")[-1:] or last
            yield chunk
        self.is_unended = last not in b"\r\n"


def live_records(chunks: Iterable[bytes], table_format: TableFormat) -> Iterator[Record]:
    """Each row, once it is whole. A blank line gives none, and one that is too long no cells.

    Quoted cells may span lines, but a stray quote swallows no rows.
    """
    delimiter, width = table_format.delimiter, len(table_format.columns)
    held: list[tuple[int, str]] = []  # The lines of a row whose quote is still open.

    def alone(number: int, line: str) -> Record:
        if '"' not in line and delimiter != " ":
            return Record(number, line.split(delimiter))
        return Record(number, split_cells(line.rstrip(" "), delimiter) or [""])

    for number, line in enumerate(live_lines(chunks, table_format.encoding), 1):
        if held and line is not None:
            text = "\n".join([*(part for _, part in held), line])
            joined, is_open = alone(held[0][0], text), _is_open(text, delimiter)
            fits = len(joined.cells) == width and not is_open
            stray = not fits and len(alone(number, line).cells) >= width > 1
            if not stray and len(held) < _MOST_LINES_PER_ROW and len(text) <= LONGEST_LINE:
                held = [*held, (number, line)] if is_open else []
                if not is_open:
                    yield joined
                continue
        if held:
            yield from (alone(*each) for each in held if each[1].strip())
            held = []
        if line is None:
            yield Record(number, [])
        elif '"' in line and _is_open(line, delimiter):
            held = [(number, line)]
        elif line.strip(" \xa0\x1a"):
            yield alone(number, line)
    yield from (alone(*each) for each in held if each[1].strip())


def _is_open(text: str, delimiter: str) -> bool:
    """Whether a quote is open at the end, where it would take in a line break."""
    line = text + "\n"
    cells = split_cells(line, delimiter)
    return cells != [line] and cells != split_cells(text, delimiter)


def live_lines(chunks: Iterable[bytes], encoding: str) -> Iterator[str | None]:
    """Decoded lines without their ends, and None for each that is too long."""
    chunks, head = iter(chunks), b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 4 or (len(head) > 1 and head.endswith(b"\n") and head.isascii()):
            break
    encoding = codecs.lookup(encoding).name
    wide = next((name for name, marks in _MARKED.items() if head.startswith(marks)), None)
    if wide is None and encoding.endswith(("-le", "-be")) and b"\0" in head:
        wide = encoding
    own = "cp1252" if encoding.startswith("utf") else encoding
    # Latin-1 keeps the bytes as they are, so that each line can be decoded by itself.
    for line in _cut(codecs.iterdecode(chain([head], chunks), wide or "latin-1", "replace")):
        if line is not None and not (wide or line.isascii()):
            line = _decode(line.encode("latin-1"), own)
        yield line and line.replace("\ufeff", "").replace("\0", "")


def _decode(line: bytes, own: str) -> str:
    """A file that was plain ASCII in training does not show how its writer spells é."""
    try:
        return line.decode("utf-8")
    except UnicodeDecodeError:
        return line.decode(own, "replace")


def _cut(texts: Iterable[str]) -> Iterator[str | None]:
    start: str | None = ""  # Of the unfinished line. None once it has been refused.
    after_return = False
    for text in texts:
        *ends, rest = _LINE_END.split(text.removeprefix("\n") if after_return else text)
        after_return = text.endswith("\r")
        for end in ends:
            if start is not None:
                yield start + end if len(start) + len(end) <= LONGEST_LINE else None
            start = ""
        if start is not None:
            start += rest
            if len(start) > LONGEST_LINE:
                start = None
                yield None
    if start:
        yield start
