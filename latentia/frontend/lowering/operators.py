"""Arithmetic, matrices and conditions as terms."""

from functools import lru_cache, reduce
from math import log10

import sympy
from sympy import Add, Mul, Pow, Rational, S, Tuple

from latentia.algebra import terms
from latentia.algebra.document_terms import (
    BlockMatrix,
    DiagonalMatrix,
    ElementwiseProduct,
    Extremum,
    MatrixEntry,
    MatrixLiteral,
    RowStack,
    make_cases,
)
from latentia.algebra.evaluation import evaluate_term
from latentia.algebra.multiprecision import UndefinedValueError
from latentia.algebra.terms import AtMost, Delta, Det, Identity, Term, Var, get_shape, make_trace, make_transpose
from latentia.frontend import conventions
from latentia.frontend.errors import LimitExceededError, OperandShapeError, ParseError, ShapeError
from latentia.frontend.lowering.reading import Reading, Scope, make_slots, register_lowering
from latentia.frontend.lowering.symbols import (
    build_index_ranges,
    lower_index,
    lower_indices,
    lower_limit,
    lower_range,
    make_ones,
)
from latentia.frontend.semantics.environment import get_key
from latentia.frontend.semantics.ranges import match_interval
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import EMPTY, get_default, make_number, make_symbol
from latentia.verifier.claims import Declaration
from latentia.verifier.slicing import collect_dependencies

MAX_DIGITS = 300
MAX_EXPONENT = 10_000
_SCALAR = {r"\log": sympy.log, r"\exp": sympy.exp, r"\sin": sympy.sin, r"\cos": sympy.cos, r"\tanh": sympy.tanh}
_SCALAR |= {r"\sinh": sympy.sinh, r"\cosh": sympy.cosh, r"\tan": sympy.tan, r"\erf": sympy.erf, r"\floor": sympy.floor}
_SCALAR |= {r"\arcsin": sympy.asin, r"\arccos": sympy.acos, r"\arctan": sympy.atan, r"\ceil": sympy.ceiling}


def require_scalar(term: Term, what: str) -> Term:
    if get_shape(term) == (1, 1):
        return make_trace(term, S.One)
    if get_shape(term):
        raise ShapeError(f"{what} is a {describe_shape(term)}, where a number is needed")
    return term


def describe_shape(term: Term) -> str:
    shape = get_shape(term)
    return "number" if not shape else "vector" if shape[1] == 1 else "row vector" if shape[0] == 1 else "matrix"


@lru_cache(maxsize=1 << 14)
def get_unit_axes(term: Term) -> tuple[bool, ...]:
    return tuple(n == 1 for n in get_shape(term))


def compute_magnitude(term: Term) -> float:
    try:
        return abs(evaluate_term(term, {}, {}))
    except UndefinedValueError:
        return 1.0


def make_power(base: Term, exponent: Term) -> Term:
    exponent = require_scalar(exponent, "an exponent")
    if exponent.is_number:
        digits = abs(log10(compute_magnitude(base) or 1)) if base.is_number else 0
        if compute_magnitude(exponent) > MAX_EXPONENT or compute_magnitude(exponent) * digits > 10 * MAX_DIGITS:
            raise LimitExceededError(
                f"an exponent is above {MAX_EXPONENT:,}, or a power has over {10 * MAX_DIGITS:,} digits"
            )
    if get_unit_axes(base) in ((False, True), (True, False)):
        raise ShapeError("a vector is raised to a power or divided by")
    if get_shape(base) and not exponent.is_Integer:
        raise ParseError("a matrix is raised to a power that is not an integer")
    if isinstance(base, Identity):
        return base
    if base.is_Rational and exponent.is_Rational and max(exponent.q, base.p, base.q) > 10**6 and exponent.q > 1:
        return Pow(terms.Unevaluated(base), exponent)  # SymPy would factorise it
    return sympy.exp(exponent, evaluate=exponent.is_Number) if base is S.Exp1 else Pow(base, exponent)


def multiply_terms(factors: list[Term]) -> Term:
    """Return a product, in which a row times a column has become a number."""
    scalars, word = [], list[Term]()
    for factor in factors:
        if not get_shape(factor):
            scalars.append(factor)
            continue
        if word and get_unit_axes(word[-1])[1] != get_unit_axes(factor)[0]:
            raise OperandShapeError(f"a {describe_shape(word[-1])} is multiplied by a {describe_shape(factor)}")
        if word and factor == make_ones(get_shape(factor)[0]):  # a vector of ones is as long as its neighbour needs
            factor = make_ones(get_shape(word[-1])[1])
        elif word and word[-1] == make_transpose(make_ones(get_shape(word[-1])[1])):
            word[-1] = make_transpose(make_ones(get_shape(factor)[0]))
        word.append(factor)
        rows = [n for n, letter in enumerate(word) if get_unit_axes(letter)[0]]
        if rows and get_unit_axes(factor)[1]:
            word, dot = word[: rows[-1]], word[rows[-1] :]
            scalars.append(make_trace(Mul(*dot), S.One))
    product = Mul(*scalars, *([letter for letter in word if not isinstance(letter, Identity)] or word[:1]))
    return product * Identity(get_shape(word[0])[0]) if word and product.is_commutative else product


