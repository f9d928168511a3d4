"""The Bayesian methods against posteriors that are known exactly, by summing over every assignment of states."""

import itertools
import sys
from functools import partial

import arviz
import example_programs
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats
from scipy.special import betaln, gammaln, logsumexp, multigammaln, softmax
from sklearn.datasets import load_iris
from sklearn.mixture import BayesianGaussianMixture

import latentia
from latentia.errors import InputError
from latentia.fitting.warnings import ConvergenceWarning, FitWarning
from latentia.inference.bayesian.label_switching import LabelSymmetry
from latentia.inference.bayesian.mcmc import compute_mixing_diagnostics

IRIS = load_iris().data
X = np.array([[-1.2, -0.3], [-0.8, 0.1], [-1.5, -0.9], [0.1, 0.4], [1.4, 1.9], [2.0, 1.1], [1.1, 1.5]])
PRIOR = {"concentration": 2.0, "centre": [0.2, 0.0], "count": 0.5, "df": 4.0, "scale": [[1.0, 0.2], [0.2, 0.6]]}
GIBBS = {"method": "gibbs", "draws": 600, "warmup": 50}
SAMPLERS = GIBBS, {"method": "nuts", "draws": 500, "warmup": 150, "chains": 1}


def compute_log_beta(a):
    return gammaln(a).sum() - gammaln(np.sum(a))


def compute_normal_wishart_posterior(x):
    """The evidence for one component's rows, and the posterior means of its mean and its precision."""
    (n, D), m0, k0, v0 = x.shape, np.array(PRIOR["centre"]), PRIOR["count"], PRIOR["df"]
    k, v, prior_scatter = k0 + n, v0 + n, np.linalg.inv(PRIOR["scale"])
    m = (k0 * m0 + x.sum(0)) / k
    posterior_scatter = prior_scatter + x.T @ x + k0 * np.outer(m0, m0) - k * np.outer(m, m)
    log_determinants = v0 * np.linalg.slogdet(prior_scatter)[1] - v * np.linalg.slogdet(posterior_scatter)[1]
    evidence = (
        (log_determinants + D * np.log(k0 / k) - n * D * np.log(np.pi)) / 2
        + multigammaln(v / 2, D)
        - multigammaln(v0 / 2, D)
    )
    return evidence, m, v * np.linalg.inv(posterior_scatter)


def compute_exact_gmm_posterior(x):
    """The log-evidence, and the posterior means of three sums that no renumbering of the states changes."""
    logs, means = [], []
    for z in map(np.array, itertools.product(range(2), repeat=len(x))):
        alpha = PRIOR["concentration"] + np.bincount(z, minlength=2)
        evidence, m, precision = map(
            np.array, zip(*(compute_normal_wishart_posterior(x[z == k]) for k in range(2)), strict=True)
        )
        logs.append(compute_log_beta(alpha) - compute_log_beta([PRIOR["concentration"]] * 2) + evidence.sum())
        w = alpha / alpha.sum()
        means.append([w @ (alpha + 1) / (alpha.sum() + 1), *(w @ m), *(w @ precision.reshape(2, -1))])
    return logsumexp(logs), softmax(logs) @ means


def compute_invariants(draws):
    w = draws["weights"][..., None]
    return np.concatenate(
        [(w * part).sum(2) for part in (w, draws["means"], draws["precisions"].reshape(*w.shape[:3], -1))], -1
    )


def assert_within_monte_carlo_error(draws, exact):
    draws = draws.reshape(*draws.shape[:2], -1)
    error = draws.std((0, 1)) / np.sqrt(compute_mixing_diagnostics(draws)[1])
    np.testing.assert_array_less(np.abs(draws.mean((0, 1)) - np.ravel(exact)), 4 * error)
    np.testing.assert_array_less(error, 0.15 * draws.std((0, 1)))


@pytest.mark.filterwarnings("ignore:the chains have not mixed")  # seven rows leave the states' numbers in doubt
@pytest.mark.parametrize("options", SAMPLERS)
def test_samplers_match_the_exact_posterior_of_a_gaussian_mixture(options):
    fit = latentia.fit("gmm", X, 2, "full", PRIOR, **options)
    assert_within_monte_carlo_error(compute_invariants(fit.samples), compute_exact_gmm_posterior(X)[1])


