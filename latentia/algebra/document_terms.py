"""Term nodes that only documents need, each with its evaluator and its LaTeX."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache, reduce
from itertools import pairwise
from operator import mul
from typing import Any

import numpy as np
import sympy
from gmpy2 import mpfr
from sympy import Basic, Mul, S, Symbol, Tuple

from latentia.algebra.evaluation import (
    Cell,
    Evaluator,
    Scope,
    Valuation,
    compile_cell_lookup,
    compile_node,
    compile_term,
    estimate_cost,
    get_scope_key,
    to_integer,
)
from latentia.algebra.multiprecision import (
    IndexOutOfRangeError,
    NumericalMethodError,
    ShapeMismatchError,
    UndefinedValueError,
    Value,
    add_values,
    is_matrix,
    list_entries,
    make_identity,
    to_scalar,
)
from latentia.algebra.quadrature import (
    Integrand,
    compute_gaussian_mean,
    integrate_beta_kernel,
    integrate_gamma_kernel,
    integrate_gaussian_kernel,
    integrate_numerically,
    sum_series,
)
from latentia.algebra.substitution import collect_variable_names, make_fresh_index, substitute_symbols
from latentia.algebra.terms import (
    Abbreviation,
    AtMost,
    Binder,
    Delta,
    Maximum,
    Minimum,
    Shape,
    Term,
    TermNode,
    UnaryNode,
    get_shape,
    make_index,
    make_range,
)


def _print_rows(rows: tuple[Tuple, ...], printer: Basic) -> str:
    text = r" \\ ".join(" & ".join(map(printer._print, row)) for row in rows)
    return rf"\begin{{pmatrix}} {text} \end{{pmatrix}}"


class MatrixLiteral(TermNode):
    """`MatrixLiteral(Tuple(*row), ...)`, whose entries are scalars."""

    @property
    def shape(self) -> Shape:
        return S(len(self.args)), S(len(self.args[0]))

    def _latex(self, printer: Basic) -> str:
        return _print_rows(self.args, printer)


@compile_node.register
def _compile_matrix(term: MatrixLiteral) -> Evaluator:
    rows = [[*map(compile_term, row)] for row in term.args]
    return lambda valuation, scope: np.array(
        [[to_scalar(entry(valuation, scope)) for entry in row] for row in rows], dtype=object
    )


class BlockMatrix(TermNode):
    """`BlockMatrix(Tuple(*row), ...)`. A scalar block c is c I, or zeros, in the size that its row and column give."""

    @property
    def heights(self) -> list[Term]:
        return [next((shape[0] for block in row if (shape := get_shape(block))), S.One) for row in self.args]

    @property
    def widths(self) -> list[Term]:
        columns = zip(*self.args, strict=True)
        return [next((shape[1] for block in column if (shape := get_shape(block))), S.One) for column in columns]

    @property
    def shape(self) -> Shape:
        return sum(self.heights), sum(self.widths)

    def _latex(self, printer: Basic) -> str:
        return _print_rows(self.args, printer)


def _to_block(value: Value, height: int, width: int) -> Value:
    if not is_matrix(value) and (value == 0 or height == width):
        return make_identity(max(height, width))[:height, :width] * value
    if np.shape(value) != (height, width):
        raise ShapeMismatchError("the blocks of a matrix have incompatible shapes")
    return value


@compile_node.register
def _compile_block_matrix(term: BlockMatrix) -> Evaluator:
    rows = [[*map(compile_term, row)] for row in term.args]
    heights, widths = [*map(compile_term, term.heights)], [*map(compile_term, term.widths)]

    def evaluate_blocks(valuation: Valuation, scope: Scope) -> Value:
        return np.block(
            [
                [
                    _to_block(block(valuation, scope), height(valuation, scope), width(valuation, scope))
                    for block, width in zip(row, widths, strict=True)
                ]
                for row, height in zip(rows, heights, strict=True)
            ]
        )

    return evaluate_blocks


class ElementwiseProduct(TermNode):
    """`ElementwiseProduct(a, b)`: the Hadamard product of two matrices of one shape."""

    @property
    def shape(self) -> Shape:
        return get_shape(self.args[0]) or get_shape(self.args[1])

    def _latex(self, printer: Basic) -> str:
        left, right = map(printer._print, self.args)
        return rf"\left({left}\right) \odot \left({right}\right)"


@compile_node.register
def _compile_elementwise_product(term: ElementwiseProduct) -> Evaluator:
    left, right = map(compile_term, term.args)

    def multiply_entries(valuation: Valuation, scope: Scope) -> Value:
        a, b = left(valuation, scope), right(valuation, scope)
        if is_matrix(a) and is_matrix(b) and a.shape != b.shape:
            raise ShapeMismatchError("the factors of an elementwise product have different shapes")
        return a * b

    return multiply_entries


class MatrixEntry(UnaryNode):
    """`MatrixEntry(matrix, row, column)`, counted from 1."""

    def _latex(self, printer: Basic) -> str:
        return rf"\left[{printer._print(self.body)}\right]_{{{', '.join(map(printer._print, self.args[1:]))}}}"


@compile_node.register
def _compile_entry(term: MatrixEntry) -> Evaluator:
    body, *indices = map(compile_term, term.args)

    def select_entry(valuation: Valuation, scope: Scope) -> Value:
        matrix, (row, column) = body(valuation, scope), (to_integer(index(valuation, scope)) for index in indices)
        if not is_matrix(matrix) or not (1 <= row <= matrix.shape[0] and 1 <= column <= matrix.shape[1]):
            raise UndefinedValueError(f"entry ({row}, {column}) is outside its matrix")
        return matrix[row - 1, column - 1]

    return select_entry


class RowStack(Binder):
    """The matrix whose rows are the body's values, which are scalars or row vectors."""

    @property
    def shape(self) -> Shape:
        return self.index_range.hi - self.index_range.lo + 1, (get_shape(self.body) or (S.One,))[-1]

    def _latex(self, printer: Basic) -> str:
        body, index, lo, hi = map(printer._print, self.args)
        return rf"\left({body}\right)_{{{index}={lo}}}^{{{hi}}}"


