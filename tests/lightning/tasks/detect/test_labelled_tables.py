import numpy as np
import pytest


@pytest.fixture
def save(tmp_path):
    def save(frame, name="machine.csv", **options):
        frame.to_csv(tmp_path / name, **options)
        return tmp_path / name

    return save


def names_of(task, recording):
    return [task.corpus.classes[row.argmax()] if row.any() else None for row in recording.truth]


def test_a_table_is_cut_in_time_order_and_its_label_is_no_input(kit, save):
    frame = kit.machine(200)
    task = kit.task(save(frame))
    corpus = task.corpus
    assert (corpus.classes, corpus.background) == (["background", "lift", "shake"], "background")
    splits = corpus.train + corpus.validation + corpus.test
    assert [(r.first, len(r)) for r in splits] == [(0, 140), (140, 160), (160, 200)]
    assert names_of(task, corpus.test[0]) == frame.label.tolist()
    height, sway = task.spec["table"]["encoder"]["columns"]
    assert (height["name"], sway["name"]) == ("height", "sway")
    assert height["mean"] == pytest.approx(frame.height[:140].mean())


def test_spellings_of_a_label_are_one_class(kit, save):
    frame = kit.machine(200)
    frame.iloc[[20, 21], 2] = ["LIFT.", " Lift "]
    assert kit.task(save(frame)).corpus.classes == ["background", "lift", "shake"]
    frame["label"] = np.resize(["10", "2.0", "2", "0"], 200)
    corpus = kit.task(save(frame), background="0").corpus
    assert (corpus.classes, corpus.background) == (["0", "2", "10"], "0")


def test_numeric_labels_are_not_averaged(kit, save):
    frame = kit.machine(400).assign(label=np.resize([1, 1, 1, 5, 5, 5], 400))
    assert kit.task(save(frame), step="2s").corpus.classes == ["1", "5"]


def test_blank_labels_are_left_out_unless_they_are_background(kit, save):
    frame = kit.machine(200).replace("background", None)
    path = save(frame.drop(frame.index[1]))
    task = kit.task(path)
    assert names_of(task, task.corpus.train[0])[:20] == [None] * 19 + ["lift"]
    task = kit.task(path, blank_is_background=True)
    assert names_of(task, task.corpus.train[0])[:3] == ["background", None, "background"]


def test_an_excluded_column_is_no_input(kit, save):
    task = kit.task(save(kit.machine(200)), exclude=["HEIGHT"])
    assert [column["name"] for column in task.spec["table"]["encoder"]["columns"]] == ["sway"]


def test_a_folder_is_split_by_table(kit, save, tmp_path):
    for day in (10, 2, 1, 3):
        frame = kit.machine(100, day)
        save(frame if day < 3 else frame.iloc[:, ::-1].rename(columns=str.upper), f"day{day}.csv")
    corpus = kit.task(tmp_path).corpus
    names = [[r.name for r in split] for split in (corpus.train, corpus.validation, corpus.test)]
    assert names == [["day1.csv", "day2.csv"], ["day3.csv"], ["day10.csv"]]
    sway = corpus.test[0].read(slice(100))[:, 1]
    assert np.corrcoef(sway, kit.machine(100, 10).sway)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda frame: frame.drop(columns="sway"), "no column 'sway'"),
        (lambda frame: frame.iloc[::2], "between rows"),
        (lambda frame: frame.assign(sway="much"), "holds numbers in only one"),
        (lambda frame: frame.iloc[:0], "b.csv"),
    ],
)
def test_a_table_unlike_the_first_is_named(kit, save, tmp_path, change, cause):
    frame = kit.machine(100)
    save(frame, "a.csv"), save(change(frame), "b.csv"), save(frame, "c.csv")
    message = kit.refusal(tmp_path)
    assert "b.csv" in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "keys", "cause"),
    [
        (lambda frame: frame.rename(columns={"label": "mood"}), {}, "with --target"),
        (lambda frame: frame, {"target": "mood"}, "no column 'mood'"),
        (lambda frame: frame, {"target": "height"}, "too many for labels"),
        (lambda frame: frame, {"exclude": ["height", "sway"]}, "no column beside"),
        (lambda frame: frame, {"exclude": ["tilt"]}, "--exclude"),
        (lambda frame: frame, {"holdout": 0.5}, "--holdout does not apply"),
        (lambda frame: frame.assign(label="lift"), {}, "--blank-is-background"),
        (lambda frame: frame.iloc[:105], {"split": [80, 10, 15]}, "all background"),
        (lambda frame: frame.assign(label=frame.label[:100]), {}, "no labelled frame"),
    ],
)
def test_an_unusable_table_is_named(kit, save, change, keys, cause):
    message = kit.refusal(save(change(kit.machine(200))), **keys)
    assert "machine.csv" in message
    assert cause in message


def test_other_mistakes_say_what_to_do(kit, save, tmp_path):
    assert "holds nothing to learn from" in kit.refusal(tmp_path)
    assert "did you mean 'lift'" in kit.refusal(save(kit.machine(200)), background="lifts")
    save(kit.machine(200), "second.csv")
    assert "a table each for training, validation and test; got 2" in kit.refusal(tmp_path)