def resize_identity(term: Term, order: Term) -> Term:
    """Return a multiple of I, at this size."""
    return term.xreplace({m: Identity(order) for m in Mul.make_args(term) if isinstance(m, Identity)})


def add_terms(parts: list[Term]) -> Term:
    live = [part for part in parts if part != 0]
    for part in live:
        if get_unit_axes(part) != get_unit_axes(live[0]):
            raise OperandShapeError(f"a {describe_shape(live[0])} is added to a {describe_shape(part)}")
    order = next((get_shape(part)[0] for part in live if get_shape(part) and not part.has(Identity)), None)
    if order is not None:  # I is as large as its neighbours
        live = [resize_identity(part, order) for part in live]
    return Add(*live)


def make_squared_norm(term: Term) -> Term:
    return terms.make_inner_product(term, term) if get_shape(term) else term**2


@register_lowering(ast.Number)
def _lower_number(reading: Reading, node: ast.Number, scope: Scope) -> Term:
    return Rational(node.text)


@register_lowering(ast.Choice)
def _lower_choice(reading: Reading, node: ast.Choice, scope: Scope) -> Term:
    return reading.lower(node.children[reading.choose(f"either {node.text}", len(node.children))], scope)


@register_lowering(ast.InvisibleGroup)
def _lower_invisible_group(reading: Reading, node: ast.InvisibleGroup, scope: Scope) -> Term:
    return reading.lower(node.children[0], scope)


@register_lowering(ast.Word)
def _lower_word(reading: Reading, node: ast.Word, scope: Scope) -> Term:
    if node.text == "∞":
        return S.Infinity
    if node.text == r"\const" and reading.proportional:
        return S.Zero
    raise ParseError("it stands for something left unsaid")


@register_lowering(ast.Add)
def _lower_add(reading: Reading, node: ast.Add, scope: Scope) -> Term:
    return add_terms([reading.lower(child, scope) for child in node.children])


@register_lowering(ast.Negate)
def _lower_negate(reading: Reading, node: ast.Negate, scope: Scope) -> Term:
    return -reading.lower(node.operand, scope)


@register_lowering(ast.Multiply)
def _lower_multiply(reading: Reading, node: ast.Multiply, scope: Scope) -> Term:
    factors = []
    for before, child in zip((EMPTY, *node.children), node.children, strict=False):
        two_pi = child == make_symbol(conventions.PI) and before == make_number(2)
        two_pi = two_pi and not (reading.table.pi_varies and reading.choose("2π"))
        factors.append(S.Pi if two_pi else reading.lower(child, scope))
    columns = [n for n, factor in enumerate(factors) if get_unit_axes(factor) == (False, True)]
    if node.form == "·" and len(columns) == sum(bool(get_shape(factor)) for factor in factors) == 2:  # a dot product
        factors[columns[0]] = make_transpose(factors[columns[0]])
    return multiply_terms(factors)


@register_lowering(ast.Elementwise)
def _lower_elementwise(reading: Reading, node: ast.Elementwise, scope: Scope) -> Term:
    operands = [reading.lower(child, scope) for child in node.children]
    if len(set(map(get_unit_axes, operands))) > 1:
        raise ParseError("the operands of an elementwise product have different shapes")
    return reduce(ElementwiseProduct, operands) if get_shape(operands[0]) else Mul(*operands)


@register_lowering(ast.Fraction)
def _lower_fraction(reading: Reading, node: ast.Fraction, scope: Scope) -> Term:
    top, bottom = (reading.lower(child, scope) for child in node.children)
    if get_unit_axes(bottom) == (False, False) and not get_shape(top):
        return top * make_power(bottom, S.NegativeOne)
    return multiply_terms([top, make_power(require_scalar(bottom, "a denominator"), S.NegativeOne)])


