"""Derivatives of the log-likelihood, or of the log-posterior, with the latents summed out.

Q is tangent to the log-likelihood at the E-step's parameters, so both have the same gradient there (Fisher's identity).
A gradient therefore costs one E-step, and the derivation already has its formula.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
lazy import torch

from latentia.errors import InputError
from latentia.inference.em import EM
from latentia.inference.plans.m_step import MStep
from latentia.inference.plans.operations import LINKS
from latentia.inference.problem import Params, Problem
from latentia.inference.safeguards import are_finite
from latentia.runtime.array_types import Array
lazy from latentia.inference.engines.enumeration import contract_sites, to_tensors

# For each link y(x): the gradient with respect to x, from x, y and the gradient with respect to y.
LINK_VJPS: dict[str, Callable[[Array, Array, Array], Array]] = {
    "": lambda x, y, g: g,
    "exp": lambda x, y, g: g * y,
    "sigmoid": lambda x, y, g: g * y * (1 - y),
    "softplus": lambda x, y, g: -g * np.expm1(-y),
    "softmax": lambda x, y, g: (g - (g * y).sum(-1, keepdims=True)) * y,
    "normalise": lambda x, y, g: (g - (g * y).sum(-1, keepdims=True)) / x.sum(-1, keepdims=True),
    "gram": lambda x, y, g: np.tril((g + g.mT) @ x),
}


class NegativeHessian(NamedTuple):
    information: Array  # P × P
    steps: Array  # P: the finite-difference step of each coordinate


def compute_value_and_gradient(em: EM, params: Params) -> tuple[float, Params]:
    """Return the objective of `em` and its gradient for each parameter. The objective is NaN at invalid `params`."""
    problem, gradient = em.problem, {name: np.zeros(np.shape(value)) for name, value in params.items()}
    if not are_finite(params):
        return np.nan, gradient
    if not isinstance(problem.m_step, MStep):
        return _differentiate_by_autograd(em.engine, params) or (np.nan, gradient)
    with np.errstate(all="ignore"):
        try:
            statistics, value = em.engine.run_e_step(params)
        except np.linalg.LinAlgError, FloatingPointError:
            return np.nan, gradient
        for name, linked_gradient in problem.m_step.compute_gradients(statistics, params).items():
            link, x = problem.m_step.parameters[name].link, params[name]
            finite_gradient = np.where(np.isfinite(linked_gradient), linked_gradient, 0)  # 0/0 at a zero
            gradient[name] = LINK_VJPS[link](x, LINKS[link][0](x), finite_gradient)
        return value + problem.compute_penalty(params), gradient


def _differentiate_by_autograd(engine: Any, params: Params) -> tuple[float, Params] | None:
    """Return the same for a program that was not lifted, or None at invalid `params`."""
    leaves = to_tensors(params, requires_grad=True)
    try:
        sites = engine.enumeration.enumerate_sites(leaves, engine.has_priors)
        total: Any = sum(term.sum() for _, term in contract_sites(sites, {}))
    except InputError:  # the program ran at the start, so `params` are invalid, as with a singular matrix
        return None
    gradients = torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)
    return total.item(), {name: gradient.numpy() for name, gradient in zip(leaves, gradients, strict=True)}


def canonicalize_params(problem: Problem, params: Params) -> Params:
    """Return the equivalent of `params` that an M-step would return: logits become log-probabilities."""
    links = {name: parameter.link for name, parameter in getattr(problem.m_step, "parameters", {}).items()}
    with np.errstate(divide="ignore"):
        return {name: LINKS[link := links.get(name, "")][1](LINKS[link][0](x)) for name, x in params.items()}


def compute_negative_hessian(compute_gradient: Callable[[Array], Array], max_steps: Array) -> NegativeHessian:
    """Return minus the Hessian at 0 by central differences, with P steps that are at most `max_steps`.

    The coordinates may have any units, so each step is rescaled until it is about 1/300 of a standard error.
    """
    columns, steps = np.zeros((len(max_steps), len(max_steps))), np.minimum(1e-4, max_steps)
    for i, axis in enumerate(np.eye(len(max_steps))):
        steps[i] = min(steps[i - 1], max_steps[i]) if i else steps[i]  # adjacent coordinates have similar scales
        for attempts_left in reversed(range(8)):
            columns[i] = (compute_gradient(-steps[i] * axis) - compute_gradient(steps[i] * axis)) / (2 * steps[i])
            relative_step = steps[i] * np.sqrt(abs(columns[i, i])) if np.isfinite(columns[i]).all() else np.inf
            next_step = min(steps[i] * np.clip(3e-3 / max(relative_step, 1e-300), 1e-4, 1e4), max_steps[i])
            if 1e-4 < relative_step < 1e-2 or next_step == steps[i] or not attempts_left:
                break
            steps[i] = next_step
    return NegativeHessian((columns + columns.T) / 2, steps)
