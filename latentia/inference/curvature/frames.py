"""Unconstrained coordinates about a point, one for each degree of freedom, through each parameter's bijector."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import torch

from latentia.errors import InputError
from latentia.inference.constraints import LogJacobian, ParameterDomain
from latentia.inference.em import EM
from latentia.inference.problem import Params
from latentia.runtime.array_types import Array

MAX_COORDINATE_COUNT = 2000  # the Hessian costs a few E-steps for each


@dataclass(frozen=True)
class _DomainCoordinates:
    """One parameter's coordinates: the free entries of its bijector's step from `start`."""

    domain: ParameterDomain
    start: Array

    @cached_property
    def mask(self) -> NDArray[np.bool_]:
        return self.domain.get_free_mask(self.start)

    def to_value(self, coordinates: Array) -> Array:
        return np.asarray(self.domain.move(self.start, self._to_step(coordinates)))

    def to_coordinates(self, value: Array) -> Array:
        return np.asarray(self.domain.compute_step(self.start, value))[self.mask]

    def compute_vjp(self, coordinates: Array, value: Array, gradient: Array) -> Array:
        return np.asarray(self.domain.compute_vjp(self.start, self._to_step(coordinates), value, gradient))[self.mask]

    def compute_log_jacobian(self, coordinates: Array, value: Array) -> LogJacobian:
        log_determinant, gradient = self.domain.compute_log_jacobian(self._to_step(coordinates), value)
        return LogJacobian(log_determinant, np.asarray(gradient)[self.mask])

    def _to_step(self, coordinates: Array) -> Array:
        step = np.zeros(self.mask.shape)
        step[self.mask] = coordinates
        return step


class _TorchCoordinates:
    """The same through torch's bijector, for a constraint that constraints.py does not know."""

    def __init__(self, name: str, constraint: Any, start: Array) -> None:
        try:
            self.bijector = torch.distributions.biject_to(constraint)
        except NotImplementedError:
            raise InputError(f"{name!r} has the constraint {constraint}, for which torch has no bijector") from None
        self.origin = self.bijector.inv(torch.tensor(start))
        self.mask = np.ones(self.origin.shape, bool)

    def to_value(self, coordinates: Array) -> Array:
        return self.bijector(self._to_tensor(coordinates)).detach().numpy()

    def to_coordinates(self, value: Array) -> Array:
        return (self.bijector.inv(torch.tensor(value)) - self.origin).numpy().ravel()

    def compute_vjp(self, coordinates: Array, value: Array, gradient: Array) -> Array:
        point = self._to_tensor(coordinates)
        return torch.autograd.grad(self.bijector(point), point, torch.tensor(gradient))[0].numpy().ravel()

    def compute_log_jacobian(self, coordinates: Array, value: Array) -> LogJacobian:
        point = self._to_tensor(coordinates)
        total = self.bijector.log_abs_det_jacobian(point, self.bijector(point)).sum()
        return LogJacobian(total.item(), torch.autograd.grad(total, point)[0].numpy().ravel())

    def _to_tensor(self, coordinates: Array) -> Any:
        return (self.origin + torch.tensor(coordinates).reshape(self.origin.shape)).requires_grad_()


class UnconstrainedCoordinates:
    """The P coordinates of all the parameters that `em` does not fix, as one vector that is 0 at `start`."""

    def __init__(self, em: EM, start: Params) -> None:
        engine: Any = em.engine  # only a program that was not lifted has unknown constraints
        domains = {name: parameter.domain for name, parameter in em.problem.parameters.items() if name not in em.fixed}
        self.start = start
        self.blocks: dict[str, _DomainCoordinates | _TorchCoordinates] = {
            name: _DomainCoordinates(domain, start[name])
            if domain.is_known
            else _TorchCoordinates(name, engine.enumeration.trace.constraints[name], start[name])
            for name, domain in domains.items()
        }
        sizes = [int(block.mask.sum()) for block in self.blocks.values()]
        if sum(sizes) > MAX_COORDINATE_COUNT:
            raise InputError(
                f"NUTS and standard errors take at most {MAX_COORDINATE_COUNT} free parameters, not {sum(sizes)}"
            )
        # A real parameter with a link, such as a logit, has no units either.
        linked = {name for name, plan in getattr(em.problem.m_step, "parameters", {}).items() if plan.link}
        self.is_unitless = np.repeat([not domains[name].has_units or name in linked for name in domains], sizes)
        bounds = pairwise(accumulate(sizes, initial=0))
        self._slices = {name: slice(*ends) for name, ends in zip(self.blocks, bounds, strict=True)}

    def to_params(self, point: Array) -> Params:
        values = {name: block.to_value(point[self._slices[name]]) for name, block in self.blocks.items()}
        return {**self.start, **values}

    def to_coordinates(self, params: Params) -> Array:
        return np.concatenate([block.to_coordinates(params[name]) for name, block in self.blocks.items()])

    def compute_vjp(self, point: Array, params: Params, gradient: Mapping[str, Array]) -> Array:
        """Convert a `gradient` with respect to `params` = `to_params(point)` into one with respect to `point`."""
        parts = [
            block.compute_vjp(point[self._slices[name]], params[name], gradient[name])
            for name, block in self.blocks.items()
        ]
        return np.concatenate(parts)

    def compute_log_jacobian(self, point: Array, params: Params) -> LogJacobian:
        """Return the term that turns a log-density of `params` into one of `point`."""
        parts = [
            block.compute_log_jacobian(point[self._slices[name]], params[name]) for name, block in self.blocks.items()
        ]
        log_determinants, gradients = zip(*parts, strict=True)
        return LogJacobian(sum(log_determinants), np.concatenate(gradients))
