"""The config keys of `forecast`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any

from ...config import Memory, RunConfig
from ...tables import TableOptions


@dataclass(kw_only=True)
class ForecastConfig(TableOptions, RunConfig):
    """Forecasting.

    Attributes:
        target: The columns to forecast. By default, every numeric column that varies.
        horizon: Steps ahead that each forecast covers.
        split: Training, validation and test, in time order: three shares, or three row counts.
        kernel_size: Rows that the input convolution makes a token of.
        lookback: Rows that the network's linear forecast reads, and over which the encoder's input
            is centred. By default the validation split chooses. 0 leaves out both.
        screen: Learn each column's range from the training split, and take a reading that lies far
            outside it, such as 9999, for missing.
    """

    task = "forecast"
    earlier = MappingProxyType({"lookback": 0, "screen": False, "one_series": True})

    target: list[str] = field(default_factory=list)
    horizon: int = 24
    split: list[float] = field(default_factory=lambda: [0.7, 0.1, 0.2])
    kernel_size: int = 8
    lookback: int | None = None
    screen: bool = True

    def __post_init__(self) -> None:
        RunConfig.__post_init__(self)
        self.check()
        self._require_at_least(1, "horizon", "kernel_size")
        if self.lookback is not None:
            self._require_at_least(0, "lookback")

    @property
    def table_options(self) -> TableOptions:
        return TableOptions(**{f.name: getattr(self, f.name) for f in fields(TableOptions)})

    @property
    def plots(self) -> list[str]:
        return ["forecast.png"]

    def memory(self, spec: Mapping[str, Any]) -> Memory:
        targets = len(spec.get("targets", self.target)) or 1  # Each is an input too, with a flag.
        inputs = 2 * targets * self.kernel_size
        return self._memory(4 * self.window, inputs, targets * self.horizon)
