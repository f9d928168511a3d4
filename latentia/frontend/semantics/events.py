"""The arguments of p(...), sorted into events and parameters."""

from copy import replace
from dataclasses import dataclass
from typing import Literal

from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek, strip_font
from latentia.frontend.errors import ParseError
from latentia.frontend.semantics.ranges import VALUE
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import get_default, make_number, make_symbol, split_arguments, split_offset


@dataclass(frozen=True)
class Event:
    """A random variable, or a member or a run of an array of them, at a value: by default its own."""

    base: str
    variable: Node
    value: Node | None = None

    @property
    def form(self) -> Literal["bare", "member", "run"]:
        return "run" if isinstance(self.variable, ast.Run) else "member" if self.variable.children else "bare"


@dataclass(frozen=True)
class Query:
    head: Node
    left: tuple[Event, ...]
    given: tuple[Event, ...]
    parameters: tuple[Node, ...]

    @property
    def role(self) -> Literal["model", "guide"]:
        """Which distribution is meant: the model's own, or one that approximates it."""
        return (
            "guide"
            if strip_font(self.head.text) in conventions.VARIATIONAL or self.head.tag in ("tilde", "hat")
            else "model"
        )

    @property
    def component(self) -> bool:
        """Whether it is one component's density, as p(x | μ_k) is."""
        return not self.given and any(
            isinstance(p, ast.Symbol) and p.children and is_greek(p.text) for p in self.parameters
        )

    @property
    def bases(self) -> tuple[frozenset[str], frozenset[str]]:
        return frozenset(e.base for e in self.left), frozenset(e.base for e in self.given)


def _flatten_items(items: list[Node]) -> list[Node]:
    flat: list[Node] = []
    for item in map(get_default, items):
        if isinstance(item, (ast.List, ast.Set)):
            flat += _flatten_items(list(item.children))
        elif isinstance(item, ast.IndexedSet):
            flat += [make_symbol(s.text) for s in _flatten_items([item.children[0]]) if isinstance(s, ast.Symbol)]
        elif isinstance(item, ast.Multiply) and all(
            isinstance(k, (ast.Symbol, ast.Run)) and k.children for k in item.children
        ):
            flat += item.children  # P(o_1 o_2 o_3)
        else:
            flat.append(item)
    return flat


def _parse_event(item: Node, table: SymbolTable, left: bool) -> Event | None:
    value = None
    if isinstance(item, ast.Relation):
        if item.text != "=":
            raise ParseError("only events of the form x = v are understood")
        item, value = map(get_default, item.children[:2])
        if (isinstance(item, ast.List) and isinstance(value, ast.List)) and len(item.children) == 1:
            item, value = item.children[0], value.children[0]
        if item.bare and (isinstance(value, ast.Number) or table.is_index(value)):
            item = replace(item, text=table.get_base(item))  # a single variable, even if its letter also names them all
        if isinstance(item, ast.Run) and isinstance(value, ast.Run):
            value = None
    if isinstance(item, ast.Run) and isinstance(item.template, ast.Relation):
        item = item.with_children(item.template.left, *item.children[1:])
    core = item.children[0] if isinstance(item, (ast.Run, ast.Power)) else item
    if not isinstance(core, ast.Symbol):
        if left and value is None and (seen := table.observed):
            return Event(seen[0], make_symbol(seen[0]), item)  # p(1.5)
        if value is None and not left:
            return None
        raise ParseError("an event is not about a random variable")
    base, latent = table.get_base(core), table.hidden
    if table.notation.is_one_hot(core) and isinstance(item, ast.Symbol):
        if value not in (None, make_number(1)):
            raise ParseError("an indicator is given a value other than 1")
        return Event(base, ast.Symbol(*core.children[:-1], text=base, tag=core.tag, form=base), core.children[-1])
    if value is None and core.bare and core.text in table.labels:
        return Event(latent, make_symbol(latent), core)  # p(x | k)
    if base not in table.random or (is_greek(base) and not left and core.tag):
        return None
    if (
        value is None
        and base == latent
        and isinstance(item, ast.Symbol)
        and len(core.children) == 1
        and not table.state
    ):
        index = (split_offset(core.children[0]) or (None,))[0]
        if (
            index
            and index.text in conventions.COMPONENT_INDICES
            and table.ranges.slots.get((base, 1, 0)) in table.components
        ):
            table.ranges.slots.setdefault((base, 0, VALUE), table.ranges.slots[base, 1, 0])
            return Event(base, make_symbol(base), core.children[0])  # z_k for z = k
    if is_greek(base):
        item = core
    if value is not None and isinstance(value, ast.Symbol) and value.children and table.get_base(value) == base:
        return Event(base, value if not item.children else item, value)
    return Event(table.aliases.get(base, base), item, value or (item if base in table.aliases else None))


def parse_query(call: Node, table: SymbolTable) -> Query:
    left, right = split_arguments(call)
    first = _flatten_items(right[:1])
    if (
        "|" not in call.text
        and first
        and isinstance(first[0], ast.Relation)
        and table.get_base(first[0].left) in table.random
    ):
        left, right = [*left, right[0]], right[1:]  # p(x_1, ..., x_t; z_t = k) is a joint probability
    events: tuple[list[Event], list[Event]] = ([], [])
    parameters = []
    for side, items in enumerate((left, right)):
        for item in _flatten_items(items):
            if (event := _parse_event(item, table, not side)) is None:
                parameters.append(item)
            else:
                events[side].append(event)
    if not events[0]:
        raise ParseError("a probability is of no event")
    return Query(call.children[0], tuple(events[0]), tuple(events[1]), tuple(parameters))