def test_align_labels_undoes_label_switching():
    x = np.random.default_rng(0).poisson(np.tile(np.repeat([3, 15, 40], [10, 20, 30]), 3))
    fit = latentia.fit("hmm", x, None, 3, "poisson", method="gibbs", draws=100, warmup=10)
    draws, rng = {name: samples[0] for name, samples in fit.samples.items()}, np.random.default_rng(0)
    n, orders = np.arange(100)[:, None], rng.permuted(np.tile(np.arange(3), (100, 1)), axis=1)
    switched = {name: draws[name][n, orders] for name in ("start", "rates")}
    switched["transition"] = draws["transition"][n[..., None], orders[:, :, None], orders[:, None]]
    for name, value in LabelSymmetry.detect_symmetry(fit.em, fit.params).align_labels(switched, fit.params).items():
        np.testing.assert_array_equal(value, draws[name])
    assert fit.diagnostics["relabelled"]


@pytest.mark.parametrize("accelerate", [False, True])
def test_elbo_increases_and_stays_below_log_evidence(accelerate):
    fit = latentia.fit("gmm", X, 2, "full", PRIOR, method="vb", accelerate=accelerate)
    assert len(fit.history) > 5 and np.diff(fit.history).min() > -1e-12
    assert compute_exact_gmm_posterior(X)[0] - 3 < fit.history[-1] < compute_exact_gmm_posterior(X)[0] - np.log(2) / 2
    alone = latentia.fit("gmm", X, 1, "full", PRIOR, method="vb")  # nothing is hidden, so the bound is tight
    assert alone.history[-1] == pytest.approx(compute_normal_wishart_posterior(X)[0], abs=1e-10)


