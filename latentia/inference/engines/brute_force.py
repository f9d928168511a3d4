"""One EM step evaluated from a derivation's formulas, at 96 digits. It shares no arithmetic with any engine."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from math import prod
from typing import Any, NamedTuple

import gmpy2
import numpy as np
from sympy import S

from latentia.algebra.evaluation import Scope, Valuation, build_valuation, get_scope_key
from latentia.algebra.multiprecision import UndefinedValueError, to_float, use_high_precision
from latentia.algebra.terms import IndexRange, Sum, Term, Var, make_size
from latentia.derivations.em import DerivedAlgorithm
from latentia.derivations.likelihood import State, find_states, get_row_states, substitute_states
from latentia.derivations.program import Program, Quantity, widen_range
from latentia.inference.plans.operations import LINKS
from latentia.inference.problem import Params
from latentia.runtime.array_types import Array

MAX_PATH_COUNT = 5000  # of one sequence; above it, states are summed out by forward-backward
RowKey = tuple[int, ...]


@dataclass(frozen=True)
class EMStepResult:
    """The result of one EM step, in a form that independent implementations can be compared by."""

    scores: Array  # the log-likelihood of each point or sequence
    posterior: Array  # N × K
    params: Params  # after one step


class Marginalisation(NamedTuple):
    scores: dict[RowKey, float]  # the log-likelihood of each point or sequence, by its first row
    pairs: dict[RowKey, Any]  # the posterior of the previous row's latents and this row's


def run_brute_force_step(
    algorithm: DerivedAlgorithm, values: Mapping[str, Any], unit_count: int, old_params: Params, new_params: Params
) -> EMStepResult:
    """Run one EM step from `old_params` on the first `unit_count` values of the outermost index.

    An update that reads a parameter whose own update comes later, or is numerical, takes it from `new_params`.
    """
    program = algorithm.program
    outermost = program.rows[0]
    outer_range = outermost._replace(hi=outermost.lo + unit_count - 1)
    with use_high_precision():
        scores, pairs = marginalise_latents(
            program, build_tables(program, build_program_valuation(program, values, old_params), outer_range)
        )
        marginals = {
            site_term.marginal.name: _build_marginal(program, site_term.states, pairs)
            for site_term in algorithm.site_terms
            if site_term.states
        }
        statistics = [
            (
                s.var,
                s.definition.replace(
                    lambda t: isinstance(t, Sum) and t.index_range == outermost, lambda t: Sum(t.body, *outer_range)
                ),
            )
            for site_term in algorithm.site_terms
            for s in site_term.statistics
        ]
        valuation = build_program_valuation(program, values, new_params, marginals, statistics)
        updated = {
            u.parameter.name: _evaluate_update(valuation, u.parameter, u.solution, old_params)
            for u in algorithm.updates
            if u.solution
        }
        posterior = np.array([to_float(_to_transition_matrix(pair).sum(0)) for pair in pairs.values()])
    return EMStepResult(np.array([*scores.values()]), posterior, {**new_params, **updated})


def marginalise_latents(program: Program, tables: Mapping[RowKey, Any]) -> Marginalisation:
    """Sum the latents out of `tables`, the result of `build_tables`."""
    units = defaultdict(list)
    for row in tables:
        units[row[:-1] if program.lags else row].append(row)
    scores, pairs = {}, dict[RowKey, Any]()
    for rows in units.values():
        total, joints = _sum_paths([_to_transition_matrix(tables[row]) for row in rows])
        scores[rows[0]] = float(gmpy2.log(total))
        pairs |= {row: (joint / total).reshape(tables[row].shape) for row, joint in zip(rows, joints, strict=True)}
    return Marginalisation(scores, pairs)


def build_reader(quantity: Quantity, array: Any, offset: int = 0) -> Callable[..., Any]:
    """Return `array` plus `offset` as a function of the indices of `quantity`."""
    starts = [int(s.lo) for s in quantity.ranges]
    return lambda *at: array[tuple(i - lo for i, lo in zip(at, starts, strict=True))] + offset


def build_program_valuation(
    program: Program, values: Mapping[str, Any], params: Params, extra_readers: Any = (), definitions: Any = ()
) -> Valuation:
    """Return the valuation of the variables of `program`, from its data and sizes in `values` and from `params`."""
    arrays = {q: values[q.var.name] * 1 for q in program.data}
    arrays |= {q: LINKS[q.link][0](params[q.name]) for q in program.parameters}
    sizes = {make_size(name): n for name, n in values.items() if isinstance(n, int)}
    readers = {q.var.name: build_reader(q, array, q.numbered) for q, array in arrays.items()}
    return build_valuation(sizes, readers | dict(extra_readers), definitions)


def _get_table_axes(program: Program, cells: Sequence[State]) -> list[int]:
    """Return the axis of each of `cells` in a row's table, where the previous row's latents come first."""
    latent_vars = [latent.var for latent in program.latents]
    return [[*map(program.shift_back, latent_vars), *latent_vars].index(cell) for cell, _ in cells]


def build_tables(program: Program, valuation: Valuation, outer_range: IndexRange) -> dict[RowKey, Any]:
    """Return for each row the product of its factors, at every value of the previous row's latents and of its own."""
    row_states = get_row_states(program)
    lengths = [valuation.evaluate_term(widen_range(s, program).hi - s.lo + 1) for _, s in row_states]
    shape = [n if program.lags else 1 for n in lengths] + lengths

    def build_table(cells: Sequence[State], mask: Term, density: Term, scope: Scope) -> Any:
        axes = _get_table_axes(program, cells)
        values = np.zeros([n if axis in axes else 1 for axis, n in enumerate(shape)], object)
        for inner in valuation.iter_scopes([s for _, s in cells], scope):
            indices = {
                axis: inner[get_scope_key(s.index)] - int(s.lo) for axis, (_, s) in zip(axes, cells, strict=True)
            }
            array_index = tuple(indices.get(axis, 0) for axis in range(len(shape)))
            values[array_index] = valuation.evaluate_term(density, inner) if valuation.evaluate_term(mask, inner) else 1
        return values

    def iter_row_scopes(ranges: Sequence[IndexRange]) -> Iterator[tuple[RowKey, Scope]]:
        for scope in valuation.iter_scopes(
            [outer_range if s == program.rows[0] else s for s in ranges], valuation.sizes
        ):
            yield tuple(scope.get(get_scope_key(s.index), int(s.lo)) for s in program.rows), scope

    tables = {
        row: np.broadcast_to(build_table(row_states, S.One, S.One, scope), shape)
        for row, scope in iter_row_scopes(program.rows)
    }
    for site in program.sites:
        cells = find_states(program, site.factor)
        mask, density = substitute_states(site.mask, cells), substitute_states(site.density, cells)
        for row, scope in iter_row_scopes(site.ranges):
            tables[row] = tables[row] * build_table(cells, mask, density, scope)
    return tables


