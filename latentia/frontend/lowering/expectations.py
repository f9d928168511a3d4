"""Expectations: which variables they run over, and under which distribution."""

from collections.abc import Sequence
from copy import replace

from latentia.algebra.terms import Term
from latentia.frontend import conventions
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.divergences import LAW_LETTERS, build_mean, complete_distribution
from latentia.frontend.lowering.moments import find_named_laws, lower_moment
from latentia.frontend.lowering.reading import Reading, Scope, register_lowering
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import get_variable
from latentia.frontend.syntax.trees import format_node, get_default, make_array, make_symbol, split_arguments


def _find_random_variables(reading: Reading, body: Node, bases: Sequence[str], scope: Scope) -> list[Node]:
    """Return the variables that an expectation must run over: the members that its body names, or else their arrays."""
    table, result = reading.table, dict[Node, None]()
    for part in body.nodes:
        core = get_variable(part) if isinstance(part, ast.Run) else part
        if isinstance(core, ast.Symbol) and table.is_drawn(core) and (base := table.get_base(core)) in bases:
            core = core.with_children(*core.children[:-1]) if table.notation.is_one_hot(core) else core
            free = all(child.letters <= body.letters for child in core.children)
            result[core if free else make_array(base)] = None
    wholes = {table.get_base(v): v for v in result if v.bare and table.is_whole_array(v)}
    return list(dict.fromkeys(wholes.get(table.get_base(v), table.canonicalize_symbol(v)) for v in result))


def _lower_named(reading: Reading, node: ast.Expectation, scope: Scope) -> Term | None:
    """Lower an expectation whose variables all have named laws, in the guide or else in the model."""
    table, under = reading.table, node.distribution
    cut = next((n + 1 for n, sign in enumerate(under.text) if sign in "|;"), len(under.children))
    items, conditions = under.children[:cut], {table.get_base(get_variable(v)) for v in under.children[cut:]}
    calls = [item for item in items if isinstance(item, ast.Probability)]
    if under.has_node(ast.Relation, ast.NamedDensity) or any(
        "|" in c.text and c.head.text in conventions.PROBABILITIES for c in calls
    ):
        return None
    heads = {item.text for item in items} | {call.head.text for call in calls}
    events = [*items, *(event for call in calls for event in split_arguments(call)[0])]
    excluded = {table.get_base(item.operand) for item in items if isinstance(item, ast.Negate)}  # E_{−j}
    bases = {table.get_base(get_variable(event)) for event in events} & table.random or table.random - excluded
    mentioned = {table.get_base(symbol) for symbol in reading.env.iter_dependencies(node.body)} & bases - conditions
    guide = find_named_laws(reading, "guide").keys()
    if mentioned & guide and heads.isdisjoint(conventions.PROBABILITIES):
        return lower_moment(reading, node.body, "guide", bases - {*table.observed} - conditions | bases & guide, scope)
    # A latent variable may be averaged under its posterior, and so is any variable that is conditioned on an effect.
    earliest = min(map(table.get_causal_rank, mentioned), default=len(table.order))
    is_posterior = any(table.get_causal_rank(base) > earliest for base in conditions) or bool(
        heads & conventions.VARIATIONAL
    )
    if is_posterior or not find_named_laws(reading, "model"):
        return None
    if mentioned & {*table.latent} and table.observed and not mentioned & {*table.observed} and not calls:
        reading.caveats.append(f"`{format_node(node)}` does not say under which distribution it is taken")
        if not reading.choose("prior expectation"):
            return None
    return lower_moment(reading, node.body, "model", bases - conditions, scope)


