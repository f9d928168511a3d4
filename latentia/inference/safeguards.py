"""EM in floating point: a ridge on the variances, singular parameters, and the monotonicity check."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from latentia.inference.degeneracy import Ridge, add_ridge, has_collapsed
from latentia.inference.em import EM, EMState
from latentia.inference.problem import Params, Problem
from latentia.inference.statistics import Moments, Statistics
from latentia.runtime.array_types import Array

DECREASE_TOLERANCE = 1e-9  # relative to the total row weight plus the objective's magnitude
RELATIVE_PERTURBATION = 1e-13  # about the rounding error of a sum over many rows
NOISE_SAMPLE_COUNT, NOISE_MARGIN = 4, 10


@dataclass(frozen=True)
class GuardedEM(EM):
    """EM with an optional ridge. Infinite or singular parameters give an objective of NaN, not an exception."""

    ridge: Ridge = field(default_factory=dict)
    on_e_step: Callable[[float], object] = lambda _: None  # receives each log-likelihood, to count and show progress

    def init(self, params: Params) -> EMState:
        if are_finite(params):
            with suppress(np.linalg.LinAlgError, FloatingPointError):
                return super().init(params)
        return EMState(params, np.nan, {}, params)

    def run_e_step(self, params: Params) -> tuple[Statistics, float]:
        statistics, log_likelihood = super().run_e_step(params)
        self.on_e_step(log_likelihood)
        return statistics, log_likelihood

    def run_m_step(self, statistics: Statistics, params: Params) -> Params:
        return super().run_m_step(add_ridge(statistics, self.ridge), params)

    def has_collapsed(self, state: EMState) -> bool:
        """Return whether a variance in `state` is below the resolution of floating point."""
        return has_collapsed(self.problem, state.params, state.statistics)

    @cached_property
    def total_weight(self) -> float:
        """The problem's, which takes a pass over the weights to compute."""
        return self.problem.total_weight


def are_finite(params: Params) -> bool:
    """Return whether no entry is NaN or +∞. A logit of −∞ is a probability of 0, and is allowed."""
    return all((value < np.inf).all() for value in params.values())


def has_decreased(em: GuardedEM, previous: EMState, state: EMState) -> bool:
    """Return whether the objective fell by more than `DECREASE_TOLERANCE` from `previous` to `state`."""
    return previous.objective - state.objective > DECREASE_TOLERANCE * (em.total_weight + abs(state.objective))


def can_decrease(em: GuardedEM, previous: EMState, state: EMState) -> bool:
    """Return whether a correct step may lower the objective: under a ridge, in a collapse, or at a prior's pole."""
    if em.ridge or em.has_collapsed(previous):
        return True
    return bool(em.problem.penalty) and any(_is_on_boundary(em.problem, end.params) for end in (previous, state))


def estimate_rounding_error(em: EM, state: EMState) -> float:
    """Bound the effect of rounding on the objective one step after `state`, by perturbing the statistics' last digits.

    The bound is large where a covariance is nearly singular or the data lie far from the origin, and infinite if a
    perturbation makes the objective undefined. It costs `NOISE_SAMPLE_COUNT` + 1 E-steps.
    """
    rng = np.random.default_rng(0)

    def perturb_array(array: Array) -> Array:
        return array * (1 + RELATIVE_PERTURBATION * rng.standard_normal(array.shape))

    def perturb_moments(moments: Moments) -> Moments:
        scatter = None if moments.scatter is None else perturb_array(moments.scatter)
        return Moments(perturb_array(moments.weight), perturb_array(moments.mean), scatter)

    samples = [state.statistics] + [
        {name: perturb_moments(moments) for name, moments in state.statistics.items()}
        for _ in range(NOISE_SAMPLE_COUNT)
    ]
    objectives = [em.init(em.run_m_step(statistics, state.params)).objective for statistics in samples]
    return NOISE_MARGIN * float(np.ptp(objectives)) if np.isfinite(objectives).all() else np.inf


def _is_on_boundary(problem: Problem, params: Params) -> bool:
    """Return whether an entry is where a Dirichlet, beta or gamma density may be infinite and is clipped."""
    return any(np.isin(params[name], parameter.domain.boundary).any() for name, parameter in problem.parameters.items())
