"""The config keys of `text`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from ...config import Memory
from ...data.class_folders.layout import LabelSource
from ...errors import UsageError
from .attention import AttentionConfig
from .start import read_start

_FINE_TUNING = {"learning_rate": 3e-5, "dropout": 0.1}


@dataclass(kw_only=True)
class TextConfig(AttentionConfig):
    """Text.

    Attributes:
        data: Class folders of text files, a table, or a folder of train and test tables.
            Without it, ListOps is generated.
        encoding: The files' text encoding, such as cp1251. By default Unicode or Windows-1252.
        text: The table's columns of text, which are joined. By default a usual name decides.
        target: The table's column of labels. By default a usual name decides.
        labels: Where a file's class comes from: its folder, or the start of its name.
        tokens: Cut text into lower-case words and marks, at spaces alone, or into characters.
            ListOps is cut at spaces.
        vocabulary: The most tokens that get a number. The rarer ones share one.
        documents: ListOps expressions to generate, for all three splits.
        start_from: A run of warm_start, whose encoder is fine-tuned. It sets the model, its sizes
            and the tokens. The window is then by default its own, the learning rate 3e-5 and
            the dropout 0.1.
        window: The most tokens of a document. The rest is cut off.
        steps: Updates.
        batch_size: Documents per update.
        learning_rate: Peak rate of AdamW.
        seed: Seeds the weights and the batches. The splits and ListOps are always the same.
    """

    task = "text"
    needs_data = False

    data: str | None = None
    encoding: str | None = None
    text: list[str] = field(default_factory=list)
    target: str | None = None
    labels: LabelSource = "auto"
    tokens: Literal["words", "spaces", "characters"] = "words"
    vocabulary: int = 20_000
    documents: int = 10_000
    start_from: str | None = None

    window: int = 512
    width: int = 32
    heads: int = 2
    feedforward: int = 64
    steps: int = 1000
    batch_size: int = 16
    learning_rate: float = 5e-3
    validate_every: int = 250
    seed: int = 0

    def __new__(cls, **keys: Any) -> Self:
        """Some defaults follow from other keys, and a flag must win even if it equals ours."""
        config = super().__new__(cls)
        vars(config)["_given"] = set(keys)
        return config

    def __post_init__(self) -> None:
        if self.start_from is not None:
            self.start_from = str(Path(self.start_from).expanduser().resolve())
            # Training reports a missing run. A finished model has every key, and needs none.
            with suppress(UsageError):
                self._default_to(read_start(self.start_from).keys | _FINE_TUNING)
            self.refuse(["tokens", "vocabulary"], "--start-from, whose run has its own tokens")
            self._require_at_least(3, "window")
        elif self.data is None:
            self._default_to({"tokens": "spaces"})
        super().__post_init__()
        self._require_at_least(2, "vocabulary")
        self._require_at_least(3, "documents")

    def _default_to(self, keys: dict[str, Any]) -> None:
        for key in keys.keys() - vars(self)["_given"]:
            setattr(self, key, keys[key])

    def check_source(self, source: Literal["ListOps", "a table", "class folders"]) -> None:
        """Refuses the keys that belong to another kind of data."""
        own = {"ListOps": ["documents"], "a table": ["text", "target"], "class folders": ["labels"]}
        for keys in (keys for name, keys in own.items() if name != source):
            self.refuse(keys, source)
        if source == "ListOps":
            self.refuse(["encoding"], source)
            self._require("window", self.window >= 16, "at least 16 for ListOps")

    @property
    def out_path(self) -> Path:
        path = super().out_path
        if self.start_from is not None and Path(self.start_from).is_relative_to(path.resolve()):
            raise UsageError(f"{path} holds the run of --start-from: choose another --out")
        return path

    def settings(self) -> dict[str, Any]:
        """With the earlier run's name, and not its path."""
        return super().settings() | {"start_from": self.start_from and Path(self.start_from).name}

    def memory(self, spec: Mapping[str, Any]) -> Memory:
        return self._memory(min(self.window, 64))  # Documents may be far shorter than the window.
