"""Starting values for any model: assign each row a state, and apply the model's M-step to the smoothed statistics."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentia.inference.degeneracy import find_tied_states
from latentia.inference.initialization.assignments import FeatureSpace, assign_states
from latentia.inference.initialization.subsampling import subsample_problem
from latentia.inference.problem import Params, Problem
from latentia.inference.safeguards import GuardedEM
from latentia.inference.statistics import Moments, Statistics

_SMOOTHING_SHARE = 0.3  # the pseudo-count added to each cell, as a share of the mean count


def count_clustering_rows(problem: Problem) -> int:
    """Return the size of the subsample that is clustered."""
    max_width = max((factor.features.shape[-1] for factor in problem.factors if factor.features is not None), default=0)
    return max(1000, problem.state_count * max(40, 5 * max_width))


@dataclass(frozen=True)
class Initializer:
    """Builds starting values for `problem`."""

    problem: Problem
    given: Params  # starting values, for some of the parameters or all
    seed: int

    @cached_property
    def can_cluster(self) -> bool:
        """Whether any emission can be clustered. IBM Model 1 has none, and needs none, as its likelihood is concave."""
        return self.problem.structure in ("points", "chain") or bool(self.problem.select_emission_factors().factors)

    def build_given_start(self, em: GuardedEM, rng: np.random.Generator) -> Params | None:
        """Return the start that the `given` values determine, or None if they do not distinguish the states."""
        if not self.can_cluster:
            return self._neutral_params
        if not self.given or self.problem.structure == "alignment":
            return None
        pooled = self._compute_pooled_statistics()
        start = self._build_start(em, pooled)
        if not all((value < np.inf).all() for value in start.values()) or self._has_tied_states(start, pooled):
            return None
        state = replace(em, hard=True).init(start)  # assigns each row to its nearest state
        return (
            self._build_start(em, smooth_statistics(state.statistics, rng)) if np.isfinite(state.objective) else start
        )

    def build_clustered_start(
        self, em: GuardedEM, start_index: int, metric_params: Params | None, rng: np.random.Generator
    ) -> Params:
        """Return the start from the clustering `start_index`; see `assign_states`."""
        statistics = self.compute_cluster_statistics(start_index, metric_params, rng)
        return self._build_start(em, smooth_statistics(statistics, rng))

    def build_pooled_start(self, em: GuardedEM, rng: np.random.Generator) -> Params:
        """Return a start in which every state approximates the pooled data."""
        if not self.can_cluster:
            return self._neutral_params
        return self._build_start(em, smooth_statistics(self._compute_pooled_statistics(), rng))

    def compute_cluster_statistics(
        self, start_index: int, metric_params: Params | None, rng: np.random.Generator
    ) -> Statistics:
        return self._feature_space.compute_statistics(
            assign_states(self._feature_space, start_index, metric_params, self.is_ordered, rng), self._neutral_params
        )

    @cached_property
    def is_ordered(self) -> bool:
        """Whether some transitions are structural zeros, as in a left-to-right chain."""
        chain = self.problem.chain
        return chain is not None and bool(np.isneginf(chain.log_transition(self._neutral_params)).any())

    def move_off_boundary(self, em: GuardedEM, params: Params, margin: float) -> Params:
        """Move `params` up to `margin` inside their domains, except for structural zeros and fixed parameters."""
        result = {}
        for name, parameter in self.problem.parameters.items():
            value = parameter.domain.move_to_interior(params[name], margin)
            if name in self.given:
                value = parameter.domain.restore_structure(value, self.given[name])
            result[name] = self.given[name] if name in em.fixed else value
        return result

    def run_m_step(self, em: GuardedEM, statistics: Statistics) -> Params:
        """Run the M-step from neutral parameters. With a prior it is iterated, as its updates are coupled."""
        params = self._neutral_params
        for _ in range(5 if self.problem.penalty else 1):
            params = em.run_m_step(statistics, params)
        return params

    def _build_start(self, em: GuardedEM, statistics: Statistics) -> Params:
        """Return the start for `statistics`. A partial `given` is part of every start."""
        fixed_names = em.fixed if self._is_fully_given else self.given.keys()
        try:
            params = self.run_m_step(replace(em, fixed=fixed_names), statistics)
        except np.linalg.LinAlgError:
            return {name: np.nan * value for name, value in self._neutral_params.items()}
        return {**self.move_off_boundary(em, params, 0.05), **{name: self.given[name] for name in fixed_names}}

    def _compute_pooled_statistics(self) -> Statistics:
        """Return statistics in which every state has all the rows."""
        result, states = {}, np.zeros(self._feature_space.problem.row_count, int)
        for name, moments in self._feature_space.compute_statistics(states, self._neutral_params).items():
            first = np.zeros(len(moments.weight), int)
            weight = np.ones_like(moments.weight) if name in ("start", "transition") else moments.weight[first]
            result[name] = Moments(
                weight, moments.mean[first], None if moments.scatter is None else moments.scatter[first]
            )
        return result

    def _has_tied_states(self, params: Params, statistics: Statistics) -> bool:
        try:
            return find_tied_states(self.problem, params, statistics) is not None
        except np.linalg.LinAlgError:
            return True

    @property
    def _is_fully_given(self) -> bool:
        return self.given.keys() == self.problem.parameters.keys()

    @cached_property
    def _neutral_params(self) -> Params:
        return {
            name: self.given.get(name, parameter.domain.make_neutral_value(parameter.shape))
            for name, parameter in self.problem.parameters.items()
        }

    @cached_property
    def _feature_space(self) -> FeatureSpace:
        return FeatureSpace.from_problem(
            subsample_problem(self.problem, count_clustering_rows(self.problem), np.random.default_rng(self.seed))
        )


def smooth_statistics(statistics: Statistics, rng: np.random.Generator) -> Statistics:
    """Add pseudo-observations to `statistics`, so that no count is 0 and no small state has a degenerate variance."""
    result = {}
    for name, moments in statistics.items():
        weight, F = moments.weight, moments.mean.shape[-1]
        if name in ("start", "transition"):
            moments = Moments.from_counts(weight + _SMOOTHING_SHARE * weight.mean(-1, keepdims=True) + 1)
        elif F == 0:
            pseudo_counts = (weight.mean(0) + 0.1) * rng.uniform(0.5, 1.5, weight.shape) if weight.shape[-1] > 1 else 1
            moments = Moments.from_counts(weight + _SMOOTHING_SHARE * pseudo_counts)
        else:
            overall = moments.merge_cells((0,))
            mean = np.where(weight[..., None] > 0, moments.mean, overall.mean)
            scatter = moments.scatter
            if scatter is not None:  # F + 1 pseudo-rows with the mean within-state covariance
                scatter = scatter + (F + 1) * scatter.sum(0) / np.maximum(overall.weight, 1e-300)[..., None, None]
            moments = Moments(weight + F + 1, mean, scatter)
        result[name] = moments
    return result
