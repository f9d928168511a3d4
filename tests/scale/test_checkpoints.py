"""An interrupted fit resumes from its checkpoint to the result of an uninterrupted one."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from scale.synthetic_data import make_blobs, make_sequences

import latentia
from latentia.errors import InputError
from latentia.inference.engines.fast import PointsEngine

pytestmark = pytest.mark.filterwarnings("ignore:not converged")
INTERRUPTED_FIT_SCRIPT = """
import itertools, os, resource, signal, sys
import numpy as np, latentia
from latentia.inference.engines.fast import ChainEngine
run_e_step, steps, failure = ChainEngine.run_e_step, itertools.count(), sys.argv[1]

def fail_at_step_25(*args):
    if next(steps) == 25:
        if failure == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        # At the file size limit, SIGXFSZ kills the process during a write; if it is ignored, the write fails.
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if failure == "killed while saving" else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("journal"),) * 2)
    return run_e_step(*args)

ChainEngine.run_e_step = fail_at_step_25
latentia.fit("hmm", np.load("x.npy"), np.load("lengths.npy"), 2, checkpoint="journal")
"""


def assert_fits_identical(actual, expected):
    assert np.array_equal(actual.history, expected.history)
    assert all(np.array_equal(actual.params[name], value) for name, value in expected.params.items())


def count_journal_entries(path):
    with closing(sqlite3.connect(path)) as file:
        return file.execute("SELECT count(*) FROM steps").fetchone()[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("failure", ["killed", "killed while saving", "full disk"])
def test_interrupted_fit_resumes_identically(tmp_path, failure):
    x, lengths = make_sequences(50)
    expected = latentia.fit("hmm", x, lengths, 2)
    np.save(tmp_path / "x", x)
    np.save(tmp_path / "lengths", lengths)
    process = subprocess.run(
        [sys.executable, "-c", INTERRUPTED_FIT_SCRIPT, failure], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == {"killed": -signal.SIGKILL, "killed while saving": -signal.SIGXFSZ}.get(failure, 1)
    assert process.returncode != 1 or "InputError: cannot use the checkpoint" in process.stderr
    assert 20 <= count_journal_entries(tmp_path / "journal") < 30 < expected.e_steps
    assert_fits_identical(latentia.fit("hmm", x, lengths, 2, checkpoint=tmp_path / "journal"), expected)


def test_resume_repeats_at_most_one_e_step(tmp_path, monkeypatch):
    passes, run_e_step = [], PointsEngine.run_e_step
    call, options = ("gmm", latentia.Shards([make_blobs(500)]), 3), {"n_init": 1, "tol": 0, "accelerate": False}
    expected = latentia.fit(*call, max_iter=12, **options)
    latentia.fit(*call, max_iter=9, checkpoint=tmp_path / "journal", **options)
    monkeypatch.setattr(PointsEngine, "run_e_step", lambda *args: passes.append(1) or run_e_step(*args))
    assert_fits_identical(latentia.fit(*call, max_iter=12, checkpoint=tmp_path / "journal", **options), expected)
    assert len(passes) == 1 + 3


def test_checkpoint_rejects_other_data_and_accepts_other_state_counts(tmp_path):
    x, path = make_blobs(200), tmp_path / "journal"
    for K in 2, 3, 2:
        assert_fits_identical(latentia.fit("gmm", x, K, n_init=1, checkpoint=path), latentia.fit("gmm", x, K, n_init=1))
    before = path.read_bytes()
    x[17, 1] += 1e-3
    with pytest.raises(InputError, match="other data"):
        latentia.fit("gmm", x, 2, n_init=1, checkpoint=path)
    assert path.read_bytes() == before


def test_invalid_checkpoint_is_rejected_and_unmodified(tmp_path):
    x, paths = make_blobs(50), {name: tmp_path / name for name in ("text", "database", "newer", "damaged")}
    paths["text"].write_text("a,b\n1,2\n")
    latentia.fit("gmm", x, 2, n_init=1, checkpoint=paths["newer"])
    paths["damaged"].write_bytes(paths["newer"].read_bytes().replace(b"NUMPY\1", b"NUMPY\2"))
    for name, statement in ("database", "CREATE TABLE mine (a)"), ("newer", "PRAGMA user_version = 2"):
        with closing(sqlite3.connect(paths[name])) as file:
            file.execute(statement)
    for path, message in zip(paths.values(), ["not a checkpoint"] * 2 + ["Upgrade", "damaged"], strict=True):
        before = path.read_bytes()
        with pytest.raises(InputError, match=message):
            latentia.fit("gmm", x, 2, n_init=1, checkpoint=path)
        assert path.read_bytes() == before
    for options in {"seed": None}, {"method": "gibbs"}:
        with pytest.raises(InputError, match="checkpoint"):
            latentia.fit("gmm", x, 2, checkpoint=tmp_path / "new", **options)


def test_journal_entry_stores_only_statistics(tmp_path):
    x, K, D = np.random.default_rng(0).normal(size=(3000, 60)), 3, 60
    fit = latentia.fit("gmm", x, K, n_init=1, max_iter=20, tol=0, accelerate=False, checkpoint=tmp_path / "journal")
    assert (tmp_path / "journal").stat().st_size < 1.2 * fit.e_steps * 8 * K * D * D
