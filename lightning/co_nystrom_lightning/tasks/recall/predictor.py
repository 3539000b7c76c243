"""A trained model on steps of your own.

It answers each question with `{"key": ..., "label": ..., "scores": {value: probability}}`.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

import continual as co
import numpy as np
import torch
from torch import nn

from ...errors import UsageError, unknown
from ..base import Answer, Exportable, Predictor, Report
from ..base.answers import labelled
from ..base.lines import answer_items
from .config import RecallConfig
from .network import build_network
from .streams import NO_KEY, encode

_EXAMPLE = '{"key": 0, "value": 1, "ask": 0}'


class RecallPredictor(Predictor):
    """Holds the value that came with each key, as far as its mechanism can."""

    def __init__(self, config: RecallConfig, spec: Mapping[str, Any]) -> None:
        self._config = config
        self._counts = {"key": config.load, "value": config.values, "ask": config.load}
        self._labels = [str(value) for value in range(config.values)]
        self.network = build_network(config)

    def step(self, row: Any) -> Answer:
        """Takes `{"key": k, "value": v, "ask": q}`, all counted from 0. Noise has no `key`.

        Raises:
            UsageError: A field is missing, unknown or out of range. The state is as it was.
        """
        if not isinstance(row, Mapping):
            raise UsageError(f"a step must be like {_EXAMPLE}, got {row!r:.80}")
        for name in row:
            if name not in self._counts:
                raise unknown("field", name, self._counts)
        key = NO_KEY if row.get("key") is None else self._number(row, "key")
        value, ask = self._number(row, "value"), self._number(row, "ask")
        token = encode(self._config, np.array([key]), np.array([value]), np.array([ask]))
        logits = self.network.forward_step(token)[0]
        return {"key": ask, **labelled(self._labels, logits.detach().numpy())}

    def _number(self, row: Mapping[str, Any], name: str) -> int:
        number, count = row.get(name), self._counts[name]
        is_whole = isinstance(number, Integral) and not isinstance(number, bool)
        if not (is_whole and number in range(count)):
            raise UsageError(
                f"{name} must be a whole number from 0 to {count - 1}, got {number!r:.80}"
            )
        return int(row[name])

    def follow(self, chunks: Iterable[bytes], report: Report) -> Iterator[Answer | None]:
        return answer_items(
            chunks, report, lambda line: self.step(_parse(line)), "step", keeper=self
        )

    def exportable(self) -> Exportable:
        graph = co.Sequential(self.network, co.Lambda(nn.Softmax(1), takes_time=False))
        metadata = {
            "input": {
                "meaning": "(streams, channels) in float32: one-hot vectors, end to end. "
                "In noise, the key's is all zeros",
                "vectors": [{"name": name, "size": size} for name, size in self._counts.items()],
            },
            "output": {"meaning": "(streams, values): each value's probability for the asked key"},
        }
        return Exportable(graph, torch.zeros(1, sum(self._counts.values())), metadata)


def _parse(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"a line must be JSON like {_EXAMPLE}") from error
