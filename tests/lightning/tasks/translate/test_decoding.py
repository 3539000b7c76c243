"""Decoding step by step gives what training computes on whole targets."""

import pytest
import torch

from co_nystrom.nn import ABCAttention
from co_nystrom_lightning.tasks.translate.config import TranslateConfig
from co_nystrom_lightning.tasks.translate.decoding import Decoder
from co_nystrom_lightning.tasks.translate.memories import Cache, KernelCache, Slots
from co_nystrom_lightning.tasks.translate.network import Translator
from co_nystrom_lightning.tasks.translate.predictor import TranslatePredictor
from co_nystrom_lightning.tasks.translate.subwords import END, PADDING, Subwords


def network_of(model):
    torch.manual_seed(0)
    sizes = {"width": 16, "heads": 2, "feedforward": 24, "layers": 1, "decoder_layers": 2}
    network = Translator(TranslateConfig(model=model, dropout=0.1, **sizes), 20, 30)
    for weight in network.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return network.eval()


@pytest.mark.parametrize(
    ("model", "kind"), [("abc", Slots), ("exact", Cache), ("exact", KernelCache)]
)
def test_steps_equal_teacher_forcing(model, kind):
    network = network_of(model)
    decoder = Decoder(network, kind)
    for batch in (3, 3, 1, 9):  # Nothing may stay from the batch before.
        source, late = torch.randint(2, 20, (batch, 11)), torch.randint(2, 30, (batch, 29))
        source[1:, 6:] = late[1:, 17:] = PADDING
        wanted = network((source, late))
        with torch.inference_mode():
            step = decoder.open(*network.encode(source), 29)
            steps = torch.stack([step(tokens) for tokens in late.T], 1)
        assert (steps[late != PADDING] - wanted).abs().max() < 1e-4 * wanted.abs().max()


def test_abc_pools_the_source_once_and_steps_on_its_kernel(monkeypatch):
    decoder, calls, remember = Decoder(network_of("abc")), [], ABCAttention.remember
    monkeypatch.setattr(ABCAttention, "remember", lambda *a: calls.append(1) or remember(*a))
    monkeypatch.setattr(ABCAttention, "forward", None)
    (said,) = decoder.translate([[5, 6, 7, END]])
    assert len(said) > 2
    assert len(calls) == 2
    assert [memory.causal.last_path for memory in decoder.memories] == ["kernel"] * 2


@pytest.mark.parametrize("model", ["abc", "exact"])
def test_a_batch_translates_as_its_sentences_do_alone(model):
    decoder = Decoder(network_of(model))
    sources = [[*torch.randint(2, 20, (length,)).tolist(), END] for length in (3, 9, 0, 5)]
    said = decoder.translate(sources)
    assert said == [decoder.translate([source])[0] for source in sources]
    assert all(len(y) <= 2 * len(x) + 10 for x, y in zip(sources, said, strict=True))


def test_both_rows_start_from_the_same_weights():
    def weights(model):
        torch.manual_seed(0)
        return Translator(TranslateConfig(model=model, decoder_layers=2), 20, 30).state_dict()

    exact, abc = weights("exact"), weights("abc")
    assert all(torch.equal(abc[name], exact[name]) for name in exact)
    assert all(name.endswith("control.weight") for name in abc.keys() - exact.keys())


@pytest.mark.parametrize("ends", [False, True])
def test_an_answer_says_if_it_was_cut_off(ends):
    stored = Subwords.learn(["eins zwei"], 300).stored
    config = TranslateConfig(model="exact", width=8, heads=2, feedforward=8)
    predictor = TranslatePredictor(config, {"source": stored, "target": stored})
    predictor.network.eval().head.bias.data[END] = 1e4 if ends else -1e4
    assert predictor.step("eins").get("cut") == (None if ends else True)
