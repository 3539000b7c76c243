"""Ridge regression from a target's past to its whole horizon.

Many are fitted on the training split. They differ in how far they look back, in whether they
work relative to the recent mean (which follows a drifting series), in whether they also read
the network's newest token (the other columns, and the calendar), and in whether all targets share
their weights. The validation split chooses each one's penalty. For the `linear` baseline it
also chooses how many of the best to average: near-ties there are common, and betting on one makes
a weaker baseline. The network starts from the best of those that are one filter for all targets.

One target is in memory at a time. Its own weights are not kept, but solved for again if chosen.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from .designs import Design, Moments, related_channels
from .series import Series

_PENALTIES = (10.0, 1.0, 1e-1, 1e-2, 1e-3, 1e-5)  # Per training example.
_LOOKBACKS = (24, 96, 336, 672)  # Whole days or weeks, at the usual steps.
_MOST_AVERAGED = 4


class Fit(NamedTuple):
    """One regression for each target."""

    error: float  # On the validation split.
    penalty: float
    designs: list[Design]
    shared: np.ndarray | None  # The weights on `[1, past values]`, if all targets have the same.

    @property
    def lookback(self) -> int:
        return self.designs[0].lookback

    def as_filter(self) -> tuple[np.ndarray, np.ndarray]:
        """The shared weights `(horizon, lookback)` on the plain values, and the bias."""
        assert self.shared is not None
        bias, weights, centred = self.shared[0], self.shared[1:].T, self.designs[0].centred
        # W·(x − mean) + mean is linear in x too.
        return weights + centred * (1 - weights.sum(1, keepdims=True)) / self.lookback, bias


def candidates(series: Series, window: int) -> list[Fit]:
    """Every form of regression, at each of the usual lookbacks."""
    longest = max(1, min(max(_LOOKBACKS), len(series.splits.train) // 4))
    return fit_lookback(series, *sorted({min(n, longest) for n in (window, *_LOOKBACKS)}))


def fit_lookback(series: Series, *lookbacks: int) -> list[Fit]:
    """Every form of regression on that many past values."""
    channels = list(enumerate(related_channels(series)))
    return [
        fit
        for lookback in lookbacks
        for centred in (False, True)
        for fit in _fits([Design(series, k, lookback, centred, own) for k, own in channels])
    ]


def ridge(series: Series, fits: Sequence[Fit]) -> tuple[np.ndarray, dict[str, float]]:
    """The baseline's test forecasts, `(targets, horizon, origins)`, and what validation chose."""
    best = sorted(fits, key=lambda fit: fit.error)[:_MOST_AVERAGED]
    _, validation, test = series.splits
    counts = np.arange(1, len(best) + 1, dtype=np.float32)[:, None, None]
    errors, forecasts = np.zeros(len(best)), []
    for target, truth in enumerate(series.truth(validation)):
        solved = [(fit.designs[target], _weights(fit, target)) for fit in best]
        on_validation, on_test = (
            np.concatenate([d.forecasts(split, [w]) for d, w in solved]).cumsum(axis=0) / counts
            for split in (validation, test)
        )
        errors += _errors(on_validation, truth)
        forecasts.append(on_test)
    chosen = int(errors.argmin())
    forecast = np.stack([averages[chosen] for averages in forecasts])
    return forecast, {"averaged": chosen + 1, "lookback": best[0].lookback}


def _fits(designs: list[Design]) -> list[Fit]:
    """The past alone, the past with the token, and shared weights, each at its best penalty."""
    series, size = designs[0].series, 1 + designs[0].lookback
    validation = series.splits.validation
    truths, alone = series.truth(validation), [d._replace(channels=d.channels[:0]) for d in designs]
    own = np.zeros((len(_PENALTIES), 2))
    gram, cross, examples = np.zeros((size, size)), np.zeros((size, series.horizon)), 0
    for design, truth in zip(designs, truths, strict=True):
        moments = design.moments()
        gram += moments.gram[:size, :size]
        cross += moments.cross[:size]
        examples += moments.examples
        weights = [w for penalty in _PENALTIES for w in _solve(moments, penalty, size, None)]
        own += _errors(design.forecasts(validation, weights), truth).reshape(own.shape)

    shared = [_solve(Moments(gram, cross, examples), penalty, None)[0] for penalty in _PENALTIES]
    pairs = zip(alone, truths, strict=True)
    errors = np.sum([_errors(d.forecasts(validation, shared), truth) for d, truth in pairs], axis=0)
    fits = [_best(own[:, 0], alone), _best(own[:, 1], designs), _best(errors, alone, shared)]
    return fits[len(designs) == 1 :]  # A single target's own weights are the shared ones.


def _best(errors: np.ndarray, designs: list[Design], shared: Sequence[np.ndarray] = ()) -> Fit:
    """The penalty at the first minimum: smaller ones only overfit more."""
    rises = (i for i in range(2, len(errors)) if errors[i] > errors[i - 1])
    i = int(errors[: next(rises, len(errors))].argmin())
    return Fit(float(errors[i]), _PENALTIES[i], designs, shared[i] if shared else None)


def _weights(fit: Fit, target: int) -> np.ndarray:
    if fit.shared is not None:
        return fit.shared
    return _solve(fit.designs[target].moments(), fit.penalty, None)[0]


def _solve(moments: Moments, penalty: float, *sizes: int | None) -> list[np.ndarray]:
    """Weights on the first so many regressors, or on all. One Cholesky factor serves each size."""
    system = moments.gram.copy()
    system[np.diag_indices_from(system)] += penalty * moments.examples
    factor, lower = cho_factor(system.T, overwrite_a=True, check_finite=False)
    return [
        cho_solve((factor[:n, :n], lower), moments.cross[:n], check_finite=False).astype(np.float32)
        for n in sizes
    ]


def _errors(forecasts: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.nansum((forecasts - truth) ** 2, axis=(1, 2))
