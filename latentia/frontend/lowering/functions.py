"""Functions applied to arguments: those that the document defines, special functions, and unknown ones."""

from collections.abc import Sequence
from copy import replace

import sympy

from latentia.algebra.document_terms import UninterpretedFunction
from latentia.algebra.terms import Term
from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek, strip_font
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.divergences import expand_moment
from latentia.frontend.lowering.operators import make_gamma, multiply_terms, require_scalar
from latentia.frontend.lowering.reading import Reading, Scope, register_lowering
from latentia.frontend.lowering.symbols import bind_index, lower_index, lower_indices
from latentia.frontend.semantics.environment import Clause, Name, get_key
from latentia.frontend.semantics.events import parse_query
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import format_node, get_default, make_number, rewrite_nodes


def _strip_power(node: Node) -> Node:
    node = get_default(node)
    return node.base if isinstance(node, ast.Power) and isinstance(node.base, ast.Symbol) else node


def _pair_arguments(formals: Sequence[Node], actuals: Sequence[Node]) -> list[tuple[Node, Node]]:
    """Arguments go by position, unless their letters show that they were reordered or left out."""
    stems = [sorted(strip_font(_strip_power(node).text) for node in nodes) for nodes in (formals, actuals)]
    if len(formals) == len(actuals) and (stems[0] != stems[1] or len(set(stems[0])) < len(stems[0])):
        return list(zip(formals, actuals, strict=True))
    pending, pairs = list(actuals), []
    for formal in formals:
        if result := next(
            (a for a in pending if strip_font(_strip_power(a).text) == strip_font(_strip_power(formal).text)), None
        ):
            pending.remove(result)
            pairs.append((formal, result))
    return pairs


def map_versions(reading: Reading, formal: Node, actual: Node) -> dict[Name, Name]:
    """Return what θ ↦ θ^old does to each parameter that θ collects."""
    table = reading.table
    stems = table.expand_parameters({formal.text}, actual.tag or formal.tag) - {formal.text}
    names = {(stem, formal.tag): (stem, actual.tag) for stem in stems if formal.text == actual.text}
    return names | {(formal.text, formal.tag): (actual.text, actual.tag)}


def bind_arguments(
    reading: Reading, formals: Sequence[Node], actuals: Sequence[Node], outer: Scope, scope: Scope
) -> Scope:
    """Return the scope in which each formal argument stands for the actual one, which is read in the outer scope."""
    table, names = reading.table, dict[Name, Name]()
    for formal, actual in _pair_arguments(formals, actuals):
        formal, actual = get_default(formal), get_default(actual)
        if (isinstance(formal, ast.Power) and isinstance(actual, ast.Power)) and formal.exponent == actual.exponent:
            formal, actual = formal.base, actual.base
        if isinstance(formal, ast.Power) and formal.exponent == make_number(2):
            formal, actual = formal.base, ast.Function(actual, text=r"\sqrt")
        if (
            formal == actual
            or not isinstance(formal, ast.Symbol)
            or isinstance(actual, (ast.Probability, ast.Run, ast.IndexedSet, ast.Set))
        ):
            continue
        collects = formal.family not in table.operands or formal.text in table.arrays
        listed = {(formal.text, 1), (actual.text, 1)} <= table.operands  # f(b), after f(a) = Σ a_k
        if (
            formal.bare
            and actual.bare
            and (
                formal.text == actual.text
                or (collects and (formal.text in conventions.DISTRIBUTION_ARGUMENTS or listed))
            )
        ):
            names |= map_versions(reading, formal, actual)
            if get_key(actual) not in dict(outer.values):
                continue
        if formal.children and isinstance(actual, ast.Symbol) and formal.family == actual.family:
            for position, at in zip(formal.children, lower_indices(reading, actual, outer), strict=True):
                scope = bind_index(reading, position, at, scope)[0]
            names[formal.text, formal.tag] = actual.text, actual.tag
            continue
        formal = table.canonicalize_symbol(formal)
        value = (
            lower_index(reading, actual, outer)
            if table.get_base(formal) in reading.finite
            else reading.lower(actual, outer)
        )
        scope = scope.bind_member(get_key(formal), lower_indices(reading, formal, scope), value)
    return scope.rename_versions(names)


