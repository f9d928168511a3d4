"""One optimisation run: EM from one start, accelerated, checked for monotonicity, and stopped at convergence."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentia.errors import ConsistencyError
from latentia.inference.acceleration import AndersonAcceleration, AndersonState
from latentia.inference.convergence import (
    WINDOW,
    escape_saddle_point,
    estimate_remaining_gain,
    has_reached_fixed_point,
    is_out_of_reach,
)
from latentia.inference.coordinates import build_coordinates
from latentia.inference.degeneracy import count_collapsed_directions
from latentia.inference.em import EMState
from latentia.inference.problem import Params
from latentia.inference.safeguards import GuardedEM, can_decrease, estimate_rounding_error, has_decreased


class RunRank(NamedTuple):
    """Higher is better. A run that owes its likelihood to the ridge ranks below one that does not."""

    regularity: float  # minus the number of collapsed directions
    objective: float


class EMRun:
    """The iterates from `initial_params`. A run can be resumed with a smaller `tol` or a larger `max_iter`."""

    def __init__(self, em: GuardedEM, initial_params: Params, accelerate: bool) -> None:
        self.em, self.initial_params = em, initial_params
        self.state = em.init(initial_params)
        self.history = [self.state.objective]
        self.converged = False
        self.failed = not np.isfinite(self.state.objective)
        self._accelerate = accelerate and not em.hard
        self._anderson_state: AndersonState | None = None
        self._rounding_error = 0.0  # the latest estimate; it costs E-steps, so it is made only after a decrease

    def run_until_converged(self, tol: float, max_iter: int, incumbent_objective: float | None = None) -> EMRun:
        """Iterate until the estimated remaining gain per row is below `tol`, or for `max_iter` steps in total.

        With an `incumbent_objective` the run is a trial: it estimates the gain from its last two steps, and stops
        early if that objective is out of reach.
        """
        min_gain, is_trial = tol * self.em.total_weight, incumbent_objective is not None
        while not self.failed:
            is_stationary = self._estimate_gain(1 if is_trial else WINDOW) < min_gain
            may_escape = is_stationary and self._accelerate and not is_trial
            escaped = escape_saddle_point(self.em, self.state, min_gain) if may_escape else None
            if escaped:
                self._anderson_state = None
            self.converged = is_stationary and escaped is None
            is_losing = incumbent_objective is not None and is_out_of_reach(incumbent_objective, self.history, max_iter)
            if self.converged or is_losing or len(self.history) > max_iter:
                self.failed = self.em.has_collapsed(self.state)
                break
            self._append_state(escaped or self._compute_next_state())
        return self

    @property
    def rank(self) -> RunRank:
        if self.failed:
            return RunRank(-np.inf, -np.inf)
        return RunRank(-count_collapsed_directions(self.state.statistics, self.em.ridge), self.state.objective)

    def _estimate_gain(self, window: int) -> float:
        if self.em.hard:  # it reaches a fixed point in finitely many steps, whose gains follow no geometric law
            return 0.0 if has_reached_fixed_point(self.history, self.em.total_weight) else np.inf
        return estimate_remaining_gain(self.history, window)

    def _compute_next_state(self) -> EMState:
        if not self._accelerate:
            return self.em.step(self.state)
        self._anderson_state = self._anderson.step(self._anderson_state or self._anderson.init(self.state))
        return self._anderson_state.em_state

    def _append_state(self, state: EMState) -> None:
        """Move to `state`, or mark the run as failed if `state` is degenerate."""
        is_lower = has_decreased(self.em, self.state, state)
        self.failed = not np.isfinite(state.objective) or (is_lower and self.em.has_collapsed(state))
        if self.failed:
            return
        if is_lower:
            self._check_decrease(state)
        self.state = state
        self.history.append(state.objective)

    def _check_decrease(self, state: EMState) -> None:
        """Raise `ConsistencyError` unless a correct EM step can lower the objective to that of `state`."""
        decrease = self.state.objective - state.objective
        if decrease <= self._rounding_error or can_decrease(self.em, self.state, state):
            return
        self._rounding_error = estimate_rounding_error(self.em, self.state)
        if decrease > self._rounding_error:
            raise ConsistencyError(
                f"step {len(self.history)} lowered the objective from {self.state.objective:.12g} to "
                f"{state.objective:.12g}, which is beyond rounding error: the update is not an EM step for this model"
            )

    @cached_property
    def _anderson(self) -> AndersonAcceleration:
        return AndersonAcceleration(self.em, build_coordinates(self.em, self.state))
