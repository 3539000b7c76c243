"""What `load` and `stream` give for a task that keeps nothing from one input to the next."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from ...errors import UsageError
from .predictor import Answer, Exportable, Predictor, Report, Weights

_NO_STATE = "this model answers each input by itself, so it has no state to keep"


class OfflinePredictor(Predictor):
    """Answers a sentence, a document or a file's path at a time, with a plain torch network."""

    @abstractmethod
    def step(self, row: Any) -> Answer:
        """Answers one input. `stream` passes each line, as a string.

        Raises:
            UsageError: The input is unusable.
        """

    def follow(self, chunks: Iterable[bytes], report: Report) -> Iterator[Answer | None]:
        from .lines import answer_lines  # It brings pandas, which `--help` must not.

        return answer_lines(chunks, report, self.step)

    def freeze(self, weights: Weights = "float32") -> None:
        if weights != "float32":
            raise UsageError(f"{weights} weights are for models that stream, and this one does not")

    def reset(self) -> None:
        """There is nothing to forget."""

    def save_state(self, path: str | os.PathLike[str]) -> None:
        raise UsageError(_NO_STATE)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        raise UsageError(_NO_STATE)

    def exportable(self) -> Exportable:
        raise UsageError("export writes one step of a model that streams, and this one does not")
