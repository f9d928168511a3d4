"""Anderson acceleration (Anderson 1965) of EM.

Near a maximum EM shrinks its error by a constant factor, which may be 0.999. The last few residuals, M(θ) − θ, reveal
the slow directions and their factors, and so the fixed point. An extrapolation to it is accepted only if it does not
lower the objective, so the iteration stays monotone.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from latentia.inference.coordinates import ExtrapolationCoordinates
from latentia.inference.em import EM, EMState
from latentia.runtime.array_types import Array

HISTORY_LENGTH = 6  # steps from which an extrapolation is computed


class AndersonState(NamedTuple):
    em_state: EMState
    positions: tuple[Array, ...] = ()  # the coordinates of the previous iterates, oldest first
    residuals: tuple[Array, ...] = ()  # the EM step from each
    max_step_ratio: float = 4.0  # the trust region: the most EM steps that one extrapolation may replace
    is_enabled: bool = True


class Extrapolation(NamedTuple):
    displacement: Array  # from the next EM iterate to the estimated fixed point
    is_clipped: bool  # by the trust region


@dataclass(frozen=True)
class AndersonAcceleration:
    """An `Algorithm` whose step costs one iteration of `em`, and a second if the extrapolation is rejected."""

    em: EM
    coordinates: ExtrapolationCoordinates

    def init(self, em_state: EMState) -> AndersonState:
        return AndersonState(em_state)

    def step(self, state: AndersonState) -> AndersonState:
        current, positions, residuals, ratio, is_enabled = state
        if not is_enabled:
            return state._replace(em_state=self.em.step(current))
        candidate = None
        try:
            position, next_position = self.coordinates.to_coordinates(current.params, current.next_params)
            positions = (*positions[-HISTORY_LENGTH:], position)
            residuals = (*residuals[-HISTORY_LENGTH:], next_position - position)
            if len(positions) > 1:
                displacement, is_clipped = extrapolate_fixed_point(np.array(positions), np.array(residuals), ratio)
                candidate = self.em.init(self.coordinates.apply_displacement(current.next_params, displacement))
        except np.linalg.LinAlgError:  # a covariance is about to collapse, which the EM step will detect
            positions, residuals = (), ()
        if candidate is not None and candidate.objective >= current.objective:
            return AndersonState(candidate, positions, residuals, 2 * ratio if is_clipped else ratio)
        following = self.em.step(current)
        ratio = ratio if candidate is None else max(ratio / 4, 2)
        # After a decrease, rounding error or a ridge dominates, so the objective cannot validate an extrapolation.
        return AndersonState(following, positions, residuals, ratio, not following.objective < current.objective)


def extrapolate_fixed_point(positions: Array, residuals: Array, max_step_ratio: float) -> Extrapolation:
    """Estimate the fixed point from H × P `positions` and `residuals`, for H iterates in P coordinates.

    In the span of the recent steps the residual is linear in the position. Along an eigenvector it shrinks by a
    fraction s per step, so 1/s residuals remain. Where it grows, as near a saddle point, 1/s would lead back to the
    saddle; 1/|s| doubles the distance from it instead.
    """
    steps, residual_changes = np.diff(positions, axis=0), np.diff(residuals, axis=0)
    norms = np.sqrt((steps**2).sum(1, keepdims=True)) + 1e-150
    steps, residual_changes = steps / norms, residual_changes / norms
    eigenvalues, eigenvectors = np.linalg.eigh(steps @ steps.T)
    whitening = (eigenvectors[:, eigenvalues > 1e-9] / np.sqrt(eigenvalues[eigenvalues > 1e-9])).T
    basis, response = whitening @ steps, whitening @ residual_changes
    rates, modes = np.linalg.eig(-basis @ response.T)
    rates = np.where(rates.real < 0, -rates, rates)
    is_clipped = np.abs(rates) < 1 / max_step_ratio
    amplitudes = np.linalg.solve(modes, basis @ residuals[-1]) / np.where(is_clipped, 1 / max_step_ratio, rates)
    return Extrapolation((modes @ amplitudes).real @ (basis + response), bool(is_clipped.any()))
