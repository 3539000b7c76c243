"""What `--model` chooses: the sequence module between a task's input and output layers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import nn

    from co_nystrom.modules.attention import StreamingAttention

FIXED = "fixed"
TRAINABLE = "trainable"


class ModelKeys(Protocol):
    """What a builder reads of a `RunConfig`."""

    window: int
    landmarks: int
    width: int
    heads: int
    layers: int
    feedforward: int
    dropout: float


@dataclass(frozen=True)
class Mechanism:
    """One choice of `--model`.

    Attributes:
        build: Makes a module from `(B, width, T)` to the same shape, from the config.
        variant: Names the trained model in `metrics.json` and in the run folder.
        has_landmarks: Whether `fix-landmarks` applies. It adds the variant `fixed`, and
            `trainable` with `--trainable-landmarks`.
        clip_windows: The fewest windows that a training clip needs. Evaluation warms up for at
            least as long, since a module with unbounded memory reports no field to go by.
        causal: Whether `forward` gives what the steps give, so that the two can be compared.
        kept: About how many numbers a layer's attention keeps of a token, for the backward pass.
        unused: The task's keys that have no effect on it.
    """

    build: Callable[[Any], nn.Module]
    variant: str
    has_landmarks: bool = False
    clip_windows: int = 1
    causal: bool = True
    kept: Callable[[Any], int] = lambda c: 16 * c.width
    unused: tuple[str, ...] = ()

    @property
    def variants(self) -> tuple[str, ...]:
        """All that a run can train. The last that it has is the one to deploy."""
        return (self.variant, FIXED, TRAINABLE) if self.has_landmarks else (self.variant,)


# The builders import torch themselves, so that the command line can list them without it.


def encoder(attention: StreamingAttention, config: ModelKeys) -> nn.Module:
    from co_nystrom import CoEncoder

    return CoEncoder(attention, config.layers, config.feedforward, dropout=config.dropout)


def _nystrom(config: ModelKeys) -> nn.Module:
    from co_nystrom import CoNystromAttention

    attention = CoNystromAttention(config.width, config.heads, config.window, config.landmarks)
    return encoder(attention, config)


def _window(config: ModelKeys) -> nn.Module:
    from co_nystrom import CoWindowAttention

    return encoder(CoWindowAttention(config.width, config.heads, config.window), config)


def _abc(config: ModelKeys) -> nn.Module:
    from co_nystrom import CoABC

    # Slots over the whole stream would average ever more rows than any training clip has.
    attention = CoABC(config.width, config.heads, config.landmarks, sequence_len=config.window)
    return encoder(attention, config)


def _ns(config: ModelKeys) -> nn.Module:
    from co_nystrom import NSAttention

    return encoder(NSAttention(config.width, config.heads, config.window), config)


def crt(config: ModelKeys, segment: int | None = None, **options: Any) -> nn.Module:
    from co_nystrom import CoCompactRecurrentBlock

    return CoCompactRecurrentBlock(
        config.width,
        config.heads,
        segment or config.window,
        num_layers=config.layers,
        dim_feedforward=config.feedforward,
        dropout=config.dropout,
        **options,
    )


def _none(config: ModelKeys) -> nn.Module:
    import continual as co

    from ..feed_forward import FeedForwardStack

    stack = FeedForwardStack(config.width, config.layers, config.feedforward, config.dropout)
    return co.Lambda(stack, forward_only_fn=stack.clip, forward_steps_only_fn=stack.clip)


MECHANISMS = {
    "nystrom": Mechanism(
        _nystrom,
        "continual",
        has_landmarks=True,
        kept=lambda c: 30 * c.width + 10 * c.heads * c.landmarks**2,
    ),
    "window": Mechanism(
        _window,
        "window",
        kept=lambda c: 18 * c.width + c.heads * c.window // 2,
        unused=("landmarks",),
    ),
    "abc": Mechanism(_abc, "abc", kept=lambda c: 18 * c.width + 30 * c.heads * c.landmarks),
    "ns": Mechanism(
        _ns, "ns", kept=lambda c: 50 * c.width + 3 * c.width**2 // c.heads, unused=("landmarks",)
    ),
    # Its memory learns only across segments.
    "crt": Mechanism(crt, "crt", clip_windows=4, unused=("landmarks",)),
    "none": Mechanism(_none, "none", kept=lambda c: 2 * c.width, unused=("landmarks", "heads")),
}
