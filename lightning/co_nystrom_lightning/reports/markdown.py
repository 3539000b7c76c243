"""Writing into a user's Markdown."""

import html
import re
from pathlib import Path

from ..errors import UsageError
from ..storage import write_text
from ..terminal import printable


def escaped(text: str) -> str:
    r"""As Markdown that shows just this text, even in a table's cell.

    >>> print(escaped("kernel_size *a|b* <i>"))
    kernel_size \*a\|b\* &lt;i&gt;
    """
    text = html.escape(printable(text), quote=False).replace("$", "&#36;").replace("~", "&#126;")
    return re.sub(r"[\\`*\[\]|]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def replace_table(readme: Path, name: str | None, table: str) -> None:
    """Puts `table` between `<!-- table NAME -->` and `<!-- end table -->`.

    Without a name, the file must have just one such pair.
    """
    try:
        text = readme.read_bytes().decode()
    except UnicodeDecodeError as error:
        raise UsageError(f"{readme} is not UTF-8 text") from error
    pairs = re.finditer(
        r"<!-- table\b *(.*?) *-->((?:(?!<!-- table\b)[\s\S])*?)<!-- end table -->", text
    )
    found = [pair for pair in pairs if name in (None, pair[1])]
    if len(found) != 1:
        raise UsageError(
            f"{readme} must have `<!-- table {name or 'NAME'} -->` and then `<!-- end table -->` "
            f"once, not {len(found)} times: --name picks among several"
        )
    block = f"\n\n{table}\n\n".replace("\n", "\r\n" if "\r\n" in text else "\n")
    write_text(readme.resolve(), text[: found[0].start(2)] + block + text[found[0].end(2) :])
