"""The language model's network."""

from collections import OrderedDict

import continual as co
from torch import nn

from .config import LanguageConfig
from .embedding import TokenEmbedding


def build_network(config: LanguageConfig, tokens: int) -> co.Sequential:
    """Token numbers `(B, 1, T)` to the next token's logits `(B, tokens, T)`.

    Its parts are `embedding`, `body` and `head`. The first and the last share their weight.
    """
    embedding = TokenEmbedding(tokens, config.width)
    head = co.Linear(config.width, tokens, channel_dim=1)
    head.weight = embedding.weight
    parts: dict[str, nn.Module] = {
        "embedding": embedding,
        "body": config.mechanism.build(config),
        "head": head,
    }
    return co.Sequential(OrderedDict(parts))
