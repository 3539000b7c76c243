"""Writing a file so that it is, at every moment, either the old one or the new one."""

import errno
import glob
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden file beside `path`. Once the block ends well, flush it and rename it.

    Raises:
        OSError: It names `path`, which is left as it was.
    """
    target = Path(os.path.realpath(path))  # A symbolic link stays one.
    scratch = target.with_name(f".{target.name}.{os.getpid()}-{threading.get_ident()}.tmp")
    try:
        with suppress(FileExistsError):  # A file is in its place, as the next error will say.
            target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
        if target.is_file():  # A private file is private while it is written, too.
            scratch.chmod(stat.S_IMODE(target.stat().st_mode) | stat.S_IRUSR | stat.S_IWUSR)
        yield scratch
        if not scratch.stat().st_size:  # Lightning, for one, keeps a PermissionError to itself.
            raise OSError(errno.EIO, "Nothing could be written")
        with scratch.open("rb+") as file:
            if target.is_file():
                shutil.copymode(target, scratch)
            os.fsync(file.fileno())
        scratch.replace(target)
    except OSError as error:  # It names the hidden file, or none.
        if error.errno is None:
            raise type(error)(f"{error}: {os.fspath(path)!r}") from error
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        _remove(scratch)

    prefix = f".{target.name}."
    for left in target.parent.glob(f"{glob.escape(prefix)}*-*.tmp"):
        writer = left.name.removeprefix(prefix).partition("-")[0]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):  # It was killed.
            _remove(left)


def _remove(scratch: Path) -> None:
    with suppress(OSError):  # It is gone, or it is another user's.
        scratch.unlink()
