"""From text to token numbers: by a vocabulary of our own, or by a pretrained model's."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from typing import Any, Self

import numpy as np

from ...data.texts.tokenizer import Tokenizer
from ...data.texts.vocabulary import Vocabulary
from ...errors import UsageError

_CUTTERS: dict[str, Callable[[str], list[str]]] = {
    "words": lambda text: re.findall(r"\w+|\S", text.casefold()),
    "spaces": str.split,
    "characters": lambda text: list(" ".join(text.split())),
}


class Counted:
    """The commonest tokens of the training split. `spec` is its JSON form."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.spec = dict(spec)
        self._cut, self._vocabulary = _CUTTERS[spec["kind"]], Vocabulary(spec["tokens"])

    @classmethod
    def count(cls, texts: Iterable[str], kind: str, most: int) -> Self:
        tokens = chain.from_iterable(map(_CUTTERS[kind], texts))
        # The tokens that come only once teach the model what to make of an unknown one.
        return cls({"kind": kind, "tokens": Vocabulary.count(tokens, most, least_count=2).tokens})

    def __len__(self) -> int:
        return len(self._vocabulary)

    def encode(self, text: str, window: int) -> tuple[np.ndarray, int]:
        """The first `window` tokens, and how many more there were."""
        tokens = self._cut(text)
        numbers = np.array(self._vocabulary.encode(tokens[:window]), np.int32)
        return numbers, len(tokens) - len(numbers)


class Pretrained(Tokenizer):
    """A Hugging Face tokenizer, which `spec` holds whole.

    Attributes:
        mask: The number of the mask token.
        special: The numbers of all tokens that are not text.
    """

    def __init__(self, spec: Mapping[str, Any]) -> None:
        super().__init__(spec["json"], "a pretrained model's vocabulary")
        self.spec = dict(spec)
        self.mask: int = spec["mask"]
        self.special: list[int] = spec["special"]

    def framed(self, numbers: Iterable[int]) -> np.ndarray:
        """Between the tokens that open and close a text, such as [CLS] and [SEP]."""
        return np.array([self.spec["first"], *numbers, self.spec["last"]], np.int32)

    def encode(self, text: str, window: int) -> tuple[np.ndarray, int]:
        """As `Counted.encode`. The frame counts towards the window."""
        (numbers,) = self.numbers(text)
        return self.framed(numbers[: window - 2]), max(0, len(numbers) + 2 - window)


def tokenizer_of(spec: Mapping[str, Any]) -> Counted | Pretrained:
    return Pretrained(spec) if spec["kind"] == "pretrained" else Counted(spec)


def checked_text(text: object) -> str:
    """A caller's text, in the form that `read_text` gives a file's."""
    if not isinstance(text, str) or not text.strip():
        came = "a blank one" if isinstance(text, str) else type(text).__name__
        raise UsageError(f"expected a string of text, got {came}")
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())
