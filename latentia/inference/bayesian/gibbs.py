"""Gibbs sampling: draw all the latents given the parameters, then the parameters given that draw's statistics."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latentia.errors import InputError
from latentia.inference.bayesian.conjugate import draw_parameters
from latentia.inference.bayesian.label_switching import LabelSymmetry
from latentia.inference.bayesian.mcmc import PosteriorDraw
from latentia.inference.plans.m_step import MStep
from latentia.inference.problem import Factor, Params, Problem
from latentia.runtime.array_types import Array, Integers

MAX_ROW_COUNT = 20_000_000  # after each row is repeated by its weight


class GibbsState(NamedTuple):
    draw: PosteriorDraw
    rng: np.random.Generator


class GibbsSampler:
    """An `Algorithm` whose chains begin at `start`. `problem.m_step` holds the parameters' full conditionals."""

    def __init__(
        self, problem: Problem, build_engine: Callable[[Problem], Any], start: Params, symmetry: LabelSymmetry | None
    ) -> None:
        self.problem, self.build_engine, self.start, self.symmetry = (
            _expand_weights(problem),
            build_engine,
            start,
            symmetry,
        )
        self.engine = build_engine(self.problem)
        factors = self.problem.factors
        self._missing = {
            factor.name: indices for factor in factors if len((indices := _find_partly_missing(factor))[0])
        }
        if self._missing and problem.structure == "alignment":
            raise InputError("Gibbs sampling cannot impute partly missing vectors in this model. Use vb or nuts.")
        # Workspaces, whose incomplete vectors each step overwrites.
        self._imputed = {
            factor.name: np.array(factor.features, float) for factor in factors if factor.name in self._missing
        }

    def init(self, rng: np.random.Generator) -> GibbsState:
        return GibbsState(PosteriorDraw(self.start, np.nan), rng)

    def step(self, state: GibbsState) -> GibbsState:
        params, rng, conditionals = state.draw.params, state.rng, self.problem.m_step
        assert isinstance(conditionals, MStep)
        params = self.symmetry.sample_swap(params, rng) if self.symmetry else params
        latents = self.engine.sample_states(params, rng)
        engine = self.build_engine(self._sample_missing(latents, params, rng)) if self._missing else self.engine
        with np.errstate(all="ignore"):
            values = conditionals.build_scope(engine.compute_statistics(params, latents), params)
            params = {**params, **draw_parameters(conditionals, values, rng)}
            log_joint = float(conditionals.plan.objective(values))
        return GibbsState(PosteriorDraw(params, log_joint), rng)

    def _sample_missing(self, latents: Integers, params: Params, rng: np.random.Generator) -> Problem:
        """Return the problem with one draw of its missing entries, over which an E-step would average."""
        factors = []
        for factor in self.problem.factors:
            if indices := self._missing.get(factor.name):
                self._imputed[factor.name][indices] = _draw_missing_entries(factor, indices, latents, params, rng)
            factors.append(replace(factor, features=self._imputed.get(factor.name, factor.features)))
        return replace(self.problem, factors=tuple(factors))


def _expand_weights(problem: Problem) -> Problem:
    """Repeat each row or sequence by its weight, since every copy draws its own states."""
    if problem.weights is None:
        return problem
    repeats, chain = problem.weights.astype(np.intp), problem.chain
    if len(fractional := problem.weights[repeats != problem.weights]):
        raise InputError(
            f"Gibbs sampling takes weights as repeat counts, so they must be integers, not {fractional[0]:g}. "
            "Use vb or nuts."
        )
    lengths = np.ones_like(repeats) if chain is None else chain.lengths
    if (row_count := problem.weights @ lengths) > MAX_ROW_COUNT:
        raise InputError(
            f"the weights expand to {row_count:.3g} rows, and Gibbs sampling takes at most {MAX_ROW_COUNT:.0g}. "
            "Use vb or nuts."
        )
    offsets, lengths = np.repeat(np.cumsum(lengths) - lengths, repeats), np.repeat(lengths, repeats)
    rows = np.arange(lengths.sum()) + np.repeat(offsets - (np.cumsum(lengths) - lengths), lengths)
    return problem.select_rows(rows, lengths, None)


def _find_partly_missing(factor: Factor) -> tuple[Integers, ...]:
    """Return the row and column indices of the normal vectors that have both NaN and numbers."""
    if factor.features is None or factor.features.shape[-1] < 2 or not np.isnan(factor.features.min()):
        return np.nonzero(np.zeros((0, 0)))
    is_missing = np.isnan(factor.features)
    return np.nonzero(is_missing.any(-1) & ~is_missing.all(-1))


def _draw_missing_entries(
    factor: Factor, indices: tuple[Integers, ...], latents: Integers, params: Params, rng: np.random.Generator
) -> Array:
    """Return the n × F vectors at `indices`, with each NaN drawn given the observed entries and the row's state."""
    assert factor.features is not None
    (rows, columns), x = indices, factor.features[indices].astype(float)
    is_missing = np.isnan(x)
    origin = np.nan_to_num(np.fmax.reduce(x))  # any centre near the data preserves precision
    _, gradient, hessian = factor.expand(params, origin)
    assert hessian is not None
    cell = latents[rows], columns, 0 if factor.codes is None else factor.codes[rows, columns]
    observed = np.where(is_missing, 0, x - origin)
    linear_term = (gradient[cell] + (hessian[cell] @ observed[..., None])[..., 0]) * is_missing
    precision = np.where(is_missing[:, :, None] & is_missing[:, None, :], -hessian[cell], np.eye(x.shape[1]))
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((*x.shape, 1))  # of covariance P, so P⁻¹ noise has P⁻¹
    return np.where(is_missing, origin + np.linalg.solve(precision, linear_term[..., None] + noise)[..., 0], x)
