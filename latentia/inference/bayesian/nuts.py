"""Pyro's No-U-Turn sampler, on the parameters alone: the discrete latents are summed out of every gradient."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from pyro.infer import NUTS
from torch import Tensor

from latentia.inference.bayesian.label_switching import LabelSymmetry
from latentia.inference.bayesian.mcmc import PosteriorDraw
from latentia.inference.curvature.frames import UnconstrainedCoordinates
from latentia.inference.curvature.gradients import compute_negative_hessian, compute_value_and_gradient
from latentia.inference.em import EM
from latentia.inference.problem import Params
from latentia.lifting.execution import isolate_global_state
from latentia.runtime.array_types import Array

type Trajectory = dict[bytes, PosteriorDraw]  # the points at which the potential was evaluated, by position


class NUTSState(NamedTuple):
    draw: PosteriorDraw
    rng: np.random.Generator  # for label swaps
    torch_rng_state: Tensor  # Pyro's kernel draws from torch's global generator, which is set for each step
    position: Mapping[str, Tensor]  # the whitened coordinates, under the key "position"
    kernel: NUTS  # it holds the adapted step size and mass matrix
    trajectory: Trajectory


class _Evaluation(NamedTuple):
    draw: PosteriorDraw
    log_density: float  # of the coordinates, so with the log-Jacobian
    gradient: Array


@dataclass(frozen=True)
class NUTSSampler:
    """An `Algorithm` in unconstrained coordinates, whitened by the Hessian at `start` so that units need no warm-up."""

    em: EM  # its objective is the log-posterior
    start: Params
    symmetry: LabelSymmetry | None
    warmup: int

    def init(self, rng: np.random.Generator) -> NUTSState:
        trajectory: Trajectory = {}
        position = {"position": torch.zeros(len(self._covariance_root), dtype=torch.float64)}
        kernel = NUTS(potential_fn=partial(self._compute_potential, trajectory))
        kernel.initial_params = position
        with isolate_global_state(int(rng.integers(2**31))):
            kernel.setup(self.warmup)
            return NUTSState(
                PosteriorDraw(self.start, np.nan), rng, torch.get_rng_state(), position, kernel, trajectory
            )

    def step(self, state: NUTSState) -> NUTSState:
        draw, rng, torch_rng_state, position, kernel, trajectory = state
        with isolate_global_state(0):
            torch.set_rng_state(torch_rng_state)
            if self.symmetry and (swapped := self.symmetry.sample_swap(draw.params, rng)) is not draw.params:
                point = self._coordinates.to_coordinates(swapped)
                position = {"position": torch.from_numpy(np.linalg.solve(self._covariance_root, point))}
                kernel.clear_cache()
            divergence_count = len(kernel._divergences)
            position = kernel.sample(position)
            torch_rng_state = torch.get_rng_state()
        draw = trajectory[key := position["position"].detach().numpy().tobytes()]
        trajectory.clear()
        trajectory[key] = draw  # the next step may return this point without evaluating it again
        draw = draw._replace(diverged=len(kernel._divergences) > divergence_count)
        return NUTSState(draw, rng, torch_rng_state, position, kernel, trajectory)

    def _compute_potential(self, trajectory: Trajectory, position: Mapping[str, Tensor]) -> Tensor:
        """Return minus the log-density, as a tensor whose autograd gradient is the one computed by an E-step."""
        root, whitened = self._covariance_root, position["position"].detach()
        trajectory[whitened.numpy().tobytes()], log_density, gradient = self._evaluate_point(root @ whitened.numpy())
        return (whitened - position["position"]) @ torch.from_numpy(gradient @ root) - log_density

    def _evaluate_point(self, point: Array) -> _Evaluation:
        with np.errstate(all="ignore"):
            params = self._coordinates.to_params(point)
            value, gradients = compute_value_and_gradient(self.em, params)
            jacobian = self._coordinates.compute_log_jacobian(point, params)
            gradient = self._coordinates.compute_vjp(point, params, gradients) + jacobian.gradient
        if np.isfinite(log_density := value + jacobian.log_determinant) and np.isfinite(gradient).all():
            return _Evaluation(PosteriorDraw(params, value), log_density, gradient)
        return _Evaluation(PosteriorDraw(params, -np.inf), -np.inf, np.zeros_like(point))

    @cached_property
    def _coordinates(self) -> UnconstrainedCoordinates:
        return UnconstrainedCoordinates(self.em, self.start)

    @cached_property
    def _covariance_root(self) -> Array:
        """P × P: a square root of the covariance of the Laplace approximation at `start`."""

        def compute_gradient(point: Array) -> Array:
            evaluation = self._evaluate_point(point)
            return evaluation.gradient + 0 * evaluation.log_density  # NaN outside the support

        # A logarithm or a logit is seldom uncertain by more than a few units, however flat the density is at `start`.
        is_unitless = self._coordinates.is_unitless
        with np.errstate(all="ignore"):
            max_steps = np.where(is_unitless, 1e-2, np.inf)
            information = np.nan_to_num(compute_negative_hessian(compute_gradient, max_steps).information)
        diagonal = np.abs(np.diag(information)) + 0.25 * is_unitless
        scale = np.where(diagonal > 0, diagonal, 1) ** -0.5
        eigenvalues, eigenvectors = np.linalg.eigh((information + np.diag(0.25 * is_unitless)) * scale * scale[:, None])
        return scale[:, None] * eigenvectors * np.where(eigenvalues > 1e-6, eigenvalues, 1) ** -0.5
