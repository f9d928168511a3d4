"""Divergences, entropies and variances, rewritten as expectations; and an expectation as a sum or an integral."""

from copy import replace

from latentia.frontend import conventions
from latentia.frontend.conventions import strip_font
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.reading import Reading
from latentia.frontend.semantics.constraints import Constraint, Rank
from latentia.frontend.semantics.events import parse_query
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import EMPTY, make_number, make_sum, make_symbol, split_arguments

LAW_LETTERS = conventions.VARIATIONAL | {conventions.PROBABILITY}


def expand_moment(reading: Reading, node: Node) -> Node | None:
    """Return a call of KL, H, Var or Cov, written out."""
    stem, args = node.children[0].text, node.children[1:]
    if stem == r"\KL" and len(args) == 2:
        first = complete_distribution(reading, args[0], None)
        a, b = (ast.Function(law, text=r"\log") for law in (first, complete_distribution(reading, args[1], first)))
        return build_mean(reading, first, ast.Add(a, ast.Negate(b)))
    if (
        strip_font(stem) in conventions.ENTROPIES
        and len(args) == 1
        and (isinstance(args[0], ast.Probability) or args[0].text in LAW_LETTERS)
    ):
        law = complete_distribution(reading, args[0], None)
        return ast.Negate(build_mean(reading, law, ast.Function(law, text=r"\log")))
    if stem in (r"\Var", r"\Cov") and args:
        left, given = split_arguments(node)
        law = ast.List(EMPTY, *given, text="|" + "," * (len(given) - 1)) if given else ast.List()
        x, y = (ast.Add(v, ast.Negate(ast.Expectation(v, law))) for v in (left[0], left[-1]))
        return ast.Expectation(ast.Multiply(x, ast.Transposed(y)), law)
    return None


def complete_distribution(reading: Reading, law: Node, like: Node | None) -> Node:
    """Return a distribution with its variable written out: q as q(z), and the p beside it as the posterior."""
    table = reading.table
    if isinstance(law, ast.NamedDensity) and not set(law.text) & set("|;"):
        value = make_symbol("u~")
        shape = table.shapes.get(law.children[1].family, ())
        table.shapes.add_constraints([Constraint(value.family, shape, Rank.STRUCTURE)], shadow=True)
        return replace(law, children=(law.head, value, *law.children[1:]), text="|" + law.text)
    if isinstance(law, (ast.Probability, ast.NamedDensity, ast.Call)) or (
        isinstance(law, ast.Symbol) and law.children and law.text not in conventions.VARIATIONAL
    ):
        return law
    if not isinstance(law, ast.Symbol):
        raise ParseError("a distribution is not named")
    seen = [p for p in (*reading.nodes, *table.nodes) if isinstance(p, ast.Probability)]
    if law.bare and (law.text, 1) in table.families and not any(p.children[0].text == law.text for p in seen):
        return replace(law, children=(make_symbol("i~"),), form="")  # the weights p_i
    if like is not None and isinstance(like, ast.Probability):
        expected = split_arguments(like)[0]
        similar = [p for p in seen if p.children[0].text == law.text and split_arguments(p)[0] == expected]
        posterior = [p for p in similar if parse_query(p, table).given]
        result = next(iter(posterior or similar), ast.Probability(law, *expected, text="," * (len(expected) - 1)))
        return result.with_children(law, *result.children[1:])
    default = next((p for p in seen if p.children[0].family == law.family), None)
    return (
        default.with_children(law, *default.children[1:])
        if default
        else ast.Probability(law, make_symbol(table.hidden))
    )


def _list_variables(reading: Reading, law: Node) -> list[Node]:
    if isinstance(law, ast.Probability):
        return [event.variable for event in parse_query(law, reading.table).left]
    return [law.children[-1]] if isinstance(law, ast.Symbol) else split_arguments(law)[0]


def build_mean(reading: Reading, law: Node, body: Node) -> Node:
    variables, weighted = _list_variables(reading, law), ast.Multiply(law, body)
    named = (
        known for known in reading.env.laws if known.query.role == "model" or isinstance(known.body, ast.NamedDensity)
    )
    stated = {e.base for known in named for e in known.query.left}
    if (
        len(variables) == 1
        and reading.table.domains.get(reading.table.canonicalize_symbol(variables[0]).family) == "count"
    ):
        trials = (p.children[0] for p in reading.table.find_nodes(ast.Binomial) if p.children[1] == variables[0])
        start = ast.List(ast.Relation(variables[0], make_number(0), text="="))
        return ast.Reduction(start, next(trials, ast.Word(text="∞")), weighted, text=r"\sum")
    continuous = all(
        isinstance(v, ast.Symbol) and not reading.table.has_states(reading.table.get_base(v)) for v in variables
    )
    if continuous and (isinstance(law, ast.NamedDensity) or {reading.table.get_base(v) for v in variables} <= stated):
        return ast.Integration(weighted, ast.Empty(), ast.Empty(), *variables)
    return make_sum(variables, weighted)
