"""Labels and splits from the layout of a folder."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from co_nystrom_lightning.data.class_folders.layout import find_files
from co_nystrom_lightning.data.class_folders.splits import read_splits
from co_nystrom_lightning.errors import UsageError


@pytest.fixture
def folder(tmp_path):
    """Write files, each with a content of its own."""

    def folder(*names):
        for name in names:
            (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(name)
        return tmp_path / "data"

    return folder


def listing(root, labels="auto"):
    return find_files(root, {".txt"}, labels, kind="text")


def read(root, **options):
    return read_splits(listing(root), Path.read_text, **options)


def each(pattern, count=10, labels=("cat", "dog")):
    return [pattern.format(label, i) for label in labels for i in range(count)]


def contents(splits):
    parts = (splits.train, splits.validation, splits.test)
    return [[example.content for example in examples] for examples in parts]


@pytest.mark.parametrize(
    "pattern",
    [
        "{}/{}.txt",
        "archive/v1/{}/take {}.TXT",
        "{0}/speaker {1}/other_1.txt",
        "{}_{}.txt",
        "recordings/{}_anna_{}.txt",
        "{}.0000{}.txt",
        "{} ({}).txt",
    ],
)
def test_layouts(folder, pattern):
    litter = ("README.md", ".hidden/x.txt", "__MACOSX/cat/1.txt", "._cat_1.txt", "images/a.png")
    splits = read(folder(*each(pattern), *litter))
    assert splits.classes == ["cat", "dog"]
    for examples, count in ((splits.train, 8), (splits.validation, 1), (splits.test, 1)):
        assert Counter(example.label for example in examples) == {0: count, 1: count}
        assert all(splits.classes[example.label] in example.content for example in examples)
    assert not any("Skipped" in note for note in splits.notes)


def test_given_splits_are_kept_and_the_rest_comes_out_of_training(folder):
    root = folder(*each("Train/{}/{}.txt", 9), *each("test/{}/{}.txt", 2), "extra/cat/1.txt")
    splits = read(root)
    train, validation, test = contents(splits)
    assert sorted(test) == each("test/{}/{}.txt", 2)
    assert (len(train), len(validation)) == (16, 2)
    assert f"Skipped {root / 'extra'}" in splits.notes[0]
    assert sorted(contents(read(folder("val/cat/0.txt")))[1]) == ["val/cat/0.txt"]


def test_a_split_folder_may_hold_just_one_class(folder):
    splits = read(folder(*each("train/{}/{}.txt"), "test/dog/cat_1.txt"))
    assert [example.label for example in splits.test] == [1]
    assert "Learnt, but with no file to test on: cat." in splits.notes


def test_a_class_may_be_called_train(folder):
    assert read(folder(*each("{}/{}.txt", labels=["bus", "train"]))).classes == ["bus", "train"]


def test_labels_from_names_inside_speaker_folders(folder):
    root = folder(*each("anna/{}_{}.txt"), *each("ben/{}_{}.txt"))
    assert {file.label for file in listing(root).files} == {"anna", "ben"}
    assert {file.label for file in listing(root, "names").files} == {"cat", "dog"}


def test_spellings_of_a_label_are_one_class_and_numbers_sort_as_numbers(folder):
    names = ["Cafe\u0301_1.txt", "caf\xe9_2.txt", *each("{}_{}.txt", 3, ["10", "2"])]
    assert read(folder(*names)).classes == ["2", "10", "Caf\xe9"]


def test_files_without_a_label_are_named(folder):
    root = folder(*each("{}/{}.txt"), "loose.txt")
    assert read(root).notes[0] == f"Skipped {root / 'loose.txt'}: it is in no class folder."


def test_links_are_followed_but_not_in_circles(folder, tmp_path):
    root = folder(*each("{}/{}.txt"))
    (root / "dog").rename(tmp_path / "elsewhere")
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    (root / "cat" / "up").symlink_to(root)
    assert len(listing(root).files) == 20


def test_split_and_digest_follow_the_content_alone(folder, tmp_path):
    root = folder(*each("{}/{}.txt"))
    before = read(root)
    moved = shutil.copytree(root, tmp_path / "moved")
    (moved / "cat" / "0.txt").rename(moved / "cat" / "z.txt")
    assert (contents(read(moved)), read(moved).digest) == (contents(before), before.digest)
    (moved / "cat" / "z.txt").rename(moved / "dog" / "z.txt")
    assert read(moved).digest != before.digest


def test_copies_stay_in_one_split(folder):
    root = folder(*each("{}/{}.txt"))
    for path in list(root.glob("*/*")):
        shutil.copy(path, path.with_stem(f"copy {path.stem}"))
    train, validation, test = map(set, contents(read(root, shares=[2, 1, 2])))
    assert [len(train), len(validation), len(test), len(train | validation | test)] == [8, 4, 8, 20]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "does not exist"),
        (["a.png"], "holds no text file"),
        (["a.txt", "b.txt"], "no file in .* has a label"),
        (each("{}_{}.txt", labels=["cat"]), "only the class 'cat'"),
        (each("{}_{}.txt", 2), "too few files"),
        ([*each("train/{}/{}.txt"), *each("test/{}/{}.txt", 1, ["cat", "cow"])], "class 'cow'"),
    ],
)
def test_unusable_folders_are_named(folder, names, message):
    root = folder(*names)
    with pytest.raises(UsageError, match=message) as error:
        read(root)
    assert str(root) in str(error.value)


def test_a_run_among_the_classes_is_no_class(folder):
    files = [f"runs/first/{name}" for name in ("run.json", "config.yaml", "plots/a.txt")]
    assert read(folder(*each("{}/{}.txt"), *files)).classes == ["cat", "dog"]


def test_shares_are_refused_where_they_would_do_nothing(folder):
    root = folder(*each("train/{}/{}.txt"), *each("test/{}/{}.txt"))
    assert len(read(root, shares=(1, 1, 1)).validation) == 10
    folder(*each("val/{}/{}.txt", 2))
    assert len(read(root).validation) == 4
    with pytest.raises(UsageError, match="--split does not apply"):
        read(root, shares=(1, 1, 1))


def test_test_files_that_training_has_too_are_left_out_of_it(folder):
    root = folder(*each("train/{}/{}.txt"), *each("val/{}/{}.txt"), *each("test/{}/{}.txt"))
    assert not [note for note in read(root).notes if "copies" in note]
    copy = shutil.copy(root / "train" / "cat" / "0.txt", root / "test" / "cat" / "again.txt")
    splits = read(root)
    (note,) = [note for note in splits.notes if "copies" in note]
    assert f"{root / 'train' / 'cat' / '0.txt'}, which is the same as {copy}" in note
    train, _, test = contents(splits)
    assert (len(train), len(test), set(train) & set(test)) == (19, 21, set())
