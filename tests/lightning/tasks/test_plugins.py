"""A task that another package adds: the manual's own example, installed as a distribution."""

import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

from co_nystrom_lightning import UsageError, load
from co_nystrom_lightning.cli import main
from co_nystrom_lightning.tasks import TASKS, find_task

PAGE = (Path(__file__).parents[3] / "docs" / "own-task.md").read_text("utf-8")
BLOCKS = dict(re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.M | re.S))


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def install(points, files):
        listed = "".join(f"{name} = {module}\n" for name, module in points.items())
        files = files | {
            "mine-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: mine\nVersion: 1\n",
            "mine-1.dist-info/entry_points.txt": f"[co_nystrom.tasks]\n{listed}",
        }
        for name, text in files.items():
            (path := tmp_path / "site" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        monkeypatch.syspath_prepend(tmp_path / "site")

    yield install
    for name in [name for name in sys.modules if name.startswith("smoothing")]:
        del sys.modules[name]


def test_the_manuals_task_runs_and_loads_while_it_is_installed(install, tmp_path, refused):
    points = tomllib.loads(BLOCKS["toml"])["project"]["entry-points"]["co_nystrom.tasks"]
    install(points, {"smoothing.py": BLOCKS["python"]})
    assert main(BLOCKS["text"].split()[1:]) == 0
    assert json.loads(Path("runs/smooth/metrics.json").read_text())["window"]["mse"] < 0.4**2 / 2
    answer = load("runs/smooth").step("0.1 0.5 0.2 0.9")["smooth"]
    assert len(answer) == 4
    assert max(answer) - min(answer) < 0.8
    assert main(["table", "runs/smooth"]) == 0

    sys.path.remove(str(tmp_path / "site"))
    absent = "needs the task 'smooth', which is not installed"
    with pytest.raises(UsageError, match=absent):
        load("runs/smooth")
    for command in "evaluate", "table", "stream", "run recall --overwrite --out":
        line = refused(*command.split(), "runs/smooth")
        assert absent in line
        assert "damaged" not in line


def test_a_packages_modules_are_imported_only_when_needed(install, capsys):
    files = {"__init__": "", "config": BLOCKS["python"], "task": "1 / 0"}
    install({"Smooth": "smoothing"}, {f"smoothing/{name}.py": x for name, x in files.items()})
    with pytest.raises(SystemExit, match="0"):
        main(["run", "smooth", "--help"])
    assert "--noise" in capsys.readouterr().out
    with pytest.raises(UsageError, match="ZeroDivisionError"):
        _ = find_task("smooth").task


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("def (", "SyntaxError"),
        ("", "SmoothConfig"),
        (BLOCKS["python"].replace('"smooth"', '"other"'), "whose task is 'smooth'"),
    ],
    ids=["import", "syntax", "no class", "other name"],
)
def test_a_broken_task_stops_only_itself(source, cause, install, refused, capsys):
    install({"smooth": "smoothing", "recall": "smoothing"}, {"smoothing.py": source})
    with pytest.raises(SystemExit, match="0"):
        main(["run", "recall", "--help"])
    assert "smooth" in capsys.readouterr().out
    assert find_task("recall") == TASKS["recall"]
    assert "smoothing" not in sys.modules
    line = refused("run", "smooth")
    assert "the task 'smooth' cannot be loaded from smoothing" in line
    assert cause in line
