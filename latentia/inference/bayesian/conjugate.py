"""The parameters' conjugate posteriors as arrays: draws and means."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latentia.distributions import FAMILIES
from latentia.inference.plans.m_step import MStep
from latentia.inference.plans.operations import LINKS
from latentia.inference.plans.plan import ValuePlan
from latentia.inference.problem import Params
from latentia.runtime.array_types import Array


def draw_parameters(m_step: MStep, values: dict[str, Any], rng: np.random.Generator) -> Params:
    """Draw each sampled parameter in turn, updating `values`, since a later one may be conditional on it."""
    for posterior in m_step.plan.posteriors:
        parameter = posterior.parameter
        draw = FAMILIES[posterior.family].draw
        assert draw is not None
        values[parameter.var] = parameter.broadcast_value(
            draw(rng, parameter.shape(values), *posterior.arguments(values)), values
        )
    return {
        posterior.parameter.name: _invert_link(posterior.parameter, values[posterior.parameter.var])
        for posterior in m_step.plan.posteriors
    }


def compute_posterior_means(m_step: MStep, hyperparameters: Params) -> Params:
    """Return each parameter's mean under q(θ), or its family's `point_estimate` where the mean does not exist."""
    values, result = m_step.plan.build_scope(m_step.constants, hyperparameters), {}
    for posterior in m_step.plan.posteriors:
        assert posterior.mean is not None
        with np.errstate(divide="ignore"):
            mean = posterior.mean(values)
        family = FAMILIES[posterior.family]
        if family.moment_limit and family.point_estimate:
            arguments = posterior.arguments(values)
            mean = np.where(family.moment_limit(*arguments) > 1, mean, family.point_estimate(*arguments))
        result[posterior.parameter.name] = _invert_link(
            posterior.parameter, posterior.parameter.broadcast_value(mean, values)
        )
    return result


def is_proper_posterior(m_step: MStep, hyperparameters: Mapping[str, Array]) -> bool:
    """Return whether q(θ) is normalisable. Only a Wishart constrains its arguments beyond their domains."""
    wisharts = (posterior.parameter.name for posterior in m_step.plan.posteriors if posterior.family == "wishart")
    return all(
        hyperparameters[f"{name}.df"].min() > hyperparameters[f"{name}.scale"].shape[-1] - 1 for name in wisharts
    )


def _invert_link(parameter: ValuePlan, value: Array) -> Array:
    return LINKS[parameter.link][1](value)
