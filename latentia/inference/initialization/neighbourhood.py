"""The split-and-merge moves from one fit, with an estimate of each one's gain."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from latentia.inference.degeneracy import count_required_rows
from latentia.inference.em import EMState
from latentia.inference.engines import fast
from latentia.inference.initialization.assignments import FeatureSpace
from latentia.inference.initialization.moves import merge_states, split_state
from latentia.inference.initialization.splits import StateSplit, propose_splits
from latentia.inference.problem import Params, Problem
from latentia.inference.runs import EMRun
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array

PENALTY_MARGIN = 10  # nats, for the freedom to choose a state's rows
MIN_CLEAR_POSTERIOR = 0.9  # the mean probability of each row's likeliest state, where states are well separated
MAX_MISMATCH_SHARE = 0.2  # of its smaller side, by which a split may differ from a merged pair and still restore it


class StateMerge(NamedTuple):
    pair: tuple[int, int]  # the state that is kept, and the state that is freed
    statistics: Statistics
    em_state: EMState  # the merged model
    loss: float  # of the objective


class SplitMergeMove(NamedTuple):
    gain: float  # the split's estimated gain minus the merge's loss
    merge: StateMerge
    state: int  # the one to split
    split: StateSplit


def supports_moves(problem: Problem) -> bool:
    """Whether the problem is a mixture, or a chain with one latent."""
    return problem.structure == "points" or (problem.structure == "chain" and len(problem.latents) == 1)


@dataclass(frozen=True)
class Neighbourhood:
    """The moves from the last iterate of a run."""

    run: EMRun
    row_weight: float  # of one observation in all the data
    sampling_weight: float  # of one row of the run's problem, which scales the sampling noise of its objective
    seed: int

    @property
    def state_count(self) -> int:
        return self.run.em.problem.state_count

    @property
    def state_penalty(self) -> float:
        """A gain on all the data that overfitting by one state rarely reaches: AIC's penalty, plus a margin."""
        return self.row_weight * (PENALTY_MARGIN + self._state_parameter_count)

    @cached_property
    def noise_bound(self) -> float:
        """A bound on what a superfluous state gains on the run's own rows: BIC's penalty, plus a margin."""
        penalty = self._state_parameter_count * np.log(self.run.em.problem.row_count) / 2
        return self.sampling_weight * (PENALTY_MARGIN + penalty)

    @cached_property
    def is_clear(self) -> bool:
        """Whether the states are well separated, none is redundant, and none has rows that fall into two groups."""
        if not any(factor.degree == 2 for factor in self.run.em.problem.factors):
            return False  # dithering hides too much of the structure of discrete data
        if self._weights @ self._posterior.max(1) < MIN_CLEAR_POSTERIOR * self._weights.sum() or self.moves:
            return False
        splits = (split for state in range(self.state_count) for split in self._propose_splits((state,)))
        return all(split.gain < PENALTY_MARGIN * self.sampling_weight for split in splits)

    @cached_property
    def moves(self) -> list[SplitMergeMove]:
        """The moves that may raise the objective, by decreasing estimated gain."""
        moves = []
        for merge in self._merges:
            is_redundant = merge.loss < self.noise_bound
            groups: list[tuple[int, ...]] = [(state,) for state in range(self.state_count) if state not in merge.pair]
            if is_redundant or merge is self._merges[0]:
                groups.append(merge.pair)
            for states in groups:
                for split in self._propose_splits(states):
                    is_promising = is_redundant or split.gain > merge.loss / 2  # the estimate is biased low
                    if is_promising and not self._is_reversal(merge, states[0], split):
                        moves.append(SplitMergeMove(split.gain - merge.loss, merge, states[0], split))
        return sorted(moves, key=lambda move: -move.gain)

    def apply_move(self, move: SplitMergeMove) -> Params:
        """Return the parameters after `move`, by the model's M-step."""
        em, merge = self.run.em, move.merge
        responsibilities = self._get_responsibilities(merge.pair if move.state == merge.pair[0] else (move.state,))
        params = merge.em_state.params
        edited = split_state(em.problem, params, merge.statistics, merge.pair, move.state, move.split, responsibilities)
        return em.run_m_step(edited, params)

    @cached_property
    def _posterior(self) -> Array:
        return fast.build_engine(self.run.em.problem).compute_posterior(self.run.state.params)

    @cached_property
    def _state_parameter_count(self) -> float:
        parameters, params = self.run.em.problem.parameters, self.run.state.params
        counts = (parameters[name].domain.count_free_values(params[name], params[name]) for name in parameters)
        return sum(counts) / self.state_count

    @cached_property
    def _weights(self) -> Array:
        return self.run.em.problem.get_row_weights()

    @cached_property
    def _merges(self) -> list[StateMerge]:
        """The candidate merges by increasing loss, each measured by one M-step and one E-step."""
        em, current, merges = self.run.em, self.run.state, []
        for pair in dict.fromkeys(self._select_pairs()):
            statistics = merge_states(current.statistics, *pair)
            merged = em.init(em.run_m_step(statistics, current.params))
            if np.isfinite(merged.objective):
                merges.append(StateMerge(pair, statistics, merged, current.objective - merged.objective))
        return sorted(merges, key=lambda merge: merge.loss)

    def _select_pairs(self) -> Iterator[tuple[int, int]]:
        """Yield the pairs that overlap most, then each state that is cheapest to delete with its nearest state."""
        posterior, weights = np.nan_to_num(self._posterior), self._weights
        sizes, roots = weights @ posterior + 1e-300, np.sqrt(posterior)
        overlaps = (roots.T * weights) @ roots / np.sqrt(sizes) / np.sqrt(sizes)[:, None]  # Bhattacharyya coefficients
        np.fill_diagonal(overlaps, -1)
        deletion_losses = -weights @ np.log1p(1e-12 - np.minimum(posterior, 1)) - sizes
        count = min(1 + len(sizes) // 4, 5)
        firsts, seconds = np.triu_indices(len(sizes), 1)
        for index in np.argsort(-overlaps[firsts, seconds], kind="stable")[:count]:
            yield int(firsts[index]), int(seconds[index])
        for state in np.argsort(deletion_losses, kind="stable")[:count].tolist():
            partner = int((overlaps[state] * np.sqrt(sizes)).argmax())
            yield min(state, partner), max(state, partner)

    def _get_responsibilities(self, states: tuple[int, ...]) -> Array:
        return self._posterior[:, states].sum(1)

    @cached_property
    def _propose_splits(self) -> Callable[[tuple[int, ...]], list[StateSplit]]:
        problem = self.run.em.problem
        space = FeatureSpace.from_problem(problem)
        points = space.build_points(None, np.random.default_rng(self.seed), dither=True)[:, 1:]
        min_row_count = count_required_rows(problem)
        return cache(
            lambda states: propose_splits(points, self._weights, self._get_responsibilities(states), min_row_count)
        )

    def _is_reversal(self, merge: StateMerge, state: int, split: StateSplit) -> bool:
        """Return whether `split` restores the two states of `merge`."""
        if state != merge.pair[0]:
            return False
        kept, freed = self._posterior[np.ix_(split.rows, merge.pair)].T
        mismatches = np.count_nonzero((freed > kept) != split.is_moved)
        smaller = min(np.count_nonzero(split.is_moved), np.count_nonzero(~split.is_moved))
        return bool(min(mismatches, len(split.rows) - mismatches) <= MAX_MISMATCH_SHARE * smaller)
