"""Threads that make a process's first calls at once get the results of the same calls made in turn."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np


def run_mixture(x):
    import pyro
    import pyro.distributions as dist
    import torch

    means = pyro.param("means", torch.randn(2))
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(torch.ones(2)))
        pyro.sample("x", dist.Normal(means[z], 1.0), obs=x)


def compare_concurrent_with_serial_calls():
    import latentia

    x = np.random.default_rng(0).normal(size=40) + 5 * (np.arange(40) % 2)
    calls = [
        lambda: latentia.fit("gmm", x, 2).posterior(x[:5])["z"].tolist(),
        lambda: latentia.fit("gmm", x, 2).log_likelihood,
        lambda: latentia.fit("mixture", np.rint(x**2), 2, "poisson").sample(seed=0)["x"].tolist(),
        lambda: latentia.fit(run_mixture, x).log_likelihood,
        lambda: latentia.fit(run_mixture, x, engine="pyro").posterior()["z"].tolist(),
        lambda: latentia.derive(run_mixture, x).format(),
        lambda: latentia.verify(run_mixture, x[:6]).ok,
    ]
    barrier = threading.Barrier(len(calls))

    def call_after_barrier(call):
        barrier.wait()
        return call()

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(len(calls)) as pool:
        results = list(pool.map(call_after_barrier, calls))
    for result, call in zip(results, calls, strict=True):
        assert result == (expected := call()), (result, expected)
    assert sys.modules["torch"].get_default_dtype() is sys.modules["torch"].float32


def test_first_calls_may_be_concurrent(tmp_path):
    environment = os.environ | {"LATENTIA_CACHE": str(tmp_path)}
    result = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    compare_concurrent_with_serial_calls()
