"""What a document has said so far: its definitions, its model, and the results of its chains."""

from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass, field

from latentia.frontend import conventions
from latentia.frontend.semantics.events import Query
from latentia.frontend.semantics.symbol_table import SymbolTable
from latentia.frontend.semantics.usage import Link
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import split_offset

Name = tuple[str, str]  # a stem and a version
Key = tuple[str, str, int]  # a family of symbols: its stem, its version and its number of indices


def get_key(symbol: Node) -> Key:
    return symbol.text, symbol.tag, len(symbol.children)


def is_numeric(node: Node) -> bool:
    """Whether a node is made of numbers and constants alone."""
    constants = conventions.PI, conventions.EULER
    return all(
        (part.bare and part.text in constants)
        if isinstance(part, ast.Symbol)
        else not isinstance(part, (ast.UnknownMacro, ast.Word, ast.Probability))
        for part in node.nodes
    )


@dataclass(frozen=True)
class Clause:
    """`head` stands for `body`. A family may have several clauses, as a recursion and its start do."""

    head: Node
    body: Node
    line: int
    exact: bool = True  # it was not written with ≈
    unverified: bool = False  # it may be a claim, which could not be judged
    shadowed: tuple[Clause, ...] = ()  # if so, the clauses that it replaced

    @property
    def numeric(self) -> bool:
        return is_numeric(self.body)

    @property
    def recursive(self) -> bool:
        return any(isinstance(part, ast.Symbol) and get_key(part) == get_key(self.head) for part in self.body.nodes)

    @property
    def held(self) -> bool:
        """Whether this is an E-step's result, such as a responsibility, which the M-step holds fixed."""
        kinds = set(map(type, self.body.nodes))
        ratio = any(
            isinstance(p, ast.Fraction) and isinstance(p.denominator, (ast.Reduction, ast.Add, ast.Choice))
            for p in self.body.nodes
        )
        is_hard = bool(kinds & {ast.Cases, ast.Indicator}) and any(n.text == r"\argmin" for n in self.body.nodes)
        objective = any(part.text == r"\log" or isinstance(part, ast.Derivative) for part in self.body.nodes)
        posterior = (
            is_hard
            or bool(kinds & {ast.Probability, ast.Expectation})
            or (ratio and (len(self.head.children) > 1 or ast.NamedDensity in kinds))
        )
        posterior |= (
            ratio and bool(kinds & {ast.Power, ast.Call, ast.Function}) and self.head.text not in conventions.SPREADS
        )
        return (
            isinstance(self.head, ast.Symbol)
            and bool(self.head.children)
            and posterior
            and not objective
            and not self.recursive
        )


@dataclass(frozen=True)
class Law:
    """A stated probability. If `assumed` says why, it was inferred from the roles of its symbols."""

    query: Query
    body: Node
    line: int
    assumed: str = ""


@dataclass(frozen=True)
class Result:
    """The last exact form in a chain, and whether every link on the way to it was confirmed."""

    form: Node
    line: int
    sound: bool
    rounded: Node | None = None  # the decimal that the chain ends in


