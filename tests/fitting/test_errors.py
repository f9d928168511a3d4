"""Standard errors against formulas, and against the curvature of a likelihood that is written out here."""

import example_programs
import numpy as np
import pytest
import torch
from scipy import stats

import latentia
from latentia.errors import InputError
from latentia.inference.curvature.gradients import LINK_VJPS
from latentia.inference.plans.operations import LINKS

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-9, 0), (1e9, 0), (1, 1e7)])
def test_gaussian_errors_match_closed_form_at_any_scale(unit, offset):
    x = np.random.default_rng(0).multivariate_normal([0, 1], [[1, 0.6], [0.6, 4]], 200) * [unit, 1] + offset
    errors, S = latentia.fit("gmm", x, 1).standard_errors(), np.cov(x.T, bias=True)
    np.testing.assert_allclose(errors["means"][0], np.sqrt(S.diagonal() / 200), 1e-4)
    np.testing.assert_allclose(errors["covariances"][0], np.sqrt((S**2 + np.outer(*[S.diagonal()] * 2)) / 200), 1e-4)


def test_mixture_errors_match_autograd_hessian():
    x = RNG.normal(size=400)
    y = np.where(RNG.random(400) < 0.3, 1 + x, -x) + RNG.normal(0, 0.7, 400)
    fit = latentia.fit(example_programs.line_mixture, x, y)

    def compute_log_likelihood(free):
        share, a, b, scale = free[0].exp(), free[1:3], free[3:5], free[5].exp()
        log_densities = torch.distributions.Normal(a + b * torch.tensor(x)[:, None], scale).log_prob(
            torch.tensor(y)[:, None]
        )
        return (log_densities.exp() @ torch.stack([share, 1 - share])).log().sum()

    def flatten_params(values):
        return np.r_[values["logits"][0], values["a"], values["b"], values["log_scale"]]

    hessian = torch.autograd.functional.hessian(
        compute_log_likelihood, torch.tensor(flatten_params(fit.params))
    ).numpy()
    np.testing.assert_allclose(flatten_params(fit.standard_errors()), np.sqrt(np.linalg.inv(-hessian).diagonal()), 1e-4)


def test_labelled_hmm_errors_with_boundary_and_fixed_parameters():
    z = np.repeat(RNG.integers(2, size=150), RNG.integers(1, 6, 150))
    x = stats.poisson.rvs(2 + 3 * z, random_state=0)
    fit = latentia.fit("hmm", x, None, 2, "poisson", labels=z, fixed={"rates": [2, 5]})
    errors, A = fit.standard_errors(), fit.params["transition"]
    np.testing.assert_allclose(errors["transition"], np.sqrt(A * (1 - A) / np.bincount(z[:-1])[:, None]), 1e-4)
    assert np.isnan(errors["start"]).all() and not errors["rates"].any()


def test_boundary_logits_do_not_affect_other_errors():
    x = np.random.default_rng(0).normal(np.repeat([0.0, 3, 0, 3] * 2, 4))
    program_fit = latentia.fit(example_programs.masked_hmm, x.reshape(2, 16), np.ones((2, 16), bool))
    built_in = latentia.fit("hmm", x, [16, 16], 2, "gaussian")
    assert program_fit.log_likelihood == pytest.approx(built_in.log_likelihood)
    errors = program_fit.standard_errors()
    np.testing.assert_allclose(np.sort(errors["loc"]), np.sort(built_in.standard_errors()["means"]), 1e-3)
    assert np.isnan(errors["start"]).all() and np.isfinite(errors["A"]).all()


def test_unidentified_parameters_have_nan_errors():
    errors = latentia.fit("three_coins", [1, 1, 0, 1, 0, 0, 1, 0, 1, 1]).standard_errors()
    assert np.isnan(errors["weights"]).all() and np.isnan(errors["probs"]).all()
    with pytest.raises(InputError, match="not converged"):
        latentia.fit("gmm", RNG.normal(size=50), 2, max_iter=0).standard_errors()
    with pytest.raises(InputError, match="hard EM"):
        latentia.fit("gmm", RNG.normal(size=50), 1, method="hard").standard_errors()


@pytest.mark.parametrize("link", LINKS)
def test_link_vjp_matches_finite_differences(link):
    x, g, dx = np.tril(RNG.uniform(0.5, 2, (3, 3))), RNG.normal(size=(3, 3)), 1e-6 * np.tril(RNG.normal(size=(3, 3)))
    forward = LINKS[link][0]
    change = (g * (forward(x + dx) - forward(x - dx))).sum() / 2
    assert (LINK_VJPS[link](x, forward(x), g) * dx).sum() == pytest.approx(change, rel=1e-6, abs=0)
