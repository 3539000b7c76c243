"""ABC's decoding against a key/value cache, in one race."""

from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ...reports.measure import race
from .config import TranslateConfig
from .decoding import Decoder
from .memories import Cache, KernelCache
from .models import MODELS
from .network import Translator
from .subwords import END

_BATCH_SIZES = (1, 16)


class Timing(NamedTuple):
    """Microseconds per step, for `batch` sentences whose two sides have `length` tokens."""

    length: int
    batch: int
    abc: float
    cache: float
    kernel_cache: float

    @property
    def speedup(self) -> float:
        """Over the faster cache."""
        return min(self.cache, self.kernel_cache) / self.abc


@torch.inference_mode()
def time_decoding(network: Translator, config: TranslateConfig) -> list[Timing]:
    """Times all that follows the encoder, which is the same for both.

    The caches belong to a twin with exact attention on the same weights. What it says is of no
    use, but every entrant takes the same number of steps.
    """
    twin = deepcopy(network)
    twin.decoder = MODELS["exact"].build(config).eval()
    twin.load_state_dict(network.state_dict(), strict=False)
    decoders = {
        "abc": Decoder(network),
        "cache": Decoder(twin, Cache),
        "kernel_cache": Decoder(twin, KernelCache),
    }
    timings = []
    for batch in _BATCH_SIZES:
        for length in sorted(set(config.timed_lengths)):
            encoded = torch.randn(batch, length, config.width)
            calls = {name: partial(_decode, one, encoded) for name, one in decoders.items()}
            times = race(calls, quick=True)
            timings.append(Timing(length, batch, **{k: us / length for k, us in times.items()}))
    return timings


def _decode(decoder: Decoder, encoded: Tensor) -> None:
    batch, length, _ = encoded.shape
    step = decoder.open(encoded, torch.zeros(batch, length, dtype=torch.bool), length)
    tokens = torch.full((batch,), END)
    for _ in range(length):
        tokens = step(tokens).argmax(1)
