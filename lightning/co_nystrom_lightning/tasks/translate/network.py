"""An encoder and a decoder from torch's own layers. Only the decoder's attention differs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from co_nystrom import CoPositionalEncoding

from .config import MOST_TOKENS, TranslateConfig
from .models import stack
from .subwords import PADDING

_POSITION_SCALE = 0.3  # At full size the positions drown the words.


class Translator(nn.Module):
    """Subwords of one language to logits over those of another.

    Args:
        config: The run's config.
        source_size: Subwords of the source language.
        target_size: Subwords of the target language.
    """

    positions: Tensor

    def __init__(self, config: TranslateConfig, source_size: int, target_size: int) -> None:
        super().__init__()
        self.width = width = config.width
        self.source_embedding = nn.Embedding(source_size, width)
        self.target_embedding = nn.Embedding(target_size, width)
        for embedding in (self.source_embedding, self.target_embedding):
            nn.init.normal_(embedding.weight, std=0.5 * width**-0.5)
        table = _POSITION_SCALE * CoPositionalEncoding(width, MOST_TOKENS).table
        self.register_buffer("positions", table, persistent=False)
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = stack(nn.TransformerEncoderLayer, config.layers, config)
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.head = nn.Linear(width, target_size)
        self.decoder: Any = config.mechanism.build(config)

    def embed(self, embedding: nn.Embedding, tokens: Tensor, first: int = 0) -> Tensor:
        """Tokens `(B, T)`, which start at position `first`, to `(B, T, C)`."""
        positions = self.positions[first : first + tokens.shape[1]]
        return self.dropout(positions.add(embedding(tokens), alpha=self.width**0.5))

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """What the decoder attends to, `(B, S, C)`, and where that is padding."""
        x, padding = self.embed(self.source_embedding, source), source == PADDING
        for layer in self.encoder:
            x = layer(x, src_key_padding_mask=padding)
        return self.encoder_norm(x), padding

    def logits(self, x: Tensor) -> Tensor:
        return self.head(self.decoder_norm(x))

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        """Sources and the decoder's inputs, to the logits after each input that is not padding."""
        source, late = inputs
        encoded, padding = self.encode(source)
        x, length = self.embed(self.target_embedding, late), late.shape[1]
        # A target's padding comes last, so the causal mask hides it too.
        causal = torch.ones(length, length, dtype=torch.bool, device=x.device).triu(1)
        for layer in self.decoder:
            x = layer(x, encoded, causal, memory_key_padding_mask=padding, tgt_is_causal=True)
        return self.logits(x[late != PADDING])