@pytest.mark.filterwarnings("ignore")
def test_vb_steps_match_scikit_learn():
    prior = {"concentration": 0.5, "centre": IRIS.mean(0), "count": 0.3, "df": 5.0, "scale": np.eye(4) / 2}
    peer = BayesianGaussianMixture(
        n_components=4,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=0.5,
        mean_precision_prior=0.3,
        degrees_of_freedom_prior=5.0,
        covariance_prior=2 * np.eye(4),
        **{"reg_covar": 0, "tol": 0, "max_iter": 1, "warm_start": True, "random_state": 0},
    ).fit(IRIS)

    def get_hyperparameters():
        return {
            "weights.concentration": peer.weight_concentration_,
            "means.loc": peer.means_,
            "means.count": peer.mean_precision_,
            "precisions.df": peer.degrees_of_freedom_,
            "precisions.scale": peer.precisions_ / peer.degrees_of_freedom_[:, None, None],
        }

    textbook = {"init": get_hyperparameters(), "max_iter": 20, "tol": 0, "accelerate": False}
    fit = latentia.fit("gmm", IRIS, 4, "full", prior, method="vb", **textbook)
    peer.set_params(max_iter=20).fit(IRIS)
    for name, value in get_hyperparameters().items():
        np.testing.assert_allclose(fit.hyperparameters[name], value, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(fit.params["precisions"], peer.precisions_, atol=1e-8)
    np.testing.assert_allclose(fit.posterior(IRIS)["z"], peer.predict_proba(IRIS), atol=1e-9)


def test_vb_prunes_redundant_states():
    x = np.random.default_rng(0).normal(size=(600, 2)) + np.repeat([[0, 0], [7, 0], [0, 7]], 200, 0)
    fit = latentia.fit("gmm", x, 6, "full", {"concentration": 0.01}, method="vb")
    assert np.sort(fit.params["weights"]) == pytest.approx([0, 0, 0, 1 / 3, 1 / 3, 1 / 3], abs=0.005)
    start = {"means": x[[0, 200, 400]]}
    assert latentia.fit("gmm", x, 3, method="vb", init=start).params["means"] == pytest.approx(start["means"], abs=1.5)


def test_map_with_flat_priors_is_em():
    x = np.random.default_rng(0).binomial(1, np.repeat([[0.2] * 5, [0.7] * 5], 100, 0))
    em, mode = (latentia.fit("mixture", x, 2, "bernoulli", method=method) for method in ("em", "map"))
    order = np.argsort(em.params["weights"])[np.argsort(np.argsort(mode.params["weights"]))]
    np.testing.assert_allclose(mode.params["probs"], em.params["probs"][order], atol=1e-6)
    assert mode.log_likelihood == pytest.approx(em.log_likelihood, abs=1e-8)


def test_map_warns_on_unbounded_posterior():
    x = np.random.default_rng(0).poisson(np.repeat([2, 12], 30))
    with pytest.warns(FitWarning, match="has no mode"):
        fit = latentia.fit("hmm", x, None, 2, "poisson", method="map", kwargs={"prior": {"concentration": 0.5}})
    assert sorted(fit.params["start"]) == [0, 1] and np.sort(fit.params["rates"]) == pytest.approx([2, 12], abs=1)


def asymmetric_coins_model(heads):
    """Either order of the coins is a mode, and only the prior on the share says which is higher."""
    share = pyro.sample("share", dist.Beta(2.0, 3.0))
    bias = pyro.sample("bias", dist.Beta(2.0, 2.0).expand([2]).to_event(1))
    with pyro.plate("rounds", len(heads)):
        z = pyro.sample("z", dist.Bernoulli(share))
        pyro.sample("heads", dist.Binomial(100, bias[z.long()]), obs=heads)


HEADS = np.array([10.0, 13, 8, 11, 90, 88])


def compute_exact_coin_posterior(heads):
    logs, means = [], []
    for z in map(np.array, itertools.product(range(2), repeat=len(heads))):
        a, b = (2 + np.bincount(z, counts, 2) for counts in (heads, 100 - heads))
        logs.append(betaln(2 + z.sum(), 3 + len(z) - z.sum()) + betaln(a, b).sum())
        means.append([(2 + z.sum()) / (5 + len(z)), *(a / (a + b)), z[0]])
    return softmax(logs) @ means


@pytest.mark.parametrize("options", SAMPLERS)
def test_samplers_match_exact_posterior_under_asymmetric_prior(options):
    fit, exact = latentia.fit(asymmetric_coins_model, HEADS, **options), compute_exact_coin_posterior(HEADS)
    assert_within_monte_carlo_error(np.dstack([fit.samples["share"], fit.samples["bias"]]), exact[:3])
    assert not fit.diagnostics["relabelled"] and fit.posterior()["z"][0, 1] == pytest.approx(exact[3], abs=0.1)


@pytest.mark.parametrize("seed", range(2))
def test_map_finds_permutation_with_highest_prior(seed):
    def model(counts):
        weights = pyro.sample("weights", dist.Dirichlet(torch.ones(5)))
        rates = pyro.sample("rates", dist.Gamma(torch.linspace(1, 3, 5), 0.02).to_event(1))
        with pyro.plate("rows", len(counts)):
            pyro.sample("counts", dist.Poisson(rates[pyro.sample("z", dist.Categorical(weights))]), obs=counts)

    counts = np.random.default_rng(0).poisson(np.repeat([5, 30, 80, 160, 300], 20)).astype(float)
    assert np.diff(latentia.fit(model, counts, method="map", seed=seed).params["rates"]).min() > 0


def test_gibbs_and_elbo_match_exact_hmm_posterior():
    model, (counts,) = example_programs.BAYESIAN["bayesian_hmm"]
    x, logs, means = counts.double().numpy(), [], []
    for z in map(np.array, itertools.product(range(2), repeat=len(x))):
        start, transitions = 2 + np.eye(2)[z[0]], 2 + np.eye(2)
        np.add.at(transitions, (z[:-1], z[1:]), 1)
        a, b = np.bincount(z, x, 2) + np.array([2, 6]), 1 + np.bincount(z, minlength=2)
        chain = (
            compute_log_beta(start)
            - compute_log_beta([2, 2])
            + sum(map(compute_log_beta, transitions))
            - 2 * compute_log_beta([3, 2])
        )
        logs.append(chain + (gammaln(a) - a * np.log(b) - gammaln([2, 6])).sum() - gammaln(x + 1).sum())
        means.append([*(a / b), *(transitions / transitions.sum(1, keepdims=True)).diagonal()])
    draws = latentia.fit(model, counts, **GIBBS).samples
    assert_within_monte_carlo_error(np.dstack([draws["rates"], draws["A"].diagonal(0, 2, 3)]), softmax(logs) @ means)
    assert logsumexp(logs) - 2 < latentia.fit(model, counts, method="vb").history[-1] < logsumexp(logs)


def test_gibbs_and_elbo_match_exact_alignment_posterior():
    source, target, logs, means = np.array([[0, 1, 2], [0, 1, 3]]), np.array([[0, 1], [0, 2]]), [], []
    for a in itertools.product(range(3), repeat=4):
        table = np.full((4, 3), 0.5)
        np.add.at(table, (source[[0, 0, 1, 1], a], target.ravel()), 1)
        logs.append(sum(map(compute_log_beta, table)) - 4 * compute_log_beta([0.5] * 3) - 4 * np.log(3))
        means.append((table / table.sum(1, keepdims=True)).ravel())
    call, prior = ("ibm1", source, target, [3, 3], [2, 2]), {"prior": {"concentration": 0.5}}
    draws = latentia.fit(*call, method="gibbs", draws=500, kwargs=prior).samples["translation"]
    assert_within_monte_carlo_error(draws, softmax(logs) @ means)
    assert logsumexp(logs) - 3 < latentia.fit(*call, method="vb", kwargs=prior).history[-1] < logsumexp(logs)


def test_gibbs_takes_weights_as_repeats():
    weights = np.array([3, 0, 1, 1, 0, 2, 0])
    fit = latentia.fit("gmm", X, 2, "full", PRIOR, weights=weights, **GIBBS)
    assert_within_monte_carlo_error(
        compute_invariants(fit.samples), compute_exact_gmm_posterior(X.repeat(weights, 0))[1]
    )
    with pytest.raises(InputError, match="must be integers"):
        latentia.fit("gmm", X, 2, method="gibbs", weights=weights / 2)


def test_gibbs_imputes_a_missing_entry():
    def compute_integrand(y):
        evidence, mean, precision = compute_normal_wishart_posterior(np.vstack([X[:4], [3.0, y]]))
        return np.exp(evidence) * np.r_[1, mean, precision.ravel()]

    total, *sums = integrate.quad_vec(compute_integrand, -np.inf, np.inf)[0]
    draws = latentia.fit("gmm", np.vstack([X[:4], [3, np.nan]]), 1, "full", PRIOR, **GIBBS).samples
    assert_within_monte_carlo_error(
        np.dstack([draws["means"][:, :, 0], draws["precisions"].reshape(2, -1, 4)]), sums / total
    )


def test_nuts_on_a_program_with_no_conjugate_prior():
    def model(x):
        shift = pyro.sample("shift", dist.Uniform(1.0, 3.0))
        with pyro.plate("rows", len(x)):
            pyro.sample("x", dist.StudentT(4.0, shift * pyro.sample("z", dist.Bernoulli(0.5))), obs=x)

    x, grid = np.array([0.1, -0.4, 2.9, 3.3, 1.0]), np.linspace(1, 3, 401)
    density = (stats.t.pdf(x, 4) + stats.t.pdf(x - grid[:, None], 4)).prod(1)
    with pytest.warns(FitWarning, match="slow"):
        fit = latentia.fit(model, x, method="nuts", chains=1, draws=150, warmup=30)
    assert_within_monte_carlo_error(fit.samples["shift"], grid @ density / density.sum())
    with pytest.raises(InputError, match="formulas"):
        latentia.fit(model, x, **GIBBS)


def test_parameter_without_prior_is_fixed_at_mode():
    model, args = example_programs.BAYESIAN["independent_prior_mixture"]
    fit = latentia.fit(model, *args, **GIBBS)
    assert fit.diagnostics["held"] == ["weights"] and fit.samples.keys() == {"variance", "locs"}
    assert fit.params["weights"] == pytest.approx(latentia.fit(model, *args, method="map").params["weights"], abs=0.01)


@pytest.mark.parametrize("method", ["vb", "gibbs"])
def test_posterior_is_affine_equivariant(method):
    options, units = {"draws": 100, "warmup": 20} if method == "gibbs" else {}, np.array([1e-6, 1, 1e5, 3])
    plain, scaled = (latentia.fit("gmm", x, 2, method=method, **options) for x in (IRIS, (IRIS + 1e4) * units))
    np.testing.assert_allclose(scaled.params["means"] / units - 1e4, plain.params["means"], atol=1e-6)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["map", "vb", "gibbs"])
