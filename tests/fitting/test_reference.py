"""Published fits, and the inputs on which other libraries go wrong, with default settings."""

import warnings

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import latentia
from latentia.errors import InputError
from latentia.fitting.warnings import ConvergenceWarning, FitWarning

pytestmark = pytest.mark.filterwarnings("error")
IRIS = load_iris()
GAUSSIAN, POISSON = {"family": "gaussian"}, {"family": "poisson"}


def run_textbook_steps(count, *call, **options):
    with warnings.catch_warnings(action="error", category=ConvergenceWarning):
        fit = latentia.fit(*call, max_iter=count, tol=0, accelerate=False, n_init=1, **options)
    assert not fit.converged
    return fit


def sort_by_mean(fit, name):
    return fit.params[name][np.argsort(fit.params["means"].reshape(len(fit.params["means"]), -1)[:, 0])]


def test_density_of_a_worked_example():
    init = {"weights": [0.3, 0.7], "means": [[1, 3], [2, 4]], "covariances": np.eye(2)}
    fit = latentia.fit("gmm", [[2.0, 2.0]], 2, init=init, max_iter=0)
    assert fit.log_likelihood == pytest.approx(-3.42214184457, abs=1e-11)


def test_three_coins():
    y = np.array([1, 1, 0, 1, 0, 0, 1, 0, 1, 1.0])
    fit = latentia.fit(latentia.models.three_coins, y)
    assert [fit.params["weights"][0], *fit.params["probs"]] == pytest.approx([0.406417, 0.536842, 0.643243], abs=1e-6)
    with pytest.warns(FitWarning, match="started identical"):
        fit = latentia.fit(latentia.models.three_coins, y, init={"weights": [0.5, 0.5], "probs": [0.5, 0.5]})
    assert [fit.params["weights"][0], *fit.params["probs"]] == pytest.approx([0.5, 0.6, 0.6])


@pytest.mark.parametrize(("count", "probs"), [(1, [0.7130, 0.5813]), (10, [0.7967, 0.5197])])
def test_two_coins(count, probs):
    fit = run_textbook_steps(count, latentia.models.two_coins, np.array([5, 9, 8, 4, 7.0]), 10)
    assert fit.params["probs"] == pytest.approx(probs, abs=5e-5)
    assert len(fit.history) == count + 1


@pytest.mark.parametrize("seed", range(3))
def test_slow_poisson_mixture_within_100_e_steps(seed):
    counts = np.arange(40)  # far enough for the truth to be the maximum
    days = 1000 * stats.poisson.pmf(counts[:, None], [1.25, 2.5]) @ [0.4, 0.6]
    fit = latentia.fit("mixture", counts, 2, kwargs=POISSON, weights=days, n_init=1, seed=seed)
    assert fit.converged and fit.e_steps <= 100 and np.diff(fit.history).min() > -1e-9
    assert sorted(fit.params["rates"]) == pytest.approx([1.25, 2.5], abs=1e-4)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("units", [1, 1e-4, [1e-6, 1, 1e5, 3]])
def test_iris_clustering_is_scale_invariant(units, seed):
    fit = latentia.fit("gmm", IRIS.data * units, 3, seed=seed)
    assert adjusted_rand_score(IRIS.target, fit.decode()["z"]) == pytest.approx(0.904, abs=1e-3)


@pytest.mark.parametrize("covariance", ["tied", "diagonal", "spherical"])
def test_constrained_covariances_are_affine_equivariant(covariance):
    units = 1e-5 if covariance == "spherical" else np.array([1e-6, 1, 1e5, 3])
    plain, scaled = (latentia.fit("gmm", x, 4, covariance) for x in (IRIS.data, (IRIS.data + 100) * units))
    np.testing.assert_array_equal(plain.decode()["z"], scaled.decode()["z"])
    np.testing.assert_allclose(scaled.params["means"] / units - 100, plain.params["means"], atol=1e-4)


@pytest.mark.parametrize("offset", [1e7, 1e8])
def test_large_offset_preserves_precision(offset):
    x = np.random.default_rng(0).normal(size=(400, 2)) + np.repeat([[0], [5]], 200, 0)
    near, far = latentia.fit("gmm", x, 2), latentia.fit("gmm", x + offset, 2)
    np.testing.assert_allclose(sort_by_mean(far, "means") - offset, sort_by_mean(near, "means"), atol=1e-6)
    np.testing.assert_allclose(sort_by_mean(far, "covariances"), sort_by_mean(near, "covariances"), atol=1e-6)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("centres", [[0, 1e8], [0, 30, 1e8], [-1e8, 0, 1e8, 1e8 + 30]])
