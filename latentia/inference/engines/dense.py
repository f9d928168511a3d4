"""The E-step for any first-order structure, as when latents index the data or data select the transitions.

Each row has a J × K table of log-factors, by its previous state and its current one. J is K in a chain. Independent
rows are chains of one step, with J = 1.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from latentia.errors import InputError
from latentia.inference.engines.numpy_factors import accumulate_statistics, compute_log_densities
from latentia.inference.problem import Params, Problem
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import kernel

MAX_CELL_COUNT = 1 << 28


@kernel
def fill_forward_messages(log_factors: Array, is_first: Any, hard: bool, alpha: Array) -> None:
    """Set alpha[n, k] = log Σ_j exp(alpha[n − 1, j] + log_factors[n, j, k]), or with `hard` the maximum over j."""
    for n in range(len(log_factors)):
        for k in range(log_factors.shape[2]):
            if is_first[n]:
                alpha[n, k] = log_factors[n, 0, k]
                continue
            maximum, total = -math.inf, 0.0
            for j in range(log_factors.shape[1]):
                maximum = max(maximum, alpha[n - 1, j] + log_factors[n, j, k])
            for j in range(0 if hard or maximum == -math.inf else log_factors.shape[1]):
                total += math.exp(alpha[n - 1, j] + log_factors[n, j, k] - maximum)
            alpha[n, k] = maximum + math.log(total) if total else maximum


@kernel
def fill_best_path(log_factors: Array, is_last: Any, alpha: Array, states: Integers) -> None:
    """Backtrack from the end of each sequence, setting `states` (N) to the best predecessor under `alpha` (N × K)."""
    for n in range(len(log_factors) - 1, -1, -1):
        maximum, states[n] = -math.inf, 0
        for k in range(log_factors.shape[2]):
            score = alpha[n, k] if is_last[n] else alpha[n, k] + log_factors[n + 1, k, states[n + 1]]
            if score > maximum:
                maximum, states[n] = score, k


@dataclass(frozen=True)
class DenseEngine:
    """An `Engine` that holds all N × J × K log-factors in memory."""

    problem: Problem

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        if hard:
            states, scores = self.find_best_states(params)
            return self.compute_statistics(params, states), self.problem.sum_weighted_scores(scores)
        pairs, scores = self._compute_pair_posterior(params)
        return self._accumulate_statistics(params, pairs), self.problem.sum_weighted_scores(scores)

    def compute_statistics(self, params: Params, states: Integers) -> Statistics:
        """Return the sufficient statistics of the joint `states` (N)."""
        pairs = np.zeros(self._shape)
        pairs[np.arange(len(states)), np.roll(states, 1) % self._shape[1], states] = 1
        return self._accumulate_statistics(params, pairs)

    def compute_scores(self, params: Params) -> Array:
        return np.logaddexp.reduce(_run_forward(self._compute_log_factors(params), self._is_first)[self._is_last], 1)

    def compute_posterior(self, params: Params) -> Array:
        return self._compute_pair_posterior(params)[0].sum(1)

    def compute_filtered(self, params: Params) -> Array:
        alpha = _run_forward(self._compute_log_factors(params), self._is_first)
        return _normalise_posterior(alpha, np.logaddexp.reduce(alpha, 1)[:, None])

    def decode(self, params: Params) -> Integers:
        return self.find_best_states(params)[0]

    def find_best_states(self, params: Params) -> tuple[Integers, Array]:
        """Return the Viterbi states (N), and the joint log-probability of each row or sequence with them."""
        log_factors = self._compute_log_factors(params)
        delta = _run_forward(log_factors, self._is_first, hard=True)
        return self._trace_path(log_factors, delta), delta[self._is_last].max(1)

    def sample_states(self, params: Params, rng: np.random.Generator) -> Integers:
        """Sample the states (N) from their posterior, by backward sampling with the Gumbel-max trick."""
        log_factors = self._compute_log_factors(params)
        return self._trace_path(
            log_factors, _run_forward(log_factors, self._is_first) + rng.gumbel(size=self._shape[::2])
        )

    @cached_property
    def _shape(self) -> tuple[int, int, int]:
        K = self.problem.state_count
        shape = self.problem.row_count, K if self.problem.chain else 1, K
        if math.prod(shape) > MAX_CELL_COUNT:
            raise InputError(
                f"{shape[0]:,} rows with {shape[1] * K:,} states each are above the limit of {MAX_CELL_COUNT:,} cells"
            )
        return shape

    @cached_property
    def _lengths(self) -> Integers:
        return np.ones(self.problem.row_count, int) if self.problem.chain is None else self.problem.chain.lengths

    @cached_property
    def _is_last(self) -> Any:
        return np.isin(np.arange(self.problem.row_count), np.cumsum(self._lengths) - 1)

    @cached_property
    def _is_first(self) -> Any:
        return np.roll(self._is_last, 1)

    @cached_property
    def _base(self) -> Array:
        """N × J × K: the parameter-free terms, with −∞ for the states that a label excludes."""
        problem, base = self.problem, np.zeros(self._shape)
        if problem.base is not None:
            base += problem.base[:, None]
        if problem.chain and problem.chain.base is not None:
            base += np.broadcast_to(problem.chain.base, (len(base), base[0].size)).reshape(base.shape)
        if problem.labels is not None:
            first_latent = np.unravel_index(np.arange(base.shape[2]), tuple(problem.latents.values()))[0]
            labels = problem.labels[:, None, None]
            base += np.where((labels < 0) | (labels == first_latent), 0, -np.inf)
        return base

    def _compute_log_factors(self, params: Params) -> Array:
        log_factors, is_possible = self._base.copy(), self._base > -np.inf
        for factor in self.problem.factors:
            is_required = is_possible.reshape(len(log_factors), -1) if factor.lagged else is_possible.any(1)
            log_factors += compute_log_densities(self.problem, factor, params, is_required).reshape(
                len(log_factors), -1, log_factors.shape[2]
            )
        if np.isnan(log_factors).any():
            raise FloatingPointError("the log-density is NaN at these parameters")
        return log_factors

    def _compute_pair_posterior(self, params: Params) -> tuple[Array, Array]:
        """Return the posterior of (previous state, state), N × J × K, and the log-likelihood of each sequence."""
        log_factors, is_first, is_last = self._compute_log_factors(params), self._is_first, self._is_last
        alpha = _run_forward(log_factors, is_first)
        scores = np.logaddexp.reduce(alpha[is_last], 1)
        if self.problem.chain is None:
            return _normalise_posterior(log_factors, scores[:, None, None]), scores
        next_factors = np.where(is_last[:, None, None], 0, np.roll(log_factors, -1, 0).mT)
        beta = _run_forward(next_factors[::-1], is_last[::-1])[::-1]
        previous_alpha = np.where(
            is_first[:, None], np.where(np.arange(alpha.shape[1]), -np.inf, 0), np.roll(alpha, 1, 0)
        )
        log_joint = previous_alpha[:, :, None] + log_factors + beta[:, None]
        return _normalise_posterior(log_joint, np.repeat(scores, self._lengths)[:, None, None]), scores

    def _trace_path(self, log_factors: Array, alpha: Array) -> Integers:
        fill_best_path(log_factors, self._is_last, alpha, states := np.empty(len(log_factors), np.intp))
        return states

    def _accumulate_statistics(self, params: Params, pairs: Array) -> Statistics:
        if self.problem.weights is not None:
            pairs = pairs * self.problem.get_row_weights()[:, None, None]
        return accumulate_statistics(self.problem, params, pairs.sum(1), pairs)


def _run_forward(log_factors: Array, is_first: Any, hard: bool = False) -> Array:
    alpha = np.empty(log_factors.shape[::2])
    fill_forward_messages(np.ascontiguousarray(log_factors), np.ascontiguousarray(is_first), hard, alpha)
    return alpha


def _normalise_posterior(log_joint: Array, log_evidence: Array) -> Array:
    """Return exp(`log_joint` − `log_evidence`), which is 0 where the evidence is 0."""
    return np.exp(log_joint - np.where(log_evidence > -np.inf, log_evidence, 0))
