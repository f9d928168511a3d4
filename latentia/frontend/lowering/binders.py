"""Sums, products and maxima as terms."""

from copy import replace

from sympy import Mul, S

from latentia.algebra import terms
from latentia.algebra.document_terms import InfiniteSeries, make_cases
from latentia.algebra.terms import IndexRange, Term, Var
from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.operators import lower_condition, make_membership, require_scalar
from latentia.frontend.lowering.reading import Reading, RestartLowering, Scope, make_slots, register_lowering
from latentia.frontend.lowering.symbols import (
    build_index_ranges,
    declare_free_family,
    get_states,
    get_value_range,
    lower_index,
    lower_indices,
    lower_range,
)
from latentia.frontend.semantics.environment import get_key
from latentia.frontend.semantics.ranges import get_limits
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.trees import format_node, make_number

_BINDERS = {r"\sum": terms.Sum, r"\prod": terms.Prod, r"\max": terms.Maximum, r"\min": terms.Minimum}


def is_whole(reading: Reading, node: Node, scope: Scope) -> bool:
    """Whether a bare symbol is the whole array of a variable's members, rather than a typical one."""
    table = reading.table
    if not node.bare or (is_array := table.is_whole_array(node)) is False:
        return False
    if get_key(table.canonicalize_symbol(node)) in dict(scope.values) and node.text == table.get_base(node):
        return False
    return is_array or bool(reading.choose("whole", default=int(table.arrays_by_default)))


def require_finite(reading: Reading, variable: Node, inferred: bool = False) -> None:
    """A continuous variable that is summed over is given a few values: what holds for all such holds for densities."""
    base = reading.table.get_base(variable)
    if base not in reading.finite and not reading.table.has_states(base):
        reading.finite.add(base)
        if not inferred:  # under q a stated density is just a function, but as a weight it must sum to one
            reading.marginalized.add(base)
        raise RestartLowering


def _infer_range(reading: Reading, variable: Node, body: Node, scope: Scope) -> tuple[Term, Term]:
    """Return the range of a sum that gives none: that of the first slot where its index stands."""
    table = reading.table
    if (
        table.get_base(variable) in table.alphabets
        or variable.children
        or (table.get_base(variable) in table.random and variable.text not in table.labels)
    ):
        require_finite(
            reading,
            variable,
            any(isinstance(p, ast.Probability) and p.head.text in conventions.VARIATIONAL for p in body.nodes),
        )
        return get_states(reading, table.get_base(variable))
    for part in body.nodes:
        if isinstance(part, ast.Symbol) and variable in part.children:
            position = part.children.index(variable)
            if table.notation.is_one_hot(part) and position == len(part.children) - 1:
                return get_states(reading, table.get_base(part))
            for n, child in enumerate(part.children[:position], 1):
                if any(
                    s.text == f"#{n}" for s in table.ranges.get_range((*part.family, position), variable.text)[1].nodes
                ):
                    scope = scope.bind((f"#{n}", "", 0), lower_index(reading, child, scope))
            return lower_range(reading, table.ranges.get_range((*part.family, position), variable.text), scope)
        if isinstance(part, ast.Relation) and part.right == variable and table.get_base(part.left) in table.random:
            return get_states(reading, table.get_base(part.left))
    if variable.text in table.labels:
        return get_states(reading, table.hidden)
    if is_greek(variable.text) and variable.text not in table.notation.bound:
        raise ParseError("it ranges over a continuous quantity")
    return lower_range(reading, table.ranges.get_letter_range(variable.text), scope)


@register_lowering(ast.Reduction)
def _lower_reduction(reading: Reading, node: ast.Reduction, scope: Scope) -> Term:
    under, top, body = node.children
    if node.text not in _BINDERS:
        raise ParseError(f"the value of {node.text[1:]} is not computed")
    if not under.children:  # Σ x_i runs over the one index that is free in it
        known = {key[0] for key, _ in scope.values}
        letters = [
            i
            for p in body.nodes
            if isinstance(p, ast.Symbol)
            for i in p.children
            if i.bare and i.letter in body.letters
        ]
        letters = list(dict.fromkeys(i for i in letters if i.text not in known and reading.table.is_index(i)))
        if not letters:
            raise ParseError("a sum has no index")
        chosen = letters[reading.choose(f"index of {format_node(node)}", len(letters))]
        return reading.lower(node.with_children(ast.List(chosen), top, body), scope)
    item, *rest = under.children
    if isinstance(item, ast.Multiply):
        return reading.lower(node.with_children(ast.List(*item.children, *rest), top, body), scope)
    if (
        item.bare
        and rest
        and isinstance(rest[-1], ast.Relation)
        and get_limits(node, rest[-1])
        and item.letter not in rest[-1].letters
    ):
        item = (
            rest[-1].with_children(item, *rest[-1].children[1:]) if len(rest[-1].children) == 2 else item
        )  # Σ_{i,j=1}^n
    variable = next(iter_bound(node.with_children(ast.List(item), top, body)), None)
    if variable is None:
        raise ParseError("it is not clear what a sum runs over")
    bounds, tests = get_limits(node, item), list[Node]()
    if (
        isinstance(item, ast.Relation)
        and not bounds
        and not (item.text == "=" and item.right == make_number(1) and variable.bare)
    ):
        if item.text == "∈":
            if (over := _lower_set_reduction(reading, node, variable, scope)) is not None:
                return over
        else:
            tests = [item]
    while rest and isinstance(rest[0], ast.Relation) and variable in rest[0].left.nodes:
        tests.append(rest.pop(0))
    inside = node.with_children(ast.List(*rest), top, body) if rest else body
    core = item.left if isinstance(item, ast.Relation) else item
    indexing = any(isinstance(part, ast.Symbol) and variable in part.children for part in inside.nodes)
    if isinstance(core, ast.Run) or (not indexing and is_whole(reading, variable, scope)):
        return _lower_path_reduction(
            reading, node.text, core if isinstance(core, ast.Run) else variable, bounds, inside, scope
        )
    if bounds and bounds[1].text != "∞" and reading.table.get_base(variable) in reading.table.random:
        bounds = None if reading.table.get_base(variable) in reading.finite else bounds
    lo, hi = (
        lower_range(reading, bounds, scope)
        if bounds
        else _infer_range(reading, variable, ast.List(inside, *tests), scope)
    )
    i, variable = scope.make_fresh_index(variable.text, lo, hi), reading.table.canonicalize_symbol(variable)
    within = scope.bind_member(get_key(variable), lower_indices(reading, variable, scope), i)
    term = reading.lower(inside, within)
    if tests:
        test = Mul(*(lower_condition(reading, test, within) for test in tests))
        if node.text not in (r"\sum", r"\prod"):
            raise ParseError("a maximum has a condition")
        term = test * term if node.text == r"\sum" else make_cases((test, term), (S.One, S.One))
    if node.text != r"\sum":
        term = require_scalar(term, f"the body of {node.text}")
    if hi is S.Infinity and node.text != r"\sum":
        raise ParseError("a product has no end")
    return (InfiniteSeries if hi is S.Infinity else _BINDERS[node.text])(term, i, lo, hi)


