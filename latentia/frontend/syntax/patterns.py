"""Small patterns that later passes match on the AST."""

from collections.abc import Iterator

from latentia.frontend import conventions
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.trees import get_default, make_number

ZERO, ONE, TWO = map(make_number, range(3))


def get_variable(event: Node) -> Node:
    """Return the symbol that an argument of p(...) is about."""
    is_wrapper = isinstance(event, (ast.Relation, ast.Run, ast.Power, ast.List, ast.Set))
    return get_variable(event.children[0]) if is_wrapper and event.children else event


def _iter_flattened(node: Node, node_class: type[Node]) -> Iterator[Node]:
    if isinstance(node := get_default(node), (node_class, ast.Negate)):
        for child in node.children:
            yield from _iter_flattened(child, node_class)
    else:
        yield node


def iter_summands(node: Node) -> Iterator[Node]:
    """Yield the terms of `node`, without their signs."""
    return _iter_flattened(node, ast.Add)


def iter_factors(node: Node) -> Iterator[Node]:
    return _iter_flattened(node, ast.Multiply)


def match_complement(node: Node) -> Node | None:
    """Return the p of 1 − p."""
    match get_default(node):
        case ast.Add(children=(first, ast.Negate(operand=ast.Symbol() as symbol))) if first == ONE:
            return symbol
    return None


def match_simplex(a: Node, sign: str, b: Node) -> tuple[Node, tuple[int, ...]] | None:
    """Return the symbol and the summed axes, if the link says that a family sums to one."""
    a, b = (b, a) if a == ONE else (a, b)
    indices: list[Node] = []
    while isinstance(a := get_default(a), ast.Reduction) and a.text == r"\sum":
        a, indices = a.body, [*indices, *iter_bound(a)]
    if sign in ("=", "!=", ":=") and b == ONE and isinstance(a, ast.Symbol) and set() < set(indices) <= set(a.children):
        return a, tuple(sorted(map(a.children.index, indices)))
    return None


def is_constraint(node: Node) -> bool:
    """Whether `node` is Σπ − 1 or 1 − Σπ."""
    parts = list(iter_summands(node))
    return len(parts) == 2 and ONE in parts and any(part.text == r"\sum" for part in parts)


def is_exponential(node: Node) -> bool:
    return (isinstance(node, ast.Function) and node.text == r"\exp") or (
        isinstance(node, ast.Power) and node.base.text == conventions.EULER
    )
