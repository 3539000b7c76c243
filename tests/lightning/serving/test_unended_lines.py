"""A last line without its end is answered, and is not saved as true."""

from pathlib import Path

import pytest

from co_nystrom_lightning import load

MODELS = Path(__file__).parents[1] / "version_1" / "models"


@pytest.fixture(scope="module")
def predictor():
    return load(MODELS / "language")


def answers(predictor, state, *inputs):
    predictor.reset()
    given = []
    for text in inputs:
        given += [answer["next"] for answer in predictor.follow([text.encode()], print)]
        predictor.save_state(state)
        predictor.reset()
        predictor.load_state(state)
    return given


def test_a_line_counts_once_whether_or_not_it_comes_again(predictor, tmp_path):
    a, b, c = predictor.vocabulary.tokens[-3:]
    lines, state = [f"{a} {b}\n", f"{b} {c} {a}\n", f"{c} {c}\n"], tmp_path / "state"
    right = answers(predictor, state, "".join(lines))
    assert answers(predictor, state, lines[0] + lines[1].rstrip(), lines[2]) == right
    assert answers(predictor, state, f"{lines[0]}{b} {c}", "".join(lines[1:]))[2:] == right[1:]
