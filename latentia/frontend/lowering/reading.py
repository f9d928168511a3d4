"""One reading of a step: its nodes as terms, with all that they need declared and defined.

Wherever the notation leaves a choice, a handler calls `choose`. The same step is then read again with other choices.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from copy import replace
from dataclasses import dataclass
from typing import Any

from sympy import Symbol

from latentia.algebra.document_terms import UninterpretedFunction
from latentia.algebra.substitution import substitute_symbols
from latentia.algebra.terms import IndexRange, Term, Var, get_shape, make_index
from latentia.frontend.errors import LimitExceededError, ParseError
from latentia.frontend.semantics.environment import Environment, Key, Name
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import format_node, split_tag
from latentia.verifier.claims import Context, Declaration, Definition, Domain, Fact
from latentia.verifier.slicing import get_free_symbols

ANY_MODEL = "any model"
AS_MEANT = "as meant"  # no name stands for a form that was not confirmed
UNBOUNDED = "unbounded"  # a family goes on past the range that was inferred for it
POSITIVE, SYMMETRIC = "positive", "symmetric"  # parameters are so, though nothing says it
EXACT = "exact"  # a stated density is integrated, where by default its variable is given a few values
MATRICES = "matrices"  # every free symbol is a square matrix
SIGNED = "signed"  # no sign is guessed
MAX_WORK = 30_000  # nodes lowered for one reading


class RestartLowering(Exception):
    """The reading has found something that affects what it has already lowered."""


@dataclass(frozen=True)
class Scope:
    """What the symbols stand for at one point in a formula."""

    values: tuple[tuple[Key, Term], ...] = ()  # bound indices and arguments, the innermost last
    members: tuple[tuple[Key, tuple[Term, ...], Term], ...] = ()  # z_n under a sum over z_n
    versions: tuple[tuple[tuple[Name, Name], ...], ...] = ()  # θ read as θ^old, the innermost first
    differentiated: bool = False
    held: bool = False  # inside an E-step's result

    def bind(self, key: Key, value: Term) -> Scope:
        values = (*(pair for pair in self.values if pair[0] != key), (key, value))
        return Scope(values, self.members, self.versions, self.differentiated, self.held)

    def bind_member(self, key: Key, indices: tuple[Term, ...], value: Term) -> Scope:
        return replace(self, members=(*self.members, (key, indices, value))) if indices else self.bind(key, value)

    def rename_versions(self, names: Mapping[Name, Name]) -> Scope:
        pairs = tuple(sorted(pair for pair in names.items() if pair[0] != pair[1]))
        return replace(self, versions=(pairs, *self.versions)) if pairs else self

    def resolve_version(self, name: Name) -> Name:
        for pairs in self.versions:
            labels, version = split_tag(name[1])
            stem, moved = dict(pairs).get((name[0], version), (name[0], version))
            name = dict(pairs).get(name) or (
                stem,
                ",".join(sorted(filter(None, [*labels.split(","), *moved.split(",")])))
                if moved != version
                else name[1],
            )
        return name

    def make_fresh_index(self, letter: str, *others: Term) -> Symbol:
        """Return an index that captures nothing in scope."""
        terms = [*others, *(v for _, v in self.values), *(t for _, at, v in self.members for t in (*at, v))]
        taken = {symbol.name for term in terms for symbol in get_free_symbols(term)}
        return make_index(next(name for n in range(len(taken) + 1) if (name := f"{letter}~{n}") not in taken))


Handler = Callable[["Reading", Any, Scope], Term]
HANDLERS: dict[type[Node], Handler] = {}
TOP = Scope()


def register_lowering(*kinds: type[Node]) -> Callable[[Handler], Handler]:
    """Return a decorator that makes a function the lowering of each class in `kinds`."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(kinds, handler))
        return handler

    return register


