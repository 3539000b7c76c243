"""The torch form of the Compact Recurrent block: a loop over segments, parallel within each."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from co_nystrom.functional.capture import fixed, holds
from co_nystrom.functional.missing import Packing
from co_nystrom.functional.precision import SATURATION
from co_nystrom.functional.ring import blocks, span
from co_nystrom.modules.base import State
from co_nystrom.modules.cells import Cell, Scan
from co_nystrom.modules.layer import TransformerLayer
from co_nystrom.modules.recurrent.segments import Cut, slots_of
from co_nystrom.modules.segment_attention import SegmentAttention


class Block(Protocol):
    """What the two forms read of a `CoCompactRecurrentBlock`."""

    embed_dim: int
    segment_len: int
    memory: bool
    recurrent_position: bool
    position_rnn: Cell | None
    position_table: nn.Parameter | None
    memory_rnn: Cell | None
    norm: nn.LayerNorm

    def _layers(self) -> list[TransformerLayer[SegmentAttention]]: ...
    def _like(self) -> Tensor: ...
    def initial_state(self, num_streams: int) -> State: ...


class Parts(NamedTuple):
    """The state by name. An RNN that is switched off has zeros here, and nothing stored."""

    position: Tensor  # (B,): tokens so far, or patches
    memory: Tensor  # (B, C): the memory RNN's state, which is M at a segment's edge
    hidden: Tensor  # (B, C): the position RNN's state
    caches: Sequence[Tensor]  # (B, 2H, L + 1, d) for each layer

    @classmethod
    def of(cls, block: Block, state: State) -> "Parts":
        position, *rest = state
        memory, hidden = (
            rest.pop(0) if stored else rest[-1].new_zeros(position.shape[0], block.embed_dim)
            for stored in (block.memory, block.recurrent_position)
        )
        return cls(position, memory, hidden, rest)

    def state(self, block: Block) -> State:
        vectors = [self.memory] * block.memory + [self.hidden] * block.recurrent_position
        return (self.position, *vectors, *self.caches)


def token_steps(block: Block, x: Tensor, count: Tensor, state: State) -> tuple[Tensor, State]:
    """Answer `(B, T, C)` tokens, with each stream anywhere in a segment."""
    position, memory, hidden, caches = Parts.of(block, state)
    length, steps, caches = block.segment_len, x.shape[1], list(caches)
    place = position % length
    # Where looking is free, it saves the work on a last piece that no stream would reach.
    furthest = int(place.max()) if steps > 1 and x.is_cpu and holds(place >= 0) else length - 1
    cut = Cut(place, furthest, length, steps)

    (position_rnn, memory_rnn), answers = _scans(block), []
    for piece in cut.pieces(_saturate(block, x), count):
        if position_rnn is not None:
            hidden = torch.where(piece.opens(), memory, hidden)
            marks = position_rnn(piece.tokens, hidden)
            hidden = piece.last(hidden, marks)
        else:
            marks = _table(block)[span(piece.place, piece.tokens.shape[1]) % length]
        rows, slots = _rows(memory, piece.tokens, marks), slots_of(piece, length)
        for i, layer in enumerate(block._layers()):
            cache = [caches[i]]
            rows = layer.around(rows, partial(layer.self_attn, slots=slots, cache=cache))
            caches[i] = cache[0]
        answers.append(block.norm(rows[:, 1:]))
        if memory_rnn is not None:
            memory = piece.last(memory, memory_rnn(answers[-1], memory))
    return cut.join(answers), Parts(position + count, memory, hidden, caches).state(block)


def token_clip(block: Block, x: Tensor) -> Tensor:
    """Answer the `(B, T, C)` tokens of new streams, which need no caches."""
    (streams, steps, channels), x = x.shape, _saturate(block, x)
    length = min(block.segment_len, fixed(steps))
    # Segments that no memory joins go side by side.
    segments = x.split(length, 1) if block.memory else [blocks(x, length).flatten(0, 1)]
    memory = x.new_zeros(segments[0].shape[0], channels, dtype=block.initial_state(0)[-1].dtype)
    answers = [y for y, _ in _whole_segments(block, segments, memory, causal=True)]
    return torch.cat(answers, 1).view(streams, -1, channels)[:, :steps]


def frame_steps(block: Block, clip: Tensor, state: State) -> tuple[Tensor, State]:
    """Answer `(B, C, T, P)` frames. One that comes in mid-segment ends that segment first."""
    parts, x = Parts.of(block, state), clip.movedim(1, -1)
    fixed(x.shape[1])
    packing = Packing.of(x.flatten(2).isfinite().all(2))
    x = _saturate(block, packing.pack(x.flatten(2))).view(x.shape)
    memory, answers = parts.memory, []
    for t, (y, after) in enumerate(_whole_segments(block, x.unbind(1), memory, causal=False)):
        memory = torch.where(packing.count[:, None] > t, after, memory)
        answers.append(y)
    patches = packing.count * block.segment_len + -parts.position % block.segment_len
    position = torch.where(packing.count > 0, parts.position + patches, parts.position)
    output = packing.unpack(torch.stack(answers, 1), packing.real).movedim(-1, 1)
    return output, parts._replace(position=position, memory=memory).state(block)


def _whole_segments(
    block: Block, segments: Sequence[Tensor], memory: Tensor, causal: bool
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each segment's answers, and the memory after it."""
    position_rnn, memory_rnn = _scans(block)
    for x in segments:
        marks = _table(block)[: x.shape[1]] if position_rnn is None else position_rnn(x, memory)
        rows = _rows(memory, x, marks)
        for layer in block._layers():
            rows = layer.around(rows, partial(layer.self_attn, causal=causal))
        y = block.norm(rows[:, 1:])
        if memory_rnn is not None:
            memory = memory_rnn(y, memory)[:, -1]
        yield y, memory


def _scans(block: Block) -> list[Scan | None]:
    return [None if rnn is None else rnn.scan() for rnn in (block.position_rnn, block.memory_rnn)]


def _table(block: Block) -> Tensor:
    assert block.position_table is not None
    return block.position_table


def _saturate(block: Block, x: Tensor) -> Tensor:
    """Keep one huge token from overflowing in a norm or a gate, and so ruining the memory."""
    dtype = block._like().dtype
    limit = min(SATURATION, torch.finfo(dtype).max / 2)
    return x.to(dtype).clamp(-limit, limit)


def _rows(memory: Tensor, tokens: Tensor, marks: Tensor) -> Tensor:
    """What the layers read: the memory, and then the tokens with their positions."""
    return torch.cat([memory[:, None], tokens + marks], 1).to(tokens.dtype)
