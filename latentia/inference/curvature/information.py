"""Standard errors, from the observed information in unconstrained coordinates."""

from collections.abc import Callable

import numpy as np

from latentia.errors import InputError
from latentia.inference.curvature.frames import UnconstrainedCoordinates
from latentia.inference.curvature.gradients import (
    canonicalize_params,
    compute_negative_hessian,
    compute_value_and_gradient,
)
from latentia.inference.em import EM
from latentia.inference.problem import Params
from latentia.runtime.array_types import Array

_MAX_UNITLESS_STEP = 1e-3  # for a logarithm or a logit
_MIN_INFORMATION = 1e-3  # in a logarithm it is about an event count; with less the entry is on a boundary
_MIN_EIGENVALUE = 1e-6  # of the information scaled to a unit diagonal; below it a direction is unidentified


def compute_standard_errors(em: EM, params: Params, transform: Callable[[Params], Params] = dict) -> Params:
    """Return each entry's standard error by the delta method: 0 if fixed, NaN if on a boundary or unidentified.

    With a `transform`, return those of `transform(params)`, which has the same names and shapes.
    """
    coordinates = UnconstrainedCoordinates(em, params)
    errors = {name: np.zeros(np.shape(value)) for name, value in params.items()}
    if not len(coordinates.is_unitless):
        return errors

    def compute_gradient(point: Array) -> Array:
        value, gradients = compute_value_and_gradient(em, values := coordinates.to_params(point))
        return coordinates.compute_vjp(point, values, gradients) + 0 * value  # NaN at invalid values

    def compute_entries(point: Array) -> Array:
        values = transform(canonicalize_params(em.problem, coordinates.to_params(point)))
        return np.concatenate([np.ravel(values[name]) for name in coordinates.blocks])

    with np.errstate(all="ignore"):
        max_steps = np.where(coordinates.is_unitless, _MAX_UNITLESS_STEP, np.inf)
        information, steps = compute_negative_hessian(compute_gradient, max_steps)
        differences = np.array([compute_entries(step) - compute_entries(-step) for step in np.diag(steps)])
        flat_errors = _apply_delta_method(information, np.nan_to_num(differences / (2 * steps[:, None])), steps)
    offsets = np.cumsum([errors[name].size for name in coordinates.blocks])[:-1]
    for name, part in zip(coordinates.blocks, np.split(flat_errors, offsets), strict=True):
        part, domain = part.reshape(errors[name].shape), em.problem.parameters[name].domain
        # A probability of exactly 0 or 1 is on a boundary; the zeros of a Cholesky factor are not estimates.
        errors[name] = np.where((part == 0) & (not domain.has_constant_entries), np.nan, part)
    return errors


def _apply_delta_method(information: Array, jacobian: Array, steps: Array) -> Array:
    """Return E standard errors from the P × P `information`, the P × E `jacobian` and the P difference `steps`."""
    # A coordinate is on a boundary if even the longest step finds no curvature.
    is_interior = np.abs(np.diag(information)) * steps**2 > _MIN_INFORMATION * _MAX_UNITLESS_STEP**2
    scale = np.abs(np.diag(information))[is_interior] ** -0.5
    eigenvalues, eigenvectors = np.linalg.eigh(information[np.ix_(is_interior, is_interior)] * scale * scale[:, None])
    if eigenvalues.min(initial=0) < -1e-3:
        raise InputError("this fit is not at a maximum, so it has no standard errors. Fit with more steps or starts.")
    loadings = (eigenvectors.T @ (jacobian[is_interior] * scale[:, None])) ** 2
    is_identified = eigenvalues > _MIN_EIGENVALUE
    errors = np.sqrt((1 / eigenvalues[is_identified]) @ loadings[is_identified])
    is_unidentified = loadings[~is_identified].sum(0) > 1e-6 * loadings.sum(0)
    # An entry is on a boundary if such a coordinate moves it about as much as the interior ones do.
    sensitivities = np.abs(jacobian)
    is_on_boundary = sensitivities[~is_interior].max(0, initial=0) > 0.1 * sensitivities[is_interior].max(0, initial=0)
    return np.where(is_unidentified | is_on_boundary, np.nan, errors)
