"""Neither a held-out recording nor a second column of labels reaches training."""

import shutil

import numpy as np
import pandas as pd
import pytest

RNG = np.random.default_rng(0)


def codes(frame):
    return pd.Series(pd.factorize(frame.label)[0], frame.index)


@pytest.mark.parametrize(
    "columns",
    [
        lambda f: {"other": f.label.str.upper()},
        lambda f: {"other": 7 - 3 * codes(f)},
        lambda f: {"other": codes(f).shift(1).fillna(0).where(np.arange(len(f)) < 99, codes(f))},
        lambda f: {"other": f.label.where(f.label != "background")},
        lambda f: {"other": f.label + np.where(np.arange(len(f)) % 176 < 88, " left", " right")},
        lambda f: {"other": (codes(f) == 1).astype(int), "more": (codes(f) == 2).astype(int)},
    ],
    ids=["text", "codes", "edges differ", "blank background", "finer", "flags"],
)
def test_a_second_column_of_labels_is_refused(columns, kit, tmp_path):
    frame = kit.machine(500)
    frame.assign(**columns(frame)).to_csv(path := tmp_path / "machine.csv")
    assert f"--exclude {' '.join(columns(frame))}," in kit.refusal(path)


def test_in_a_folder_too_and_either_flag_settles_it(kit, tmp_path):
    for seed in range(3):
        frame = kit.machine(200, seed)
        frame.assign(code=codes(frame)).to_csv(tmp_path / f"{seed}.csv")
    assert "--exclude code," in kit.refusal(tmp_path)
    for keys, count in ({"exclude": ["code"]}, 2), ({"trust_inputs": True}, 3):
        assert len(kit.task(tmp_path, **keys).spec["table"]["encoder"]["columns"]) == count


def test_inputs_that_only_inform_are_kept(kit, tmp_path):
    frame = kit.machine(500)
    frame = frame.assign(
        level=10 * codes(frame) + RNG.integers(3, size=500),
        switch=codes(frame).where(RNG.random(500) < 0.8, 0),
        valve=(codes(frame) > 0).astype(int),
        cycle=(frame.label != frame.label.shift()).cumsum(),
    )
    frame.to_csv(path := tmp_path / "machine.csv")
    assert len(kit.task(path).spec["table"]["encoder"]["columns"]) == 6


def test_a_table_that_is_held_out_too(kit, tmp_path):
    for name, seed in zip("abcde", [0, 1, 2, 3, 0], strict=True):
        kit.machine(200, seed).to_csv(tmp_path / f"{name}.csv")
    corpus = kit.task(tmp_path, split=[3, 1, 1]).corpus
    assert [recording.name for recording in corpus.train] == ["b.csv", "c.csv"]
    assert any("a.csv, which is the same as e.csv" in note for note in corpus.notes)
    for name in "bc":
        (tmp_path / f"{name}.csv").unlink()
    assert "only copies for the train split" in kit.refusal(tmp_path, split=[1, 1, 1])


def test_a_hapt_recording_that_is_held_out_too(kit, tmp_path):
    raw = kit.hapt(tmp_path) / "RawData"
    for sensor in ("acc", "gyro"):
        shutil.copy(raw / f"{sensor}_exp02_user02.txt", raw / f"{sensor}_exp01_user01.txt")
    assert [recording.name for recording in kit.task(raw).corpus.train] == ["exp04_user05"]


def test_a_video_that_is_held_out_too(kit, tmp_path):
    for inner in kit.thumos(tmp_path, "folders").iterdir():
        shutil.copy(inner / "video_test_0000000.npy", inner / "video_validation_0000000.npy")
    assert [recording.name[-1] for recording in kit.task(tmp_path).corpus.train] == ["1", "3"]
