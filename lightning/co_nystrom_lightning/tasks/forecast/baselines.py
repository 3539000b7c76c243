"""Forecasts that need no training. Each is `(targets, horizon, origins)`."""

import numpy as np

from .series import Series

_LONGEST_SEARCHED_SEASON = 1024


def persistence(series: Series) -> np.ndarray:
    """Repeats the last value seen."""
    return _repeat_season(series, series.origins(series.splits.test), 1)


def seasonal_naive(series: Series) -> tuple[np.ndarray, dict[str, float]]:
    """Repeats the last season, whose length is chosen on the validation split.

    The candidates are the calendar's cycles, and the season that suits the training split best.
    """
    validation = series.splits.validation
    origins, truth = series.origins(validation), series.truth(validation)
    season = min(
        sorted({*series.seasons, _training_season(series)}),
        key=lambda season: np.nansum((_repeat_season(series, origins, season) - truth) ** 2),
    )
    return _repeat_season(series, series.origins(series.splits.test), season), {"season": season}


def _lags(season: int, horizon: int) -> np.ndarray:
    """For each step ahead, the fewest whole seasons that reach back to a row already seen.

    >>> _lags(season=2, horizon=5)
    array([2, 2, 4, 4, 6])
    """
    return season * (np.arange(horizon) // season + 1)


def _repeat_season(series: Series, origins: range, season: int) -> np.ndarray:
    ahead = np.arange(1, series.horizon + 1) - _lags(season, series.horizon)
    repeated = series.last[:, ahead[:, None] + np.asarray(origins)]
    return repeated - series.offsets[:, None, origins.start : origins.stop]


def _training_season(series: Series) -> int:
    held = series.held[:, : series.splits.train.stop][:, -20 * _LONGEST_SEARCHED_SEASON :]
    longest = max(2, min(_LONGEST_SEARCHED_SEASON, (held.shape[1] - series.horizon) // 2))
    error = np.full(longest + series.horizon, np.inf)
    for lag in range(1, min(len(error), held.shape[1])):
        error[lag] = np.mean((held[:, lag:] - held[:, :-lag]) ** 2)
    return min(range(2, longest + 1), key=lambda s: error[_lags(s, series.horizon)].mean())
