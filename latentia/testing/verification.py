"""Compare one EM step by three routes: the derived formulas, Pyro's enumeration, and the engine that `fit` runs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from latentia.alignment.dense_step import run_dense_step
from latentia.compiler.compilation import CompiledProgram, derive_and_compile
from latentia.compiler.driver import bind_model
from latentia.compiler.model_loading import fill_example_arguments
from latentia.compiler.model_registry import Model, find_built_in
from latentia.compiler.program_calls import build_call
from latentia.errors import InputError
from latentia.fitting.engine_selection import choose_engine
from latentia.inference.constraints import DOMAINS
from latentia.inference.engines.brute_force import EMStepResult, run_brute_force_step
from latentia.inference.engines.pyro_engine import PyroEngine
from latentia.inference.problem import Engine, Params, Problem
from latentia.runtime.array_types import Array

TOLERANCE = 1e-9
MAX_ROW_COUNT = 300  # rows to compare, if the data can be truncated
MAX_WORK = 3_000_000  # rows × entries of the parameters


class RouteDifferences(NamedTuple):
    """The largest differences between two routes: relative for values above 1 in magnitude, and otherwise absolute."""

    log_likelihood: float
    posterior: float
    step: float


@dataclass(frozen=True, repr=False)
class VerificationReport:
    model: str
    rows: int
    engine: str
    gaps: Mapping[tuple[str, str], RouteDifferences]

    @property
    def ok(self) -> bool:
        return all(value <= TOLERANCE for differences in self.gaps.values() for value in differences)

    def __repr__(self) -> str:
        table = [f"{'routes':<32}{'log-likelihood':>16}{'posteriors':>13}{'one EM step':>14}"]
        for (a, b), (log_likelihood, posterior, step) in self.gaps.items():
            note = "  (Q's gradient)" * (a == "Pyro" or b == "Pyro")
            table.append(f"{f'{a} vs {b}':<32}{log_likelihood:>16.1e}{posterior:>13.1e}{step:>14.1e}{note}")
        verdict = f"{'All routes agree to' if self.ok else 'DISAGREEMENT: a difference exceeds'} {TOLERANCE:g}."
        heading = f"Largest differences for {self.model}, on {self.rows} rows. fit runs {self.engine}."
        return "\n".join([heading, "", *table, "", verdict])


def verify_routes(model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> VerificationReport:
    """Take one EM step by each route from the same parameters, and report the pairwise differences."""
    name, model, kwargs = fill_example_arguments(model, args, kwargs)
    compiled, outcome = derive_and_compile(build_call(model, args, kwargs))
    if outcome.program.has_missing_values:
        raise InputError("verify needs complete data, but the observations contain NaN")
    bound, old = bind_model(model, args, kwargs), _get_trial_params(compiled)
    if bound.unliftable_reason:
        raise InputError(f"fit would not run this program's formulas, because {bound.unliftable_reason}")
    outer_count, kept = _select_units(compiled)
    weights = kept * (1.0 if bound.problem.weights is None else bound.problem.weights)
    problem = replace(bound.problem, weights=weights)
    row_count = int(kept @ problem.chain.lengths if problem.chain else kept.sum())

    def run_step(engine: Engine) -> EMStepResult:
        new = problem.m_step(engine.run_e_step(old)[0], old, ())
        return EMStepResult(engine.compute_scores(old)[kept], engine.compute_posterior(old)[:row_count], new)

    choice = choose_engine(bound, "auto")
    pyro = compiled.build_reference_engine(replace(compiled.problem, weights=weights))
    fit_result, pyro_result = run_step(choice.build(problem)), run_step(pyro)
    exact = run_brute_force_step(
        outcome, {**compiled.lifted.sizes, **compiled.lifted.data}, outer_count, old, fit_result.params
    )

    def compare_with_pyro(result: EMStepResult) -> RouteDifferences:
        gradient = _compute_max_gradient(pyro, old, result.params) / row_count
        return _compare_routes(result, pyro_result)._replace(step=gradient)

    gaps = {
        ("formulas", "Pyro"): compare_with_pyro(exact),
        ("formulas", "fit"): _compare_routes(exact, fit_result),
        ("Pyro", "fit"): compare_with_pyro(fit_result),
        ("formulas", 'fit(engine="pyro")'): _compare_routes(exact, pyro_result),
    }
    if (built_in := find_built_in(model)) and built_in.table_layout == "sentence_pairs" and not args and kept.all():
        gaps["formulas", "align"] = _compare_routes(*_build_alignment_routes(exact, compiled, name, kwargs, old))
    return VerificationReport(name, row_count, choice.description.replace(": ", ", ", 1), gaps)


def _get_trial_params(compiled: CompiledProgram) -> Params:
    """Return the recording's random parameters, with the structural zeros of the program's initial simplexes."""
    params = {name: value.numpy() for name, value in compiled.trace.trial.items()}
    for name, start in (compiled.problem.initial or {}).items():
        if compiled.problem.parameters[name].domain.is_normalized:
            params[name] = (kept := params[name] * (start > 0)) / kept.sum(-1, keepdims=True)
    return params


def _select_units(compiled: CompiledProgram) -> tuple[int, Any]:
    """Return how many values of the outermost index to compare, and a mask of the rows or sequences that have them."""
    rows, problem = compiled.layout.rows, compiled.problem
    entry_count = sum(np.prod(parameter.shape) for parameter in problem.parameters.values())
    is_single_sequence = problem.chain is not None and len(rows.grid) == 1  # cannot be truncated
    row_limit = max(1, min(MAX_ROW_COUNT, MAX_WORK // entry_count))
    outer_count = rows.grid[0] if is_single_sequence else 1 + int(rows.positions[0][:row_limit][-1])
    if (work := (rows.positions[0] < outer_count).sum() * entry_count) > MAX_WORK:
        raise InputError(f"verify allows rows × parameters up to {MAX_WORK:,}, not {work:,}; pass less data")
    units = rows.outer if problem.chain else rows
    assert units is not None
    return outer_count, np.ones(1, bool) if is_single_sequence else units.positions[0] < outer_count


def _compare_routes(a: EMStepResult, b: EMStepResult) -> RouteDifferences:
    steps = [_compute_max_difference(a.params[name], b.params[name]) for name in b.params]
    return RouteDifferences(
        _compute_max_difference(a.scores, b.scores),
        _compute_max_difference(a.posterior, b.posterior),
        float(np.max(steps, initial=0)),
    )


def _compute_max_difference(a: Array, b: Array) -> float:
    with np.errstate(invalid="ignore"):
        return float(np.where(a == b, 0, abs(a - b) / np.maximum(1, abs(a))).max())


def _compute_max_gradient(pyro: PyroEngine, old: Params, new: Params) -> float:
    """Return the largest entry of the gradient of Q(`new` | `old`), in unconstrained coordinates."""
    assert pyro.problem.weights is not None
    norms = []
    for name, gradient in pyro.compute_q_gradient(old, new, pyro.problem.weights).items():
        point, constraint = np.asarray(new[name]), pyro.problem.parameters[name].constraint
        free_gradient = DOMAINS[constraint].compute_vjp(point, np.zeros_like(point), point, gradient)
        scale = np.maximum(1, abs(point) * DOMAINS[constraint].has_units)
        norms.append(np.where(np.isneginf(point), 0, abs(free_gradient) / scale).max())
    return float(np.max(norms))


def _build_alignment_routes(
    exact: EMStepResult, compiled: CompiledProgram, model: str, kwargs: Mapping[str, Any], old: Params
) -> tuple[EMStepResult, EMStepResult]:
    """Return `exact` and the sparse aligner's step, both with one score per sentence pair and NULL at position 0."""
    aligned = EMStepResult(*run_dense_step(model, kwargs, old))
    problem: Problem = compiled.problem
    scores, posterior, L = exact.scores, exact.posterior, aligned.posterior.shape[1]
    if problem.chain is None:
        scores = np.bincount(compiled.layout.rows.positions[0], scores) - np.log(kwargs.get("p_source", 1.0))
    else:
        posterior = np.column_stack([posterior[:, L:].sum(1), posterior[:, 1:L]])
    return EMStepResult(scores, posterior, exact.params), aligned
