"""All the parameters as one vector in which EM's steps can be extrapolated. It is invariant to the data's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from latentia.inference.degeneracy import add_ridge
from latentia.inference.em import EMState
from latentia.inference.problem import Parameter, Params
from latentia.inference.safeguards import GuardedEM
from latentia.inference.statistics import Moments
from latentia.runtime.array_types import Array


@dataclass(frozen=True)
class ExtrapolationCoordinates:
    parameters: Mapping[str, Parameter]  # those that have coordinates
    units: Params  # the scale of each entry of the real parameters

    def to_coordinates(self, *points: Params) -> Array:
        """Return len(points) × P coordinates."""
        blocks = [np.zeros((len(points), 0))]
        for name, parameter in self.parameters.items():
            values = parameter.domain.to_extrapolation_space(np.array([point[name] for point in points]))
            blocks.append((values / self.units.get(name, 1)).reshape(len(points), -1))
        return np.concatenate(blocks, 1)

    def apply_displacement(self, params: Params, displacement: Array) -> Params:
        """Return `params` moved by the P coordinates of `displacement`, within their constraints."""
        result, offset = dict(params), 0
        for name, parameter in self.parameters.items():
            size = prod(parameter.shape)
            step = displacement[offset : offset + size].reshape(parameter.shape) * self.units.get(name, 1)
            result[name] = np.asarray(parameter.domain.extrapolate_value(params[name], step))
            offset += size
        return result


def build_coordinates(em: GuardedEM, state: EMState) -> ExtrapolationCoordinates:
    """Scale each real parameter by how far the M-step moves it when the data shift by a standard deviation."""
    parameters = {
        name: parameter
        for name, parameter in em.problem.parameters.items()
        if name not in em.fixed and parameter.domain.is_known
    }
    real_names = [name for name, parameter in parameters.items() if parameter.domain.has_units]
    if not real_names or not em.problem.factors:
        return ExtrapolationCoordinates(parameters, {})
    shifted_statistics = dict(state.statistics)
    for name, moments in add_ridge(state.statistics, em.ridge).items():
        if moments.scatter is not None:
            variance = np.diagonal(moments.scatter.sum(0) / moments.weight.sum(0)[..., None, None], 0, -2, -1)
            shift = np.sqrt(np.nan_to_num(variance)) * (2 + np.cos(np.arange(variance.shape[-1])))
            shifted_statistics[name] = moments + Moments(moments.weight, moments.mean + shift, moments.scatter)
    shifted_params = em.run_m_step(shifted_statistics, state.params)
    changes = {name: np.abs(shifted_params[name] - state.next_params[name]) for name in real_names}
    units = {name: np.where(change > 0, change, 1) for name, change in changes.items()}
    return ExtrapolationCoordinates(parameters, units)
