"""The E-step for independent rows. For each block: log-densities, Bayes' rule, sums."""

from collections.abc import Callable

import numpy as np

from latentia.inference.engines.fast.densities import transpose_block
from latentia.inference.engines.fast.emissions import EmissionEvaluator
from latentia.inference.engines.fast.sites import check_codes, pad_row_count
from latentia.inference.engines.fast.states import fill_one_hot, find_argmax, normalise_posterior, sample_by_inverse_cdf
from latentia.inference.problem import Params, Problem
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import make_readonly
from latentia.runtime.threads import accumulate_parallel, map_parallel


class PointsEngine:
    """The engine for mixtures. It processes one block at a time, so an E-step allocates no (N, K) array."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.emissions = problem, EmissionEvaluator(problem)
        self.blocks = self.emissions.split_blocks(0, problem.row_count)

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        emissions, expanded = self.emissions, self.emissions.expand_factors(params, hard)

        def add_block(rows: slice, sums: list[Array]) -> float:
            blocks, weights = emissions.load_blocks(rows), emissions.load_weights(rows, self.problem.weights)
            r, scores = emissions.compute_log_density(expanded, rows, blocks), emissions.scratch("scores", len(weights))
            if hard:
                states = emissions.scratch("states", len(weights))
                log_likelihood = find_argmax(r, weights, scores, states)
                fill_one_hot(r, np.where(scores > -np.inf, states, -1).astype(int), weights)
            else:
                log_likelihood = normalise_posterior(r, weights, scores)
            emissions.add_sums(sums, expanded, blocks, r)
            return log_likelihood

        return emissions.collect_statistics(expanded, lambda sums: accumulate_parallel(add_block, self.blocks, sums))

    def compute_statistics(self, params: Params, states: Integers) -> Statistics:
        """Return the statistics of the joint `states` (N,). `params` are used only to impute missing features."""
        emissions, expanded = self.emissions, self.emissions.expand_factors(params)
        check_codes("states", states, emissions.K)

        def add_block(rows: slice, sums: list[Array]) -> float:
            r = emissions.scratch("log_p", emissions.K, pad_row_count(rows.stop - rows.start))
            fill_one_hot(r, states[rows], emissions.load_weights(rows, self.problem.weights))
            emissions.add_sums(sums, expanded, emissions.load_blocks(rows), r)
            return 0.0

        return emissions.collect_statistics(expanded, lambda sums: accumulate_parallel(add_block, self.blocks, sums))[0]

    def compute_scores(self, params: Params) -> Array:
        def score_block(log_p: Array, rows: slice, out: Array) -> Array:
            normalise_posterior(log_p, self.emissions.load_weights(rows), out)
            return out

        return self._map_blocks(params, score_block, np.empty(self.problem.row_count))

    def compute_posterior(self, params: Params) -> Array:
        emissions, expanded = self.emissions, self.emissions.expand_factors(params)
        out = np.empty((self.problem.row_count, emissions.K))

        def fill_block(rows: slice) -> None:
            r = emissions.compute_log_density(expanded, rows, emissions.load_blocks(rows))
            normalise_posterior(r, emissions.load_weights(rows), emissions.scratch("scores", r.shape[1]))
            transpose_block(out[rows], make_readonly(r), emissions.K, rows.stop - rows.start, 0.0)

        map_parallel(fill_block, self.blocks)
        return out

    def decode(self, params: Params) -> Integers:
        return self._map_blocks(params, self._find_argmax, np.empty(self.problem.row_count, int), hard=True)

    def find_best_states(self, params: Params) -> tuple[Integers, Array]:
        """Return the most probable states (N,) and the joint log-probability of each state and its row (N,)."""
        best_scores = np.empty(self.problem.row_count)

        def decode_block(log_p: Array, rows: slice, scores: Array) -> Array:
            states = self._find_argmax(log_p, rows, scores)
            best_scores[rows] = scores[: rows.stop - rows.start]
            return states

        return self._map_blocks(params, decode_block, np.empty(self.problem.row_count, int), hard=True), best_scores

    def sample_states(self, params: Params, rng: np.random.Generator) -> Integers:
        """Sample joint states (N,) from the posterior."""
        seed = int(rng.integers(1 << 63))

        def sample_block(log_p: Array, rows: slice, scores: Array) -> Array:
            normalise_posterior(log_p, self.emissions.load_weights(rows), scores)
            sample_by_inverse_cdf(log_p, np.random.default_rng([seed, rows.start]).random(out=scores))
            return scores

        return self._map_blocks(params, sample_block, np.empty(self.problem.row_count, int), hard=True)

    def _find_argmax(self, log_p: Array, rows: slice, scores: Array) -> Array:
        states = self.emissions.scratch("states", len(scores))
        find_argmax(log_p, self.emissions.load_weights(rows), scores, states)
        return states

    def _map_blocks(
        self, params: Params, function: Callable[[Array, slice, Array], Array], out: np.ndarray, hard: bool = False
    ) -> np.ndarray:
        """Fill `out` (N,) with `function(log_p, rows, buffer)` of each block, where `buffer` (B,) is scratch memory."""
        emissions, expanded = self.emissions, self.emissions.expand_factors(params, hard)

        def fill_block(rows: slice) -> None:
            log_p = emissions.compute_log_density(expanded, rows, emissions.load_blocks(rows))
            out[rows] = function(log_p, rows, emissions.scratch("scores", log_p.shape[1]))[: rows.stop - rows.start]

        map_parallel(fill_block, self.blocks)
        return out
