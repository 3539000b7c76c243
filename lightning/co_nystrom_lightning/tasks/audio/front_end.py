"""A log-mel spectrogram that streams."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from co_nystrom import StreamingModule
from co_nystrom.extension import Array, Kernel, Plan, view, views
from co_nystrom.functional.ring import span
from co_nystrom.modules.base import State

from .mel_kernel import fft_tables, log_mel_steps

_QUIETEST = -28.0  # 120 dB under full scale
_RANGE = 18.4  # 80 dB
_LOUDEST_SAMPLE = 1e12


class LogMel(StreamingModule):
    """Blocks of `stack · hop` samples to `stack` log-mel frames, oldest first.

    A frame ends at a multiple of `hop`, and silence precedes the stream. For each mel band:

        (max(ln(filter · |FFT(hann · frame)|²), floor) − mean) / scale

    Args:
        rate: Samples per second.
        frame: Samples in a frame, which is padded to a power of two.
        hop: Samples from one frame to the next, at most `frame`.
        mels: Triangular filters, evenly spaced on HTK's mel scale from 20 Hz to rate / 2.
        stack: Frames in a step.

    Attributes:
        block: Samples in a step.

    Examples:
        >>> LogMel(8000, frame=200, hop=80, mels=20, stack=2)(torch.randn(1, 160, 5)).shape
        torch.Size([1, 40, 5])
    """

    taper: Tensor
    filters: Tensor
    floor: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, rate: int, frame: int, hop: int, mels: int, stack: int = 1) -> None:
        super().__init__(stack * hop)
        self.rate, self.frame, self.hop, self.mels, self.stack = rate, frame, hop, mels, stack
        self.block, self._size = stack * hop, 1 << (frame - 1).bit_length()
        taper = torch.hann_window(frame)
        self.register_buffer("taper", taper / taper.sum(), persistent=False)
        self.register_buffer("filters", _filters(rate, self._size, mels), persistent=False)
        self.register_buffer("floor", torch.tensor([_QUIETEST]))
        self.register_buffer("mean", torch.zeros(mels))
        self.register_buffer("scale", torch.ones(mels))

    @property
    def receptive_field(self) -> int:
        return 1 + -(-(self.frame - self.hop) // self.block)

    def blocks(self, samples: Tensor) -> Tensor:
        """A whole recording as a clip `(1, block, T)`. Silence fills up its last block."""
        padded = torch.nn.functional.pad(samples, (0, -len(samples) % self.block))
        return padded.view(1, -1, self.block).mT

    def calibrate(self, recordings: Sequence[Tensor]) -> None:
        """Standardises the bands of these recordings, with a floor that keeps silence near them."""
        self.floor.fill_(_QUIETEST)
        self.mean.zero_()
        self.scale.fill_(1)
        levels = self(torch.cat([self.blocks(samples) for samples in recordings], 2))
        levels = levels.mT.reshape(-1, self.mels)
        quiet, loud = np.quantile(levels.numpy(), [0.02, 0.999])
        levels = levels.maximum(self.floor.fill_(max(quiet, loud - _RANGE)))
        self.mean.copy_(levels.mean(0))
        self.scale.copy_(levels.std(0, correction=0).clamp(min=1))  # A band may be all floor.

    def _state_shapes(self) -> list[tuple[int, ...]]:
        return [(self.frame - self.hop + self.block,)]  # all that the latest step read

    def _advance(self, x: Tensor, count: Tensor, state: State) -> tuple[Tensor, State]:
        position, recent = state
        samples = torch.cat([recent, x.flatten(1).to(recent.dtype)], 1)
        frames = samples[:, self.block :].unfold(1, self.frame, self.hop)
        tapered = frames.clamp(-_LOUDEST_SAMPLE, _LOUDEST_SAMPLE) * self.taper
        spectrum = torch.view_as_real(torch.fft.rfft(tapered, self._size))
        power = spectrum[..., 0].square() + spectrum[..., 1].square()
        level = (power @ self.filters.T.to(power.dtype)).log().maximum(self.floor)
        y = ((level - self.mean) / self.scale).reshape(x.shape[0], x.shape[1], -1)
        kept = samples.gather(1, span(count * self.block, recent.shape[1]))
        return y.to(x.dtype), (position + count, kept)

    def _kernel(self, state: State) -> Kernel:
        arrays, filters = views(state), view(self.filters)
        bands = np.array([row.nonzero()[0][[0, -1]] for row in filters]) + np.array([0, 1])
        weights = (view(self.taper), filters, bands, *views((self.floor, self.mean, self.scale)))

        def lower(plan: Plan, x: Array) -> Array:
            out = plan.buffer(self.stack * self.mels)
            tables = fft_tables(self._size)
            plan.work(tables[3:])
            plan.native(log_mel_steps, out, x, arrays, weights, tables, self.hop)
            return out

        return Kernel(lower)

    def extra_repr(self) -> str:
        sizes = f"frame={self.frame}, hop={self.hop}, mels={self.mels}, stack={self.stack}"
        return f"{self.rate}, {sizes}"


def _filters(rate: int, size: int, mels: int) -> Tensor:
    """`(mels, size / 2 + 1)`. Each side is at least one bin wide, so that no filter is empty."""
    lowest, highest = np.log1p(np.array([20, rate / 2]) / 700)
    edges = 700 * np.expm1(np.linspace(lowest, highest, mels + 2))[:, None] * size / rate
    centres, sides = edges[1:-1], np.maximum(np.diff(edges, axis=0), 1)
    offsets = np.arange(size // 2 + 1) - centres
    heights = 1 - np.maximum(-offsets / sides[:-1], offsets / sides[1:])
    return torch.from_numpy(heights.clip(0)).float()
