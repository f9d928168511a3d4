"""Compare a newly compiled plan with an independent route on one whole step, before it is cached or used.

The plan runs as `fit` would run it, on `TrialData`. The reference route evaluates the joint density term by term and
sums the latents out by brute force. It reads no statistic and no update formula: the plan's new parameters must be a
stationary point of the expected log-joint, and no worse than the old ones.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gmpy2
import numpy as np
import pyro.distributions as dist
import torch
from scipy.special import digamma
from sympy import Add, exp, log

from latentia.algebra.evaluation import Valuation, get_scope_key
from latentia.algebra.multiprecision import UndefinedValueError, use_high_precision
from latentia.algebra.substitution import collect_variable_names, substitute_symbols
from latentia.algebra.terms import Sum, Var
from latentia.compiler.trial_data import TrialData, generate_trial_data
from latentia.derivations.em import DerivedAlgorithm
from latentia.derivations.program import Program, Site, UnliftableError, reduce_over
from latentia.derivations.statistics import SiteTerm
from latentia.errors import ConsistencyError, InputError
from latentia.inference.constraints import DOMAINS
from latentia.inference.degeneracy import has_collapsed
from latentia.inference.engines import fast
from latentia.inference.engines.brute_force import (
    Marginalisation,
    RowKey,
    build_program_valuation,
    build_reader,
    build_tables,
    marginalise_latents,
)
from latentia.inference.engines.dense import DenseEngine
from latentia.inference.plans.binding import build_problem, build_row_index
from latentia.inference.plans.m_step import MStep
from latentia.inference.plans.operations import LINKS
from latentia.inference.plans.plan import Plan, PosteriorPlan, RowUpdate
from latentia.inference.problem import Params, Problem
from latentia.inference.statistics import Statistics

# Row counts and upper bounds. A sample may be too small to determine the M-step, or lie outside a density's domain.
TRIALS = (12, 2.0), (40, 0.9), (120, 0.45)
VALUE_TOLERANCE = 1e-9  # relative
GRADIENT_TOLERANCE = 1e-7  # per row
DIFFERENCE_STEP = 1e-5
MAX_MAGNITUDE = 1e6  # of an estimate from trial data, which are near 1
INTERIOR_BOUNDS = {"simplex": (1e-300, None), "positive": (1e-300, None), "unit": (1e-300, 1 - 1e-16)}


class InconclusiveTrialError(Exception):
    """The density is undefined on the trial data, or has no maximum there."""


def validate_plan(plan: Plan, algorithm: DerivedAlgorithm) -> None:
    """Raise `ConsistencyError` unless `plan` agrees with the reference route on one of the `TRIALS`."""
    mismatch = None
    for row_count, upper_bound in TRIALS:
        try:
            with use_high_precision(), np.errstate(all="ignore"):
                trial = generate_trial_data(algorithm, row_count, upper_bound)
                mismatch = next(_find_mismatches(plan, BruteForceStep(algorithm, trial)), None)
        except InconclusiveTrialError:
            continue
        if mismatch is None:
            return
    if mismatch is None:
        site = algorithm.program.sites[-1].name
        raise UnliftableError(
            f"site {site!r}: the compiled step cannot be validated, as random data give it no maximum"
        )
    raise ConsistencyError(f"the compiled plan for method={algorithm.method!r} disagrees with brute force: {mismatch}")


def validate_row_update(update: RowUpdate, method: str) -> None:
    """Compare with the textbook update of a categorical table, by "em" or under a Dirichlet prior by "vb"."""
    counts, prior = np.random.default_rng(0).uniform(0.1, 3, (2, 3, 4))
    values = {"count": counts, "prior": prior}
    actual = update.entry(values | {"total": update.summand(values).sum(-1, keepdims=True)})
    if method == "vb":
        expected = np.exp(digamma(counts + prior) - digamma((counts + prior).sum(-1, keepdims=True)))
    else:
        expected = counts / counts.sum(-1, keepdims=True)
    if not np.allclose(actual, expected, rtol=VALUE_TOLERANCE, atol=0):
        raise ConsistencyError(f"the compiled row update for method={method!r} gives {actual[0]}, not {expected[0]}")


@dataclass(frozen=True)
class BruteForceStep:
    """The E-step at `trial.params`, and the function that the M-step must maximise. It needs high precision."""

    algorithm: DerivedAlgorithm
    trial: TrialData

    @cached_property
    def program(self) -> Program:
        """The program with masks for missing values. For "vb", each log-density is its expectation under q(θ)."""
        algorithm = self.algorithm
        sites = (
            map(_build_mean_field_site, algorithm.site_terms) if algorithm.method == "vb" else algorithm.program.sites
        )
        return replace(algorithm.program, sites=tuple(map(self._mask_missing, sites)), parameters=algorithm.parameters)

    @cached_property
    def marginalisation(self) -> Marginalisation:
        return marginalise_latents(self.program, self._build_tables(self.trial.params))

    @cached_property
    def weights(self) -> dict[RowKey, Any]:
        valuation = self._build_valuation(self.trial.params)
        indices = [get_scope_key(s.index) for s in self.program.rows]
        rows = self.marginalisation.pairs
        return {row: valuation.evaluate_term(self.program.weight, dict(zip(indices, row, strict=True))) for row in rows}

    def compute_log_likelihood(self) -> float:
        return float(sum(self.weights[row] * score for row, score in self.marginalisation.scores.items()))

    def compute_penalty(self, params: Params) -> float:
        log_prior = Add(*(reduce_over(Sum, site.mask * log(site.density), site.ranges) for site in self.program.priors))
        penalty = self.algorithm.penalty if self.algorithm.method == "vb" else log_prior
        return float(self._build_valuation(params).evaluate_term(penalty))

    def compute_objective(self, params: Params) -> float:
        """The expected log-joint plus the penalty; NaN outside its domain."""
        try:
            total = self.compute_penalty(params)
            for row, table in self._build_tables(params).items():
                cells = zip(self.marginalisation.pairs[row].flat, table.flat, strict=True)
                total += self.weights[row] * sum(weight * gmpy2.log(density) for weight, density in cells if weight)
        except UndefinedValueError:
            return np.nan
        return float(total)

    def _mask_missing(self, site: Site) -> Site:
        if isinstance(site.subject, Var) and site.subject.name in self.trial.is_observed:
            return replace(site, mask=site.mask * Var(f"observed {site.subject.name}", site.subject.indices))
        return site

    def _build_valuation(self, params: Params) -> Valuation:
        masks = {
            f"observed {quantity.var.name}": build_reader(quantity, self.trial.is_observed[quantity.var.name] * 1)
            for quantity in self.program.data
            if quantity.var.name in self.trial.is_observed
        }
        return build_program_valuation(self.program, self.trial.values, params, masks)

    def _build_tables(self, params: Params) -> dict[RowKey, Any]:
        return build_tables(self.program, self._build_valuation(params), self.program.rows[0])


def _build_mean_field_site(site_term: SiteTerm) -> Site:
    """Substitute the data and the latents back into a kernel, whose expectation under q(θ) has been taken."""
    kernel = substitute_symbols(
        site_term.decomposition.kernel, {s.index: code for s, code in site_term.decomposition.codes.items()}
    )
    log_density = site_term.decomposition.base + kernel.xreplace(site_term.decomposition.features)
    return replace(
        site_term.site, density=exp(substitute_symbols(log_density, {s.index: z for z, s in site_term.states}))
    )


def _find_mismatches(plan: Plan, reference: BruteForceStep) -> Iterator[str]:
    params, values = reference.trial.params, reference.trial.get_incomplete_values()
    try:
        expected = {"log-likelihood": reference.compute_log_likelihood(), "penalty": reference.compute_penalty(params)}
    except UndefinedValueError as error:
        raise InconclusiveTrialError from error
    if not np.isfinite(list(expected.values())).all():
        raise InconclusiveTrialError
    try:
        problem = build_problem(plan, values, build_row_index(plan, values), None, dict)
        engine = DenseEngine(problem) if fast.get_unsupported_reason(problem) else fast.build_engine(problem)
        statistics, log_likelihood = engine.run_e_step(params)
        actual = {"log-likelihood": log_likelihood} | ({"penalty": problem.penalty(params)} if problem.penalty else {})
        for name, value in actual.items():
            if not np.isclose(value, expected[name], rtol=VALUE_TOLERANCE, atol=VALUE_TOLERANCE):
                yield f"the {name} is {value:.12g}, not {expected[name]:.12g}"
        find_mismatches = _check_conditionals if reference.algorithm.method == "gibbs" else _check_m_step
        yield from find_mismatches(plan, problem, statistics, reference)
    except InputError as error:
        raise InconclusiveTrialError from error
    except (ValueError, IndexError) as error:  # axes that do not match
        yield f"it raises {error!r}"


def _check_m_step(plan: Plan, problem: Problem, statistics: Statistics, reference: BruteForceStep) -> Iterator[str]:
    """Variational Bayes maximises over q(θ) and then over the model's own parameters: check each block alone."""
    for is_variational in sorted({update.is_variational for update in plan.updates}):
        fixed = {update.name for update in plan.updates if update.is_variational != is_variational}
        yield from _check_maximum(plan, problem, statistics, reference, fixed)


