"""Binds the segment and cell kernels to a Compact Recurrent block."""

from functools import cache, partial

import numpy as np

from co_nystrom.kernels import dense
from co_nystrom.kernels.plan import Plan, scratch
from co_nystrom.kernels.runner import Runner
from co_nystrom.modules.base import State
from co_nystrom.modules.layer import lower_norm
from co_nystrom.modules.native import Array, Kernel, linear, view, views
from co_nystrom.modules.recurrent import kernel as segments
from co_nystrom.modules.recurrent.functional import Block, Parts


def bind(block: Block, state: State) -> Kernel:
    streams, channels, layers = len(state[0]), block.embed_dim, block._layers()
    parts = Parts.of(block, state)
    positions, memory, hidden = views((parts.position, parts.memory, parts.hidden))
    caches = views(parts.caches)
    work = scratch(block.segment_len + 1)

    def step(plan: Plan, x: Array) -> Array:
        tokens, carried = plan.buffer(channels), (positions, memory, hidden)
        plan.work((() if block.memory else memory, () if block.recurrent_position else hidden))
        opening = plan.subplan(1, channels)
        stream = _open(opening, block, caches)
        routine = opening, opening.input, stream
        plan.work(work)
        plan.native(segments.open_segments, tokens, x, carried, block.segment_len, routine)
        if block.position_rnn is not None:
            plan.native(dense.add, tokens, block.position_rnn.lower(plan, tokens, hidden))
        elif block.position_table is not None:
            plan.native(segments.add_places, tokens, positions, view(block.position_table))
        for layer, own in zip(layers, caches, strict=True):
            attention, heads = layer.self_attn, plan.buffer(channels)
            normal = layer.lower_before(plan, tokens)
            qkv = linear(plan, normal, attention.in_proj_weight, attention.in_proj_bias)
            plan.native(segments.attend_segment, heads, x, qkv, positions, own, work)
            attended = linear(plan, heads, attention.out_proj.weight, attention.out_proj.bias)
            tokens = layer.lower_after(plan, tokens, attended)
        y = lower_norm(plan, tokens, block.norm)
        if block.memory_rnn is not None:
            block.memory_rnn.lower(plan, y, memory)
        plan.native(segments.count_tokens, positions, x)
        return y

    @cache
    def one_step() -> tuple[Runner, Array]:
        plan = Plan(streams, channels)
        answer = step(plan, plan.input)
        return Runner(plan), answer

    def lower(plan: Plan, x: Array) -> Array:
        if len(x) == streams:
            return step(plan, x)
        # A token's first layer may need the last layer of the token before, so they go in turn.
        out = plan.buffer(channels)
        clips = (rows.reshape(streams, -1, channels) for rows in (x, out))
        plan.python(partial(_in_turn, *one_step(), *clips))
        return out

    return Kernel(lower)


def _open(plan: Plan, block: Block, caches: tuple[Array, ...]) -> Array:
    """Plan to put one stream's memory in every cache. Gives the place that says which stream."""
    stream, layers = plan.work(np.zeros(1, np.int64)), block._layers()
    x = plan.input
    for layer, own in zip(layers, caches, strict=True):
        attention, heads = layer.self_attn, plan.buffer(block.embed_dim)
        normal = layer.lower_before(plan, x)
        qkv = linear(plan, normal, attention.in_proj_weight, attention.in_proj_bias)
        plan.native(segments.cache_memory, heads, qkv, stream, own)
        if own is not caches[-1]:
            attended = linear(plan, heads, attention.out_proj.weight, attention.out_proj.bias)
            x = layer.lower_after(plan, x, attended)
    return stream


def _in_turn(step: Runner, answer: Array, x: Array, out: Array) -> None:
    for t in range(x.shape[1]):
        step.plan.input[...] = x[:, t]
        step.run()
        out[:, t] = answer
