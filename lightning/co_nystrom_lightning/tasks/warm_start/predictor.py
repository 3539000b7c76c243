"""A masked-language model that fills the gaps in a text."""

from collections.abc import Mapping
from typing import Any

import torch

from ...errors import UsageError
from ..base import Answer, OfflinePredictor
from ..text.encoder import Padded, Shape
from ..text.tokenizers import Pretrained, checked_text
from .config import WarmStartConfig
from .network import Masked, MaskedModel

_CANDIDATES = 5


class WarmStartPredictor(OfflinePredictor):
    """Answers a text with `{"masks": [{token: probability, ...}, ...]}`."""

    def __init__(self, config: WarmStartConfig, spec: Mapping[str, Any]) -> None:
        self._tokenizer, self._shape = Pretrained(spec["tokenizer"]), Shape(**spec["shape"])
        self.network = MaskedModel(self._shape)
        self.network.encoder.swap(config)

    def step(self, row: str) -> Answer:
        """The five likeliest tokens for each mask token, such as `[MASK]`, in the text."""
        tokenizer, most = self._tokenizer, self._shape.positions
        numbers, more = tokenizer.encode(checked_text(row), most)
        if more:
            raise UsageError(f"expected at most {most} tokens, got {most + more}")
        text = Padded.of([numbers])
        if not (asked := text.tokens == tokenizer.mask).any():
            raise UsageError(f"expected a text with {tokenizer.spell(tokenizer.mask)} in it")
        with torch.no_grad():
            odds, best = self.network(Masked(text, asked)).softmax(1).topk(_CANDIDATES)
        gaps = zip(best.tolist(), odds.tolist(), strict=True)
        return {"masks": [dict(zip(map(tokenizer.spell, x), p, strict=True)) for x, p in gaps]}
