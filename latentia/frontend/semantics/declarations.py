"""What a document states outright about its symbols: in formulas such as x ∈ ℝ^d, in prose and in annotations."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from latentia.frontend import conventions
from latentia.frontend.semantics.annotations import DOMAINS
from latentia.frontend.semantics.chains import Property
from latentia.frontend.semantics.constraints import Constraint, Rank
from latentia.frontend.semantics.ranges import match_interval
from latentia.frontend.semantics.usage import Link, iter_operands
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ONE, TWO, ZERO, iter_summands, match_simplex
from latentia.frontend.syntax.trees import get_default, make_number
from latentia.verifier.claims import Domain

type Shape = tuple[Node, ...]  # () for a scalar, else (rows, columns)


class Excerpt:
    """The links of a document or of one section, indexed by node class. `annotated` come from annotations."""

    def __init__(
        self, links: Sequence[Link], properties: Sequence[Property] = (), annotated: Collection[Link] = ()
    ) -> None:
        self.links, self.properties, self.annotated = list(links), properties, annotated
        self.sides = list(dict.fromkeys(side for a, _, b in links for side in (a, b)))
        self.nodes = list(dict.fromkeys(node for side in self.sides for node in side.nodes))
        self._by_class: dict[object, list[Any]] = {}
        self.symbols: list[Node] = list(self.find_nodes(ast.Symbol))
        self.families = {symbol.family for symbol in self.symbols}
        self.numbers = {symbol for side in self.sides for symbol in iter_operands(side) if symbol is not side}
        self.operands = {symbol.family for symbol in self.numbers}

    def find_nodes[T: Node](self, *node_classes: type[T]) -> list[T]:
        if node_classes not in self._by_class:
            self._by_class[node_classes] = [node for node in self.nodes if isinstance(node, node_classes)]
        return self._by_class[node_classes]

    def get_link_rank(self, link: Link) -> Rank:
        return Rank.ANNOTATION if link in self.annotated else Rank.DECLARATION

    def iter_properties(self, names: Iterable[str]) -> Iterator[tuple[Property, Rank]]:
        for item in self.properties:
            if item.name in names:
                yield item, Rank.ANNOTATION if item.segment.kind == "annotation" else Rank.PROSE

    def iter_memberships(self) -> Iterator[tuple[Node, str, Node, Rank]]:
        """Yield each link about a symbol as (symbol, sign, other side, rank): 0 < σ² as σ > 0."""
        previous: Node = ZERO
        for link in self.links:
            a, sign, b = link
            subject, previous = (previous if sign == "∈" and isinstance(a, (ast.Matrix, ast.Number)) else a), a
            if sign in "<≤" and isinstance(a, ast.Number):
                subject, sign, b = b, ">", a
            for item in subject.children if isinstance(subject, ast.List) else [subject]:
                item = item.base if isinstance(item, ast.Power) and item.exponent == TWO else item
                if isinstance(item, ast.Symbol):
                    yield item, sign, b, self.get_link_rank(link)


def _get_space(node: Node) -> Node:
    return node.base if isinstance(node, ast.Power) else node


def is_alphabet(sign: str, values: Node) -> bool:
    """Whether a membership lists values that are no range of integers, as s ∈ {−1, 1} does."""
    is_literal = all(isinstance(node, (ast.Set, ast.Number, ast.Negate)) for node in values.nodes)
    return sign == "∈" and isinstance(values, ast.Set) and is_literal and not match_interval(values)


def iter_declared_shapes(excerpt: Excerpt) -> Iterator[Constraint[Shape]]:
    for symbol, sign, other, rank in excerpt.iter_memberships():
        if sign == "∈" and _get_space(other).text in conventions.REALS:
            exponent = get_default(other.exponent) if isinstance(other, ast.Power) else ONE
            sizes = exponent.children if isinstance(exponent, ast.Multiply) else (exponent, ONE)
            yield Constraint(symbol.family, () if sizes == (ONE, ONE) or len(sizes) > 2 else sizes, rank, other)


def iter_described_shapes(excerpt: Excerpt, dimension: Node) -> Iterator[Constraint[Shape]]:
    """Yield the shapes of matrices that are written out, and those that prose or annotations give in words."""
    for symbol, sign, other, rank in excerpt.iter_memberships():
        if sign == "=" and isinstance(other, ast.Matrix) and other.children and all(n.text != "…" for n in other.nodes):
            counts = len(other.children), len(other.children[0].children)
            yield Constraint(symbol.family, tuple(map(make_number, counts)), rank, other)
    square = dimension, dimension
    shapes: dict[str, Shape] = {"scalar": (), "vector": (dimension, ONE), "matrix": square}
    for item, rank in excerpt.iter_properties({"shape", *shapes}):
        # Prose also says "matrix" of a table whose entries alone take part in the algebra.
        is_operand = item.symbol.family in excerpt.operands and conventions.is_capital(item.symbol.text)
        if rank is Rank.ANNOTATION or is_operand:
            yield Constraint(item.symbol.family, item.arguments or shapes[item.name], rank, item.symbol)


def _match_domain(symbol: Node, sign: str, other: Node, current: Domain | None) -> Domain | None:
    space = _get_space(other)
    is_counting = isinstance(other, (ast.Set, ast.List)) and bool(other.children) and other.children[-1].text == "…"
    if sign == "∈" and space.text in conventions.REALS:
        return "positive" if space.tag else None
    if sign in "∈=" and (space.text in conventions.INTEGERS or (is_counting and other.children[0].text.isdigit())):
        return "count"
    if sign == "∈" and isinstance(other, ast.List) and len(other.children) > 1 and other.children[0] == ZERO:
        return "unit" if other.children[1] == ONE else "positive"
    if sign == "≻":
        return "definite"
    if sign in ">≥" and isinstance(other, ast.Number) and current in (None, "positive"):
        return "positive"
    if sign in "<≤" and other == ONE and current == "positive":
        return "unit"
    is_symmetry = sign == "=" and isinstance(other, ast.Transposed) and other.operand == symbol
    return "symmetric" if is_symmetry and current is None else None


def iter_declared_domains(excerpt: Excerpt, discrete: Collection[tuple[str, int]]) -> Iterator[Constraint[Domain]]:
    """Yield constraints in document order. `discrete` are the families that are declared over a range of integers."""
    current: dict[tuple[str, int], Domain] = dict.fromkeys(discrete, "choice")
    yield from (Constraint(family, domain, Rank.DECLARATION) for family, domain in current.items())
    for symbol, sign, other, rank in excerpt.iter_memberships():
        if domain := _match_domain(symbol, sign, other, current.get(symbol.family)):
            current[symbol.family] = domain
            yield Constraint(symbol.family, domain, rank, symbol)
    definite = {item.symbol for item, _ in excerpt.iter_properties({"definite"})}
    for item, rank in excerpt.iter_properties(DOMAINS):
        if item.name == "definite" or item.symbol not in definite:
            yield Constraint(item.symbol.family, DOMAINS[item.name], rank, item.symbol)  # type: ignore[arg-type]


def is_eliminated(symbol: Node, other: Node) -> bool:
    """Whether `symbol` = `other` writes one weight in terms of the others, as w_K = 1 − Σ w_k does."""
    summands = list(iter_summands(other))
    totals = (part.body for part in summands if isinstance(part, ast.Reduction) and part.text == r"\sum")
    return len(symbol.children) == 1 and ONE in summands and any(body.family == symbol.family for body in totals)


def iter_declared_simplexes(excerpt: Excerpt, claims: Collection[Link]) -> Iterator[Constraint[tuple[int, ...]]]:
    """Yield the axes over which families sum to one. The links in `claims` are results, and declare nothing."""
    for symbol, sign, other, rank in excerpt.iter_memberships():
        if sign == "∈" and _get_space(other).text == conventions.SIMPLEX:
            yield Constraint((symbol.text, len(symbol.children) + 1), (len(symbol.children),), rank, other)
        elif sign == "=" and is_eliminated(symbol, other):
            yield Constraint(symbol.family, (0,), rank, other)
    for link in excerpt.links:
        if simplex := match_simplex(*link):
            rank = Rank.CONVENTION if link in claims else excerpt.get_link_rank(link)
            yield Constraint(simplex[0].family, simplex[1], rank, link[0])
    for item, rank in excerpt.iter_properties({"sums to one over"}):
        axes = tuple(axis for axis, index in enumerate(item.symbol.children) if index in item.arguments)
        yield Constraint(item.symbol.family, axes, rank, item.symbol)
    for item, rank in excerpt.iter_properties({"unnormalized"}):
        yield Constraint(item.symbol.family, (), rank, item.symbol)
