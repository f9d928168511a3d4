"""Attach subscripts and superscripts to their base."""

from latentia.frontend import conventions
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.operator_scopes import expand_slice
from latentia.frontend.syntax.rows import is_prose
from latentia.frontend.syntax.trees import EMPTY, make_number, make_symbol


def add_implicit_index(items: tuple[Node, ...]) -> tuple[Node, ...]:
    """Return the `items` under a sum with its bound variable first: Σ_{z_i = k} binds i."""
    if (
        len(items) == 1
        and isinstance(items[0], ast.Relation)
        and items[0].text in "=≠"
        and isinstance(items[0].right, ast.Symbol)
    ):
        variable = items[0].left
        if isinstance(variable, ast.Scripted):
            inside = [
                *variable.subscripts.children,
                *(mark.children[0] for mark in variable.marks.children if mark.children),
            ]
            return (*inside[:1], *items)
    return items


def is_mark(part: Node) -> bool:
    if isinstance(part, ast.Mark):
        inside = part.operand
        return (
            inside.bare
            or isinstance(inside, (ast.Number, ast.Word))
            or (
                isinstance(inside, ast.Add)
                and inside.children[-1] in (make_number(1), make_number(-1))
                and inside.children[0].bare
            )
        )
    return True


def list_conditions(node: Node) -> tuple[Node, ...]:
    return node.children if isinstance(node, (ast.List, ast.Set, ast.Indicator)) else (node,)


def _list_indices(subscript: Node) -> list[Node]:
    if isinstance(subscript, ast.List):
        return [index for item in subscript.children for index in _list_indices(item)]
    if (
        isinstance(subscript, ast.Call) and not subscript.text and not subscript.children[1].bare
    ):  # i(t+1), but not a(j)
        return [subscript.head, subscript.children[1]]
    return (
        [] if subscript == EMPTY else list(subscript.children) if isinstance(subscript, ast.Multiply) else [subscript]
    )


def attach_scripts(base: Node, subscript: Node, superscripts: list[Node]) -> Node:
    """Return `base` with its scripts. A symbol stays `Scripted` until name resolution tells indices from versions."""
    marks = [
        part
        for part in superscripts
        if isinstance(part, ast.Word) or (isinstance(part, ast.Mark) and is_mark(part)) or is_prose(part.text)
    ]
    powers = [part.operand if isinstance(part, ast.Mark) else part for part in superscripts if part not in marks]
    transposes = [mark for mark in marks if mark.text == "⊤"]
    marks = [mark for mark in marks if mark not in transposes]
    if (
        isinstance(base, ast.Power)
        and isinstance(base.base, (ast.Symbol, ast.Scripted))
        and (marks or subscript != EMPTY)
    ):
        powers, base = [base.exponent, *powers], base.base  # (σ²)^{new}
    if base == make_number(1) and isinstance(subscript, (ast.Relation, ast.Set, ast.List, ast.Indicator)):
        return ast.Indicator(*list_conditions(subscript))
    if (
        isinstance(base, ast.Symbol)
        and base.text in conventions.INDICATORS
        and all(isinstance(c, ast.Relation) for c in list_conditions(subscript))
    ):
        return ast.Indicator(*list_conditions(subscript))
    if (
        isinstance(base, (ast.Symbol, ast.Scripted))
        and (marks or subscript != EMPTY)
        and not (isinstance(base, ast.Scripted) and isinstance(subscript, ast.Relation))
    ):
        old = (base.subscripts.children, base.marks.children) if isinstance(base, ast.Scripted) else ((), ())
        distribution = isinstance(subscript, ast.List) and subscript.tag  # f_{(m, Σ)}
        indices = [*old[0], *([subscript] if distribution else _list_indices(subscript))]
        base = ast.Scripted(ast.List(*indices), ast.List(*old[1], *marks), text=base.text)
        cut = next(
            (i for i in [*indices, *(m.children[0] for m in marks if m.children)] if isinstance(i, ast.Slice)), None
        )
        base = expand_slice(base, cut) if cut else base
    elif isinstance(base, ast.Norm):
        base = (
            base
            if subscript in (EMPTY, make_number(2), make_symbol(conventions.FROBENIUS))
            else ast.UnknownMacro(base.operand, subscript, text=r"\|")
        )
    elif isinstance(base, (ast.Set, ast.List)) or (
        isinstance(base, (ast.Scripted, ast.Symbol)) and isinstance(subscript, ast.Relation)
    ):
        base = base if subscript == EMPTY else ast.IndexedSet(base, subscript, *powers)
        powers = powers if subscript == EMPTY else []
    elif subscript != EMPTY:
        related = any(isinstance(item, ast.Relation) for item in list_conditions(subscript))
        base = ast.IndexedSet(base, subscript, *powers) if related else ast.Entry(base, *_list_indices(subscript))
        powers = [] if related else powers
    if not isinstance(base, (ast.Scripted, ast.Run)):
        for mark in marks:
            base = ast.Power(base, mark.operand) if isinstance(mark, ast.Mark) else ast.Primed(base, text=mark.text)
    for power in powers:
        base = ast.Power(base, power)
    return ast.Transposed(base) if transposes else base
