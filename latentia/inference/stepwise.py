"""Stepwise EM (Cappé and Moulines 2009): the M-step sees a running average of the batches' statistics."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from latentia.errors import InputError
from latentia.inference.degeneracy import Ridge, compute_minimal_ridge, explain_zero_probability, has_collapsed
from latentia.inference.initialization.initializer import Initializer
from latentia.inference.initialization.moves import scale_moments
from latentia.inference.problem import Engine, Params, Problem
from latentia.inference.safeguards import GuardedEM
from latentia.inference.statistics import Statistics, add_statistics

# Batch t has the step size t^−DECAY. Any exponent above ½ converges; a low one soon forgets the early steps.
DECAY = 0.6


@dataclass(frozen=True)
class StepwiseState:
    """The summary of all the batches so far."""

    statistics: Statistics  # scaled to `total_weight`
    total_weight: float
    initial_params: Params  # their zeros are part of the model
    fixed: Collection[str]
    ridge: Ridge
    batch_count: int = 1


class StepwiseUpdate(NamedTuple):
    state: StepwiseState
    params: Params
    log_likelihood: float  # of the batch, before the update


def run_stepwise_step(
    state: StepwiseState, params: Params, problem: Problem, engine: Engine, hard: bool
) -> StepwiseUpdate:
    """Update `state` and `params` with the batch in `problem`, whose E-step is `engine`."""
    em = GuardedEM(problem, engine, state.fixed, hard, state.ridge)
    total_weight, batch_count = state.total_weight + em.total_weight, state.batch_count + 1
    # A symbol that no batch has contained has probability 0, from which EM could never recover.
    interior_params = Initializer(problem, state.initial_params, 0).move_off_boundary(em, params, 1e-10)
    batch_statistics, log_likelihood = engine.run_e_step(interior_params, hard)
    if not np.isfinite(log_likelihood):
        raise InputError(f"this batch has probability 0: {explain_zero_probability(problem, interior_params)}")
    step_size = min(1.0, em.total_weight / total_weight * batch_count ** (1 - DECAY))  # less for a short batch
    statistics = add_statistics(
        _scale_statistics(state.statistics, (1 - step_size) * total_weight / state.total_weight),
        _scale_statistics(batch_statistics, step_size * total_weight / em.total_weight),
    )
    next_params = em.run_m_step(statistics, params)
    if has_collapsed(problem, next_params, statistics):
        minimal_ridge = compute_minimal_ridge(statistics)
        em = replace(em, ridge={name: minimal_ridge[name] + state.ridge.get(name, 0) for name in minimal_ridge})
        next_params = em.run_m_step(statistics, params)
    next_state = replace(state, statistics=statistics, total_weight=total_weight, batch_count=batch_count)
    return StepwiseUpdate(next_state, next_params, log_likelihood)


def _scale_statistics(statistics: Statistics, factor: float) -> Statistics:
    return {name: scale_moments(moments, factor) for name, moments in statistics.items()}
