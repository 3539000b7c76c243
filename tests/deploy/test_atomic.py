"""A write that fails leaves the old file, and names it."""

import errno
import os
from pathlib import Path

import pytest

from co_nystrom import save_state
from co_nystrom.deploy.atomic import replacing
from zoo import window


@pytest.fixture
def path(tmp_path):
    (tmp_path / "feed.state").write_text("old")
    yield tmp_path / "feed.state"
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("feed.state", "old")]


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
@pytest.mark.parametrize(
    "step", [(Path, "touch"), (Path, "write_bytes"), (os, "fsync"), (Path, "replace")]
)
def test_the_error_names_the_file(path, step, code, monkeypatch):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(*step, fail)
    with pytest.raises(OSError, match=f"{os.strerror(code)}: .*feed.state'$") as caught:
        save_state(window(), path)
    assert isinstance(caught.value, PermissionError) == (code == errno.EACCES)


def test_a_writer_that_keeps_its_error_to_itself(path):
    with pytest.raises(OSError, match=r"Nothing could be written: .*feed\.state"), replacing(path):
        pass


def test_a_file_in_the_folders_place(path):
    with pytest.raises(OSError, match=r"feed\.state.+inner'$"):
        save_state(window(), path / "inner")
