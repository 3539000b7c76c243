"""Recurrent cells over many steps: `(B, T, C)` tokens and a `(B, C)` state give T states.

Autograd spends more on recording a cell's small operations than on running them. So the loop
over steps has a backward of its own, which recomputes the gates of all steps at once. That leaves
just the state's gradient to go step by step, and it is linear.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from co_nystrom.functional.capture import fixed, is_transformed

# modReLU saturates here. An orthogonal U keeps a norm, but the gates and a positive bias can
# raise it at every step. Half precision still holds this number. The kernel does the same.
CEILING = 1e4


def gru(x: Tensor, hidden: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """Torch's GRU in plain operations, on `nn.GRUCell`'s weights in its order."""
    weight_ih, weight_hh, bias_ih, bias_hh = weights
    width = hidden.shape[1]
    projected = F.linear(x.transpose(0, 1), weight_ih, bias_ih).split([2 * width, width], 2)
    return _run(_GRU, *projected, hidden, weight_hh, bias_hh)


def fused_gru(x: Tensor, hidden: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """`gru` in one call of torch's own."""
    if is_transformed():
        return gru(x, hidden, weights)
    # cuDNN wants the weights side by side, and warns if they are not.
    pieces = torch.cat([w.flatten() for w in weights]).split([w.numel() for w in weights])
    states, _ = torch.gru(
        x,
        hidden[None].contiguous(),
        [piece.view_as(w) for piece, w in zip(pieces, weights, strict=True)],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=torch.is_grad_enabled(),
        bidirectional=False,
        batch_first=True,
    )
    return states


def cayley(skew: Tensor, signs: Tensor) -> Tensor:
    """(I + A)⁻¹(I − A)·D, where A is the skew-symmetric part of `skew`."""
    a = (skew - skew.mT) / 2
    eye = torch.eye(len(a), dtype=a.dtype, device=a.device)
    # I + A is never singular, and `solve` would wait for the device to say so.
    return torch.linalg.solve_ex(eye + a, eye - a)[0] * signs