def test_tight_clusters_far_apart(centres, covariance):
    groups = np.random.default_rng(0).normal(size=(len(centres), 100, 2)) + np.outer(centres, [1, 0])[:, None]
    fit = latentia.fit("gmm", groups.reshape(-1, 2), len(centres), covariance)
    variances = sort_by_mean(fit, "covariances")
    np.testing.assert_allclose(variances.diagonal(0, 1, 2) if covariance == "full" else variances, groups.var(1), 1e-6)


def test_small_variance_is_not_treated_as_collapse():
    rng = np.random.default_rng(0)
    narrow = rng.normal(9, 1e-7, 50)
    fit = latentia.fit("gmm", np.r_[rng.normal(size=200), narrow], 2)
    assert sort_by_mean(fit, "covariances")[1] == pytest.approx(narrow.var(), rel=1e-5, abs=0)


def test_float32_is_summed_in_float64():
    x = np.repeat(np.float32([[9999, 9999], [0, 0]]), 500, 0)
    assert latentia.fit("gmm", x, 2, "diagonal", ridge=0.1).params["covariances"] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("extra", "covariance", "cause"),
    [
        (np.full(150, 0.1), "full", "column 4 is constant"),
        (np.zeros(150), "diagonal", "column 4 is constant"),
        (IRIS.data[:, 1], "full", "columns 1, 4 are linearly dependent"),
        (IRIS.data[:, 0] / 3 - IRIS.data[:, 2], "tied", "columns 0, 2, 4 are linearly dependent"),
    ],
)
def test_redundant_column_is_named_and_changes_no_cluster(extra, covariance, cause):
    with pytest.warns(FitWarning, match=cause):
        fit = latentia.fit("gmm", np.c_[IRIS.data, extra], 3, covariance)
    plain = latentia.fit("gmm", IRIS.data, 3, covariance)
    assert fit.converged and adjusted_rand_score(plain.decode()["z"], fit.decode()["z"]) == 1


def test_more_states_than_distinct_points():
    x = np.repeat([[0.0, 1], [2, 3], [5, 1]], 20, 0)
    with pytest.warns(FitWarning, match="too few distinct points"):
        fit = latentia.fit("gmm", x, 5)
    assert np.isfinite(fit.log_likelihood) and len(set(fit.decode()["z"])) == 3
    with pytest.raises(InputError, match="5 states cannot be identified from 3 rows"):
        latentia.fit("gmm", x[::20], 5)


@pytest.mark.parametrize("seed", range(3))
def test_multistart_discards_collapsed_runs(seed):
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=150), rng.normal(6, 1, 150), [11.0, 11.0]]
    assert latentia.fit("gmm", x, 3, seed=seed).params["covariances"].min() > 1e-3


def test_overlapping_components_do_not_stop_early():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(size=4500), rng.normal(2.5, 1, 500)]

    def compute_loss(p):
        return -np.log(stats.norm.pdf(x[:, None], p[1:3], p[3:]) @ [p[0], 1 - p[0]]).sum()

    best = optimize.minimize(
        compute_loss, [0.9, 0, 2.5, 1, 1], method="Nelder-Mead", options={"fatol": 1e-9, "maxfev": 3000}
    )
    fit = latentia.fit("gmm", x, 2)
    assert fit.converged and fit.log_likelihood == pytest.approx(-best.fun, abs=1e-5)


def test_identical_components():
    with pytest.warns(FitWarning, match="started identical"):
        latentia.fit("gmm", IRIS.data[:, 2], 2, init={"weights": [0.5, 0.5], "means": 3.0, "covariances": 1.0})
    separated = latentia.fit("gmm", IRIS.data[:, 2], 2, init={"weights": [0.5, 0.5], "covariances": 1.0})
    assert np.ptp(separated.params["means"]) > 3


def test_reaching_max_iter_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not latentia.fit("gmm", IRIS.data, 3, max_iter=2).converged


def test_variance_is_estimated_about_fixed_mean():
    fit = latentia.fit("gmm", [2.0, 4.0], 1, fixed={"means": [1.0]})
    assert fit.params["covariances"] == pytest.approx(5) and fit.params["means"] == 1 and fit.n_parameters == 1


