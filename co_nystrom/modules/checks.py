"""What a streaming module refuses, with errors that say what was expected and what came."""

from collections.abc import Sequence

import torch
from torch import Tensor


def check_input(name: str, input: Tensor, rank: int, channels: int, like: Tensor) -> None:
    """A step has rank 2 and a clip rank 3. `like` has the module's dtype and device."""
    if not isinstance(input, Tensor):
        raise TypeError(f"{name} expected a tensor, but got {type(input).__name__}.")
    if input.ndim != rank or input.shape[1] != channels or input.shape[0] == 0:
        shape = f"(streams, {channels}{', steps' if rank == 3 else ''})"
        raise ValueError(f"{name} expected shape {shape}, but got {tuple(input.shape)}.")
    if input.device != like.device:
        raise ValueError(f"{name} expected input on {like.device}, but got {input.device}.")
    if input.dtype != like.dtype and not autocast_takes(input, like):
        raise TypeError(f"{name} expected dtype {like.dtype}, but got {input.dtype}.")


def check_state(state: Sequence[Tensor], clean: Sequence[Tensor]) -> None:
    """`state` must be like `clean`, but for its number of streams and its precision."""
    if not isinstance(state, tuple | list) or not all(isinstance(t, Tensor) for t in state):
        raise TypeError(f"Expected the state as a tuple of tensors, but got {state!r:.80}.")
    streams = state[0].shape[:1] if state else ()
    wanted = [(*streams, *like.shape[1:]) for like in clean]
    came = [tuple(tensor.shape) for tensor in state]
    if came != wanted or not streams:
        raise ValueError(f"Expected state tensors of shapes {wanted}, but got {came}.")
    for tensor, like in zip(state, clean, strict=True):
        if tensor.is_floating_point() != like.is_floating_point():
            raise TypeError(f"Expected a state tensor of {like.dtype}, but got {tensor.dtype}.")


def check_values(state: Sequence[Tensor]) -> None:
    if not all(tensor.isfinite().all() for tensor in state) or (state[0] < 0).any():
        raise ValueError("Expected a finite state with no negative position.")


def check_streams(input: Tensor, state: Sequence[Tensor]) -> None:
    if input.shape[0] != state[0].shape[0]:
        raise ValueError(
            f"Expected {state[0].shape[0]} streams, as in the state, but got {input.shape[0]}. "
            "Call `clean_state()` to start new streams."
        )


def autocast_takes(input: Tensor, weight: Tensor) -> bool:
    device = input.device.type
    return (
        torch.amp.is_autocast_available(device)
        and torch.is_autocast_enabled(device)
        and {input.dtype, weight.dtype} <= {torch.float32, torch.get_autocast_dtype(device)}
    )
