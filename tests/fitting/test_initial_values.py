"""Initial values that are unnormalised, and states that start with identical emissions."""

import warnings

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints

import latentia
from latentia.fitting.warnings import FitWarning

rng = np.random.default_rng(0)
X = rng.normal(size=60) + 5 * (np.arange(60) // 10 % 2)


def test_unnormalised_init_is_normalised():
    init = {"start": [1, 3], "transition": [[9, 1], [0, 2]], "means": [0, 5], "covariances": [1, 1]}
    params = latentia.fit("hmm", X, None, 2, "gaussian", init=init, max_iter=0).params
    np.testing.assert_allclose(params["start"], [0.25, 0.75])
    np.testing.assert_allclose(params["transition"], [[0.9, 0.1], [0, 1]])


@pytest.mark.parametrize("weights", [[0, 0], [2, -1], [-1, -1], [np.inf, 1]])
def test_init_that_cannot_be_normalised_is_refused(weights):
    with pytest.raises(ValueError, match="'weights' must"):
        latentia.fit("gmm", X, 2, init={"weights": weights})


def test_unnormalised_pyro_param_is_normalised():
    def model(x):
        weights = pyro.param("weights", torch.tensor([1.0, 3.0]), constraint=constraints.simplex)
        means = pyro.param("means", torch.tensor([0.0, 5.0]))
        with pyro.plate("rows", len(x)):
            pyro.sample("x", dist.Normal(means[pyro.sample("z", dist.Categorical(weights))], 1.0), obs=x)

    np.testing.assert_allclose(latentia.fit(model, X, max_iter=0).params["weights"], [0.25, 0.75])


def shared_codebook_hmm(x):
    """The states differ only in their weights on two shared Gaussians."""
    start = pyro.param("start", torch.tensor([0.5, 0.5]), constraint=constraints.simplex)
    transition = pyro.param("transition", torch.tensor([[0.8, 0.2], [0.3, 0.7]]), constraint=constraints.simplex)
    weights = pyro.param("weights", torch.tensor([[0.8, 0.2], [0.1, 0.9]]), constraint=constraints.simplex)
    means = pyro.param("means", torch.tensor([0.0, 5.0]))
    z = None
    for t in pyro.markov(range(len(x))):
        z = pyro.sample(f"z_{t}", dist.Categorical(start if z is None else transition[z]))
        pyro.sample(f"x_{t}", dist.Normal(means[pyro.sample(f"c_{t}", dist.Categorical(weights[z]))], 1.0), obs=x[t])


def test_structurally_tied_emissions_do_not_warn():
    with warnings.catch_warnings(action="error", category=FitWarning):
        assert latentia.fit(shared_codebook_hmm, X).converged
        assert latentia.fit("hmm", X, None, 3, "gaussian", fixed={"means": [0, 0, 5], "covariances": 1}).converged


def test_identically_initialized_emissions_warn():
    with pytest.warns(FitWarning, match="started identical"):
        latentia.fit(shared_codebook_hmm, X, init={"means": [2, 2], "weights": [0.5, 0.5]})
