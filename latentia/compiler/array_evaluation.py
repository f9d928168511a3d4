"""Evaluate a lifted program's terms on its full data with NumPy, by walking the terms. No code is generated.

Each bound index adds a leading axis, so values broadcast over the indices in scope. A matrix has two trailing axes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import sympy
from scipy import special
from sympy import Add, Mul, Pow, Symbol

from latentia.algebra.terms import (
    Abbreviation,
    AtMost,
    Delta,
    Det,
    Identity,
    IndexRange,
    Prod,
    Sum,
    Term,
    Trace,
    Transpose,
    Var,
    get_shape,
)
from latentia.derivations.program import UnliftableError
from latentia.inference.plans.operations import gather_entries, invert_matrices

ELEMENTWISE_FUNCTIONS: dict[type, Callable[..., Any]] = {
    sympy.exp: np.exp,
    sympy.log: np.log,
    sympy.Abs: np.abs,
    sympy.gamma: special.gamma,
    sympy.loggamma: special.gammaln,
    sympy.polygamma: special.polygamma,
    Delta: lambda a, b: 1.0 * (a == b),
    AtMost: lambda a, b: 1.0 * (a <= b),
}


class StoredArray(NamedTuple):
    values: Any  # one axis for each index, then the rows and columns of a vector or matrix
    first_indices: tuple[int, ...]  # the value of each index at position 0


@dataclass(frozen=True)
class ArrayScope:
    """The values of a program's sizes and variables, and of the indices that are bound."""

    sizes: Mapping[str, int]
    arrays: Mapping[str, StoredArray]  # by variable name
    block_size: int  # the most index combinations that are evaluated at once, which bounds memory
    indices: Mapping[Symbol, Any] = field(default_factory=dict)
    shape: tuple[int, ...] = ()  # to which the `indices` broadcast, innermost first

    def evaluate_term(self, term: Term) -> Any:
        if term.is_number:
            return float(term) if term.is_finite else -np.inf
        match term:
            case Abbreviation():
                return self.evaluate_term(term.expand_definition())
            case Symbol():
                return self.indices[term] if term in self.indices else self.sizes[term.name]
            case Var():
                return self._gather_entries(term, self.arrays[term.name].values)
            case Add():
                shape = get_shape(term)
                return sum(self.evaluate_matrix(a, shape[0]) if shape else self.evaluate_term(a) for a in term.args)
            case Mul():
                return self._evaluate_product(term)
            case Pow() if get_shape(term):
                base = self._map_matrix(invert_matrices, term.base) if term.exp < 0 else self.evaluate_term(term.base)
                return np.linalg.matrix_power(base, abs(int(term.exp)))
            case Pow():
                return np.float_power(*map(self.evaluate_term, term.args))
            case Sum():
                event_rank = len(get_shape(term))
                return self.reduce_ranges([term.index_range], lambda s: s.evaluate_term(term.body), np.add, event_rank)
            case Prod():
                return self.reduce_ranges([term.index_range], lambda s: s.evaluate_term(term.body), np.multiply)
            case Identity():
                return np.eye(int(self.evaluate_term(term.args[0])))
            case Transpose():
                return self.evaluate_term(term.body).mT
            case Trace():
                return np.linalg.trace(self.evaluate_matrix(term.body, term.order))
            case Det():
                return self._map_matrix(np.linalg.det, _to_matrix_term(term.body, term.order))
            case sympy.log(args=[Det() as determinant]):  # the determinant itself may underflow
                return self._map_matrix(_compute_signed_log_det, _to_matrix_term(determinant.body, determinant.order))
        if term.func not in ELEMENTWISE_FUNCTIONS:
            raise UnliftableError(f"{term.func.__name__} cannot be evaluated")
        return ELEMENTWISE_FUNCTIONS[term.func](*map(self.evaluate_term, term.args))

    def evaluate_matrix(self, term: Term, order: Term) -> Any:
        """Evaluate `term` where a square matrix is expected."""
        return self.evaluate_term(_to_matrix_term(term, order))

    def reduce_ranges(
        self,
        ranges: Sequence[IndexRange],
        evaluate_body: Callable[[ArrayScope], Any],
        operator: np.ufunc = np.add,
        event_rank: int = 0,
    ) -> Any:
        """Reduce `evaluate_body` by `operator` over nested `ranges`, whose limits may depend on outer indices."""
        if not ranges:
            return evaluate_body(self)
        (index, *limits), *inner_ranges = ranges
        lo, hi = map(self.evaluate_term, limits)
        values = np.arange(int(np.min(lo)), int(np.max(hi)) + 1).reshape(-1, *[1] * len(self.shape))
        block_length = max(1, self.block_size // int(np.prod(self.shape)))
        total = operator.identity
        for start in range(0, len(values), block_length):
            block = values[start : start + block_length]
            scope = replace(self, indices={**self.indices, index: block}, shape=(len(block), *self.shape))
            is_in_range = ((lo <= block) & (block <= hi))[(..., *[None] * event_rank)]
            body = scope.reduce_ranges(inner_ranges, evaluate_body, operator, event_rank)
            total = operator(total, operator.reduce(np.where(is_in_range, body, operator.identity)))
        return total

    def _gather_entries(self, var: Var, values: Any) -> Any:
        first_indices = self.arrays[var.name].first_indices
        return gather_entries(
            values, *(self.evaluate_term(i) - lo for i, lo in zip(var.indices, first_indices, strict=True))
        )

    def _map_matrix(self, function: Callable[[Any], Any], term: Term) -> Any:
        """Apply `function` to a matrix. A parameter is transformed once for each state, not once for each row."""
        if isinstance(term, Var):
            return self._gather_entries(term, np.asarray(function(self.arrays[term.name].values)))
        return function(self.evaluate_term(term))

    def _evaluate_product(self, term: Term) -> Any:
        scalars, matrices = ([*map(self.evaluate_term, factors)] for factors in term.args_cnc())
        # A zero factor masks the others, as in 0 log 0.
        is_zero = reduce(np.logical_or, (factor == 0 for factor in scalars), False)
        coefficient = np.where(is_zero, 0.0, reduce(np.multiply, scalars, 1.0))
        return coefficient[..., None, None] * reduce(np.matmul, matrices) if matrices else coefficient


def _to_matrix_term(term: Term, order: Term) -> Term:
    return term if get_shape(term) else Mul(term, Identity(order), evaluate=False)


def _compute_signed_log_det(matrices: Any) -> Any:
    sign, log_magnitude = np.linalg.slogdet(matrices)
    return np.log(sign) + log_magnitude
