"""Degenerate fits: a variance collapses, two states are identical, or the data have probability 0."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from latentia.inference.problem import Factor, Params, Problem
from latentia.inference.statistics import Moments, Statistics
from latentia.runtime.array_types import Array, Integers

Ridge = Mapping[str, Array | float]  # by quadratic factor: a variance to add to each of its C × F features
RELATIVE_RIDGE = 1e-6  # times the variance within states; added if the likelihood is otherwise unbounded
_MIN_RELATIVE_VARIANCE = 1e-12  # a conditional variance this far below the marginal one is rounding error
_MIN_RELATIVE_DEVIATION = 16 * float(np.finfo(float).eps)  # so is a standard deviation this far below the values


def has_collapsed(problem: Problem, params: Params, statistics: Statistics) -> bool:
    """Return whether some state's variance is below the resolution of floating point.

    The likelihood of a Gaussian mixture is unbounded: a variance can shrink onto a point or a line. It then reaches
    rounding error within a few steps, so no threshold is needed that a real cluster with a small variance could trip.
    """
    for factor in problem.factors:
        moments = statistics[factor.name]
        if moments.scatter is not None:
            means = np.abs(moments.mean)
            magnitude = np.maximum(means, _MIN_RELATIVE_DEVIATION * means.max((0, 2), keepdims=True))
            min_deviation = _MIN_RELATIVE_DEVIATION * magnitude
            resolution = _MIN_RELATIVE_VARIANCE * _compute_variances(moments) + min_deviation**2 + 1e-280
            # A variance can become so small that rounding error excludes the state's last row, and leaves it empty.
            is_checked = (moments.weight > 0) | ~moments.weight.any((1, 2), keepdims=True)
            if not (_compute_precisions(factor, params, moments) * resolution < 1)[is_checked].all():
                return True
    return False


def compute_minimal_ridge(statistics: Statistics) -> Ridge:
    """Return a ridge that is negligible in each feature's own units."""
    ridge = {}
    for name, moments in statistics.items():
        if moments.scatter is not None:
            overall = moments.merge_cells((0, 2))
            within_variance = _compute_variances(replace(overall, scatter=moments.scatter.sum((0, 2))))
            resolution = (_MIN_RELATIVE_DEVIATION * overall.mean) ** 2
            total_variance = np.where(_compute_variances(overall) > resolution, _compute_variances(overall), 1)
            ridge[name] = np.maximum(
                RELATIVE_RIDGE * np.where(within_variance > resolution, within_variance, total_variance),
                100 * resolution,
            )
    return ridge


def add_ridge(statistics: Statistics, ridge: Ridge) -> Statistics:
    """Return `statistics` as if independent noise with the variances in `ridge` were added to the data."""
    result = dict(statistics)
    for name, variance in ridge.items():
        moments = statistics[name]
        assert moments.scatter is not None
        added_scatter = moments.weight[..., None] * _broadcast_to_cells(variance, moments)
        result[name] = replace(
            moments, scatter=moments.scatter + added_scatter[..., None] * np.eye(added_scatter.shape[-1])
        )
    return result


def count_collapsed_directions(statistics: Statistics, ridge: Ridge) -> int:
    """Count the directions, over all states, in which the data's variance is below `ridge`."""
    return int(np.sum(count_collapsed_directions_by_state(statistics, ridge)))


def count_collapsed_directions_by_state(statistics: Statistics, ridge: Ridge) -> Integers | int:
    """Return K counts of the directions in which a state's variance is below `ridge`, or 0 if `ridge` is empty."""
    counts: Integers | int = 0
    for name, variance in ridge.items():
        counts = counts + (_decompose_covariances(statistics[name], variance)[0] < 1).sum((1, 2, 3))
    return counts


def get_state_sizes(statistics: Statistics) -> Array:
    """Return the expected total row weight of each of the K joint states."""
    sizes = [moments.weight.sum(2).max(1) for moments in statistics.values() if moments.weight.ndim == 3]
    return reduce(np.maximum, [state_sizes for state_sizes in sizes if len(state_sizes) == max(map(len, sizes))])


def count_required_rows(problem: Problem) -> int:
    """Return one more than the fewest rows that give a state a nonsingular covariance."""
    quadratic = [factor.features for factor in problem.factors if factor.degree == 2]
    return 2 + max((features.shape[-1] for features in quadratic if features is not None), default=1)


def explain_collapse(statistics: Statistics, ridge: Ridge, column_names: Sequence[str]) -> str:
    """Describe why a variance collapsed, naming any constant or linearly dependent columns by `column_names`."""
    for name, variance in ridge.items():
        overall = statistics[name].merge_cells((0, 2))
        assert overall.scatter is not None
        pooled = Moments(overall.weight[None, :, None], overall.mean[None, :, None], overall.scatter[None, :, None])
        eigenvalues, eigenvectors = _decompose_covariances(pooled, variance)
        column_indices = np.flatnonzero(((eigenvectors**2) * (eigenvalues < 1)[..., None, :]).sum(-1) > 1e-4)
        has_names = len(column_names) == overall.mean.size
        columns = ", ".join(repr(column_names[n]) if has_names else str(n) for n in column_indices.tolist())
        if len(column_indices) == 1:
            return f"column {columns} is constant"
        if len(column_indices):
            are_constant = len(column_indices) == (eigenvalues < 1).sum()
            return f"columns {columns} are " + ("constant" if are_constant else "linearly dependent")
    return "a state has too few distinct points to have a variance in every direction"


