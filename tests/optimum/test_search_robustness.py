"""The default search is invariant to units with missing values, and finds clusters among noise in modest samples."""

import numpy as np
import pytest
from optimum.synthetic import generate_rare_state, generate_small_clusters
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import latentia
from latentia.inference import multistart

pytestmark = pytest.mark.filterwarnings("error")
# Centres at least 1 apart, in the two informative columns.
ARRANGEMENTS = {
    "corner": [[0, 0], [1, 0], [0, 1]],
    "line": [[0, 0], [1, 0], [2, 0]],
    "diagonal": np.outer([0, 1, 2], [0.5**0.5] * 2),
}


@pytest.mark.parametrize("model", ["gmm", "hmm"])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_subsampled_search_with_missing_values_is_invariant_to_units(model, covariance, monkeypatch):
    rng, units = np.random.default_rng(0), np.array([1e-4, 1e4])
    if model == "gmm":
        x, arguments = generate_small_clusters(sizes=np.array([20_000, 8000, 3000, 100, 50, 30, 20]))[0], [7]
    else:
        x, arguments = rng.normal(3 * generate_rare_state()[:, None] * [1, 1]), [None, 4, "gaussian"]
    x[rng.random(x.shape) < 0.1] = np.nan
    samples = []

    def record_sample(*args):
        samples.append(add_worst_rows(*args))
        return samples[-1]

    add_worst_rows = multistart.add_worst_rows
    monkeypatch.setattr(multistart, "add_worst_rows", record_sample)
    original = latentia.fit(model, x, *arguments, covariance, max_iter=50, tol=1e-5)
    sample_count = len(samples)
    rescaled = latentia.fit(model, x * units, *arguments, covariance, max_iter=50, tol=1e-5)
    assert len(samples) == 2 * sample_count > 0
    for expected, actual in zip(samples[:sample_count], samples[sample_count:], strict=True):
        np.testing.assert_allclose(get_features(actual) / units, get_features(expected))
    log_jacobian = np.isfinite(x).sum(0) @ np.log(units)
    assert rescaled.history[0] + log_jacobian == pytest.approx(original.history[0], abs=1e-3)


def get_features(problem):
    (features,) = (factor.features for factor in problem.factors if factor.features is not None)
    return features.reshape(problem.row_count, -1)


def generate_noisy_clusters(model, row_count, separation, arrangement, seed):
    """Return rows with 2 informative and 20 noise columns, their states, and the generating log-likelihood."""
    rng = np.random.default_rng([seed, row_count, separation])
    means = np.pad(separation * np.array(ARRANGEMENTS[arrangement]), ((0, 0), (0, 20)))
    transition = np.full((3, 3), 1 / 3) if model == "gmm" else 0.85 * np.eye(3) + 0.05
    states = [rng.integers(3)]
    for uniform in rng.random(row_count - 1):
        states.append(np.count_nonzero(transition[states[-1]].cumsum()[:-1] < uniform))
    x = rng.normal(means[states])
    log_forward = np.log(np.full(3, 1 / 3))
    for log_emission in stats.norm.logpdf(x[:, None], means).sum(-1):
        log_forward = np.logaddexp.reduce((log_forward + log_emission)[:, None] + np.log(transition))
    return x, states, special.logsumexp(log_forward)


def estimate_params(model, x, states):
    """Return the full-covariance parameters estimated from the generating `states`."""
    groups = [x[np.equal(states, state)] for state in range(3)]
    params = {"means": [group.mean(0) for group in groups], "covariances": [np.cov(group.T) for group in groups]}
    uniform = np.full(3, 1 / 3)
    return params | ({"weights": uniform} if model == "gmm" else {"start": uniform, "transition": [uniform] * 3})


@pytest.mark.parametrize("model", ["gmm", "hmm"])
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("arrangement", ARRANGEMENTS)
@pytest.mark.parametrize(("row_count", "separation", "seed"), [(300, 5, 0), (300, 8, 1), (1000, 5, 0), (3000, 6, 0)])
def test_clusters_among_noise_columns_are_found(model, covariance, arrangement, row_count, separation, seed):
    x, states, generating_log_likelihood = generate_noisy_clusters(model, row_count, separation, arrangement, seed)
    call = ("gmm", x, 3, covariance) if model == "gmm" else ("hmm", x, None, 3, "gaussian", covariance)
    fit = latentia.fit(*call)
    assert fit.log_likelihood > generating_log_likelihood
    if adjusted_rand_score(states, fit.decode()["z"]) < 0.9:
        # 300 rows overfit three full covariances, so that the generating clusters need not be the maximum.
        assert (row_count, covariance) == (300, "full")
        assert fit.log_likelihood > latentia.fit(*call, init=estimate_params(model, x, states)).log_likelihood - 1e-3
