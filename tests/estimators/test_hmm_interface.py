"""hmmlearn's arguments, attributes and methods, against hmmlearn or a direct computation."""

import inspect
import itertools
import pickle

import numpy as np
import pytest
from hmmlearn import hmm, vhmm
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn import mixture
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from latentia import estimators

pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")
X = load_iris().data
SYMBOLS = (X[:, :1] - 4).astype(int)
LENGTHS = [40, 1, 109]
CHAIN = {"startprob_": [0.3, 0.7], "transmat_": [[0.9, 0.1], [0.2, 0.8]]}
TABLE = [[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]]
COVARIANCES = {"diag": np.ones((2, 4)), "spherical": [1.0, 2.0], "tied": np.eye(4), "full": [np.eye(4)] * 2}
CHAIN_PRIORS = {"startprob_prior": np.array([2.0, 5.0]), "transmat_prior": np.array([[3.0, 1.5], [2.0, 7.0]])}


def assign_attributes(model, **attributes):
    for name, value in attributes.items():
        setattr(model, name, np.array(value, float)[()])
    return model


def build_gaussian_hmm(**arguments):
    model = estimators.GaussianHMM(2, init_params="", **arguments)
    return assign_attributes(model, **CHAIN, means_=X[::75], covars_=COVARIANCES[model.covariance_type])


def fit_both(name, rows, start, n_iter=4, **arguments):
    """Our model and hmmlearn's after the same plain EM steps, which must agree on every attribute in `start`."""
    peer_class = getattr(hmm, name, None) or getattr(vhmm, name)
    shared = {"n_iter": n_iter, "tol": -np.inf, "init_params": "", **arguments}
    ours = assign_attributes(getattr(estimators, name)(2, accelerate=False, **shared), **start).fit(rows, LENGTHS)
    peer = assign_attributes(peer_class(2, **shared), **start).fit(rows, LENGTHS)
    if arguments.get("covariance_type") == "spherical" and name == "GaussianHMM":
        peer.covars_ = peer._covars_.reshape(2, -1)[:, 0]  # its fit leaves a shape that its own getter misreads
    for attribute in start:
        np.testing.assert_allclose(getattr(ours, attribute), getattr(peer, attribute), atol=1e-8, err_msg=attribute)
    assert ours.score(rows, LENGTHS) == pytest.approx(peer.score(rows, LENGTHS))
    return ours, peer


@pytest.mark.parametrize("name", [name for name in estimators.__all__ if "Monitor" not in name])
def test_signature_starts_with_the_peers_arguments(name):
    peer = next(getattr(module, name) for module in (hmm, vhmm, mixture) if hasattr(module, name))
    expected, actual = (
        [(parameter.name, parameter.kind) for parameter in inspect.signature(cls).parameters.values()]
        for cls in (peer, getattr(estimators, name))
    )
    assert actual[: len(expected)] == expected
    model = getattr(estimators, name)(n_components=3)
    assert clone(model).get_params() == model.get_params()


@pytest.mark.parametrize("params", ["stmc", "stm"])
@pytest.mark.parametrize("covariance_type", COVARIANCES)
def test_gaussian_priors_give_hmmlearns_steps(covariance_type, params):
    scatter = 2.0 if covariance_type in ("diag", "spherical") else np.eye(4) + 0.5
    priors = {"means_prior": X[[10, 140]], "means_weight": 3.0, "covars_prior": scatter, "covars_weight": 9.0}
    start = {**CHAIN, "means_": X[::75], "covars_": COVARIANCES[covariance_type]}
    arguments = {"covariance_type": covariance_type, "params": params, **priors, **CHAIN_PRIORS}
    ours, peer = fit_both("GaussianHMM", X, start, **arguments)
    assert ours.bic(X, LENGTHS) == pytest.approx(peer.bic(X, LENGTHS))
    assert np.diff(ours.history_).min() > -1e-9  # rounding error at the mode


def test_covariance_prior_with_held_means():
    model = estimators.GaussianHMM(1, params="c", init_params="c", means_weight=2, covars_prior=3, covars_weight=5)
    assign_attributes(model, means_=[[1.0]]).fit([[2.0], [4.0]])
    assert model.covars_.item() == pytest.approx((3 + 2 * 1**2 + 1**2 + 3**2) / (4 + 2))


