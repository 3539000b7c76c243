"""Streams cut into segments of L tokens, each stream at its own place in one.

Attention sees rows: row 0 is the memory, and the tokens follow. A cache has L + 1 slots: the
memory's, and then one for each place in the segment.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from co_nystrom.functional.ring import span, take
from co_nystrom.modules.segment_attention import Slots


class Piece(NamedTuple):
    """The tokens that a call brings to one segment of each stream."""

    tokens: Tensor  # (B, W, C)
    place: Tensor  # (B,): how many tokens the segment already has
    taken: Tensor  # (B,): how many of `tokens` belong to it. The rest is finite padding.

    def opens(self) -> Tensor:
        """Which streams begin a segment here: `(B, 1)`."""
        return ((self.place == 0) & (self.taken > 0))[:, None]

    def last(self, before: Tensor, states: Tensor) -> Tensor:
        """A cell's state after each stream's own tokens, from its `(B, W, C)` states."""
        index = self.taken[:, None, None].expand(-1, 1, before.shape[1])
        return torch.cat([before[:, None], states], 1).gather(1, index)[:, 0]


class Cut(NamedTuple):
    """Cuts a call's `(B, T, C)` tokens at each stream's segment edges, and joins the answers."""

    place: Tensor  # (B,): where each stream is in its segment
    furthest: int  # a bound on `place`. A loose one costs a piece that is all padding.
    length: int  # L
    steps: int  # T

    @property
    def _width(self) -> int:
        return min(self.length, self.steps)

    @property
    def _later(self) -> int:
        """The most tokens that a stream has beyond its first edge."""
        return self.steps + self.furthest - self.length

    @property
    def _in_order(self) -> bool:
        return self.furthest == 0 or self._later <= 0

    def pieces(self, x: Tensor, count: Tensor) -> list[Piece]:
        room = self.length - self.place
        if not self._in_order:
            first = span(torch.zeros_like(room), self._width)
            index = torch.cat([first, span(room, self._later)], 1).clamp(max=self.steps - 1)
            x = take(x[:, None], index)[:, 0]
        pieces, place = [], self.place
        for tokens in x.split(self._width, 1):
            taken = torch.minimum(count, self.length - place)
            pieces.append(Piece(tokens, place, taken))
            count, place = count - taken, torch.zeros_like(place)
        return pieces

    def join(self, answers: list[Tensor]) -> Tensor:
        y = torch.cat(answers, 1)
        if self._in_order:
            return y
        step, room = torch.arange(self.steps, device=y.device), (self.length - self.place)[:, None]
        return take(y[:, None], torch.where(step < room, step, step - room + self._width))[:, 0]


def slots_of(piece: Piece, length: int) -> Slots:
    width, device = piece.tokens.shape[1], piece.tokens.device
    row = span(-piece.place, length + 1)
    written = ((row > 0) & (row <= piece.taken[:, None])) | ((row == 0) & piece.opens())
    visible = row[:, None, None] <= torch.arange(width + 1, device=device)[:, None]
    return Slots(row.clamp(0, width), written[:, None, :, None], visible)