class Reading:
    def __init__(self, env: Environment, choices: Mapping[str, int], nodes: Iterable[Node]) -> None:
        self.env, self.table, self.choices = env, env.table, choices
        self.nodes = [part for node in nodes for part in node.nodes]
        self.differentiating = any(
            isinstance(part, ast.Derivative) for part in self.nodes
        )  # parameters move, so the E-step is held
        symbols = [s for part in self.nodes if isinstance(part, ast.Symbol) for s in env.iter_dependencies(part)]
        # An unstated joint distribution need only cover the variables that the step is about.
        self.variables = {self.table.get_base(s) for s in symbols} | {self.table.hidden}
        self.unknowns: set[Name] = set()  # what an equation is being solved for
        self.finite = set(self.table.alphabets)  # continuous variables that are given a few values, to be summed over
        self.ranges: dict[Node, tuple[Node, Node]] = {}  # from a remark such as "t = 2, ..., T"
        self.marginalized: set[str] = set()  # those of them whose stated densities are set aside
        self.fixed: set[str] = set()  # indices that have one value throughout, as the d of one document does
        self.forgotten: set[Key] = set()
        self.uncarried: set[Node] = set()  # names that the step is about, so that no earlier result stands for them
        self.proportional = False  # normalising constants do not matter
        self.inequality = False  # the step is an inequality
        self.numeric_side = False  # one side is a number
        self.at_solution = False  # parameters may stand for the values that were solved for
        self.may_be_independent = False  # the step is about moments, and the prose speaks of independence
        self.rounding = False  # names stand for the decimals that their chains end in
        self.scalar = False  # symbols whose shapes were guessed are numbers here
        self.clear()

    def clear(self) -> None:
        self.asked: dict[str, tuple[int, int]] = {}  # each choice met: how many options, and the one taken
        self.declarations: dict[str, Declaration] = {}
        self.definitions: dict[str, Definition] = {}
        self.facts: list[Fact] = []
        self.free: dict[str, IndexRange] = {}
        self.keys: dict[str, Key] = {}  # of the free families
        self.assumes: dict[str, str] = {}  # each assumption, and the family that it is about, if any
        self.unparsed: set[str] = set()  # those of `uninterpreted` that stand for a formula, not for a function
        self.uses_unconfirmed_line = False
        self.guessed_positive: set[str] = set()  # symbols that only a weak convention or another formula makes so
        self.uninterpreted: dict[str, str] = {}  # families that stand in for something not understood, and what that is
        self.tables: dict[str, str] = {}  # families that stand for an unstated distribution, and its version
        self.used_keys: set[Key] = set()  # the document's families that were used
        self.caveats: list[str] = []
        self.supposed: set[str] = set()  # the parts of the model that were inferred, not stated
        self.open: dict[object, Var] = {}  # definitions being lowered
        self.finished: dict[object, Term] = {}
        self._names: dict[object, str] = {}
        self._memo: dict[tuple[Node, Scope], Term] = {}
        self.work = 0

    def is_finite(self, node: Node) -> bool:
        return self.table.get_base(node) in self.finite and self.table.is_drawn(node)

    def clear_cache(self) -> None:
        """Start on another relation, whose free indices are its own."""
        self._memo, self.finished = {}, {}

    def choose(self, label: str, options: int = 2, default: int = 0) -> int:
        if label not in self.asked:
            taken = self.choices.get(label, self.env.preferred.get(label, default))
            self.asked[label] = options, taken % options
        return self.asked[label][1]

    def lower(self, node: Node, scope: Scope = TOP) -> Term:
        if (term := self._memo.get((node, scope))) is None:
            self.work += 1
            if self.work > MAX_WORK:
                raise LimitExceededError(f"its definitions expand to more than {MAX_WORK:,} terms")
            term = self._memo[node, scope] = self._lower_uncached(node, scope)
        return term

    def _lower_uncached(self, node: Node, scope: Scope) -> Term:
        if (carried := self._lower_result(node, scope)) is not None:
            return carried
        try:
            if type(node) not in HANDLERS:
                raise ParseError("this notation has no meaning here")
            return HANDLERS[type(node)](self, node, scope)
        except ParseError as error:
            return self.make_uninterpreted(node, scope, str(error))

    def _lower_result(self, node: Node, scope: Scope) -> Term | None:
        """A name may stand for the last form in its chain, so that an error there does not cascade."""
        results = self.env.results
        name = node.head if isinstance(node, ast.Call) and node not in results and scope.differentiated else node
        result = results.get(name)
        if result is None or name in self.uncarried or name in self.open:
            return None
        if self.rounding and result.rounded:
            return self.lower(result.rounded, scope)
        solving = isinstance(node, ast.Derivative) and bool(self.unknowns)
        if result.sound and not scope.differentiated and not solving:
            return None
        if (not result.sound and self.choices.get(AS_MEANT) and not solving) or not self.choose(
            f"carry {result.line}", default=int(solving or not result.sound)
        ):
            return None
        if not result.sound:
            self.assumes[f"line {result.line}, as written"] = ""
            self.uses_unconfirmed_line = True
        self.open[name] = Var("")
        try:
            return self.lower(result.form, scope)
        finally:
            del self.open[name]

    def make_uninterpreted(self, node: Node, scope: Scope, reason: str) -> Term:
        """Return an arbitrary function of a node's symbols. What holds for it holds whatever the node means."""
        result: list[Term] = []

        def abstract_node(part: Node) -> object:
            if (
                isinstance(part, ast.Symbol)
                and part.letter in node.letters
                and all(k.letters <= node.letters for k in part.children)
            ):
                try:
                    result.append(HANDLERS[ast.Symbol](self, part, scope))
                    return "_"
                except ParseError:
                    pass
            children = part.default_children
            head = children[:1] if isinstance(part, (ast.Call, ast.Probability, ast.NamedDensity)) else ()
            return (
                type(part),
                part.text * (not isinstance(part, ast.Choice)),
                head,
                *map(abstract_node, children[len(head) :]),
            )

        label = format_node(node)
        seed = self.declare_family(abstract_node(node), f"[{label}]", "real")
        self.unparsed.add(seed.name)
        self.uninterpreted.setdefault(seed.name, f"`{label}` is not understood: {reason}")
        return self.abbreviate(UninterpretedFunction(seed, *result), label, "positive")

    def get_name(self, identity: object, preferred_name: str) -> str:
        if identity not in self._names:
            taken = set(self._names.values())
            self._names[identity] = next(
                n for k in range(len(taken) + 1) if (n := preferred_name + "{}" * k) not in taken
            )
        return self._names[identity]

    def declare_family(self, identity: object, preferred_name: str, domain: Domain, count: int = 0) -> Var:
        """Return a free family that the document does not name, at any indices."""
        var = Var(self.get_name(identity, preferred_name), make_slots(count))
        self.declarations.setdefault(var.name, Declaration(var, (), domain))
        return var

    def abbreviate(self, body: Term, label: str, domain: Domain | None = None, local: tuple[Symbol, ...] = ()) -> Var:
        """A defined family that stands for this term, so that it is evaluated once and unfolded only if need be."""
        indices = [
            *local,
            *sorted((s for s in get_free_symbols(body) if not s.is_positive and s not in local), key=str),
        ]
        formal = make_slots(len(indices))
        body = substitute_symbols(body, {a: b for a, b in zip(indices, formal, strict=True) if a != b})
        var = Var(self.get_name((body, len(formal)), re.sub(r"#(?=\d)", "", label)), formal, get_shape(body))
        self.definitions.setdefault(var.name, Definition(var, body))
        if domain:
            self.declarations.setdefault(var.name, Declaration(var, (), domain))
        return var.at(*indices)

    def build_context(self) -> Context:
        return Context(tuple(self.declarations.values()), tuple(self.definitions.values()), tuple(self.facts))


def make_slots(count: int) -> tuple[Symbol, ...]:
    return tuple(make_index(f"_{n}~0") for n in range(count))
