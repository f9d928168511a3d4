"""Terms as NumPy source. Each free index is an axis, and a matrix takes two more at the end.

Only terms reach the source: a user's own text enters it through `repr`, or not at all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sympy import Abs, Add, Mul, Pow, S, Symbol, exp, gamma, log, loggamma, polygamma

from latentia.algebra.assumptions import Assumptions
from latentia.algebra.substitution import make_fresh_index, substitute_symbols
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

HEADER = """import numpy as np

from latentia.inference.plans.plan import *
from latentia.inference.plans.operations import call_special, compute_log_det, gather_entries, invert_matrices
from latentia.inference.plans.operations import multiply_masked
"""
FUNCTIONS = {
    exp: "np.exp(",
    log: "np.log(",
    Abs: "np.abs(",
    loggamma: "call_special('gammaln', ",
    gamma: "call_special('gamma', ",
    polygamma: "call_special('polygamma', ",
}


@dataclass(frozen=True)
class FunctionName:
    """A reference to a generated function, whose `repr` is its identifier in the generated source."""

    text: str

    def __repr__(self) -> str:
        return self.text


@dataclass
class ModuleBuilder:
    assumptions: Assumptions
    zero_based_names: frozenset[str]  # the variables that are stored zero-based, and are one-based in terms
    functions: list[str] = field(default_factory=list)

    def add_function(
        self, terms: Term | Sequence[Term], axes: Sequence[IndexRange] = (), rows: Sequence[IndexRange] | None = None
    ) -> FunctionName:
        """Generate `f(e, rows)`, which evaluates `terms` in the scope `e`.

        Each result broadcasts to `axes`, after a leading axis for the rows if `rows` is given.
        """
        body = _FunctionBuilder(self, rows)
        frame = (*([None] if rows is not None else []), *axes)
        is_sequence = isinstance(terms, list | tuple)
        results = [body.emit_term(term, frame) for term in (terms if is_sequence else [terms])]
        returned = f"({''.join(r + ', ' for r in results)})" if is_sequence else results[0]
        name = f"f{len(self.functions)}"
        self.functions.append("\n    ".join([f"def {name}(e, rows=None):", *body.lines, f"return {returned}"]))
        return FunctionName(name)

    def render_source(self, plan: object) -> str:
        return "\n\n".join([HEADER, *self.functions, f"PLAN = {plan!r}\n"])


Frame = tuple[IndexRange | None, ...]  # None is the axis of the rows


@dataclass
class _FunctionBuilder:
    module: ModuleBuilder
    rows: Sequence[IndexRange] | None
    lines: list[str] = field(default_factory=list)
    memo: dict[object, str] = field(default_factory=dict)

    def emit_term(self, term: Term, frame: Frame) -> str:
        if term.is_number:
            return repr(int(term)) if term.is_Integer else repr(float(term)) if term.is_finite else "-np.inf"
        if (term, frame) not in self.memo:
            self.memo[term, frame] = self.assign_temporary(self._emit_expression(term, frame))
        return self.memo[term, frame]

    def assign_temporary(self, expression: str) -> str:
        if expression not in self.memo:
            self.memo[expression] = f"t{len(self.lines)}"
            self.lines.append(f"t{len(self.lines)} = {expression}")
        return self.memo[expression]

    def emit_matrix(self, term: Term, frame: Frame, order: Term) -> str:
        """Emit `term` as a square matrix of size `order`. A scalar becomes a multiple of the identity."""
        return self.emit_term(term if get_shape(term) else term * Identity(order), frame)

    def _emit_expression(self, term: Term, frame: Frame) -> str:
        def emit_part(part: Term) -> str:
            return self.emit_term(part, frame)

        if isinstance(term, Abbreviation):
            return emit_part(term.expand_definition())
        if isinstance(term, Symbol):
            return self._emit_symbol(term, frame)
        if isinstance(term, Var):
            return self._emit_lookup(term, frame) + " + 1" * (term.name in self.module.zero_based_names)
        if isinstance(stored := term + 1, Var) and stored.name in self.module.zero_based_names:
            return self._emit_lookup(stored, frame)
        if isinstance(term, Add):
            shape = get_shape(term)
            return " + ".join(
                self.emit_matrix(part, frame, shape[0]) if shape else emit_part(part) for part in term.args
            )
        if isinstance(term, Mul):
            return self._emit_product(term, frame)
        if isinstance(term, Pow):
            if get_shape(term):
                base = (
                    emit_part(term.base)
                    if term.exp > 0
                    else self.assign_temporary(f"invert_matrices({emit_part(term.base)})")
                )
                return " @ ".join([base] * abs(int(term.exp)))
            return (
                f"np.divide(1.0, {emit_part(term.base)})"
                if term.exp == -1
                else f"np.float_power({emit_part(term.base)}, {emit_part(term.exp)})"
            )
        if isinstance(term, Sum | Prod):
            return self._emit_reduction(term, frame)
        if isinstance(term, Delta | AtMost):
            operator = "==" if isinstance(term, Delta) else "<="
            return f"1 * ({emit_part(term.args[0])} {operator} {emit_part(term.args[1])})"
        if isinstance(term, Identity):
            return f"np.eye({emit_part(term.args[0])})"
        if isinstance(term, Transpose):
            return f"{emit_part(term.body)}.mT"
        if isinstance(term, Trace):
            body = self.emit_matrix(term.body, frame, term.order)
            return body if term.body == 0 else f"{body}[..., 0, 0]" if term.order == 1 else f"{body}.trace(0, -2, -1)"
        if isinstance(term, Det):
            return f"np.linalg.det({self.emit_matrix(term.body, frame, term.order)})"
        if isinstance(term, log) and isinstance(det := term.args[0], Det):
            return f"compute_log_det({self.emit_matrix(det.body, frame, det.order)})"
        if isinstance(term, polygamma) and term.args[0] == 0:
            return f"call_special('digamma', {emit_part(term.args[1])})"
        if term.func in FUNCTIONS:
            return FUNCTIONS[term.func] + ", ".join(map(emit_part, term.args)) + ")"
        raise UnliftableError(f"{term.func.__name__} cannot be compiled")

    def _emit_symbol(self, symbol: Symbol, frame: Frame) -> str:
        for n, s in reversed(list(enumerate(frame))):
            if s is not None and s.index == symbol:
                start, stop = self.emit_term(s.lo, ()), self.emit_term(s.hi + 1, ())
                return f"np.arange({start}, {stop}){_format_broadcast_index([n], len(frame))}"
        for level, s in enumerate(self.rows or ()):
            if s.index == symbol:
                return f"rows.positions[{level}]{_format_broadcast_index([0], len(frame))} + {s.lo}"
        return f"e[{symbol.name!r}]"

    def _emit_lookup(self, var: Var, frame: Frame) -> str:
        """Emit the entries of `var`: a view if each index is an axis of `frame`, and a gather otherwise."""
        array, indices = f"e[{var.name!r}]", var.indices
        declared = self.module.assumptions.variables[var.name].ranges
        axes = {s.index: (n, s) for n, s in enumerate(frame) if s is not None}
        depth = len(self.rows or ())
        is_on_rows = bool(depth) and None in frame and indices[:depth] == tuple(s.index for s in self.rows or ())
        rest = list(zip(indices, declared, strict=True))[depth * is_on_rows :]
        suffix = "[..., None]" if var.shape[1:] == (1,) else ""
        if all(i in axes and axes[i][1][1:] == s[1:] for i, s in rest) and len({i for i, _ in rest}) == len(rest):
            axis_indices = [0] * is_on_rows + [axes[i][0] for i, _ in rest]
            array = f"rows.select_rows({array})" if is_on_rows else array
            if axis_indices != sorted(axis_indices):
                order = sorted(range(len(axis_indices)), key=axis_indices.__getitem__)
                array = f"np.moveaxis({array}, {order}, {list(range(len(axis_indices)))})"
            return array + (_format_broadcast_index(axis_indices, len(frame)) if axis_indices else "") + suffix
        positions = (self.emit_term(i - s.lo, frame) for i, s in zip(indices, declared, strict=True))
        return f"gather_entries({array}, {', '.join(positions)}){suffix}"

    def _emit_product(self, term: Term, frame: Frame) -> str:
        scalars, matrices = term.args_cnc()
        logs = [factor for factor in scalars if factor.has(log) and not factor.is_number]
        weight = " * ".join(self.emit_term(factor, frame) for factor in scalars if factor not in logs)
        scalar = " * ".join(self.emit_term(factor, frame) for factor in logs)
        is_weighted = logs and any(not factor.is_number for factor in scalars if factor not in logs)
        scalar = f"multiply_masked({weight}, {scalar})" if is_weighted else " * ".join(filter(None, (weight, scalar)))
        product = " @ ".join(self.emit_term(matrix, frame) for matrix in matrices)
        if not (scalar and product):
            return scalar or product
        return (
            f"{scalar} * ({product})"
            if Mul(*scalars).is_number
            else f"np.asarray({scalar})[..., None, None] * ({product})"
        )

    def _get_upper_bounds(self, limit: Term) -> Mapping[Term, Term]:
        return {
            var: (self.module.assumptions.variables[var.name].bounds or (S.One, var))[1] for var in limit.atoms(Var)
        }

    def _emit_reduction(self, term: Sum | Prod, frame: Frame) -> str:
        i, lo, hi = term.index_range
        j = make_fresh_index(i, [*(s.index for s in (*filter(None, frame), *(self.rows or ()))), *term.free_symbols])
        body, max_limit = substitute_symbols(term.body, {i: j}), hi.xreplace(self._get_upper_bounds(hi))
        if isinstance(term, Prod):
            return f"np.exp({self.emit_term(Sum(log(body), j, lo, hi), frame)})"
        inner, shape = (*frame, IndexRange(j, lo, max_limit)), get_shape(body)
        values = self.emit_term(body, inner)
        if max_limit != hi or j not in body.free_symbols:
            is_in_range = self.emit_term(AtMost(j, hi), inner) + "[..., None, None]" * bool(shape)
            values = f"np.where({is_in_range}, {values}, 0)"
        return f"{values}.sum({-3 if shape else -1})"


def _format_broadcast_index(axis_indices: Sequence[int], rank: int) -> str:
    """Return a subscript that puts an array's first axes at `axis_indices` among `rank` axes."""
    if len(axis_indices) == rank:
        return ""
    return "[" + ", ".join(":" if n in axis_indices else "None" for n in range(rank)) + "]"
