"""A model of each task, as release 0.1.0 saved it, still gives the answers that it gave then.

They were trained briefly on generated data. Never write them again: add a folder beside them.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from co_nystrom_lightning import load
from co_nystrom_lightning.tasks import TASKS

MODELS = Path(__file__).parents[1] / "version_1" / "models"
PIXELS = (np.arange(4 * 8 * 8 * 3) ** 2 % 251).astype(np.uint8).reshape(4, 8, 8, 3)
INPUTS = {
    "audio": [np.sin(np.arange(4000) / 5)],
    "detect": [{"height": 100 + 3 * i} for i in range(12)],
    "image": [PIXELS[0]],
    "language": ["a b c d e f g h i j a"],
    "recall": [{"key": 0, "value": 3, "ask": 0}, *[{"value": 1, "ask": 0}] * 9],
    "text": ["[MAX 2 9 [MIN 4 7 ] 0 ]"],
    "translate": ["a b c"],
    "video": [PIXELS],
    "warm_start": ["the [MASK] is quiet ."],
}


def last_answer(task):
    predictor = load(MODELS / task)
    return [predictor.step(row) for row in INPUTS[task]][-1]


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: x for key, item in items for name, x in leaves(item, f"{path}/{key}").items()}


# A whole run of forecast is in test_storage.py.
@pytest.mark.parametrize("task", sorted(TASKS.keys() - {"forecast"}))
def test_a_version_1_model_gives_its_known_answer(task):
    known = leaves(json.loads((MODELS / "answers.json").read_text("utf-8"))[task])
    answer = leaves(last_answer(task))
    assert {name: answer.get(name) for name in known} == pytest.approx(known, abs=1e-4)
