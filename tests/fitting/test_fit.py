"""What `latentia.fit` offers beyond a plain fit."""

import itertools
import json
import tracemalloc
import zipfile

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.distributions import constraints
from scipy import stats
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score

import latentia
from latentia.errors import InputError
from latentia.fitting.model_selection import select_by_bic

pytestmark = pytest.mark.filterwarnings("error")
IRIS = load_iris()
CHAIN = {"start": [0.6, 0.4], "transition": [[0.9, 0.1], [0.2, 0.8]], "probs": [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]}


def compute_joint_probability(x, path):
    start, transition, probs = map(np.array, CHAIN.values())
    return start[path[0]] * transition[path[:-1], path[1:]].prod() * probs[path, x].prod()


def mixture_model(x):
    weights = pyro.param("w", torch.tensor([0.5, 0.5]), constraint=constraints.simplex)
    loc = pyro.param("loc", torch.tensor([6.0, 1.0]))
    scale = pyro.param("scale", torch.ones(2), constraint=constraints.positive)
    with pyro.plate("data", len(x)):
        k = pyro.sample("k", dist.Categorical(weights))
        pyro.sample("x", dist.Normal(loc[k], scale[k]), obs=x)


def test_program_initial_values_are_used_and_engines_agree():
    x = torch.tensor(IRIS.data[:, 2])
    fast, reference = (latentia.fit(mixture_model, x, engine=engine) for engine in ("auto", "pyro"))
    assert fast.history[0] == pytest.approx(np.log(stats.norm.pdf(x.numpy()[:, None], [6, 1]).mean(1)).sum())
    assert fast.log_likelihood == pytest.approx(latentia.fit("gmm", x, 2).log_likelihood)
    assert fast.params["loc"] == pytest.approx(reference.params["loc"]) and fast.params["loc"][0] > 4
    assert fast.engine.startswith("fast") and reference.engine.startswith("pyro")
    np.testing.assert_allclose(fast.posterior(x[:9])["k"], reference.posterior(x[:9])["k"], atol=1e-7)


def test_input_driven_hmm_is_initialized_automatically():
    def model(y, u):
        A = pyro.sample("A", dist.Dirichlet(torch.ones(2, 2, 2)).to_event(2))
        loc = pyro.sample("loc", dist.Normal(0.0, 10.0).expand([2]).to_event(1))
        z = pyro.sample("z_0", dist.Categorical(torch.ones(2) / 2))
        for t in pyro.markov(range(1, len(y))):
            z = pyro.sample(f"z_{t}", dist.Categorical(A[u[t]][z]))
            pyro.sample(f"y_{t}", dist.Normal(loc[z], 1.0), obs=y[t])

    rng = np.random.default_rng(0)
    fit = latentia.fit(model, rng.normal(np.repeat([0, 6] * 2, 10)), rng.integers(2, size=40))
    assert np.sort(fit.params["loc"]) == pytest.approx([0, 6], abs=0.5)


def test_weights_are_repeats():
    weights = np.random.default_rng(0).integers(4, size=150)
    start = latentia.fit("gmm", IRIS.data, 2)
    weighted = latentia.fit("gmm", IRIS.data, 2, weights=weights, init=start)
    repeated = latentia.fit("gmm", IRIS.data.repeat(weights, 0), 2, init=start)
    assert weighted.bic == pytest.approx(repeated.bic)
    np.testing.assert_allclose(weighted.params["covariances"], repeated.params["covariances"], atol=1e-8)


def test_full_labels_give_counts_and_partial_labels_order_states():
    counted = latentia.fit("gmm", IRIS.data, 3, labels=IRIS.target)
    np.testing.assert_allclose(counted.params["means"], IRIS.data.reshape(3, 50, 4).mean(1))
    few = latentia.fit("gmm", IRIS.data, 3, labels=np.where(np.arange(150) % 25 == 0, 2 - IRIS.target, -1))
    assert (few.decode(IRIS.data)["z"] == 2 - IRIS.target).mean() > 0.95


@pytest.mark.parametrize("unit", [1, 1e-4, 1e6])
def test_hard_em_is_k_means(unit):
    fixed = {"weights": np.ones(3) / 3, "covariances": 1.0}
    fit = latentia.fit("gmm", IRIS.data * unit, 3, "spherical", method="hard", fixed=fixed)
    peer = KMeans(3, n_init=20, random_state=0).fit(IRIS.data)
    assert fit.converged and adjusted_rand_score(peer.labels_, fit.decode()["z"]) == 1


