"""Learn a document's model from its statements, and from the roles of its symbols."""

from collections.abc import Iterator
from copy import replace

from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek
from latentia.frontend.errors import ParseError
from latentia.frontend.semantics.environment import Clause, Environment, Law, get_key
from latentia.frontend.semantics.events import Event, Query, parse_query
from latentia.frontend.semantics.goals import CONST
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import get_variable, iter_factors
from latentia.frontend.syntax.trees import (
    EMPTY,
    format_node,
    get_default,
    make_number,
    make_product,
    make_sum,
    make_symbol,
    shift_index,
    split_offset,
    substitute_node,
)

P = make_symbol(conventions.PROBABILITY)


def match_probability(side: Node, table: SymbolTable) -> tuple[Query, bool] | None:
    """Return the probability that a side is, and whether it is its logarithm."""
    side = get_default(side)
    logarithm = isinstance(side, ast.Function) and side.text == r"\log"
    call = get_default(side.children[0]) if logarithm else side
    try:
        return (parse_query(call, table), logarithm) if isinstance(call, ast.Probability) else None
    except ParseError:
        return None


def is_posterior(query: Query) -> bool:
    """Whether `query` is about parameters given data, even if no probability makes the data random."""
    conditions = {*query.bases[1], *(get_variable(parameter).text.lower() for parameter in query.parameters)}
    return query.role == "model" and all(map(is_greek, query.bases[0])) and bool(conditions & conventions.DATA)


def is_causal(query: Query, table: SymbolTable) -> bool:
    """Whether a probability runs from causes to effects, as the factors of a model do."""
    left, given = query.bases
    latest = max(map(table.get_causal_rank, left))
    return all(table.get_causal_rank(base) <= latest for base in given) and not is_posterior(query)


def is_factor(query: Query, table: SymbolTable) -> bool:
    """Whether it is the probability of one variable given exactly its parents."""
    (event, *more), given = query.left, [e for e in query.given if not is_greek(e.base)]
    if more or query.role == "guide" or not is_causal(query, table) or any(e.form == "run" for e in (event, *given)):
        return False
    return len(given) == 1 or (not given and event.base == table.hidden and (not table.state or _is_first(event)))


def _is_first(event: Event) -> bool:
    return event.form == "member" and isinstance(event.variable.children[0], ast.Number)


def _is_array(event: Event, table: SymbolTable) -> bool:
    return event.form == "run" or (
        event.form == "bare" and table.is_whole_array(event.variable) is not False and event.base in table.arity
    )


def _add_law(env: Environment, law: Law) -> None:
    """A new factor replaces the old one, and whatever was stated about its marginals."""
    left, given = law.query.bases
    if law.query.role == "model" and given & set(env.table.latent) and left <= set(env.table.observed):
        env.laws = [
            old
            for old in env.laws
            if old.query.role == "guide"
            or old.query.component
            or not (old.query.bases[0] & left)
            or old.query.bases == (left, given)
        ]
    env.laws = [old for old in env.laws if not (old.assumed and old.query.bases == law.query.bases)]
    env.laws.append(law)


def make_constant(line: int) -> Node:
    return make_symbol(rf"\text{{constant of line {line}}}")


def _is_number(variable: Node, table: SymbolTable) -> bool:
    single = variable.bare and (variable.text, 1) not in table.families and variable.text not in table.bundles
    return single and variable.family in table.operands and not table.shapes.get(variable.family)


