import os
import pickle
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.detect.readers.pickles import read_pickle

LAYOUTS = ["pickles", "folders"]
VIDEO = "video_test_0000001"


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def scores_of_the_features(task):
    """The made-up features hold each frame's label, so they are a perfect answer."""
    return task.score([episode.inputs[:21] for episode in task.test_episodes(0)])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_real_labels(kit, tmp_path, layout):
    if "CO_NYSTROM_DATA" not in os.environ:
        pytest.skip("CO_NYSTROM_DATA does not name the folder of public data")
    with zipfile.ZipFile(Path(os.environ["CO_NYSTROM_DATA"]) / "thumos14-annotations.zip") as zip:
        zip.extractall(tmp_path)
    labels = {}
    for split in ("val", "test"):
        videos = read_pickle(tmp_path / f"thumos_{split}_anno.pickle")
        labels[split] = {name: np.asarray(video["anno"], bool) for name, video in videos.items()}

    task = kit.task(kit.thumos(tmp_path, layout, labels), holdout=0.1)
    corpus = task.corpus
    assert [len(corpus.train), len(corpus.validation), len(corpus.test)] == [180, 20, 213]
    assert all("validation" in video.name for video in corpus.train + corpus.validation)
    truth = np.concatenate([video.truth for video in corpus.test])
    assert truth.shape == (225_222, 21)
    assert (truth[:, 0].sum(), (~truth.any(axis=1)).sum()) == (150_368, 3_634)
    assert scores_of_the_features(task) == pytest.approx({"mAP": 1, "accuracy": 1})


def test_both_layouts_give_the_same_batches(kit, tmp_path):
    tasks = [kit.task(kit.thumos(tmp_path / layout, layout)) for layout in LAYOUTS]
    first, second = (task.training_batch(np.random.default_rng(0)) for task in tasks)
    assert first.inputs.equal(second.inputs)
    assert first.targets.equal(second.targets)
    assert tasks[0].spec == tasks[1].spec
    assert tasks[0].spec["vectors"] == {"rgb": 14, "flow": 8}


def test_a_frame_may_have_two_classes_unless_one_is_ambiguous(kit, tmp_path):
    path = kit.thumos(tmp_path, "folders") / "target_perframe" / "video_test_0000000.npy"
    labels = np.load(path)
    labels[9, 8] = labels[10, 21] = 1
    np.save(path, labels)
    truth = kit.task(tmp_path).corpus.test[0].truth
    assert [np.flatnonzero(row).tolist() for row in truth[9:12]] == [[3, 8], [], [3]]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_of_several_sets_of_features_is_chosen_by_a_word(kit, tmp_path, layout):
    kit.thumos(tmp_path, layout)
    for path in tmp_path.glob("*_V3.pickle"):
        shutil.copy(path, str(path).replace("V3", "anet"))
    for path in list(tmp_path.glob("rgb_*")):
        shutil.copytree(path, tmp_path / "rgb_anet_resnet50")
    assert "choose with --features" in kit.refusal(tmp_path)
    files = kit.task(tmp_path, features=["anet"]).corpus.files
    assert "anet" in str(files[1].relative_to(tmp_path))


@pytest.mark.parametrize(
    ("inner", "change", "cause"),
    [
        ("flow_*", lambda path: path.unlink(), "is missing"),
        ("target_*", lambda path: path.unlink(), "is missing"),
        ("rgb_*", lambda path: path.write_bytes(b""), "is empty"),
        ("rgb_*", lambda path: path.write_bytes(path.read_bytes()[:200]), "is damaged"),
        ("rgb_*", lambda path: np.save(path, np.load(path)[1:]), "has 43 frames"),
        ("rgb_*", lambda path: np.save(path, np.load(path)[:, 1:]), "has 13 features"),
        ("rgb_*", lambda path: np.save(path, np.load(path)[:0]), "got shape (0, 14)"),
        ("flow_*", lambda path: np.save(path, np.load(path) * np.nan), "NaN"),
        ("target_*", lambda path: np.save(path, np.load(path)[:, 1:]), "22 classes, got 21"),
        ("target_*", lambda path: np.save(path, np.load(path) * 2), "only 0 and 1"),
    ],
)
def test_a_faulty_array_file_is_named(kit, tmp_path, inner, change, cause):
    (path,) = kit.thumos(tmp_path, "folders").glob(f"{inner}/{VIDEO}.npy")
    change(path)
    message = kit.refusal(tmp_path)
    assert str(path) in message
    assert cause in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda videos: b"", "is empty"),
        (lambda videos: pickle.dumps(videos)[:300], "is damaged"),
        (lambda videos: b"<html>Not found</html>", "not a pickle"),
        (lambda videos: [1, 2], "a dict with an entry per video"),
        (lambda videos: {"other": videos[VIDEO]}, "lacks 2 of the videos"),
        (lambda videos: videos | {VIDEO: {"rgb": videos[VIDEO]["rgb"]}}, f"no 'flow' for {VIDEO}"),
        (lambda videos: videos | {VIDEO: dict.fromkeys(["rgb", "flow"], np.ones((3, 14)))}, VIDEO),
    ],
)
def test_a_faulty_pickle_is_named(kit, tmp_path, change, cause):
    path = kit.thumos(tmp_path, "pickles") / "thumos_all_feature_test_V3.pickle"
    content = change(pickle.loads(path.read_bytes()))
    path.write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    message = kit.refusal(tmp_path)
    assert str(path) in message
    assert cause in message


@pytest.mark.parametrize(
    ("layout", "gone", "named"),
    [
        ("pickles", "thumos_val_anno.pickle", "thumos_val_anno.pickle"),
        ("pickles", "thumos_all_feature_test_V3.pickle", "thumos_*_test*.pickle"),
        ("folders", "target_perframe", "target_perframe"),
        ("folders", "flow_kinetics_bninception", "flow_*"),
    ],
)
def test_a_missing_part_is_named(kit, tmp_path, layout, gone, named):
    data = kit.thumos(tmp_path / "data", layout)
    (data / gone).rename(tmp_path / gone)
    assert f"{data / named} is missing" in kit.refusal(data)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reading_runs_no_code(kit, tmp_path, layout):
    kit.thumos(tmp_path, layout)
    payload = MakesFolder(tmp_path / "ran")
    if layout == "pickles":
        path = tmp_path / "thumos_val_anno.pickle"
        path.write_bytes(pickle.dumps({VIDEO: payload}))
    else:
        path = tmp_path / "target_perframe" / f"{VIDEO}.npy"
        np.save(path, np.array([payload]))
    assert str(path) in kit.refusal(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", range(2, 6))
def test_arrays_are_read_in_every_protocol_and_memory_order(tmp_path, protocol):
    values = np.arange(24).reshape(2, 3, 4)
    arrays = [values.astype(kind) for kind in ("<f2", ">f4", "u1", "?")]
    arrays += [values.T, values[:, ::2], values.transpose(1, 0, 2), values[:0], np.int64(7)]
    path = tmp_path / "arrays.pickle"
    path.write_bytes(pickle.dumps(arrays, protocol))
    for read, written in zip(read_pickle(path), arrays, strict=True):
        assert np.array_equal(np.asarray(read), written)


def test_an_array_of_objects_is_refused(tmp_path):
    path = tmp_path / "objects.pickle"
    path.write_bytes(pickle.dumps(np.array([None, 1])))
    with pytest.raises(UsageError, match="an array of type 'O8'"):
        read_pickle(path)
