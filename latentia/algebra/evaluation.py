"""Evaluates terms on concrete values, by brute force and at high precision.

Nothing here uses the normal form or symbolic differentiation: sums are loops and derivatives are finite differences,
so this is an independent route. A term is compiled once into closures, which then run on any `Valuation`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache, reduce, singledispatch
from itertools import product
from operator import itemgetter
from typing import Any, NamedTuple

import gmpy2
import numpy as np
import sympy
from gmpy2 import mpfr
from sympy import Symbol

from latentia.algebra import terms
from latentia.algebra.multiprecision import (
    DomainError,
    UndefinedValueError,
    Value,
    add_values,
    compute_determinant_and_inverse,
    is_close,
    is_matrix,
    list_entries,
    make_identity,
    multiply_values,
    raise_to_power,
    to_float,
    to_multiprecision,
    to_scalar,
    use_high_precision,
)
from latentia.algebra.substitution import collect_variable_names
from latentia.algebra.terms import IndexRange, Term, Var

Cell = tuple[str, tuple[int, ...]]  # a variable's name and indices
Scope = dict[str, int]  # the values of the sizes and the bound indices
Evaluator = Callable[["Valuation", Scope], Value]

DIFFERENCE_STEP = 2.0**-70
MIN_CACHED_COST = 8  # of a binder's body: a cheaper loop is faster to repeat than to look up


class EvaluationLimitError(Exception):
    """An `EvaluationBudget` is exceeded."""


class EvaluationBudget:
    """A limit on the number of nodes evaluated. Cost is counted, never timed, so that results are reproducible."""

    def __init__(self, limit: float) -> None:
        self.limit, self.spent = limit, 0

    def add_cost(self, cost: int) -> None:
        self.spent += cost
        if self.spent > self.limit:
            raise EvaluationLimitError


def get_scope_key(symbol: Symbol) -> str:
    return f"#{symbol.name}" if symbol.is_positive else symbol.name  # a size and an index may have the same name


class _DefinitionEntry(NamedTuple):
    index_keys: list[str]
    body: Term


class Valuation:
    """Sizes, definitions and a value for each cell, which `source` supplies when the cell is first read."""

    def __init__(
        self,
        sizes: Mapping[Symbol, int],
        source: Callable[[Cell], Value],
        definitions: Iterable[tuple[Var, Term]],
        budget: EvaluationBudget,
    ) -> None:
        self.sizes = {get_scope_key(symbol): n for symbol, n in sizes.items()}
        self.source, self.budget = source, budget
        self.definitions = {
            var.name: _DefinitionEntry([*map(get_scope_key, var.indices)], body) for var, body in definitions
        }
        self.cells: dict[Cell, Value] = {}
        self.reads: dict[Cell, Value] = {}  # the free cells that the current evaluation has read, in order
        self._dependencies: dict[frozenset[str], frozenset[str]] = {}
        self._active_keys: set[Any] = set()
        self._results: dict[Any, list[Any]] = {}
        self.inverses: dict[int, tuple[Value, tuple[Value, Value | None]]] = {}

    def evaluate_term(self, term: Term, indices: Scope | None = None) -> Value:
        self.budget.add_cost(estimate_cost(term))
        try:
            return compile_term(term)(self, self.sizes | (indices or {}))
        except RecursionError:
            raise UndefinedValueError("a recursive definition does not terminate") from None

    def collect_dependencies(self, names: frozenset[str]) -> frozenset[str]:
        """Return `names` and every variable name that their definitions use, transitively."""
        if names not in self._dependencies:
            closure, added = names, names
            while added:
                bodies = (self.definitions[name].body for name in added if name in self.definitions)
                added = frozenset().union(*map(collect_variable_names, bodies)) - closure
                closure |= added
            self._dependencies[names] = closure
        return self._dependencies[names]

    def get_cell(self, cell: Cell) -> Value:
        value = self.cells.get(cell)
        if value is None:
            value = self.cells[cell] = self.source(cell)
        return value

    def read_cell(self, cell: Cell) -> Value:
        if cell[0] in self.definitions:
            names, body = self.definitions[cell[0]]
            return self.get_or_compute(cell, lambda: self.evaluate_term(body, dict(zip(names, cell[1], strict=True))))
        value = self.reads[cell] = self.get_cell(cell)
        return value

    def get_or_compute(self, key: Any, compute: Callable[[], Value]) -> Value:
        """Return the cached result for `key` if every cell that it read is unchanged, else call `compute`.

        Results are stored in a decision tree. A branch is `[cell, {value: subtree}]` and a leaf is
        `[None, result, reads]`.
        """
        node = self._results.get(key)
        while node and node[0]:
            value = self.cells.get(node[0])
            node = node[1].get((value,) if type(value) is int else id(value))  # `_get_identity_key`, inlined
        if not node:
            outer_reads, reads = self.reads, dict[Cell, Value]()
            if key in self._active_keys:
                raise UndefinedValueError("a definition is circular")
            self._active_keys.add(key)
            self.reads = reads
            try:
                result = compute()
            finally:
                self._active_keys.remove(key)
                self.reads = outer_reads
            node = self._results.setdefault(key, [])
            for cell, value in reads.items():
                if node[:1] != [cell]:
                    node[:] = cell, {}
                node = node[1].setdefault(_get_identity_key(value), [])
            node[:] = None, result, reads
        self.budget.add_cost(len(node[2]) // 4)
        self.reads.update(node[2])
        return node[1]

    @contextmanager
    def bind_cells(self, cells: Sequence[Cell]) -> Iterator[dict[Cell, Value]]:
        """Let the block overwrite `cells`, and restore them afterwards. Yield the other cells that the block reads."""
        saved, outer = [self.cells.get(cell) for cell in cells], self.reads
        inner = self.reads = {}
        try:
            yield inner
        finally:
            for cell, value in zip(cells, saved, strict=True):
                self.cells[cell] = value
                inner.pop(cell, None)
            outer.update(inner)
            self.reads = outer

    def iter_scopes(self, ranges: Sequence[IndexRange], scope: Scope) -> Iterator[Scope]:
        """Yield `scope` extended by every assignment to the indices of `ranges`."""
        if not ranges:
            yield scope
            return
        i, lo, hi = ranges[0]
        for value in self.make_loop_range(compile_term(lo)(self, scope), compile_term(hi)(self, scope), 1):
            yield from self.iter_scopes(ranges[1:], scope | {get_scope_key(i): value})

    def make_loop_range(self, lo: Value, hi: Value, cost: int) -> range:
        lo, hi = to_integer(lo), to_integer(hi)
        self.budget.add_cost(max(hi - lo + 1, 0) * cost)
        return range(lo, hi + 1)

    def apply_function(self, function: type, *arguments: Value) -> Value:
        return FUNCTIONS[function](*arguments)

    def compute_power(self, base: Value, exponent: Value) -> Value:
        return raise_to_power(base, exponent)

    def compute_derivative(self, function: Callable[[Value], Value], point: Value) -> Value:
        return estimate_gradient(function, point)

    def invert_matrix(self, matrix: Value) -> tuple[Value, Value | None]:
        if id(matrix) not in self.inverses:
            self.budget.add_cost(4 * matrix.size)
            self.inverses[id(matrix)] = (
                matrix,
                compute_determinant_and_inverse(matrix),
            )  # holding the matrix keeps its id unique
        return self.inverses[id(matrix)][1]


def _get_identity_key(value: Value) -> Any:
    return (value,) if type(value) is int else id(value)  # a leaf's reads keep these objects alive


def to_integer(value: Value) -> int:
    if type(value) is int:
        return value
    if is_matrix(value) or not gmpy2.is_integer(value) or abs(value) > 1e18:
        raise UndefinedValueError("an index is not an integer")
    return int(value)


def evaluate_term(
    term: Term,
    sizes: Mapping[Symbol, int],
    values: Mapping[str, Any],
    definitions: Iterable[tuple[Var, Term]] = (),
) -> Any:
    """Return the value of `term` in float64. `values` maps each variable's name to a value or a function of indices.

    >>> from latentia.algebra.terms import Deriv, Sum, make_index, make_size
    >>> n, N = make_index("n"), make_size("N")
    >>> x = Var("x_{#1}", (n,))
    >>> evaluate_term(Deriv(Sum(x**3, n, 1, N), x.at(2)), {N: 3}, {x.name: lambda n: 10.0 * n})
    1200.0
    """
    with use_high_precision():
        return to_float(build_valuation(sizes, values, definitions).evaluate_term(term))


def build_valuation(
    sizes: Mapping[Symbol, int], values: Mapping[str, Any], definitions: Iterable[tuple[Var, Term]] = ()
) -> Valuation:
    """Return a valuation with no cost limit, for evaluating many terms under `use_high_precision()` with one cache."""

    def load_cell(cell: Cell) -> Value:
        value = values[cell[0]]
        return to_multiprecision(value(*cell[1]) if callable(value) else value)

    return Valuation(sizes, load_cell, definitions, EvaluationBudget(float("inf")))


@lru_cache(maxsize=1 << 16)
def estimate_cost(term: Term) -> int:
    """Return the cost of evaluating `term` once, apart from loop iterations and definitions, which add their own."""
    if isinstance(term, Var):
        return 2
    return (1 if term.is_commutative else 3) + sum(map(estimate_cost, term.args))


@lru_cache(maxsize=1 << 16)
def compile_term(term: Term) -> Evaluator:
    with use_high_precision():
        return compile_node(term)


FUNCTIONS: dict[type, Callable[..., Value]] = {
    sympy.log: gmpy2.log,
    sympy.exp: gmpy2.exp,
    sympy.loggamma: gmpy2.lngamma,
    sympy.gamma: gmpy2.gamma,
    sympy.factorial: lambda x: gmpy2.gamma(x + 1),
    sympy.digamma: gmpy2.digamma,
    sympy.polygamma: lambda n, x: _compute_polygamma(to_integer(n), x),
    sympy.Abs: abs,
    sympy.sin: gmpy2.sin,
    sympy.cos: gmpy2.cos,
    sympy.tan: gmpy2.tan,
    sympy.asin: gmpy2.asin,
    sympy.acos: gmpy2.acos,
    sympy.atan: gmpy2.atan,
    sympy.asinh: gmpy2.asinh,
    sympy.acosh: gmpy2.acosh,
    sympy.atanh: gmpy2.atanh,
    sympy.erf: gmpy2.erf,
    sympy.erfc: gmpy2.erfc,
    sympy.sign: gmpy2.sign,
    sympy.floor: lambda x: _round_near_integer(x, gmpy2.floor),
    sympy.ceiling: lambda x: _round_near_integer(x, gmpy2.ceil),
    sympy.sinh: gmpy2.sinh,
    sympy.cosh: gmpy2.cosh,
    sympy.tanh: gmpy2.tanh,
    terms.Delta: lambda a, b: int(is_close(a, b)),
    terms.AtMost: lambda a, b: int(a <= b or is_close(a, b)),
    terms.Identity: make_identity,
}


def _round_near_integer(x: Value, round_off: Callable[[Value], Value]) -> Value:
    """Apply `round_off`, unless `x` is an integer up to rounding error, as 0.1 × 10 is."""
    nearest = gmpy2.rint(mpfr(x))
    return nearest if is_close(x, nearest) else round_off(x)


def _compute_polygamma(n: int, x: Value) -> Value:
    return (
        (_compute_polygamma(n - 1, x + DIFFERENCE_STEP) - _compute_polygamma(n - 1, x - DIFFERENCE_STEP))
        / (2 * DIFFERENCE_STEP)
        if n
        else gmpy2.digamma(x)
    )


@singledispatch
def compile_node(term: Term) -> Evaluator:
    """Return the evaluator of `term`. A module that defines a node class registers its evaluator here."""
    if term.is_Atom and term.is_number and term.is_extended_real:
        number = int(term) if term.is_Integer else mpfr(str(term.evalf(100)).replace("oo", "inf"))
        return lambda valuation, scope: number
    if type(term) not in FUNCTIONS:
        raise UndefinedValueError(f"{type(term).__name__} has no value")
    function, parts = type(term), [*map(compile_term, term.args)]
    if len(parts) == 1:
        return lambda valuation, scope: valuation.apply_function(function, to_scalar(parts[0](valuation, scope)))
    return lambda valuation, scope: valuation.apply_function(function, *[to_scalar(x(valuation, scope)) for x in parts])


@compile_node.register
def _compile_symbol(term: Symbol) -> Evaluator:
    name = get_scope_key(term)
    return lambda valuation, scope: scope[name]


def compile_cell_lookup(var: Var) -> Callable[[Valuation, Scope], Cell]:
    name = var.name
    if all(i.is_Symbol for i in var.indices):
        keys = [*map(get_scope_key, var.indices)]
        if len(keys) < 2:
            return (lambda valuation, scope: (name, (scope[keys[0]],))) if keys else lambda valuation, scope: (name, ())
        select_indices = itemgetter(*keys)
        return lambda valuation, scope: (name, select_indices(scope))
    parts = [*map(compile_term, var.indices)]
    return lambda valuation, scope: (name, tuple([to_integer(part(valuation, scope)) for part in parts]))


@compile_node.register
def _compile_var(term: Var) -> Evaluator:
    locate_cell = compile_cell_lookup(term)

    def read_value(valuation: Valuation, scope: Scope) -> Value:
        cell = locate_cell(valuation, scope)
        if (value := valuation.cells.get(cell)) is None:
            return valuation.read_cell(cell)
        valuation.reads[cell] = value
        return value

    return read_value


def _cache_results(term: Term, evaluator: Evaluator) -> Evaluator:
    """Wrap `evaluator` to reuse its value while the free indices of `term` and the cells that it read are unchanged."""
    keys, token = [*map(get_scope_key, term.free_symbols)], object()
    return lambda valuation, scope: valuation.get_or_compute(
        (token, *map(scope.get, keys)), lambda: evaluator(valuation, scope)
    )


@compile_node.register
def _compile_abbreviation(term: terms.Abbreviation) -> Evaluator:
    evaluator = compile_term(term.expand_definition())
    return _cache_results(term, evaluator) if term.can_be_opaque else evaluator


@compile_node.register
def _compile_add(term: sympy.Add) -> Evaluator:
    first, *rest = map(compile_term, term.args)

    def add_summands(valuation: Valuation, scope: Scope) -> Value:
        total = first(valuation, scope)
        for part in rest:
            total = add_values(total, part(valuation, scope))
        return total

    return add_summands


@compile_node.register
def _compile_mul(term: sympy.Mul) -> Evaluator:
    indicators = [compile_term(f) for f in term.args if isinstance(f, terms.Delta | terms.AtMost)]
    scalars = [compile_term(f) for f in term.args if f.is_commutative and not isinstance(f, terms.Delta | terms.AtMost)]
    matrices = [compile_term(f) for f in term.args if not f.is_commutative]

    def multiply_factors(valuation: Valuation, scope: Scope) -> Value:
        for indicator in indicators:
            if not indicator(valuation, scope):
                return 0  # the other factors may have no value here
        result = 1
        for part in scalars:
            result = result * part(valuation, scope)
        if type(result) is np.ndarray:
            raise UndefinedValueError("expected a scalar, got a matrix")
        if result != result:  # NaN
            factors = [part(valuation, scope) for part in scalars]
            if 0 in factors and all(x == x for x in factors):
                result = 0  # 0 log 0
        if matrices:
            matrix = matrices[0](valuation, scope)
            for part in matrices[1:]:
                matrix = multiply_values(matrix, part(valuation, scope))
            return matrix * result if scalars else matrix
        return result

    return multiply_factors


@compile_node.register
def _compile_pow(term: sympy.Pow) -> Evaluator:
    base, exponent = map(compile_term, term.args)

    def evaluate_power(valuation: Valuation, scope: Scope) -> Value:
        e = to_scalar(exponent(valuation, scope))
        if type(e) is int and not e and term.is_commutative:
            return 1  # padding: the base may have no value here
        b = base(valuation, scope)
        if not is_matrix(b):
            return valuation.compute_power(b, e)
        if b.size == 1:
            return np.array([[valuation.compute_power(b.item(), e)]], dtype=object)
        if e < 0 and (b := valuation.invert_matrix(b)[1]) is None:
            raise DomainError("a matrix has no inverse")
        result = b if e else make_identity(len(b))
        for _ in valuation.make_loop_range(2, abs(e), b.size):
            result = multiply_values(result, b)
        return result

    return evaluate_power


def _fold_values(node: terms.Binder | terms.Paths, values: list[Value]) -> Value:
    if isinstance(node, terms.Sum | terms.SumPaths):
        return reduce(add_values, values) if values else 0
    if isinstance(node, terms.Prod):
        return reduce(multiply_values, values, 1)
    if not values or any(value != value for value in map(to_scalar, values)):
        raise UndefinedValueError("a maximum is over an empty range or an undefined value")
    return (min if isinstance(node, terms.Minimum) else max)(map(to_scalar, values))


@compile_node.register
def _compile_binder(term: terms.Binder) -> Evaluator:
    body, lo, hi = map(compile_term, (term.body, term.index_range.lo, term.index_range.hi))
    key, cost = get_scope_key(term.index_range.index), estimate_cost(term.body)

    def evaluate_binder(valuation: Valuation, scope: Scope) -> Value:
        inner, values = dict(scope), []
        for inner[key] in valuation.make_loop_range(lo(valuation, scope), hi(valuation, scope), cost):
            values.append(body(valuation, inner))
        return _fold_values(term, values)

    return _cache_results(term, evaluate_binder) if cost >= MIN_CACHED_COST else evaluate_binder


@compile_node.register
def _compile_paths(term: terms.Paths) -> Evaluator:
    body, lo, hi = map(compile_term, (term.body, *term.value_bounds))
    cell, ranges, cost = compile_cell_lookup(term.cell), term.ranges, estimate_cost(term.body)

    def enumerate_paths(valuation: Valuation, scope: Scope) -> Value:
        choices = {
            cell(valuation, s): valuation.make_loop_range(lo(valuation, s), hi(valuation, s), 1)
            for s in valuation.iter_scopes(ranges, scope)
        }
        values = []
        with valuation.bind_cells(list(choices)):
            for path in product(*choices.values()):
                valuation.budget.add_cost(cost)
                valuation.cells.update(zip(choices, path, strict=True))
                values.append(body(valuation, scope))
        return _fold_values(term, values)

    return _cache_results(term, enumerate_paths)


@compile_node.register
def _compile_matrix_function(term: terms.Transpose | terms.Trace | terms.Det) -> Evaluator:
    body = compile_term(term.body)

    def apply_function(valuation: Valuation, scope: Scope) -> Value:
        value = body(valuation, scope)
        if not is_matrix(value):
            if isinstance(term, terms.Transpose):
                return value
            value = value * make_identity(compile_term(term.order)(valuation, scope))
        if isinstance(term, terms.Det):
            return valuation.invert_matrix(value)[0]
        return value.T if isinstance(term, terms.Transpose) else value.trace()

    return apply_function


def estimate_gradient(function: Callable[[Value], Value], point: Value) -> Value:
    """Differentiate `function` at `point` by central differences. A column by a column gives one row per output."""
    if not is_matrix(point):
        return (function(mpfr(point) + DIFFERENCE_STEP) - function(mpfr(point) - DIFFERENCE_STEP)) / mpfr(
            2 * DIFFERENCE_STEP
        )
    derivatives = []
    for step in make_identity(point.size) * mpfr(DIFFERENCE_STEP):
        step = step.reshape(point.shape)
        derivatives.append(list_entries((function(point + step) - function(point - step)) / mpfr(2 * DIFFERENCE_STEP)))
    table = np.array(derivatives, dtype=object)
    return table.reshape(point.shape) if table.shape[1] == 1 else table.T


@compile_node.register
def _compile_deriv(term: terms.Deriv) -> Evaluator:
    body, locate_cell, cost = compile_term(term.body), compile_cell_lookup(term.var), estimate_cost(term.body)

    def evaluate_derivative(valuation: Valuation, scope: Scope) -> Value:
        cell = locate_cell(valuation, scope)
        if cell[0] in valuation.definitions:
            raise UndefinedValueError("a derivative is taken with respect to a defined variable")

        def evaluate_at(value: Value) -> Value:
            valuation.budget.add_cost(cost)
            valuation.cells[cell] = value
            return body(valuation, scope)

        point = valuation.read_cell(cell)
        with valuation.bind_cells([cell]):
            return valuation.compute_derivative(evaluate_at, point)

    return evaluate_derivative
