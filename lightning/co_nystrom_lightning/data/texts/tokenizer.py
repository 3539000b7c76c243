"""All that we ask of Hugging Face's `tokenizers`, which is imported only once it is needed."""

from collections.abc import Iterable, Sequence

from ...errors import UsageError, require


class Tokenizer:
    """Text to numbers and back, with no token added or cut off.

    Args:
        stored: The library's JSON form.
        purpose: What needs the library, for the error if it is missing.
    """

    def __init__(self, stored: str, purpose: str) -> None:
        require("tokenizers", purpose)
        import tokenizers

        try:
            self._theirs = tokenizers.Tokenizer.from_str(stored)
        except Exception as error:  # The library raises nothing narrower.
            raise UsageError(f"the model's vocabulary is damaged: {error}") from error
        self._theirs.no_padding()
        self._theirs.no_truncation()

    def __len__(self) -> int:
        return self._theirs.get_vocab_size()

    def numbers(self, *texts: str) -> list[list[int]]:
        return [one.ids for one in self._theirs.encode_batch_fast(texts, add_special_tokens=False)]

    def text(self, numbers: Sequence[int]) -> str:
        return self._theirs.decode(numbers)

    def spell(self, number: int) -> str:
        """The vocabulary's entry. A model may have spare rows, which have none."""
        return self._theirs.id_to_token(number) or f"<{number}>"


def learn_bytes(texts: Iterable[str], most: int, purpose: str) -> str:
    """The JSON form of a byte-pair encoding. The same texts give the same one."""
    require("tokenizers", purpose)
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=most, min_frequency=2, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer.to_str()
