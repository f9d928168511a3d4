"""Conjugate priors as pseudo-observations, which are added to the statistics before the derived M-step.

Unlike a prior that a program samples, such a prior may be improper, and may cover only some parameters.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from latentia.inference.plans.operations import multiply_masked
from latentia.inference.problem import Factor, Params, Problem
from latentia.inference.statistics import Moments, Statistics
from latentia.runtime.array_types import Array


@dataclass(frozen=True)
class CountPrior:
    """A Dirichlet on a table of probabilities."""

    counts: Array  # the concentrations minus 1, one for each cell

    def augment_moments(self, moments: Moments, params: Params, fixed: Collection[str]) -> Moments:
        return Moments.from_counts(np.maximum(moments.weight + self.counts.reshape(moments.weight.shape), 0))

    def compute_log_density(self, problem: Problem, name: str, params: Params) -> float:
        if problem.chain is not None and name in ("start", "transition"):
            log_probs = (problem.chain.log_start if name == "start" else problem.chain.log_transition)(params)
        else:
            log_probs = _get_factor(problem, name).expand(params, np.zeros(1)).value
        return float(multiply_masked(self.counts.reshape(log_probs.shape), log_probs).sum())


@dataclass(frozen=True)
class RatePrior:
    """A gamma on Poisson rates: `exposure` observations that sum to `total`. Both are K × D."""

    total: Array
    exposure: Array

    def augment_moments(self, moments: Moments, params: Params, fixed: Collection[str]) -> Moments:
        weight = moments.weight + self.exposure[..., None]
        total = moments.weight * moments.mean[..., 0] + self.total[..., None]
        return Moments(weight, np.divide(total, weight, out=np.zeros_like(weight), where=weight > 0)[..., None])

    def compute_log_density(self, problem: Problem, name: str, params: Params) -> float:
        value, gradient, _ = _get_factor(problem, name).expand(params, np.zeros(1))
        return float(
            multiply_masked(self.exposure, value[..., 0]).sum() + multiply_masked(self.total, gradient[..., 0, 0]).sum()
        )


@dataclass(frozen=True)
class GaussianPrior:
    """A normal on the parameter "means", and an inverse Wishart or inverse gamma on the covariances."""

    observations: Moments  # by cell: the prior count and centre of the mean, and the prior scatter
    covariance_count: Array  # by cell: the number of observations that the prior adds to the covariance's

    def augment_moments(self, moments: Moments, params: Params, fixed: Collection[str]) -> Moments:
        pooled = moments + self.observations
        if "means" in fixed:  # centre the scatter on the held means, so that the weight can change alone
            assert pooled.scatter is not None
            means = params["means"].reshape(pooled.mean.shape)
            offset = pooled.mean - means
            outer = offset[..., :, None] * offset[..., None, :]
            pooled = Moments(pooled.weight, means, pooled.scatter + pooled.weight[..., None, None] * outer)
        return replace(pooled, weight=moments.weight + self.covariance_count)

    def compute_log_density(self, problem: Problem, name: str, params: Params) -> float:
        factor, prior = _get_factor(problem, name), self.observations
        at_centre = factor.expand(params, prior.mean)
        at_mean = factor.expand(params, params["means"].reshape(prior.mean.shape))
        assert at_mean.hessian is not None and prior.scatter is not None
        by_cell = prior.weight * (at_centre.value - at_mean.value) + self.covariance_count * at_mean.value
        return float(by_cell.sum() + (at_mean.hessian * prior.scatter).sum() / 2)


type Prior = CountPrior | RatePrior | GaussianPrior


def add_priors(problem: Problem, priors: Mapping[str, Prior]) -> Problem:
    """The built-in HMM's problem for the posterior mode. `priors` is keyed as the statistics are.

    A prior's count of observations must be the same in every column, as the derived updates read one count per state.
    """

    def run_m_step(statistics: Statistics, params: Params, fixed: Collection[str] = ()) -> Params:
        augmented = {name: prior.augment_moments(statistics[name], params, fixed) for name, prior in priors.items()}
        augmented = {**statistics, **augmented}
        updated = problem.m_step(augmented, params, fixed)
        if "weights" not in params:
            return updated
        # The derived updates read one count for a component's weight and its emission, whose priors differ.
        counts, emission = augmented["c"].weight, statistics["x"]
        augmented["x"] = replace(emission, weight=np.broadcast_to(counts, emission.weight.shape))
        return {**updated, "weights": problem.m_step(augmented, params, fixed)["weights"]}

    def compute_log_prior(params: Params) -> float:
        with np.errstate(all="ignore"):
            return sum(prior.compute_log_density(problem, name, params) for name, prior in priors.items())

    return replace(problem, m_step=run_m_step, penalty=compute_log_prior) if priors else problem


def _get_factor(problem: Problem, name: str) -> Factor:
    return next(factor for factor in problem.factors if factor.name == name)
