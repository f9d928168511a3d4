"""The search for the global maximum: short trials from several starts, split-and-merge moves, and EM to convergence."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from latentia.errors import InputError
from latentia.inference.convergence import MAX_ITER, TOL
from latentia.inference.degeneracy import compute_minimal_ridge, explain_zero_probability
from latentia.inference.initialization.initializer import Initializer, count_clustering_rows
from latentia.inference.initialization.neighbourhood import Neighbourhood, supports_moves
from latentia.inference.initialization.split_merge import SplitMerge
from latentia.inference.initialization.stratified_sampling import add_worst_rows
from latentia.inference.initialization.subsampling import subsample_problem
from latentia.inference.problem import Engine, Params, Problem
from latentia.inference.runs import EMRun
from latentia.inference.safeguards import GuardedEM

MIN_START_COUNT, MAX_START_COUNT = 4, 12  # by default; fewer if `Neighbourhood.is_clear`
QUORUM, CHEAP_QUORUM = 3, 6  # starts that must agree on the best maximum to end the search, unless all do
CHEAP_ROW_COUNT = 1000  # up to which starts cost little and local maxima are many, so more starts must agree
TRIAL_STEPS, TRIAL_TOL = 20, 1e-4  # a trial ends at whichever comes first
FINALIST_COUNT = 3  # trials on a subsample that are compared on all the data


def choose_subsample_size(problem: Problem) -> int:
    """Return the row count for trials: enough for a few rows in every cell of the statistics."""
    cell_count = max((factor.cells[0] * factor.cells[2] for factor in problem.factors), default=1)
    return max(5000, 2 * count_clustering_rows(problem), 2 * cell_count)


@dataclass(frozen=True)
class Multistart:
    em: GuardedEM  # on all the data
    build_engine: Callable[[Problem], Engine] | None  # for a subsample; None if the engine needs all the rows
    given: Params = field(default_factory=dict)  # initial values, for some of the parameters or all
    n_init: int | None = None
    max_iter: int = MAX_ITER
    tol: float = TOL
    accelerate: bool = True
    seed: int = 0

    def find_best_run(self) -> EMRun:
        """Return the best run. If every start collapses, the likelihood is unbounded: search again with a ridge."""
        with np.errstate(all="ignore"):
            run = self._find_regular_run(self.em)
            if run is None and (
                minimal := compute_minimal_ridge(
                    self._initializer.compute_cluster_statistics(0, None, self._make_rng())
                )
            ):
                ridge = {name: minimal[name] + self.em.ridge.get(name, 0) for name in minimal}
                run = self._find_regular_run(replace(self.em, ridge=ridge))
        if run is None:
            raise InputError("the likelihood is not finite from any start: the model cannot describe these data")
        return run

    def get_given_start(self, em: GuardedEM, rng: np.random.Generator) -> Params | None:
        """Return the one start that `given` determines, if any. A complete `given` needs no pass over the data."""
        return (
            self.given
            if self.given.keys() == em.problem.parameters.keys()
            else self._initializer.build_given_start(em, rng)
        )

    def run_trial(
        self, em: GuardedEM, start: Params, max_steps: int = TRIAL_STEPS, incumbent_objective: float = -np.inf
    ) -> EMRun:
        """Run up to `max_steps` from just inside the domain, stopping if `incumbent_objective` is out of reach."""
        run = EMRun(em, self._initializer.move_off_boundary(em, start, 1e-6), self.accelerate)
        return run.run_until_converged(TRIAL_TOL, min(max_steps, self.max_iter), incumbent_objective)

    def _find_regular_run(self, em: GuardedEM) -> EMRun | None:
        """Return the first candidate that does not collapse when it is run to convergence."""
        for run in self._iter_candidates(em):
            if run.history[0] == -np.inf:
                cause = explain_zero_probability(em.problem, run.initial_params)
                raise InputError(f"the data have probability 0 at the start: {cause}")
            if not run.run_until_converged(self.tol, self.max_iter).failed:
                return run
        return None

    def _iter_candidates(self, em: GuardedEM) -> Iterator[EMRun]:
        """Yield runs on all the data, the most promising first."""
        rng, problem = self._make_rng(), em.problem
        given_start = self.get_given_start(em, rng)
        K = problem.state_count
        if given_start is None and problem.row_count < K and not problem.penalty:
            raise InputError(f"{K} states cannot be identified from {problem.row_count} rows")
        if (self.n_init or 1) > 1 and not self._initializer.can_cluster:
            raise InputError(
                f"n_init={self.n_init} needs automatic starts, and this model has none. Use another seed or init."
            )
        if self.n_init == 1 or K == 1 or (given_start is not None and not self.n_init):
            start = self._initializer.build_clustered_start(em, 0, None, rng) if given_start is None else given_start
            yield EMRun(em, start, self.accelerate)
        elif self._trial_em.problem is problem:
            trials = self._run_trials(em, given_start, rng)
            yield from self._run_split_merge(trials[0], trials[0]) if trials else ()
            yield from trials
        else:
            trials = self._run_trials(replace(self._trial_em, ridge=em.ridge), given_start, rng)
            for offset in range(0, len(trials), FINALIST_COUNT):
                batch = trials[offset : offset + FINALIST_COUNT]
                starts = (self._initializer.move_off_boundary(em, trial.state.params, 1e-3) for trial in batch)
                finalists = rank_runs([EMRun(em, start, self.accelerate) for start in starts], 0)
                yield from self._run_split_merge(finalists[0], trials[0]) if finalists and not offset else ()
                yield from finalists
            # Every trial may have collapsed only because the subsample is too small.
            yield EMRun(em, self._initializer.build_clustered_start(em, 0, None, rng), self.accelerate)

    def _run_trials(self, em: GuardedEM, given_start: Params | None, rng: np.random.Generator) -> list[EMRun]:
        """Run `n_init` trials, or by default until a quorum agrees on the best maximum. Return them best first."""
        runs: list[EMRun] = []
        tolerance, step_limit = _get_tie_tolerance(em), min(TRIAL_STEPS, self.max_iter)
        quorum, clear_quorum = (QUORUM, 1) if em.problem.row_count > CHEAP_ROW_COUNT else (CHEAP_QUORUM, 2)
        for index in range(self.n_init or MAX_START_COUNT):
            incumbent = next(iter(rank_runs(runs, tolerance)), None)
            if given_start is not None and index == 0:
                start = given_start
            else:
                best_params = incumbent.state.params if incumbent and not incumbent.failed else None
                start = self._initializer.build_clustered_start(em, index - (given_start is not None), best_params, rng)
            # Under a ridge or hard EM, a slow run may yet rank first.
            target = incumbent.state.objective - tolerance if incumbent and not em.ridge and not em.hard else -np.inf
            runs.append(EMRun(em, start, self.accelerate).run_until_converged(TRIAL_TOL, step_limit, target))
            if self.n_init:
                continue
            best = max(run.rank for run in runs)
            tie_count = sum(run.rank > (best.regularity, best.objective - tolerance) for run in runs)
            if len(runs) >= MIN_START_COUNT and tie_count >= min(quorum, len(runs)):
                break
            if tie_count == len(runs) == clear_quorum and self._is_clear_maximum(rank_runs(runs, tolerance)[0]):
                break
        return rank_runs(runs, tolerance)

    def _is_clear_maximum(self, run: EMRun) -> bool:
        neighbourhood = self._get_neighbourhood(run) if run.converged and not run.em.hard else None
        return neighbourhood is not None and neighbourhood.is_clear

    def _run_split_merge(self, incumbent: EMRun, best_trial: EMRun) -> list[EMRun]:
        """Return the runs that split-and-merge moves reach from `incumbent`, best first."""
        em = incumbent.em
        if incumbent.failed or (neighbourhood := self._get_neighbourhood(best_trial)) is None:
            return []
        resample = None if best_trial.em is em else partial(self._resample_rows, em, best_trial.em.problem)
        tolerance = min(_get_tie_tolerance(em), neighbourhood.row_weight)
        return SplitMerge(self.run_trial, resample, tolerance).improve_run(incumbent, neighbourhood)

    def _get_neighbourhood(self, run: EMRun) -> Neighbourhood | None:
        """Return the moves from `run`, or None if they do not apply: they assume exchangeable states."""
        problem = run.em.problem
        if run.failed or not self.max_iter or not supports_moves(problem) or self._initializer.is_ordered:
            return None
        if run not in self._neighbourhoods:
            # A weight above 1 counts repeated rows.
            row_weight = min(self.em.total_weight / self.em.problem.row_count, 1)
            sampling_weight = row_weight if problem is self.em.problem else run.em.total_weight / problem.row_count
            self._neighbourhoods[run] = Neighbourhood(run, row_weight, sampling_weight, self.seed)
        return self._neighbourhoods[run]

    def _resample_rows(self, em: GuardedEM, subsample: Problem, params: Params) -> GuardedEM:
        """Return `em` on `subsample` plus the rows of all the data that have the lowest likelihood at `params`."""
        return self._bind_subsample(em, add_worst_rows(em.problem, em.engine, subsample, params))

    def _bind_subsample(self, em: GuardedEM, subsample: Problem) -> GuardedEM:
        assert self.build_engine is not None
        return replace(em, problem=subsample, engine=self.build_engine(subsample))

    def _make_rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def _neighbourhoods(self) -> dict[EMRun, Neighbourhood]:
        return {}

    @cached_property
    def _trial_em(self) -> GuardedEM:
        """EM on the rows that trials use: a weighted subsample if the data are large."""
        problem = self.em.problem
        subsample = subsample_problem(problem, choose_subsample_size(problem), self._make_rng())
        if self.build_engine is None or subsample is problem:
            return self.em
        return self._bind_subsample(self.em, subsample)

    @cached_property
    def _initializer(self) -> Initializer:
        return Initializer(self._trial_em.problem, self.given, self.seed)


def rank_runs(runs: Sequence[EMRun], tolerance: float) -> list[EMRun]:
    """Sort the runs that did not fail, best first, keeping one of any whose objectives are within `tolerance`.

    Rounding error does not decide which one is kept. A run whose start has probability 0 is kept, to be reported.
    """
    ranks = {run: run.rank for run in runs if not run.failed or run.history[0] == -np.inf}
    ranked = []
    while ranks:
        regularity, objective = max(ranks.values())
        tied = [run for run, rank in ranks.items() if rank >= (regularity, objective - tolerance)]
        ranked.append(next(run for run in tied if ranks[run].objective >= objective - 1e-4 * tolerance))
        ranks = {run: rank for run, rank in ranks.items() if run not in tied}
    return ranked


def _get_tie_tolerance(em: GuardedEM) -> float:
    """Return the difference in objective below which two trials are tied."""
    return (1e-13 if em.hard else TRIAL_TOL) * em.total_weight  # hard EM ends exactly, on a scale that its model sets
