"""Windows of a text, with tokens hidden as in BERT's training."""

import re
from collections.abc import Sequence

import numpy as np
import torch

from ..base import Batch
from ..text.encoder import Padded
from ..text.tokenizers import Pretrained
from .config import WarmStartConfig
from .network import Masked

_MASKED, _REPLACED = 0.8, 0.1  # Of the tokens that are asked for. The rest stay as they are.
_TOKENS_PER_TEST_BATCH = 1024
_LINES_AT_ONCE = 1000  # A tokenizer keeps hundreds of bytes for each token of a call.


class Masker:
    """Makes batches whose targets are the tokens at the places that are asked for."""

    def __init__(self, config: WarmStartConfig, tokenizer: Pretrained) -> None:
        self._config, self._tokenizer = config, tokenizer
        self._length = config.window - 2
        self._ordinary = np.setdiff1d(np.arange(len(tokenizer)), tokenizer.special)

    def numbers(self, text: str) -> np.ndarray:
        """The text's tokens, with the mask token for each word of `--unknown`."""
        if words := "|".join(re.escape(word) for word in self._config.unknown if word):
            mask = self._tokenizer.spell(self._tokenizer.mask)
            text = re.sub(rf"(?<!\S)(?:{words})(?!\S)", lambda _: mask, text)
        lines = text.splitlines(keepends=True)
        starts = range(0, len(lines), _LINES_AT_ONCE)
        parts = (self._tokenizer.numbers("".join(lines[i : i + _LINES_AT_ONCE]))[0] for i in starts)
        return np.fromiter((number for part in parts for number in part), np.int32)

    def draw(self, stream: np.ndarray, rng: np.random.Generator) -> Batch:
        starts = rng.integers(max(0, len(stream) - self._length) + 1, size=self._config.batch_size)
        return self._batch(stream, starts.tolist(), rng)

    def fixed(self, stream: np.ndarray, most: int) -> list[Batch]:
        """Windows that do not overlap. No seed or model changes them or their masks."""
        starts = np.arange(0, len(stream), self._length)
        starts = starts[np.linspace(0, len(starts), min(most, len(starts)), False, dtype=int)]
        rng, size = np.random.default_rng(0), max(1, _TOKENS_PER_TEST_BATCH // self._config.window)
        groups = (starts[i : i + size].tolist() for i in range(0, len(starts), size))
        return [self._batch(stream, group, rng) for group in groups]

    def _batch(self, stream: np.ndarray, starts: Sequence[int], rng: np.random.Generator) -> Batch:
        windows = [self._tokenizer.framed(stream[i : i + self._length]) for i in starts]
        text = Padded.of(windows)
        truth = text.tokens.numpy()
        asked = np.zeros(truth.shape, bool)
        for row, window in zip(asked, windows, strict=True):
            places = np.flatnonzero(~np.isin(window, self._tokenizer.special))
            count = max(1, round(self._config.mask_share * len(places)))
            row[rng.permutation(places)[:count]] = True

        luck, strangers = rng.random(truth.shape), rng.choice(self._ordinary, truth.shape)
        shown = np.where(asked & (luck < _MASKED + _REPLACED), strangers, truth)
        shown[asked & (luck < _MASKED)] = self._tokenizer.mask
        inputs = Masked(text._replace(tokens=torch.from_numpy(shown)), torch.from_numpy(asked))
        return Batch(inputs, torch.from_numpy(truth[asked]))
