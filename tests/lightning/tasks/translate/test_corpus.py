"""Finding and reading line-aligned files, and cutting them into subwords."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from co_nystrom_lightning import errors
from co_nystrom_lightning.tasks.translate.batches import Pairs
from co_nystrom_lightning.tasks.translate.config import TranslateConfig
from co_nystrom_lightning.tasks.translate.corpus import read_corpus
from co_nystrom_lightning.tasks.translate.subwords import END, PADDING, Subwords
from co_nystrom_lightning.tasks.translate.task import TranslateTask


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*names, count=40):
    for name in names:
        data = "".join(f"{name} {i}\n" for i in range(count)).encode()
        Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


def read(data=".", **keys):
    return read_corpus(TranslateConfig(data=data, **keys))


def test_names_say_which_split_a_pair_of_files_is():
    for stem in ("europarl.cs-fr", "contest", "newstest2013", "newstest2014", "tmp.dev2010"):
        write(f"{stem}.cs", f"{stem}.fr.gz")
    write("contest.cs.gz", "README.md", "contest.de", "._contest.cs")
    corpus = read(source="cs", target="fr", test_set="2014")
    assert corpus.origins == {
        "train": "contest.cs, europarl.cs-fr.cs",
        "validation": "tmp.dev2010.cs",
        "test": "newstest2014.cs",
    }
    assert corpus.splits["test"][3] == ("newstest2014.cs 3", "newstest2014.fr.gz 3")


@pytest.mark.parametrize("stem", ["testing", "devtest", "TestSet", "heldout", "eval", "devset"])
def test_files_that_were_set_aside_are_not_trained_on(stem):
    write("train.de", "train.en", f"{stem}.de", f"{stem}.en")
    assert read().origins["train"] == "train.de"


def test_any_two_files_are_split_with_repeats_kept_together():
    Path("a.txt").write_text("".join(f"Satz {i % 40}\r\n" for i in range(80)) + "\n\n", "utf-16")
    write("b.txt", count=80)
    corpus = read("a.txt", translations="b.txt")
    sources = {split: {pair.source for pair in pairs} for split, pairs in corpus.splits.items()}
    assert {split: len(one) for split, one in sources.items()} == {
        "train": 36,
        "validation": 2,
        "test": 2,
    }
    pairs = [pair for split in corpus.splits.values() for pair in split]
    assert sorted(pairs) == sorted((f"Satz {i % 40}", f"b.txt {i}") for i in range(80))
    assert read("a.txt", translations="b.txt", seed=5).digest == corpus.digest
    Path("b.txt").write_text(Path("b.txt").read_text().replace("79", "!"))
    assert read("a.txt", translations="b.txt").digest != corpus.digest


def test_unequal_line_counts_name_both_files(refused):
    write("train.de")
    write("train.en.gz", count=39)
    line = refused("run", "translate", "--data=.", "--out=run")
    assert "train.de has 40 lines and train.en.gz has 39" in line
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("files", "flags", "words"),
    [
        ("train.fr train.en", "", "no files like train.de and train.en"),
        ("train.de train.en val.de", "", "val.de has no val.en beside it"),
        ("val.de val.en", "", "no training files"),
        ("a.de a.en test1.de test1.en test2.de test2.en", "", "(test1.de, test2.de): pick one"),
        ("a.de a.en", "--test-set=2016", "--test-set 2016 is in the name of no test file"),
        ("a.de a.en", "--data=a.de", "give its other half as --translations"),
        ("a.de a.en", "--translations=a.en", "is a folder"),
        ("a.de", "--data=a.de --translations=b.en", "b.en cannot be read"),
        ("a.de a.en", "--data=a.de --translations=a.en --source=fr", "--source does not apply"),
        ("a.de a.en", "--longest=1", "longer than --longest 1"),
        ("a.de a.en", "--timed-lengths=0", "--timed-lengths must be from 1"),
        ("a.de a.en", "--window=8", "unknown flag"),
    ],
)
def test_mistakes_are_named(refused, files, flags, words):
    write(*files.split())
    assert words in refused("run", "translate", "--data=.", "--out=run", *flags.split())


@pytest.mark.parametrize("missing", ["sacrebleu", "tokenizers"])
def test_a_missing_extra_is_named(refused, monkeypatch, missing):
    write("a.de", "a.en")
    monkeypatch.setattr(errors, "find_spec", lambda name: None if name == missing else name)
    assert f"pip install {missing}" in refused("run", "translate", "--data=.", "--out=run")


def test_blank_and_long_pairs_leave_training_but_not_the_test():
    for split in ("train", "val", "test"):
        Path(f"{split}.de").write_text(f"ja {split}\n \nnein {split}\n" + f"{split} " * 30)
        Path(f"{split}.en").write_text("yes\nwhat\nno\nvery")
    task = TranslateTask(TranslateConfig(data=".", longest=20))
    notes = task.notes
    assert task.examples == 2
    left_out = "Left out for a blank side: 1. Left out for --longest 20: 1."
    assert f"train: 2 pairs (train.de). {left_out}" in notes
    assert "test: 4 pairs (test.de)." in notes


def test_subwords_spell_any_text_and_keep_its_punctuation():
    subwords = Subwords.learn(["Ein Hund, zwei Hunde."] * 3, 300)
    again = Subwords(subwords.stored)
    texts = ["Ein Hund's „Ball“ (3.5 cm) - 犬!", "\tEin\u00a0 Hu\u0308ndchen "]
    assert [again.decode(numbers) for numbers in subwords.encode(texts)] == [
        texts[0],
        "Ein Hündchen",
    ]
    ((first, second, last),) = subwords.encode(["Ein Hund"])
    assert min(first, second) > last == END


def test_batches_have_like_lengths_and_draw_every_pair():
    lengths = np.random.default_rng(0).integers(1, 20, 400)
    pairs = Pairs([([i + 2, END], [i + 2] * n + [END]) for i, n in enumerate(lengths)], 8)
    batches = [pairs.draw_near(np.random.default_rng(i)) for i in range(1000)]
    assert len({int(n) for batch in batches for n in batch.inputs[0][:, 0]}) == 400
    for (_, late), targets in batches[:20]:
        assert (late == PADDING).sum(1).max() <= 3
        assert late[late != PADDING].tolist() == [END, *targets[:-1].tolist()]


@pytest.mark.skipif("CO_NYSTROM_DATA" not in os.environ, reason="CO_NYSTROM_DATA is not set")
def test_multi30k_has_its_published_sizes():
    splits = read(f"{os.environ['CO_NYSTROM_DATA']}/multi30k").splits
    sizes = {split: len(pairs) for split, pairs in splits.items()}
    assert sizes == {"train": 29_000, "validation": 1014, "test": 1000}
