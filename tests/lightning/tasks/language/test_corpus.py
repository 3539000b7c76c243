import gzip
import os
import tarfile
from pathlib import Path

import pytest

from co_nystrom_lightning import UsageError
from co_nystrom_lightning.tasks.language.config import LanguageConfig
from co_nystrom_lightning.tasks.language.corpus import read_corpus

LINES = "the café is open\nthe door is shut\n" * 10


@pytest.fixture
def read(tmp_path):
    """Write files into a new folder, and read that."""

    def read(files, **keys):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_corpus(LanguageConfig(data=str(folder), window=2, **keys))

    return read


def _words(corpus, split):
    return corpus.vocabulary.decode(getattr(corpus, split)[1:])


def test_one_file_is_split_in_order(read):
    corpus = read({"book.md": LINES}, split=[8, 1, 1])
    assert [len(_words(corpus, split)) for split in ("train", "validation", "test")] == [80, 10, 10]
    whole = _words(corpus, "train") + _words(corpus, "validation") + _words(corpus, "test")
    assert " ".join(whole).replace(" \n ", "\n") == LINES[:-1] + " \n"
    assert corpus.vocabulary.decode(corpus.test[:1]) == ["\n"]


@pytest.mark.parametrize(
    "names",
    [
        ("ptb.train.txt", "ptb.valid.txt", "ptb.test.txt", "ptb.char.train.txt", "README"),
        ("wiki/wiki.train.tokens", "wiki/wiki.valid.tokens", "wiki/wiki.test.tokens"),
        ("Train.TXT", "dev_1.txt", "test", "latest.txt", "._test"),
    ],
)
def test_names_say_which_split_a_file_is(read, names):
    corpus = read(dict(zip(names, [LINES, "door", "the new café", "x", "y"], strict=False)))
    assert len(corpus.train) == 101
    assert _words(corpus, "validation") == ["door", "\n"]
    assert _words(corpus, "test") == ["the", "<unk>", "café", "\n"]


def test_a_missing_split_comes_from_the_end_of_the_training_text(read):
    corpus = read({"train.txt": LINES, "test.txt": "door"})
    assert _words(corpus, "validation") == ["the", "door", "is", "shut", "\n"]
    assert len(_words(corpus, "train")) == 95


@pytest.mark.parametrize("unit", ["words", "characters"])
def test_the_spelling_of_a_file_plays_no_part(read, unit):
    forms = [
        LINES.replace("\n", "\r\n").encode("utf-16"),
        LINES.encode("utf-8-sig"),
        LINES.replace("é", "e\u0301").rstrip(),
        gzip.compress(LINES.encode()),
    ]
    plain = read({"a.txt": LINES}, unit=unit)
    assert {read({"b": form}, unit=unit).digest for form in forms} == {plain.digest}
    assert ("é" in plain.vocabulary) == (unit == "characters")


def test_single_words_teach_unk_unless_the_text_has_its_own(read):
    assert "once" not in read({"a.txt": "once " + LINES}).vocabulary
    assert "once" in read({"a.txt": "once <unk> " + LINES}).vocabulary
    assert len(read({"a.txt": LINES}, vocabulary=4).vocabulary) == 4


@pytest.mark.parametrize(
    ("files", "keys", "message"),
    [
        ({"a.txt": " \n"}, {}, "a.txt holds no text"),
        ({"a.txt": "too short"}, {}, "a.txt leaves 3 words for the train split, which needs 8"),
        ({"a.bin": bytes(range(32)) * 9}, {}, "a.bin is not a text file"),
        ({"a.txt": "\n".join(map(str, range(50)))}, {}, "comes twice: try --unit characters"),
        ({"a.txt": LINES, "b.txt": LINES}, {}, "has no file with train in its name"),
        ({"train.de": LINES, "train.en": LINES}, {}, "several files .* train.de and train.en"),
        ({"train-dev": LINES, "test": LINES}, {}, "train-dev names two splits"),
        (dict.fromkeys(["train", "val", "test"], LINES), {"split": [1, 1, 1]}, "--split does not"),
    ],
)
def test_bad_data(read, files, keys, message):
    with pytest.raises(UsageError, match=message):
        read(files, **keys)


@pytest.mark.skipif("CO_NYSTROM_DATA" not in os.environ, reason="CO_NYSTROM_DATA is not set")
def test_penn_treebank_has_its_published_sizes(tmp_path):
    with tarfile.open(Path(os.environ["CO_NYSTROM_DATA"]) / "ptb.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    corpus = read_corpus(LanguageConfig(data=str(tmp_path)))
    sizes = [len(split) - 1 for split in (corpus.train, corpus.validation, corpus.test)]
    assert (sizes, len(corpus.vocabulary)) == ([929_589, 73_760, 82_430], 10_000)
