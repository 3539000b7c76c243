"""A live input with one whole item on each line."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from ...errors import UsageError
from ...tables.lines import LONGEST_LINE, Input, live_lines
from .predictor import Answer, Predictor, Report

_Step = Callable[[str], Answer]


def answer_lines(
    chunks: Iterable[bytes],
    report: Report,
    step: _Step,
    *,
    blank_too: bool = False,
    keeper: Predictor | None = None,
) -> Iterator[Answer]:
    """For lines of text. Each answer has its `line` number, since a bad line gets none.

    `keeper` is the predictor, if it has a state. A last line without an end is answered but kept
    out of that state, until the next input shows whether it comes again, whole, or stands.
    """
    too_long = f": longer than {LONGEST_LINE:,} bytes"
    for number, answer in _answers(chunks, report, step, keeper, "line", too_long, blank_too):
        yield {"line": number, **answer}


def answer_items(
    chunks: Iterable[bytes], report: Report, step: _Step, item: str, keeper: Predictor | None = None
) -> Iterator[Answer]:
    """For lines that each spell out an `item`, such as a frame."""
    answers = _answers(chunks, report, step, keeper, item, " is too long", False)
    return (answer for _, answer in answers)


def _answers(
    chunks: Iterable[bytes],
    report: Report,
    step: _Step,
    keeper: Predictor | None,
    item: str,
    too_long: str,
    blank_too: bool,
) -> Iterator[tuple[int, Answer]]:
    source = Input(chunks)
    for number, line in enumerate(live_lines(source, "utf-8"), 1):
        if line is None:
            report(f"line {number}{too_long}: the {item} is left out")
        elif blank_too or line.strip():
            try:
                yield number, step(line) if keeper is None else _keep(line, step, keeper, source)
            except UsageError as error:
                report(f"line {number}: {error}: the {item} is left out")


def _keep(line: str, step: _Step, keeper: Predictor, source: Input) -> Answer:
    start, keeper._unended = keeper._unended, None
    if start is not None and not _plain(line).startswith(_plain(start)):
        with suppress(UsageError):
            step(start)
    if not source.is_unended:
        return step(line)
    checkpoint = keeper._checkpoint()
    answer = step(line)
    keeper._roll_back(checkpoint)
    keeper._unended = line
    return answer


def _plain(line: str) -> bytes:
    """A line that was cut inside a character has its other accents garbled too."""
    return line.encode("ascii", "ignore")
