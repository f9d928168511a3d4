"""Generalised EM, for a program that cannot be lifted: Pyro enumerates, and L-BFGS increases Q by autograd."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentia.errors import InputError
from latentia.inference.engines.discrete_hmm import compute_probed_density, get_chain_shape
from latentia.inference.engines.enumeration import (
    EnumeratedProgram,
    compute_q,
    contract_sites,
    expand_over_plates,
    get_value_indices,
    to_tensors,
)
from latentia.inference.plans.numerical import maximize_objective
from latentia.inference.problem import Parameter, Params, Problem
from latentia.inference.statistics import Moments, Statistics
from latentia.lifting.execution import isolate_global_state
from latentia.lifting.variables import get_constraint_name
from latentia.runtime.array_types import Array, Integers

LBFGS_STEP_COUNT = 25  # per M-step, which need only increase Q


@dataclass(frozen=True)
class GeneralisedEngine:
    """The E-step and the M-step. A site's statistics are the posterior of its latents; each latent entry is a row."""

    enumeration: EnumeratedProgram
    has_priors: bool = False

    def build_problem(self, initial: Params) -> Problem:
        trace = self.enumeration.trace
        if any("scale factor" in record.arguments for record in trace.sites):
            raise InputError("a site is scaled, but not by one weight per row or sequence")
        self.enumeration.verify_log_joint()
        rows = sum(prod(shape[:-1]) for shape in self._posterior_shapes.values()) or prod(trace.sites[-1].shape)
        return Problem(
            structure="unknown",
            row_count=rows,
            latents={"state": self._max_state_count},
            factors=(),
            chain=None,
            base=None,
            parameters=build_parameters(trace.trial, trace.constraints),
            initial=initial,
            m_step=self.maximise_q,
            by_site=self.split_by_site,
            penalty=self.compute_log_prior if self.has_priors else None,
        )

    def get_engine(self, problem: Problem) -> GeneralisedEngine:
        if problem.weights is not None or problem.labels is not None:
            raise InputError("weights and labels need a program that can be lifted")
        return self

    @cached_property
    def _posterior_shapes(self) -> dict[str, tuple[int, ...]]:
        """By site: the shape (*entries, K) of the posterior of a latent, or of a `DiscreteHMM`'s hidden states."""
        sites, shapes = self.enumeration.enumerate_sites(self.enumeration.trace.trial), {}
        for record in self.enumeration.trace.sites:
            if record.kind == "latent":
                shapes[record.name] = (*record.shape, int(get_value_indices(sites[record.name]).max()) + 1)
            elif record.kind == "observed" and (chain_shape := get_chain_shape(sites[record.name])):
                shapes[record.name] = (*record.shape, *chain_shape)
        return shapes

    @property
    def _max_state_count(self) -> int:
        return max((shape[-1] for shape in self._posterior_shapes.values()), default=1)

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        sites = self.enumeration.enumerate_sites(to_tensors(params))
        extra_factors = {name: torch.zeros_like(site["density"], requires_grad=True) for name, site in sites.items()}
        total: Tensor = sum(term.sum() for _, term in contract_sites(sites, extra_factors, hard))
        gradients = torch.autograd.grad(total, list(extra_factors.values()))
        statistics = {name: Moments.from_counts(g.numpy()) for name, g in zip(extra_factors, gradients, strict=True)}
        return statistics, total.item()

    def compute_q(self, statistics: Statistics, values: Mapping[str, Tensor]) -> Tensor:
        posterior = {name: moments.weight for name, moments in statistics.items()}
        return compute_q(self.enumeration.enumerate_sites(values, self.has_priors), posterior)

    def compute_log_prior(self, params: Params) -> float:
        sites = self.enumeration.enumerate_sites(to_tensors(params), priors=True)
        return sum(float(sites[d.name]["density"].sum()) for d in self.enumeration.trace.sites if d.kind == "prior")

    def maximise_q(self, statistics: Statistics, params: Params, fixed: Collection[str] = ()) -> Params:
        constraints = self.enumeration.trace.constraints
        free = [name for name in params if name not in fixed]
        # A constraint with no `ParameterDomain` uses torch's transform.
        transforms = {
            name: torch.distributions.transform_to(constraints[name])
            for name in free
            if not get_constraint_name(constraints[name])
        }

        def to_constrained(point: Mapping[str, Tensor]) -> dict[str, Tensor]:
            return {name: transforms[name](x) if name in transforms else x for name, x in point.items()}

        def evaluate_objective(point: Sequence[Array]) -> tuple[float, list[Array]]:
            leaves = to_tensors(dict(zip(free, point, strict=True)), requires_grad=True)
            try:
                value = self.compute_q(statistics, to_tensors(params) | to_constrained(leaves))
            except InputError:  # the line search overshot, as to a matrix with no Cholesky factor
                return -np.inf, [np.zeros(np.shape(x)) for x in point]
            gradients = torch.autograd.grad(value, list(leaves.values()), materialize_grads=True)
            return value.item(), [gradient.numpy() for gradient in gradients]

        if not free:
            return params
        with isolate_global_state(0):
            start = [
                (transforms[name].inv(x) if name in transforms else x).numpy()
                for name, x in to_tensors({n: params[n] for n in free}).items()
            ]
        best = maximize_objective(
            evaluate_objective,
            start,
            [get_constraint_name(constraints[name]) or "real" for name in free],
            LBFGS_STEP_COUNT,
        )
        return {
            **params,
            **{name: x.numpy() for name, x in to_constrained(to_tensors(dict(zip(free, best, strict=True)))).items()},
        }

    def compute_scores(self, params: Params) -> Array:
        return np.array([self.run_e_step(params)[1]])

    def compute_posterior(self, params: Params, hard: bool = False) -> Array:
        if not self._posterior_shapes:
            raise InputError("the program has no discrete latent")
        sites, tables, extra_factors = dict(self.enumeration.enumerate_sites(to_tensors(params))), [], {}
        for name, (*entries, state_count) in self._posterior_shapes.items():
            tables.append(torch.zeros(prod(entries), self._max_state_count, dtype=torch.float64, requires_grad=True))
            site, rows = sites[name], torch.arange(prod(entries)).reshape(entries)
            if get_chain_shape(site):
                density = compute_probed_density(site, tables[-1][rows, :state_count], hard)
                sites[name] = site | {"density": expand_over_plates(density, site)}
            else:
                extra_factors[name] = tables[-1][rows, get_value_indices(site)]
        total: Tensor = sum(term.sum() for _, term in contract_sites(sites, extra_factors, hard))
        posterior = torch.cat(torch.autograd.grad(total, tables)).numpy()
        if not total.isfinite():
            raise InputError("the data have probability 0 under these parameters, so their states have no posterior")
        posterior[~posterior.any(1), 0] = 1  # a masked sequence is in state 0, like a masked latent
        return posterior

    def decode(self, params: Params) -> Integers:
        return self.compute_posterior(params, hard=True).argmax(1)

    def split_by_site(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Split the rows of `arrays["state"]` into one array per latent site, of that site's shape."""
        shapes = self._posterior_shapes
        parts = np.split(arrays["state"], np.cumsum([prod(shape[:-1]) for shape in shapes.values()])[:-1])
        return {
            name: part[:, : shape[-1]].reshape(shape) if part.ndim == 2 else part.reshape(shape[:-1])
            for (name, shape), part in zip(shapes.items(), parts, strict=True)
        }


def build_parameters(values: Mapping[str, Tensor], constraints: Mapping[str, Any]) -> dict[str, Parameter]:
    names: Any = {name: get_constraint_name(constraint) or "other" for name, constraint in constraints.items()}
    return {name: Parameter(tuple(value.shape), names[name]) for name, value in values.items()}
