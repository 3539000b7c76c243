"""An encoder with BERT's head, which names the tokens that were hidden."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..text.encoder import Encoder, Padded, Shape


class Masked(NamedTuple):
    """Text, and the places `(B, T)` whose tokens are asked for."""

    text: Padded
    asked: Tensor


class MaskedModel(nn.Module):
    """Logits `(asked places, vocabulary)`. At every place, they would cost half as much again."""

    def __init__(self, shape: Shape, dropout: float = 0.0) -> None:
        super().__init__()
        self.encoder = Encoder(shape, dropout)
        self.dense = nn.Linear(shape.width, shape.width)
        self.norm = nn.LayerNorm(shape.width, shape.epsilon)
        self.bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def forward(self, masked: Masked) -> Tensor:
        x = self.norm(F.gelu(self.dense(self.encoder(masked.text)[masked.asked])))
        return F.linear(x, self.encoder.tokens.weight, self.bias)