def test_saved_fit_predicts_identically(method, tmp_path):
    fit = latentia.fit("gmm", IRIS, 3, method=method, **{"draws": 20, "warmup": 0} if method == "gibbs" else {})
    fit.save(tmp_path / "fit")
    loaded = latentia.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.bind_data(IRIS).posterior()["z"], fit.posterior()["z"])
    assert loaded.decode(IRIS[:1])["z"] == fit.decode()["z"][0]
    assert repr(loaded) == repr(fit) and loaded.score(IRIS) == pytest.approx(fit.log_likelihood)


def test_diagnostics_match_arviz(monkeypatch):
    fit = latentia.fit("gmm", X, 2, "full", PRIOR, method="gibbs", draws=500)
    data = fit.to_arviz()
    r_hat, size = compute_mixing_diagnostics(fit.samples["means"])
    np.testing.assert_allclose(r_hat, arviz.rhat(data, method="split")["means"].values.ravel())
    np.testing.assert_allclose(size, arviz.ess(data, method="mean")["means"].values.ravel(), rtol=0.05)
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(InputError, match=r"latentia\[arviz\]"):
        fit.to_arviz()


def test_high_r_hat_raises_convergence_warning():
    x = np.random.default_rng(0).normal(size=(5000, 2))
    with pytest.warns(ConvergenceWarning, match="R-hat"):
        assert not latentia.fit("gmm", x, 3, method="gibbs", draws=50, warmup=0).converged


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "vb", "engine": "pyro"}, "does not run on Pyro"),
        ({"method": "gibbs", "fixed": {"weights": [0.5, 0.5]}}, "cannot hold 'weights'"),
        ({"method": "gibbs", "draws": 10**8}, "fewer draws"),
        ({"method": "vb", "draws": 10}, "for gibbs and nuts"),
        ({"kwargs": {"prior": {"count": 1}}}, "no use for a prior"),
        ({"method": "vb", "init": {"mean": 0}}, "no parameter 'mean'"),
    ],
)
def test_inapplicable_options_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        latentia.fit("gmm", X, 2, **options)


