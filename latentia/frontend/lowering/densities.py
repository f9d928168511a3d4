"""Named densities, such as N(x | μ, σ²), as terms."""

from copy import replace

from sympy import Mul

from latentia.algebra.document_terms import RowStack
from latentia.algebra.terms import Identity, Prod, Sum, Term, get_shape
from latentia.distributions import FAMILIES, Density
from latentia.frontend import conventions
from latentia.frontend.errors import ParseError, ShapeError
from latentia.frontend.lowering.functions import apply_clause, lookup_definition
from latentia.frontend.lowering.operators import get_unit_axes, make_gamma, require_scalar, resize_identity
from latentia.frontend.lowering.reading import Reading, Scope, register_lowering
from latentia.frontend.lowering.symbols import lower_index, lower_range
from latentia.frontend.semantics.environment import get_key
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.operator_scopes import get_run_member
from latentia.frontend.syntax.patterns import TWO
from latentia.frontend.syntax.trees import get_default, make_symbol, rewrite_nodes

_UNSETTLED = ("negative binomial", "student t", "weibull", "pareto", "inverse wishart")  # authors order these variously
_COMPONENT = make_symbol("k~")


@register_lowering(ast.NamedDensity)
def _lower_density(reading: Reading, node: ast.NamedDensity, scope: Scope) -> Term:
    clause, arguments = lookup_definition(reading, node), [get_default(child) for child in node.children[1:]]
    is_redefined = clause and len(clause.head.children) == len(node.children) and clause not in reading.open
    if clause and is_redefined and not reading.choose(f"family of {clause.line}"):
        return apply_clause(reading, clause, node, scope)
    if node.tag == "categorical":
        weights = _index_weights(reading, arguments, 1)
        return reading.lower(weights, scope.bind(get_key(_COMPONENT), lower_index(reading, arguments[0], scope)))
    if node.tag == "dirichlet":
        x, a = lower_dirichlet(reading, arguments, scope).args[1:]
        normalizer = make_gamma(Sum(a.body, *a.index_range))
        return Mul(normalizer, Prod(x.body ** (a.body - 1) / make_gamma(a.body), *a.index_range))
    return _lower_family(reading, node.tag, _supply_value(reading, node.tag, arguments), scope)


def _supply_value(reading: Reading, name: str, arguments: list[Node]) -> list[Node]:
    """Read N(μ, σ²) as its value at the data point."""
    table, count = reading.table, len(FAMILIES[name].parameters)
    data: list[Node] = [node.left for node in reading.nodes if isinstance(node, ast.Relation) and node.text == "∼"]
    data = data or [s for s in reading.nodes if isinstance(s, ast.Symbol) and table.get_base(s) in table.observed[:1]]
    if len(arguments) == count and data and not any(s in argument.nodes for s in data for argument in arguments):
        reading.caveats.append("a density does not say where it is taken")
        return [max(data, key=lambda symbol: len(symbol.children)), *arguments]
    if len(arguments) != count + 1:
        raise ParseError("a density lacks its value or one of its parameters")
    return arguments


def _get_last_power(reading: Reading, name: str, last: Node) -> int:
    """Return the power of the `last` argument that is the family's parameter: 2 for a standard deviation."""
    alternatives, stem = FAMILIES[name].parameters[-1].alternatives, last.text * isinstance(last, ast.Symbol)
    if stem in reading.table.spreads:
        return alternatives.get(reading.table.spreads[stem], 1)
    if name == "normal" and stem == conventions.SCALE:
        is_squared = any(p.base.text == stem and p.exponent == TWO for p in reading.table.find_nodes(ast.Power))
        return 2 if is_squared or not reading.choose("σ is a variance") else 1
    if alternatives.get("scale") == -1 and stem in conventions.SCALES:
        is_scale = name == "gamma" and stem == conventions.THETA
        return -1 if reading.choose(f"{stem} is a scale", default=int(is_scale)) else 1
    return 1


def _lower_family(reading: Reading, name: str, arguments: list[Node], scope: Scope) -> Term:
    x, *parameters = (reading.lower(argument, scope) for argument in arguments)
    if name in _UNSETTLED:
        reading.caveats.append(f"the parametrization of the {name} distribution is not stated")
    if name == "normal" and get_shape(x):
        mean, covariance = parameters[:: -1 if get_unit_axes(parameters[0]) == (False, False) else 1]
        size = get_shape(x)[0]
        covariance **= -1 if reading.table.spreads.get(arguments[-1].text) == "precision" else 1
        covariance = resize_identity(covariance, size) if get_shape(covariance) else covariance * Identity(size)
        if get_unit_axes(covariance) != (False, False) or (mean != 0 and get_unit_axes(mean) != get_unit_axes(x)):
            raise ShapeError("a Gaussian's mean or covariance has the wrong shape")
        return Density("multivariate normal", x, mean, covariance)
    if not FAMILIES[name].rank:
        x, *parameters = (require_scalar(part, "an argument of a density") for part in (x, *parameters))
    elif not get_shape(x):
        raise ParseError(f"the value of a {name} density is not known to be a vector or a matrix")
    parameters[-1] **= _get_last_power(reading, name, arguments[-1])
    if name == "binomial" and conventions.is_greek(arguments[1].text):
        parameters.reverse()
    return Density(name, x, *parameters)


def _index_vectors(reading: Reading, node: Node) -> Node:
    """Return `node` with each symbol that names a whole family replaced by its member at `_COMPONENT`."""

    def add_index(part: Node) -> Node | None:
        stem = reading.table.arrays.get(part.text, conventions.strip_font(part.text))
        is_family = isinstance(part, ast.Symbol) and (stem, len(part.children) + 1) in reading.table.families
        return replace(part, text=stem, children=(*part.children, _COMPONENT)) if is_family else None

    return get_run_member(node, _COMPONENT) if isinstance(node, ast.Run) else rewrite_nodes(node, add_index)


def _index_weights(reading: Reading, arguments: list[Node], position: int) -> Node:
    if len(arguments) != 2 or not isinstance(arguments[0], ast.Symbol):
        raise ParseError("a density lacks its value or one of its parameters")
    weights = _index_vectors(reading, arguments[position])
    if not isinstance(weights, ast.Symbol) or _COMPONENT not in weights.children:
        raise ParseError("the members of a vector of weights are not named")
    return weights


def lower_dirichlet(reading: Reading, arguments: list[Node], scope: Scope) -> Density:
    """Lower Dir(π | α + c), whose arguments name whole families."""
    weights, index = _index_weights(reading, arguments, 0), scope.make_fresh_index("k")
    slot, inner = (*weights.family, weights.children.index(_COMPONENT)), scope.bind(get_key(_COMPONENT), index)
    bounds = lower_range(reading, reading.table.ranges.get_range(slot), scope)
    members = (reading.lower(node, inner) for node in (weights, _index_vectors(reading, arguments[1])))
    return Density("dirichlet", *(RowStack(require_scalar(member, "a weight"), index, *bounds) for member in members))
