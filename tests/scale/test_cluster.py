"""A fit on two local Dask workers equals the single-process fit, even if a worker is killed."""

import json
import os
import signal
import socket
from itertools import count

import dask
import example_programs
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scale.synthetic_data import (
    CHAIN_INIT,
    MIXTURE_INIT,
    PLAIN_EM_OPTIONS,
    assert_fits_close,
    make_blobs,
    make_sequences,
)

import latentia
from latentia.cli import main
from latentia.fitting.warnings import FitWarning
from latentia.runtime.cluster import DaskShardPool

pytestmark = pytest.mark.filterwarnings("ignore:not converged")
LOOPBACK_HOST = "127.0.0.1"


@pytest.fixture(scope="module")
def client():
    ports = {"dashboard_address": None, "worker_dashboard_address": f"{LOOPBACK_HOST}:0"}
    with (
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),  # or a restart may time out
        LocalCluster(n_workers=2, threads_per_worker=1, host=LOOPBACK_HOST, silence_logs=50, **ports) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["uninterrupted", "killed"])
def workers(request, client, monkeypatch):
    """Yield the client. With the parameter "killed", a worker is killed while the third E-step is being submitted."""
    client.wait_for_workers(2, timeout=120)
    pids, passes, killed_pids, assign_shards = client.run(os.getpid), count(1), [], DaskShardPool._assign_shards

    def assign_and_kill(self):
        assign_shards(self)
        assert {address for address, _ in self.assignments} == set(self.thread_counts)
        if next(passes) == 3 and request.param == "killed":
            killed_pids.append(pids[self.assignments[0][0]])
            os.kill(killed_pids[0], signal.SIGKILL)

    monkeypatch.setattr(DaskShardPool, "_assign_shards", assign_and_kill)
    yield client
    assert next(passes) > 3 and len(killed_pids) == (request.param == "killed")


def test_mixture_matches_local_fit(workers):
    x, weights = make_blobs(3000) + 1e3, np.arange(3000) % 3
    x[::7, 0] = np.nan
    options = {
        "init": MIXTURE_INIT | {"means": np.add(MIXTURE_INIT["means"], 1e3)},
        "weights": weights,
        **PLAIN_EM_OPTIONS,
    }
    assert_fits_close(latentia.fit("gmm", x, 3, client=workers, **options), latentia.fit("gmm", x, 3, **options))


def test_chain_matches_local_fit(workers):
    call = "hmm", *make_sequences(100), 2
    assert_fits_close(
        latentia.fit(*call, client=workers, init=CHAIN_INIT, **PLAIN_EM_OPTIONS),
        latentia.fit(*call, init=CHAIN_INIT, **PLAIN_EM_OPTIONS),
    )


def test_alignment_matches_local_fit(workers):
    rng = np.random.default_rng(0)
    sentences = [rng.integers(30, size=rng.integers(2, 9)) for _ in range(200)]
    pairs = [([f"a{n}" for n in words], [f"b{n}" for n in rng.permutation(words)]) for words in sentences]
    actual, expected = (
        latentia.align(pairs, client=candidate, diagonal=True, learn_tension=True) for candidate in (workers, None)
    )
    np.testing.assert_allclose(actual.history, expected.history, rtol=1e-12)
    for name, value in expected.aligner.models[0].params.items():
        np.testing.assert_allclose(actual.aligner.models[0].params[name], value, rtol=1e-9, atol=1e-12)
    assert list(actual.links) == list(expected.links)


def test_default_sharded_fit_is_bitwise_identical(workers):
    chunks = latentia.Shards(np.array_split(make_blobs(3000), 9))
    actual, expected = (latentia.fit("gmm", chunks, 3, n_init=1, client=client) for client in (workers, None))
    assert all(np.array_equal(actual.params[name], value) for name, value in expected.params.items())


@pytest.mark.parametrize("is_sharded", [False, True])
@pytest.mark.parametrize("model", ["gmm", "hmm"])
def test_outliers_are_omitted_on_the_workers(client, model, is_sharded):
    x, outlier_rows = (
        np.random.default_rng(0).normal(size=(1000, 2)) + 5 * (np.arange(1000)[:, None] // 50 % 2),
        [7, 640],
    )
    lengths = np.full(4, 250)
    arguments = (2,) if model == "gmm" else (lengths, 2, "gaussian")
    x[outlier_rows] = np.nan
    expected = latentia.fit(model, x, *arguments)
    x[outlier_rows] = [[99999, 0], [99999, 5]]
    if is_sharded:
        x = latentia.Shards([chunk if model == "gmm" else {"x": chunk, "lengths": [250]} for chunk in np.split(x, 4)])
        arguments = (2,) if model == "gmm" else (None, 2, "gaussian")
    client.wait_for_workers(2, timeout=120)
    with pytest.warns(FitWarning, match="rows 8, 641 .* as missing"):
        actual = latentia.fit(model, x, *arguments, client=client)
    assert actual.diagnostics["outlier_rows"] == outlier_rows
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)


def test_shards_are_loaded_once_and_on_the_workers(client, tmp_path):
    def make_loader(number):
        def load():
            with open(tmp_path / str(number), "a") as log:
                print(os.getpid(), file=log)
            return np.random.default_rng(number).normal(size=(50, 2))

        return load

    client.wait_for_workers(2, timeout=120)
    latentia.fit(
        "gmm",
        latentia.Shards([make_loader(n) for n in range(5)]),
        3,
        client=client,
        init=MIXTURE_INIT,
        **PLAIN_EM_OPTIONS,
    )
    readers = [(tmp_path / str(n)).read_text().split() for n in range(1, 5)]  # the caller reads the first one too
    assert {int(pid) for (pid,) in readers} == set(client.run(os.getpid).values())


@pytest.mark.parametrize(
    ("name", "method"), [("line_mixture", "em"), ("normal_gamma_mixture", "map"), ("normal_gamma_mixture", "vb")]
)
def test_user_program_matches_local_fit(client, name, method):
    program, args = (example_programs.CLOSED_FORM | example_programs.BAYESIAN)[name]
    options = {"method": method, "n_init": 1, **PLAIN_EM_OPTIONS}
    assert_fits_close(latentia.fit(program, *args, client=client, **options), latentia.fit(program, *args, **options))


def test_command_with_scheduler_matches_local_fit(client, tmp_path, capsys):
    pd.DataFrame(make_blobs(300), columns=["a", "b"]).to_parquet(tmp_path / "t.parquet")
    command, printed = ["fit", "gmm", str(tmp_path / "t.parquet"), "-k", "3", "--n-init", "1", "--json"], []
    for extra in [], ["--scheduler", client.scheduler.address]:
        assert main(command + extra) == 0
        printed.append(json.loads(capsys.readouterr().out))
    assert printed[0] == printed[1]
    with socket.socket() as unlistening_socket, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unlistening_socket.bind((LOOPBACK_HOST, 0))
        assert main([*command, "--scheduler", f"tcp://{LOOPBACK_HOST}:{unlistening_socket.getsockname()[1]}"]) == 2
    assert "cannot reach" in capsys.readouterr().err
