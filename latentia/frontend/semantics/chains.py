"""Segments in, parsed chains out: sides joined by relation signs, with their names resolved."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Literal, NamedTuple

from latentia.frontend import conventions
from latentia.frontend.errors import ParseError
from latentia.frontend.semantics import named_states
from latentia.frontend.semantics.annotations import parse_annotation, parse_description
from latentia.frontend.semantics.notation import Notation
from latentia.frontend.semantics.prose import NO_PROSE, Description, Prose, read_prose
from latentia.frontend.source.segments import Segment
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.grammar import Parser
from latentia.frontend.syntax.lexer import MacroDefinition, MathToken, define_macro, split_brace_labels, tokenize
from latentia.frontend.syntax.rows import Row, iter_rows
from latentia.frontend.syntax.trees import EMPTY, make_symbol, rewrite_nodes

MAX_NODE_COUNT = 20_000  # of one side, over all its readings

# A `label` is the name under a brace. `given` and `read` are annotations.
type Origin = Literal["display", "inline", "label", "given", "read"]


@dataclass(frozen=True)
class Side:
    node: Node = EMPTY
    error: str = ""  # why it could not be parsed
    notes: tuple[str, ...] = ()  # how the parser recovered from doubtful input


@dataclass(frozen=True)
class Chain:
    sides: tuple[Side, ...]
    signs: tuple[MathToken, ...]
    segment: Segment
    origin: Origin
    prose: Prose = NO_PROSE
    varying: tuple[Node, ...] = ()  # the symbols that the prose says its constants are free of
    implied: bool = False  # it follows an arrow such as ⇒
    aside: bool = False  # it is a remark beside another chain
    resumed: bool = False  # its first side is the last one of the chain before

    @property
    def links(self) -> list[tuple[Node, str, Node]]:
        return [(a.node, s.text, b.node) for a, s, b in zip(self.sides, self.signs, self.sides[1:], strict=False)]

    @property
    def section(self) -> int:
        return self.segment.sections[-1].index if self.segment.sections else -1

    def map_nodes(self, function: Callable[[Node], Node]) -> Chain:
        sides = tuple(replace(side, node=function(side.node)) for side in self.sides)
        return replace(self, sides=sides, varying=tuple(map(function, self.varying)))


@dataclass(frozen=True)
class Property:
    """One thing that the prose or an annotation says about `symbol`, such as "positive" or "shape"."""

    symbol: Node
    name: str
    arguments: tuple[Node, ...]
    segment: Segment


class ParsedDocument(NamedTuple):
    chains: list[Chain]
    notation: Notation
    properties: list[Property]


def _parse_side(tokens: list[MathToken], label: str, functions: set[tuple[str, bool]]) -> Side:
    parser = Parser(tokens, label, functions)
    try:
        node = parser.parse_side()
        if len(node.nodes) > MAX_NODE_COUNT:
            raise ParseError("it can be read in too many ways: add brackets")
    except ParseError as error:
        return Side(error=str(error))
    except RecursionError:
        return Side(error="it nests too deeply")
    return Side(node, "one side is empty" * (node == EMPTY), tuple(dict.fromkeys(parser.notes)))


def _parse_fragment(text: str, macros: dict[str, MacroDefinition]) -> Node:
    return _parse_side(tokenize(text, 0, macros), text, set()).node


def _iter_properties(
    description: Description, segment: Segment, macros: dict[str, MacroDefinition]
) -> Iterator[Property]:
    symbol = _parse_fragment(description.symbol, macros)
    for text in description.properties:
        prefix = next((prefix for prefix in ("shape", "sums to one over") if text.startswith(prefix)), "")
        parts = text.removeprefix(prefix).split(r"\times" if prefix == "shape" else "," if prefix else "=")
        name = prefix or ("range" if len(parts) > 1 else text)
        yield Property(symbol, name, tuple(_parse_fragment(part, macros) for part in parts if part != name), segment)


def _parse_rows(rows: Sequence[Row]) -> list[list[Side]]:
    """Parse twice: where the document has f(x), f(x + y) is a call and not a product."""
    tokens = {f"{n}.{m}": side for n, row in enumerate(rows) for m, side in enumerate(row.sides)}
    sides = {label: _parse_side(side, label, set()) for label, side in tokens.items()}
    heads = (call.head for side in sides.values() for call in side.node.find_all(ast.Call))
    functions = {(head.text, isinstance(head, ast.Scripted) and bool(head.subscripts.children)) for head in heads}
    functions.add((conventions.LOGISTIC, False))
    stems = {stem for stem, _ in functions}
    for label, side in tokens.items():
        texts = {token.text for token in side}
        if "(" in texts and stems & texts:
            sides[label] = _parse_side(side, label, functions)
    return [[sides[f"{n}.{m}"] for m in range(len(row.sides))] for n, row in enumerate(rows)]


def _link_chains(drafts: Sequence[tuple[Row, Chain]]) -> Iterator[Chain]:
    """Fill in each chain's sides. A row that starts with a sign continues the last displayed chain."""
    displayed: Chain | None = None
    for n, ((row, chain), sides) in enumerate(zip(drafts, _parse_rows([row for row, _ in drafts]), strict=True)):
        is_annotation = chain.origin in ("given", "read")
        resumed = not row.sides[0] and displayed is not None and not is_annotation
        if resumed and displayed:
            sides[0] = displayed.sides[-1]
        shares_display = n > 0 and drafts[n - 1][1].segment is chain.segment and chain.origin == "display"
        is_range = any(len(side) == 1 and side[0].text in conventions.INDICES for side in row.sides[:2])
        is_range &= shares_display and not (row.implied or resumed) and all(len(side) < 16 for side in row.sides)
        aside = row.aside or chain.origin == "label" or is_range
        chain = replace(chain, sides=tuple(sides), implied=row.implied, aside=aside, resumed=resumed)
        yield chain
        if not aside and not is_annotation and (chain.origin == "display" or len(row.sides[-1]) > 12):
            displayed = chain


