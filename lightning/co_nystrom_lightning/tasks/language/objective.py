"""Each token's loss: against a sample of the vocabulary in training, and all of it otherwise.

Over 10,000 words, the output layer would cost several times as much as the rest of an update.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LOGITS_AT_ONCE = 2**21
_FLATTENING = 0.75  # Rare tokens are drawn more often than they occur.


class Sample(NamedTuple):
    """Some tokens' numbers, and for every token the logarithm of its chance to be among them."""

    drawn: Tensor
    log_chances: Tensor


class Clips(NamedTuple):
    """Token numbers `(B, T + 1)`, and the sample to score them against, if any."""

    tokens: Tensor
    sample: Sample | None = None


class Sampler:
    """Takes each token by a toss of its own, `size` of them on average, and common ones always."""

    def __init__(self, counts: np.ndarray, size: int) -> None:
        weights = (counts + 1.0) ** _FLATTENING
        self._chances: np.ndarray | None = None
        if size < len(counts):
            # With the k heaviest certain, the others share size − k. Any k but the right one
            # gives too small a factor.
            ranked = np.sort(weights)[::-1]
            factors = (size - np.arange(size)) / ranked[::-1].cumsum()[::-1][:size]
            self._chances = np.minimum(1, weights * factors.max())

    def draw(self, rng: np.random.Generator) -> Sample | None:
        """None stands for the whole vocabulary."""
        if self._chances is None:
            return None
        drawn = np.flatnonzero(rng.random(len(self._chances)) < self._chances)
        return Sample(torch.from_numpy(drawn), torch.from_numpy(np.log(self._chances)).float())


class TokenLosses(nn.Module):
    """From `Clips` to the loss `(B, T)` of every token but the first, in nats."""

    def __init__(self, network: Any, dropout: float) -> None:
        super().__init__()
        self.network, self.dropout = network, dropout

    def forward(self, clips: Clips) -> Tensor:
        network, targets = self.network, clips.tokens[:, 1:]
        vectors = network.embedding(clips.tokens[:, None, :-1].float())
        features = network.body(self._dropped(vectors.mT).mT).mT.flatten(0, 1)
        given = self._dropped(features), targets.flatten(), network.head.weight, network.head.bias
        losses = _exact(*given) if clips.sample is None else _sampled(*given, clips.sample)
        return losses.view(targets.shape)

    def _dropped(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.dropout, self.network.training)


def _exact(features: Tensor, targets: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows = max(1, _LOGITS_AT_ONCE // len(weight))
    pieces = zip(features.split(rows), targets.split(rows), strict=True)
    return torch.cat(
        [F.cross_entropy(F.linear(x, weight, bias), y, reduction="none") for x, y in pieces]
    )


def _sampled(
    features: Tensor, targets: Tensor, weight: Tensor, bias: Tensor, sample: Sample
) -> Tensor:
    """The loss of telling the target from the sample, given only the set of both.

    Each member's odds of being the target are its probability over its chance of being drawn. So
    the logits that minimise this loss are those that minimise the exact one.
    """
    bias = bias - sample.log_chances
    rows = F.embedding(torch.cat([sample.drawn, targets]), weight)
    drawn_rows, own_rows = rows.split([len(sample.drawn), len(targets)])
    others = F.linear(features, drawn_rows, bias[sample.drawn]).logsumexp(1)
    own = (features * own_rows).sum(1) + bias.gather(0, targets)
    return torch.where(torch.isin(targets, sample.drawn), others, others.logaddexp(own)) - own