def record_law(env: Environment, query: Query, logarithm: bool, body: Node, line: int) -> None:
    if CONST in body.nodes and len(query.left) == 1 and _is_number(query.left[0].variable, env.table):
        kernel = substitute_node(ast.Function(body, text=r"\exp") if logarithm else body, CONST, make_number(0))
        area = ast.Integration(kernel, EMPTY, EMPTY, query.left[0].variable)
        env.normalisers[get_key(make_constant(line))] = Clause(
            make_constant(line), ast.Negate(ast.Function(area, text=r"\log")), line
        )
    body = substitute_node(body, CONST, make_constant(line))
    table, core = env.table, get_default(body)
    whole = ast.Function(body, text=r"\exp") if logarithm else body
    arrays = [e for e in query.left if _is_array(e, table)]
    if any(table.arity.get(e.base, 1) > 1 for e in arrays):  # several sequences: the law stands as a whole
        return _add_law(env, Law(query, whole, line))
    if table.state in query.bases[0] and len(arrays) == len(query.left):
        for law in _iter_chain_laws(table, core, logarithm, query, line):
            _add_law(env, law)
        return
    if table.state and arrays and table.state not in query.bases[1] and query.role == "model":
        return  # a marginal of the chain says nothing more about it
    over = r"\sum" if logarithm else r"\prod"
    if arrays and isinstance(core, ast.Reduction) and core.text == over and (letters := list(iter_bound(core))):
        points = [
            i
            for i in letters
            if any(
                isinstance(s, ast.Symbol) and table.get_base(s) in query.bases[0] and s.children[:1] == (i,)
                for s in core.nodes
            )
        ]
        if points and len(arrays) == len(query.left):
            rest = [item for item in core.lower.children if points[0].letter not in item.letters]
            inner = core.with_children(ast.List(*rest), *core.children[1:]) if rest else core.body

            def to_members(events: tuple[Event, ...]) -> tuple[Event, ...]:
                member = (points[0],)
                return tuple(
                    Event(e.base, ast.Symbol(*member, text=e.base)) if _is_array(e, table) else e for e in events
                )

            return record_law(
                env, replace(query, left=to_members(query.left), given=to_members(query.given)), logarithm, inner, line
            )
    mixture = get_default(core.children[0]) if logarithm and core.text == r"\log" else core
    if query.role == "model" and (mixture is not core or not logarithm) and _split_mixture(env, query, mixture, line):
        return
    _add_law(env, Law(query, whole, line))


def _split_mixture(env: Environment, query: Query, body: Node, line: int) -> bool:
    """p(x) = Σ_k w_k f_k(x) states both p(z = k) and p(x | z = k)."""
    table, z = env.table, env.table.hidden
    if (
        not isinstance(body, ast.Reduction)
        or body.text != r"\sum"
        or z not in table.random
        or query.given
        or len(query.left) != 1
    ):
        return False
    k, items = next(iter_bound(body), None), list(iter_factors(body.body))
    weight = next((item for item in items if isinstance(item, ast.Symbol) and item.children == (k,)), None)
    if weight is None or k is None or len(items) < 2 or query.left[0].base == z:
        return False
    _add_mixture(
        env,
        weight,
        make_product([item for item in items if item is not weight]),
        query.left[0],
        query.parameters,
        line,
        "",
    )
    return True


def _add_mixture(
    env: Environment, weight: Node, component: Node, x: Event, parameters: tuple[Node, ...], line: int, assumed: str
) -> None:
    z = env.table.hidden
    label = Event(z, make_symbol(z), weight.children[0])
    parameters = tuple(p for p in parameters if p.bare)
    matched = match_probability(component, env.table)
    laws = [Law(Query(P, (label,), (), parameters), weight, line, assumed)]
    if not matched or z not in matched[0].bases[1]:
        laws.append(Law(Query(P, (x,), (label,), parameters), component, line, assumed))
    for law in laws:
        if not assumed or not any(
            law.query.bases[0] <= old.query.bases[0]
            and old.query.role == "model"
            and z in old.query.bases[0] | old.query.bases[1]
            for old in env.laws
        ):
            _add_law(env, law)


def _iter_chain_leaves(node: Node, logarithm: bool, table: SymbolTable) -> Iterator[Node]:
    node = get_default(node)
    times = {
        s.text
        for part in node.nodes
        if isinstance(part, ast.Symbol) and table.get_base(part) in table.arity
        for s in part.children[:1]
        for s in s.nodes
    }
    if isinstance(node, ast.Add if logarithm else ast.Multiply):
        for child in node.children:
            yield from _iter_chain_leaves(child, logarithm, table)
    elif (
        isinstance(node, ast.Reduction)
        and node.text == (r"\sum" if logarithm else r"\prod")
        and all(v.text in times for v in iter_bound(node))
    ):
        yield from _iter_chain_leaves(node.body, logarithm, table)
    else:
        yield ast.Function(node, text=r"\exp") if logarithm else node


