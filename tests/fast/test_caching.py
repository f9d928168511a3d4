"""A stale, corrupt or unwritable kernel cache causes recompilation, and no error."""

import errno
import os
import sys
import tempfile
from importlib import import_module, invalidate_caches

import numba
import pytest

from latentia.runtime import jit_cache

HELPER = "from latentia.runtime.jit import inlined\n@inlined\ndef helper(x):\n    return x + {}\n"
KERNEL = """
from latentia.runtime.jit import kernel
from toy_helper import helper
@kernel
def twice(x):
    return 2 * helper(x)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Import a small kernel as a new process would, and return its value at 1 and whether it came from the cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "toy_helper.py").write_text(HELPER.format(1))
    (tmp_path / "toy_kernel.py").write_text(KERNEL)

    def run():
        invalidate_caches()
        jit_cache._hash_file.cache_clear()
        twice = import_module("toy_kernel").twice
        value = twice(1)
        del sys.modules["toy_kernel"], sys.modules["toy_helper"]
        return value, bool(twice.stats.cache_hits)

    return run


def make_failing_call(error_code):
    def raise_error(*args, **kwargs):
        raise OSError(error_code, errno.errorcode[error_code])

    return raise_error


def test_changed_inlined_function_invalidates_cache(run, tmp_path):
    assert [run(), run()] == [(4, False), (4, True)]
    (tmp_path / "toy_helper.py").write_text(HELPER.format(2))
    assert [run(), run()] == [(6, False), (6, True)]


def test_corrupt_file_is_rebuilt(run, tmp_path):
    run()
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(file.read_bytes()[:-100])
    assert [run(), run()] == [(4, False), (4, True)]


def test_read_only_directories_disable_cache(run, monkeypatch):
    monkeypatch.setattr(
        tempfile, "TemporaryFile", make_failing_call(errno.EROFS)
    )  # Numba's test for a writable directory
    assert [run(), run()] == [(4, False), (4, False)]


def test_full_disk_disables_cache(run, monkeypatch):
    monkeypatch.setattr(os, "fsync", make_failing_call(errno.ENOSPC))
    assert [run(), run()] == [(4, False), (4, False)]