@pytest.mark.parametrize("covariance_type", COVARIANCES)
def test_accelerated_fit_reaches_the_posterior_mode(covariance_type):
    priors = {"means_weight": 0.5, "covars_prior": 2.0, "covars_weight": 9.0, **CHAIN_PRIORS}
    accelerated = build_gaussian_hmm(covariance_type=covariance_type, **priors).fit(X)
    plain = build_gaussian_hmm(covariance_type=covariance_type, accelerate=False, tol=0, n_iter=200, **priors).fit(X)
    np.testing.assert_allclose(accelerated.covars_, plain.covars_, atol=1e-4)
    assert np.diff(plain.history_).min() > -1e-9


@pytest.mark.parametrize("concentration", [0.5, 2.5])
def test_dirichlet_priors_give_hmmlearns_steps_and_keep_zeros(concentration):
    start = {**CHAIN, "transmat_": [[0.9, 0.1], [0, 1]], "emissionprob_": TABLE}
    priors = {"emissionprob_prior": concentration, "transmat_prior": concentration}
    ours, _ = fit_both("CategoricalHMM", SYMBOLS, start, n_iter=12, **priors)
    assert ours.transmat_[1, 0] == 0


def test_gamma_prior_adds_pseudo_observations():
    model = estimators.PoissonHMM(1, lambdas_prior=[6, 1], lambdas_weight=2).fit([[1, 0], [2, 4], [9, 5]])
    np.testing.assert_allclose(model.lambdas_, [[(6 + 12) / (2 + 3), (1 + 9) / (2 + 3)]])


@pytest.mark.parametrize(
    ("covariance_type", "covariances", "covars_prior"),
    [
        ("tied", [np.eye(4), 2 * np.eye(4)], np.eye(4)),
        ("full", np.tile(np.eye(4), (2, 2, 1, 1)), np.eye(4)),
        ("diag", np.ones((2, 2, 4)), 2.0),
        ("spherical", np.ones((2, 2)), 2.0),
    ],
)
def test_component_priors_give_hmmlearns_steps(covariance_type, covariances, covars_prior):
    start = {**CHAIN, "weights_": [[0.5, 0.5], [0.2, 0.8]], "means_": X[::38].reshape(2, 2, 4), "covars_": covariances}
    priors = {"weights_prior": 3.0, "means_prior": 1.0, "means_weight": 0.1, "covars_weight": 3.0}
    arguments = {"n_mix": 2, "covariance_type": covariance_type, "covars_prior": covars_prior, **priors}
    for params in "stmw", "stcw":  # hmmlearn takes variances about the old means, so each is updated alone
        ours, peer = fit_both("GMMHMM", X, start, params=params, **arguments)
    np.testing.assert_array_equal(ours.predict(X), peer.predict(X))


def test_multinomial_hmm_gives_hmmlearns_steps_and_samples():
    ours, peer = fit_both("MultinomialHMM", X.astype(int), {**CHAIN, "emissionprob_": TABLE})
    np.testing.assert_array_equal(ours.n_trials, peer.n_trials)
    with pytest.raises(ValueError, match="single integer"):
        ours.sample(3)
    ours.n_trials = 50
    counts, states = ours.sample(200, random_state=0, currstate=1)
    assert (counts.sum(1) == 50).all()
    state = np.bincount(states).argmax()
    np.testing.assert_allclose(counts[states == state].mean(0) / 50, ours.emissionprob_[state], atol=0.03)
    with pytest.raises(ValueError, match="n_trials is 50"):
        ours.fit(X.astype(int))


def build_dirichlet_start(**posteriors):
    start = {f"{name}posterior_": 10 * np.array(value) for name, value in posteriors.items()}
    return start | {f"{name}prior_": np.array(value)[..., ::-1] for name, value in posteriors.items()}


def test_variational_categorical_hmm_gives_hmmlearns_steps():
    ours, peer = fit_both("VariationalCategoricalHMM", SYMBOLS, build_dirichlet_start(**CHAIN, emissionprob_=TABLE))
    np.testing.assert_allclose(ours.emissionprob_, peer.emissionprob_)


@pytest.mark.parametrize("covariance_type", COVARIANCES)
def test_variational_gaussian_hmm_gives_hmmlearns_steps(covariance_type):
    # With several columns, hmmlearn's E-step uses a Wishart's moments for a diagonal precision; one step hides that.
    dof, scale = 6.0 if covariance_type == "tied" else [6.0, 6.0], np.array(COVARIANCES[covariance_type])
    start = build_dirichlet_start(**CHAIN) | {"means_prior_": X[[9, 99]], "means_posterior_": X[::75]}
    start |= {"beta_prior_": [0.5, 2], "beta_posterior_": [9, 20], "dof_prior_": dof, "dof_posterior_": dof}
    start |= {"scale_prior_": scale / 2, "scale_posterior_": 3 * scale}
    n_iter = 4 if covariance_type in ("full", "tied") else 1
    ours, peer = fit_both("VariationalGaussianHMM", X, start, n_iter, covariance_type=covariance_type)
    np.testing.assert_allclose(ours.covars_, peer.covars_)