def test_compare_aligns_state_labels():
    x = np.random.default_rng(0).normal(size=(900, 2)) + np.repeat([[0, 0], [7, 0], [0, 7]], [200, 300, 400], 0)
    table = latentia.compare("gmm", x, 3, draws=200, warmup=20)
    for entries in table.estimates.values():
        for estimates in entries.values():
            values, deviations = np.array([estimates[method] for method in ("em", "map", "vb", "gibbs")]).T
            assert np.ptp(values) < deviations.min() and deviations.max() < 1.3 * deviations.min()
    assert "covariances[2, 1, 0]" in repr(table) and len(table.plot().axes) == 18


def test_compare_formats_one_column_per_method():
    formulas = latentia.compare(asymmetric_coins_model, HEADS, methods=["map", "gibbs"], draws=200, warmup=0).formulas
    assert [len(column["share"]) for column in formulas.latex.values()] == [1, 3]
    assert r"\sim \mathrm{Beta}" in formulas.latex["gibbs"]["share"][0] and "Beta" in repr(formulas)
    assert [row.count("|") for row in formulas._repr_markdown_().splitlines()] == [4] * 4


@pytest.mark.filterwarnings("ignore:states . and . started identical")  # the unlabelled ones
@pytest.mark.parametrize("seed", [6, 8])
def test_sparse_prior_leaves_no_cluster_split(seed):
    rng, D = np.random.default_rng(seed), 1 + seed % 3
    x = rng.normal(size=(300, D)) * rng.uniform(0.6, 1.4, (3, D))[z := rng.integers(3, size=300)]
    x += rng.normal(0, 4, (3, D))[z]
    sparse = partial(latentia.fit, "gmm", x, 6, method="vb", kwargs={"prior": {"concentration": 0.01}})
    from_the_truth = sparse(init=sparse(labels=z))
    assert sparse().history[-1] > from_the_truth.history[-1] - 1e-3
