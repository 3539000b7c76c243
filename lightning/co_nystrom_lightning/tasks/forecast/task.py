"""Forecasting, as the pipeline sees it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import MeanAbsoluteError, MeanSquaredError, MetricCollection

from ...data.features import RowFeed
from ...storage import digest
from ...tables import read_table
from ..base import Batch, Episode, OnlineTask
from .baselines import persistence, seasonal_naive
from .config import ForecastConfig
from .network import build_network, centring, linear_forecast
from .plot import plot_forecasts
from .ridge import Fit, candidates, fit_lookback, ridge
from .series import Series

_WINDOWS_PER_CLIP = 4


class ForecastTask(OnlineTask):
    """Every row of a clip forecasts its own horizon, so one clip is many examples.

    The network's fixed layers are applied to the table once. Batches hold centred tokens, and what
    the linear forecast gets wrong, so that no clip has to begin with a whole lookback.
    """

    caption = "mse and mae are in the training split's standard deviations."

    def __init__(self, config: ForecastConfig) -> None:
        self.config = config
        self.series = series = Series.of(read_table(config.data_path, config.table_options), config)
        table = series.table
        self.data_digest = digest(config.data_path)
        names = [column.name for column in series.targets]
        self._spec: dict[str, Any] = {
            "table": RowFeed.describe(table, series.encoder),
            "targets": names,
            **({"levels": series.levels.to_list()} if series.levels else {}),
        }
        used = {column.name for column in series.encoder.columns}
        unused = [str(name) for name in table.frame if name not in used]
        sizes = " / ".join(f"{len(rows):,}" for rows in series.splits)
        shown = ", ".join(names) if len(names) <= 20 else f"{len(names):,} columns"
        self.notes = [
            *table.notes,
            *([f"Not used, as constant or free text: {', '.join(unused)}."] if unused else []),
            f"Forecasting {shown}, {config.horizon} steps ahead.",
            f"Training / validation / test: {sizes} rows.",
        ]
        self._tokens = torch.from_numpy(series.tokens)

    @cached_property
    def spec(self) -> dict[str, Any]:  # type: ignore[override]
        return self._spec | {"lookback": self._linear.lookback if self._linear else 0}

    @cached_property
    def _fits(self) -> list[Fit]:
        return candidates(self.series, self.config.window)

    @cached_property
    def _linear(self) -> Fit | None:
        """The network's linear forecast."""
        lookback = self.config.lookback
        if lookback == 0:
            return None
        fits = self._fits if lookback is None else fit_lookback(self.series, lookback)
        return min((fit for fit in fits if fit.shared is not None), key=lambda fit: fit.error)

    @cached_property
    def _prepared(self) -> tuple[Tensor, Tensor | None]:
        """Up to the test split: the encoder's tokens, and each row's linear forecast."""
        series, fit = self.series, self._linear
        tokens = self._tokens[None, :, : series.splits.validation.stop]
        if fit is None:
            return tokens[0], None
        with torch.random.fork_rng(devices=[]):  # New layers draw numbers, which a batch must not.
            centred = centring(series.encoder, fit.lookback)
            linear = linear_forecast(
                series.encoder, self._spec["targets"], series.horizon, fit.lookback
            )
        _set_filter(linear, fit)
        return centred(tokens)[0], linear(tokens)[0]

    def new_network(self) -> nn.Module:
        network = build_network(self.config, self.spec)
        learnt = self.trained_part(network)
        # A channel that is always 0 in training (the flag of a column without gaps) gets no
        # gradient. At zero, its weights add no noise when a live stream first raises it.
        silent = ~self._tokens[:, : self.series.splits.train.stop].any(dim=1)
        learnt.get_parameter("0.weight").data[:, silent] = 0
        if self._linear:  # Training starts from the linear forecast alone.
            _set_filter(network.get_submodule("linear"), self._linear)
            for parameter in learnt.get_submodule("2").parameters():
                nn.init.zeros_(parameter)
        return network

    def trained_part(self, network: nn.Module) -> nn.Module:
        return network.get_submodule("correction.learnt") if self._linear else network

    def training_batch(self, rng: np.random.Generator) -> Batch:
        train = self.series.splits.train
        length = min(_WINDOWS_PER_CLIP * self.config.window, len(train) // 2)
        length = max(length, self.config.shortest_clip)
        stop = len(train) - length
        first = min(self.spec["lookback"], stop - 1)  # Earlier rows lack part of their past.
        starts = rng.integers(first, stop, size=self.config.batch_size)
        return self._batch([range(start, start + length) for start in starts], train)

    def validation_batches(self, context: int) -> list[Batch]:
        split = self.series.splits.validation
        return [self._batch([self._with_context(self.series.origins(split), context)], split)]

    def loss(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        known = ~targets.isnan()
        return torch.where(known, outputs - targets, 0).square().sum(), known.sum()

    def metrics(self) -> dict[str, Any]:
        return {"mse": self.loss, "mae": _absolute_errors}

    def test_episodes(self, context: int) -> list[Episode]:
        origins = self.series.origins(self.series.splits.test)
        rows = self._with_context(origins, context)
        return [Episode(self._tokens[:, rows.start : rows.stop], origins.start - rows.start)]

    def score(self, answers: Sequence[Tensor]) -> dict[str, float]:
        scores = MetricCollection({"mse": MeanSquaredError(), "mae": MeanAbsoluteError()})
        scores.set_dtype(torch.float64)
        truths = self.series.truth(self.series.splits.test)
        for forecast, truth in zip(self._unflatten(answers), truths, strict=True):
            known = ~np.isnan(truth)
            scores.update(
                torch.from_numpy(forecast[known]).double(), torch.from_numpy(truth[known])
            )
        return {name: float(scores[name].compute()) for name in ("mse", "mae")}

    def baselines(self) -> dict[str, tuple[Sequence[Tensor], dict[str, float]]]:
        forecasts = {
            "persistence": (persistence(self.series), {}),
            "seasonal_naive": seasonal_naive(self.series),
            "linear": ridge(self.series, self._fits),
        }
        return {
            name: ([torch.from_numpy(forecast).flatten(0, 1)], settings)
            for name, (forecast, settings) in forecasts.items()
        }

    def plot(self, answers: Mapping[str, Sequence[Tensor]], deployed: str, folder: Path) -> Path:
        path = folder / "forecast.png"
        forecasts = {name: self._unflatten(answer) for name, answer in answers.items()}
        plot_forecasts(self.series, forecasts, deployed, path)
        return path

    def _batch(self, clips: Sequence[range], split: range) -> Batch:
        series, (tokens, linear) = self.series, self._prepared
        # Filled in place: on a wide table, this is the largest tensor of the run.
        future = np.empty((len(clips), len(series.targets), series.horizon, len(clips[0])), "f4")
        targets = torch.from_numpy(future).flatten(1, 2)
        for i, clip in enumerate(clips):
            future[i] = series.future(clip, split)
            if linear is not None:
                targets[i] -= linear[:, clip.start : clip.stop]
        return Batch(torch.stack([tokens[:, clip.start : clip.stop] for clip in clips]), targets)

    def _with_context(self, origins: range, context: int) -> range:
        # Starting on a multiple of the window cuts the landmarks' segments where a stream from
        # the table's first row cuts them, so the scores are those that a predictor earns.
        window = self.config.window
        return range(max(0, origins.start - context) // window * window, origins.stop)

    def _unflatten(self, answers: Sequence[Tensor]) -> np.ndarray:
        (answer,) = answers
        return answer.unflatten(0, (-1, self.config.horizon)).numpy()


def _set_filter(linear: nn.Module, fit: Fit) -> None:
    for name, values in zip(("1.weight", "1.bias"), fit.as_filter(), strict=True):
        linear.get_buffer(name).copy_(torch.tensor(values))


def _absolute_errors(outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    known = ~targets.isnan()
    return torch.where(known, outputs - targets, 0).abs().sum(), known.sum()
