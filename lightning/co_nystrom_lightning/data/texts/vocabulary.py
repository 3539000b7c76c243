"""Numbers for tokens."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

UNKNOWN = "<unk>"


class Vocabulary:
    """Tokens in a fixed order. Any other token counts as `<unk>`, which must be among them.

    >>> vocabulary = Vocabulary.count("b a b c".split(), most=3)
    >>> vocabulary.tokens, vocabulary.encode(["a", "c"])
    (['<unk>', 'b', 'a'], [2, 0])
    """

    def __init__(self, tokens: Iterable[str]) -> None:
        self.tokens = list(tokens)
        self._numbers = {token: number for number, token in enumerate(self.tokens)}
        self._unknown = self._numbers[UNKNOWN]

    @classmethod
    def count(
        cls, tokens: Iterable[str], most: int, least_count: int = 1, marks: Sequence[str] = ()
    ) -> Self:
        """`marks`, then `<unk>`, then the commonest tokens first, up to `most` in all."""
        first = dict.fromkeys([*marks, UNKNOWN])
        ranked = sorted(Counter(tokens).items(), key=lambda item: (-item[1], item[0]))
        rest = [token for token, times in ranked if times >= least_count and token not in first]
        return cls([*first, *rest[: max(0, most - len(first))]])

    def __len__(self) -> int:
        return len(self.tokens)

    def __contains__(self, token: str) -> bool:
        return token in self._numbers

    def encode(self, tokens: Iterable[str]) -> list[int]:
        return [self._numbers.get(token, self._unknown) for token in tokens]

    def decode(self, numbers: Iterable[int]) -> list[str]:
        return [self.tokens[number] for number in numbers]
