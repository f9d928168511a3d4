"""The default fit finds small clusters, rare states and clusters among noise columns."""

import shutil
from pathlib import Path

import numba
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from optimum.synthetic import CENTRES, SIZES, generate_checkpoint_data, generate_rare_state, generate_small_clusters
from pyro.distributions import constraints
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import latentia
from latentia.fitting.warnings import FitWarning

pytestmark = pytest.mark.filterwarnings("error")
LARGE_SIZES = np.array([40_000, 15_000, 5000, 100, 50, 30, 20])


def sort_rows(centres):
    return centres[np.lexsort((centres / 8).round().T[::-1])]


@pytest.mark.parametrize("covariance", ["full", "diagonal", "spherical", "tied"])
@pytest.mark.parametrize("seed", [0, 1])
def test_small_clusters_are_found(covariance, seed):
    x, expected = generate_small_clusters(seed)
    fit = latentia.fit("gmm", x, len(SIZES), covariance)
    assert fit.converged and fit.log_likelihood > expected
    np.testing.assert_allclose(sort_rows(fit.params["means"]), CENTRES, atol=0.8)


def test_small_clusters_are_found_with_missing_values():
    x, _ = generate_small_clusters()
    x[np.random.default_rng(0).random(x.shape) < 0.05] = np.nan
    np.testing.assert_allclose(sort_rows(latentia.fit("gmm", x, len(SIZES)).params["means"]), CENTRES, atol=0.8)


def test_small_poisson_clusters_are_found():
    rates = (1 + CENTRES / 2) ** 2
    x = np.random.default_rng(0).poisson(rates.repeat(SIZES, 0))
    log_joint = stats.poisson.logpmf(x[:, None], rates).sum(-1) + np.log(SIZES / SIZES.sum())
    assert latentia.fit("mixture", x, len(SIZES), "poisson").log_likelihood > special.logsumexp(log_joint, 1).sum()


@pytest.mark.parametrize("is_sharded", [False, True])
def test_small_clusters_are_found_in_subsampled_data(is_sharded):
    x, expected = generate_small_clusters(sizes=LARGE_SIZES)
    fit = latentia.fit("gmm", latentia.Shards(np.array_split(x, 5)) if is_sharded else x, len(SIZES))
    assert fit.log_likelihood > expected


@pytest.mark.parametrize("is_sharded", [False, True])
def test_rare_state_is_found(is_sharded):
    x = np.random.default_rng(1).normal(3 * generate_rare_state())
    shards = latentia.Shards([{"x": chunk, "lengths": [len(chunk)]} for chunk in np.split(x, 4)])
    fit = latentia.fit("hmm", shards if is_sharded else x, None, 3, "gaussian")
    assert np.sort(fit.params["means"]) == pytest.approx([0, 3, 6], abs=0.3)


def test_rare_state_with_its_own_symbols_is_found():
    states, rng = generate_rare_state(), np.random.default_rng(1)
    x = np.where(
        rng.random(len(states)) < 0.9, 2 * states + rng.integers(2, size=len(states)), rng.integers(6, size=len(states))
    )
    assert latentia.fit("hmm", x, None, 3).params["probs"][:, 4:].sum(1).max() > 0.8


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("seed", [0, 1])
def test_clusters_are_found_among_noise_columns(covariance, seed):
    rng = np.random.default_rng(seed)
    states = rng.integers(3, size=900)
    x = rng.normal(np.pad([[0, 0], [6, 0], [0, 6]], ((0, 0), (0, 20)))[states])
    assert adjusted_rand_score(states, latentia.fit("gmm", x, 3, covariance).decode()["z"]) > 0.95


def test_moves_apply_to_a_program_when_starts_are_requested():
    def mixture(x):
        weights = pyro.param("w", torch.ones(7) / 7, constraint=constraints.simplex)
        loc = pyro.param("loc", torch.linspace(-1, 1, 7))
        with pyro.plate("data", len(x)):
            pyro.sample("x", dist.Normal(loc[pyro.sample("k", dist.Categorical(weights))], 1.0), obs=x)

    x = np.random.default_rng(0).normal(np.repeat(6.0 * np.arange(7), SIZES))
    fit = latentia.fit(mixture, torch.tensor(x), n_init=2)
    assert np.sort(fit.params["loc"]) == pytest.approx(6 * np.arange(7), abs=0.6)


@pytest.mark.parametrize("sizes", [SIZES, LARGE_SIZES])
def test_search_is_invariant_to_units_and_offsets(sizes):
    x, _ = generate_small_clusters(sizes=sizes)
    units, offsets = np.array([1e-4, 1e4]), np.array([3.0, -1e8])
    original, transformed = (latentia.fit("gmm", data, len(sizes)) for data in (x, x * units + offsets))
    # The Jacobian is 1, so the same sequence of moves ends at a start with the same log-likelihood.
    assert transformed.history[0] == pytest.approx(original.history[0], abs=1e-4)
    np.testing.assert_allclose((transformed.params["means"] - offsets) / units, original.params["means"], atol=1e-6)


def test_thread_count_does_not_change_the_fit(monkeypatch):
    x, _ = generate_small_clusters(sizes=LARGE_SIZES)
    histories = []
    for thread_count in 1, 2:
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
        histories.append(latentia.fit("gmm", x, len(SIZES)).history)
    np.testing.assert_array_equal(*histories)


def test_complete_start_is_not_moved_from_its_local_maximum():
    x, expected = generate_small_clusters()
    means = np.vstack([CENTRES[:-1], CENTRES[:1] + 0.5])
    start = {"weights": np.ones(7) / 7, "means": means, "covariances": np.eye(2)}
    fit = latentia.fit("gmm", x, 7, "tied", init=start, max_iter=30, tol=0, accelerate=False)
    assert fit.e_steps == 31 and fit.log_likelihood < expected - 100


def test_clear_clusters_need_one_start():
    rng = np.random.default_rng(0)
    x = rng.normal(CENTRES[rng.integers(3, size=2000)])
    assert latentia.fit("gmm", x, 3).e_steps <= latentia.fit("gmm", x, 3, n_init=1).e_steps + 3


def test_moves_do_not_collapse_a_state_onto_repeated_rows():
    x, _ = generate_small_clusters()
    x[:6] = [3.5, 3.5]
    fit = latentia.fit("gmm", x, len(SIZES))
    assert not fit.collapsed and np.linalg.eigvalsh(fit.params["covariances"]).min() > 0.1


def test_version1_checkpoint_resumes_to_the_uninterrupted_fit(tmp_path):
    """The file holds the first 12 E-steps of this call under the search that had no moves and no outlier check."""
    path = shutil.copy(Path(__file__).with_name("multistart.checkpoint"), tmp_path)
    x = generate_checkpoint_data()
    with pytest.warns(FitWarning, match=f"row {len(x)} "):
        expected, resumed, replayed = (
            latentia.fit("gmm", x, len(SIZES), checkpoint=each) for each in (None, path, path)
        )
    np.testing.assert_allclose(sort_rows(resumed.params["means"]), CENTRES, atol=0.3)
    assert resumed.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    np.testing.assert_array_equal(replayed.history, resumed.history)
