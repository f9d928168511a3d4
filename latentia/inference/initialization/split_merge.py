"""Split-and-merge EM (Ueda, Nakano, Ghahramani and Hinton 2000).

At a typical local maximum two states share one cluster while another state covers two. Restarts rarely avoid that if
cluster sizes differ widely, and no EM step leaves it. A move merges two states, and splits a state with the one freed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from latentia.inference.degeneracy import count_required_rows, get_state_sizes
from latentia.inference.initialization.neighbourhood import Neighbourhood, SplitMergeMove
from latentia.inference.problem import Params
from latentia.inference.runs import EMRun
from latentia.inference.safeguards import GuardedEM

MAX_FAILURE_COUNT = 4  # consecutive moves without a significant gain that end the search
SPARE_ROW_COUNT = 4  # beyond those that a covariance requires, below which a state is tiny
FULL_DATA_STEP_COUNT = 2  # steps on all the data, after which a fit to a sample is compared with the incumbent


@dataclass(frozen=True)
class SplitMerge:
    """A local search over moves. On large data a move is fitted to a sample, and accepted or rejected on all rows."""

    run_trial: Callable[..., EMRun]  # `Multistart.run_trial`
    resample: Callable[[Params], GuardedEM] | None  # EM on a sample that holds the rows of lowest likelihood
    tolerance: float  # the least gain of an accepted move

    def improve_run(self, incumbent: EMRun, neighbourhood: Neighbourhood) -> list[EMRun]:
        """Return the run of each accepted move, best first. `neighbourhood` is `incumbent`'s, or its sample's."""
        accepted: list[EMRun] = []
        failure_count = 0
        while (
            neighbourhood.moves and failure_count < MAX_FAILURE_COUNT and len(accepted) < 2 * neighbourhood.state_count
        ):
            if self.resample:
                incumbent = self.run_trial(incumbent.em, incumbent.state.next_params, FULL_DATA_STEP_COUNT - 1)
                if incumbent.failed:
                    break
                local = self.run_trial(self.resample(incumbent.state.params), incumbent.state.params)
                if local.failed:
                    break
                neighbourhood = replace(neighbourhood, run=local)
            for move in neighbourhood.moves[: MAX_FAILURE_COUNT - failure_count]:
                failure_count += 1
                if run := self._try_move(move, neighbourhood, incumbent):
                    if run.state.objective > incumbent.state.objective + neighbourhood.state_penalty:
                        failure_count = 0
                    accepted.append(incumbent := run)
                    break
            else:
                break
            neighbourhood = neighbourhood if self.resample else replace(neighbourhood, run=incumbent)
        return accepted[::-1]

    def _try_move(self, move: SplitMergeMove, neighbourhood: Neighbourhood, incumbent: EMRun) -> EMRun | None:
        """Return the run on all the data after `move`, if it is better than `incumbent`."""
        local = neighbourhood.run
        target = local.state.objective - (neighbourhood.noise_bound if self.resample else 0)
        run = self.run_trial(local.em, neighbourhood.apply_move(move), incumbent_objective=target)
        if run.failed or run.state.objective < target:
            return None
        if self.resample and (run := self.run_trial(incumbent.em, run.state.params, FULL_DATA_STEP_COUNT)).failed:
            return None
        # A state fitted to a few nearly collinear rows raises the likelihood, so a tiny state must gain more.
        smallest, previous = (get_state_sizes(candidate.state.statistics).min() for candidate in (run, incumbent))
        tiny_size = (count_required_rows(run.em.problem) + SPARE_ROW_COUNT) * neighbourhood.row_weight
        is_tiny = smallest < min(tiny_size, previous)
        rank, objective = incumbent.rank
        margin = max(self.tolerance, is_tiny * neighbourhood.state_penalty)
        return run if run.rank > (rank, objective + margin) else None
