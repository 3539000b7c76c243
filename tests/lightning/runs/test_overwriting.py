"""`--overwrite` deletes only the run's own files, and only once their replacement is whole."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from co_nystrom_lightning.cli import main
from co_nystrom_lightning.cli.sources import parse_run
from co_nystrom_lightning.runs.claim import Claim
from co_nystrom_lightning.runs.folder import RunFolder
from co_nystrom_lightning.runs.saved_model import SavedModel
from co_nystrom_lightning.tasks.video.config import VideoConfig
from co_nystrom_lightning.training import Learner

VERSION_1 = Path(__file__).parents[1] / "version_1"
OTHER = ["--overwrite", "--model=none", "--steps=1", "--finetune-steps=0"]
MINE = [
    "notes.txt",
    "model/card.md",
    "model/merged.safetensors",
    "model/trainable.safetensors",
    "model/old/model.json",
    "plots/mine.png",
    "plots/landmarks.png",
    "checkpoints/best.ckpt",
]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A run folder of the first release, with its data in the working directory."""
    shutil.copy(VERSION_1 / "sensor.csv", tmp_path)
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(VERSION_1 / "run", tmp_path / "run")


@pytest.mark.parametrize("made_by", ["copied", "released"])
def test_the_users_files_stay(made_by, finished, request):
    out = request.getfixturevalue(made_by)
    write(out, dict.fromkeys(MINE, "mine"))
    data = shutil.copy(finished.data, out / "model")
    assert main(["fit", str(out), f"--data={data}", *OTHER]) == 0
    ours = ["run.json", "config.yaml", "checkpoints/base.ckpt", "model/model.json"]
    ours += ["curves.csv", "plots/curves.png"]
    assert set(contents(out)) == {*MINE, *ours, "model/none.safetensors", "model/sensor.csv"}
    assert {(out / name).read_text() for name in MINE} == {"mine"}
    assert parse_run("run", [str(out / "config.yaml")], True)[0].out_path == out.resolve()


@pytest.mark.parametrize("flags", [[], OTHER])
def test_a_result_that_the_user_has_edited_is_kept(flags, copied, capsys):
    write(copied, {"plots/forecast.png": "annotated", "metrics.json": ""})
    for _ in range(2):
        assert main(["fit", str(copied), *flags]) == 0
    (kept,) = copied.rglob("*edited*")
    assert kept.match("plots/forecast.edited-*.png")
    assert kept.read_text() == "annotated"
    assert capsys.readouterr().err.count(kept.name) == 1


def test_nothing_is_deleted_through_a_link(copied, tmp_path):
    before = contents(served := (copied / "model").rename(tmp_path / "served"))
    (copied / "model").symlink_to(served)
    assert main(["fit", str(copied), *OTHER]) == 0
    assert contents(served) == before
    assert set(contents(copied / "model")) == {"model.json", "none.safetensors"}


def test_a_folder_with_a_results_name(copied, refused):
    (copied / "metrics.json").unlink()
    write(copied, {"metrics.json/notes.txt": "mine"})
    assert "metrics.json is in the way" in refused("fit", copied, *OTHER)


def test_a_file_that_the_new_run_would_replace(copied, refused):
    write(copied, {"model/none.safetensors": "mine"})
    before = contents(copied)
    assert "none.safetensors is in the way" in refused("fit", copied, *OTHER)
    assert contents(copied) == before


def test_a_file_with_a_name_that_the_run_has_yet_to_write(copied, refused):
    assert main(["fit", str(copied), *OTHER]) == 0
    write(copied, {"plots/forecast.png": "mine"})
    assert "forecast.png is in the way" in refused("evaluate", copied)
    assert "forecast.png is in the way" in refused("fit", copied, "--overwrite")
    assert (copied / "plots/forecast.png").read_text() == "mine"


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
@pytest.mark.parametrize("config", [None, {"task": "segmentation"}, {"task": "text"}])
def test_another_tools_folder(flags, config, finished, tmp_path, refused):
    manifest = json.dumps({"format_version": 1, "config": config})
    write(tmp_path, {"run.json": manifest, "config.yaml": "a: 1", ".lock": "12"})
    before = contents(tmp_path)
    command = ["fit", "forecast", f"--data={finished.data}", f"--out={tmp_path}", *flags]
    assert "another program's" in refused(*command)
    assert (contents(tmp_path), (tmp_path / ".lock").read_text()) == (before, "12")