def _lower_set_reduction(reading: Reading, node: Node, variable: Node, scope: Scope) -> Term | None:
    """Return a sum over the data, x ∈ D, or over one cluster, i ∈ C_k. None if the set is just the variable's range."""
    table, (item, *rest) = reading.table, node.children[0].children
    if table.get_base(variable) in table.alphabets:
        return None
    among, body = (
        item.children[1],
        node.with_children(ast.List(*rest), *node.children[1:]) if rest else node.children[2],
    )
    data = not table.is_index(variable) and not table.has_states(variable.text) and variable.text not in table.latent
    data |= among.text in conventions.DATA_SETS and variable.text in table.observed
    if isinstance(among, ast.Symbol) and not among.children and not data:
        return None
    if not isinstance(among, ast.Symbol) or len(among.children) > 1 or node.text not in (r"\sum", r"\prod"):
        if isinstance(among, (ast.Symbol, ast.Call, ast.Set, ast.Entry)):
            raise ParseError("a sum runs over a set that is not known")
        return None
    i = scope.make_fresh_index("n")
    lo, hi = lower_range(
        reading,
        table.ranges.get_range((variable.text, 1, 0) if data else _find_slot(variable, body), conventions.SAMPLE),
    )
    value = i
    if data:
        like = declare_free_family(reading, (variable.text, "∈", len(variable.children)))
        value = Var(reading.get_name(("data", variable.text), f"{variable.text}_{{#1}}"), (i,), like.shape)
        declared = reading.declarations[like.name]
        reading.declarations.setdefault(value.name, replace(declared, var=value.at(*make_slots(1)), ranges=()))
    term = reading.lower(body, scope.bind_member(get_key(variable), lower_indices(reading, variable, scope), value))
    if among.children:
        test = make_membership(reading, among, i, scope)
        term = test * term if node.text == r"\sum" else make_cases((test, term), (S.One, S.One))
    return _BINDERS[node.text](term, i, lo, hi)


def _find_slot(variable: Node, body: Node) -> tuple[str, int, int]:
    part = next((part for part in body.nodes if isinstance(part, ast.Symbol) and variable in part.children), None)
    return (*part.family, part.children.index(variable)) if part else (conventions.OBSERVED, 1, 0)


def _lower_path_reduction(
    reading: Reading, sign: str, array: Node, result: tuple[Node, Node] | None, body: Node, scope: Scope
) -> Term:
    """Return a sum or a maximum over every value of an array, or of a run of its members."""
    table, core = reading.table, array.template if isinstance(array, ast.Run) else array
    if sign not in (r"\sum", r"\max"):
        raise ParseError("only a sum or a maximum can run over a whole sequence")
    require_finite(reading, core)
    base = table.get_base(core)
    count = len(core.children) or table.arity.get(base, 1)
    cell = declare_free_family(reading, (base, core.tag, count), True)
    if isinstance(array, ast.Run):
        i = scope.make_fresh_index("t")
        spans = [IndexRange(i, *lower_range(reading, (array.first, array.last), scope))]
        cell = cell.at(*lower_indices(reading, core, scope.bind((array.text, "", 0), i)))
    else:
        spans = list(build_index_ranges(reading, base, count))
        scope = replace(scope, members=tuple(pin for pin in scope.members if pin[0][:2] != (base, core.tag)))
    values = lower_range(reading, result, scope) if result else get_value_range(reading, (base, count), cell.indices)
    return (terms.SumPaths if sign == r"\sum" else terms.MaxPaths).over(
        reading.lower(body, scope), cell, *values, spans
    )
