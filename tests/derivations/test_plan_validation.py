"""A wrong derivation, a wrong compiled plan and a decreasing objective each stop `fit`."""

from dataclasses import replace

import example_programs
import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch

import latentia
from latentia.alignment.derived_updates import get_row_normalizer
from latentia.compiler import compilation, plan_cache, plan_source
from latentia.derivations.methods import METHODS
from latentia.errors import ConsistencyError
from latentia.inference.plans.m_step import MStep

COUNTS = np.random.default_rng(0).poisson(np.repeat([1.0, 7.0], 20)).astype(float)


def poisson_mixture(counts):
    weights = pyro.sample("weights", dist.Dirichlet(torch.full((2,), 0.5)))
    rates = pyro.sample("rates", dist.Gamma(2.0, 0.5).expand([2]).to_event(1))
    with pyro.plate("rows", len(counts)):
        pyro.sample("counts", dist.Poisson(rates[pyro.sample("z", dist.Categorical(weights))]), obs=counts)


def coupled_chain(y):
    outer = pyro.param("outer", example_programs.make_random_simplex(2, 2), constraint=example_programs.SIMPLEX)
    inner = pyro.param("inner", example_programs.make_random_simplex(2, 2, 2), constraint=example_programs.SIMPLEX)
    w = x = 0
    for t in pyro.markov(range(len(y))):
        w = pyro.sample(f"w_{t}", dist.Categorical(outer[w]))
        x = pyro.sample(f"x_{t}", dist.Categorical(inner[w, x]))
        pyro.sample(f"y_{t}", dist.Normal(4.0 * w + 2.0 * x, 1.0), obs=y[t])


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("LATENTIA_CACHE", str(tmp_path))
    monkeypatch.setattr(plan_cache, "_loaded_plans", {})
    return tmp_path


@pytest.fixture
def unverified_steps(monkeypatch, cache_directory):
    """The comparison with brute force must find each fault without the verifier's help."""
    monkeypatch.setattr(compilation, "require_verified_steps", lambda algorithm: algorithm)


def corrupt_algorithm(monkeypatch, method, corrupt):
    derive = METHODS[method]
    monkeypatch.setitem(METHODS, method, lambda program: corrupt(derive(program)))


def scale_last_update(algorithm):
    *others, last = algorithm.updates
    return replace(algorithm, updates=(*others, replace(last, formula=last.formula * 1.0001)))


def scale_last_conditional(algorithm):
    *others, last = algorithm.posteriors
    return replace(algorithm, posteriors=(*others, replace(last, arguments=tuple(1.0001 * a for a in last.arguments))))


def test_a_wrong_derivation_step_stops_fit(monkeypatch, cache_directory):
    def corrupt_step(algorithm):
        step = next(step for step in algorithm.steps if step.role == "claim")
        return replace(algorithm, steps=(replace(step, claim=replace(step.claim, rhs=step.claim.rhs + 1)),))

    corrupt_algorithm(monkeypatch, "em", corrupt_step)
    with pytest.raises(ConsistencyError, match="derivation failed verification"):
        latentia.fit(poisson_mixture, COUNTS)
    assert not list(cache_directory.glob("*.py"))


@pytest.mark.parametrize("method", ["em", "map", "vb", "gibbs"])
def test_a_wrong_formula_stops_fit(monkeypatch, unverified_steps, method):
    with monkeypatch.context() as patch:
        corrupt_algorithm(patch, method, scale_last_conditional if method == "gibbs" else scale_last_update)
        with pytest.raises(ConsistencyError, match=f"method='{method}' disagrees with brute force"):
            latentia.fit(poisson_mixture, COUNTS, method=method)
    assert np.isfinite(latentia.fit(poisson_mixture, COUNTS, method=method).log_likelihood)  # nothing wrong was cached


@pytest.mark.parametrize(
    "options",
    [{"model": "gmm", "args": (COUNTS, 2)}, {"model": poisson_mixture, "args": (COUNTS,)}],
    ids=["built-in", "program"],
)
def test_a_wrong_compiled_density_stops_fit(monkeypatch, unverified_steps, cache_directory, options):
    monkeypatch.setattr(
        compilation,
        "generate_plan_source",
        lambda algorithm: plan_source.generate_plan_source(algorithm).replace("np.log(", "np.log1p("),
    )
    with pytest.raises(ConsistencyError, match="the log-likelihood is"):
        latentia.fit(options["model"], *options["args"])
    assert not list(cache_directory.glob("*.py"))


def test_a_transposed_statistic_stops_fit(monkeypatch, unverified_steps):
    assert latentia.verify(coupled_chain, COUNTS[17:23]).ok
    plan_cache._loaded_plans.clear()
    statistic_plan = plan_source.StatisticPlan
    monkeypatch.setattr(
        plan_source, "StatisticPlan", lambda var, of, axes: statistic_plan(var, of, tuple(sorted(axes)))
    )
    monkeypatch.setattr(plan_cache, "read_cache_file", lambda path: None)
    with pytest.raises(ConsistencyError, match="disagrees with brute force"):
        latentia.fit(coupled_chain, COUNTS[17:23])


@pytest.mark.parametrize("method", ["em", "vb"])
def test_a_wrong_row_update_is_never_returned(monkeypatch, unverified_steps, method):
    def scale_updates(algorithm):
        return replace(algorithm, updates=tuple(replace(u, formula=u.formula * 1.0001) for u in algorithm.updates))

    corrupt_algorithm(monkeypatch, method, scale_updates)
    with pytest.raises(ConsistencyError, match="row update"):
        get_row_normalizer(method)


@pytest.mark.parametrize("offset", [0, 1e8])
@pytest.mark.parametrize("method", ["em", "hard", "map"])
def test_a_decreasing_objective_stops_fit(monkeypatch, method, offset):
    x = offset + np.random.default_rng(0).normal(np.repeat([0, 5], 100))
    optimum = latentia.fit("gmm", x, 2, method=method)
    maximise = MStep.__call__
    monkeypatch.setattr(MStep, "__call__", lambda *args: (new := maximise(*args)) | {"means": new["means"] + 0.01})
    with pytest.raises(ConsistencyError, match="lowered the objective"):
        latentia.fit("gmm", x, 2, method=method, init=optimum)


@pytest.mark.parametrize("noise", [3e-6, 1e-5])
def test_a_decrease_by_rounding_is_no_error(noise):
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(np.repeat([0, 3], 100)), rng.normal(size=200)])
    options = {"tol": 0, "max_iter": 300, "accelerate": False, "labels": np.r_[[0] * 9, [-1] * 182, [1] * 9]}
    fit = latentia.fit("gmm", x @ [[1, 1], [0, noise]], 2, **options)  # nearly collinear columns
    assert np.diff(fit.history).min() < -1e-5
    expected = latentia.fit("gmm", x, 2, **options).log_likelihood - len(x) * np.log(noise)
    assert fit.log_likelihood == pytest.approx(expected, abs=0.1)
