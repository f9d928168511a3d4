"""Gross outliers: a few rows so far from the rest that a state collapses onto them or is stretched to cover them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from latentia.inference.degeneracy import Ridge, count_collapsed_directions_by_state, get_state_sizes
from latentia.inference.problem import Problem
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array, Integers

MAX_OUTLIER_SHARE = 0.02  # trimmed from each end of a feature to find its range
MIN_GAP_RATIO = 5  # of an outlier's distance to the next row's, and to the trimmed range
MIN_ROW_COUNT = 20  # below which no row is called an outlier
MIN_CLUSTER_SIZE, MIN_WIDE_CLUSTER_SIZE = 2.5, 9.5  # rows of a far state that make it a cluster
QUANTILE_ROW_COUNT = 2000  # evenly spaced rows from which the ranges are estimated
BLOCK_ROW_COUNT = 1 << 14


@dataclass(frozen=True)
class Fence:
    """A row is outside if some feature is more than `radius` trimmed ranges from its median."""

    medians: Mapping[str, Array]  # by factor, C × F
    ranges: Mapping[str, Array]  # by factor, C × F; infinite where the trimmed feature is constant
    radius: float = np.inf

    def measure_distance(self, name: str, values: np.ndarray) -> Array:
        """Return n distances, in trimmed ranges, for n × ... × C × F `values` of factor `name`. NaN counts as 0."""
        distances = np.abs(values - self.medians[name]) / self.ranges[name]
        return np.fmax.reduce(distances.reshape(len(values), -1), axis=1, initial=0)

    def measure_rows(self, problem: Problem) -> Array:
        """Return the distance of each of the N rows, or 0 if its weight is 0."""
        distances = np.zeros(problem.row_count)
        for factor in problem.factors:
            for first in range(0, problem.row_count if factor.name in self.medians else 0, BLOCK_ROW_COUNT):
                assert factor.features is not None
                rows = slice(first, first + BLOCK_ROW_COUNT)
                distances[rows] = np.maximum(distances[rows], self.measure_distance(factor.name, factor.features[rows]))
        return distances if problem.weights is None else distances * (problem.get_row_weights() > 0)

    def find_rows(self, problem: Problem) -> Integers:
        return np.flatnonzero(self.measure_rows(problem) > self.radius)

    def mask_rows(self, problem: Problem) -> Problem:
        """Return `problem` with the rows outside the fence marked as missing. They keep their time steps in a chain."""
        if not len(rows := self.find_rows(problem)):
            return problem

        def fill_rows(array: NDArray | None, value: float, dtype: type) -> NDArray | None:
            if array is not None:
                array = array.astype(np.promote_types(array.dtype, dtype))
                array[rows] = value
            return array

        factors = tuple(
            replace(
                factor,
                features=fill_rows(factor.features, np.nan, np.float32),
                codes=fill_rows(factor.codes, -1, np.int8),
            )
            for factor in problem.factors
        )
        return replace(problem, factors=factors, base=fill_rows(problem.base, 0, float))


def find_fence(problem: Problem, statistics: Statistics, ridge: Ridge) -> Fence | None:
    """Return a fence that leaves out the farthest rows, if they made the fit with these `statistics` degenerate.

    Far rows that have a regular state of their own are a cluster, and a heavy tail has no gap: neither is left out.
    """
    if problem.structure not in ("points", "chain") or problem.row_count < MIN_ROW_COUNT:
        return None
    if not (fence := _estimate_ranges(problem)).medians:
        return None
    sizes = get_state_sizes(statistics) / min(1, problem.total_weight / problem.row_count)
    collapsed_counts = count_collapsed_directions_by_state(statistics, ridge)
    is_regular = (sizes >= MIN_CLUSTER_SIZE) & (
        collapsed_counts == np.min(collapsed_counts)
    )  # a constant column flattens all
    is_wide, state_distances = np.zeros(len(sizes), bool), np.zeros(len(sizes))
    for name, ranges in fence.ranges.items():
        moments = statistics[name].merge_cells((2,))
        state_distances = np.maximum(state_distances, fence.measure_distance(name, moments.mean))
        if moments.scatter is not None:
            is_wide |= (np.diagonal(moments.scatter, 0, -2, -1) > moments.weight[..., None] * ranges**2).any((1, 2))
    if is_regular.all() and not is_wide.any():
        return None
    distances = np.sort(fence.measure_rows(problem))[: -_count_trimmed_rows(problem.row_count) - 2 : -1]
    is_cluster = is_regular & (~is_wide | (sizes >= MIN_WIDE_CLUSTER_SIZE))
    for index in np.flatnonzero(distances[:-1] > MIN_GAP_RATIO * np.maximum(distances[1:], 1))[:1]:
        if not (is_cluster & (state_distances > distances[index] / 2)).any():
            return replace(fence, radius=distances[index] / 2)
    return None


def _count_trimmed_rows(row_count: int) -> int:
    return max(2, int(MAX_OUTLIER_SHARE * row_count))


def _estimate_ranges(problem: Problem) -> Fence:
    medians, ranges = {}, {}
    for factor in problem.factors:
        if factor.features is not None and factor.features.size:
            values = np.sort(factor.features[:: 1 + problem.row_count // QUANTILE_ROW_COUNT].astype(float), axis=0)
            last = np.maximum((values == values).sum(0) - 1, 0)  # NaN is sorted to the end
            trimmed = np.minimum(np.maximum(2, (MAX_OUTLIER_SHARE * (last + 1)).astype(int)), last // 2)
            low, median, high = np.take_along_axis(values, np.stack([trimmed, last // 2, last - trimmed]), 0)
            medians[factor.name], ranges[factor.name] = median, np.where(high > low, high - low, np.inf)
    return Fence(medians, ranges)
