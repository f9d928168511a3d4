"""The numerical M-step: maximise a smooth function of constrained arrays, for parameters with no closed form."""

from collections.abc import Callable, Sequence

import numpy as np
lazy from scipy.optimize import minimize

from latentia.inference.constraints import DOMAINS
from latentia.runtime.array_types import Array

Objective = Callable[[Sequence[Array]], tuple[float, Sequence[Array]]]  # the value, and the gradient for each array
MAX_NEWTON_SIZE = 200  # coordinates; the Hessian costs a gradient for each


def maximize_objective(
    objective: Objective, start: Sequence[Array], constraints: Sequence[str], max_iter: int | None = None
) -> list[Array]:
    """Return arrays no worse than `start`, after `max_iter` steps of L-BFGS, or by default at convergence."""
    domains, offsets = [DOMAINS[name] for name in constraints], np.cumsum([np.size(x) for x in start])
    initial_value = objective(start)[0]
    scale = 1 + abs(initial_value)

    def split_vector(vector: Array) -> list[Array]:
        return [part.reshape(np.shape(x)) for part, x in zip(np.split(vector, offsets[:-1]), start, strict=True)]

    def to_values(vector: Array) -> list[Array]:
        return [domain.move(x, step) for domain, x, step in zip(domains, start, split_vector(vector), strict=True)]

    def compute_loss(vector: Array) -> tuple[float, Array]:
        value, gradients = objective(values := to_values(vector))
        if not np.isfinite(value):  # a large finite loss makes the line search backtrack
            return 1e3 * scale, np.zeros_like(vector)
        blocks = zip(domains, start, split_vector(vector), values, gradients, strict=True)
        parts = [np.broadcast_to(domain.compute_vjp(x, *rest), np.shape(x)).ravel() for domain, x, *rest in blocks]
        return initial_value - value, -np.nan_to_num(np.concatenate(parts))

    options = {"maxiter": max_iter or 500, "ftol": 0.0, "gtol": 1e-11 * scale, "maxcor": 30}
    result = minimize(compute_loss, np.zeros(offsets[-1]), jac=True, method="L-BFGS-B", options=options)
    if result.fun > 0:
        return list(start)
    refined = result.x
    if max_iter is None and len(refined) <= MAX_NEWTON_SIZE:
        refined = _run_newton_steps(lambda vector: compute_loss(vector)[1], refined)
    return to_values(refined if compute_loss(refined)[0] <= result.fun + 1e-13 * scale else result.x)


def _run_newton_steps(compute_gradient: Callable[[Array], Array], x: Array) -> Array:
    """Move `x` nearer to the gradient's root. Near a maximum the gradient is more precise than the objective."""
    gradient = compute_gradient(x)
    hessian = np.array([compute_gradient(x + step) - gradient for step in 1e-6 * np.eye(len(x))]) / 1e-6
    inverse = np.linalg.pinv((hessian + hessian.T) / 2, rtol=1e-6, hermitian=True)  # no step along a flat direction
    for _ in range(4):
        next_gradient = compute_gradient(next_x := x - inverse @ gradient)
        if not abs(next_gradient).max() < abs(gradient).max():
            break
        x, gradient = next_x, next_gradient
    return x