def _iter_chain_laws(table: SymbolTable, body: Node, logarithm: bool, query: Query, line: int) -> Iterator[Law]:
    """Yield the start, the step and the emission in a chain's joint probability."""
    for leaf in _iter_chain_leaves(body, logarithm, table):
        members = [
            s.with_children(*s.children[:1])
            for s in leaf.nodes
            if isinstance(s, ast.Symbol) and s.children and table.get_base(s) in query.bases[0]
        ]
        members = sorted(
            set(members),
            key=lambda s: (
                table.get_base(s) == table.state,
                -(split_offset(s.children[0]) or (0, 0))[1],
                format_node(s),
            ),
        )
        events = [Event(table.get_base(s), s) for s in members]
        if 0 < len(events) <= 2 and not any(isinstance(part, ast.Probability) for part in leaf.nodes):
            first = len(events) == 2 and all(map(_is_first, events))
            if not first:
                yield Law(Query(P, (events[0],), tuple(events[1:]), query.parameters), leaf, line)


def infer_model(env: Environment, roots: list[Node], line: int) -> bool:
    """Take the mixture or the chain that these sides spell out for the model, where none is stated. True if new."""
    table, before = env.table, len(env.laws)
    nodes = {part for node in roots for part in node.nodes}
    if table.state and table.arity.get(table.state, 1) > 1:
        return False
    if table.state:
        _infer_chain(env, nodes, line)
        return len(env.laws) > before
    for weight, component in table.mixtures:
        if weight in nodes and component in nodes and len(component.children) > 1:
            env.mixtures.append((strip_version(weight, weight.tag), strip_version(component, weight.tag)))
            x = component.children[1].left if isinstance(component.children[1], ast.Relation) else component.children[1]
            if isinstance(x, ast.Symbol) and table.get_base(x) in table.observed:
                plain = [strip_version(node, weight.tag) for node in (weight, component)]
                reason = f"the model is the mixture of line {line}"
                _add_responsibility(env, plain[0], plain[1], x, line)
                if table.hidden not in table.random:
                    if not any(table.get_base(x) in law.query.bases[0] for law in env.laws):
                        total = make_sum([weight.children[0]], ast.Multiply(*plain))
                        env.laws.append(Law(Query(P, (Event(table.get_base(x), x),), (), ()), total, line, reason))
                    continue
                _add_mixture(env, plain[0], plain[1], Event(table.get_base(x), x), (), line, reason)
    return len(env.laws) > before


def _add_responsibility(env: Environment, weight: Node, component: Node, x: Node, line: int) -> None:
    """γ_{nk} or r_{nk}, if no formula defines it, is the responsibility in this mixture."""
    share, k = ast.Multiply(weight, component), weight.children[0]
    for stem in conventions.RESPONSIBILITIES if len(x.children) == 1 and x.children[0].bare else ():
        if positions := env.table.simplexes.get((stem, 2)):
            head = ast.Symbol(*(x.children[0], k)[:: 1 if positions == (1,) else -1], text=stem, form=stem + "_{#1,#2}")
            env.presumed.setdefault(get_key(head), Clause(head, ast.Fraction(share, make_sum([k], share)), line))


def strip_version(node: Node, tag: str) -> Node:
    node = node.with_children(*(strip_version(child, tag) for child in node.children))
    return replace(node, tag="") if isinstance(node, ast.Symbol) and node.tag == tag else node


def _infer_chain(env: Environment, nodes: set[Node], line: int) -> None:
    table, z = env.table, env.table.hidden
    t, i, j = map(make_symbol, "tij")

    def make_event(time: Node, value: Node) -> Event:
        return Event(z, ast.Symbol(time, text=z), value)

    for s in sorted((s for s in nodes if isinstance(s, ast.Symbol) and s.children), key=format_node):
        s, positions = replace(s, tag=""), table.simplexes.get(s.family)
        emitted = [
            n
            for n, child in enumerate(s.children)
            if isinstance(child, ast.Symbol) and table.get_base(child) in table.observed
        ]
        if get_key(s) in env.clauses:
            continue
        if s.family == (conventions.PI, 1):
            query, body, what = Query(P, (make_event(make_number(1), j),), (), ()), s.with_children(j), "start"
        elif len(s.children) == 2 and s.text in conventions.TRANSITIONS and not emitted:
            order = (j, i) if positions == (0,) else (i, j)
            query, body, what = (
                Query(P, (make_event(t, j),), (make_event(shift_index(t, -1), i),), ()),
                s.with_children(*order),
                "transition",
            )
        elif len(s.children) == 2 and s.text in conventions.EMISSIONS and table.observed:
            x = ast.Symbol(t, text=table.observed[0])
            order = (x, j) if emitted == [0] else (j, x)
            if not emitted:  # b_{jt}, the likelihood of what was seen at that time
                timed = [table.ranges.slots.get((*s.family, n)) == table.ranges.get_range((z, 1, 0)) for n in (0, 1)]
                order = (t, j) if timed[0] else (j, t) if timed[1] else order
            query, body, what = (
                Query(P, (Event(x.text, x),), (make_event(t, j),), ()),
                s.with_children(*order),
                "emission",
            )
        else:
            continue
        if not any(law.query.bases == query.bases for law in env.laws):
            env.laws.append(Law(query, body, line, f"{s.text} holds the {what} probabilities"))