@register_lowering(ast.Expectation)
def _lower_expectation(reading: Reading, node: ast.Expectation, scope: Scope) -> Term:
    body, under = node.children
    table, items = reading.table, [get_default(child) for child in under.children]
    if (moment := _lower_named(reading, node, scope)) is not None:
        return reading.abbreviate(moment, format_node(node))
    if items and isinstance(items[0], ast.Relation) and items[0].text == "∼":
        variable, law = items[0].children
        if isinstance(law, ast.NamedDensity) and len(law.children) == 3:
            law = replace(law, children=(law.head, variable, *law.children[1:]), text="|,")
        elif isinstance(law, ast.Symbol) or (
            isinstance(law, ast.Probability) and isinstance(law.children[1], ast.Word)
        ):
            letter, rest = (law, ()) if isinstance(law, ast.Symbol) else (law.children[0], law.children[2:])
            law = ast.Probability(letter, variable, *rest, text=law.text if rest else "")
        return reading.lower(build_mean(reading, law, body), scope)
    if len(items) == 1 and isinstance(items[0], (ast.Probability, ast.NamedDensity)):
        if {i.letter for v in split_arguments(items[0])[0] for i in v.children if isinstance(v, ast.Symbol)} & {
            v.letter for p in body.nodes if isinstance(p, ast.Reduction) for v in iter_bound(p)
        }:
            reading.caveats.append("an expectation names one member, and its body runs over all of them")
        return reading.lower(build_mean(reading, items[0], body), scope)
    if len(items) == 1 and isinstance(items[0], ast.Negate) and table.variational:  # over every factor but one
        others = [make_symbol(base) for base in table.latent if base != table.get_base(items[0].operand)]
        return reading.lower(ast.Expectation(body, ast.List(*others, text="," * (len(others) - 1))), scope)
    cut = next((n + 1 for n, sign in enumerate(under.text) if sign in "|;"), len(items))
    named = [
        v
        for v in items[:cut]
        if isinstance(v, ast.Symbol) and table.get_base(v) in table.random and v.text not in LAW_LETTERS
    ]
    head = next(
        (
            v
            for v in items[:1]
            if isinstance(v, ast.Symbol)
            and v.text in conventions.PROBABILITIES | conventions.VARIATIONAL
            and v not in named
        ),
        None,
    )
    given = items[cut:] + [
        v for v in items[:cut] if isinstance(v, ast.Symbol) and v.text in conventions.PARAMETERS and v not in named
    ]
    if any(not isinstance(v, ast.Empty) and v != head and v not in named + given for v in items):
        raise ParseError("it is not clear under which distribution it is taken")
    conditions = {table.get_base(get_variable(v)) for v in given}
    bases = [table.get_base(v) for v in named] or [b for b in table.latent if b not in conditions]
    variables = [v for v in named if v.children] or _find_random_variables(reading, body, bases, scope) or named
    variables = variables or _find_random_variables(reading, body, sorted(table.random - conditions), scope)
    if head is not None and head.text in conventions.VARIATIONAL:
        inner = [
            p
            for p in body.nodes
            if isinstance(p, ast.Probability) and p.head == head and p.letters <= body.letters | {head.letter}
        ]
        if inner or not variables:
            return reading.lower(
                build_mean(reading, inner[0] if inner else complete_distribution(reading, head, None), body), scope
            )
    if not variables:
        raise ParseError("nothing in it is known to be random")
    signs = "," * (len(variables) - 1)
    options = [
        ast.Probability(
            head or make_symbol(conventions.PROBABILITY),
            *variables,
            *given,
            text=signs + ("|" + "," * len(given))[: len(given)],
        )
    ]
    if head is None and not conditions & table.random and {table.get_base(v) for v in variables} <= {*table.latent}:
        # The author has not said: the posterior at the old or the current parameters, or q, or the prior.
        data = [make_array(base) for base in table.observed[:1] if base in table.arity]
        data = data or [make_symbol(base) for base in table.observed[:1]]
        old = [given] if given else [[v] for v in table.old_parameters[:1]] + [[]]
        rights = [[*data, *more] for more in old if data or more]
        posteriors = [
            ast.Probability(make_symbol(conventions.PROBABILITY), *variables, *r, text=signs + "|" + "," * (len(r) - 1))
            for r in rights
        ]
        inferred = [ast.Probability(make_symbol(conventions.GUIDE), *variables, text=signs)] * table.variational
        options = inferred + posteriors + options
        if len(options) > 1 and not (inferred and len(variables) == 1):
            reading.caveats.append(f"`{format_node(node)}` does not say under which distribution it is taken")
    law = options[reading.choose("expectation", len(options)) % len(options)]
    return reading.lower(build_mean(reading, law, body), scope)
