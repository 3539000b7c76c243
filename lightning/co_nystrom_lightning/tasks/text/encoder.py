"""A Transformer encoder of tokens, from torch's own layers. BERT's weights fit it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from co_nystrom.nn import swap_attention
from co_nystrom.nn.base import DropIn

from ...errors import UsageError
from .attention import AttentionConfig


class Shape(NamedTuple):
    """All that sets an encoder's weights apart, but for its attention."""

    vocabulary: int
    positions: int
    width: int
    heads: int
    layers: int
    feedforward: int
    norm_first: bool = True
    epsilon: float = 1e-5

    def check_window(self, window: int) -> None:
        if window > self.positions:
            raise UsageError(
                f"--window must be at most {self.positions}, the positions that the pretrained "
                f"model knows, got {window}"
            )


class Padded(NamedTuple):
    """Token numbers `(B, T)`, and where they are only padding."""

    tokens: Tensor
    padding: Tensor

    @classmethod
    def of(cls, documents: Sequence[np.ndarray]) -> Self:
        rows = [torch.from_numpy(document).long() for document in documents]
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        lengths = torch.tensor([len(row) for row in rows])
        return cls(tokens, torch.arange(tokens.shape[1]) >= lengths[:, None])


class Encoder(nn.Module):
    """From `Padded` to `(B, T, width)`. It has exact attention until `swap` is called."""

    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.positions, shape.width)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)
        self.norm = nn.LayerNorm(shape.width, shape.epsilon)
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(_layer(shape, dropout) for _ in range(shape.layers))

    def swap(self, config: AttentionConfig) -> None:
        """Puts the attention of `--model` on each layer's query, key, value and output weights."""
        template = config.mechanism.build(config.sizes(self.shape.width, self.shape.heads))
        if isinstance(template, DropIn):
            swap_attention(self, template)

    def forward(self, text: Padded) -> Tensor:
        x = self.tokens(text.tokens) + self.positions.weight[: text.tokens.shape[1]]
        x = self.dropout(self.norm(x))
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=text.padding)
        return x


def _layer(shape: Shape, dropout: float) -> nn.TransformerEncoderLayer:
    sizes = shape.width, shape.heads, shape.feedforward
    layer = nn.TransformerEncoderLayer(
        *sizes, dropout, "gelu", shape.epsilon, batch_first=True, norm_first=shape.norm_first
    )
    # Both keep exact attention on torch's flash kernel. Dropout of the attention weights, and
    # the fused layer that this flag allows in inference, would hold T × T matrices.
    layer.self_attn.dropout = 0.0
    layer.activation_relu_or_gelu = 0
    return layer


class Classifier(nn.Module):
    """Logits `(B, classes)`, from the mean of each document's real tokens."""

    def __init__(self, config: AttentionConfig, shape: Shape, classes: int) -> None:
        super().__init__()
        self.encoder = Encoder(shape, config.dropout)
        self.head = nn.Sequential(nn.LayerNorm(shape.width), nn.Linear(shape.width, classes))
        self.encoder.swap(config)  # Last, so that one seed starts every model on the same weights.

    def forward(self, text: Padded) -> Tensor:
        real = ~text.padding[..., None]
        return self.head(torch.where(real, self.encoder(text), 0).sum(1) / real.sum(1))