@register_lowering(ast.Power)
def _lower_power(reading: Reading, node: ast.Power, scope: Scope) -> Term:
    base, exponent = node.children
    if isinstance(base, ast.Norm):
        return make_power(make_squared_norm(reading.lower(base.operand, scope)), reading.lower(exponent, scope) / 2)
    if base == make_symbol(conventions.EULER) and (exponent.letters or get_key(base) not in dict(scope.values)):
        return make_power(S.Exp1, reading.lower(exponent, scope))
    inside = reading.lower(base, scope)
    if exponent == make_number(2) and get_unit_axes(inside) == (False, True) and isinstance(base, ast.Abs):
        return make_squared_norm(inside)
    return make_power(inside, reading.lower(exponent, scope))


@register_lowering(ast.Transposed)
def _lower_transpose(reading: Reading, node: ast.Transposed, scope: Scope) -> Term:
    inside = reading.lower(node.operand, scope)
    if isinstance(node.operand, ast.List):
        return inside  # (a, b) is taken for a column already
    if not get_shape(inside) and node.tag == conventions.LENGTH and conventions.LENGTH in reading.table.sizes:
        return make_power(inside, lower_limit(reading, make_symbol(conventions.LENGTH), scope))
    return make_transpose(inside)


def _make_root(term: Term) -> Term:
    return make_power(term, S.Half)


@register_lowering(ast.Abs, ast.Norm)
def _lower_bars(reading: Reading, node: Node, scope: Scope) -> Term:
    child = node.children[0]
    if isinstance(child, ast.Symbol) and (child.text in reading.table.arrays or child.text in reading.table.sets):
        (s,), i = (
            build_index_ranges(reading, reading.table.arrays.get(child.text, conventions.OBSERVED), 1),
            scope.make_fresh_index("n"),
        )
        return (
            terms.Sum(make_membership(reading, child, i, scope), i, s.lo, s.hi) if child.children else s.hi - s.lo + 1
        )
    inside = reading.lower(child, scope)
    if get_unit_axes(inside) == (False, False) and isinstance(node, ast.Abs):
        return Det(inside)
    return _make_root(make_squared_norm(inside)) if get_shape(inside) else sympy.Abs(inside, evaluate=inside.is_Number)


@register_lowering(ast.InnerProduct)
def _lower_inner_product(reading: Reading, node: ast.InnerProduct, scope: Scope) -> Term:
    a, b = (reading.lower(child, scope) for child in node.children)
    if not get_shape(a):
        raise ParseError("angle brackets hold two numbers")
    return terms.make_inner_product(a, b)


def make_gamma(term: Term) -> Term:
    if term.is_number and compute_magnitude(term) > 1000:
        raise LimitExceededError("a factorial is taken of a number above 1,000")
    return sympy.gamma(require_scalar(term, "the argument of a factorial"), evaluate=term.is_Number)


@register_lowering(ast.Factorial, ast.Binomial)
def _lower_factorial(reading: Reading, node: Node, scope: Scope) -> Term:
    n, *rest = (reading.lower(child, scope) for child in node.children)
    return make_gamma(n + 1) / (make_gamma(rest[0] + 1) * make_gamma(n - rest[0] + 1)) if rest else make_gamma(n + 1)


@register_lowering(ast.Function)
def _lower_function(reading: Reading, node: ast.Function, scope: Scope) -> Term:
    name, result = node.text, [reading.lower(child, scope) for child in node.children]
    if name in (r"\max", r"\min"):
        parts = [require_scalar(part, f"the argument of {name}") for part in result]
        return Extremum(1 if name == r"\max" else -1, *parts)
    if name in (r"\det", r"\tr"):
        if get_unit_axes(result[0]) not in ((), (False, False)):
            raise ShapeError(f"{name} is taken of a vector")
        return result[0] if not get_shape(result[0]) else Det(result[0]) if name == r"\det" else make_trace(result[0])
    if name == r"\diag" and get_shape(result[0]):
        return DiagonalMatrix(result[0])
    if name == r"\diag" or (get_shape(result[0]) and name == r"\sqrt"):
        raise ParseError(f"{name} of a matrix is not known")
    inside = require_scalar(result[0], f"the argument of {name}")
    if name in (r"\sqrt", r"\exp"):
        return _make_root(inside) if name == r"\sqrt" else make_power(S.Exp1, inside)
    if name == r"\sgn":
        return inside / sympy.Abs(inside)
    if name == r"\artanh":
        return (sympy.log(1 + inside, evaluate=False) - sympy.log(1 - inside, evaluate=False)) / 2
    if name == r"\doublefactorial" and inside.is_Integer and -1 <= inside <= 1000:
        return sympy.factorial2(inside)
    if name not in _SCALAR and not name.startswith(r"\log_"):
        raise ParseError(f"{name[1:]} is not evaluated")
    value = _SCALAR.get(name, sympy.log)(inside, evaluate=inside == 1 and name.startswith(r"\log"))
    if name == r"\log" and reading.numeric_side and not reading.table.notation.natural:
        return value / sympy.log((S.Exp1, 2, 10)[reading.choose("base of log", 3)])
    if name.startswith(r"\log_"):
        if not name[6:-1].isdigit():
            raise ParseError("the base of a logarithm is not a number")
        return value / sympy.log(int(name[6:-1]))
    return value