def _number_states(chain: Chain, numbers: dict[str, int]) -> Chain:
    head, *others = chain.sides
    values = (replace(side, node=named_states.replace_state_value(head.node, side.node, numbers)) for side in others)
    return replace(chain, sides=(head, *values)).map_nodes(lambda node: named_states.replace_state_names(node, numbers))


def _resolve_names(chains: list[Chain], properties: Iterable[Property]) -> ParsedDocument:
    for applies, rename in named_states.RENAMINGS:
        if applies(side.node for chain in chains for side in chain.sides):
            chains = [chain.map_nodes(rename) for chain in chains]
    if numbers := named_states.assign_state_numbers([[side.node for side in chain.sides] for chain in chains]):
        chains = [_number_states(chain, numbers) for chain in chains]
    notation = Notation([link for chain in chains for link in chain.links])
    resolve = notation.resolve_names
    chains = [_desugar_posterior(chain.map_nodes(resolve)) for chain in chains]
    calls = [call for chain in chains for side in chain.sides for call in side.node.find_all(ast.Probability)]
    if any("|" in call.text for call in calls) and all(call.head == make_symbol(conventions.GUIDE) for call in calls):
        chains = [chain.map_nodes(lambda node: rewrite_nodes(node, _rename_guide)) for chain in chains]
    resolved = [replace(p, symbol=resolve(p.symbol), arguments=tuple(map(resolve, p.arguments))) for p in properties]
    return ParsedDocument(chains, notation, [p for p in resolved if isinstance(p.symbol, ast.Symbol)])


def _rename_guide(node: Node) -> Node | None:
    """Where q is the only distribution it approximates nothing, and obeys the rules of probability as p does."""
    is_call = isinstance(node, ast.Probability)
    return (
        node.with_children(replace(node.children[0], text=conventions.PROBABILITY), *node.children[1:])
        if is_call
        else None
    )


def _desugar_posterior(chain: Chain) -> Chain:
    """Rewrite θ | x ∼ Gamma(a, b), which is a claim and no part of the model, as p(θ | x) = Gamma(θ | a, b)."""
    left, sign, right = chain.links[0]
    if sign != "∼" or not isinstance(left, ast.List) or left.text[:1] != "|" or not isinstance(right, ast.NamedDensity):
        return chain
    variable, *conditions = left.children
    data = (symbol for condition in conditions for symbol in condition.find_all(ast.Symbol)[:1])
    if not conventions.is_greek(variable.text) or not any(s.text.lower() in conventions.DATA for s in data):
        return chain
    if not set(right.text) & set("|;"):
        right = replace(right.with_children(right.head, variable, *right.children[1:]), text="|" + right.text)
    nodes = ast.Probability(make_symbol(conventions.PROBABILITY), *left.children, text=left.text), right
    sides = [replace(side, node=node) for side, node in zip(chain.sides, nodes, strict=False)]
    return replace(chain, sides=(*sides, *chain.sides[2:]), signs=(chain.signs[0]._replace(text="="), *chain.signs[1:]))


def parse_document(segments: Sequence[Segment]) -> ParsedDocument:
    macros: dict[str, MacroDefinition] = {}
    drafts, properties = list[tuple[Row, Chain]](), list[Property]()
    contexts = iter(read_prose([segment for segment in segments if segment.is_formula]))
    for segment in segments:
        keyword, text = parse_annotation(segment) if segment.kind == "annotation" else (segment.kind, segment.text)
        prose, descriptions = next(contexts) if segment.is_formula else (NO_PROSE, [])
        for description in [parse_description(segment)] if keyword == "symbol" else descriptions:
            properties += _iter_properties(description, segment, macros)
        if keyword == "macro":
            define_macro(text, macros)
        elif keyword in ("display", "inline", "given", "read"):
            formula, labels = split_brace_labels(tokenize(text, segment.line, macros))
            varying = tuple(_parse_fragment(name, macros) for name in prose.varying)
            rows = list(iter_rows(formula))
            if not rows and keyword in ("given", "read"):  # reported as unread, since no annotation is ignored
                rows = [Row([formula, []], [MathToken("=", segment.line)])]
            for n, row in enumerate(rows):
                # "Hence" announces the first row. A later row may be a definition that goes with it.
                context = prose if n == 0 else prose.drop_consequence()
                drafts.append((row, Chain((), tuple(row.signs), segment, keyword, context, varying)))  # type: ignore[arg-type]
            named = (row for label in labels for row in iter_rows(label))
            drafts += [(row, Chain((), tuple(row.signs), segment, "label")) for row in named]
    return _resolve_names(list(_link_chains(drafts)), properties)