@compile_node.register
def _compile_stack(term: RowStack) -> Evaluator:
    body, cost = compile_term(term.body), estimate_cost(term.body)

    def stack_rows(valuation: Valuation, scope: Scope) -> Value:
        valuation.budget.add_cost(cost)
        row_scopes = valuation.iter_scopes([term.index_range], scope)
        return np.array([list_entries(body(valuation, row_scope)) for row_scope in row_scopes], dtype=object)

    return stack_rows


def get_vector_entry(vector: Term, index: Term) -> Term:
    """Return an entry of the column `vector`. `index` counts from 1, or over a `RowStack`'s own range."""
    if isinstance(vector, RowStack):
        return substitute_symbols(vector.body, {vector.index_range.index: index})
    return MatrixEntry(vector, index, 1)


def split_vectors(*vectors: Term) -> tuple[Any, ...]:
    """Return the `IndexRange` of the first of the columns `vectors`, then the entry of each at its index."""
    first = vectors[0]
    index, lo, hi = first.index_range if isinstance(first, RowStack) else (make_index("k"), 1, get_shape(first)[0])
    index = make_fresh_index(index, Tuple(*vectors).free_symbols)
    starts = (vector.index_range.lo if isinstance(vector, RowStack) else 1 for vector in vectors)
    entries = (get_vector_entry(vector, index - lo + start) for vector, start in zip(vectors, starts, strict=True))
    return make_range(index, lo, hi), *entries


def map_entries(function: Callable[[Term], Term], vector: Term) -> Term:
    """Return the column whose entries are `function` of those of `vector`."""
    index_range, entry = split_vectors(vector)
    return RowStack(function(entry), *index_range)


class DiagonalMatrix(UnaryNode):
    """The diagonal matrix of a vector, or of a square matrix's diagonal."""

    @property
    def shape(self) -> Shape:
        order = next((n for n in get_shape(self.body) if n != 1), S.One)
        return order, order

    def _latex(self, printer: Basic) -> str:
        return rf"\operatorname{{diag}}\left({printer._print(self.body)}\right)"


