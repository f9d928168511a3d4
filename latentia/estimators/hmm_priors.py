"""hmmlearn's prior arguments as pseudo-observations. Each builder returns None for a flat prior."""

from typing import Any

import numpy as np

from latentia.compiler.arrays import to_wide_array
from latentia.errors import InputError
from latentia.inference.problem import Problem
from latentia.inference.pseudo_statistics import CountPrior, GaussianPrior, RatePrior
from latentia.inference.statistics import Moments
from latentia.runtime.array_types import Array

type Shape = tuple[int, ...]


def read_argument(estimator: Any, name: str, shape: Shape, minimum: float = -np.inf) -> Array:
    """Return the attribute `name` of `estimator`, validated against `minimum` and broadcast to `shape`."""
    value = to_wide_array(getattr(estimator, name), name).astype(float)
    if not (np.isfinite(value) & (value >= minimum)).all():
        bound = f" and at least {minimum:g}" if minimum > -np.inf else ""
        raise InputError(f"{name} must be finite{bound}, but is {value}")
    try:
        is_squeezable = value.squeeze().shape == np.empty(shape).squeeze().shape
        return value.reshape(shape) if is_squeezable else np.broadcast_to(value, shape).copy()
    except ValueError:
        raise InputError(f"{name} has shape {value.shape}, which does not broadcast to {shape}") from None


def build_count_prior(estimator: Any, name: str, shape: Shape, initial: Any = None) -> CountPrior | None:
    """Convert the Dirichlet concentrations in attribute `name`. A zero in `initial` gets no pseudo-count."""
    counts = read_argument(estimator, name, shape, 0) - 1
    if np.shape(initial) == shape:
        counts[np.asarray(initial) == 0] = 0
    return CountPrior(counts) if counts.any() else None


def build_rate_prior(estimator: Any, problem: Problem) -> RatePrior | None:
    shape = problem.parameters["rates"].shape
    total = read_argument(estimator, "lambdas_prior", shape, 0)
    exposure = np.broadcast_to(read_argument(estimator, "lambdas_weight", (shape[0],), 0)[:, None], shape)
    return RatePrior(total, exposure) if total.any() or exposure.any() else None


def build_gaussian_prior(estimator: Any, problem: Problem) -> GaussianPrior | None:
    """For GaussianHMM: `covars_prior` is a scatter, and `covars_weight` counts from 1, or from D for a matrix."""
    (K, D), shape = problem.parameters["means"].shape, problem.parameters["covariances"].shape
    covariance = estimator._get_covariance()
    if covariance in ("diagonal", "spherical"):
        scatter = read_argument(estimator, "covars_prior", shape, 0).reshape(K, -1)
        count = read_argument(estimator, "covars_weight", (K,))[:, None] - 1
    else:
        fraction = 1 / K if covariance == "tied" else 1
        scatter = fraction * _read_scatter_matrices(estimator, shape)
        count = fraction * (read_argument(estimator, "covars_weight", shape[:-2])[..., None] - D)
    return _build_cell_prior(estimator, problem, scatter, np.maximum(count, 0))


def build_component_prior(estimator: Any, problem: Problem) -> GaussianPrior | None:
    """For GMMHMM: an inverse Wishart's scale and degrees of freedom, or an inverse gamma's shape and scale."""
    (K, M, D), shape = problem.parameters["means"].shape, problem.parameters["covariances"].shape
    covariance, scatter, count = estimator._get_covariance(), np.zeros(()), np.zeros(())
    if covariance in ("diagonal", "spherical"):
        column_count = D if covariance == "spherical" else 1  # that share one variance
        if estimator.covars_weight is not None:
            scatter = 2 * read_argument(estimator, "covars_weight", shape, 0).reshape(K * M, -1) / column_count
        if estimator.covars_prior is not None:
            alpha = read_argument(estimator, "covars_prior", shape, -1 - column_count / 2).reshape(K * M, -1)
            if np.ptp(alpha, axis=1).any():
                raise InputError("covars_prior may differ between components, but not between a component's columns")
            count = 1 + 2 * (alpha + 1) / column_count
    else:
        tied_count = M if covariance == "state_tied" else 1  # components that share one matrix
        if estimator.covars_prior is not None:
            scatter = _read_scatter_matrices(estimator, shape).reshape(-1, D, D).repeat(tied_count, 0) / tied_count
        if estimator.covars_weight is not None:
            dof = read_argument(estimator, "covars_weight", shape[:-2], -tied_count - D - 1).reshape(-1, 1)
            count = 1 + (dof.repeat(tied_count, 0) + D + 1) / tied_count
    return _build_cell_prior(estimator, problem, scatter, count)


def _read_scatter_matrices(estimator: Any, shape: Shape) -> Array:
    """A scalar `covars_prior` multiplies the identity."""
    if np.ndim(estimator.covars_prior) == 0:
        return read_argument(estimator, "covars_prior", shape, 0) * np.eye(shape[-1])
    scatter = read_argument(estimator, "covars_prior", shape)
    if not np.allclose(scatter, scatter.mT) or np.linalg.eigvalsh(scatter).min() < -1e-12 * np.abs(scatter).max():
        raise InputError("covars_prior must be symmetric and positive semi-definite")
    return scatter


def _build_cell_prior(estimator: Any, problem: Problem, scatter: Array, count: Array) -> GaussianPrior | None:
    """`count` broadcasts to joint states × C, and `scatter` to joint states × D, or × D × D for a matrix."""
    shape = problem.parameters["means"].shape
    centre = read_argument(estimator, "means_prior", shape)
    weight = read_argument(estimator, "means_weight", shape[:-1], 0).reshape(-1, 1)
    if not (weight.any() or scatter.any() or count.any()):
        return None
    K, C, _ = cells = next(factor.cells for factor in problem.factors if factor.degree == 2)
    F = shape[-1] // C
    scatter = np.broadcast_to(scatter, (K, F, F) if scatter.ndim > 1 and _has_matrices(problem) else (K, C * F * F))
    cell_weight, cell_count = (np.broadcast_to(array, (K, C)).reshape(cells) for array in (weight, count))
    return GaussianPrior(Moments(cell_weight, centre.reshape(*cells, F), scatter.reshape(*cells, F, F)), cell_count)


def _has_matrices(problem: Problem) -> bool:
    return problem.parameters["covariances"].domain.is_symmetric
