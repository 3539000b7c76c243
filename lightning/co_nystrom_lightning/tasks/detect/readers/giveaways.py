"""Finds inputs that are the label in another form, such as its code beside its name.

A sensor may tell the classes apart without a fault too. But it moves while the label stays, and a
second column of labels does not.
"""

import numpy as np
import pandas as pd

_AGREEMENT = 0.95  # Two columns of labels may differ at a few edges.
_MOST_VALUES = 256


def find_giveaways(inputs: pd.DataFrame, truth: np.ndarray) -> list[str]:
    """The columns that name each row's class: alone, or as one flag for each of several classes.

    Args:
        inputs: The training rows.
        truth: `(rows, classes)`, with at most one class in a row.
    """
    labelled = truth.any(axis=1)
    classes, labels = np.unique(truth[labelled].argmax(axis=1), return_inverse=True)
    if len(classes) < 2:
        return []
    alone, flags = [], []
    for name, column in inputs[labelled].items():
        codes, values = pd.factorize(column, use_na_sentinel=False)
        # Values that never come again, as a counter's, can be matched to any labels.
        recur = len(values) <= max(len(classes) + 1, min(_changes(codes) / 2, _MOST_VALUES))
        steady = _changes(codes) <= 2 * _changes(labels) + 2
        if not recur or (pd.api.types.is_numeric_dtype(column) and not steady):
            continue
        counts = pd.crosstab(codes, labels).to_numpy()
        filled = counts[pd.notna(values)]
        # A blank may stand for the background, or be a gap in the column.
        if _tells(counts) or (filled.sum() > counts.sum() / 2 and _tells(filled)):
            alone.append(str(name))
        elif len(values) == 2 and ((counts > 0).sum(0) == 1).all() and 1 in (counts > 0).sum(1):
            flags.append(str(name))
    return alone + (flags if len(flags) >= len(classes) - 1 else [])


def _changes(codes: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(codes)))


def _tells(counts: np.ndarray) -> bool:
    """Whether a guess of each value's commonest class finds nearly all rows of the mean class."""
    right = np.bincount(counts.argmax(axis=1), counts.max(axis=1), counts.shape[1])
    return bool(np.mean(right / counts.sum(axis=0).clip(1)) >= _AGREEMENT)
