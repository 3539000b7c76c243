"""A folder's files, in the order that a person would put them."""

import re
from pathlib import Path


def listing(folder: Path, *suffixes: str) -> list[Path]:
    """Those with one of `suffixes`, with day2 before day10. Hidden files and locks are left out."""
    paths = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in suffixes and not path.name.startswith((".", "~$"))
    ]
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path.name))