@compile_node.register
def _compile_diagonal(term: DiagonalMatrix) -> Evaluator:
    body = compile_term(term.body)

    def build_diagonal(valuation: Valuation, scope: Scope) -> Value:
        value = body(valuation, scope)
        return np.diag(value.ravel() if 1 in value.shape else value.diagonal())

    return build_diagonal


class Extremum(TermNode):
    """`Extremum(sign, *scalars)`: the maximum for sign 1, the minimum for −1. SymPy's `Max` would compare them."""

    def _latex(self, printer: Basic) -> str:
        return rf"\{'max' if self.args[0] > 0 else 'min'}({', '.join(map(printer._print, self.args[1:]))})"


@compile_node.register
def _compile_extremum(term: Extremum) -> Evaluator:
    select, operands = max if term.args[0] > 0 else min, [*map(compile_term, term.args[1:])]
    return lambda valuation, scope: select(to_scalar(operand(valuation, scope)) for operand in operands)


class CaseDistinction(TermNode):
    """`CaseDistinction(Tuple(condition, value), ...)`: the first value whose condition is not 0."""

    @property
    def shape(self) -> Shape:
        return next((shape for _, value in self.args if (shape := get_shape(value))), ())

    def _latex(self, printer: Basic) -> str:
        rows = r" \\ ".join(f"{printer._print(value)} & {printer._print(condition)}" for condition, value in self.args)
        return rf"\begin{{cases}} {rows} \end{{cases}}"


def make_cases(*branches: tuple[Term, Term]) -> Term:
    """Return the `CaseDistinction` of the `(condition, value)` pairs, with constant conditions resolved."""
    reachable = [branch for branch in branches if branch[0] != 0]
    if reachable and reachable[0][0] == 1:
        return reachable[0][1]
    return CaseDistinction(*(Tuple(*branch) for branch in reachable))


@compile_node.register
def _compile_cases(term: CaseDistinction) -> Evaluator:
    branches = [(compile_term(condition), compile_term(value)) for condition, value in term.args]

    def select_branch(valuation: Valuation, scope: Scope) -> Value:
        for condition, value in branches:
            if condition(valuation, scope):
                return value(valuation, scope)
        raise UndefinedValueError("no case of a definition applies")

    return select_branch


class UninterpretedFunction(TermNode):
    """`UninterpretedFunction(seed, *arguments)`: an arbitrary smooth positive function, which `seed` selects."""

    def _latex(self, printer: Basic) -> str:
        return f"{printer._print(self.args[0])}({', '.join(map(printer._print, self.args[1:]))})"


@compile_node.register
def _compile_uninterpreted_function(term: UninterpretedFunction) -> Evaluator:
    seed, *arguments = map(compile_term, term.args)

    def evaluate_function(valuation: Valuation, scope: Scope) -> Value:
        c = seed(valuation, scope)
        inputs = [x for argument in arguments for x in list_entries(argument(valuation, scope))]
        phase = 7 * c + sum(x * math.sin(c * (11 + 5 * n)) for n, x in enumerate(inputs))
        return valuation.apply_function(sympy.exp, valuation.apply_function(sympy.sin, phase))

    return evaluate_function


class ChainMarginal(TermNode):
    """`ChainMarginal(Tuple(i, j, t), start, step, Tuple(lo, hi, first, last), Tuple(evidence, ...))`.

    The probability of the evidence under a Markov chain on the states `lo` to `hi`, at the times `first` to `last`.
    `start` is a term in the state `j`, and `step` one in `i`, `j` and the time `t`. Each item of evidence is
    `Tuple(weight, from, to)`: a term in `j` and `t` that is a factor at those times.
    """

    @cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        return frozenset(Tuple(*self.args[1:]).free_symbols - set(self.args[0]))


