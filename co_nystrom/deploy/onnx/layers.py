"""The pure step of each kind of stateful layer."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor

from co_nystrom.deploy.onnx import attention, host
from co_nystrom.deploy.onnx.host import Answer
from co_nystrom.deploy.state.layers import Layer, StreamingLayer
from co_nystrom.deploy.state.walk import standing_in
from co_nystrom.modules.base import State
from co_nystrom.modules.nystrom import CoNystromAttention


def step(layer: Layer, x: Tensor, state: State | None, started: Tensor | None) -> Answer:
    """Advance a layer from `state`, or from a clean one if that is `None` or `started` is 0."""
    if isinstance(layer, StreamingLayer):
        return _streaming(layer, x, state)
    if not layer.known:
        return _foreign(layer, x, state, started)
    rule = host.rule_for(layer.module)
    if rule is None:
        raise ValueError(
            "Its step branches on its state. For the host's attention, `co_nystrom.convert` "
            "gives a model that can be exported."
        )
    return rule(layer.module, x, partial(_resumed, state, started))


def _resumed(state: State | None, started: Tensor | None, clean: State) -> State:
    if state is None or started is None:
        return state or clean
    going = started != 0
    return tuple(torch.where(going, old, new) for old, new in zip(state, clean, strict=True))


def _streaming(layer: Layer, x: Tensor, state: State | None) -> Answer:
    module = layer.module
    for part in module.modules():
        exact = isinstance(part, CoNystromAttention) and part.pinv_iterations is None
        if exact and part.key_landmarks is None:
            raise ValueError(
                "ONNX has no exact pseudo-inverse: fix the landmarks, or set `pinv_iterations`."
            )
    if state is None and any(tensor.any() for tensor in module.initial_state(1)):
        raise ValueError("Its `initial_state` is not all zeros, as a graph's clean state must be.")
    with ExitStack() as stack:
        for part in module.modules():
            if methods := attention.shortcuts(part):
                stack.enter_context(standing_in(part, methods))
        y, after = module._forward_step(x, state)
    return y, (after[0].amax(0) > module.delay if module.delay else None), after


def _foreign(layer: Layer, x: Tensor, state: State | None, started: Tensor | None) -> Answer:
    """A user's own module does not say how it starts, so take its first step and a later one."""
    y, after = layer.module._forward_step(x, None)
    if state is not None and y is not None:
        later, rest = layer.module._forward_step(x, tuple(tensor.clone() for tensor in state))
        y, *after = _resumed((later, *rest), started, (y, *after))
    if y is None:
        raise ValueError("It gives None by a rule of its own, which cannot be traced.")
    return y, None, tuple(after or ())
