import numpy as np
import pytest


@pytest.fixture
def raw(kit, tmp_path):
    return kit.hapt(tmp_path) / "RawData"


def test_users_are_kept_apart_and_intervals_count_from_one(kit, raw):
    task = kit.task(raw.parent)
    corpus = task.corpus
    names = [[r.name for r in split] for split in (corpus.train, corpus.validation, corpus.test)]
    assert names == [["exp01_user01", "exp04_user05"], ["exp03_user03"], ["exp02_user02"]]
    expected = np.repeat([0, 1, 4, 0, 12], [10, 30, 30, 20, 30])
    assert (corpus.test[0].truth == np.eye(13)[expected]).all()

    seen = np.vstack([np.loadtxt(raw / f"gyro_{name}.txt") for name in names[0]])
    scaled = (np.loadtxt(raw / "gyro_exp02_user02.txt") - seen.mean(0)) / seen.std(0)
    assert corpus.test[0].read(slice(120))[:, 3:6] == pytest.approx(scaled, abs=1e-6)
    assert kit.task(raw).spec == task.spec


def test_files_as_windows_saves_them_read_the_same(kit, raw):
    before = kit.task(raw).spec
    for path in raw.iterdir():
        path.write_text(path.read_text().replace(" ", "\t") + "\n", "utf-16", newline="\r\n")
    assert kit.task(raw).spec == before


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("labels.txt", None, "is missing"),
        ("gyro_exp03_user03.txt", None, "is missing"),
        ("labels.txt", lambda lines: [], "is empty"),
        ("acc_exp01_user01.txt", lambda lines: [], "is empty"),
        ("gyro_exp02_user02.txt", lambda lines: lines[1:], "has 120 frames"),
        ("acc_exp01_user01.txt", lambda lines: [*lines[:6], "1 2", *lines[7:]], "line 7"),
        ("acc_exp01_user01.txt", lambda lines: ["x y z", *lines], "line 1"),
        ("labels.txt", lambda lines: [*lines, "1 1 13 1 5"], "'1 1 13 1 5'"),
        ("labels.txt", lambda lines: [*lines, "1 1 2 100 121"], "labels frame 121"),
        ("labels.txt", lambda lines: lines[3:], "no labels for acc_exp01_user01.txt"),
    ],
)
def test_a_faulty_file_is_named(kit, raw, name, change, cause):
    path = raw / name
    if change is None:
        path.unlink()
    else:
        path.write_text("\n".join(change(path.read_text().splitlines())))
    message = kit.refusal(raw)
    assert str(path) in message
    assert cause in message


def test_a_key_for_tables_is_refused(kit, raw):
    assert "--split does not apply" in kit.refusal(raw, split=[0.5, 0.2, 0.3])
