"""The config keys of `warm_start`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ...config import Memory
from ..text.attention import ATTENTIONS, AttentionConfig

_MECHANISMS = {
    name: replace(ATTENTIONS[name], unused=(*ATTENTIONS[name].unused, "control_gain"))
    for name in ("exact", "nystrom")
} | {"abc": ATTENTIONS["abc"]}
_SHAPE = frozenset({"width", "heads", "layers", "feedforward"})  # The pretrained model sets them.


@dataclass(kw_only=True)
class WarmStartConfig(AttentionConfig):
    """Warm start.

    Attributes:
        data: A text file, or a folder with files such as train.txt, valid.txt and test.txt.
        encoding: The files' text encoding, such as cp1251. By default Unicode or Windows-1252.
        pretrained: A DistilBERT, BERT or RoBERTa: its name on the Hugging Face hub, or its folder.
        train: The weights that learn: those of attention, or all.
        control_gain: Scales the random control of abc. At 1, every slot starts near the mean of
            all tokens. A large gain makes each pick a token, which the pretrained layers can use.
        unknown: Words that stand for lost ones. They are hidden from the model, and never scored.
        mask_share: The share of tokens that are asked for.
        validation_windows: The most windows to validate on, spread over that split.
        test_windows: The most windows to test on, spread over that split.
        window: Tokens of a training or test text, with the two that open and close it.
        steps: Updates.
        batch_size: Windows per update.
        learning_rate: Peak rate of AdamW.
        seed: Seeds the new weights and the batches. The masks of the test are always the same.
    """

    task = "warm_start"
    mechanisms = _MECHANISMS
    left_out = AttentionConfig.left_out | _SHAPE

    data: str | None = None
    encoding: str | None = None
    pretrained: str = "distilbert/distilbert-base-uncased"
    train: Literal["attention", "all"] = "attention"
    control_gain: float = 32.0
    unknown: list[str] = field(default_factory=lambda: ["<unk>"])
    mask_share: float = 0.15
    validation_windows: int = 12
    test_windows: int = 48

    window: int = 128
    steps: int = 80
    batch_size: int = 2
    learning_rate: float = 1e-4
    validate_every: int = 40
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_at_least(3, "window")
        self._require_at_least(1, "validation_windows", "test_windows")
        self._require("mask_share", 0 < self.mask_share < 1, "above 0 and below 1")
        self._require("control_gain", 0 < self.control_gain < math.inf, "above 0")
        self._require("pretrained", bool(self.pretrained), "a name or a folder")
        if (folder := Path(self.pretrained).expanduser()).is_dir():
            self.pretrained = str(folder.resolve())  # So that config.yaml works from anywhere.

    def settings(self) -> dict[str, Any]:
        """With the model's name, and not its path. The run's digest covers its weights."""
        return super().settings() | {"pretrained": Path(self.pretrained).name}

    def memory(self, spec: Mapping[str, Any]) -> Memory:
        shape = spec.get("shape", {})
        sizes = {key: shape[key] for key in _SHAPE if key in shape}
        return replace(self, **sizes)._memory(self.window)
