r"""States and words that a worked example calls by name, as in a_{HC} and δ_2(\text{rain})."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from copy import replace

from latentia.frontend import conventions
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.rows import is_prose
from latentia.frontend.syntax.trees import make_symbol, rewrite_nodes

NAMED = "named"  # the tag of a number that stands for a name
_VERSIONS = {"old", "new", "ml", "mle", "map", "true", "init", "next", "prev"}


def _get_state_name(node: Node) -> str:
    text = node.text[6:-1].strip().lower() if is_prose(node.text) else node.text
    named = node.bare and (
        text not in _VERSIONS
        if is_prose(node.text)
        else len(text) == 1 and (text.isupper() or text == conventions.ARTICLE)
    )
    return text * named


def _iter_slots(node: Node) -> Iterator[tuple[object, Node]]:
    """Yield each subscript and argument, with what identifies its slot."""
    if isinstance(node, ast.Scripted):
        yield from (((node.text, "_", n), item) for n, item in enumerate(node.subscripts.children))
    elif isinstance(node, ast.Call):
        yield from _iter_slots(node.head)
        for n, item in enumerate(node.children[1:]):
            yield (
                ((item.left.text, "="), item.right)
                if isinstance(item, ast.Relation)
                else ((node.head.text, node.text, n), item)
            )


def assign_state_numbers(chains: Sequence[Sequence[Node]]) -> dict[str, int]:
    """Return a number for each name that tells numbers apart. Names that share a slot are counted together from 1."""
    slots: dict[object, dict[str, None]] = defaultdict(dict)
    for head, *sides in chains:
        if any(
            all(
                isinstance(part, (ast.Number, ast.Fraction, ast.Multiply, ast.Add, ast.Negate, ast.Power))
                for part in side.nodes
            )
            for side in sides
        ):
            for slot, item in _iter_slots(head):
                slots[slot].update({_get_state_name(item): None} if _get_state_name(item) else {})
    calls = [part for chain in chains for side in chain for part in side.nodes if isinstance(part, ast.Call)]
    single = {item.text for call in calls for item in call.children[1:]}
    for slot, item in (position for call in calls for position in _iter_slots(call)):
        if isinstance(slot, tuple) and slot[1] == "=" and _get_state_name(item) and item.text not in single:  # y = H
            slots[slot][_get_state_name(item)] = None
    groups: list[dict[str, None]] = []
    for names in slots.values():
        near = [group for group in groups if group.keys() & names.keys()]
        groups = [group for group in groups if group not in near] + [
            {n: None for subset in (*near, names) for n in subset}
        ]
    words = [group for group in groups if len(group) > 1 or (any(len(name) > 1 for name in group) and len(groups) > 1)]
    return {name: n for group in words for n, name in enumerate(group, 1)}


def replace_state_names(node: Node, numbers: dict[str, int]) -> Node:
    """The node with numbers for those names, wherever they are a subscript, an argument or a variable's value."""

    def replace_name(item: Node) -> Node:
        if isinstance(item, ast.Relation):
            return item.with_children(replace_state_names(item.left, numbers), *map(replace_name, item.children[1:]))
        if _get_state_name(item) in numbers:
            return ast.Number(text=str(numbers[_get_state_name(item)]), tag=NAMED, form=item.text)
        return replace_state_names(item, numbers)

    def visit(part: Node) -> Node | None:
        if isinstance(part, ast.Scripted):
            return part.with_children(
                part.subscripts.with_children(*map(replace_name, part.subscripts.children)), part.marks
            )
        if isinstance(part, ast.Call):
            return part.with_children(replace_state_names(part.head, numbers), *map(replace_name, part.children[1:]))
        return None

    return rewrite_nodes(node, visit)


def has_path_letter(roots: Iterable[Node]) -> bool:
    """Whether π is a path of states, as in a_{π_{t-1} π_t}, rather than a parameter."""
    nodes = [part for node in roots for part in node.nodes]
    positions = [
        item
        for s in nodes
        if isinstance(s, ast.Scripted) and s.text in conventions.TRANSITIONS | conventions.EMISSIONS
        for item in s.subscripts.children
    ]
    positions += [
        event.left
        for call in nodes
        if isinstance(call, ast.Call)
        for event in call.children[1:]
        if isinstance(event, ast.Relation)
    ]
    return any(isinstance(item, ast.Scripted) and item.text == conventions.PI for item in positions)


def rename_path_letter(node: Node) -> Node:
    """Return the node with π as a letter that has no standard role."""
    node = node.with_children(*map(rename_path_letter, node.children))
    return (
        replace(node, text="π")
        if isinstance(node, (ast.Symbol, ast.Scripted)) and node.text == conventions.PI
        else node
    )


def has_script_index(nodes: Iterable[Node]) -> bool:
    """Whether ℓ is an index, and l is not in use."""
    symbols = [part for node in nodes for part in node.nodes if isinstance(part, (ast.Symbol, ast.Scripted))]
    return any(
        isinstance(s, ast.Scripted) and make_symbol(conventions.SCRIPT_L) in s.subscripts.children for s in symbols
    ) and all(s.text != conventions.PLAIN_L for s in symbols)


def rename_script_index(node: Node) -> Node:
    head = node.children[:1] if isinstance(node, ast.Call) else ()
    return (
        make_symbol(conventions.PLAIN_L)
        if node == make_symbol(conventions.SCRIPT_L)
        else node.with_children(*head, *map(rename_script_index, node.children[len(head) :]))
    )


def replace_state_value(variable: Node, side: Node, numbers: dict[str, int]) -> Node:
    r"""Return the right side of o_1 = \text{walk}."""
    return (
        replace_state_names(ast.Call(variable, side), numbers).children[1]
        if isinstance(variable, ast.Scripted)
        else side
    )


RENAMINGS = (has_path_letter, rename_path_letter), (has_script_index, rename_script_index)  # (test, rewrite)
