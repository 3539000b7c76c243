"""The audio network, and how its steps add up to a clip's label."""

import continual as co
import torch.nn.functional as F
from torch import Tensor, nn

from co_nystrom import CoCausalConv

from ...errors import UsageError
from .config import AudioConfig
from .front_end import LogMel


def build_front_end(config: AudioConfig, rate: int) -> LogMel:
    frame, hop = (round(ms * rate / 1000) for ms in (config.frame_ms, config.hop_ms))
    if hop < 1:
        raise UsageError(f"--hop-ms {config.hop_ms:g} is less than one sample at {rate} Hz")
    if frame < 4:
        raise UsageError(f"--frame-ms {config.frame_ms:g} is under four samples at {rate} Hz")
    return LogMel(rate, frame, hop, config.mels, config.frames_per_step)


def build_network(config: AudioConfig, front_end: LogMel, classes: int) -> nn.Module:
    """Blocks of samples `(B, block, T)` to logits `(B, classes, T)`."""
    norm = nn.LayerNorm(config.width)

    def on_clips(x: Tensor) -> Tensor:
        return norm(x.mT).mT

    return co.Sequential(
        front_end,
        CoCausalConv(front_end.stack * front_end.mels, config.width, config.kernel_size),
        co.Lambda(nn.GELU(), takes_time=True),
        config.mechanism.build(config),
        co.Lambda(norm, forward_only_fn=on_clips, forward_steps_only_fn=on_clips),
        CoCausalConv(config.width, classes, 1),  # A linear layer with a kernel.
    )


def whole_clip(config: AudioConfig, blocks: Tensor) -> Tensor:
    """`blocks`, after any silence that it takes for the last of them to get an answer."""
    missing = 0 if config.mechanism.causal else config.window - blocks.shape[-1]
    return F.pad(blocks, (missing, 0)) if missing > 0 else blocks


def clip_logits(steps: Tensor) -> Tensor:
    """The mean of a clip's logits `(classes, T)`, over the steps that have any."""
    return steps.nanmean(1)