def test_variational_hmm_finds_the_same_states_in_any_unit():
    first, second = (estimators.VariationalGaussianHMM(3, random_state=0).fit(X * unit) for unit in (1, 1e-4))
    np.testing.assert_array_equal(first.predict(X), second.predict(X * 1e-4))
    with pytest.raises(ValueError, match="lacks 's'"):
        estimators.VariationalGaussianHMM(3, params="mc").fit(X)


@pytest.mark.parametrize(("covariance_type", "copy_factor"), [("full", 0), ("full", 1), ("full", 100), ("diag", 0)])
def test_variational_hmm_keeps_its_states_with_constant_or_duplicated_columns(covariance_type, copy_factor):
    states = np.repeat([0, 1] * 4, 40)
    signal = np.random.default_rng(0).normal(2.5 * states[:, None], size=(len(states), 1))
    rows = np.hstack([signal, copy_factor * signal, 1 - copy_factor * signal])
    predicted = estimators.VariationalGaussianHMM(2, covariance_type, random_state=0).fit(rows).predict(rows)
    assert max(np.mean(predicted == states), np.mean(predicted != states)) > 0.97


def test_map_decoding_and_stationary_distribution():
    ours = assign_attributes(estimators.CategoricalHMM(2, algorithm="map"), **CHAIN, emissionprob_=TABLE)
    peer = assign_attributes(hmm.CategoricalHMM(2, algorithm="map"), **CHAIN, emissionprob_=TABLE)
    for algorithm in None, "viterbi":
        actual, expected = (model.decode(SYMBOLS, LENGTHS, algorithm) for model in (ours, peer))
        assert actual[0] == pytest.approx(expected[0])
        np.testing.assert_array_equal(actual[1], expected[1])
    assert ours.aic(SYMBOLS) == pytest.approx(peer.aic(SYMBOLS))
    np.testing.assert_allclose(ours.get_stationary_distribution(), [2 / 3, 1 / 3])
    np.testing.assert_allclose(
        assign_attributes(ours, transmat_=[[0, 1], [1, 0]]).get_stationary_distribution(), [0.5, 0.5]
    )


def test_sample_starts_in_currstate():
    model = assign_attributes(
        estimators.PoissonHMM(2), startprob_=[1, 0], transmat_=[[0, 1], [1, 0]], lambdas_=[[0.1], [50]]
    )
    counts, states = model.sample(4, random_state=0, currstate=1)
    assert states.tolist() == [1, 0, 1, 0] and counts.dtype.kind == "i" and counts[0, 0] > 20
    with pytest.raises(ValueError, match="currstate"):
        model.sample(4, currstate=2)


def test_n_features_follows_the_data_unless_it_is_set():
    model = estimators.CategoricalHMM(2, random_state=0)
    assert model.n_features is None
    assert model.fit(SYMBOLS).n_features == 4
    assert model.fit(SYMBOLS + 1).n_features == 5
    assert estimators.CategoricalHMM(2, n_features=9).fit(SYMBOLS).emissionprob_.shape == (2, 9)
    with pytest.raises(ValueError, match="symbol 3"):
        estimators.CategoricalHMM(2, n_features=3).fit(SYMBOLS)


@pytest.mark.parametrize("params", ["mc", "st", ""])
def test_unset_parameters_can_be_held(params):
    model = estimators.GaussianHMM(2, params=params, random_state=0).fit(X)
    start = estimators.GaussianHMM(2, params=params, random_state=0, n_iter=0).fit(X)
    held = "transmat_" if params == "mc" else "means_"
    np.testing.assert_array_equal(getattr(model, held), getattr(start, held))


def test_monitor_reports_the_fit():
    model = build_gaussian_hmm(n_iter=3, accelerate=False)
    initial_score = model.score(X)
    with pytest.warns(ConvergenceWarning):
        model.fit(X)
    monitor = pickle.loads(pickle.dumps(model)).monitor_
    assert (monitor.converged, monitor.iter, monitor.n_iter, len(monitor.history)) == (False, 3, 3, 3)
    assert monitor.history[0] == pytest.approx(initial_score)
    model.monitor_.n_iter = 500
    assert model.fit(X).monitor_.converged


