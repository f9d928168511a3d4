"""When EM stops: the estimated remaining gain, early stopping of a trial, and the test for a saddle point."""

from collections.abc import Sequence

import numpy as np

from latentia.inference.em import EM, EMState
from latentia.inference.safeguards import DECREASE_TOLERANCE

MAX_ITER, TOL = 2000, 1e-10  # the defaults of `latentia.fit`
WINDOW = 3  # steps over which a gain is measured


def estimate_remaining_gain(objectives: Sequence[float], window: int = WINDOW) -> float:
    """Estimate the limit of `objectives` minus `objectives[-1 - window]` by Aitken extrapolation.

    A small gain alone does not imply convergence, since a thousand similar gains may follow.

    >>> round(estimate_remaining_gain([-(0.99**t) for t in range(7)]), 6) == round(0.99**3, 6)
    True
    >>> estimate_remaining_gain([1e-9 * t * t for t in range(7)])
    inf
    """
    if len(objectives) > 2 and np.ptp(objectives[-3:]) <= 4e-16 * abs(objectives[-1]):
        return 0.0
    if len(objectives) <= 2 * window:
        return np.inf
    gain = objectives[-1] - objectives[-1 - window]
    previous_gain = objectives[-1 - window] - objectives[-1 - 2 * window]
    if len(objectives) > 3 and objectives[-1] < objectives[-2] > objectives[-3] < objectives[-4] and gain <= 0:
        return 0.0  # a monotone algorithm oscillates only by rounding error
    if gain <= 0:  # possible under a ridge
        return -gain
    return gain / (1 - gain / previous_gain) if gain < previous_gain else np.inf


def has_reached_fixed_point(objectives: Sequence[float], total_weight: float) -> bool:
    """Return whether the last step of hard EM, on rows of `total_weight`, changed the objective only by rounding.

    Rounding error can make the objective alternate between two values, so a slight decrease counts too.
    """
    if len(objectives) < 2:
        return False
    gain, magnitude = objectives[-1] - objectives[-2], abs(objectives[-1])
    return -DECREASE_TOLERANCE * (total_weight + magnitude) <= gain <= 1e-14 * magnitude


def is_out_of_reach(target: float, objectives: Sequence[float], max_iter: int) -> bool:
    """Return whether `objectives` would stay below `target` after `max_iter` steps at the latest rate of gain."""
    step_count = len(objectives)
    return step_count > 5 and objectives[-1] + (objectives[-1] - objectives[-3]) / 2 * (max_iter - step_count) < target


def escape_saddle_point(em: EM, state: EMState, min_gain: float) -> EMState | None:
    """Return a state that beats `state` by `min_gain` after its tiny but growing probabilities are raised, if any.

    A probability of 1e-30 may double at each step long before the objective shows any gain.
    """
    for level in (1e-2, 1e-4):
        raised = {}
        for name, parameter in em.problem.parameters.items():
            if name not in em.fixed and parameter.domain.is_normalized:
                value, floor = state.next_params[name], level / parameter.shape[-1]
                is_growing = (value < floor / 10) & (value > 1.001 * state.params[name])
                if is_growing.any():
                    mass = np.where(is_growing, floor, value)
                    raised[name] = mass / mass.sum(-1, keepdims=True)
        if raised and (candidate := em.init({**state.next_params, **raised})).objective > state.objective + min_gain:
            return candidate
    return None
