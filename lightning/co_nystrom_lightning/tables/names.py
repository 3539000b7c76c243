"""Column names: tidying them, and finding one however it is typed."""

import re
import unicodedata
from collections.abc import Sequence

from .errors import TableError
from .options import as_list


def fold(name: str) -> str:
    """A name without its case, spacing and Unicode variants."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def words(name: str) -> list[str]:
    """The words of a name, in lower case.

    >>> words("startTime (UTC)"), words("MESS_DATUM")
    (['start', 'time', 'utc'], ['mess', 'datum'])
    """
    return re.findall(r"[^\W_]+", fold(re.sub("(?<=[a-z]{2})(?=[A-Z])", " ", name)))


def unique_names(cells: Sequence[str]) -> list[str]:
    """Give each header cell a name of its own.

    >>> unique_names([" load", "", "load"])
    ['load', 'column_2', 'load_2']
    """
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = base = " ".join(unicodedata.normalize("NFC", cell).split()) or f"column_{position}"
        copy = 1
        while name in names:
            copy += 1
            name = f"{base}_{copy}"
        names[name] = None
    return list(names)


def find_column(name: str, names: Sequence[str]) -> str:
    """The one of `names` that `name` means, in any case."""
    if name in names:
        return name
    matches = [other for other in names if fold(other) == fold(name)]
    if len(matches) == 1:
        return matches[0]
    cause = "More than one column matches" if matches else "There is no column"
    raise TableError(f"{cause} {name!r}. Choose from: {', '.join(matches or names)}.")


def find_columns(option: object, names: Sequence[str], flag: str) -> list[str]:
    """The columns that an option lists, either as a list or with commas between them."""
    known = {fold(name) for name in names}
    wanted = [
        part
        for item in as_list(option)
        for part in ([item] if fold(item) in known else item.split(","))
    ]
    try:
        return [find_column(name, names) for name in wanted]
    except TableError as error:
        raise TableError(f"{flag}: {error}") from None