def test_custom_monitor_stops_the_fit():
    class StopAfterTwo(estimators.ConvergenceMonitor):
        converged = property(lambda self: self.iter == 2)

    model = build_gaussian_hmm()
    model.monitor_ = StopAfterTwo(0, 10, False)
    expected = build_gaussian_hmm(n_iter=2, accelerate=False).fit(X)
    np.testing.assert_allclose(model.fit(X).means_, expected.means_)
    np.testing.assert_allclose(model.monitor_.history, expected.history_[:-1])


def test_overwritten_attribute_is_logged_but_a_refit_is_not(caplog):
    model = estimators.GaussianHMM(2, random_state=0).fit(X).fit(X)
    assert not caplog.records
    assign_attributes(model, startprob_=[0.5, 0.5]).fit(X)
    assert "startprob_ will be overwritten" in caplog.text


@pytest.mark.parametrize(
    ("covariance_type", "covariances"),
    [
        ("diag", [[[2, 1], [1, 2]]] * 2),
        ("diag", [[1, -1], [1, 1]]),
        ("tied", [np.eye(2), 2 * np.eye(2)]),
        ("spherical", [np.diag([1, 2])] * 2),
        ("spherical", [[1, 2], [1, 1]]),
        ("full", [[[1, 2], [2, 1]]] * 2),
    ],
)
def test_covariances_that_contradict_their_type_are_refused(covariance_type, covariances):
    with pytest.raises(ValueError, match="covars_"):
        estimators.GaussianHMM(2, covariance_type).covars_ = covariances


@pytest.mark.parametrize("covariance_type", COVARIANCES)
def test_covariances_can_be_assigned_as_they_are_read(covariance_type):
    model = build_gaussian_hmm(covariance_type=covariance_type)
    expected = model.score(X)
    model.covars_ = model.covars_
    assert model.score(X) == expected


@pytest.mark.parametrize(
    "arguments",
    [{"algorithm": "best"}, {"implementation": "fast"}, {"n_iter": 5, "max_iter": 6}, {"transmat_prior": [1, 2, 3]}],
)
def test_invalid_argument_is_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        estimators.GaussianHMM(2, **arguments).fit(X)


def test_unnormalised_attribute_is_refused():
    with pytest.raises(ValueError, match="transmat_ must sum to 1"):
        assign_attributes(build_gaussian_hmm(), transmat_=[[1, 1], [1, 1]]).score(X)


def test_row_weights_match_enumeration_of_paths():
    x, weights = np.array([0.1, 2.0, 50.0, 1.7, -0.4, 1.0]), np.array([1, 0.5, 0, 3, 1, 2])
    model = estimators.GaussianHMM(2, init_params="", n_iter=1)
    assign_attributes(model, **CHAIN, means_=[[0], [2]], covars_=[[1], [1]]).fit(x[:, None], sample_weight=weights)
    paths = np.array(list(itertools.product([0, 1], repeat=len(x))))
    log_joint = np.log(CHAIN["startprob_"])[paths[:, 0]] + norm.logpdf(x, 2 * paths) @ weights
    log_joint += np.log(CHAIN["transmat_"])[paths[:, :-1], paths[:, 1:]].sum(1)
    posterior, indicators = np.exp(log_joint - logsumexp(log_joint)), np.eye(2)[paths]
    responsibilities = np.einsum("p,ptk,t->kt", posterior, indicators, weights)
    counts = np.einsum("p,ptj,ptk->jk", posterior, indicators[:, :-1], indicators[:, 1:])
    assert model.history_[0] == pytest.approx(logsumexp(log_joint))
    np.testing.assert_allclose(model.means_[:, 0], responsibilities @ x / responsibilities.sum(1))
    np.testing.assert_allclose(model.transmat_, counts / counts.sum(1, keepdims=True))


def test_row_weight_of_two_repeats_the_observation():
    weighted = estimators.PoissonHMM(2, random_state=0).fit(X.astype(int), sample_weight=np.full(150, 2))
    repeated = estimators.PoissonHMM(2, random_state=0).fit(np.tile(X.astype(int), 2))
    assert weighted.history_[-1] == pytest.approx(repeated.history_[-1])


def test_row_weight_of_zero_is_a_missing_observation():
    is_kept = np.arange(150) % 7 > 0
    weighted = build_gaussian_hmm().fit(np.where(is_kept[:, None], X, 99), LENGTHS, sample_weight=is_kept)
    missing = build_gaussian_hmm().fit(np.where(is_kept[:, None], X, np.nan), LENGTHS)
    np.testing.assert_allclose(weighted.means_, missing.means_)