@pytest.mark.parametrize(
    ("mean", "x", "expected"), [(40, [40.0, 0, 0], -803.660684), (4, [4.0] * 100 + [0.0] * 200, -1107.877464)]
)
def test_no_underflow_and_no_impossible_path(mean, x, expected):
    init = {"start": [0.5, 0.5], "transition": [[0.9, 0.1], [0, 1]], "means": [0, mean], "covariances": 1.0}
    fit = latentia.fit("hmm", x, None, 2, kwargs=GAUSSIAN, init=init, max_iter=0)
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-6) == fit.score()
    assert np.diff(fit.decode()["z"]).min() >= 0 and np.diff(fit.sample_states(seed=0)["z"]).min() >= 0


@pytest.mark.parametrize("n_init", [None, 1])
def test_zero_transition_stays_zero(n_init):
    rng = np.random.default_rng(0)
    runs = rng.integers(3, 12, (30, 3))
    x = rng.normal(np.repeat(np.tile([4.0, 0, 8], 30), runs.ravel()))
    init = {"start": [1, 0, 0], "transition": [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]]}
    fit = latentia.fit("hmm", x, runs.sum(1), 3, kwargs=GAUSSIAN, init=init, n_init=n_init)
    np.testing.assert_array_equal(fit.params["transition"] > 0, np.array(init["transition"]) > 0)
    assert fit.params["means"] == pytest.approx([4, 0, 8], abs=0.2) and fit.n_parameters == 8


def test_parameters_with_no_data_keep_their_values():
    x, transition = np.random.default_rng(0).normal([0, 5] * 20), [[0.7, 0.3, 0], [0.4, 0.6, 0], [0.2, 0.3, 0.5]]
    init = {"start": [0.5, 0.5, 0], "transition": transition, "means": [1, 4, 9], "covariances": 2.0}
    unreachable = latentia.fit("hmm", x, None, 3, kwargs=GAUSSIAN, init=init).params
    assert [unreachable["means"][2], unreachable["covariances"][2]] == pytest.approx([9, 2])
    assert unreachable["transition"][2] == pytest.approx(transition[2])
    singles = latentia.fit("hmm", x, [1] * 40, 3, kwargs=GAUSSIAN, init=init).params
    np.testing.assert_allclose(singles["transition"], transition)
    last = latentia.fit("hmm", [0, 0, 1], None, 2, labels=[0, 0, 1], init={"transition": [[0.5, 0.5], [0.1, 0.9]]})
    assert last.params["transition"][1] == pytest.approx([0.1, 0.9])


def test_unseen_symbol_is_named():
    fit = latentia.fit("hmm", [0, 1, 3, 3, 1, 0, 0, 3], None, 2)
    assert fit.decode([0, 1])["z"].shape == (2,) and fit.score([0, 2]) == -np.inf
    for symbol in 2, 7:
        with pytest.raises(InputError, match=str(symbol)):
            fit.decode([0, symbol, 1])


def test_missing_values_are_integrated_out():
    """With x always seen, the maximum has a closed form: the marginal of x, and the regression of y on x."""
    x, y = np.random.default_rng(0).multivariate_normal([1e3, 2], [[1, 0.8], [0.8, 1]], 200).T
    is_observed = x < 1e3
    slope, intercept = np.polyfit(x[is_observed], y[is_observed], 1)
    fit = latentia.fit("gmm", np.c_[x, np.where(is_observed, y, np.nan)], 1)
    assert fit.params["means"][0] == pytest.approx([x.mean(), intercept + slope * x.mean()], abs=1e-4)
    assert fit.params["covariances"][0, 0, 1] == pytest.approx(slope * x.var(), abs=1e-4)


def test_clusters_with_missing_values():
    x = np.where(np.random.default_rng(0).random(IRIS.data.shape) < 0.1, np.nan, IRIS.data)
    x[0] = np.nan
    fit = latentia.fit("gmm", x, 3)
    assert adjusted_rand_score(IRIS.target, fit.decode()["z"]) > 0.8
    assert fit.posterior()["z"][0] == pytest.approx(fit.params["weights"])


@pytest.mark.parametrize("call", [("gmm", 2), ("gmm", 2, "diagonal"), ("mixture", 2, "categorical")])
def test_column_with_no_values_is_named(call):
    with pytest.raises(InputError, match="column 1 "):
        latentia.fit(call[0], np.where([False, True, False, False], np.nan, IRIS.data.round()), *call[1:])
