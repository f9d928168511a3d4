"""Log-densities and sufficient statistics of factors in NumPy, for the dense, step-weighted and Pyro engines."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from latentia.inference.plans.operations import multiply_masked
from latentia.inference.problem import Expansion, Factor, Params, Problem
from latentia.inference.statistics import Moments, Statistics
from latentia.runtime.array_types import Array, Integers

BLOCK_ELEMENT_COUNT = 1 << 22  # array elements processed at a time


@dataclass(frozen=True)
class FactorEntries:
    """The E unmasked entries of a factor at some (row, state) pairs."""

    pair_indices: Integers  # E: the pair that each entry belongs to
    cells: Integers  # E: flat indices into K × C × V
    features: Array  # E × F, with a missing feature at its conditional mean
    missing_covariance: Array | None  # E × F × F: the conditional covariance of the missing features, if any
    log_density: Array  # E


def evaluate_entries(
    problem: Problem, factor: Factor, params: Params, row_indices: Integers, states: Integers
) -> FactorEntries:
    """Evaluate `factor` at each pair of `row_indices` and `states`."""
    K, C, V = factor.cells

    def select_rows(array: Any) -> Any:
        return array[row_indices, states] if problem.structure == "alignment" else array[row_indices]

    codes = np.zeros((len(row_indices), C), int) if factor.codes is None else select_rows(factor.codes)
    features = np.zeros((len(row_indices), C, 0)) if factor.features is None else select_rows(factor.features)
    is_missing = np.isnan(features)
    rows, columns = np.nonzero((codes >= 0) & ~(is_missing.all(-1) & is_missing.any(-1)))
    cells = np.ravel_multi_index((states[rows] % K, columns, codes[rows, columns]), (K, C, V))
    features, F = np.asarray(features[rows, columns], float), features.shape[-1]
    centre = np.zeros((K * C * V, F))
    if factor.degree == 2:
        for a, column in enumerate(features.T):
            is_observed = ~np.isnan(column)
            centre[:, a] = _compute_cell_means(
                cells[is_observed], np.ones(is_observed.sum()), column[is_observed], len(centre)
            )
    expansion = factor.expand(params, centre.reshape(K, C, V, F))
    value, gradient = expansion.value.ravel()[cells], expansion.gradient.reshape(K * C * V, F)[cells]
    residuals, missing_covariance = features - centre[cells], None
    if expansion.hessian is not None:
        missing_covariance, log_normaliser = _impute_conditional_means(residuals, gradient, cells, expansion)
        hessian = expansion.hessian.reshape(-1, F, F)
        value = (
            value
            + log_normaliser
            + sum(residuals[:, a] * (hessian[cells, a] * residuals).sum(-1) for a in range(F)) / 2
        )
    with np.errstate(invalid="ignore"):
        return FactorEntries(
            rows,
            cells,
            residuals + centre[cells],
            missing_covariance,
            value + multiply_masked(residuals, gradient).sum(-1),
        )


def _impute_conditional_means(
    residuals: Array, gradient: Array, cells: Integers, expansion: Expansion
) -> tuple[Array | None, Array]:
    """Replace each NaN in `residuals` (E × F) with its conditional mean.

    Return the conditional covariances (E × F × F), and the log of the Gaussian integral over the missing features (E).
    """
    assert expansion.hessian is not None
    is_missing, F = np.isnan(residuals), residuals.shape[1]
    log_normaliser = np.zeros(len(residuals))
    missing_covariance = np.zeros((len(residuals), F, F)) if is_missing.any() else None
    for n in np.flatnonzero(is_missing.any(1)):
        assert missing_covariance is not None
        m, hessian = is_missing[n], expansion.hessian.reshape(-1, F, F)[cells[n]]
        covariance = np.linalg.inv(-hessian[np.ix_(m, m)])
        residuals[n, m] = covariance @ (gradient[n, m] + hessian[np.ix_(m, ~m)] @ residuals[n, ~m])
        missing_covariance[n][np.ix_(m, m)] = covariance
        log_normaliser[n] = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    return missing_covariance, log_normaliser


def _compute_cell_means(cells: Integers, weights: Array, values: Array, cell_count: int) -> Array:
    total = np.bincount(cells, weights, cell_count)
    return np.bincount(cells, weights * values, cell_count) / np.where(total > 0, total, 1)


def _iter_blocks(
    problem: Problem, factor: Factor, params: Params, mask: Any
) -> Iterator[tuple[Integers, FactorEntries]]:
    """Yield, in blocks, the entries where `mask` (N × K) is true, with their flat indices into `mask`."""
    flat_indices, F = np.flatnonzero(mask), 0 if factor.features is None else factor.features.shape[-1]
    for block_indices in np.array_split(
        flat_indices, 1 + len(flat_indices) * factor.cells[1] * (1 + F**factor.degree) // BLOCK_ELEMENT_COUNT
    ):
        block = evaluate_entries(problem, factor, params, *np.divmod(block_indices, mask.shape[1]))
        yield block_indices[block.pair_indices], block


def compute_log_densities(problem: Problem, factor: Factor, params: Params, mask: Any) -> Array:
    """Return the log-density of `factor` where `mask` (N × K) is true, and 0 elsewhere."""
    total = np.zeros(mask.size)
    for flat_indices, block in _iter_blocks(problem, factor, params, mask):
        np.add.at(total, flat_indices, block.log_density)
    return total.reshape(mask.shape)


def compute_log_joint(problem: Problem, params: Params, states: Integers) -> Array:
    """Return each row's term of the complete-data log-likelihood (N), given the joint `states` (N)."""
    total, n, chain = np.zeros(problem.row_count), np.arange(problem.row_count), problem.chain
    pairs = np.roll(states, 1) * problem.state_count + states
    for factor in problem.factors:
        block = evaluate_entries(problem, factor, params, n, pairs if factor.lagged else states)
        total += np.bincount(block.pair_indices, block.log_density, problem.row_count)
    for base, state_indices in (problem.base, states), (chain.base if chain else None, pairs):
        total += 0 if base is None else base[n, state_indices % base.shape[1]]
    if chain:
        z = np.unravel_index(states, tuple(problem.latents.values()))[0]
        is_first = np.isin(n, np.cumsum(chain.lengths) - chain.lengths)
        total += np.where(is_first, chain.log_start(params)[z], chain.log_transition(params)[np.roll(z, 1), z])
    return total


