"""Nothing that is held out is learnt from, in any task."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from co_nystrom_lightning.data.class_folders.layout import find_files
from co_nystrom_lightning.data.class_folders.splits import read_splits
from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.audio.files import find_audio, read_audio
from co_nystrom_lightning.tasks.language import corpus as language
from co_nystrom_lightning.tasks.language.config import LanguageConfig
from co_nystrom_lightning.tasks.text.config import TextConfig
from co_nystrom_lightning.tasks.text.documents import read_documents
from co_nystrom_lightning.tasks.translate import corpus as translate
from co_nystrom_lightning.tasks.translate.config import TranslateConfig


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def contents(splits):
    return [{x.content for x in part} for part in (splits.train, splits.validation, splits.test)]


def test_a_validation_folder_that_copies_the_test_is_drawn_anew():
    for i in range(24):
        write(f"{'train' if i < 20 else 'test'}/{'ab'[i % 2]}/{i}.txt", [i])
    before = read_splits(find_files(Path(), {".txt"}, kind="text"), Path.read_text)
    shutil.copytree("test", "val")
    shutil.copy("test/a/20.txt", "train/b/other label.txt")
    after = read_splits(find_files(Path(), {".txt"}, kind="text"), Path.read_text)
    assert (contents(after), after.digest) == (contents(before), before.digest)
    shutil.copytree("train", "test", dirs_exist_ok=True)
    with pytest.raises(UsageError, match=r"no training file.*copies"):
        read_splits(find_files(Path(), {".txt"}, kind="text"), Path.read_text)


def test_a_copy_in_another_format():
    sounds = np.random.default_rng(0).integers(-999, 999, (12, 50), np.int16)
    for i, sound in enumerate(sounds):
        (folder := Path(("train", "val", "test")[i % 3], "ab"[i % 2])).mkdir(0o777, True, True)
        soundfile.write(folder / f"{i}.wav", sound, 8000)
    soundfile.write("train/a/2.flac", sounds[2], 8000)
    splits = read_splits(find_audio(Path()), lambda path: read_audio(path, 8000))
    assert sorted(int(example.path.stem) for example in splits.train) == [0, 3, 6, 9]


def test_rows_of_text_tables():
    rows = [f"review {i},{'ab'[i % 2]}" for i in range(30)]
    write("train.csv", ["text,label", *rows])
    write("test.csv", ["text,label", *(row.replace(" ", "  ") for row in rows[:2]), *rows[2:6]])
    train, validation, test = contents(read_documents(TextConfig(data=".")))
    assert (train | validation, len(test)) == ({f"review {i}" for i in range(6, 30)}, 6)


def test_sentences_to_translate():
    for name, numbers in {"train": range(9), "val": [1, 2], "test": [0, 1]}.items():
        write(f"{name}.de", [f"Satz {i}" for i in numbers])
        write(f"{name}.en", [f"sentence {i}" for i in numbers])
    splits = translate.read_corpus(TranslateConfig(data=".")).splits
    numbers = {name: [int(pair.source[-1]) for pair in pairs] for name, pairs in splits.items()}
    assert numbers == {"train": [3, 4, 5, 6, 7, 8], "validation": [2], "test": [0, 1]}


@pytest.mark.parametrize("join", ["\n", " "])
def test_a_training_text_that_holds_the_test_text(join):
    own, held = ([f"the {word} is number {i}" for i in range(40)] for word in ("cat", "dog"))
    write("train.txt", [join.join(own + held)])
    write("test.txt", [join.join(held)])
    shutil.copy("test.txt", "valid.txt")
    corpus = language.read_corpus(LanguageConfig(data="."))
    assert "cat" in corpus.vocabulary
    assert "dog" not in corpus.vocabulary
    assert "dog" not in corpus.vocabulary.decode(corpus.validation.tolist())
    shutil.copy("test.txt", "train.txt")
    with pytest.raises(UsageError, match=r"train\.txt holds only copies"):
        language.read_corpus(LanguageConfig(data="."))


def test_a_line_that_two_texts_share_by_chance_stays():
    write("train.txt", ["good night"] * 2 + [f"the cat is number {i}" for i in range(40)])
    write("test.txt", ["good night", "the dog is another"])
    assert "night" in language.read_corpus(LanguageConfig(data=".")).vocabulary
