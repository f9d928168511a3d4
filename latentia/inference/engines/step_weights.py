"""The E-step for a chain in which each row's emission density is raised to the power of that row's weight."""

from dataclasses import dataclass, replace

import numpy as np

from latentia.inference.engines import fast
from latentia.inference.engines.numpy_factors import accumulate_statistics, compute_log_densities
from latentia.inference.problem import Params, Problem
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array, Integers


@dataclass(frozen=True)
class StepWeightedEngine:
    """A weight of 0 is a missing observation, and a weight of 2 is the observation made twice in one state."""

    problem: Problem

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        engine = self._build_chain_engine(params)
        statistics, log_likelihood = engine.run_e_step(params, hard)
        posterior = (
            np.eye(self.problem.state_count)[engine.decode(params)] if hard else engine.compute_posterior(params)
        )
        weighted = posterior * self._get_weights() * self.problem.get_row_weights()[:, None]
        return {**statistics, **accumulate_statistics(self._select_emissions(), params, weighted, None)}, log_likelihood

    def compute_scores(self, params: Params) -> Array:
        return self._build_chain_engine(params).compute_scores(params)

    def compute_posterior(self, params: Params) -> Array:
        return self._build_chain_engine(params).compute_posterior(params)

    def decode(self, params: Params) -> Integers:
        return self._build_chain_engine(params).decode(params)

    def _get_weights(self) -> Array:
        """Return the step weights, N × 1."""
        assert self.problem.step_weights is not None
        return self.problem.step_weights[:, None]

    def _select_emissions(self) -> Problem:
        """Return the problem with only the factors that read data."""
        factors = (factor for factor in self.problem.factors if factor.features is not None or factor.codes is not None)
        return replace(self.problem, factors=tuple(factors))

    def _build_chain_engine(self, params: Params) -> fast.PointsEngine | fast.ChainEngine:
        """Return an engine for the other factors, with the weighted emission log-densities at `params` as constants."""
        problem, emissions, weights = self.problem, self._select_emissions(), self._get_weights()
        is_weighted = np.broadcast_to(weights > 0, (problem.row_count, problem.state_count))
        log_density = sum(compute_log_densities(problem, factor, params, is_weighted) for factor in emissions.factors)
        base = weights * (log_density if problem.base is None else log_density + problem.base)
        names = {factor.name for factor in emissions.factors}
        others = tuple(factor for factor in problem.factors if factor.name not in names)
        return fast.build_engine(replace(problem, factors=others, base=base, step_weights=None))
