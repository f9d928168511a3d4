"""`engine="pyro"`: the E-step by Pyro's enumeration of the program itself, and the oracle for the other engines."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latentia.inference.engines.enumeration import (
    EnumeratedProgram,
    EnumeratedSites,
    compute_q,
    contract_sites,
    make_probe,
    to_tensors,
)
from latentia.inference.engines.numpy_factors import accumulate_statistics
from latentia.inference.engines.site_layout import SiteLayout
from latentia.inference.plans.operations import RowIndex
from latentia.inference.problem import Params, Problem
from latentia.inference.statistics import Moments, Statistics
from latentia.lifting.execution import ProgramCall
from latentia.lifting.loop_rolling import LoopIndex
from latentia.lifting.tracing import ProgramTrace
from latentia.runtime.array_types import Array, Integers


def build_pyro_engine(call: ProgramCall, trace: ProgramTrace, layout: SiteLayout, problem: Problem) -> PyroEngine:
    probed = {
        names[-1]: frozenset((*names, *_list_transition_sites(layout, step, problem)))
        for step, names in layout.site_names.items()
    }
    enumeration = EnumeratedProgram(call, trace, probed)
    enumeration.verify_log_joint()
    return PyroEngine(problem, layout, enumeration)


def _list_transition_sites(layout: SiteLayout, step: LoopIndex, problem: Problem) -> list[str]:
    """Return the sites of `step` and of the previous step whose joint posterior the transition statistics need."""
    if problem.chain is None or not step[-1]:
        return []
    latent_count = None if problem.structure == "alignment" else 1
    return [*layout.site_names[(*step[:-1], step[-1] - 1)][:latent_count], *layout.site_names[step][:latent_count]]


@dataclass(frozen=True)
class EnumeratedPosterior:
    scores: Array  # of each row, or of each sequence
    states: Array  # N × K
    pairs: Array | None  # the previous state and this one: N × J × J in a chain, N × K × K in an alignment


@dataclass(frozen=True)
class PyroEngine:
    problem: Problem
    layout: SiteLayout
    enumeration: EnumeratedProgram

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        posterior, chain = self._enumerate_posterior(params, hard), self.problem.chain
        row_weights = self.problem.get_row_weights()
        weighted = row_weights[:, None] * posterior.states
        pairs = None if posterior.pairs is None else row_weights[:, None, None] * posterior.pairs
        statistics = dict(accumulate_statistics(self.problem, params, weighted, pairs))
        if chain is not None and pairs is not None and self.problem.structure == "chain":
            first_steps = weighted[np.cumsum(chain.lengths) - chain.lengths]
            statistics["start"] = Moments.from_counts(first_steps.sum(0).reshape(pairs.shape[1], -1).sum(1))
            statistics["transition"] = Moments.from_counts(pairs.sum(0))
        return statistics, self.problem.sum_weighted_scores(posterior.scores)

    def compute_scores(self, params: Params) -> Array:
        return self._enumerate_posterior(params).scores

    def compute_posterior(self, params: Params) -> Array:
        return self._enumerate_posterior(params).states

    def decode(self, params: Params) -> Integers:
        return self._enumerate_posterior(params, hard=True).states.argmax(1)

    def compute_q_gradient(self, old_params: Params, new_params: Params, weights: Array) -> dict[str, Array]:
        """Return ∂Q/∂θ at `new_params`, for the posterior at `old_params` and the unit `weights`, by autograd alone.

        An entry's weight in Q is the gradient of the log-likelihood with respect to its log-density.
        """
        sites = self.enumeration.enumerate_sites(to_tensors(old_params))
        leaves = to_tensors(new_params, requires_grad=True)
        extra_factors = {name: torch.zeros_like(site["density"], requires_grad=True) for name, site in sites.items()}
        total = (
            self._compute_unit_scores(sites, extra_factors, False)[self._units.positions] * torch.tensor(weights)
        ).sum()
        posterior = dict(zip(extra_factors, torch.autograd.grad(total, list(extra_factors.values())), strict=True))
        q = compute_q(self.enumeration.enumerate_sites(leaves), posterior)
        gradients = torch.autograd.grad(q, list(leaves.values()), materialize_grads=True)
        return {name: gradient.numpy() for name, gradient in zip(leaves, gradients, strict=True)}

    @property
    def _units(self) -> RowIndex:
        """The independent units: the rows of a mixture, or the sequences of a chain."""
        units = self.layout.rows.outer if self.problem.chain else self.layout.rows
        assert units is not None
        return units

    def _enumerate_posterior(self, params: Params, hard: bool = False) -> EnumeratedPosterior:
        layout, sizes = self.layout, tuple(self.problem.latents.values())
        sites, extra_factors = self.enumeration.enumerate_sites(to_tensors(params)), defaultdict[str, Any](float)
        initial_tables = np.zeros((*layout.grid, *sizes))
        if self.problem.labels is not None:
            labels = self.problem.labels[:, None]
            label_factors = np.where((labels < 0) | (labels == np.arange(sizes[0])), 0, -np.inf)
            initial_tables[layout.rows.positions] = label_factors.reshape(-1, sizes[0], *(1,) * (len(sizes) - 1))
        states, pairs = {}, {}
        for step, names in layout.site_names.items():
            states[step], factor = make_probe(sites, names, torch.tensor(initial_tables[layout.get_step_index(step)]))
            extra_factors[names[-1]] += factor
            if transition_sites := _list_transition_sites(layout, step, self.problem):
                pairs[step], factor = make_probe(sites, transition_sites)
                extra_factors[transition_sites[-1]] = extra_factors[transition_sites[-1]] + factor
        scores = self._compute_unit_scores(sites, extra_factors, hard)
        scores.sum().backward()

        def collect_gradients(tables: Mapping[LoopIndex, Tensor], shape: tuple[int, ...]) -> Array:
            grid = np.zeros((*layout.grid, *shape))
            for step, table in tables.items():
                grid[layout.get_step_index(step)] = table.grad.numpy().reshape(
                    *table.shape[: len(layout.row_dims)], *shape
                )
            return grid[layout.rows.positions]

        return EnumeratedPosterior(
            np.atleast_1d(scores.detach().numpy()[self._units.positions]),
            collect_gradients(states, (prod(sizes),)),
            collect_gradients(pairs, (sizes[0] if self.problem.structure == "chain" else prod(sizes),) * 2)
            if self.problem.chain
            else None,
        )

    def _compute_unit_scores(self, sites: EnumeratedSites, extra_factors: Mapping[str, Tensor], hard: bool) -> Tensor:
        """Return each unit's log-likelihood, on the padded grid. A site outside all units is added to the first."""
        latent = self.layout.latents[0]
        loop_count, plates = len(latent.loops) - bool(self.problem.chain), [name for name, _, _ in latent.record.plates]
        sites_by_unit: dict[LoopIndex, dict[str, Any]] = defaultdict(dict)
        for name, site in sites.items():
            sites_by_unit[(*self.layout.steps.get(name, ()), *(0,) * loop_count)[:loop_count]][name] = site
        scores = torch.zeros(self.layout.grid[: len(plates) + loop_count], dtype=torch.float64)
        for step, unit_sites in sites_by_unit.items():
            for names, term in contract_sites(unit_sites, extra_factors, hard):
                dims = list(names.values())
                kept = [dims.index(plate) for plate in plates if plate in dims]
                total = torch.einsum(term, list(range(term.dim())), kept)
                scores[(*(slice(None) if plate in dims else 0 for plate in plates), *step)] += total
        return scores