@dataclass
class Environment:
    table: SymbolTable
    clauses: dict[Key, list[Clause]] = field(default_factory=dict)
    functions: dict[tuple[str, str], list[Clause]] = field(default_factory=dict)
    ahead: dict[Key, tuple[Clause, bool]] = field(default_factory=dict)  # defined further down; and whether just below
    solved: dict[Key, list[Clause]] = field(default_factory=dict)  # what a parameter was set to, the latest first
    presumed: dict[Key, Clause] = field(default_factory=dict)  # responsibilities that only the prose defines
    normalisers: dict[Key, Clause] = field(default_factory=dict)  # of the densities that are stated up to a constant
    laws: list[Law] = field(default_factory=list)
    parents: dict[str, tuple[str, ...]] = field(default_factory=dict)  # from a stated factorisation
    results: dict[Node, Result] = field(default_factory=dict)
    counts: dict[Key, int] = field(default_factory=dict)  # the sizes in a worked example
    seen_keys: set[Key] = field(default_factory=set)  # the families of the chains so far
    exact: set[Node] = field(default_factory=set)  # decimals that were found to be no roundings
    facts: list[Link] = field(default_factory=list)
    optima: dict[Node, Node] = field(default_factory=dict)  # θ^new, and the argmax that it is
    work: float = 0  # what is left of the budget of the step in hand
    preferred: dict[str, int] = field(default_factory=dict)  # how ambiguous pieces have been read

    objectives: list[tuple[Node, int]] = field(default_factory=list)  # what an argmax or a MAP estimate maximises
    mixtures: list[tuple[Node, Node]] = field(default_factory=list)  # each weight and component so far
    independences: set[str] = field(default_factory=set)  # the standard ones that the author has stated
    inherited: set[Clause | Law] = field(default_factory=set)  # from earlier sections

    def enter_section(self, table: SymbolTable) -> None:
        self.table = table
        self.inherited.update(self.laws, *self.clauses.values(), *self.functions.values())

    def has_function(self, call: Node) -> bool:
        return (call.children[0].text, call.children[0].tag) in self.functions

    def lookup_clauses(self, name: Node) -> list[Clause]:
        """Return the clauses that define the symbol or the function that `name` is."""
        if isinstance(name, ast.Application):
            return self.functions.get((name.head.text, name.head.tag), [])
        return self.clauses.get(get_key(name), [])

    def _list_expansion(self, node: Node) -> list[Node]:
        """Return the nodes of `node` and of the definitions that it uses, except the E-step's."""
        used = {symbol.family for symbol in self.iter_dependencies(node)}
        latest = (group[-1] for group in (*self.functions.values(), *self.clauses.values()))
        bodies = [c.body for c in latest if c.head == node or (c.head.family in used and not c.held)]
        return [part for root in (node, *bodies) for part in root.nodes]

    def has_kinks(self, objective: Node) -> bool:
        """Whether `objective` is a product with an indicator, as the likelihood of a bounded support is."""
        nodes = self._list_expansion(objective)
        return any(
            node.text == r"\prod" and node.has_node(ast.Indicator, ast.Cases) and not node.has_node(ast.Power)
            for node in nodes
        )

    def iter_objectives(self, parameter: Node) -> Iterator[tuple[Node, int]]:
        """Yield, with its line and the latest first, each formula that an update of `parameter` may optimise."""
        latest = (group[-1] for group in (*self.functions.values(), *self.clauses.values()))
        named = [(c.head, c.line) for c in latest if c.head.bare or isinstance(c.head, ast.Call)]
        forms = [(r.form, r.line) for head, r in self.results.items() if not isinstance(head, ast.Derivative)]
        for node, line in sorted([*named, *self.objectives, *forms], key=lambda pair: -pair[1]):
            if any(s.family == parameter.family and not s.tag for s in self.iter_dependencies(node)):
                texts = [r"\log" if isinstance(part, ast.Norm) else part.text for part in self._list_expansion(node)]
                is_total = r"\sum" in texts or texts.count(r"\log") > 1 or (node, line) in self.objectives
                is_likelihood = (
                    isinstance(node, ast.Call) and node.head.text in conventions.OBJECTIVES and r"\prod" in texts
                )
                is_loss = (
                    node.children[0].text in conventions.LOSSES
                    if isinstance(node, ast.Call)
                    else node.text in conventions.LOSSES
                )
                is_loss &= r"\sum" in texts or any(argument.text == parameter.text for argument in node.children[1:])
                if is_likelihood or (is_total and r"\log" in texts) or is_loss:
                    yield node, line

    def is_defined(self, symbol: Node) -> bool:
        """Whether the clauses so far give this symbol a meaning."""
        clauses = self.clauses.get(get_key(symbol), [])
        if clauses and all(clause.recursive for clause in clauses) and any(map(self.is_fixed, symbol.children)):
            return False  # the start of a recursion
        return any(
            all(a == b or not self.is_fixed(a) for a, b in zip(clause.head.children, symbol.children, strict=True))
            for clause in clauses
        )

    def is_fixed(self, index: Node) -> bool:
        """Whether an index in a definition's head picks one member, as 1 and T do."""
        base = (split_offset(index) or (None, 0))[0]
        return base is None or (base.bare and base.text in self.table.sizes)

    def add_clause(self, clause: Clause) -> None:
        head = clause.head
        self.results = {name: result for name, result in self.results.items() if name != head}
        if not isinstance(head, ast.Symbol):
            self.functions.setdefault((head.children[0].text, head.children[0].tag), []).append(clause)
            if head.children[0].bare:
                self.clauses.pop(get_key(head.children[0]), None)
            return

        def get_pattern(symbol: Node) -> list[Node | None]:
            return [index if self.is_fixed(index) else None for index in symbol.children]

        kept = [old for old in self.clauses.get(get_key(head), []) if get_pattern(old.head) != get_pattern(head)]
        if not any(get_pattern(head)) and not clause.recursive and not clause.numeric:
            kept = [old for old in kept if old.numeric and old.head.children[0].text != "0"]
        alternatives = tuple(self.clauses.get(get_key(head), ())) * clause.unverified
        self.clauses[get_key(head)] = [*kept, replace(clause, shadowed=alternatives)]

    def record_sizes(self, symbol: Node, value: Node) -> None:
        """Note the sizes that a worked example's numbers show."""
        ranges, shown = self.table.ranges, list[tuple[Node, int]]()
        for position, i in enumerate(symbol.children):
            if i.text.isdigit() and (slot := (*symbol.family, position)) in ranges.slots:
                shown += [(hi, int(i.text)) for _, hi in (ranges.slots[slot], *ranges.votes.get(slot, ()))]
        if isinstance(value, ast.Matrix) and value.children:
            shown += zip(
                self.table.shapes.get(symbol.family, ()),
                (len(value.children), len(value.children[0].children)),
                strict=False,
            )
        for size, n in shown:
            if isinstance(size, ast.Symbol) and n < 100:
                self.counts[get_key(size)] = max(n, self.counts.get(get_key(size), 0))

    def iter_dependencies(self, node: Node) -> Iterator[Node]:
        """Yield the symbols in a node, and in the definitions that it uses."""
        pending, seen = [node], set[Clause]()
        while pending:
            for part in pending.pop().nodes:
                part = self.table.tables.lookup_symbol(part) or part
                if isinstance(part, ast.Symbol):
                    yield part
                    clauses = [
                        *self.clauses.get(get_key(part), ()),
                        *self.functions.get((part.text, part.tag), ())[-1:],
                    ]
                    pending += [clause.body for clause in clauses if clause not in seen]
                    seen.update(clauses)
