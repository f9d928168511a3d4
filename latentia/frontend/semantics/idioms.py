"""Recognisers for the idioms that `notation.py` rewrites. `nodes` are all the nodes of `links`."""

from collections.abc import Sequence

from latentia.frontend import conventions
from latentia.frontend.conventions import LATENT, is_greek, strip_font
from latentia.frontend.semantics.usage import Link, iter_operands
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.operator_scopes import RUN_INDEX
from latentia.frontend.syntax.patterns import ONE, ZERO, match_simplex
from latentia.frontend.syntax.trees import make_symbol, split_arguments


def find_latin_parameters(nodes: Sequence[Node], operands: set[str]) -> list[str]:
    """Return the w of p(w) and p(y | w), for real weights: a parameter with a prior, though no Greek letter."""
    density = make_symbol(conventions.DENSITY)
    calls = [n for n in nodes if isinstance(n, ast.Probability) or (isinstance(n, ast.Call) and n.head == density)]
    marginals = (call for call in calls if len(call.children) == 2 and call.head.text not in conventions.VARIATIONAL)
    priors = {call.children[1].text for call in marginals if call.children[1].bare}
    given = {event.text for call in calls for event in split_arguments(call)[1] if event.bare}
    indexed = {part.text for node in nodes if isinstance(node, ast.Symbol) and node.children for part in node.nodes}
    return sorted(priors & given & operands & conventions.LATIN_PARAMETERS - indexed)


def find_dummy_variables(links: Sequence[Link], nodes: Sequence[Node], variables: set[str]) -> dict[str, str]:
    """Map the s of Σ_{s ∈ T} p(s) to the variable t ∈ T, of which it is another value."""
    free = {letter for a, _, b in links for letter in a.letters | b.letters}
    items = (item for node in nodes if isinstance(node, ast.Reduction) for item in node.lower.children)
    ranges = (item.children for item in items if item.text == "∈")
    members = [(v.text, among) for v, among, *_ in ranges if v.bare and v.text in variables]
    return {s: t for s, first in members for t, second in members if first == second and s not in free and t in free}


def find_marginal_counts(links: Sequence[Link], nodes: Sequence[Node]) -> set[tuple[str, int]]:
    """Return the families of counts such as n_{dt} and n_{wt}, which only their indices' letters tell apart."""
    totals = [(a, b) for a, _, b in links if a.text in conventions.COUNTS and b.text == r"\sum"]
    pairs = [(a, s) for a, b in totals for s in (*b.nodes, *(other for other, _ in totals)) if s.family == a.family]
    symbols = (node for node in nodes if isinstance(node, ast.Symbol) and node.text not in conventions.TRANSITIONS)
    neighbors = {frozenset((i, j)) for symbol in symbols for i in symbol.children for j in symbol.children if i != j}
    return {
        a.family
        for a, other in pairs
        if all(i.bare for i in a.children + other.children)
        and frozenset({*a.children} ^ {*other.children}) in neighbors
    }


def is_aligned(word: Node) -> bool:
    """Whether `word` is indexed by an alignment, as e_{a_j} is."""
    match word:
        case ast.Symbol(children=(index,)) if not is_greek(word.text):
            return bool(index.children) and not isinstance(index, ast.Add)
    return False


def is_energy(left: Node, right: Node) -> bool:
    """Whether `left` = `right` is like E(s) = −Σ J_ij s_i s_j, which is no expectation."""
    if left.form != "E(" or not (state := left.children[0]).bare or state.text not in right.letters:
        return False
    is_summed = any(state in iter_bound(node) for node in right.find_all(ast.Reduction))
    has_weights = any(node.text == conventions.PROBABILITY for node in right.nodes)
    return not (is_summed or has_weights or right.has_node(ast.Probability, ast.Expectation, ast.Integration))


def match_juxtaposed_run(node: Node) -> ast.Run | None:
    """Return x_1, ..., x_n for x_1 x_2 ⋯ x_n, which the grammar takes for a product."""
    is_product = isinstance(node, ast.Reduction) and node.text == r"\prod" and isinstance(node.body, ast.Symbol)
    if not is_product or [variable.text for variable in iter_bound(node)] != [RUN_INDEX]:
        return None
    lower, upper, body = node.children
    return ast.Run(body, lower.children[0].children[1], upper, text=RUN_INDEX)


def is_named_value(node: Node) -> bool:
    """Whether `node` is q_t = S_j, rather than X_i = x_i or z_i = z_j."""
    match node:
        case ast.Relation(text="=", children=(ast.Symbol() as variable, ast.Symbol(children=(index,)) as value)):
            if strip_font(variable.text).lower() != strip_font(value.text).lower():
                return index.bare and index not in variable.nodes and strip_font(value.text) in conventions.STATE_NAMES
            is_timed = any(conventions.TIME in time.letters for time in variable.children[:1])
            return is_timed and index.bare and index.text in conventions.STATE_INDICES
    return False


def find_one_hot(links: Sequence[Link], nodes: Sequence[Node]) -> set[tuple[str, int]]:
    """Return the families such as z_{nk}, of which exactly one member along the last index is 1."""
    arguments = [event for node in nodes if isinstance(node, ast.Probability) for event in node.children[1:]]
    events = [
        e for e in arguments if isinstance(e, ast.Relation) and isinstance(e.left, ast.Symbol) and e.left.children
    ]
    ones = (event.left for event in events if event.right == ONE)
    symbols = [s for s in ones if s.children[1:] or s.children[0].text in conventions.COMPONENT_INDICES]
    labels = {LATENT} | {event.text for event in arguments} & conventions.ONE_HOT
    for exponent in (n.exponent for n in nodes if isinstance(n, ast.Power) and n.exponent.text in labels):
        is_entry = exponent.family == (LATENT, 1) and exponent.children[0].text in conventions.ONE_HOT_INDICES
        symbols += [exponent] if is_entry or exponent.children[1:] else []
    operands = (s for a, _, b in links for side in (a, b) for s in iter_operands(side) if s.text in labels)
    symbols += [s for s in operands if len(s.children) == 2 and s.children[1].text in conventions.ONE_HOT_INDICES]
    binary = {a.family for a, sign, b in links if sign == "∈" and isinstance(b, ast.Set) and b.children == (ZERO, ONE)}
    binary |= {
        a.family for a, _, b in links if isinstance(b, ast.Cases) and [r.children[0] for r in b.children] == [ONE, ZERO]
    }
    simplexes = filter(None, (match_simplex(*link) for link in links))
    symbols += [s for s, axes in simplexes if s.family in binary and axes == (len(s.children) - 1,)]
    sums = (node.children for node in nodes if isinstance(node, ast.Add) and node.children[1:])
    complemented = {
        second.operand.family for first, second, *_ in sums if first == ONE and isinstance(second, ast.Negate)
    }
    return {s.family for s in symbols} - complemented - {event.left.family for event in events if event.right != ONE}
