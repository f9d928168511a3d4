"""Blockwise evaluation of all the factors of a problem: their log-densities, and their expected statistics."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from latentia.inference.engines.fast import densities, moment_kernels
from latentia.inference.engines.fast.sites import (
    FactorBlock,
    FactorCoefficients,
    FactorEvaluator,
    build_code_block,
    check_codes,
    pad_row_count,
)
from latentia.inference.engines.fast.states import reject_nan
from latentia.inference.problem import Params, Problem
from latentia.inference.statistics import Moments
from latentia.runtime.array_types import Array
from latentia.runtime.threads import get_shared_scratch

BLOCK_ELEMENT_COUNT = 1 << 18  # small enough for the CPU cache, large enough to amortise the interpreter's overhead


def choose_block_size(row_count: int, row_width: int) -> int:
    """Return the rows per block, given `row_width` elements per row. Medium-sized data get four blocks, for threads."""
    size = max(min(BLOCK_ELEMENT_COUNT // row_width, row_count // 4), BLOCK_ELEMENT_COUNT // 4 // row_width, 256)
    return 32 * (size // 32 + 1 | 1)  # an odd multiple of 32 avoids cache-set conflicts


class ExpandedFactors(NamedTuple):
    """The expansions of all factors at one value of the parameters."""

    coefficients: list[FactorCoefficients]
    constant: Array  # (K, 1): the log-density that the uniform factors add to every row
    is_clipped: bool  # whether `FINITE_LOG_ZERO` replaced a −∞


class EmissionEvaluator:
    """The part of an E-step that treats rows independently, shared by the points and chain engines."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.scratch = problem, get_shared_scratch()
        self.K = problem.state_count
        self.evaluators = [FactorEvaluator(factor, self.scratch) for factor in problem.factors]
        row_width = self.K + sum(
            evaluator.factor.cells[1] * (evaluator.F + (not evaluator.is_uniform)) for evaluator in self.evaluators
        )
        self.block_size = choose_block_size(problem.row_count, row_width)
        self._ones = np.zeros(pad_row_count(min(self.block_size, problem.row_count)) + 32)
        self._ones[:-32] = 1
        if problem.labels is not None:
            J = next(iter(problem.latents.values()))
            check_codes("labels", problem.labels, J)
            self._label_mask = np.where(np.eye(J), 0.0, -np.inf).repeat(self.K // J, 0)[:, None]

    def split_blocks(self, start: int, stop: int) -> list[slice]:
        return [slice(first, min(first + self.block_size, stop)) for first in range(start, stop, self.block_size)]

    def load_weights(self, rows: slice, weights: Array | None = None) -> Array:
        """Return `weights[rows]` (by default ones) as (B,), padded with 0."""
        row_count = rows.stop - rows.start
        if weights is None:
            return self._ones[-32 - row_count :][: pad_row_count(row_count)]
        block = self.scratch("weights", pad_row_count(row_count))
        block[:row_count], block[row_count:] = weights[rows], 0
        return block

    def expand_factors(self, params: Params, hard: bool = False) -> ExpandedFactors:
        """Expand every factor at `params`. If `hard`, reject NaN, which a maximum would ignore."""
        expanded, constant, is_clipped = [], np.zeros((self.K, 1)), False
        for evaluator in self.evaluators:
            coefficients = evaluator.compute_coefficients(params)
            is_clipped |= evaluator.clip_infinities(coefficients)
            expanded.append(coefficients)
            if hard:
                reject_nan(coefficients.value, coefficients.gradient)
            if evaluator.is_uniform:
                value = coefficients.value
                constant += value[:, 0] if value.shape[1] == 1 else value.sum(1)
        return ExpandedFactors(expanded, constant, is_clipped)

    def load_blocks(self, rows: slice) -> list[FactorBlock]:
        return [evaluator.load_block(rows) for evaluator in self.evaluators]

    def compute_log_density(self, expanded: ExpandedFactors, rows: slice, blocks: list[FactorBlock]) -> Array:
        """Return each state's log-density of each row (K, B), in scratch memory, without a chain's transitions."""
        row_count, base, labels = rows.stop - rows.start, self.problem.base, self.problem.labels
        log_p = self.scratch("log_p", self.K, pad_row_count(row_count))
        log_p[...] = expanded.constant
        for evaluator, block, coefficients in zip(self.evaluators, blocks, expanded.coefficients, strict=True):
            evaluator.add_log_density(log_p, block, coefficients)
        if expanded.is_clipped:
            np.putmask(log_p, log_p < -1e200, -np.inf)
        if base is not None:
            log_p[:, :row_count] += base[rows].T
        if labels is not None:
            densities.add_lookup(log_p, self._label_mask, build_code_block(labels[rows, None]))
        return log_p

    def add_sums(self, out: list[Array], expanded: ExpandedFactors, blocks: list[FactorBlock], r: Array) -> None:
        """Add `blocks`, weighted by `r` (K, B), to `out`: the state weights, then three sums for each factor."""
        moment_kernels.sum_weights(out[0], r)
        for i, evaluator in enumerate(self.evaluators):
            evaluator.add_sums(out[3 * i + 1 : 3 * i + 4], r, blocks[i], expanded.coefficients[i])

    def collect_statistics(
        self, expanded: ExpandedFactors, run_pass: Callable[[list[Array]], float]
    ) -> tuple[dict[str, Moments], float]:
        """Return the statistics and the result of `run_pass`, which calls `add_sums` on every block.

        If a component's data are far from its reference point, move that point to their mean and repeat the pass.
        """
        for _ in range(3):
            out = [np.zeros(self.K), *(np.zeros(shape) for evaluator in self.evaluators for shape in evaluator.shapes)]
            value, statistics, needs_retry = run_pass(out), {}, False
            for i, (evaluator, coefficients) in enumerate(zip(self.evaluators, expanded.coefficients, strict=True)):
                moments, is_accurate = evaluator.finalize_moments(out[3 * i + 1 : 3 * i + 4], out[0], coefficients)
                statistics[evaluator.factor.name] = moments
                if not is_accurate:
                    expanded.coefficients[i], needs_retry = coefficients._replace(reference=moments.mean), True
            if not needs_retry:
                break
        return statistics, value