def test_viterbi_training_converges_to_counts_of_decoded_path():
    x = np.random.default_rng(0).poisson(np.repeat([2, 9] * 10, 15))
    fit = latentia.fit("hmm", x, None, 2, "poisson", method="hard")
    path = fit.decode()["z"]
    assert fit.params["rates"] == pytest.approx([x[path == k].mean() for k in range(2)])
    assert fit.history[-1] == pytest.approx(fit.best()[1].sum()) and fit.history[-1] < fit.log_likelihood
    assert fit.log_likelihood == pytest.approx(fit.score())


def test_filtering_smoothing_and_path_sampling_against_every_path():
    x, paths = [0, 2, 1], np.array(list(itertools.product(range(2), repeat=3)))
    probabilities = np.array([compute_joint_probability(x, path) for path in paths])
    fit = latentia.fit("hmm", x, None, 2, init=CHAIN, max_iter=0)
    assert fit.scores([*x, 0], [3, 1]) == pytest.approx(np.log([probabilities.sum(), 0.6 * 0.7 + 0.4 * 0.1]))
    assert fit.posterior()["z"][:, 1] == pytest.approx(probabilities @ paths / probabilities.sum())
    assert fit.filter()["z"][1] == pytest.approx(fit.posterior(x[:2])["z"][1])
    drawn = fit.sample_states(x * 5000, [3] * 5000, seed=0)["z"].reshape(-1, 3) @ [4, 2, 1]
    assert np.bincount(drawn) / 5000 == pytest.approx(probabilities / probabilities.sum(), abs=0.02)


def test_hmm_is_recovered_from_simulated_data():
    truth = latentia.fit("hmm", [0, 1, 2], None, 2, init=CHAIN, max_iter=0)
    lengths = [50] * 400
    x = truth.sample(np.zeros(20_000, int), lengths, seed=0)["x"]
    fit = latentia.fit("hmm", x, lengths, 2)
    order = np.argsort(-fit.params["probs"][:, 0])
    np.testing.assert_allclose(fit.params["probs"][order], CHAIN["probs"], atol=0.03)
    np.testing.assert_allclose(fit.params["transition"][order][:, order], CHAIN["transition"], atol=0.03)


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "categorical"])
def test_latent_classes(family):
    rng = np.random.default_rng(0)
    z, trials = rng.integers(3, size=900), 5 if family == "binomial" else 1
    probs = np.where(np.arange(12) % 3 == np.arange(3)[:, None], 0.9, 0.1)
    x = np.where(rng.random((900, 12)) < 0.05, np.nan, rng.binomial(trials, probs[z]))
    fit = latentia.fit("mixture", x, 3, family, kwargs={"trials": trials} if trials > 1 else {})
    assert adjusted_rand_score(z, fit.decode(x)["z"]) > 0.95 and fit.n_parameters == 2 + 36


def test_near_zero_probability_recovers():
    x = np.random.default_rng(0).poisson(np.repeat([3, 5] * 5, 40))
    best = latentia.fit("hmm", x, None, 2, "poisson")
    start = np.where(best.params["start"] > 0.5, 1e-100, 1)
    resumed = latentia.fit("hmm", x, None, 2, "poisson", init={**best.params, "start": start})
    assert resumed.history[0] < best.log_likelihood - 0.1
    assert resumed.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-6)


def test_subsample_keeps_small_distant_cluster():
    x, z = make_blobs([40_000, 40_000, 12], centers=[[0, 0], [6, 0], [90, 90]], random_state=0)
    assert adjusted_rand_score(z, latentia.fit("gmm", x, 3).decode()["z"]) > 0.99


def test_symbol_missing_from_subsample_has_positive_probability():
    x = np.repeat(np.arange(3000) % 2, 20)
    x[1234] = 2
    fit = latentia.fit("hmm", x, None, 2)
    assert fit.params["probs"][:, 2].max() == pytest.approx(1 / 30_000, rel=0.01)


def test_same_seed_gives_the_same_fit():
    first, again = (latentia.fit("gmm", IRIS.data, 5, seed=3) for _ in range(2))
    np.testing.assert_array_equal(first.history, again.history)


def test_bic_finds_the_number_of_clusters():
    x, _ = make_blobs(300, centers=[[0, 0], [8, 0], [0, 8]], random_state=0)
    best = select_by_bic([latentia.fit("gmm", x, K) for K in range(1, 6)])
    assert best.settings["K"] == 3 and best.bic == pytest.approx(17 * np.log(300) - 2 * best.log_likelihood)


