"""The expectation of a term under a named distribution."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from random import Random

import numpy as np
from gmpy2 import mpfr
from sympy import Basic, S, exp

from latentia.algebra.document_terms import GaussianExpectation, RowStack, is_smooth_in
from latentia.algebra.evaluation import (
    Cell,
    Evaluator,
    Scope,
    Valuation,
    compile_cell_lookup,
    compile_node,
    compile_term,
    estimate_cost,
    to_integer,
)
from latentia.algebra.multiprecision import (
    NumericalMethodError,
    UndefinedValueError,
    Value,
    add_values,
    is_matrix,
    list_entries,
)
from latentia.algebra.quadrature import (
    CHECK_POINT_COUNT,
    fit_linear_model,
    integrate_numerically,
    list_probe_points,
    sum_series,
)
from latentia.algebra.terms import Shape, Term, UnaryNode, get_shape, make_transpose
from latentia.distributions.density import Density
from latentia.distributions.family import Support

_SUPPORT_BOUNDS = {"real": (-math.inf, math.inf), "unit": (0, 1), "binary": (0, 1)}  # any other is (0, ∞)


class FamilyExpectation(UnaryNode):
    """`FamilyExpectation(body, var, density)`: the mean of `body` when `var` has the `Density` `density`.

    `var` is a `Var`, or a `RowStack` of scalar ones, and is the value at which `density` is taken. Expectations nest.
    A `body` that is linear in `var`, its square and the family's sufficient statistics is averaged exactly, from the
    family's moments. Any other is summed or integrated, if `var` is a scalar.
    """

    @property
    def shape(self) -> Shape:
        return get_shape(self.body)

    def _latex(self, printer: Basic) -> str:
        return rf"\mathbb{{E}}_{{{printer._print(self.args[2])}}}\left[{printer._print(self.body)}\right]"


def make_expectation(body: Term, density: Density) -> Term:
    """Return the mean of `body` over the variable at which `density` is taken."""
    if density.family.is_gaussian:
        return GaussianExpectation(body, *density.args[1:])
    return FamilyExpectation(body, density.args[1], density)


def _list_moments(density: Density, max_order: float) -> dict[Term, Term]:
    """Return each statistic with its mean, for the moments of order below `max_order`."""
    family, (x, *parameters) = density.family, density.args[1:]
    moments = {S.One: S.One, **family.statistic_means(x, *parameters)}
    if family.mean and max_order > 1:
        mean = moments[x] = family.mean(*parameters)
        if family.variance and max_order > 2:
            moments[x * make_transpose(x)] = family.variance(*parameters) + mean * make_transpose(mean)
    return moments


def _list_support_points(support: Support, lo: Value, hi: Value, shape: Sequence[int], count: int) -> list[Value]:
    """Return `count` points in general position within a support."""
    if not shape:
        return list(range(0, 3 * count, 3)) if support == "count" else list_probe_points(lo, hi, count)
    random = Random(0)
    points = [np.reshape([mpfr(random.random()) for _ in range(math.prod(shape))], shape) for _ in range(count)]
    if support == "definite":
        return [point.dot(point.T) for point in points]
    return [point / point.sum() for point in points] if support == "simplex" else points


def _list_cells(var: Term, valuation: Valuation, scope: Scope) -> list[Cell]:
    if isinstance(var, RowStack):
        locate_cell = compile_cell_lookup(var.body)
        return [locate_cell(valuation, row_scope) for row_scope in valuation.iter_scopes([var.index_range], scope)]
    return [compile_cell_lookup(var)(valuation, scope)]


@compile_node.register
def _compile_family_expectation(term: FamilyExpectation) -> Evaluator:
    body, var, density = term.args
    family, cost = density.family, estimate_cost(body)
    name = (var.body if isinstance(var, RowStack) else var).name
    weighted_body = exp(density.build_log_density(), evaluate=False), body
    moments_by_order = [_list_moments(density, max_order) for max_order in (1, 2, 3)]
    bounds = family.bounds(*density.parameters) if family.bounds else None
    moment_limit = family.moment_limit(*density.parameters) if family.moment_limit else S(3)

    def evaluate_expectation(valuation: Valuation, scope: Scope) -> Value:
        def evaluate_part(part: Term) -> Value:
            return compile_term(part)(valuation, scope)

        def evaluate_at(x: Value, parts: Sequence[Term]) -> list[Value]:
            valuation.budget.add_cost(cost)
            valuation.cells.update(zip(cells, list_entries(x) if isinstance(var, RowStack) else [x], strict=True))
            return [*map(evaluate_part, parts)]

        def evaluate_weighted(x: Value) -> Value:
            weight, value = evaluate_at(x, weighted_body)
            return value * weight

        cells, shape = _list_cells(var, valuation, scope), [*map(evaluate_part, get_shape(var))]
        lo, hi = map(evaluate_part, bounds) if bounds else _SUPPORT_BOUNDS.get(family.support, (0, math.inf))
        limit = evaluate_part(moment_limit)
        moments = moments_by_order[(limit > 1) + (limit > 2)]
        means = [x for mean in moments.values() for x in list_entries(evaluate_part(mean))]
        if not lo <= hi or any(x != x for x in means):
            raise UndefinedValueError(f"the parameters of a {family.name} distribution are outside their domain")
        with valuation.bind_cells(cells):
            if family.is_discrete and hi < math.inf and not shape:
                return reduce(add_values, map(evaluate_weighted, valuation.make_loop_range(lo, hi, 1)))
            if is_smooth := is_smooth_in(body, name, valuation):
                points = _list_support_points(family.support, lo, hi, shape, len(means) + CHECK_POINT_COUNT)
                if (value := _combine_moments(lambda x: evaluate_at(x, [*moments, body]), points, means)) is not None:
                    return value
            if shape:
                raise NumericalMethodError(f"a {family.name} expectation is computed for its known moments only")
            if family.is_discrete:
                return sum_series(evaluate_weighted, to_integer(lo), is_smooth)
            return integrate_numerically(evaluate_weighted, lo, hi)

    return evaluate_expectation


def _combine_moments(evaluate_at: Callable[[Value], list[Value]], points: list[Value], means: list[Value]) -> Value:
    """Return the mean of a body that is linear in some statistics with the flattened `means`, or else None.

    `evaluate_at` maps a point to the values of the statistics, followed by that of the body.
    """
    rows = [*map(evaluate_at, points)]
    design = [[x for statistic in row[:-1] for x in list_entries(statistic)] for row in rows]
    coefficients = fit_linear_model(design, [list_entries(row[-1]) for row in rows])
    if coefficients is None:
        return None
    result = np.array(means, dtype=object).dot(coefficients)
    return result.reshape(rows[0][-1].shape) if is_matrix(rows[0][-1]) else result.item()
