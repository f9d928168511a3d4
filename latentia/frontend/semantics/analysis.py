"""The front end's result for a whole document: its chains, each with the symbol table of its section."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile

from latentia.frontend.semantics.chains import Chain, parse_document
from latentia.frontend.semantics.environment import Clause, Environment, Key, get_key, is_numeric
from latentia.frontend.semantics.probability_tables import ProbabilityTables
from latentia.frontend.semantics.ranges import match_interval
from latentia.frontend.semantics.statements import (
    is_declaration,
    is_estimate,
    is_fresh,
    is_structural,
    mark_constants,
    match_definition,
)
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.source.segments import Segment
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import get_variable
from latentia.frontend.syntax.trees import EMPTY, split_offset

NEAR_CHAINS, NEAR_LINES = 6, 8  # how far below its use a "where N_k = ..." may stand


def _is_hyperparameter(name: Node) -> bool:
    """Whether `name` is like the a_N of a posterior, and no initial value or estimate."""
    return bool(name.tag) and not is_estimate(name) and "^" not in name.form and name.tag != "0"


@dataclass(frozen=True)
class Analysis:
    chains: list[Chain]
    table: SymbolTable  # of the whole document
    tables: list[SymbolTable]  # one per chain

    @cached_property
    def _definitions(self) -> dict[Key, list[tuple[int, Clause]]]:
        """Each chain that could define a symbol, by its position."""
        definitions, env = defaultdict(list), Environment(self.table)
        for n, chain in enumerate(self.chains):
            a, sign, b = chain.links[0]
            name, body = match_definition(a, b) or (EMPTY, EMPTY)
            if sign not in ("=", ":=") or chain.resumed or chain.implied or chain.origin == "read":
                continue
            if not isinstance(name, ast.Symbol) or name.text in self.table.multipliers or is_numeric(b):
                continue
            is_labelled = _is_hyperparameter(name) and name not in body.nodes
            if (
                (is_labelled or is_fresh(name, body, env))
                and not is_structural(a, b)
                and not is_declaration(a, sign, b, self.table)
            ):
                definitions[get_key(name)].append((n, Clause(name, body, chain.signs[0].line)))
        return dict(definitions)

    def _iter_definitions_below(self, at: int, node: Node) -> Iterator[tuple[Key, int, Clause]]:
        subject = get_key((match_definition(*self.chains[at].links[0][::2]) or [EMPTY])[0])
        for key in sorted(set(map(get_key, node.find_all(ast.Symbol))) & self._definitions.keys() - {subject}):
            below = ((n, clause) for n, clause in self._definitions[key] if n > at)
            if (first := next(below, None)) and self.tables[first[0]] is self.tables[at]:
                yield key, *first

    def find_definitions_ahead(self, at: int) -> dict[Key, tuple[Clause, bool]]:
        """Return the definitions further down the section that the chain `at` uses, and whether each is near."""
        chain, ahead = self.chains[at], {}
        for key, n, clause in self._iter_definitions_below(at, ast.List(*(side.node for side in chain.sides))):
            line_count = NEAR_LINES * (3 if _is_hyperparameter(clause.head) else 1)
            ahead[key] = clause, n <= at + NEAR_CHAINS and clause.line <= chain.signs[-1].line + line_count
        for clause, is_near in list(ahead.values()):
            for key, n, inner in self._iter_definitions_below(at, clause.body):
                if n <= at + NEAR_CHAINS:
                    ahead.setdefault(key, (inner, is_near))
        return ahead

    def list_conditions(self, at: int) -> tuple[Node, ...]:
        """Return the conditions on indices, such as i ≠ j, in the remarks that follow the chain `at`."""
        table = self.table

        def is_condition(a: Node, sign: str, b: Node) -> bool:
            if sign in "=∈":
                return table.is_index(a) and match_interval(b) is not None
            is_counting = all(s.text in table.sizes or table.is_index(s) for s in ast.List(a, b).find_all(ast.Symbol))
            return sign in "≠<>≤≥" and is_counting and bool(split_offset(a) and split_offset(b))

        links = (link for chain in takewhile(lambda c: c.aside, self.chains[at + 1 : at + 3]) for link in chain.links)
        return tuple(ast.Relation(a, b, text=sign) for a, sign, b in links if is_condition(a, sign, b))

    def find_next_variable(self, at: int) -> Node:
        """Return the variable of the next derivative, which is what a "const" near it is constant in."""
        chains = (chain for chain in self.chains[at : at + 5] if chain.section == self.chains[at].section)
        derivatives = (node for chain in chains for side in chain.sides for node in side.node.find_all(ast.Derivative))
        return next((get_variable(node.children[1]) for node in derivatives if node.children[1:]), EMPTY)


def analyze_document(segments: Sequence[Segment]) -> Analysis:
    chains, notation, properties = parse_document(segments)
    probability_tables = ProbabilityTables(chains)
    chains = probability_tables.rewrite_chains(chains)
    table, tables = SymbolTable(chains, notation, properties, probability_tables), list[SymbolTable]()
    sections = [list(group) for _, group in groupby(chains, lambda chain: chain.section)]
    for section in sections:
        scoped = table.open_section(section, tables[-1] if tables else None) if len(sections) > 1 else table
        tables += [scoped] * len(section)
    return Analysis([mark_constants(chain, table) for chain in chains], table, tables)
