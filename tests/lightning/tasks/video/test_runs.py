import json
import sys

import numpy as np
import pytest
import torch

from co_nystrom_lightning import load
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.video.config import VideoConfig
from co_nystrom_lightning.tasks.video.files import read_video
from co_nystrom_lightning.tasks.video.generated import ORDERS, write_clips
from co_nystrom_lightning.tasks.video.task import VideoTask

TINY = {"size": 8, "patch": 4, "frames": 4, "width": 16, "heads": 2, "feedforward": 16}


def run(out, **keys):
    keys = TINY | {"out": out} | keys
    assert main(["run", "video", *(f"--{key}={value}" for key, value in keys.items())]) == 0
    (row,) = json.loads((out / "metrics.json").read_text()).values()
    return row["accuracy"]


def fade(label, rng):
    """One class is the other in reverse. Clips differ in length and size."""
    levels = np.linspace(rng.uniform(20, 60), rng.uniform(180, 230), rng.integers(5, 15))
    frames = levels[:, None, None] + rng.uniform(-15, 15, 16 * rng.integers(1, 4, 2))
    return frames[:: 1 if label == "in" else -1].astype(np.uint8)


@pytest.fixture(scope="module")
def fades(encode, tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("fades"), np.random.default_rng(0)
    for label in ("in", "out"):
        (root / label).mkdir()
        for i, suffix in enumerate(["mp4", "avi", "mkv"] * 10):
            encode(root / label / f"{i}.{suffix}", fade(label, rng), rate=10 + i)
    (root / "in" / "broken.mp4").write_text("no video")
    encode(root / "out" / "sound.mp4", [], sound=1)
    return root


@pytest.fixture(scope="module")
def trained(fades, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    run(out, data=fades, steps=40, batch_size=12, learning_rate=0.02)
    return out


def test_it_learns_the_order_of_frames(trained):
    predictor, rng = load(trained), np.random.default_rng(1)
    for _ in range(5):
        clip = fade("in", rng)
        assert [predictor.step(each)["label"] for each in (clip, clip[::-1])] == ["in", "out"]
    assert json.loads((trained / "metrics.json").read_text())["crt"]["accuracy"] == 1
    assert {path.name for path in (trained / "plots").iterdir()} == {"clips.png", "curves.png"}


def test_bad_files_are_named_and_skipped(fades):
    task = VideoTask(VideoConfig(**TINY, data=str(fades)))
    broken, sound = (note for note in task.notes if note.startswith("Skipped"))
    assert str(fades / "in" / "broken.mp4") in broken
    assert f"{fades / 'out' / 'sound.mp4'}: it has no picture" in sound
    assert len(task.splits.train + task.splits.validation + task.splits.test) == 60


def test_frames_one_at_a_time_end_in_the_clips_answer(trained, fades):
    predictor = load(trained)
    for path in (fades / "in" / "0.mp4", fades / "out" / "1.avi"):
        predictor.reset()
        for frame in predictor.frames(path):
            answer = predictor.push(frame)
            whole = predictor.step(path)  # Neither this nor a bad frame may upset the stream.
            with pytest.raises(UsageError, match="nan"):
                predictor.push(frame * np.nan)
        assert answer["label"] == whole["label"] == path.parent.name
        pushed, expected = (np.log(list(one["scores"].values())) for one in (answer, whole))
        np.testing.assert_allclose(pushed, expected, atol=1e-4)
        assert predictor.network.block.get_state()[0].tolist() == [4 * 4]


def test_an_array_gets_the_answer_of_its_file(trained, encode, tmp_path):
    predictor, clip = load(trained), fade("in", np.random.default_rng(2)).repeat(9, 0)
    path = encode(tmp_path / "a.mov", clip, "png", rate=30)
    assert predictor.step(clip) == predictor.step(clip[..., None] / 255) == predictor.step(path)
    for bad in (clip[0], clip[:0], np.zeros((16, 16, 3))):
        with pytest.raises(UsageError, match="expected a clip"):
            predictor.step(bad)


def test_stream_takes_a_path_a_line(trained, fades):
    names = ["in/0.mp4", "out/sound.mp4", "out/2.mkv"]
    text, reports = "".join(f"{fades / name}\n" for name in names), []
    answers = load(trained).follow([text.encode()], reports.append)
    assert [(one["line"], one["label"]) for one in answers] == [(1, "in"), (3, "out")]
    assert reports == [f"line 2: {fades / names[1]}: it has no picture: the line is left out"]


def test_generated_classes_hold_the_very_same_frames(tmp_path):
    write_clips(tmp_path, {"train": 3, "test": 3}, 5)
    seen = set()
    for path in tmp_path.glob("*/clockwise/*.mp4"):
        clips = [read_video(path.parents[1] / label / path.name, 5, 64) for label in ORDERS]
        back, forth, shuffled = ([frame.tobytes() for frame in clip] for clip in clips)
        assert back == forth[::-1]
        assert sorted(shuffled) == sorted(forth)
        assert all(shuffled != way[i:] + way[:i] for way in (back, forth) for i in range(5))
        seen |= set(forth)
    assert len(seen) == 6 * 5


def test_without_memory_every_frame_counts_and_their_order_does_not(fades):
    task = VideoTask(VideoConfig(**TINY, data=str(fades), model="crt-no-memory"))
    network, clip = task.new_network().eval(), task.test_batches()[0].inputs[:1]
    torch.testing.assert_close(network(clip), network(clip.flip(1)))
    torch.testing.assert_close(network(clip)[0], network(clip.transpose(0, 1)).mean(0))


def test_without_memory_generated_clips_are_at_chance(tmp_path, capsys):
    accuracy = run(tmp_path, model="crt-no-memory", scenes=20, steps=3, batch_size=4)
    assert accuracy == pytest.approx(1 / 3)
    examples = (tmp_path / "plots" / "clips").rglob("*.mp4")
    assert {path.parent.name for path in examples} == set(ORDERS)
    plots = tmp_path / "plots"
    assert f"Also:   {plots / 'clips'}\nPlot:   {plots / 'clips.png'}" in capsys.readouterr().out


@pytest.mark.long
def test_the_recipe_learns_the_generated_clips(tmp_path):
    assert main(["run", "video", f"--out={tmp_path}"]) == 0
    assert json.loads((tmp_path / "metrics.json").read_text())["crt"]["accuracy"] > 0.9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--frames 3", "at least 4"),
        ("--flip", "swaps the generated classes"),
        ("--labels names", "without --data"),
        ("--data . --scenes 9", "with --data"),
        ("--data gone", "gone does not exist"),
        ("--data=", "holds no video file"),
    ],
)
def test_bad_flags(flags, message, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in refused("run", "video", *flags.split())


def test_a_missing_extra_is_named(refused, trained, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "av", None)
    assert "pip install av" in refused("run", "video", "--out", tmp_path)
    assert load(trained).step(fade("in", np.random.default_rng(1)))["label"] == "in"
    with pytest.raises(UsageError, match="pip install av"):
        load(trained).follow([b"a.mp4\n"], print)