def find_empty_column(problem: Problem) -> int | None:
    """Return the index of the first column in which every value is missing, if any."""
    for factor in problem.factors if problem.structure in ("points", "chain") else ():
        if factor.features is not None:
            for c, f in np.argwhere(np.isnan(factor.features[:100]).all(0)):
                if np.isnan(factor.features[:, c, f]).all():
                    return int(c if factor.cells[1] > 1 or factor.degree < 2 else f)
        elif factor.codes is not None:
            for c in np.flatnonzero((factor.codes[:100] < 0).all(0)):
                if (factor.codes[:, c] < 0).all():
                    return int(c)
    return None


def find_tied_states(problem: Problem, params: Params, statistics: Statistics) -> tuple[int, int] | None:
    """Return two joint states with identical emissions, if any."""
    return next(_find_identical_pairs(problem, params, statistics), None)


def find_accidental_tie(
    problem: Problem, params: Params, statistics: Statistics, fixed: Collection[str]
) -> tuple[int, int] | None:
    """Return two joint states whose emissions are identical although the model lets them differ, if any.

    Emissions that share their parameters, or whose parameters are `fixed`, stay identical under any statistics.
    """
    if not (pairs := set(_find_identical_pairs(problem, params, statistics))):
        return None
    rng, perturbed = np.random.default_rng(0), {}
    for name, moments in statistics.items():
        scale = rng.uniform(0.5, 1, moments.weight.shape)
        if moments.scatter is None:
            perturbed[name] = Moments(moments.weight * scale, moments.mean * rng.uniform(0.5, 1, moments.mean.shape))
        else:
            shifted = moments.mean + np.sqrt(_compute_variances(moments)) * scale[..., None]
            perturbed[name] = Moments(moments.weight * scale, shifted, moments.scatter)
    with np.errstate(all="ignore"):
        structural = set(_find_identical_pairs(problem, problem.m_step(perturbed, params, fixed), statistics))
    return min(pairs - structural, default=None)


def _find_identical_pairs(problem: Problem, params: Params, statistics: Statistics) -> Iterator[tuple[int, int]]:
    K, factors = problem.state_count, problem.select_emission_factors().factors
    if problem.structure != "points" and not (problem.chain and factors):  # an alignment's states are positions
        return
    coefficients = [np.zeros((K, 0))]
    for factor in factors:
        if factor.features is not None or factor.codes is not None:
            centre = statistics[factor.name].merge_cells((0,)).mean if factor.degree == 2 else np.zeros(1)
            coefficients += [part.reshape(K, -1) for part in factor.expand(params, centre) if part is not None]
    groups: dict[bytes, list[int]] = {}
    for state, row in enumerate(np.hstack(coefficients)):
        group = groups.setdefault((row.astype(np.float32) + 0).tobytes(), [])
        yield from ((other, state) for other in group)
        group.append(state)


def explain_zero_probability(problem: Problem, params: Params) -> str:
    """Describe why some of the data have probability 0 under `params`."""
    for factor in problem.factors:
        if factor.codes is not None and factor.degree == 0 and problem.structure != "alignment":
            is_impossible = factor.expand(params, np.zeros(1)).value.max(0) == -np.inf
            rows, columns = np.nonzero(is_impossible[np.arange(factor.cells[1]), factor.codes] & (factor.codes >= 0))
            if len(rows):
                return f"no state can emit symbol {factor.codes[rows[0], columns[0]]} (row {rows[0]})"
    return "no allowed state or path explains them, given the zeros in the parameters and any labels"


def _compute_precisions(factor: Factor, params: Params, moments: Moments) -> Array:
    hessian = factor.expand(params, moments.mean).hessian
    assert hessian is not None
    return np.abs(np.diagonal(hessian, axis1=-2, axis2=-1))


def _compute_variances(moments: Moments) -> Array:
    assert moments.scatter is not None
    return np.diagonal(moments.scatter, axis1=-2, axis2=-1) / np.maximum(moments.weight, 1e-300)[..., None]


def _broadcast_to_cells(variance: Array | float, moments: Moments) -> Array:
    return np.broadcast_to(variance, moments.mean.shape[1::2])[:, None, :]


def _decompose_covariances(moments: Moments, variance: Array | float) -> tuple[Array, Array]:
    """Return the eigenvalues and eigenvectors of each cell's covariance, in units of the ridge `variance`."""
    assert moments.scatter is not None
    scale = np.sqrt(np.maximum(moments.weight, 1e-300)[..., None] * _broadcast_to_cells(variance, moments))
    return np.linalg.eigh(moments.scatter / scale[..., None] / scale[..., None, :])
