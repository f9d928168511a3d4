"""Integrals and derivatives."""

from copy import replace
from functools import reduce

from sympy import Abs, Mul, S

from latentia.algebra import terms
from latentia.algebra.assumptions import match_indices
from latentia.algebra.document_terms import GaussianExpectation, Integral, Jacobian, MatrixEntry, RowStack
from latentia.algebra.substitution import substitute_symbols
from latentia.algebra.terms import Deriv, Term, Var, get_shape, make_transpose
from latentia.distributions import Density
from latentia.frontend import conventions
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.operators import get_unit_axes
from latentia.frontend.lowering.reading import EXACT, Reading, RestartLowering, Scope, register_lowering
from latentia.frontend.semantics.environment import get_key
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import EMPTY, format_node, get_default, make_symbol
from latentia.verifier.slicing import collect_dependencies

_GAUSSIANS = ("normal", "multivariate normal")


def get_support(reading: Reading, var: Var) -> tuple[Term, Term]:
    domain = reading.declarations[var.name].domain
    return S.NegativeInfinity if domain == "real" else S.Zero, S.One if domain == "unit" else S.Infinity


def _lower_gaussian_integral(reading: Reading, body: Node, variables: list[Node], scope: Scope) -> Term | None:
    """∫ N(x | μ, Σ) f(x) dx as the mean of f, which needs few points and works for vectors."""
    table, laws = reading.table, [law.body for law in reading.env.laws]
    if any(table.get_base(v) in reading.finite or table.is_discrete(v) or v.text in table.bundles for v in variables):
        return None
    if not any(part.tag == "normal" for node in (body, *laws) for part in node.nodes):
        return None
    keys = {get_key(table.canonicalize_symbol(v)) for v in variables}
    inside = replace(scope, values=tuple(pair for pair in scope.values if pair[0] not in keys))
    cells, rest = [reading.lower(v, inside) for v in variables], list(Mul.make_args(reading.lower(body, inside)))
    weights = []
    for var in cells:
        gaussians = (f for f in rest if isinstance(d := expand_definitions(reading, f), Density) and d.args[1] == var)
        weight = next((f for f in gaussians if expand_definitions(reading, f).family.name in _GAUSSIANS), None)
        if weight is None or not isinstance(var, Var) or var.name not in reading.keys:
            return None
        rest.remove(weight)
        weights.append(expand_definitions(reading, weight))
    term, context = Mul(*rest), reading.build_context()
    if any(isinstance(expand_definitions(reading, f), Density) for f in rest) or collect_dependencies(
        [t for w in weights for t in w.args[2:]], context
    ) & {c.name for c in cells}:
        return None
    return reduce(lambda mean, weight: GaussianExpectation(mean, *weight.args[1:]), weights, term)


@register_lowering(ast.Integration)
def _lower_integral(reading: Reading, node: ast.Integration, scope: Scope) -> Term:
    body, lo, hi, *variables = node.children
    table = reading.table
    if not variables:
        variables = [make_symbol(base) for base in table.latent[:1]]
    if not variables or any(not isinstance(v, ast.Symbol) for v in variables):
        raise ParseError("it is not clear what an integral runs over")
    if hi == EMPTY and (mean := _lower_gaussian_integral(reading, body, variables, scope)) is not None:
        return reading.abbreviate(mean, format_node(node))
    stated = {event.base for law in reading.env.laws for event in law.query.left}
    has_probability = any(isinstance(part, ast.Probability) for part in body.nodes)
    if any(isinstance(part, ast.Probability) and part.head.text in conventions.VARIATIONAL for part in body.nodes):
        stated = set()
    bases = {table.get_base(v) for v in variables}
    if (
        has_probability
        and bases <= table.random
        and (bases - stated or len(bases) > 1 or table.shapes.get(variables[0].family) or bases & reading.finite)
        and (bases - stated or not reading.choose(EXACT))
    ):
        return reading.lower(ast.Reduction(ast.List(*variables), EMPTY, body, text=r"\sum"), scope)
    if len(variables) > 1:  # one sign for several differentials
        if hi != EMPTY and not (lo.text == "0" or isinstance(lo, ast.Negate)):
            raise ParseError("it is not clear to which variable the limits of an integral belong")
        return reading.lower(
            node.with_children(node.with_children(body, lo, hi, *variables[:-1]), lo, hi, variables[-1]), scope
        )
    key = get_key(table.canonicalize_symbol(variables[0]))
    inside = replace(scope, values=tuple(pair for pair in scope.values if pair[0] != key))
    if (
        variables[0].bare
        and not (has_probability or table.shapes.get(variables[0].family))
        and (hi != EMPTY or table.is_discrete(variables[0]) or table.is_index(variables[0]))
    ):
        dummy = reading.declare_family(("dummy", key, len(scope.values)), variables[0].text, "real")
        term = reading.lower(body, inside.bind(key, dummy))
        bounds = get_support(reading, dummy) if hi == EMPTY else (reading.lower(lo, scope), reading.lower(hi, scope))
        return reading.abbreviate(
            Integral(term, dummy, *bounds, *_find_breakpoints(reading, term, dummy)), format_node(node)
        )
    var = reading.lower(variables[0], inside)
    is_free = isinstance(var, Var) and var.name in reading.keys and var.shape[1:] in ((), (1,))
    if not is_free or table.is_discrete(variables[0]) or variables[0].text in table.bundles:
        raise ParseError("only an integral over numbers or vectors is computed")
    bounds = get_support(reading, var) if hi == EMPTY else (reading.lower(lo, scope), reading.lower(hi, scope))
    term = reading.lower(body, inside)
    return reading.abbreviate(Integral(term, var, *bounds, *_find_breakpoints(reading, term, var)), format_node(node))