def test_the_old_run_stays_until_an_interrupted_one_is_finished(copied, monkeypatch, capsys):
    def training_step(learner, *arguments, step=Learner.training_step):
        if learner.global_step == 5:
            raise KeyboardInterrupt
        return step(learner, *arguments)

    before, command = contents(copied), ["fit", str(copied), "--model=none", "--steps=6"]
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "training_step", training_step)
        assert main([*command, "--overwrite"]) == 130
    assert main(command) == 2
    assert "holds another run" in capsys.readouterr().err
    assert before.items() <= contents(copied).items()
    assert main([*command, "--overwrite"]) == 0
    assert "Resuming base from update 4" in capsys.readouterr().out
    assert {path.name for path in copied.glob("**/*.safetensors")} == {"none.safetensors"}


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_of_the_swap_leaves_one_whole_model(copied, tmp_path, monkeypatch):
    """The two runs' weights have the same names and shapes, so that a mixture would load."""
    with monkeypatch.context() as patch:
        patch.setattr(Claim, "commit", lambda claim: None)
        assert main(["fit", str(copied), "--overwrite", "--seed=1", "--steps=1"]) == 0
    draft = RunFolder(copied).draft
    config, digest = draft.read()
    weights = [load_file(copied / "model/fixed.safetensors")]
    weights += [load_file(draft.model / "continual.safetensors")]
    left, seeds = 0, []

    def counted(function):
        def call(*arguments, **options):
            nonlocal left
            if (left := left - 1) < 0:
                raise Killed
            return function(*arguments, **options)

        return call

    while left <= 0:
        out = shutil.copytree(copied, tmp_path / str(left := len(seeds)))
        claim = Claim(
            new := replace(config, data=str(copied), out=str(out)), digest, overwrite=True
        )
        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("rename", "replace", "unlink", "rmdir"):
                patch.setattr(os, name, counted(getattr(os, name)))
            claim.commit()
        claim.release()
        saved = SavedModel.find(out / "model" if len(seeds) % 2 else out)
        seeds.append(json.loads(saved.description.read_text())["config"]["seed"])
        assert_close(load_file(saved.weights(saved.variants(config)[-1])), weights[seeds[-1]])
        assert parse_run("evaluate", [str(out)], False)[0].seed == seeds[-1]
        (claim := Claim(new, digest, overwrite=seeds[-1] == 0)).commit()
        claim.release()
        assert contents(out / "model").items() >= contents(draft.model).items()
        assert not [*out.glob(".co-nystrom*"), *out.glob("*/fixed.*")]
    assert seeds == [0] + [1] * (len(seeds) - 1)


def test_the_command_that_began_a_released_run_resumes_it(released):
    stored = json.loads((released / "run.json").read_text())["config"]
    flags = [f"--{key}={value}" for key, value in stored.items() if isinstance(value, int | float)]
    (released / "model" / "continual.safetensors").unlink()
    for _ in range(2):
        assert main(["fit", "forecast", "--data=sensor.csv", "--out=run", *flags]) == 0
    name = "model/continual.safetensors"
    weights, known = load_file(released / name), load_file(VERSION_1 / "run" / name)
    assert_close({key: weights[key] for key in known}, known)


def test_a_run_whose_table_was_read_differently_is_not_continued(released, refused):
    description = released / "model" / "model.json"
    stored = json.loads(description.read_text())
    stored["spec"]["table"]["encoder"]["columns"].reverse()
    description.write_text(json.dumps(stored))
    before = contents(released)
    assert "columns differently" in refused("evaluate", released, "--data=sensor.csv")
    assert contents(released) == before
    assert main(["fit", str(released), "--data=sensor.csv", *OTHER]) == 0


def test_generated_clips_are_the_runs_own_unless_they_are_the_data(tmp_path):
    pytest.importorskip("av")
    from co_nystrom_lightning.tasks.video import generated, task

    out, config = RunFolder(tmp_path), VideoConfig(out=str(tmp_path))
    claim = Claim(config, "")
    generated.write_clips(out.plots / "clips", {"test": task._EXAMPLE_SCENES}, config.frames)
    claim.release()
    with pytest.raises(ValueError, match="would delete"):
        Claim(replace(config, data=str(out.plots / "clips")), "", overwrite=True)
    out.remove_results()
    assert not list(out.plots.iterdir())
