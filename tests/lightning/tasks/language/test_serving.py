import io
import json
import os
import sys
import tracemalloc
from collections import deque
from itertools import islice

import numpy as np
import pytest
import torch

from co_nystrom import OnnxStream
from co_nystrom_lightning import UsageError, load
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.runs.saved_model import SavedModel
from co_nystrom_lightning.tasks.language.config import LanguageConfig
from co_nystrom_lightning.tasks.language.predictor import LanguagePredictor
from co_nystrom_lightning.tasks.language.sampling import Sampling


@pytest.fixture
def predictor(writer):
    return load(writer.out)


@pytest.fixture
def generate(writer, capsys):
    def generate(*flags):
        capsys.readouterr()
        assert main(["generate", str(writer.out), *flags]) == 0
        return capsys.readouterr()

    return generate


def test_a_text_can_come_in_any_pieces(predictor):
    whole = predictor.step("bee sees bee\ndog sees")
    assert (whole["tokens"], whole["unknown"], next(iter(whole["next"]))) == (6, [], "dog")
    predictor.reset()
    first, second = predictor.step("bee sees"), predictor.step("bee\r\ndog sees ")
    assert second["next"] == whole["next"]
    joined = (first["perplexity"] ** 2 * second["perplexity"] ** 4) ** (1 / 6)
    assert joined == pytest.approx(whole["perplexity"])


def test_bad_input_leaves_the_stream_as_it_was(predictor, writer):
    for bad in (" ", 3, b"cat"):
        with pytest.raises(UsageError, match="expected"):
            predictor.step(bad)
    with pytest.raises(UsageError, match="--top-k"):
        predictor.generate("cat", top_k=0)
    assert predictor.step("cat sees") == load(writer.out).step("cat sees")


def test_generate_goes_on_from_the_prompt(generate, writer):
    for name in writer.names:
        said = generate(f"--prompt={name} sees ", "--tokens=2", "--temperature=0")
        assert (said.out, said.err) == (f"{name} sees {name}\n", "")
    assert "'yak'" in generate("--prompt=yak sees", "--tokens=0").err


def test_a_seed_repeats_the_text_and_python_gives_the_same(generate, predictor):
    text = generate("--seed=1", "--tokens=100", "--top-k=4", "--temperature=0.5").out
    assert text == "".join(predictor.generate("", 100, seed=1, top_k=4, temperature=0.5))
    assert text != generate("--seed=2", "--tokens=100", "--top-k=4", "--temperature=0.5").out
    lines = [line.split(" ") for line in text.splitlines()]
    assert len(lines) == 25
    assert sum(words == [words[0], "sees", words[0]] for words in lines) >= 22


def test_a_token_costs_one_native_step_and_no_memory(predictor, monkeypatch):
    assert not predictor.network.torch_layers
    step, steps = predictor.network.forward_step, deque([0], maxlen=1)

    def counted(*given, **options):
        steps.append(steps[0] + 1)
        return step(*given, **options)

    monkeypatch.setattr(predictor.network, "forward_step", counted)
    endless = predictor.generate(tokens=None, temperature=100, seed=0)
    assert set(map(str.strip, islice(endless, 200))) == {"", *predictor.vocabulary.tokens[2:]}
    tracemalloc.start()
    deque(islice(endless, 1000), maxlen=0)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert steps[0] == 1200
    assert held < 4000


def test_characters_join_without_spaces():
    config = LanguageConfig(unit="characters", width=8, heads=2, feedforward=8)
    predictor = LanguagePredictor(config, {"tokens": ["\n", "<unk>", "a", "b"]})
    text = "".join(predictor.generate("ab?", 50, seed=0))
    assert (len(text), set(text)) == (50, set("ab\n"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.1, 0.6, 0, 0.3]),
        ({"temperature": 0.5}, np.array([1, 36, 0, 9]) / 46),
        ({"top_k": 2}, [0, 2 / 3, 0, 1 / 3]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
    ],
)
def test_draws_have_the_right_odds(options, expected):
    logits, rng = torch.tensor([1.0, 6, 0, 3]).log().numpy(), np.random.default_rng(0)
    draws = [Sampling(**options).draw(logits, rng) for _ in range(2000)]
    np.testing.assert_allclose(np.bincount(draws, minlength=4) / 2000, expected, atol=0.03)


def test_generate_ends_quietly_on_a_closed_pipe(writer, monkeypatch, capsys):
    reader, pipe = os.pipe()
    os.close(reader)
    with open(pipe, "w") as output, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", output)
        assert main(["generate", str(writer.out), f"--tokens={10**12}"]) == 0
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    "flag", ["--tokens=-1", "--temperature=-1", "--temperature=1e999", "--top-k=0", "--seed=-1"]
)
def test_generate_refuses_bad_flags(flag, writer, refused):
    assert f"{flag.partition('=')[0]} must be at least" in refused("generate", writer.out, flag)


def test_generate_refuses_another_task(refused, request):
    older = request.path.parents[2] / "version_1"
    model = next(older.rglob("model.json")).parent
    assert "is not a language model" in refused("generate", model)


def test_a_resumed_stream_answers_as_an_unbroken_one(writer, tmp_path, monkeypatch, capsys):
    def stream(text, *flags):
        capsys.readouterr()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        assert main(["stream", str(writer.out), *flags]) == 0
        said = capsys.readouterr()
        return [json.loads(line) for line in said.out.splitlines()], said.err

    first, last, state = "cat sees cat\n\n", "yak sees bee\n", f"--state={tmp_path / 'state'}"
    whole, _ = stream(first + last)
    assert [(a["line"], a["tokens"], a["unknown"]) for a in whole] == [
        (1, 4, []),
        (2, 1, []),
        (3, 4, ["yak"]),
    ]
    assert whole[0]["perplexity"] < 2 < whole[2]["perplexity"]
    stream(first, state)
    assert stream(last, state) == ([whole[2] | {"line": 1}], "resuming after 5 words\n")


def test_the_graph_to_export_gives_the_predictors_chances(writer, predictor):
    graph, _, metadata = SavedModel.find(writer.out).load().exportable()
    tokens = metadata["input"]["tokens"]
    for token in ["\n", "bee", "sees"]:
        chances = graph.forward_step(torch.tensor([[float(tokens.index(token))]]))[0].tolist()
    for token, chance in predictor.step("bee sees")["next"].items():
        assert chances[tokens.index(token)] == pytest.approx(chance, abs=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("model", ["crt", "abc-linformer"])
def test_the_exported_file_gives_the_predictors_chances(model, writer, tmp_path):
    out = str(tmp_path / "run")
    assert (
        main(["fit", "language", *writer.flags, "--steps=5", "--model", model, "--out", out]) == 0
    )
    predictor = load(out)
    assert main(["export", out, str(tmp_path / "model.onnx")]) == 0
    stream = OnnxStream(tmp_path / "model.onnx")
    tokens = stream.metadata["input"]["tokens"]
    for token in ["\n", "bee", "sees"]:
        chances = stream.forward_step(np.array([[tokens.index(token)]], np.float32))[0]
    for token, chance in predictor.step("bee sees")["next"].items():
        assert chances[tokens.index(token)] == pytest.approx(chance, abs=1e-4)