def _check_maximum(
    plan: Plan, problem: Problem, statistics: Statistics, reference: BruteForceStep, fixed: Collection[str]
) -> Iterator[str]:
    updated = problem.m_step(statistics, reference.trial.params, fixed)
    if has_collapsed(problem, updated, statistics):
        raise InconclusiveTrialError

    def compute_objective(step: float) -> float:
        """Return the objective `step` along a random feasible direction. An entry on a boundary stays there."""
        rng, moved = np.random.default_rng(0), dict(updated)
        for parameter in (parameter for parameter in plan.parameters if parameter.name not in fixed):
            forward, inverse = LINKS[parameter.link]
            value = forward(np.asarray(updated[parameter.name]))
            direction = rng.uniform(0.5, 1.5, value.shape) * rng.choice([-1, 1], value.shape)
            value = DOMAINS[parameter.constraint].move(value, step * direction)
            moved[parameter.name] = inverse(np.clip(value, *INTERIOR_BOUNDS.get(parameter.constraint, (None, None))))
        return reference.compute_objective(moved)

    above, below = compute_objective(DIFFERENCE_STEP), compute_objective(-DIFFERENCE_STEP)
    if not abs(gradient := (above - below) / (2 * DIFFERENCE_STEP)) <= GRADIENT_TOLERANCE * problem.row_count:
        if _has_diverged(plan, updated, problem.m_step(statistics, updated, fixed)):
            raise InconclusiveTrialError
        yield f"after the M-step the expected log-joint has a directional derivative of {gradient:.3g}, not 0"
    if not above >= (before := reference.compute_objective(reference.trial.params)) - GRADIENT_TOLERANCE:
        yield f"the M-step lowers the expected log-joint from {before:.12g} to {above:.12g}"