def apply_clause(reading: Reading, clause: Clause, call: Node, scope: Scope) -> Term:
    if clause in reading.open:
        raise ParseError("its definition goes round in a circle")
    inside, body = scope, clause.body
    if clause.unverified:
        reading.caveats.append(f"it rests on line {clause.line}, which is undecided")
    for formal, actual in zip(clause.head.children[0].children, call.children[0].children, strict=False):
        inside = bind_index(reading, formal, lower_index(reading, actual, scope), inside)[0]
    laws = {
        (f.head if isinstance(f, ast.Probability) else f).text: a
        for f, a in _pair_arguments(clause.head.children[1:], call.children[1:])
        if isinstance(a, ast.Probability) and f != a and (f.bare or isinstance(f, ast.Probability))
    }
    if laws:  # KL(q ‖ r) with p(z | x) for r

        def replace_law(part: Node) -> Node | None:
            head = part.head if isinstance(part, (ast.Probability, ast.Call)) else part
            if not isinstance(head, ast.Symbol) or head.text not in laws:
                return None
            same = (
                not isinstance(part, ast.Probability)
                or parse_query(part, reading.table).bases[0] == parse_query(laws[head.text], reading.table).bases[0]
            )
            return laws[head.text] if same else None

        body = rewrite_nodes(body, replace_law)
    inside = bind_arguments(reading, clause.head.children[1:], call.children[1:], scope, inside)
    reading.open[clause] = reading.declare_family("open", "", "real")
    try:
        term = reading.lower(body, inside)
    finally:
        del reading.open[clause]
    return term if term.is_Atom else reading.abbreviate(term, format_node(call))


def lookup_definition(reading: Reading, call: Node) -> Clause | None:
    head = call.children[0]
    clauses = reading.env.functions.get((head.text, head.tag), [])
    clauses = [clause for clause in clauses if clause.head.children[0].family == head.family] or clauses
    similar = [clause for clause in clauses if len(clause.head.children) == len(call.children)]
    clauses = (
        [clause for clause in similar if clause.head == call and any(arg.tag.isdigit() for arg in call.children)]
        or similar
        or clauses
    )
    if len(clauses) > 1 and clauses[-1].unverified and reading.choose(f"before {clauses[-1].line}"):
        return clauses[-2]
    return next(reversed(clauses), None)


@register_lowering(ast.Call)
def _lower_call(reading: Reading, node: ast.Call, scope: Scope) -> Term:
    head, *args = node.children
    table, stem = reading.table, head.text
    if not isinstance(head, ast.Symbol):
        raise ParseError("this is not a function")
    if (clause := lookup_definition(reading, node)) and not (
        stem == r"\KL" and any(isinstance(a, ast.NamedDensity) for a in args)
    ):
        return apply_clause(reading, clause, node, scope)
    if (moment := expand_moment(reading, node)) is not None:
        return reading.lower(moment, scope)
    if stem in conventions.BETA_FUNCTIONS and head.bare and len(args) == 2:
        a, b = (reading.lower(arg, scope) for arg in args)
        return make_gamma(a) * make_gamma(b) / make_gamma(a + b)
    if head.bare and len(args) == 1:
        if stem == r"\text{logit}":
            odds = require_scalar(reading.lower(args[0], scope), "a probability")
            return sympy.log(odds / (1 - odds), evaluate=False)
        if stem == conventions.GAMMA_FUNCTION and not table.shapes.get(head.family):
            return make_gamma(reading.lower(args[0], scope))
        if stem in conventions.DIGAMMAS and head.family not in table.operands and head.tag in ("", "'"):
            return sympy.polygamma(
                len(head.tag), require_scalar(reading.lower(args[0], scope), "ψ's argument"), evaluate=False
            )
        is_logistic = stem in (conventions.LOGISTIC, r"\text{sigmoid}") and not head.tag
        if is_logistic and (
            head.family not in table.operands
            or reading.choose("logistic", default=int(not args[0].bare and not isinstance(args[0], ast.Add)))
        ):
            reading.assumes["σ is the logistic function"] = ""
            return 1 / (1 + sympy.exp(-require_scalar(reading.lower(args[0], scope), "σ's argument"), evaluate=False))
    defined = get_key(head) in reading.env.clauses
    if (
        len(args) == 1
        and (head.family in table.operands or stem in table.sizes or get_key(head) in dict(scope.values))
        and reading.choose(f"product {format_node(node)}", default=int(not defined or not args[0].bare))
    ):
        return multiply_terms([reading.lower(head, scope), reading.lower(args[0], scope)])
    if defined:  # Q was defined, and Q(θ) is used
        formal = [replace(arg, tag="") for arg in args[:1] if arg.bare and is_greek(arg.text)]
        return reading.lower(head, bind_arguments(reading, formal, args[: len(formal)], scope, scope))
    return lower_unknown_function(reading, head, args, scope, f"`{format_node(node)}` is not defined")


def lower_unknown_function(reading: Reading, head: Node, args: Sequence[Node], scope: Scope, reason: str) -> Term:
    seed = reading.declare_family(("function", get_key(head)), f"[{format_node(head)}]", "real")
    result = [*lower_indices(reading, head, scope), *(reading.lower(arg, scope) for arg in args)]
    if reason:
        reading.uninterpreted.setdefault(seed.name, reason)
    else:
        reading.tables[seed.name] = ""
    return reading.abbreviate(UninterpretedFunction(seed, *result), format_node(head), "positive")
