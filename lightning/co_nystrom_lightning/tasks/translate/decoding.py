"""Decoding, one token at a time."""

from collections.abc import Callable, Sequence
from itertools import takewhile

import torch
from torch import Tensor

from co_nystrom.nn import ABCAttention

from .batches import padded
from .config import MOST_TOKENS
from .memories import Cache, Memory, Slots
from .network import Translator
from .subwords import END

_SOURCE_TOKENS_PER_BATCH = 2048


def longest_translation(source: Sequence[int]) -> int:
    """In subwords. It stops a decoder that goes round in a circle."""
    return min(2 * len(source) + 10, MOST_TOKENS)


class Decoder:
    """Steps a trained network's decoder. It follows one batch at a time.

    Args:
        network: In `eval()` mode, and with its final weights.
        kind: What each layer keeps. By default slots for ABC, and else a cache.
    """

    def __init__(self, network: Translator, kind: type[Memory] | None = None) -> None:
        self.network = network
        usual = Slots if isinstance(network.decoder[0].self_attn, ABCAttention) else Cache
        self.memories = [(kind or usual)(layer) for layer in network.decoder]

    def open(self, encoded: Tensor, padding: Tensor, length: int) -> Callable[[Tensor], Tensor]:
        """A function from each sentence's next input, `(B,)`, to its logits, for `length` calls."""
        network, position = self.network, 0
        mask = padding if padding.any() else None
        steps = [memory.open(encoded, mask, length) for memory in self.memories]
        layers = list(zip(network.decoder, steps, strict=True))

        def step(tokens: Tensor) -> Tensor:
            nonlocal position
            x = network.embed(network.target_embedding, tokens[:, None], position)[:, 0]
            position += 1
            for layer, (causal, cross) in layers:
                x = x + causal(layer.norm1(x))
                x = x + cross(layer.norm2(x))
                x = x + layer.linear2(layer.activation(layer.linear1(layer.norm3(x))))
            return network.logits(x)

        return step

    def translate(self, sources: Sequence[Sequence[int]]) -> list[list[int]]:
        """The likeliest token at each step, up to `END`, in the order of the sources."""
        waiting = sorted(range(len(sources)), key=lambda i: -len(sources[i]))
        done: dict[int, list[int]] = {}
        while waiting:
            count = max(1, _SOURCE_TOKENS_PER_BATCH // len(sources[waiting[0]]))
            batch, waiting = waiting[:count], waiting[count:]
            done.update(zip(batch, self._greedy([sources[i] for i in batch]), strict=True))
        return [done[i] for i in range(len(sources))]

    @torch.inference_mode()
    def _greedy(self, sources: Sequence[Sequence[int]]) -> list[list[int]]:
        # Each sentence has a limit of its own, so that its batch makes no difference to it.
        limits = [longest_translation(source) for source in sources]
        step = self.open(*self.network.encode(padded(sources)), max(limits))
        said = [torch.full((len(sources),), END)]
        ended = torch.zeros(len(sources), dtype=torch.bool)
        while len(said) <= max(limits) and not ended.all():
            said.append(step(said[-1]).argmax(1))
            ended |= said[-1] == END
        rows = zip(torch.stack(said[1:], 1).tolist(), limits, strict=True)
        return [list(takewhile(lambda token: token != END, row[:limit])) for row, limit in rows]
