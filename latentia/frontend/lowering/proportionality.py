"""In which quantities "∝" and "+ const" are meant."""

from latentia.algebra.terms import Term, Var
from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek
from latentia.frontend.lowering.reading import TOP, Reading
from latentia.frontend.lowering.symbols import lower_indices
from latentia.frontend.semantics.environment import Name, get_key
from latentia.frontend.semantics.events import parse_query
from latentia.frontend.semantics.goals import Goal, find_unknowns, is_optimum
from latentia.frontend.semantics.prose import Cue
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import get_variable
from latentia.frontend.syntax.trees import format_node, get_default, split_arguments, split_offset, split_tag
from latentia.verifier.slicing import collect_dependencies


def _list_subjects(goal: Goal, reading: Reading) -> tuple[list[list[Node]], bool]:
    """Return what a proportionality may be in, and whether it must be in all of that."""
    table, head = reading.table, get_default(goal.head)
    for side in map(get_default, (goal.left, goal.right)):
        if is_optimum(side) and (variables := list(iter_bound(side))):
            return [variables], True
    stems = {symbol.text for side in (goal.left, goal.right) for symbol in reading.env.iter_dependencies(side)}
    if any(table.expand_parameters({variable.text}, "") & stems for variable in goal.varying):
        return [list(goal.varying)], True
    while isinstance(head, (ast.Negate, ast.Derivative)) or (isinstance(head, ast.Function) and head.text == r"\log"):
        head = get_default(head.children[0])
    symbols: list[Node] = list(dict.fromkeys(s for s in reading.nodes if isinstance(s, ast.Symbol)))
    parameters = [s for s in symbols if s.text in table.parameter_stems and not s.tag]
    hinted = (
        [[goal.next_variable]]
        if goal.next_variable in symbols or goal.next_variable.text in {s.text for s in symbols}
        else []
    )
    if isinstance(head, ast.Probability):
        query = parse_query(head, table)
        local = [e.value if e.value is not None and isinstance(e.value, ast.Symbol) else e.variable for e in query.left]
        if not query.bases[0] & set(table.observed):
            return [[get_variable(v) for v in local]], True
        hidden = [e.value or e.variable for e in query.left if e.base in table.latent]
        given = [get_variable(v) for v in split_arguments(head)[1] if is_greek(get_variable(v).text)]
        groups = [parameters, given, *hinted, hidden, [get_variable(v) for v in local]]
        groups = groups[:-1] if given and Cue.LIKELIHOOD in goal.cues else groups  # a likelihood is no function of data
        return [group for n, group in enumerate(groups) if group and group not in groups[:n]], False
    if isinstance(head, (ast.Call, ast.NamedDensity)) and len(head.children) > 1:
        first = [get_variable(child) for child in head.children[1:] if isinstance(get_variable(child), ast.Symbol)]
        current = [v for v in first if v.text in table.parameter_stems and not v.tag]
        return [
            group for group in (first[:1] * (isinstance(head, ast.NamedDensity)), current, *hinted, first[:1]) if group
        ], False
    if isinstance(head, ast.Symbol) and head.children and head.children[-1].bare:
        return [[head.children[-1]], *[[i] for i in head.children[:-1] if i.bare]], True
    return [group for group in (parameters, *hinted) if group], False


def find_varying(goal: Goal, reading: Reading, lhs: Term, rhs: Term) -> tuple[Term, ...]:
    table, given = reading.table, reading.build_context()
    options, strict = _list_subjects(goal, reading)
    if not options:
        reading.caveats.append("it does not say in which quantities it is constant")
    if (n := reading.choose("in what", len(options) + 1)) == len(options):  # the most that it could claim
        return (*(reading.declarations[name].var for name in reading.keys), *(s.index for s in reading.free.values()))
    chosen = options[n]
    names, result = set[Name](), list[Term]()
    for v in chosen:
        stems = table.expand_parameters({v.text}, "") if v.bare and is_greek(v.text) else {v.text, table.get_base(v)}
        names |= {(stem, v.tag) for stem in stems}
        names |= find_unknowns(reading.env, v)
        result += [s.index for name, s in reading.free.items() if v.bare and name == format_node(v)]
        result += [
            reading.declarations[n].var
            for n, tag in reading.tables.items()
            if tag == v.tag and _is_controlled_by(reading, v, n)
        ]
    members = {get_key(v): v for v in chosen if strict and v.children and all(map(split_offset, v.children))}
    for name, key in reading.keys.items():
        var = reading.declarations[name].var
        if key in members and all(
            isinstance(i, ast.Number) or format_node(i) in reading.free for i in members[key].children
        ):
            result.append(var.at(*lower_indices(reading, members[key], TOP)))  # q(μ_k) is in μ_k alone
        elif key[:2] in names or (key[0], split_tag(key[1])[1]) in names:
            result.append(var)
    if not strict:
        shown = collect_dependencies([lhs], given) & collect_dependencies([rhs], given)
        result = [term for term in result if not isinstance(term, Var) or term.name in shown]
    return tuple(dict.fromkeys(result))


def _is_controlled_by(reading: Reading, variable: Node, table: str) -> bool:
    """Whether an unstated distribution changes with this variable: p with θ, and q with itself."""
    guess = table.startswith(tuple(conventions.VARIATIONAL))
    return guess == (variable.text in conventions.VARIATIONAL) and (
        guess or (is_greek(variable.text) and variable.text not in reading.table.random)
    )
