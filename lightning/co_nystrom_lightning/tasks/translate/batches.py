"""Batches of sentences of like length, which need little padding."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...data.lengths import ByLength
from ..base import Batch
from .subwords import END, PADDING

Sentence = Sequence[int]


def padded(sentences: Sequence[Sentence]) -> Tensor:
    length = max(map(len, sentences))
    return torch.tensor([[*one, *[PADDING] * (length - len(one))] for one in sentences])


class Pairs(ByLength[tuple[Sentence, Sentence], Batch]):
    """Encoded sources and targets."""

    def __init__(self, pairs: Sequence[tuple[Sentence, Sentence]], batch_size: int) -> None:
        super().__init__(pairs, batch_size, lambda pair: (len(pair[1]), len(pair[0])), _batch)

    def frequencies(self, size: int) -> Tensor:
        """Each target subword's share. One that never occurs counts as rare."""
        tokens = torch.tensor([token for _, target in self.items for token in target])
        return (tokens.bincount(minlength=size) + 1) / (len(tokens) + size)


def _batch(pairs: Sequence[tuple[Sentence, Sentence]]) -> Batch:
    """The decoder reads each target one token late. What it must say has no padding."""
    sources, targets = zip(*pairs, strict=True)
    late = padded([[END, *target[:-1]] for target in targets])
    return Batch((padded(sources), late), torch.tensor([n for target in targets for n in target]))
