"""scikit-learn's arguments and attributes, and the inputs that every estimator shares."""

import warnings

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn import mixture
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_estimator

from latentia import estimators

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")
X, SPECIES = load_iris(return_X_y=True)


@pytest.mark.filterwarnings("ignore")
def test_bayesian_mixture_passes_check_estimator():
    results = check_estimator(estimators.BayesianGaussianMixture())
    assert sum(result["status"] == "passed" for result in results) > 35


@pytest.mark.parametrize("prior_type", ["dirichlet_process", "dirichlet_distribution"])
def test_bayesian_mixture_is_a_fixed_point_of_scikit_learns_update(prior_type):
    arguments = {"n_components": 3, "weight_concentration_prior_type": prior_type, "mean_precision_prior": 0.5}
    ours = estimators.BayesianGaussianMixture(**arguments, random_state=0).fit(X)
    peer = mixture.BayesianGaussianMixture(**arguments, reg_covar=0, max_iter=1, warm_start=True).fit(X)
    names = "weight_concentration_", "mean_precision_", "means_", "degrees_of_freedom_", "covariances_"
    for name in *names, "precisions_cholesky_":
        setattr(peer, name, getattr(ours, name))
    np.testing.assert_allclose(ours.score_samples(X), peer.score_samples(X))
    np.testing.assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-9)
    peer.fit(X)
    for name in *names, "weights_", "covariance_prior_":
        np.testing.assert_allclose(getattr(ours, name), getattr(peer, name), rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("covariance_type", ["diag", "spherical", "tied"])
def test_bayesian_mixture_of_one_component_has_scikit_learns_posterior(covariance_type):
    arguments = {"covariance_type": covariance_type, "mean_prior": [1, 2, 3, 4], "reg_covar": 0.0}
    ours, peer = (module.BayesianGaussianMixture(**arguments).fit(X) for module in (estimators, mixture))
    for name in "means_", "covariances_", "degrees_of_freedom_", "mean_precision_":
        np.testing.assert_allclose(getattr(ours, name), getattr(peer, name), err_msg=name)


def test_bayesian_mixture_fits_a_constant_and_a_duplicated_column():
    rows = np.column_stack([X, X[:, 0], np.ones(150)])
    labels = estimators.BayesianGaussianMixture(n_components=2, random_state=0).fit_predict(rows)
    assert adjusted_rand_score(labels, SPECIES == 0) == 1


@pytest.mark.parametrize("init_params", ["kmeans", "k-means++", "random", "random_from_data"])
def test_init_params_reaches_the_optimum(init_params):
    model = estimators.GaussianMixture(2, init_params=init_params, n_init=4, random_state=0).fit(X)
    assert model.score(X) == pytest.approx(mixture.GaussianMixture(2, tol=1e-9, random_state=0).fit(X).score(X))
    assert len(model.lower_bounds_) == model.n_iter_ and model.lower_bounds_[-1] == model.lower_bound_


def test_random_from_data_starts_at_rows():
    model = estimators.GaussianMixture(3, init_params="random_from_data", max_iter=0, random_state=0).fit(X)
    assert all((mean == X).all(1).any() for mean in model.means_)


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (estimators.GaussianMixture(3, warm_start=True), "max_iter"),
        (estimators.BayesianGaussianMixture(n_components=3, warm_start=True), "max_iter"),
        (estimators.GaussianHMM(3, init_params=""), "n_iter"),
    ],
)
def test_single_steps_in_a_loop_converge(model, limit):
    model.set_params(random_state=0, **{limit: 1})
    step_count = next(count for count in range(1, 2000) if model.fit(X).converged_)
    objective = model.history_[-1]
    assert step_count > 3
    assert model.set_params(**{limit: 500}).fit(X).history_[-1] == pytest.approx(objective, abs=1e-5)


def test_model_can_be_assigned_by_its_precision_factors():
    model, covariance = estimators.GaussianMixture(), np.cov(X.T)
    model.weights_, model.means_ = np.ones(1), X[:1]
    model.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv([covariance]))
    expected = multivariate_normal(X[0], covariance).logpdf(X)
    np.testing.assert_allclose(model.score_samples(X), expected)
    assert model.aic(X) == pytest.approx(2 * 14 - 2 * expected.sum())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"init_params": "best"}, "init_params"),
        ({"weights_init": [2, 2]}, "weights"),
        ({"precisions_init": -np.array([np.eye(4)] * 2)}, "precision"),
        ({"n_components": 200}, "n_samples >= n_components"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimators.GaussianMixture(**{"n_components": 2, **arguments}).fit(X)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("GaussianMixture", X),
        ("BayesianGaussianMixture", X),
        ("GaussianHMM", X),
        ("GMMHMM", X),
        ("PoissonHMM", X.astype(int)),
        ("MultinomialHMM", X.astype(int)),
        ("CategoricalHMM", X[:, 0].astype(int)),
    ],
)
def test_masked_entries_are_missing_in_every_method(name, rows):
    mask = np.zeros(rows.shape, bool)
    mask[5::10] = True
    masked, missing = np.ma.array(np.where(mask, 999, rows), mask=mask), np.where(mask, np.nan, rows)
    actual, expected = (getattr(estimators, name)(n_components=2, random_state=0) for _ in range(2))
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(actual.fit(masked).history_, expected.fit(missing).history_)
    for method in "score", "predict", "predict_proba", "bic", "filter_proba":
        if hasattr(actual, method):
            np.testing.assert_array_equal(getattr(actual, method)(masked), getattr(expected, method)(missing))
    if hasattr(actual, "partial_fit"):
        np.testing.assert_array_equal(actual.partial_fit(masked).history_, expected.partial_fit(missing).history_)
