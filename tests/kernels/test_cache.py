"""Whatever goes wrong with Numba's cache leads to compiling afresh."""

import errno
import os

import numba
import numpy as np
import pytest
from numba.core import caching, codegen

from co_nystrom.kernels.jit import entry, kernel
from co_nystrom.kernels.plan import Plan
from co_nystrom.kernels.runner import Runner


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def double(x):
    x[0] *= 2


def run_entry():
    """As a new process would. Returns whether the code came from the cache."""
    x, compiled = np.full(1, 21.0), entry(double)
    compiled(x)
    assert x[0] == 42
    return bool(compiled.stats.cache_hits)


def run_kernel():
    x, plan, compiled = np.full(1, 21.0), Plan(1, 1), kernel(double)
    plan.native(compiled, x)
    Runner(plan).run()
    assert x[0] == 42
    return any(function.cache_hits for function in compiled._compiled.values())


def with_zeros_in_the_code(content):
    start = len(content) // 4
    return content[:start] + bytes(start) + content[2 * start :]


DAMAGE = [lambda _: b"", lambda x: x[: len(x) // 2], lambda x: x[::-1], with_zeros_in_the_code]


@pytest.mark.parametrize("run", [run_entry, run_kernel])
@pytest.mark.parametrize("suffix", ["nbc", "nbi"])
def test_a_damaged_file_is_compiled_afresh_and_replaced(folder, run, suffix):
    assert not run()
    (file,) = folder.rglob(f"*.{suffix}")
    for damage in DAMAGE:
        file.write_bytes(damage(file.read_bytes()))
        assert not run()
        assert run()


@pytest.mark.parametrize("run", [run_entry, run_kernel])
@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EACCES])
def test_it_runs_where_writing_fails(folder, monkeypatch, run, code):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    run()
    next(folder.rglob("*.nbi")).write_bytes(b"")
    monkeypatch.setattr(caching.IndexDataCacheFile, "_open_for_write", fail)
    assert not run()  # The damaged index has to stay.
    next(folder.rglob("*.nbi")).unlink()
    assert not run()


@pytest.mark.parametrize("run", [run_entry, run_kernel])
def test_two_kinds_of_processor_share_no_file(folder, monkeypatch, run):
    triple, name, features = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    for processor in [(name, features), ("other", features), (name, "-avx2")]:
        monkeypatch.setattr(codegen.CPUCodegen, "magic_tuple", lambda _, p=processor: (triple, *p))
        assert not run()
    assert len(list(folder.rglob("*.nbi"))) == 3
    assert len(list(folder.rglob("*.1.nbc"))) == 3