@compile_node.register
def _compile_chain_marginal(term: ChainMarginal) -> Evaluator:
    (i, j, t), start, step = map(get_scope_key, term.args[0]), compile_term(term.args[1]), compile_term(term.args[2])
    bounds, evidence = [*map(compile_term, term.args[3])], [[*map(compile_term, item)] for item in term.args[4]]

    def run_forward_algorithm(valuation: Valuation, scope: Scope) -> Value:
        lo, hi, first, last = (to_integer(bound(valuation, scope)) for bound in bounds)
        weights = [
            (weight, valuation.make_loop_range(begin(valuation, scope), end(valuation, scope), 1))
            for weight, begin, end in evidence
        ]
        if any(interval.stop < interval.start for _, interval in weights):
            raise UndefinedValueError("a time interval ends before it starts")
        times = [time for _, interval in weights for time in interval]
        if times and not first <= min(times) <= max(times) <= last:
            raise IndexOutOfRangeError("a time is outside its range")
        inner, alpha = dict(scope), {lo: 1}
        for time in range(first, max(times, default=first - 1) + 1):
            previous, alpha, inner[t] = alpha, {}, time
            for inner[j] in valuation.make_loop_range(lo, hi, 4 * len(previous) + 4):
                weight = reduce(mul, [w(valuation, inner) for w, interval in weights if time in interval], 1)
                if weight:
                    total = start(valuation, inner) if time == first else 0
                    for inner[i], value in previous.items() if time > first else ():
                        total += value * step(valuation, inner)
                    alpha[inner[j]] = weight * total
        return sum(alpha.values())

    return run_forward_algorithm


class Jacobian(Abbreviation):
    """`Jacobian(derivative, var)`: the derivative of a vector with respect to a vector, which is a matrix."""

    def expand_definition(self) -> Term:
        return self.args[0]

    @property
    def shape(self) -> Shape:
        return get_shape(self.args[0].body)[0], get_shape(self.args[1])[0]


_PIECEWISE_NODES = (
    *(AtMost, Delta, Maximum, Minimum, Extremum, CaseDistinction),
    *(sympy.Abs, sympy.sign, sympy.floor, sympy.ceiling),
)


@lru_cache(maxsize=1 << 12)
def _collect_breakpoint_names(term: Term) -> frozenset[str]:
    """Return the names of the variables under a piecewise node of `term`."""
    if isinstance(term, _PIECEWISE_NODES):
        return collect_variable_names(term)
    operands = (term.expand_definition(),) if isinstance(term, Abbreviation) else term.args
    return frozenset().union(*map(_collect_breakpoint_names, operands))


def is_smooth_in(term: Term, name: str, valuation: Valuation) -> bool:
    """Whether no piecewise node of `term` depends on the variable `name`, through `valuation`'s definitions too."""
    used = valuation.collect_dependencies(collect_variable_names(term))
    bodies = [term, *(valuation.definitions[other].body for other in used & valuation.definitions.keys())]
    return name not in valuation.collect_dependencies(frozenset().union(*map(_collect_breakpoint_names, bodies)))


def _bind_integrand(body: Term, cell: Cell, valuation: Valuation, scope: Scope, cost: int) -> Integrand:
    """Return `body` as a function of the value of `cell`, to be called within `valuation.bind_cells([cell])`."""
    evaluator = compile_term(body)

    def evaluate_at(x: Value) -> Value:
        valuation.budget.add_cost(cost)
        valuation.cells[cell] = x
        return evaluator(valuation, scope)

    return evaluate_at


class Integral(UnaryNode):
    """`Integral(body, var, lo, hi, *breakpoints)`. `body` may be non-smooth where an affine breakpoint term is zero.

    Integrals nest. `var` is a scalar, or a column if the limits are infinite and `body` is a polynomial times
    Gaussian kernels. Gaussian, gamma and beta kernels are integrated in closed form, and others by quadrature.
    """

    @property
    def shape(self) -> Shape:
        return get_shape(self.body)

    def _latex(self, printer: Basic) -> str:
        body, var, lo, hi = map(printer._print, self.args[:4])
        return rf"\int_{{{lo}}}^{{{hi}}} \left({body}\right) d{var}"


