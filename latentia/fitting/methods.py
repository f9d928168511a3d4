"""The methods of `latentia.fit`. Each is a function from a `FitTask` to a `MethodResult`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from latentia.compiler.bound_model import BoundModel
from latentia.errors import InputError
from latentia.fitting.data import FitData
from latentia.fitting.engine_selection import EngineChoice, choose_engine
from latentia.fitting.inputs import collect_initial_values
from latentia.fitting.options import FitOptions
from latentia.inference.algorithm import Algorithm
from latentia.inference.bayesian.conjugate import compute_posterior_means, is_proper_posterior
from latentia.inference.bayesian.gibbs import GibbsSampler
from latentia.inference.bayesian.label_switching import LabelSymmetry
from latentia.inference.bayesian.mcmc import MCMCResult, run_chains
from latentia.inference.bayesian.pruning import prune_states
from latentia.inference.initialization.initializer import Initializer
from latentia.inference.multistart import Multistart
from latentia.inference.outliers import Fence, find_fence
from latentia.inference.plans.m_step import MStep
from latentia.inference.problem import Params, Problem
from latentia.inference.runs import EMRun
from latentia.inference.safeguards import GuardedEM
from latentia.inference.sharded.outliers import apply_fences, list_outlier_rows
lazy from latentia.inference.bayesian.nuts import NUTSSampler  # it imports torch

_MAX_FENCE_COUNT = 3  # refits, each without the farthest remaining group of outliers
_BOUNDARY_MARGIN = 1e-3  # from a domain's boundary, where a prior's density may be 0 or infinite


@dataclass(frozen=True)
class FitTask:
    options: FitOptions
    data: FitData
    bound: BoundModel  # derived for point values of the model's parameters
    conjugate: (
        BoundModel | None
    )  # derived for the hyperparameters under "vb", and for the full conditionals under "gibbs"
    init: Mapping[str, Any]  # the caller's initial and fixed values
    report_progress: Callable[[float], object]  # receives the log-density of each E-step or draw


@dataclass(frozen=True)
class MethodResult:
    engine: EngineChoice
    params: Params
    em: GuardedEM  # on the model's parameters
    run: EMRun  # on the hyperparameters under "vb"; for a sampler, the run to its starting point
    has_initial_values: bool = False
    fences: tuple[Fence, ...] = ()
    mcmc: MCMCResult | None = None
    diagnostics: Mapping[str, Any] = field(default_factory=dict)


def fit_by_em(task: FitTask) -> MethodResult:
    """Run EM, hard EM or MAP. By default, refit without any gross outliers that make the fit degenerate."""
    options = task.options
    problem = _clip_prior(task.data.build_problem(task.bound))
    given = collect_initial_values(problem, task.init, options.fixed)
    engine = choose_engine(task.bound, options.engine, options.method)
    multistart = _build_multistart(task, problem, engine, given)
    fences: list[Fence] = []
    omitted_rows: list[int] = []

    def omit_rows(multistart: Multistart, fence: Fence) -> Multistart:
        em = multistart.em
        fences.append(fence)
        omitted_rows[:] = sorted(omitted_rows + list_outlier_rows(em.problem, em.engine, fence))
        masked = _build_multistart(task, fence.mask_rows(em.problem), engine, given)
        apply_fences(masked.em.engine, fences, omitted_rows)
        return masked

    for required_fence in options.fences or ():
        multistart = omit_rows(multistart, required_fence)
    run = _find_best_run(multistart, sort_states=options.method == "map" and not task.init)
    # A caller who chose the start, the objective or the rows gets that fit, and a warning.
    may_omit = options.method == "em" and not given and options.n_init != 1 and options.fences is None
    diagnostics = {}
    while len(fences) < _MAX_FENCE_COUNT and (fence := find_fence(run.em.problem, run.state.statistics, run.em.ridge)):
        if not may_omit:
            rows = list_outlier_rows(run.em.problem, run.em.engine, fence)
            diagnostics = {"outlier_rows": rows, "outliers_omitted": False} if rows else {}
            break
        multistart = omit_rows(multistart, fence)
        run = multistart.find_best_run()
    if omitted_rows:
        diagnostics = {"outlier_rows": omitted_rows, "outliers_omitted": True}
    return MethodResult(engine, run.state.params, run.em, run, bool(given), tuple(fences), diagnostics=diagnostics)


def fit_by_variational_bayes(task: FitTask) -> MethodResult:
    """Maximise the ELBO, which is EM on the hyperparameters of q(θ). Return the posterior means as `params`."""
    options = task.options
    assert task.conjugate is not None
    problem, point_problem = task.data.build_problem(task.conjugate), task.data.build_problem(task.bound)
    m_step, penalty = problem.m_step, problem.penalty
    assert isinstance(m_step, MStep) and penalty is not None
    _reject_fixed_posteriors(options, m_step)
    problem = replace(problem, penalty=lambda q: penalty(q) if is_proper_posterior(m_step, q) else np.nan)

    q_init = {name: value for name, value in task.init.items() if name in problem.parameters}
    point_init = {
        name: value for name, value in task.init.items() if name in point_problem.parameters or name not in q_init
    }
    point_given = collect_initial_values(point_problem, point_init, options.fixed)
    point_multistart = _build_multistart(
        task, point_problem, choose_engine(task.bound, options.engine, "vb"), point_given
    )
    engine = choose_engine(task.conjugate, options.engine, "vb")
    multistart = _build_multistart(task, problem, engine, collect_initial_values(problem, q_init, options.fixed))
    if multistart.given.keys() != problem.parameters.keys() and point_init.keys() - q_init.keys():
        multistart = _initialize_from_point(multistart, point_multistart)

    run = _find_best_run(multistart, sort_states=not task.init)
    run = run if task.init else prune_states(multistart, run)
    values = {**run.state.params, **compute_posterior_means(m_step, run.state.params)}
    params = {name: values[name] for name in point_problem.parameters}
    return MethodResult(engine, params, point_multistart.em, run, bool(task.init))


def fit_by_mcmc(task: FitTask) -> MethodResult:
    """Run Gibbs sampling or NUTS from the best mode found. A parameter with no prior is fixed at its value there."""
    options, schedule = task.options, task.options.schedule
    if task.conjugate:
        _reject_fixed_posteriors(options, task.conjugate.problem.m_step)
    problem = task.data.build_problem(task.bound)
    given = collect_initial_values(problem, task.init, options.fixed)
    engine = choose_engine(task.bound, options.engine, options.method)
    multistart = _build_multistart(task, _clip_prior(problem), engine, given)
    fixed = options.fixed | _find_parameters_without_priors(multistart.em)
    if fixed >= problem.parameters.keys():
        raise InputError(f"{options.method} needs a parameter with a prior: draw it with pyro.sample, not pyro.param")
    tol = max(options.tol, 1e-4 if task.bound.unliftable_reason else 1e-7)  # an approximate mode is enough
    run = _find_best_run(replace(multistart, tol=tol, max_iter=min(options.max_iter, 200)), sort_states=True)

    em = replace(multistart.em, problem=problem, fixed=fixed)
    start = _move_to_interior(problem, run.state.params, fixed)
    symmetry = LabelSymmetry.detect_symmetry(em, start)
    sampler: Algorithm[np.random.Generator, Any]
    if task.conjugate:
        sampler = GibbsSampler(task.data.build_problem(task.conjugate), engine.build, start, symmetry)
    else:
        sampler = NUTSSampler(em, start, symmetry, schedule.warmup)
    mcmc = run_chains(sampler, start, schedule, options.seed, task.report_progress)

    samples = symmetry.align_chains(mcmc.samples, start) if symmetry else mcmc.samples
    params = {name: start[name] if name in fixed else draws.mean((0, 1)) for name, draws in samples.items()}
    mcmc = mcmc._replace(samples={name: draws for name, draws in samples.items() if name not in fixed})
    diagnostics = {
        **vars(schedule),
        **mcmc.compute_diagnostics(),
        "relabelled": bool(symmetry and symmetry.has_exchangeable_states),
        "held": sorted(fixed),
    }
    return MethodResult(engine, params, em, run, mcmc=mcmc, diagnostics=diagnostics)


METHODS: Mapping[str, Callable[[FitTask], MethodResult]] = {
    "em": fit_by_em,
    "hard": fit_by_em,
    "map": fit_by_em,
    "vb": fit_by_variational_bayes,
    "gibbs": fit_by_mcmc,
    "nuts": fit_by_mcmc,
}


def _build_multistart(task: FitTask, problem: Problem, engine: EngineChoice, given: Params) -> Multistart:
    options = task.options
    ridge = {factor.name: options.ridge for factor in problem.factors if factor.degree == 2 and options.ridge}
    is_hard = options.method == "hard"
    em = GuardedEM(
        problem, task.data.build_engine(problem, engine), options.fixed, is_hard, ridge, task.report_progress
    )
    build_engine = engine.build if engine.name == "fast" else None  # Pyro runs the program, which needs all its data
    return Multistart(
        em, build_engine, given, options.n_init, options.max_iter, options.tol, options.accelerate, options.seed
    )


def _initialize_from_point(multistart: Multistart, point_multistart: Multistart) -> Multistart:
    """Complete `multistart.given` with the q(θ) that follows from q(z) at the given values of the parameters."""
    with np.errstate(all="ignore"):
        start = point_multistart.get_given_start(point_multistart.em, np.random.default_rng(multistart.seed))
        if start is None or not np.isfinite((state := point_multistart.em.init(start)).objective):
            return multistart
        initializer = Initializer(multistart.em.problem, multistart.given, multistart.seed)
        return replace(
            multistart, given={**initializer.run_m_step(multistart.em, state.statistics), **multistart.given}
        )


def _find_best_run(multistart: Multistart, sort_states: bool) -> EMRun:
    """Return the best run. With `sort_states`, also try the permutation of its states that the prior favours."""
    run = multistart.find_best_run()
    if sort_states and run.converged and (symmetry := LabelSymmetry.detect_symmetry(run.em, run.state.params)):
        start = symmetry.sort_by_prior(run.state.params)
        if start is not run.state.params:
            with np.errstate(all="ignore"):
                permuted = EMRun(run.em, start, multistart.accelerate)
                permuted.run_until_converged(multistart.tol, multistart.max_iter)
            return max(run, permuted, key=lambda candidate: candidate.rank)
    return run


def _clip_prior(problem: Problem) -> Problem:
    """Evaluate the prior just inside a boundary at which it is infinite, as a Dirichlet, beta or gamma below 1 is."""
    return problem if problem.penalty is None else replace(problem, penalty=partial(_compute_finite_prior, problem))


def _compute_finite_prior(problem: Problem, params: Params) -> float:
    log_prior = problem.compute_penalty(params)
    return log_prior if log_prior < np.inf else problem.compute_penalty(_move_to_interior(problem, params, ()))


def _move_to_interior(problem: Problem, params: Params, fixed: Collection[str]) -> Params:
    moved = {
        name: np.asarray(parameter.domain.move_to_interior(params[name], _BOUNDARY_MARGIN))
        for name, parameter in problem.parameters.items()
        if name not in fixed
    }
    return {**params, **moved}


def _find_parameters_without_priors(em: GuardedEM) -> set[str]:
    if em.problem.structure == "unknown":  # its initial values include a draw of each sampled parameter
        return set(em.engine.enumeration.trace.initial)  # type: ignore[attr-defined]
    return set(em.problem.initial or ())


def _reject_fixed_posteriors(options: FitOptions, m_step: Any) -> None:
    for name in options.fixed & {posterior.parameter.name for posterior in m_step.plan.posteriors}:
        raise InputError(
            f"{options.method} cannot hold {name!r} fixed, as it has a prior. Write it as a constant, or use nuts."
        )
