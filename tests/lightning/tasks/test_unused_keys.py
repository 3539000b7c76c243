"""Every task notes a key that its model doesn't use, and goes on."""

import pytest

from co_nystrom_lightning.cli import main
from co_nystrom_lightning.errors import flag
from co_nystrom_lightning.tasks import TASKS


@pytest.mark.parametrize(
    ("task", "model", "key", "value"),
    [
        ("audio", "ns", "landmarks", 2),
        ("detect", "none", "heads", 2),
        ("forecast", "window", "landmarks", 2),
        ("forecast", "abc", "trainable_landmarks", True),
        ("language", "crt", "landmarks", 4),
        ("language", "crt", "kernel_size", 2),
        ("recall", "crt", "landmarks", 2),
        ("recall", "none", "heads", 1),
        ("text", "ns", "landmarks", 4),
        ("text", "abc", "kernel_size", 3),
        ("translate", "exact", "source_slots", 3),
        ("warm_start", "nystrom", "control_gain", 2.0),
    ],
)
def test_a_key_is_noted_only_where_it_is_set_in_vain(task, model, key, value):
    cls = TASKS[task].config
    config = cls(model=model, **{key: value})
    assert config.unused_notes() == [f"{flag(key)} has no effect on --model {model}."]
    assert cls.from_dict(config.to_dict()) == config
    assert cls(model=model).unused_notes() == []
    assert any(not cls(model=other, **{key: value}).unused_notes() for other in cls.mechanisms)


def test_the_run_says_so_and_learns_the_same(tmp_path, capsys):
    run = "fit recall --model none --steps 2 --finetune-steps 0 --segments 2 --test-streams 16"
    assert main([*run.split(), f"--out={tmp_path / 'a'}"]) == 0
    assert "no effect" not in capsys.readouterr().out
    keys = ["--heads=1", "--landmarks=2", "--trainable-landmarks"]
    assert main([*run.split(), f"--out={tmp_path / 'b'}", *keys]) == 0
    assert capsys.readouterr().out.count("has no effect on --model none") == 3
    first, second = (tmp_path / name / "model" / "none.safetensors" for name in "ab")
    assert first.read_bytes() == second.read_bytes()
