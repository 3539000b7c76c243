"""From the cells of a table's label column to classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ....errors import UsageError, unknown
from ....tables.cells import parse_number
from ....tables.names import fold
from ..config import DetectConfig

_MOST_CLASSES = 256
_USUAL_BACKGROUNDS = ("background", "none")


@dataclass(frozen=True)
class Labels:
    """A label column's classes. `Walk.` and `walk` are one class, and so are `1` and `1.0`.

    Attributes:
        column: Its name.
        names: Each class's commonest spelling, by its key.
        background: The name of the class that mAP leaves out.
        fills_blanks: Whether a row without a label belongs to that class.
    """

    column: str
    names: dict[str, str]
    background: str | None
    fills_blanks: bool

    @classmethod
    def of(cls, frames: Sequence[pd.DataFrame], column: str, config: DetectConfig) -> Self:
        counts = Counter(cell for frame in frames for cell in frame[column].dropna().tolist())
        names = {_key(cell): _spelling(cell) for cell, _ in reversed(counts.most_common())}
        if len(names) > min(_MOST_CLASSES, max(2, counts.total() // 2)):
            raise UsageError(
                f"{config.data}: column {column!r} has {len(names):,} different values in "
                f"{counts.total():,} rows, too many for labels: choose another --target"
            )
        usual = next((name for name in _USUAL_BACKGROUNDS if name in names), None)
        background = _key(config.background) if config.background else usual
        if config.blank_is_background:
            background = background or _USUAL_BACKGROUNDS[0]
            names.setdefault(background, config.background or background)
        elif background is not None and background not in names:
            cause = unknown("label", config.background, names.values())
            raise UsageError(f"--background: {cause}")
        if len(names) < 2:
            raise UsageError(
                f"{config.data}: column {column!r} has the one label {', '.join(names.values())}; "
                "if the rows without a label are the other class, use --blank-is-background"
            )
        # Whole numbers sort by value.
        ordered = sorted(names.items(), key=lambda n: n[0].zfill(20) if n[0].isdigit() else n[0])
        return cls(column, dict(ordered), names.get(background or ""), config.blank_is_background)

    @property
    def classes(self) -> list[str]:
        return list(self.names.values())

    def truth(self, frame: pd.DataFrame) -> np.ndarray:
        """`(rows, classes)`. An absent row has no class, whatever a blank label means."""
        codes, cells = pd.factorize(frame[self.column])
        keys = list(self.names)
        places = np.array([*(keys.index(_key(cell)) for cell in cells), -1])[codes]
        if self.fills_blanks and self.background is not None:
            present = frame.notna().any(axis="columns").to_numpy()
            places[(codes < 0) & present] = self.classes.index(self.background)
        return places[:, None] == np.arange(len(keys))


def _spelling(cell: str) -> str:
    number = parse_number(cell, "," if "," in cell else ".")
    return str(int(number)) if number.is_integer() else " ".join(cell.split())


def _key(cell: str) -> str:
    return fold(_spelling(cell)).rstrip(".") or cell
