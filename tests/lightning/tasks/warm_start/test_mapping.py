"""A Hugging Face model's weights in our encoder."""

import json
import shutil

import numpy as np
import pytest
import torch

from co_nystrom.nn import NSAttention, swap_attention
from co_nystrom_lightning import UsageError
from co_nystrom_lightning.tasks.text.encoder import Padded
from co_nystrom_lightning.tasks.warm_start.network import Masked, MaskedModel
from co_nystrom_lightning.tasks.warm_start.original import read_original


@pytest.mark.parametrize("family", ["distilbert", "bert", "roberta"])
def test_under_exact_attention_the_logits_are_the_originals(tmp_path, save_encoder, family):
    theirs = save_encoder(tmp_path, family)
    shape, weights, _ = read_original(str(tmp_path))
    ours = MaskedModel(shape).eval()
    ours.load_state_dict(weights)
    rng = np.random.default_rng(0)
    text = Padded.of([rng.integers(2, shape.vocabulary, n) for n in (shape.positions, 9, 1)])
    real = ~text.padding
    with torch.no_grad():
        wanted = theirs(text.tokens.masked_fill(text.padding, 1), attention_mask=real).logits[real]
        torch.testing.assert_close(ours(Masked(text, real)), wanted)
        swap_attention(ours, NSAttention(16, 2, newton_schulz=0))  # A drop-in that is exact.
        torch.testing.assert_close(ours(Masked(text, real)), wanted)


def test_the_tokens_are_the_originals(warm):
    from transformers import AutoTokenizer

    ours = read_original(str(warm.pretrained)).tokenizer
    theirs, text = AutoTokenizer.from_pretrained(warm.pretrained), "The [MASK] leaks, from a fan."
    for window in (24, 5):
        wanted = theirs(text, truncation=True, max_length=window)["input_ids"]
        assert ours.encode(text, window)[0].tolist() == wanted


@pytest.fixture
def folder(warm, tmp_path):
    return shutil.copytree(warm.pretrained, tmp_path / "model")


def edit(folder, **keys):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model_type": "gpt2"}, "its type is gpt2, and not one of distilbert, bert, roberta"),
        ({"activation": "relu"}, "its activation is relu, and not gelu"),
        ({"tie_word_embeddings": False}, "its tie_word_embeddings is False"),
        ({"n_layers": 3}, "is not a whole masked-language model"),
    ],
)
def test_a_model_that_would_compute_something_else_is_refused(folder, keys, message):
    edit(folder, **keys)
    with pytest.raises(UsageError, match=message):
        read_original(str(folder))


def test_a_models_own_code_is_never_run(folder, tmp_path):
    mark = tmp_path / "ran"
    (folder / "custom.py").write_text(f"open({str(mark)!r}, 'w')")
    edit(folder, model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(UsageError, match="custom code"):
        read_original(str(folder))
    assert not mark.exists()


def test_a_folder_without_its_tokenizer_is_refused(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(UsageError, match="tokenizer"):
        read_original(str(folder))


def test_damaged_weights_are_one_line(folder):
    (folder / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(UsageError, match=r"--pretrained .* cannot be read"):
        read_original(str(folder))
