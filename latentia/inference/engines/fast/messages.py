"""Forward and backward messages for a batch of sequences: scaled where that is accurate, else in log space.

A batch has T rows, and S is the state count J with its padding.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentia.inference.engines.fast import logspace, scaled
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.simd import Width, make_width
from latentia.runtime.threads import Scratch, map_parallel

MAX_BACKPOINTER_STATES = 20  # with more states, recomputing the backpointers is faster than storing them


class SequenceBatch(NamedTuple):
    """Consecutive sequences that are processed together."""

    sequences: slice
    rows: slice
    bounds: Integers  # (sequences + 1,): the offsets of the sequences, relative to `rows.start`
    is_start: Integers  # (T,): whether a row starts a sequence
    lookup: Integers  # (T,): a row's index in the `EmissionLikelihoods`
    is_long: bool  # whether the batch is large enough to divide among threads
    split_row: int | None  # the start of a sequence in the middle third of the batch, if any


class EmissionLikelihoods(NamedTuple):
    """The likelihood of each row in each state, with log_b = shift + log(b)."""

    log_b: Array  # (rows, S)
    b: Array  # (rows, S), with maximum 1 in each row
    shift: Array  # (rows,)
    log_minimum: float  # the smallest finite entry of log_b − shift


def choose_state_layout(state_count: int) -> tuple[Width, int]:
    """Return the vector width that covers `state_count` in the fewest equal parts, and the padded state count S."""
    part_count = -(-state_count // 32)
    width = -(-state_count // (4 * part_count)) * 4
    return make_width(width), width * part_count


class PaddedTransitions:
    """A chain's initial and transition probabilities, padded to S states, for both directions."""

    def __init__(self, log_start: Array, log_A: Array, scratch: Scratch) -> None:
        self.J = J = len(log_start)
        self.width, self.S = choose_state_layout(J)
        self.scratch = scratch
        # For each direction: J rows of transitions, then the first message.
        self.log_probabilities = scratch("log_probabilities", 2, J + 1, self.S)
        self.log_probabilities[:, :, J:] = -np.inf
        self.log_probabilities[0, :J, :J], self.log_probabilities[0, J, :J] = log_A, log_start
        self.log_probabilities[1, :J, :J], self.log_probabilities[1, J, :J] = log_A.T, 0.0
        self.probabilities = np.exp(self.log_probabilities, out=scratch("probabilities", *self.log_probabilities.shape))
        self.log_minimum = self.log_probabilities[0].min(initial=0.0, where=self.log_probabilities[0] > -np.inf)

    def run_viterbi(self, batch: SequenceBatch, log_b: Array, path: Integers, scores: Array) -> None:
        """Set `path` (T,) to the most probable states of `batch`, and `scores` to their joint log-probabilities."""
        delta = self.scratch("joint", 2, self.S)
        data = log_b, batch.lookup, batch.bounds, self.log_probabilities[0, -1]
        if self.J <= MAX_BACKPOINTER_STATES:
            backpointers = self.scratch("backpointers", len(path), self.S // 2).view(np.int32)
            logspace.run_viterbi(path, scores, *data, self._strips, backpointers, delta)
        else:
            messages = self.scratch("messages", len(path), self.S)
            logspace.propagate_maxima(messages, scores, *data, self.log_probabilities[0, :-1], delta, self.width)
            self.trace_back(batch, log_b, messages, path)

    @cached_property
    def _strips(self) -> Array:
        return self.log_probabilities[0, :-1].reshape(self.J, -1, 4).swapaxes(0, 1).copy()

    def trace_back(self, batch: SequenceBatch, log_b: Array, messages: Array, path: Integers) -> None:
        logspace.trace_back(path, messages, log_b, batch.lookup, batch.is_start, self.log_probabilities[1])


class ChainMessages:
    """A batch's α_t ∝ p(z_t | x_{<t}) and, if `backward`, β_t ∝ p(x_{>t} | z_t), in this thread's scratch memory."""

    def __init__(
        self, markov: PaddedTransitions, batch: SequenceBatch, likelihoods: EmissionLikelihoods, backward: bool
    ) -> None:
        self.markov, self.batch, self.likelihoods = markov, batch, likelihoods
        self.messages = markov.scratch("messages", 1 + backward, len(batch.lookup), markov.S)
        self.norms = markov.scratch("norms", 1 + backward, len(batch.lookup))
        self.scores = np.empty((1 + backward, len(batch.bounds) - 1))
        # If no probability is below MIN_MESSAGE, no product underflows, so a zero in a message is exact.
        are_zeros_exact = min(markov.log_minimum, likelihoods.log_minimum) >= math.log(scaled.MIN_MESSAGE)
        self.zero_substitutes = np.ones(markov.S)
        self.zero_substitutes[: markov.J] = are_zeros_exact
        map_directions = map_parallel if batch.is_long else map
        self.is_scaled = all(map_directions(self._propagate_scaled, range(1 + backward)))
        if not self.is_scaled:
            list(map_directions(self._propagate_logs, range(1 + backward)))

    def _propagate_scaled(self, side: int) -> bool:
        """Run the forward (`side` 0) or backward (`side` 1) recursion, and return whether it is accurate."""
        (_, b, shift, _), batch, markov = self.likelihoods, self.batch, self.markov
        out, chain = (self.messages[side], self.norms[side]), markov.probabilities[side]
        data = b, batch.lookup, batch.is_start, batch.split_row
        rest = 1 - 2 * side, markov.scratch("joint", 4, markov.S), markov.width
        is_accurate = scaled.propagate_messages(*out, *data, chain[-1], chain[:-1], self.zero_substitutes, *rest)
        if is_accurate and not side:
            scaled.compute_scores(self.scores[0], self.norms[0], shift, batch.lookup, batch.bounds)
        return is_accurate

    def _propagate_logs(self, side: int) -> None:
        log_b, batch, markov = self.likelihoods.log_b, self.batch, self.markov
        out, chain = (self.messages[side], self.norms[side], self.scores[side]), markov.log_probabilities[side]
        rest = 1 - 2 * side, markov.scratch("joint", 2, markov.S)
        logspace.propagate_messages(*out, log_b, batch.lookup, batch.bounds, chain[-1], chain[:-1], *rest)

    def compute_log_predicted(self) -> Array:
        """Return log α, (T, S)."""
        with np.errstate(divide="ignore"):
            return np.log(self.messages[0]) if self.is_scaled else self.messages[0]

    def compute_filtered(self) -> Array:
        """Return p(z_t | x_{≤t}), (T, S)."""
        alpha, norms, (log_b, b, _, _) = self.messages[0], self.norms[0, :, None], self.likelihoods
        lookup = self.batch.lookup
        return alpha * b[lookup] / norms if self.is_scaled else np.exp(alpha + log_b[lookup] - norms)

    def compute_smoothed(self, rows: slice, weights: Array, starts: Array, transitions: Array) -> Array:
        """Return the weighted posterior (rows, S), in scratch memory.

        Add the expected counts to `starts` (S,) and, unless it is empty, to `transitions` (J, S).
        """
        (log_b, b, _, _), batch, markov = self.likelihoods, self.batch, self.markov
        posterior = markov.scratch("posterior", rows.stop - rows.start, markov.S)
        arrays, first = (posterior, starts, transitions, *self.messages, self.norms[0]), rows.start - batch.rows.start
        if self.is_scaled:
            tiles, A = markov.scratch("tiles", 2, scaled.TILE_SIZE, markov.S + 8), markov.probabilities[0]
            scaled.combine_messages(*arrays, b, batch.lookup, batch.is_start, weights, A, first, *tiles, markov.width)
        else:
            log_A = markov.log_probabilities[0]
            logspace.combine_messages(*arrays, log_b, batch.lookup, batch.is_start, weights, log_A, first)
        return posterior
