"""Initial state assignments, by clustering the features and codes of a model's emission factors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentia.inference.degeneracy import count_required_rows
from latentia.inference.engines import fast
from latentia.inference.engines.dense import DenseEngine
from latentia.inference.initialization.kmeans import run_kmeans
from latentia.inference.initialization.splits import cluster_divisively
from latentia.inference.initialization.subsampling import compute_column_scales
from latentia.inference.problem import Factor, Params, Problem
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array, Integers

_MAX_EMBEDDING_WIDTH = 12  # the most coordinates that represent one categorical column
_DIVISIVE_START_INDEX = 3  # the last of the starts that are always made unless the first are clear


@dataclass(frozen=True)
class FeatureSpace:
    """A problem's rows as standardised points, for clustering."""

    problem: Problem
    weights: Array  # N, with mean 1
    features: Mapping[str, Array]  # by factor, N × C × F, with a column's mean where it is missing
    scales: Mapping[str, Array]  # C × F
    full_problem: Problem  # with the factors that `select_emission_factors` omits

    @staticmethod
    def from_problem(full_problem: Problem) -> FeatureSpace:
        problem = full_problem.select_emission_factors()
        weights, features, scales = problem.get_row_weights(), {}, {}
        for factor in problem.factors:
            if factor.features is not None:
                table = np.asarray(factor.features, float).reshape(problem.row_count, -1)
                centre, scale = compute_column_scales(table, weights)
                features[factor.name] = np.where(np.isnan(table), centre, table).reshape(factor.features.shape)
                scales[factor.name] = scale.reshape(factor.features.shape[1:])
        return FeatureSpace(problem, np.maximum(weights / weights.mean(), 1e-12), features, scales, full_problem)

    def compute_statistics(self, states: Integers, params: Params) -> Statistics:
        """Return the sufficient statistics of the hard assignment `states` (N). They do not depend on `params`."""
        return self._engine.compute_statistics(params, states)

    @cached_property
    def _engine(self) -> fast.PointsEngine | fast.ChainEngine | DenseEngine:
        if self.full_problem.structure == "alignment":
            return DenseEngine(self.full_problem)
        factors = (
            replace(factor, features=self.features[factor.name]) if factor.degree == 2 else factor
            for factor in self.problem.factors
        )
        weights = (
            self.weights if self.problem.chain is None else self.weights[np.cumsum(self.problem.chain.lengths) - 1]
        )
        return fast.build_engine(replace(self.problem, factors=tuple(factors), weights=weights))

    def build_points(self, metric_params: Params | None, rng: np.random.Generator, dither: bool = False) -> Array:
        """Return the points, N × (1 + D). Column 0 is a jitter that separates identical rows.

        With `metric_params`, points are whitened by those states' mean precision. With `dither`,
        counts are variance-stabilised, noise makes counts and symbols continuous, and missing values stay NaN.
        """
        N = self.problem.row_count
        blocks = [1e-6 * rng.standard_normal((N, 1))]
        for factor in self.problem.factors:
            if factor.features is not None:
                values, scale = self.features[factor.name], self.scales[factor.name]
                if (
                    dither
                    and factor.degree == 1
                    and np.array_equal(factor.features, np.abs(factor.features).round(), True)
                ):
                    values, scale = np.sqrt(values + 3 / 8) + 0.3 * rng.standard_normal(values.shape), np.ones(1)
                values = (values - values[0]) / scale
                if dither:
                    values = np.where(np.isnan(factor.features), np.nan, values)
                if metric_params is not None and factor.degree == 2:
                    values = (values.swapaxes(0, 1) @ _compute_whitening(factor, metric_params, scale)).swapaxes(0, 1)
                blocks.append(values.reshape(N, -1))
            elif factor.codes is not None:
                V = factor.cells[2]
                table = (
                    np.eye(V)
                    if V <= _MAX_EMBEDDING_WIDTH
                    else rng.standard_normal((V, _MAX_EMBEDDING_WIDTH)) / _MAX_EMBEDDING_WIDTH**0.5
                )
                blocks.append(np.vstack([table, table.mean(0)])[factor.codes].reshape(N, -1))
                if dither:
                    blocks[-1] += 0.5 * rng.standard_normal(blocks[-1].shape)
        return np.hstack(blocks)


def assign_states(
    space: FeatureSpace, start_index: int, metric_params: Params | None, is_ordered: bool, rng: np.random.Generator
) -> Integers:
    """Return each row's joint state (N) for the start `start_index`. No strategy suits all data, so they alternate.

    `metric_params` are the best parameters so far. If the states are ordered, as in a left-to-right chain, the first
    start divides each sequence into equal segments.
    """
    problem, strategy = space.problem, start_index % 4
    points = space.build_points(metric_params if strategy in (1, 3) else None, rng)
    unlabelled = np.full(problem.row_count, -1)
    labels = unlabelled if problem.labels is None else problem.labels
    J, *inner_sizes = problem.latents.values()
    if problem.chain is not None and is_ordered and start_index % 8 == 0:
        lengths = problem.chain.lengths
        time = np.arange(problem.row_count) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        states = np.where(labels >= 0, labels, time * J // np.repeat(lengths, lengths))
    elif start_index == _DIVISIVE_START_INDEX and (clusters := _assign_by_splits(space, J, rng)) is not None:
        states = clusters
    else:
        is_smoothed = problem.chain is not None and strategy == 1  # a moving average reveals persistent states
        clustered_points = _compute_moving_average(points, 2 + start_index // 2) if is_smoothed else points
        states = run_kmeans(
            clustered_points, space.weights, J, labels, rng, is_uniform=strategy in (2, 3) and start_index % 8 != 3
        )
    for size in inner_sizes:
        inner = np.zeros_like(states)
        for state in np.unique(states):
            rows = states == state
            inner[rows] = run_kmeans(
                points[rows], space.weights[rows], size, unlabelled[rows], rng, is_uniform=strategy == 2
            )
        states = states * size + inner
    return states


def _assign_by_splits(space: FeatureSpace, state_count: int, rng: np.random.Generator) -> Integers | None:
    """Return a divisive clustering (N) of unlabelled Gaussian data, or None if it does not apply."""
    problem = space.problem
    if problem.labels is not None or not any(factor.degree == 2 for factor in problem.factors):
        return None
    points = space.build_points(None, rng, dither=True)[:, 1:]
    return cluster_divisively(points, space.weights, state_count, count_required_rows(problem))


def _compute_whitening(factor: Factor, params: Params, scale: Array) -> Array:
    """Return a square root (C × F × F) of the states' mean precision, for features divided by `scale` (C × F)."""
    hessian = factor.expand(params, np.zeros(scale.shape[-1])).hessian
    assert hessian is not None
    precision = -hessian.mean((0, 2)) * scale[:, :, None] * scale[:, None, :]
    eigenvalues, eigenvectors = np.linalg.eigh(precision)
    return eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None, :]


def _compute_moving_average(points: Array, radius: int) -> Array:
    sums = np.cumsum(np.pad(points, ((radius + 1, radius), (0, 0)), mode="edge"), 0)
    return (sums[2 * radius + 1 :] - sums[: -2 * radius - 1]) / (2 * radius + 1)
