"""Oversized inputs are refused before allocation, and memory grows linearly with the columns of a diagonal model."""

import tracemalloc

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import latentia
from latentia.cli import main
from latentia.errors import InputError

WIDE = np.random.default_rng(0).normal(size=(6, 20_000))
SYMBOLS = np.array([0, 1, 2, 1, 0, 10**9])
POINTS = np.arange(6.0)


def measure_peak_memory(function, *args):
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("model", "arguments", "options", "message"),
    [
        ("hmm", {"x": SYMBOLS, "K": 2}, {}, "symbol count V"),
        ("hmm", {"x": SYMBOLS * 1e290, "K": 2}, {"method": "vb"}, "symbol count V"),
        ("mixture", {"x": SYMBOLS % 3, "K": 2, "family": "categorical", "V": 10**12}, {}, "symbol count V"),
        ("mixture", {"x": SYMBOLS // 200, "K": 500, "family": "categorical"}, {}, "emission table"),
        ("gmm", {"x": WIDE, "K": 2}, {}, "20,000 columns"),
        ("gmm", {"x": WIDE, "K": 1, "covariance": "tied"}, {"method": "map"}, "20,000 columns"),
        ("gmm", {"x": WIDE, "K": 2}, {"engine": "pyro"}, "20,000 columns"),
        ("gmm", {"x": POINTS, "K": 10**10}, {}, "state count K"),
        ("hmm", {"x": POINTS, "K": 50_000, "family": "gaussian"}, {}, "transition matrix"),
        ("hmm", {"x": POINTS, "K": 2, "M": 10**9, "family": "gaussian"}, {}, "K × M"),
        (
            "ibm1",
            {"source": [[0, 10**9]], "target": [[10**9]], "source_lengths": [2], "target_lengths": [1]},
            {},
            "translation table",
        ),
    ],
)
def test_oversized_built_in_is_refused(model, arguments, options, message):
    with pytest.raises(InputError, match=f"{message}.*above the limit of"):
        latentia.fit(model, kwargs=arguments, **options)


def test_program_with_oversized_statistics_is_refused():
    def model(X, y):
        slopes = pyro.param("slopes", torch.randn(2, X.shape[1]))
        with pyro.plate("rows", len(y)):
            z = pyro.sample("z", dist.Categorical(torch.ones(2)))
            pyro.sample("y", dist.Normal((X * slopes[z]).sum(-1), 1.0), obs=y)

    with pytest.raises(InputError, match=r"site 'y'.*above the limit"):
        latentia.fit(model, WIDE, POINTS)


@pytest.mark.parametrize("model", [["gmm"], ["hmm", "--family", "gaussian"]])
def test_diagonal_fit_allocates_no_square_matrix(model, tmp_path):
    def fit_table(column_count):
        header = ",".join(f"c{index}" for index in range(column_count))
        x = np.random.default_rng(0).normal(size=(12, column_count))
        np.savetxt(table := tmp_path / "wide.csv", x, "%.4f", ",", header=header, comments="")
        assert main(["fit", model[0], str(table), *model[1:], "-k", "2", "--covariance", "diagonal"]) == 0

    fit_table(100)  # imports and compiles
    assert measure_peak_memory(fit_table, 3000) < 3000**2 * 8 / 2
