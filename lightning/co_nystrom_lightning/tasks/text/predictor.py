"""A trained document classifier."""

from collections.abc import Mapping
from typing import Any

import torch

from ..base import Answer, OfflinePredictor
from ..base.answers import labelled
from .config import TextConfig
from .encoder import Classifier, Padded, Shape
from .tokenizers import checked_text, tokenizer_of


class TextPredictor(OfflinePredictor):
    """Answers a document with `{"label": ..., "scores": {...}}`.

    Attributes:
        classes: The labels, in the order of the network's outputs.
    """

    def __init__(self, config: TextConfig, spec: Mapping[str, Any]) -> None:
        self.classes: list[str] = list(spec["classes"])
        self._tokenizer, self._window = tokenizer_of(spec["tokenizer"]), config.window
        self.network = Classifier(config, Shape(**spec["shape"]), len(self.classes))

    def step(self, row: str) -> Answer:
        """Labels a document's text. If it outruns the window, `"cut"` counts the unread tokens."""
        numbers, more = self._tokenizer.encode(checked_text(row), self._window)
        with torch.no_grad():
            logits = self.network(Padded.of([numbers]))[0]
        return labelled(self.classes, logits.numpy()) | ({"cut": more} if more else {})