def match_factorization(
    query: Query, logarithm: bool, body: Node, table: SymbolTable
) -> dict[str, tuple[str, ...]] | None:
    """Return each variable's parents, if the body is a product of probabilities that makes up this joint one."""
    parents: dict[str, tuple[str, ...]] = {}
    hidden, body = set[str](), get_default(body)
    if logarithm and body.text == r"\log":
        logarithm, body = False, body.children[0]
    while (
        not logarithm and isinstance((body := get_default(body)), ast.Reduction) and body.text == r"\sum"
    ):  # P(w | d) = Σ_z P(w | z) P(z | d)
        if table.state or table.hidden in query.bases[0]:
            return None
        body, hidden = body.body, {table.hidden}
    leaves = list(_iter_product_leaves(body, logarithm))
    if hidden and len(leaves) == 1:
        return None  # a marginal
    for leaf in leaves:
        if (matched := match_probability(leaf, table)) is None or (matched[0].role, matched[1]) != (
            query.role,
            logarithm,
        ):
            return None
        left, given = matched[0].bases
        if left & parents.keys() and not any(e.form != "bare" for e in matched[0].left):
            return None
        ordered = sorted(left, key=table.get_causal_rank)
        parents |= {base: (*sorted(given - {base}), *ordered[:n]) for n, base in enumerate(ordered)}
    left, given = query.bases[0] | hidden, query.bases[1]
    cyclic = any(base in parents.get(other, ()) for base, others in parents.items() for other in others)
    return (
        parents
        if parents.keys() == left and not cyclic and {b for o in parents.values() for b in o} <= left | given
        else None
    )


def _iter_product_leaves(node: Node, logarithm: bool) -> Iterator[Node]:
    node = get_default(node)
    if isinstance(node, ast.Add if logarithm else ast.Multiply) or node.text == (r"\sum" if logarithm else r"\prod"):
        for child in node.children[2:] if isinstance(node, ast.Reduction) else node.children:
            yield from _iter_product_leaves(child, logarithm)
    else:
        yield node


def record_sampling(env: Environment, variable: Node, law: Node, line: int) -> None:
    """x ∼ N(μ, σ²), or x | z = k ∼ N(μ_k, σ²), is a law."""
    items, signs = (variable.children, variable.text) if isinstance(variable, ast.List) else ((variable,), "")
    if not isinstance(law, ast.NamedDensity) or not isinstance(items[0], ast.Symbol):
        return
    table = env.table
    if items[0].bare and not is_greek(items[0].text) and items[0].text.isupper():
        items = (make_symbol(table.get_base(items[0])), *items[1:])
    if not any(sign in law.text for sign in "|;"):
        law = replace(law, children=(law.head, items[0], *law.children[1:]), text="|" + law.text)
    hidden = [
        s
        for s in law.nodes
        if isinstance(s, ast.Symbol) and table.get_base(s) == table.hidden != table.get_base(items[0])
    ]
    if len(items) == 1 and hidden:
        items, signs = (items[0], hidden[0]), "|"
    if matched := match_probability(ast.Probability(P, *items, text=signs), table):
        _add_law(env, Law(matched[0], law, line))


def find_normalized_axis(name: Node, body: Node, table: SymbolTable) -> int | None:
    """Return the axis over which a defined family plainly sums to one."""
    body = get_default(body)
    if (matched := match_probability(body, table)) and not matched[1] and len(matched[0].left) == 1:
        value = matched[0].left[0].value
        return name.children.index(value) if value in name.children else None
    if (
        isinstance(body, ast.Fraction)
        and (total := get_default(body.denominator)).text == r"\sum"
        and (k := next(iter_bound(total), None))
    ):
        return next(
            (
                n
                for n, i in enumerate(name.children)
                if format_node(substitute_node(total.children[2], k, i)) == format_node(body.numerator)
            ),
            None,
        )
    return None