def _to_transition_matrix(table: Any) -> Any:
    return table.reshape(prod(table.shape[: table.ndim // 2]), -1)


def _sum_paths(steps: Sequence[Any]) -> tuple[Any, list[Any]]:
    """Return the sum over all paths of the product of `steps` (T matrices), and each step's pairwise partial sums."""
    steps = [steps[0] * (np.arange(len(steps[0])) == 0)[:, None], *steps[1:]]  # the first has no previous state
    T = len(steps)
    if steps[0].shape[1] ** T <= MAX_PATH_COUNT and T < 30:
        paths = reduce(lambda prefix, step: prefix[..., None] * step, steps)
        return paths.sum(), [paths.sum(tuple({*range(T + 1)} - {t, t + 1})) for t in range(T)]
    forward, backward = [np.ones(len(steps[0]), object)], [np.ones(steps[0].shape[1], object)]
    for t in range(T):
        forward.append(forward[-1].dot(steps[t]))
        backward.append(steps[-1 - t].dot(backward[-1]))
    return forward[-1].sum(), [forward[t][:, None] * steps[t] * backward[T - 1 - t] for t in range(T)]


def _build_marginal(program: Program, cells: Sequence[State], pairs: Mapping[RowKey, Any]) -> Any:
    axes, depth = _get_table_axes(program, cells), len(program.rows)

    @cache
    def get_probability(*indices: int) -> Any:
        state_by_axis = {axis: k - int(s.lo) for axis, k, (_, s) in zip(axes, indices[depth:], cells, strict=True)}
        pair = pairs[indices[:depth]]
        return np.sum(pair[tuple(state_by_axis.get(axis, slice(None)) for axis in range(pair.ndim))])

    return get_probability


def _evaluate_update(valuation: Valuation, parameter: Quantity, formula: Term, old_params: Params) -> Array:
    """Evaluate `formula` for `parameter`, and store the result in `valuation`. Undefined entries are unchanged."""
    var: Var = parameter.var
    new_value, cells = np.array(LINKS[parameter.link][0](old_params[parameter.name])), {}
    for scope in valuation.iter_scopes(parameter.ranges, valuation.sizes):
        indices = tuple(scope[get_scope_key(s.index)] for s in parameter.ranges)
        array_index = tuple(i - int(s.lo) for i, s in zip(indices, parameter.ranges, strict=True))
        try:
            cells[var.name, indices] = value = valuation.evaluate_term(formula, scope)
        except UndefinedValueError:
            continue
        new_value[array_index] = np.reshape(to_float(value), new_value[array_index].shape)
    valuation.cells |= cells
    return LINKS[parameter.link][1](new_value)