def accumulate_statistics(
    problem: Problem, params: Params, state_posterior: Array, pair_posterior: Array | None
) -> Statistics:
    """Return each factor's statistics, from the weighted `state_posterior` (N × K) and `pair_posterior` (N × K × K)."""
    statistics = {}
    for factor in problem.factors:
        posterior = (
            pair_posterior.reshape(problem.row_count, -1)
            if factor.lagged and pair_posterior is not None
            else state_posterior
        )
        blocks = _iter_blocks(problem, factor, params, posterior > 0)
        parts = (_compute_moments(factor, block, posterior.ravel()[flat_indices]) for flat_indices, block in blocks)
        statistics[factor.name] = sum(parts, next(parts)).reshape_cells(factor.cells)
    return statistics


def _compute_moments(factor: Factor, block: FactorEntries, weights: Array) -> Moments:
    cell_count, F = prod(factor.cells), block.features.shape[1]
    mean = np.zeros((cell_count, F))
    for a in range(F):
        mean[:, a] = _compute_cell_means(block.cells, weights, block.features[:, a], cell_count)
    scatter = None
    if factor.degree == 2:
        residuals, scatter = block.features - mean[block.cells], np.zeros((cell_count, F, F))
        squares = residuals[:, :, None] * residuals[:, None, :] + (
            0 if block.missing_covariance is None else block.missing_covariance
        )
        np.add.at(scatter, block.cells, weights[:, None, None] * squares)
    return Moments(np.bincount(block.cells, weights, cell_count).astype(float), mean, scatter)
