"""Check a lifted program against Pyro: both must give the same log-joint at the trace's random parameters and latents.

Every row is evaluated, since a wrong lifting may differ in a single one.
"""

from functools import partial
from math import log, pi
from typing import Any

import numpy as np
from sympy import Mul

from latentia.algebra.terms import Term, get_shape
from latentia.compiler.array_evaluation import ArrayScope, StoredArray
from latentia.derivations.likelihood import expand_log
from latentia.derivations.program import Program, Quantity, Site, UnliftableError
from latentia.distributions import FAMILIES
from latentia.errors import InputError
from latentia.inference.engines.site_layout import SiteLayout
from latentia.inference.plans.binding import SUPPORTS
from latentia.inference.plans.operations import BLOCK_SIZE, LINKS, RowIndex
from latentia.lifting.lift import LiftedProgram
from latentia.lifting.tracing import ProgramTrace
from latentia.verifier.proof_search import build_assumptions


def check_lifting(lifted: LiftedProgram, trace: ProgramTrace, has_priors: bool) -> None:
    """Raise `UnliftableError` unless the lifted log-joint, and the log-prior if `has_priors`, equal Pyro's."""
    program, scope = lifted.program, _build_scope(lifted, trace)

    def sum_log_density(site: Site, *weights: Term) -> float:
        log_density = expand_log(site.density, build_assumptions(program.context, site.ranges))
        evaluate = partial(_evaluate_site, site, log_density, Mul(site.mask, *weights), program.has_missing_values)
        return float(scope.reduce_ranges(site.ranges, evaluate))

    with np.errstate(all="ignore"):
        if not np.isfinite(trace.scaled_log_joint):  # invalid data would make the comparison vacuous
            _require_observations_in_support(program, scope)
        log_joint = sum(sum_log_density(site, program.weight) for site in program.sites)
        require_agreement("log-joint", log_joint, trace.scaled_log_joint, trace)
        if has_priors:
            require_agreement("log-prior", sum(map(sum_log_density, program.priors)), trace.log_prior, trace)


def require_agreement(description: str, actual: float, expected: float, trace: ProgramTrace) -> None:
    """Raise `UnliftableError` unless `actual`, from the lifted formulas, equals `expected`, from Pyro's `trace`."""
    if not np.isclose(actual, expected, rtol=1e-10, atol=1e-9):
        site = trace.sites[-1].name
        raise UnliftableError(
            f"site {site!r}: the lifted {description} is {actual:.12g} where Pyro's is {expected:.12g}"
        )


def _require_observations_in_support(program: Program, scope: ArrayScope) -> None:
    for site in program.sites:
        if (family := FAMILIES.get(site.family)) and not family.is_componentwise:
            scope.reduce_ranges(site.ranges, partial(_check_support, site, family.support))


def _check_support(site: Site, support: str, scope: ArrayScope) -> float:
    """Raise `InputError` if an unmasked observation of `site` in `scope` is outside `support`; else return 0."""
    is_in_support, description = SUPPORTS[support]
    values = np.asarray(scope.evaluate_term(site.mask * site.subject))
    is_present = np.asarray(scope.evaluate_term(site.mask) != 0)[(..., *[None] * len(get_shape(site.subject)))]
    is_invalid = is_present & ~is_in_support(values) & ~np.isnan(values)
    if is_invalid.any():
        raise InputError(f"site {site.name!r} has the value {values[is_invalid][0]:g}, which is not {description}")
    return 0.0


def _build_scope(lifted: LiftedProgram, trace: ProgramTrace) -> ArrayScope:
    """Give the data, the parameters and the latents their values in `trace`."""
    program = lifted.program
    latent_grids = SiteLayout(lifted.latents, lifted.steps, RowIndex()).get_recorded_grids(trace)
    values: dict[Quantity, Any] = {q: lifted.data[q.var.name] + float(q.numbered) for q in program.data}
    values |= {q: LINKS[q.link].forward(trace.trial[q.name].numpy()) for q in program.parameters}
    values |= {q: latent_grids[q.name] + int(q.bounds[0]) for q in program.latents}
    arrays, max_event_size = {}, 1
    for quantity, array in values.items():
        array = np.asarray(array)[..., None] if quantity.var.shape[1:] == (1,) else np.asarray(array)
        arrays[quantity.var.name] = StoredArray(array, tuple(int(s.lo) for s in quantity.ranges))
        max_event_size = max(max_event_size, max(array.shape[len(quantity.ranges) :], default=1) ** 2)
    return ArrayScope(lifted.sizes, arrays, BLOCK_SIZE // max_event_size)


def _evaluate_site(site: Site, log_density: Term, weight: Term, has_missing_values: bool, scope: ArrayScope) -> Any:
    """Return `weight` times `log_density` for the entries in `scope`, with missing observations marginalised out."""
    values, weights = scope.evaluate_term(log_density), scope.evaluate_term(weight)
    if has_missing_values and np.any(is_missing := np.isnan(scope.evaluate_term(site.subject))):
        if site.family == "multivariate normal":
            values = _compute_marginal_log_density(site, scope)
        else:
            values = np.where(is_missing.all((-2, -1)) if get_shape(site.subject) else is_missing, 0.0, values)
    return np.where(weights == 0, 0.0, weights * values)


def _compute_marginal_log_density(site: Site, scope: ArrayScope) -> Any:
    """Return the log-density of the observed coordinates of a multivariate normal site."""
    mean, covariance = site.arguments
    residual = scope.evaluate_term(site.subject - mean)  # (..., D, 1)
    is_observed = ~np.isnan(residual)
    residual = np.where(is_observed, residual, 0.0)
    # With identity rows and columns, the missing coordinates add nothing to the determinant or the quadratic form.
    full_covariance = scope.evaluate_matrix(covariance, get_shape(site.subject)[0])
    marginal_covariance = np.where(is_observed & is_observed.mT, full_covariance, np.eye(residual.shape[-2]))
    distance = (residual * np.linalg.solve(marginal_covariance, residual)).sum((-2, -1))
    return -(distance + np.linalg.slogdet(marginal_covariance)[1] + is_observed.sum((-2, -1)) * log(2 * pi)) / 2
