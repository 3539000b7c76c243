"""Byte-pair encoding, which can spell any text and gives it back with its spaces."""

import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from ...config.extras import require
from ...errors import UsageError

__all__ = ["END", "PADDING", "Subwords"]

PADDING = 0
END = 1  # It closes every sentence, and is also the decoder's first input.
_MARKS = 2  # They lie outside the tokenizer, so that no text can spell one.


class Subwords:
    """One language's vocabulary, from the JSON values that `stored` holds."""

    def __init__(self, stored: Mapping[str, Any]) -> None:
        require("tokenizers", "translate")
        from tokenizers import Tokenizer

        self.stored = stored
        try:
            self._tokenizer = Tokenizer.from_str(json.dumps(stored))
        except Exception as error:  # The library raises nothing narrower.
            raise UsageError(f"the model's vocabulary is damaged: {error}") from error

    @classmethod
    def learn(cls, sentences: Iterable[str], most: int) -> Self:
        """At most `most` subwords, the marks included. The same sentences give the same ones."""
        require("tokenizers", "translate")
        from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=most - _MARKS,
            min_frequency=2,
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(map(_tidy, sentences), trainer)
        return cls(json.loads(tokenizer.to_str()))

    def __len__(self) -> int:
        return self._tokenizer.get_vocab_size() + _MARKS

    def encode(self, sentences: Iterable[str]) -> list[list[int]]:
        """Each sentence's numbers, and then `END`."""
        encoded = self._tokenizer.encode_batch_fast([_tidy(text) for text in sentences])
        return [[*(number + _MARKS for number in one.ids), END] for one in encoded]

    def decode(self, numbers: Sequence[int]) -> str:
        return _tidy(self._tokenizer.decode([n - _MARKS for n in numbers if n >= _MARKS]))


def _tidy(text: str) -> str:
    """Composed, and with one plain space for each run of tabs, no-break spaces and the like."""
    return " ".join(unicodedata.normalize("NFC", text).split())