def test_data_frames_are_matched_by_column():
    frame = pd.DataFrame(IRIS.data, columns=list("abcd"))
    fit = latentia.fit("gmm", frame, 2)
    assert fit.score(frame[list("dcba")]) == pytest.approx(fit.log_likelihood)
    with pytest.raises(InputError, match="lacks the fitted columns d"):
        fit.score(frame.rename(columns={"d": "e"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": {"mean": 0}}, "no parameter 'mean'"),
        ({"init": {"means": np.zeros((4, 2))}}, r"shape \(4, 2\)"),
        ({"init": {"weights": [1.5, -0.5]}}, "sum to 1"),
        ({"init": {"covariances": np.ones((4, 4))}}, "positive definite"),
        ({"fixed": ["means"]}, "has no initial value"),
        ({"weights": np.ones(3)}, "one for each row"),
        ({"weights": -np.ones(150)}, "not negative"),
        ({"labels": IRIS.target}, "row 100 has 2"),
        ({"method": "magic"}, "method"),
        ({"n_init": 0}, "n_init"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        latentia.fit("gmm", IRIS.data, 2, **options)


def test_saved_fit_predicts_identically(tmp_path):
    fit = latentia.fit("gmm", IRIS.data, 3, "tied")
    fit.save(tmp_path / "fit")
    loaded = latentia.load(tmp_path / "fit")
    np.testing.assert_array_equal(loaded.posterior(IRIS.data)["z"], fit.posterior()["z"])
    assert repr(loaded) == repr(fit) and [path.name for path in tmp_path.iterdir()] == ["fit"]


def test_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    latentia.fit("gmm", IRIS.data[:50], 1).save(tmp_path / "fit")
    old_content, fit = (tmp_path / "fit").read_bytes(), latentia.fit("gmm", IRIS.data, 1)

    def raise_disk_full(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(OSError, match="disk full"):
        fit.save(tmp_path / "fit")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [old_content]


def test_load_executes_no_code_from_header(tmp_path):
    x, path, marker_path = torch.tensor(IRIS.data[:, 2]), tmp_path / "fit", tmp_path / "ran"
    fit = latentia.fit(mixture_model, x)
    fit.save(path)
    assert latentia.load(path, mixture_model).score(x) == fit.score()
    (tmp_path / "named.py").write_text(f"open({str(marker_path)!r}, 'w').close()\ndef model(x): ...")

    def rewrite_header(**changes):
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "changed", "w") as new:
            for name in old.namelist():
                data = old.read(name)
                new.writestr(name, json.dumps(json.loads(data) | changes) if name == "header.json" else data)
        return tmp_path / "changed"

    with pytest.raises(InputError, match="never runs code"):
        latentia.load(rewrite_header(model=f"{tmp_path}/named.py:model", built_in=f"{tmp_path}/named.py:model"))
    assert not marker_path.exists()
    with pytest.raises(InputError, match="Upgrade"):
        latentia.load(rewrite_header(version=99))
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged"):
        latentia.load(path)


@pytest.mark.parametrize(
    ("dtype", "settings", "method"),
    [
        ("float32", {}, "em"),
        ("float32", {}, "gibbs"),
        ("float16", {"covariance": "diag"}, "em"),
        ("int16", {}, "vb"),
        ("uint8", {"family": "poisson"}, "em"),
        ("uint8", {"family": "binomial", "trials": 255}, "em"),
    ],
)
def test_narrow_dtype_gives_same_fit_as_float64(dtype, settings, method):
    """The sum of two of these numbers, or one's square, would overflow or round in its own type."""
    rng = np.random.default_rng(0)
    x = np.clip(rng.normal(190, 9, (12_000, 3)) + 50 * rng.integers(2, size=(12_000, 1)), 0, 255).astype(dtype)
    if x.dtype.kind == "f":
        x[::7, 1] = np.nan
    options = {"kwargs": settings, "method": method, **({"draws": 150, "warmup": 5} if method == "gibbs" else {})}
    narrow, wide = (latentia.fit("mixture", data, 2, **options) for data in (x, x.astype(float)))
    np.testing.assert_array_equal(narrow.history, wide.history)
    np.testing.assert_array_equal(narrow.posterior(x)["z"], wide.posterior()["z"])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("holder", [np.asarray, pd.DataFrame])
def test_narrow_dtype_is_not_copied(dtype, holder):
    x = holder(np.random.default_rng(0).normal(0, 100, (1_500_000, 2)).astype(dtype))
    latentia.fit("gmm", x[:20_000], 2, n_init=1, max_iter=1, tol=0)
    tracemalloc.start()
    latentia.fit("gmm", x, 2, n_init=1, max_iter=1, tol=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * x.size


def test_shape_mismatch_and_missing_file_are_reported(tmp_path):
    with pytest.raises(InputError, match=r"these data are not shaped like.*x\[:1\]"):
        latentia.fit("gmm", IRIS.data, 3).score(IRIS.data[0])
    for read in latentia.load, latentia.align:
        with pytest.raises(InputError, match="no: No such file"):
            read(tmp_path / "no")
