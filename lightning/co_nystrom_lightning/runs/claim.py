"""Who may write in a run folder, and how one run takes the place of another.

    train in `draft` ── rename it to `ready` ── put its files in place ── delete `ready`

Readers take the old run before the rename, and `ready` for as long as that has its manifest. So a
kill at any moment leaves one whole model, and the next command takes up the steps that are left.
"""

import shutil
from contextlib import suppress

from filelock import FileLock, Timeout

from ..config import RunConfig
from ..errors import UsageError
from ..storage import atomic
from .folder import RunFolder


class Claim:
    """Makes a folder one run's, and keeps other processes out until `release` or this one's end.

    Args:
        config: The run's config, which names the folder.
        data_digest: Identifies the data's content, wherever it now lies.
        overwrite: Make a new run, to replace the one that the folder holds.

    Attributes:
        folder: Where the run writes: the draft, until `commit`, if it is to replace another.
    """

    def __init__(self, config: RunConfig, data_digest: str, overwrite: bool = False) -> None:
        self._out = out = RunFolder(config.out_path)
        _check_is_ours(out)
        out.path.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(out.path / ".lock", blocking=False, is_singleton=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise UsageError(
                f"another co-nystrom is at work in {out.path}: wait, or choose another --out"
            ) from None
        try:
            self._put_in_place()
            self.folder = self._make_room(config, data_digest, overwrite)
            self.folder.record(config, data_digest)
        except BaseException:
            self._lock.release()
            raise

    def release(self) -> None:
        with suppress(OSError):  # It must not hide why the run ended.
            self.folder.list_results()
        self._lock.release()

    def commit(self) -> None:
        """Replaces the folder's run by the draft, if this is one."""
        if self.folder != self._out:
            self._check_spares_others(self.folder.read()[0])  # They may have come since the start.
            self.folder.path.rename(self._out.ready.path)
            self.folder = self._out
            self._put_in_place()

    def _make_room(self, config: RunConfig, digest: str, overwrite: bool) -> RunFolder:
        out, draft = self._out, self._out.draft
        resumes_draft = draft.holds(config, digest)
        if not overwrite and (out.results() or not resumes_draft):
            if out.results() and (changes := out.changes(config, digest)):
                raise UsageError(
                    f"{out.path} holds another run ({'; '.join(changes)}): "
                    "choose another --out, or replace that run with `run --overwrite`"
                )
            self._check_spares_others(config)
            return out

        self._check_spares_others(config)
        _check_spares_data(out, config)
        if not resumes_draft and draft.path.exists():
            draft.manifest.unlink(missing_ok=True)
            shutil.rmtree(draft.path)
        if not out.results():
            out.record(config, digest)  # So that `co-nystrom run DIR` finds these keys.
        return draft

    def _check_spares_others(self, config: RunConfig) -> None:
        out = self._out
        if others := set(out.named_by(config)) - set(out.results()):
            raise UsageError(
                f"{min(others)} is in the way, and the run in {out.path} did not write it: "
                "move it, or choose another --out"
            )

    def _put_in_place(self) -> None:
        out, ready = self._out, self._out.ready
        if ready.manifest.exists():
            out.remove_results()
            for path in (ready.manifest, ready.config, *ready.results()):
                with atomic(out.path / path.relative_to(ready.path)) as scratch:
                    shutil.copyfile(path, scratch)
            ready.manifest.unlink()
        if ready.path.exists():
            shutil.rmtree(ready.path)


def _check_is_ours(out: RunFolder) -> None:
    if out.path.exists() and not out.path.is_dir():
        raise UsageError(f"{out.path} is a file, not a folder: choose another --out")
    if out.manifest.exists():
        out.read()
        return
    for path in (out.config, out.model, out.checkpoints, out.metrics, out.plots):
        if path.exists():
            raise UsageError(
                f"{out.path} is not a run folder, and its {path.name} is in the way: "
                "choose another --out"
            )


def _check_spares_data(out: RunFolder, config: RunConfig) -> None:
    """Some results can be data, such as the clips that `video` generates."""
    data = config.data and config.data_path.resolve()
    if not data or out.path.resolve().is_relative_to(data):
        return
    if any(path.resolve().is_relative_to(data) for path in out.results()):
        raise UsageError(f"--overwrite would delete {config.data}: move it out of {out.path}")