def ncgru(x: Tensor, hidden: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """The orthogonal GRU. `weights` are `weight_ih`, `weight_hh`, the gates' bias, U and b."""
    weight_ih, weight_hh, bias, orthogonal, shift = weights
    width = hidden.shape[1]
    gates, drives = F.linear(x.transpose(0, 1), weight_ih).split([2 * width, width], 2)
    return _run(_NCGRU, gates + bias, drives, hidden, weight_hh, orthogonal, shift)


def _run(loop: type["_Loop"], *inputs: Tensor) -> Tensor:
    own_backward = fixed(inputs[0].shape[0]) > 1 and torch.is_grad_enabled()
    run = loop.apply if own_backward and not is_transformed() else loop.forward
    return run(*inputs).transpose(0, 1)


class _Loop(torch.autograd.Function):
    """From the tokens' share of the gates and of the candidate, time first, to the states."""

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ctx.save_for_backward(output, *inputs)


def _gru_step(
    gates: Tensor, drive: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor
) -> tuple[Tensor, ...]:
    width = hidden.shape[-1]
    feedback, recalled = F.linear(hidden, weight, bias).split_with_sizes([2 * width, width], -1)
    reset, update = (gates + feedback).sigmoid().chunk(2, -1)
    return torch.addcmul(drive, reset, recalled).tanh(), update, reset, recalled


class _GRU(_Loop):
    @staticmethod
    def forward(
        gates: Tensor, drives: Tensor, hidden: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        states = []
        for gate, drive in zip(gates.unbind(), drives.unbind(), strict=True):
            candidate, update, *_ = _gru_step(gate, drive, hidden, weight, bias)
            hidden = torch.lerp(candidate, hidden, update)
            states.append(hidden)
        return torch.stack(states)

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, ...]:
        states, gates, drives, first, weight, bias = ctx.saved_tensors
        before = torch.cat([first[None], states[:-1]])
        candidate, update, reset, recalled = _gru_step(gates, drives, before, weight, bias)
        # How each step's state moves with its drive, and with the three parts of its feedback.
        by_drive = (1 - update) * (1 - candidate * candidate)
        by_recalled = by_drive * reset
        by_reset = by_recalled * recalled * (1 - reset)
        by_update = (before - candidate) * update * (1 - update)
        slopes = torch.stack([by_reset, by_update, by_recalled], 2)

        carried, totals = torch.zeros_like(first), []
        for grad, slope, kept in _backwards(grads, slopes, update):
            total = carried + grad
            d_step = (slope * total.unsqueeze(1)).reshape(-1, weight.shape[0])
            carried = torch.addmm(total * kept, d_step, weight)
            totals.append(total)
        d_states = torch.stack(totals[::-1])
        d_feedback = (slopes * d_states.unsqueeze(2)).reshape(*grads.shape[:2], -1)
        d_gates, d_weight = d_feedback[:, :, : gates.shape[2]], _outer(d_feedback, before)
        return d_gates, d_states * by_drive, carried, d_weight, d_feedback.sum((0, 1))


def _ncgru_step(
    gates: Tensor, drive: Tensor, hidden: Tensor, weight: Tensor, orthogonal: Tensor, shift: Tensor
) -> tuple[Tensor, ...]:
    reset, update = (gates + F.linear(hidden, weight)).sigmoid().chunk(2, -1)
    z = drive + F.linear(reset * hidden, orthogonal)
    sign = z.sign()
    return sign * torch.addcmul(shift, sign, z).clamp(0.0, CEILING), update, reset


class _NCGRU(_Loop):
    @staticmethod
    def forward(
        gates: Tensor, drives: Tensor, hidden: Tensor, weight: Tensor, u: Tensor, shift: Tensor
    ) -> Tensor:
        states = []
        for gate, drive in zip(gates.unbind(), drives.unbind(), strict=True):
            candidate, update, _ = _ncgru_step(gate, drive, hidden, weight, u, shift)
            hidden = torch.lerp(candidate, hidden, update)
            states.append(hidden)
        return torch.stack(states)

    @staticmethod
    def backward(ctx: Any, grads: Tensor) -> tuple[Tensor, ...]:
        states, gates, drives, first, weight, u, shift = ctx.saved_tensors
        before = torch.cat([first[None], states[:-1]])
        candidate, update, reset = _ncgru_step(gates, drives, before, weight, u, shift)
        sign, recalled = candidate.sign(), reset * before
        by_drive = (1 - update) * sign.abs() * (candidate.abs() < CEILING)
        by_reset, by_update = recalled * (1 - reset), (before - candidate) * update * (1 - update)

        carried, steps = torch.zeros_like(first), []
        factors = grads, by_drive, by_reset, by_update, reset, update
        for grad, to_drive, to_reset, to_update, passed, kept in _backwards(*factors):
            total = carried + grad
            d_drive = total * to_drive
            d_recalled = d_drive @ u
            d_gate = torch.cat([d_recalled * to_reset, total * to_update], 1)
            carried = torch.addmm(torch.addcmul(total * kept, d_recalled, passed), d_gate, weight)
            steps.append((d_gate, d_drive))
        d_gates, d_drives = (torch.stack(each) for each in zip(*steps[::-1], strict=True))
        d_weights = _outer(d_gates, before), _outer(d_drives, recalled)
        return d_gates, d_drives, carried, *d_weights, (d_drives * sign).sum((0, 1))


def _backwards(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    """Each step's slices, from the last step to the first."""
    return list(zip(*(x.unbind() for x in tensors), strict=True))[::-1]


def _outer(d_output: Tensor, x: Tensor) -> Tensor:
    """A weight's gradient, over all steps and streams."""
    return d_output.reshape(-1, d_output.shape[2]).t() @ x.flatten(0, 1)
