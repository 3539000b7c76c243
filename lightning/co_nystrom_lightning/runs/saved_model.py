"""The deployable model: `model.json`, and one safetensors file of weights per variant."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from safetensors.torch import save
from torch import nn

from ..config import RunConfig
from ..errors import UsageError, unknown
from ..storage import FORMAT_VERSION, atomic, read_json, write_json
from ..tasks import find_task
from ..tasks.base import Predictor
from ..tasks.base.weights import load_weights
from .folder import RunFolder


@dataclass(frozen=True)
class SavedModel:
    """A `model` folder."""

    path: Path

    @classmethod
    def find(cls, path: str | os.PathLike[str]) -> Self:
        """The model of a run folder, or the folder itself if it is a model's."""
        saved = cls(Path(path).expanduser())
        for run in RunFolder(saved.path), RunFolder(saved.path.parent):
            if saved.path in (run.path, run.model) and run.current != run:
                return cls(run.current.model)
        return saved if saved.description.exists() else cls(saved.path / "model")

    @property
    def description(self) -> Path:
        return self.path / "model.json"

    def weights(self, variant: str) -> Path:
        return self.path / f"{variant}.safetensors"

    def variants(self, config: RunConfig) -> list[str]:
        """Those that have finished training. The last is the one to deploy."""
        return [name for name in config.variants if self.weights(name).exists()]

    def save(
        self, variant: str, network: nn.Module, config: RunConfig, spec: Mapping[str, Any]
    ) -> None:
        record = {"format_version": FORMAT_VERSION, "config": config.settings(), "spec": spec}
        write_json(self.description, record)
        with warnings.catch_warnings():  # The host's containers call torch in an outdated way.
            warnings.filterwarnings("ignore", "Positional args are being deprecated")
            weights = nn.Module.state_dict(network)
        tensors = {name: value.cpu().contiguous().clone() for name, value in weights.items()}
        # The weights go last: their file marks the variant as finished.
        with atomic(self.weights(variant)) as scratch:
            scratch.write_bytes(save(tensors, {"format_version": str(FORMAT_VERSION)}))

    def load(self, variant: str | None = None) -> Predictor:
        """A predictor whose network is not frozen."""
        if not self.description.exists():
            raise UsageError(f"{self.description} is missing: `co-nystrom run` writes it")
        description = read_json(self.description)
        try:
            entry = find_task(description["config"]["task"], stored_in=self.description)
            config = entry.config.from_dict(description["config"])
            predictor = entry.predictor(config, description["spec"])
        except (KeyError, TypeError) as error:
            raise UsageError(f"{self.description} is damaged: {error!r}") from error

        variants = self.variants(config)
        if not variants:
            raise UsageError(f"{self.path} holds no weights: `co-nystrom run` finishes the run")
        if variant is not None and variant not in variants:
            raise unknown("variant", variant, variants)
        load_weights(predictor.network, self.weights(variant or variants[-1]))
        if read_json(self.description) != description:
            raise UsageError(f"{self.path} was replaced while it was being loaded: try again")
        predictor.network.eval()
        return predictor
