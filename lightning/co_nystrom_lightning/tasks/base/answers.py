"""A classifier's answer, as `load` and `stream` give it."""

from collections.abc import Sequence

import numpy as np

from .predictor import Answer


def labelled(classes: Sequence[str], logits: np.ndarray) -> Answer:
    """The likeliest class, and each one's probability.

    >>> labelled(["on", "off"], np.zeros(2))
    {'label': 'on', 'scores': {'on': 0.5, 'off': 0.5}}
    """
    best = int(logits.argmax())
    odds = np.exp(logits - logits[best], dtype=np.float64)
    scores = dict(zip(classes, (odds / odds.sum()).tolist(), strict=True))
    return {"label": classes[best], "scores": scores}