def _find_affine_root(function: Integrand) -> Value:
    intercept = to_scalar(function(0))
    return intercept / mpfr(intercept - to_scalar(function(1)))


@compile_node.register
def _compile_integral(term: Integral) -> Evaluator:
    body, var, *limits = term.args[:4]
    locate_cell, cost = compile_cell_lookup(var), estimate_cost(body) // 4 + 1

    def evaluate_integral(valuation: Valuation, scope: Scope) -> Value:
        def bind_term(part: Term) -> Integrand:
            return _bind_integrand(part, cell, valuation, scope, cost)

        cell = locate_cell(valuation, scope)
        lo, hi, *shape = (compile_term(part)(valuation, scope) for part in (*limits, *var.shape))
        with valuation.bind_cells([cell]):
            value = None
            if is_smooth_in(body, var.name, valuation):
                if (lo, hi) == (-math.inf, math.inf) and shape[1:] in ([], [1]):
                    value = integrate_gaussian_kernel([*map(bind_term, Mul.make_args(body))], *shape[:1] or [None])
                elif lo == 0 and hi in (1, math.inf) and not shape:
                    value = (integrate_beta_kernel if hi == 1 else integrate_gamma_kernel)(bind_term(body))
            if value is not None:
                return value
            if shape:
                raise NumericalMethodError("an integral over a vector is computed for Gaussian kernels only")
            roots = (_find_affine_root(bind_term(line)) for line in term.args[4:])
            edges = [lo, *sorted(x for x in roots if lo < x < hi), hi]
            return reduce(add_values, (integrate_numerically(bind_term(body), a, b) for a, b in pairwise(edges)))

    return evaluate_integral


class GaussianExpectation(UnaryNode):
    """`GaussianExpectation(body, var, mean, covariance)`: the mean of `body` when `var` is Gaussian."""

    @property
    def shape(self) -> Shape:
        return get_shape(self.body)

    def _latex(self, printer: Basic) -> str:
        body, var, mean, covariance = map(printer._print, self.args)
        return rf"\mathbb{{E}}_{{{var} \sim \mathcal{{N}}({mean}, {covariance})}}\left[{body}\right]"


@compile_node.register
def _compile_gaussian_expectation(term: GaussianExpectation) -> Evaluator:
    body, var = term.args[:2]
    mean, covariance = map(compile_term, term.args[2:])
    locate_cell, cost = compile_cell_lookup(var), estimate_cost(body)

    def evaluate_expectation(valuation: Valuation, scope: Scope) -> Value:
        cell, moments = locate_cell(valuation, scope), (mean(valuation, scope), covariance(valuation, scope))
        with valuation.bind_cells([cell]):
            integrand = _bind_integrand(body, cell, valuation, scope, cost)
            return compute_gaussian_mean(integrand, *moments, is_smooth_in(body, var.name, valuation))

    return evaluate_expectation


class InfiniteSeries(Binder):
    """A sum with no upper limit. It has a value only where its terms decay quickly."""

    def _latex(self, printer: Basic) -> str:
        body, index, lo, _ = map(printer._print, self.args)
        return rf"\sum_{{{index}={lo}}}^{{\infty}} \left({body}\right)"


@compile_node.register
def _compile_series(term: InfiniteSeries) -> Evaluator:
    body, lo = compile_term(term.body), compile_term(term.index_range.lo)
    key, cost = get_scope_key(term.index_range.index), estimate_cost(term.body)

    def evaluate_series(valuation: Valuation, scope: Scope) -> Value:
        def evaluate_summand(n: int) -> Value:
            valuation.budget.add_cost(cost)
            return body(valuation, scope | {key: n})

        names = valuation.collect_dependencies(collect_variable_names(term)) & valuation.definitions.keys()
        is_smooth = not Tuple(term, *(valuation.definitions[name].body for name in names)).has(*_PIECEWISE_NODES)
        return sum_series(evaluate_summand, to_integer(lo(valuation, scope)), is_smooth)

    return evaluate_series