def _has_diverged(plan: Plan, updated: Params, repeated: Params) -> bool:
    """Whether an iterative M-step has not converged, or has reached its domain's boundary: Q may have no maximum."""
    if not any(update.reads_later_update or update.formula is None for update in plan.updates):
        return False
    values = plan.build_scope({}, updated)
    return any(
        not np.allclose(updated[parameter.name], repeated[parameter.name], rtol=GRADIENT_TOLERANCE, atol=0)
        or np.abs(values[parameter.var]).max() > MAX_MAGNITUDE
        or (DOMAINS[parameter.constraint].is_scale and values[parameter.var].min() < 1 / MAX_MAGNITUDE)
        for parameter in plan.parameters
    )


def _check_conditionals(
    plan: Plan, problem: Problem, statistics: Statistics, reference: BruteForceStep
) -> Iterator[str]:
    """When one parameter changes, the log-density of its Gibbs block must change by as much as the log-joint."""
    assert isinstance(problem.m_step, MStep)
    params = reference.trial.params
    objective = reference.compute_objective(params)
    posteriors = list(zip(plan.posteriors, reference.algorithm.posteriors, strict=True))
    for parameter in (posterior.parameter for posterior in plan.posteriors):
        block = [
            compiled
            for compiled, derived in posteriors
            if parameter.var in {derived.parameter.var.name, *collect_variable_names(derived.precision)}
        ]
        changed = {**params, parameter.name: reference.trial.other_params[parameter.name]}
        before, after = (problem.m_step.build_scope(statistics, point) for point in (params, changed))
        actual = sum(_compute_log_density(member, after) - _compute_log_density(member, before) for member in block)
        expected = reference.compute_objective(changed) - objective
        if not np.isclose(actual, expected, rtol=0, atol=VALUE_TOLERANCE * (1 + abs(objective) + abs(expected))):
            yield f"the conditional log-density of {parameter.name!r} changes by {actual:.12g}, not {expected:.12g}"


def _compute_log_density(posterior: PosteriorPlan, values: Mapping[str, Any]) -> float:
    value = torch.tensor(values[posterior.parameter.var])
    first, *others = (torch.tensor(np.asarray(argument, float)) for argument in posterior.arguments(values))
    match posterior.family:
        case "dirichlet":
            distribution = dist.Dirichlet(first.expand(value.shape))
        case "wishart":
            distribution = dist.Wishart(others[0].expand(value.shape[:-2]), first)
        case "normal":
            distribution = dist.Normal(first, others[0].sqrt())
        case "multivariate normal":
            covariance = others[0] if others[0].dim() else others[0] * torch.eye(value.shape[-1], dtype=value.dtype)
            distribution = dist.MultivariateNormal(first[..., 0] if first.dim() else first.expand_as(value), covariance)
        case family:
            distribution = {"beta": dist.Beta, "gamma": dist.Gamma, "inverse gamma": dist.InverseGamma}[family](
                first, *others
            )
    return float(distribution.log_prob(value).sum())
