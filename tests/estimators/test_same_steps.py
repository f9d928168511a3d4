import warnings

import numpy as np
import pytest
from hmmlearn import hmm
from sklearn import mixture
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from latentia import estimators

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")
X = load_iris().data
TEXTBOOK = {"tol": 0, "n_init": 1, "accelerate": False}
LENGTHS = [40, 1, 109]


@pytest.mark.filterwarnings("ignore")
def test_mixture_passes_check_estimator():
    results = check_estimator(estimators.GaussianMixture())
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("reg_covar", [0, 0.01])
@pytest.mark.parametrize(
    ("covariance_type", "precisions"),
    [("full", [np.eye(4)] * 3), ("tied", np.eye(4) * 2), ("diag", np.ones((3, 4))), ("spherical", [1, 2, 3])],
)
def test_the_same_steps_as_scikit_learn(covariance_type, precisions, reg_covar):
    start = {"weights_init": [0.2, 0.3, 0.5], "means_init": X[::50], "precisions_init": np.array(precisions, float)}
    shared = {"covariance_type": covariance_type, "max_iter": 5, "reg_covar": reg_covar, **start}
    with pytest.warns(ConvergenceWarning):
        estimators.GaussianMixture(3, **shared).fit(X)
    with warnings.catch_warnings(action="error"):  # tol=0 asks for just these steps
        ours = estimators.GaussianMixture(3, **shared, **TEXTBOOK).fit(X)
    peer = mixture.GaussianMixture(3, tol=0, **shared).fit(X)
    for name in "weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "n_iter_":
        np.testing.assert_allclose(getattr(ours, name), getattr(peer, name), atol=1e-9)
    for name in "score", "score_samples", "predict", "predict_proba", "bic", "aic":
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(peer, name)(X), atol=1e-8)


def test_warm_start_continues_the_fit():
    model = estimators.GaussianMixture(3, max_iter=2, warm_start=True, random_state=0, **TEXTBOOK)
    whole = estimators.GaussianMixture(3, max_iter=4, random_state=0, **TEXTBOOK).fit(X)
    np.testing.assert_allclose(model.fit(X).fit(X).means_, whole.means_)


def test_samples_follow_the_fit():
    model = estimators.GaussianMixture(2, random_state=0).fit(X)
    x, z = model.sample(20_000)
    np.testing.assert_allclose(np.cov(x[z == 1].T), model.covariances_[1], atol=0.03)


CASES = {
    "CategoricalHMM": (
        {},
        {},
        (X[:, :1] - 4).astype(int),
        {"emissionprob_": [[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]]},
    ),
    "PoissonHMM": ({}, {}, X.astype(int), {"lambdas_": X[::75]}),
    "GaussianHMM": ({}, {"covars_prior": 0}, X, {"means_": X[::75], "covars_": np.ones((2, 4))}),
    "GaussianHMM full": (
        {"covariance_type": "full", "params": "mc"},
        {"covars_prior": 0},
        X,
        {"means_": X[::75], "covars_": np.array([np.eye(4)] * 2)},
    ),
    "GMMHMM": (  # the peer takes variances about the old means, so they are held
        {"n_mix": 2, "params": "stmw"},
        {},
        X,
        {"weights_": np.full((2, 2), 0.5), "means_": X[::38].reshape(2, 2, 4), "covars_": np.ones((2, 2, 4))},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_same_steps_as_hmmlearn(case):
    name, (shared, no_priors, x, start) = case.split()[0], CASES[case]
    ours = getattr(estimators, name)(2, max_iter=4, init_params="", **shared, **TEXTBOOK)
    peer = getattr(hmm, name)(2, n_iter=4, tol=-np.inf, init_params="", **shared, **no_priors)
    start = {"startprob_": [0.3, 0.7], "transmat_": [[0.9, 0.1], [0.2, 0.8]], **start}
    for model in ours, peer:
        for attribute, value in start.items():
            setattr(model, attribute, np.array(value))
    assert ours.score(x, LENGTHS) == pytest.approx(peer.score(x, LENGTHS))
    ours.fit(x, LENGTHS), peer.fit(x, LENGTHS)
    for attribute in start:
        np.testing.assert_allclose(getattr(ours, attribute), getattr(peer, attribute), atol=1e-9)
    np.testing.assert_allclose(ours.predict_proba(x, LENGTHS), peer.predict_proba(x, LENGTHS), atol=1e-9)
    np.testing.assert_array_equal(ours.predict(x, LENGTHS), peer.predict(x, LENGTHS))
    assert ours.decode(x, LENGTHS)[0] == pytest.approx(peer.decode(x, LENGTHS)[0])
    assert [array.shape for array in ours.sample(5)] == [array.shape for array in peer.sample(5)]
