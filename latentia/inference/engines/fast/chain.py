"""The E-step for a Markov chain. For each batch of sequences: likelihoods, forward and backward messages, sums.

The chain is on the first latent, with J states. Any others, with M joint states, are marginalised in each row first.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from latentia.inference.engines.fast import scaled
from latentia.inference.engines.fast.densities import transpose_block
from latentia.inference.engines.fast.emissions import EmissionEvaluator, ExpandedFactors, choose_block_size
from latentia.inference.engines.fast.messages import (
    ChainMessages,
    EmissionLikelihoods,
    PaddedTransitions,
    SequenceBatch,
    choose_state_layout,
)
from latentia.inference.engines.fast.points import PointsEngine
from latentia.inference.engines.fast.sites import pad_row_count
from latentia.inference.engines.fast.states import find_argmax, normalise_posterior, reject_nan, sample_gumbel
from latentia.inference.engines.fast.unique_rows import deduplicate_rows
from latentia.inference.problem import MarkovChain, Params, Problem
from latentia.inference.statistics import Moments, Statistics
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import make_readonly
from latentia.runtime.threads import accumulate_parallel, map_parallel


class ChainEngine:
    """The engine for hidden Markov models. Its K = J · M joint states are in C order, and S is J with its padding."""

    def __init__(self, problem: Problem, chain: MarkovChain) -> None:
        self.problem, self.chain = problem, chain
        self.bounds = np.concatenate([[0], np.cumsum(chain.lengths)]).astype(np.intp)
        if self.bounds[-1] != problem.row_count or np.any(chain.lengths < 1):
            raise ValueError(
                f"lengths must be at least 1 and sum to the row count {problem.row_count}, "
                f"but they sum to {self.bounds[-1]} and {np.sum(chain.lengths < 1)} are below 1"
            )
        self.is_start = np.zeros(problem.row_count, bool)
        self.is_start[self.bounds[:-1]] = True
        self.weights = None if problem.weights is None else problem.get_row_weights().astype(float)
        self.index: Integers | None  # (N,): each row's index among the unique rows, if they are deduplicated
        unique_problem, self.index = deduplicate_rows(problem) or (problem, None)
        self.emissions = EmissionEvaluator(unique_problem)
        self.J = next(iter(problem.latents.values()))
        self.M = self.emissions.K // self.J
        self.width, self.S = choose_state_layout(self.J)
        self.block_size = (
            self.emissions.block_size if self.index is None else choose_block_size(problem.row_count, 2 * self.S)
        )
        self.ones = np.ones(min(self.block_size, problem.row_count))
        batches = list(self._iter_batches())
        # Stages run in sequence. Threads split the work within a long batch, and across the short batches.
        self.stages = [[batch] for batch in batches if batch.is_long]
        self.stages.append([batch for batch in batches if not batch.is_long])

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        if hard:
            states, scores = self.find_best_states(params)
            states[np.repeat(scores == -np.inf, self.chain.lengths)] = -1
            return self.compute_statistics(params, states), self._sum_scores(scores, slice(None))
        emissions = self.emissions
        expanded, markov = emissions.expand_factors(params), self._build_transitions(params)
        get_likelihoods = self._make_likelihood_getter(expanded)
        counts: list[Array] = []

        def add_block(messages: ChainMessages, conditional: Array, rows: slice, sums: list[Array]) -> float:
            *factor_sums, starts, transitions, unique_weights = sums
            weights = self.ones if self.weights is None else self.weights[rows]
            posterior = messages.compute_smoothed(rows, weights, starts, transitions)
            if self.index is None:
                local_rows = _make_relative(messages.batch.rows, rows)
                self._add_sums(factor_sums, expanded, rows, posterior, conditional[:, :, local_rows])
            else:
                scaled.add_rows(unique_weights, self.index[rows], posterior, self.width)
            return 0.0

        def add_batch(batch: SequenceBatch, sums: list[Array]) -> float:
            likelihoods, conditional = get_likelihoods(batch)
            messages = ChainMessages(markov, batch, likelihoods, backward=True)
            add = partial(add_block, messages, conditional)
            if batch.is_long:
                accumulate_parallel(add, self._split_blocks(batch.rows), sums)
            else:
                for rows in self._split_blocks(batch.rows):
                    add(rows, sums)
            return self._sum_scores(messages.scores[0], batch.sequences)

        def run_pass(sums: list[Array]) -> float:
            unique_count = 0 if self.index is None else emissions.problem.row_count
            counts[:] = np.zeros(self.S), np.zeros((self.J, self.S)), np.zeros((unique_count, self.S))
            log_likelihood = sum(
                accumulate_parallel(add_batch, batches, sums + counts) for batches in self.stages if batches
            )
            for rows in emissions.split_blocks(0, unique_count):
                self._add_sums(sums, expanded, rows, counts[2][rows], self.ones)
            return log_likelihood

        statistics, log_likelihood = emissions.collect_statistics(expanded, run_pass)
        return statistics | _wrap_counts(counts[0][: self.J], counts[1][:, : self.J]), log_likelihood

    def compute_statistics(self, params: Params, states: Integers) -> Statistics:
        """Return the statistics of the joint `states` (N,). A sequence whose states are −1 is omitted."""
        statistics, J = self._points_engine.compute_statistics(params, states), self.J
        path = states.astype(np.intp) // self.M
        # Row 0 counts the initial states, and row i + 1 the transitions from state i.
        pairs = np.where(self.is_start, 0, np.roll(path, 1) + 1) * J + path
        known = states >= 0
        weights = None if self.weights is None else self.weights[known]
        counts = np.bincount(pairs[known], weights, (J + 1) * J).astype(float).reshape(J + 1, J)
        return {**statistics, **_wrap_counts(counts[0], counts[1:])}

    def compute_scores(self, params: Params) -> Array:
        out = np.empty(len(self.chain.lengths))

        def store_scores(messages: ChainMessages, conditional: Array) -> None:
            out[messages.batch.sequences] = messages.scores[0]

        self._visit_messages(params, store_scores, backward=False)
        return out

    def compute_posterior(self, params: Params) -> Array:
        out = np.empty((self.problem.row_count, self.J, self.M))

        def store_posterior(messages: ChainMessages, conditional: Array) -> None:
            def fill_block(rows: slice) -> None:
                posterior = messages.compute_smoothed(rows, self.ones, np.zeros(self.S), np.zeros((0, self.S)))
                local_rows = _make_relative(messages.batch.rows, rows)
                self._fill_joint_posterior(out[rows], posterior, conditional[:, :, local_rows])

            list((map_parallel if messages.batch.is_long else map)(fill_block, self._split_blocks(messages.batch.rows)))

        self._visit_messages(params, store_posterior, backward=True)
        return out.reshape(-1, self.J * self.M)

    def compute_filtered(self, params: Params) -> Array:
        """Return the filtering distribution p(z_t | x_{≤t}) over the joint states, (N, K)."""
        out = np.empty((self.problem.row_count, self.J, self.M))

        def store_filtered(messages: ChainMessages, conditional: Array) -> None:
            self._fill_joint_posterior(out[messages.batch.rows], messages.compute_filtered(), conditional)

        self._visit_messages(params, store_filtered, backward=False)
        return out.reshape(-1, self.J * self.M)

    def decode(self, params: Params) -> Integers:
        return self.find_best_states(params)[0]

    def sample_states(self, params: Params, rng: np.random.Generator) -> Integers:
        """Sample joint states (N,) from the posterior by forward filtering and backward sampling."""
        out, seeds = np.empty(self.problem.row_count, np.intp), rng.integers(1 << 63, size=2).tolist()

        def sample_batch(messages: ChainMessages, conditional: Array) -> None:
            batch = messages.batch
            reject_nan(messages.scores)
            noisy = messages.compute_log_predicted() + sample_gumbel(seeds[0], batch.rows, (len(batch.lookup), self.S))
            messages.markov.trace_back(batch, messages.likelihoods.log_b, noisy, out[batch.rows])
            with np.errstate(divide="ignore"):
                noisy = np.log(conditional) + sample_gumbel(seeds[1], batch.rows, conditional.shape)
            self._convert_to_joint_states(out[batch.rows], noisy)

        self._visit_messages(params, sample_batch, backward=False)
        return out

    def find_best_states(self, params: Params) -> tuple[Integers, Array]:
        """Return the Viterbi paths (N,) and the joint log-probability of each path and its sequence."""
        out, scores = np.empty(self.problem.row_count, np.intp), np.empty(len(self.chain.lengths))
        markov = self._build_transitions(params)
        get_likelihoods = self._make_likelihood_getter(self.emissions.expand_factors(params, hard=True), hard=True)
        reject_nan(markov.log_probabilities[0])

        def decode_batch(batch: SequenceBatch) -> None:
            (log_b, *_), conditional = get_likelihoods(batch)
            markov.run_viterbi(batch, log_b, out[batch.rows], scores[batch.sequences])
            self._convert_to_joint_states(out[batch.rows], conditional)

        map_parallel(decode_batch, [batch for batches in self.stages for batch in batches])
        return out, scores

    def _visit_messages(self, params: Params, callback: Callable[[ChainMessages, Array], None], backward: bool) -> None:
        """Call `callback(messages, conditional)` for each batch, with the backward messages too if `backward`."""
        markov = self._build_transitions(params)
        get_likelihoods = self._make_likelihood_getter(self.emissions.expand_factors(params))

        def visit_batch(batch: SequenceBatch) -> None:
            likelihoods, conditional = get_likelihoods(batch)
            callback(ChainMessages(markov, batch, likelihoods, backward), conditional)

        for batches in self.stages:
            map_parallel(visit_batch, batches)

    def _make_likelihood_getter(
        self, expanded: ExpandedFactors, hard: bool = False
    ) -> Callable[[SequenceBatch], tuple[EmissionLikelihoods, Array]]:
        """Return a function from a batch to its likelihoods. Those of deduplicated rows are computed once."""
        if self.index is None:
            return lambda batch: self._compute_likelihoods(expanded, batch.rows, hard, batch.is_long)
        table = self._compute_likelihoods(expanded, slice(0, self.emissions.problem.row_count), hard, True)
        return lambda batch: table

    def _compute_likelihoods(
        self, expanded: ExpandedFactors, rows: slice, hard: bool, parallel: bool
    ) -> tuple[EmissionLikelihoods, Array]:
        """Return the likelihoods of the chain's states, and the other latents' posterior given each of them.

        That conditional is (J, M, rows), or empty if M = 1. If `hard`, it holds the joint log-density instead, and
        of the likelihoods only `log_b` is set.
        """
        emissions, scratch, J, M = self.emissions, self.emissions.scratch, self.J, self.M
        row_count = rows.stop - rows.start
        log_b, b = scratch("log_b", row_count, self.S), scratch("b", 0 if hard else row_count, self.S)
        shift, conditional = scratch("shift", row_count), scratch("conditional", J, M, row_count if M > 1 else 0)

        def fill_block(block: slice) -> float:
            log_p = emissions.compute_log_density(expanded, block, emissions.load_blocks(block))
            local_rows = _make_relative(rows, block)
            if M > 1:
                joint, ones = log_p.reshape(J, M, -1), emissions.load_weights(block)
                log_p = scratch("marginal", J, len(ones))
                for j in range(J):
                    if hard:
                        find_argmax(joint[j], ones, log_p[j], scratch("states", len(ones)))
                    else:
                        normalise_posterior(joint[j], ones, log_p[j])
                conditional[:, :, local_rows] = joint[:, :, : local_rows.stop - local_rows.start]
            transpose_block(log_b[local_rows], make_readonly(log_p), J, local_rows.stop - local_rows.start, -np.inf)
            if hard:
                return 0.0
            return scaled.scale_likelihoods(b[local_rows], shift[local_rows], log_b[local_rows], self.width)

        blocks = emissions.split_blocks(rows.start, rows.stop)
        log_minimum = min((map_parallel if parallel else map)(fill_block, blocks))
        return EmissionLikelihoods(log_b, b, shift, log_minimum), conditional

    def _add_sums(
        self, sums: list[Array], expanded: ExpandedFactors, rows: slice, posterior: Array, conditional: Array
    ) -> None:
        scratch, row_count = self.emissions.scratch, len(posterior)
        r = scratch("marginal", self.J, pad_row_count(row_count))
        transpose_block(r, make_readonly(posterior), row_count, self.J, 0.0)
        if self.M > 1:
            marginal, r = r, scratch("log_p", self.emissions.K, pad_row_count(row_count))
            np.multiply(marginal[:, None, :row_count], conditional, out=r.reshape(self.J, self.M, -1)[:, :, :row_count])
            r[:, row_count:] = 0
        self.emissions.add_sums(sums, expanded, self.emissions.load_blocks(rows), r)

    def _fill_joint_posterior(self, out: Array, marginal: Array, conditional: Array) -> None:
        """Set `out` (rows, J, M) to the chain's `marginal` times the other latents' `conditional`."""
        out[...] = marginal[:, : self.J, None]
        if self.M > 1:
            out *= conditional.transpose(2, 0, 1)

    def _convert_to_joint_states(self, path: Integers, conditional: Array) -> None:
        """Convert `path` to joint states in place, taking the other latents from the argmax of `conditional`."""
        if self.M > 1:
            path[:] = path * self.M + conditional[path, :, np.arange(len(path))].argmax(1)

    def _sum_scores(self, scores: Array, sequences: slice) -> float:
        if self.problem.weights is None:
            return float(scores.sum())
        weights = self.problem.weights[sequences]
        return float((weights * np.where(weights > 0, scores, 0.0)).sum())

    def _build_transitions(self, params: Params) -> PaddedTransitions:
        return PaddedTransitions(
            self.chain.log_start(params), self.chain.log_transition(params), self.emissions.scratch
        )

    def _split_blocks(self, rows: slice) -> list[slice]:
        return [
            slice(first, min(first + self.block_size, rows.stop))
            for first in range(rows.start, rows.stop, self.block_size)
        ]

    def _iter_batches(self) -> Iterator[SequenceBatch]:
        """Yield batches of as many complete sequences as fit in a block, and at least one."""
        first, bounds = 0, self.bounds
        while first < len(bounds) - 1:
            last = max(int(bounds.searchsorted(bounds[first] + self.block_size, "right")) - 1, first + 1)
            rows = slice(int(bounds[first]), int(bounds[last]))
            row_count = rows.stop - rows.start
            index = np.arange(row_count) if self.index is None else self.index[rows]
            is_long = row_count > max(self.block_size, self.problem.row_count // 4)
            local_bounds = bounds[first : last + 1] - rows.start
            middle = int(local_bounds[np.abs(2 * local_bounds - row_count).argmin()])
            is_balanced = row_count <= 3 * middle <= 2 * row_count
            split_row = middle if is_balanced else None
            yield SequenceBatch(slice(first, last), rows, local_bounds, self.is_start[rows], index, is_long, split_row)
            first = last

    @cached_property
    def _points_engine(self) -> PointsEngine:
        """The engine for known states, given which the rows are independent."""
        return PointsEngine(replace(self.problem, weights=self.weights))


def _make_relative(outer: slice, inner: slice) -> slice:
    """Return `inner` relative to the start of `outer`."""
    return slice(inner.start - outer.start, inner.stop - outer.start)


def _wrap_counts(starts: Array, transitions: Array) -> dict[str, Moments]:
    return {"start": Moments.from_counts(starts), "transition": Moments.from_counts(transitions)}
