"""A user's names stay text, on the terminal and in plots."""

from pathlib import Path

from matplotlib.figure import Figure

from co_nystrom_lightning.cli import main
from co_nystrom_lightning.reports.figures import save_png

NAME = "[/b]\x1b[2J$\\x{$"


def test_on_the_terminal(frame, tiny_flags, tmp_path, monkeypatch, capsys, refused):
    monkeypatch.chdir(tmp_path)
    frame.rename(columns={"load": NAME}).to_csv("t.csv")
    flags = [*tiny_flags, "--model=none", "--steps=1", "--finetune-steps=0", "--out=[red]\x9b"]
    assert main(["run", "forecast", "--data=t.csv", *flags]) == 0
    shown = capsys.readouterr().out
    assert r"[/b]\x1b[2J$\x{$" in shown
    assert r"[red]\x9b" in shown
    assert main(["inspect", "t.csv"]) == 0
    shown += capsys.readouterr().out + refused("inspect", NAME) + refused("evaluate", "a/b/\x1b")
    assert not {"\x1b", "\x9b"} & set(shown)


def test_in_a_plot(tmp_path):
    figure = Figure()
    axes = figure.subplots()
    axes.set_title(NAME)
    axes.set_xticks([0, 1], ["stray \udce9", "b"])
    save_png(figure, Path(tmp_path, "plot.png"), dpi=20)
    assert axes.get_title() == r"[/b]\x1b[2J$\x{$"
    assert [label.get_text() for label in axes.get_xticklabels()] == [r"stray \udce9", "b"]
