"""The data behind `latentia symbols`: what each symbol was taken to be, where, and on what evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from latentia.frontend import conventions
from latentia.frontend.semantics.analysis import Analysis, analyze_document
from latentia.frontend.semantics.annotations import DOMAINS
from latentia.frontend.semantics.chains import Chain
from latentia.frontend.semantics.constraints import Constraint, Rank
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.source.segments import Segment
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.operator_scopes import RUN_INDEX
from latentia.frontend.syntax.trees import format_node

_DOMAIN_WORDS = {domain: word for word, domain in DOMAINS.items()}


@dataclass(frozen=True)
class SymbolReport:
    symbol: str  # in LaTeX
    line: int  # of the first use with this description
    cell: int | None
    file: str | None
    description: str  # its properties, in the words of a `symbol` annotation
    evidence: str
    annotation: str  # what follows `latentia:` to state the description


def _get_role(symbol: Node, table: SymbolTable) -> str:
    base = table.get_base(symbol)
    roles = {
        "size": table.is_size(symbol),
        "index": table.is_index(symbol) and base not in table.random,
        "latent": base in table.latent,
        "observed": base in table.observed,
        "multiplier": symbol.text in table.multipliers,
        "parameter": symbol.text in table.parameter_stems,
    }
    return next((role for role, applies in roles.items() if applies), "")


def _iter_properties(symbol: Node, table: SymbolTable) -> Iterator[tuple[str, Constraint[Any]]]:
    family, role = symbol.family, _get_role(symbol, table)
    if role:
        yield (
            role,
            Constraint(family, role, Rank.ANNOTATION if symbol.text in table.get_annotated(role) else Rank.STRUCTURE),
        )
    if role in ("size", "index"):
        return
    if shape := table.shapes.get(family):
        yield "shape " + r" \times ".join(map(format_node, shape)), table.shapes.constraints[family]
    if table.is_discrete(symbol):
        yield "discrete", Constraint(family, "choice", max(table.domains.get_rank(family), Rank.STRUCTURE))
    elif (domain := table.resolve_domain(family)).value != "real" or domain.rank > Rank.STRUCTURE:
        yield _DOMAIN_WORDS[domain.value], domain
    if axes := table.simplexes.get(family):
        indices = ", ".join(format_node(symbol.children[axis]) for axis in axes)
        yield f"sums to one over {indices}", table.simplexes.constraints[family]
    for axis, index in enumerate(symbol.children):
        lo, hi = map(format_node, table.ranges.slots.get((*family, axis), (ast.Empty(), ast.Empty())))
        if index.bare and hi and "#" not in hi and hi not in table.ranges.invented:
            yield rf"{format_node(index)} = {lo}, \dots, {hi}", Constraint(family, hi, Rank.STRUCTURE)
    if spread := table.spreads.get(symbol.text):
        yield spread, Constraint(family, spread, Rank.PROSE)


def _is_constant(symbol: Node, table: SymbolTable) -> bool:
    is_pi = symbol.text == conventions.PI and not table.pi_varies
    is_euler = symbol.text == conventions.EULER and symbol.text not in table.notation.valued
    return symbol.bare and (is_pi or is_euler or symbol.text in (RUN_INDEX, "1", *conventions.IDENTITIES))


def _iter_uses(analysis: Analysis) -> Iterator[tuple[Node, Chain, SymbolTable]]:
    for chain, table in zip(analysis.chains, analysis.tables, strict=True):
        whole = ast.List(*(side.node for side in chain.sides))
        heads = {call.head for call in whole.find_all(ast.Application)}
        yield from (
            (symbol, chain, table)
            for symbol in whole.find_all(ast.Symbol)
            if symbol not in heads and not _is_constant(symbol, table)
        )


def list_symbols(segments: Sequence[Segment]) -> list[SymbolReport]:
    """Return a report for each family of symbols, and another wherever a later section changes its description."""
    uses, reports, described = list(_iter_uses(analyze_document(segments))), [], dict[object, str]()
    lines = {
        node: chain.signs[0].line for _, chain, _ in uses[::-1] for side in chain.sides for node in side.node.nodes
    }
    # A use whose indices are distinct letters can name each of them in an annotation.
    generic = {s.family: s for s, _, _ in uses[::-1] if len({i for i in s.children if i.bare}) == len(s.children)}
    seen = set()
    for symbol, chain, table in uses:
        if (symbol.family, chain.section) in seen:
            continue
        seen.add((symbol.family, chain.section))
        symbol = generic.get(symbol.family, symbol)
        properties = list(_iter_properties(symbol, table))
        description, name = "; ".join(text for text, _ in properties) or "scalar", format_node(symbol)
        if described.get(symbol.family) != description:
            described[symbol.family] = description
            evidence = "; ".join(
                f"{text}: {c.rank.name.lower()}" + (f", line {lines[c.source]}" if c.source in lines else "")
                for text, c in properties
            )
            location = chain.signs[0].line, chain.segment.cell, chain.segment.file
            reports.append(
                SymbolReport(name, *location, description, evidence or "default", f"symbol {name}: {description}")
            )
    return reports
