"""Byte-pair encoding, which can spell any text and gives it back with its spaces."""

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from ...data.texts.tokenizer import Tokenizer, learn_bytes

PADDING = 0
END = 1  # It closes every sentence, and is also the decoder's first input.
_MARKS = 2  # They lie outside the tokenizer, so that no text can spell one.


class Subwords:
    """One language's vocabulary, from the JSON values that `stored` holds."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        self.stored, self._tokenizer = stored, Tokenizer(json.dumps(stored), "translate")

    @classmethod
    def learn(cls, sentences: Iterable[str], most: int) -> Self:
        """At most `most` subwords, the marks included."""
        return cls(json.loads(learn_bytes(map(_tidy, sentences), most - _MARKS, "translate")))

    def __len__(self) -> int:
        return len(self._tokenizer) + _MARKS

    def encode(self, sentences: Iterable[str]) -> list[list[int]]:
        """Each sentence's numbers, and then `END`."""
        encoded = self._tokenizer.numbers(*map(_tidy, sentences))
        return [[*(number + _MARKS for number in one), END] for one in encoded]

    def decode(self, numbers: Sequence[int]) -> str:
        return _tidy(self._tokenizer.text([n - _MARKS for n in numbers if n >= _MARKS]))


def _tidy(text: str) -> str:
    """Composed, and with one plain space for each run of tabs, no-break spaces and the like."""
    return " ".join(unicodedata.normalize("NFC", text).split())