def _find_breakpoints(reading: Reading, term: Term, var: Term) -> list[Term]:
    """Return the x − m of each |x − m|."""
    parts = [term, *(expand_definitions(reading, inner) for inner in term.atoms(Var))]
    return sorted({bars.args[0] for part in parts for bars in part.atoms(Abs) if bars.has(var)}, key=str)


def expand_definitions(reading: Reading, term: Term) -> Term:
    while isinstance(term, Var) and term.name in reading.definitions:
        definition = reading.definitions[term.name]
        term = substitute_symbols(definition.body, match_indices(definition.var, term))
    return term


@register_lowering(ast.Derivative)
def _lower_derivative(reading: Reading, node: ast.Derivative, scope: Scope) -> Term:
    body, *variables = node.children
    if body == EMPTY or EMPTY in variables[1:]:
        raise ParseError("it does not say what is differentiated")
    if variables == [EMPTY]:
        call = next(
            (part for part in body.nodes if isinstance(part, (ast.Call, ast.Probability)) and len(part.children) > 1),
            None,
        )
        if call is None:
            raise ParseError("it does not say by what it is differentiated")
        variables = [call.children[1]]
    term = reading.lower(body, replace(scope, differentiated=True))
    for variable in variables:
        term = _differentiate_term(reading, term, get_default(variable), scope)
    return term


def _differentiate_term(reading: Reading, term: Term, variable: Node, scope: Scope) -> Term:
    if isinstance(variable, ast.Transposed):
        derivative = _differentiate_term(reading, term, variable.operand, scope)
        return derivative if get_shape(term) else make_transpose(derivative)
    whole = reading.table.arrays.get(variable.text)
    if (
        variable.bare
        and whole
        and reading.table.shapes.get((whole, 1))
        and not reading.table.shapes.get(variable.family)
    ):
        raise ParseError("a derivative is taken by a whole family")
    by = expand_definitions(reading, reading.lower(variable, replace(scope, differentiated=True)))
    if isinstance(by, MatrixEntry) and isinstance(by.body, Var) and not get_shape(term):
        return MatrixEntry(Deriv(term, by.body), *by.args[1:])
    if isinstance(by, RowStack) and isinstance(by.body, Var) and not get_shape(term):
        return RowStack(Deriv(term, by.body), *by.index_range)
    inner = [var for var in by.atoms(Var) if var.name in reading.keys]
    simple = len(inner) == len(by.atoms(Var)) == 1 and not by.has(terms.Binder)
    if simple and reading.declarations[inner[0].name].domain != "choice":
        (var,) = inner
        if (
            var.shape
            and get_shape(term)
            and (get_unit_axes(var), get_unit_axes(term)) != ((False, True), (False, True))
        ):
            raise ParseError("the derivative of a matrix by a matrix is not computed")
        if by == var:
            derivative = Deriv(term, var)
            return Jacobian(derivative, var) if var.shape and get_shape(term) else derivative
        if by == var**-1 and var.shape:
            return -make_transpose(var) * Deriv(term, var) * make_transpose(var)
        if not var.shape:
            return Deriv(term, var) / (2 * var if by == var**2 else Deriv(by, var))
    if isinstance(variable, ast.Symbol) and get_key(variable) not in reading.forgotten:
        reading.forgotten.add(get_key(variable))
        raise RestartLowering
    raise ParseError("it is not clear what varies in a derivative")