def lower_condition(reading: Reading, node: Node, scope: Scope) -> Term:
    """1 where a relation holds, else 0."""
    node = get_default(node)
    if not isinstance(node, ast.Relation):
        raise ParseError("a condition is not a relation")
    tests: list[Term] = []
    for left, sign, right in zip(node.children, node.text, node.children[1:], strict=False):
        a = require_scalar(lower_index(reading, left, scope), "a side of a condition")
        if sign in "∈=" and (bounds := match_interval(right)):
            lo, hi = lower_range(reading, bounds, scope)
            tests += [AtMost(lo, a), AtMost(a, hi)]
            continue
        if sign not in "=≠≤≥<>":
            raise ParseError("a condition is not understood")
        b = require_scalar(lower_index(reading, right, scope), "a side of a condition")
        names = collect_dependencies([a, b], reading.build_context()) if reading.uninterpreted else set()
        if names & reading.uninterpreted.keys():  # an arbitrary function would never satisfy it
            raise ParseError("a condition is not understood")
        test = Delta(a, b) if sign in "=≠" else AtMost(a, b) if sign in "≤>" else AtMost(b, a)
        tests.append(1 - test if sign in "≠<>" else test)
    return Mul(*tests)


@register_lowering(ast.Indicator)
def _lower_indicator(reading: Reading, node: ast.Indicator, scope: Scope) -> Term:
    return Mul(*(lower_condition(reading, child, scope) for child in node.children))


@register_lowering(ast.Cases)
def _lower_cases(reading: Reading, node: ast.Cases, scope: Scope) -> Term:
    options = []
    for value, *tests in (row.children for row in node.children):
        flat = [part for test in tests for part in (test.children if isinstance(test, ast.List) else [test])]
        options.append((Mul(*(lower_condition(reading, test, scope) for test in flat)), reading.lower(value, scope)))
    return make_cases(*options)


@register_lowering(ast.Matrix, ast.List)
def _lower_matrix(reading: Reading, node: Node, scope: Scope) -> Term:
    if isinstance(node, ast.List) and [type(child) for child in node.children] == [ast.Run]:
        (run,), i = node.children, scope.make_fresh_index("i")
        body = require_scalar(reading.lower(run.children[0], scope.bind((run.text, "", 0), i)), "an entry")
        return RowStack(body, i, *lower_range(reading, (run.children[1], run.children[2]), scope))
    rows = (
        [row.children for row in node.children]
        if isinstance(node, ast.Matrix)
        else [(child,) for child in node.children]
    )
    if len(set(map(len, rows))) != 1 or any(
        isinstance(part, (ast.Run, ast.Relation)) or part.text == "…" for r in rows for part in r
    ):
        raise ParseError("a matrix is not written out in full")
    result = [[reading.lower(part, scope) for part in row] for row in rows]
    if any(get_shape(part) for row in result for part in row):
        if isinstance(node, ast.List):
            raise ParseError("a list of vectors may be a matrix or a longer vector")
        return BlockMatrix(*(Tuple(*row) for row in result))
    return result[0][0] if len(rows) == len(rows[0]) == 1 else MatrixLiteral(*(Tuple(*row) for row in result))


@register_lowering(ast.Entry)
def _lower_entry(reading: Reading, node: ast.Entry, scope: Scope) -> Term:
    whole, position = (
        reading.lower(node.children[0], scope),
        [lower_index(reading, child, scope) for child in node.children[1:]],
    )
    if len(position) != get_unit_axes(whole).count(False):
        raise ParseError("a subscript on a bracket is not an entry of it")
    return MatrixEntry(whole, *((1, *position) if get_unit_axes(whole)[0] else (*position, 1))[:2])


def make_membership(reading: Reading, cluster: Node, i: Term, scope: Scope) -> Term:
    label = Var(reading.get_name(("cluster", cluster.text), f"{cluster.text}(#1)"), make_slots(1))
    bounds = lower_range(reading, reading.table.ranges.get_range((*cluster.family, 0), cluster.children[0].text))
    reading.declarations.setdefault(label.name, Declaration(label, (), "choice", bounds))
    reading.assumes[f"each point is in exactly one of the sets {cluster.text}"] = ""
    return Delta(label.at(i), lower_indices(reading, cluster, scope)[0])
