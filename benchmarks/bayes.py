"""Programs that the library has no code for, beside the built-ins and Pyro's SVI; and VB beside scikit-learn's.

python benchmarks/bayes.py [steps] [svi] [vb]
"""

import sys
import time
import warnings

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from pyro.infer import SVI, TraceEnum_ELBO, config_enumerate
from reporting import print_header, print_row
from sklearn.mixture import BayesianGaussianMixture

import latentia

N, K, D, T = 100_000, 4, 3, 50
TOLERANCE = 1.0  # nats from the optimum, in all
RATES, TIMEOUT_SECONDS = (0.1, 0.3, 0.03), 60  # of Adam, and the most seconds that it gets at each
TEXTBOOK = {"tol": 0, "n_init": 1, "accelerate": False}


@config_enumerate
def model_mixture(x):
    weights = pyro.param("weights", torch.ones(K) / K, constraint=constraints.simplex)
    loc = pyro.param("loc", torch.linspace(-1, 1, K)[:, None].repeat(1, D))
    factor = pyro.param("factor", torch.eye(D).repeat(K, 1, 1), constraint=constraints.lower_cholesky)
    with pyro.plate("rows", len(x)):
        z = pyro.sample("z", dist.Categorical(weights))
        pyro.sample("x", dist.MultivariateNormal(loc[z], scale_tril=factor[z]), obs=x)


@config_enumerate
def hmm(counts):
    start = pyro.param("start", torch.ones(K) / K, constraint=constraints.simplex)
    moves = pyro.param("moves", torch.ones(K, K) / K, constraint=constraints.simplex)
    rates = pyro.param("rates", torch.linspace(3, 12, K), constraint=constraints.positive)
    z = None
    with pyro.plate("sequences", len(counts)):
        for t in pyro.markov(range(counts.shape[1])):
            z = pyro.sample(f"z_{t}", dist.Categorical(start if z is None else moves[z]))
            pyro.sample(f"x_{t}", dist.Poisson(rates[z]), obs=counts[:, t])


def iter_workloads():
    """Each program with its data, and the same as a call of a built-in."""
    rng = np.random.default_rng(0)
    centres = np.linspace(-3, 3, K)[:, None] + rng.normal(size=(K, D))
    x = rng.normal(size=(N, D)) + centres[rng.integers(K, size=N)]
    states = np.cumsum((rng.random((N // T, T)) < 0.15) * rng.integers(K, size=(N // T, T)), 1)
    counts = rng.poisson(np.array([1, 5, 11, 20])[(states + rng.integers(K, size=(N // T, 1))) % K]).astype(float)
    yield "Gaussian mixture", model_mixture, torch.tensor(x), ("gmm", x, K)
    yield "Poisson HMM", hmm, torch.tensor(counts), ("hmm", counts.ravel(), [T] * (N // T), K, "poisson")


def time_once(function, *args, **kwargs):
    began = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - began, result


def compare_steps():
    yield "model", "a step of the program", "of the built-in", "ratio"
    for name, program, data, call in iter_workloads():
        fits = latentia.fit(program, data), latentia.fit(*call)
        assert abs(fits[0].log_likelihood - fits[1].log_likelihood) < 1e-3
        program_seconds, built_in = np.min(
            [[time_once(fit.em.init, fit.params)[0] for fit in fits] for _ in range(100)], 0
        )
        yield name, f"{program_seconds * 1e3:.2f} ms", f"{built_in * 1e3:.2f} ms", f"{program_seconds / built_in:.2f}"


def run_svi(program, data, rate, target, timeout):
    """Seconds and steps until the likelihood reaches the goal; with no latent left, the loss is minus it."""
    pyro.clear_param_store()
    svi = SVI(program, lambda _: None, pyro.optim.Adam({"lr": rate}), TraceEnum_ELBO(max_plate_nesting=1))
    began, count, reached = time.perf_counter(), 0, False
    while not reached and time.perf_counter() - began < timeout:
        count, reached = count + 1, -svi.step(data) >= target
    return not reached, time.perf_counter() - began, count, rate


def compare_svi():
    """From the program's own start. Ours is the whole call, tracing included, and goes on to convergence."""
    yield "model", "latentia.fit", f"SVI, to within {TOLERANCE:g} nat", "times sooner"
    torch.set_default_dtype(torch.float64)
    pyro.enable_validation(False)
    for name, program, data, _ in iter_workloads():
        ours, fit = min((time_once(latentia.fit, program, data) for _ in range(3)), key=lambda each: each[0])
        runs = []
        for rate in RATES:  # a later rate gets only the time that it has to beat
            runs.append(
                run_svi(program, data, rate, fit.log_likelihood - TOLERANCE, min(runs)[1] if runs else TIMEOUT_SECONDS)
            )
        short, seconds, count, rate = min(runs)
        theirs = f"{'not after ' * short}{seconds:.1f} s, {count} steps at rate {rate}"
        yield name, f"{ours:.3f} s, {fit.e_steps} steps", theirs, f"{'over ' * short}{seconds / ours:.0f}"


def get_hyperparameters(peer):
    return {
        "weights.concentration": peer.weight_concentration_,
        "means.loc": peer.means_,
        "means.count": peer.mean_precision_,
        "precisions.df": peer.degrees_of_freedom_,
        "precisions.scale": peer.precisions_ / peer.degrees_of_freedom_[:, None, None],
    }


def compare_vb(count=10):
    yield f"variational GMM, {count} steps", "a step", "scikit-learn's", "times faster", "largest relative difference"
    for rows, columns, states in (100_000, 2, 4), (50_000, 16, 16), (10_000, 60, 8):
        rng = np.random.default_rng(0)
        x = rng.normal(size=(rows, columns)) + 2 * rng.normal(size=(states, columns))[rng.integers(states, size=rows)]
        prior = {"concentration": 1 / states, "count": 1.0, "df": columns, "scale": np.linalg.inv(np.cov(x.T))}
        shared = {"reg_covar": 0, "tol": 0, "max_iter": 1, "warm_start": True, "random_state": 0}
        kind = {"weight_concentration_prior_type": "dirichlet_distribution"}
        peer = BayesianGaussianMixture(n_components=states, **kind, **shared).fit(x)
        options = {"method": "vb", "init": get_hyperparameters(peer), "max_iter": count, **TEXTBOOK}
        runs = [time_once(latentia.fit, "gmm", x, states, "full", prior, **options) for _ in range(3)]
        ours, fit = min(runs, key=lambda each: each[0])
        theirs, _ = time_once(peer.set_params(max_iter=count).fit, x)
        gap = max(
            np.abs(fit.hyperparameters[n] - q).max() / np.abs(q).max() for n, q in get_hyperparameters(peer).items()
        )
        each = (f"{seconds / count * 1e3:.1f} ms" for seconds in (ours, theirs))
        yield f"N = {rows:,}, D = {columns}, K = {states}", *each, f"{theirs / ours:.1f}", f"{gap:.0e}"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "not converged|Best performing")
    comparisons = {"steps": compare_steps, "svi": compare_svi, "vb": compare_vb}
    for name in sys.argv[1:] or comparisons:
        rows = comparisons[name]()
        print_header(*next(rows))
        for row in rows:
            print_row(*row)
