"""The factors of a document's model: the laws that it states, and arbitrary tables for the rest."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from itertools import pairwise

from sympy import S

from latentia.algebra.document_terms import UninterpretedFunction, make_cases
from latentia.algebra.terms import Delta, IndexRange, Sum, Term, Var
from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.binders import is_whole
from latentia.frontend.lowering.functions import bind_arguments, map_versions
from latentia.frontend.lowering.reading import ANY_MODEL, TOP, Reading, Scope, make_slots
from latentia.frontend.lowering.symbols import (
    bind_index,
    build_index_ranges,
    get_states,
    lower_index,
    lower_indices,
    lower_member,
    lower_range,
)
from latentia.frontend.semantics.environment import Law, get_key
from latentia.frontend.semantics.events import Event, Query
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.trees import format_node, make_symbol, split_offset
from latentia.verifier.claims import Declaration, Fact


@dataclass(frozen=True)
class EventValue:
    """An event with its terms. It is about one member `at`, or a `run` of members, or else a scalar variable."""

    base: str
    term: Term | None = None  # None for a run, whose members have their own values
    at: Term | None = None
    run: tuple[Term, Term] | None = None
    tag: str = ""


def is_array(reading: Reading, event: Event, scope: Scope) -> bool:
    single = event.value is not None and (not event.value.bare or reading.table.is_index(event.value))
    return not is_greek(event.base) and (
        event.form == "run" or (not single and is_whole(reading, event.variable, scope))
    )


def get_extent(reading: Reading, base: str) -> tuple[Term, Term]:
    """Return the range of an array's first index."""
    first = build_index_ranges(reading, base, reading.table.arity.get(base, 1))[0]
    return first.lo, first.hi


def lower_event(reading: Reading, event: Event, scope: Scope) -> EventValue:
    variable, base = event.variable, event.base
    core = variable.children[0] if event.form == "run" else variable
    if is_greek(base) and (variable.children or (base, 1) in reading.table.families or base in reading.table.bundles):
        if event.form == "member" and len(core.children) == 1 and base in reading.finite:
            (at,) = lower_indices(reading, core, scope)
            return EventValue(base, lower_index(reading, core, scope), at)
        if event.value is not None:
            raise ParseError("a member of a family of parameters is given a value")
        at = lower_indices(reading, core, scope)[0] if event.form == "member" else None
        return EventValue(base, at=at, tag=core.tag)  # a family of parameters goes as a whole
    if len(core.children) > 1:
        raise ParseError("a random variable has more than one index")
    if event.form == "run":
        if (
            event.value is not None
            or not core.children
            or split_offset(core.children[0]) != (make_symbol(variable.text), 0)
        ):
            raise ParseError("a run of variables is not understood")
        return EventValue(
            base, run=lower_range(reading, (variable.children[1], variable.children[2]), scope), tag=core.tag
        )
    if is_array(reading, event, scope) and (event.value is None or event.value.bare):
        return EventValue(base, run=get_extent(reading, base), tag=(event.value or core).tag)
    at = lower_indices(reading, replace(core, text=base), scope)
    if event.value is None and core.bare and (reading.table.shapes.get(core.family) or core.tag.isdigit()):
        return EventValue(base, lower_index(reading, core, scope))
    if event.value is None:
        return EventValue(base, _lower_variable(reading, base, core.tag, at, scope), *at)
    value = event.value
    if value.bare and get_key(value) not in dict(scope.values) and reading.table.is_index(value):
        reading.table.ranges.letters.setdefault(value.text, reading.table.ranges.get_range((base, 0, -1)))
    return EventValue(base, lower_index(reading, value, scope), *at)


def _lower_variable(reading: Reading, base: str, tag: str, at: tuple[Term, ...], scope: Scope) -> Term:
    discrete = base in reading.finite or reading.table.has_states(base)
    return lower_member(reading, ast.Symbol(text=base, tag=tag, form=base + tag * (tag == "'")), at, scope, discrete)


class Factors:
    """The distributions behind one letter, p or q, at the parameters that a query names."""

    def __init__(self, reading: Reading, query: Query, scope: Scope) -> None:
        self.reading, self.query, self.scope, self.table = reading, query, scope, reading.table
        stem, tag = scope.resolve_version((query.head.text, query.head.tag))
        self.head = replace(query.head, text=stem, tag=tag)
        self.role = replace(query, head=self.head).role
        self.laws = [
            law
            for law in reading.env.laws
            if (law.query.role, law.query.head.tag) == (self.role, tag)
            and law not in reading.open
            and not (law.query.bases[0] & reading.marginalized and law.query.role == "model")
        ]
        if self.laws and self.role == "model" and reading.choose(ANY_MODEL):
            self.laws = []  # a law of probability holds whatever the model is
        if self.laws and self.role == "guide":
            label = f"{format_node(self.head)} as set"
            self.laws *= reading.choose(label, default=int(not reading.differentiating))
        if any(law.query.bases[0] & reading.marginalized for law in reading.env.laws):
            reading.caveats.append("an integral over a stated density is not computed")
        named = [p for p in query.parameters if isinstance(p, ast.Symbol) and (is_greek(p.text) or p.tag)]
        named = [replace(p, tag="") if p.tag in self.table.random else p for p in named]  # θ_z is a part of θ
        stems = [p.text for p in named]  # in p(x; μ_0, μ_1), the subscripts tell members apart, not versions
        named = [replace(p, tag="") if stems.count(p.text) > 1 and p.tag.isdigit() else p for p in named]
        others = [
            p for p in query.parameters if p.bare and (conventions.THETA, 1) in self.table.operands
        ]  # p(w | B) beside θ_w
        first = next((p for p in named if p.tag), next(iter([*named, *others]), make_symbol(conventions.THETA)))
        self.parameter, self.conditional, self.fixed = first, False, list[EventValue]()
        self.version = scope.resolve_version((first.text, first.tag))[1] if self.role == "model" else tag

    def lower_stated(self, left: Sequence[EventValue], given: Sequence[EventValue], fully: bool = False) -> Term | None:
        """What the laws of exactly this form say. If `fully`, laws for particular values or times do not count."""
        expected = {p.text for p in self.query.parameters}
        options, laws = [], sorted(self.laws, key=lambda law: bool(expected & {p.text for p in law.query.parameters}))
        for law in reversed([law for law in laws if self.query.component or not law.query.component]):
            events = (law.query.left, law.query.given if self.role == "model" else ())
            if result := self._apply_law(law, events, (left, given)):
                options.append(result)
                if result[0] == 1:
                    break
        if not options:
            return None
        if options[-1][0] != 1:
            if self._are_exhaustive([test for test, _ in options], [*left, *given]):
                return make_cases(*options)
            if fully or any(test.is_Number for test, _ in options) or len(left) != 1 or left[0].term is None:
                return None
            lo, hi = get_states(self.reading, left[0].base) if self.table.has_states(left[0].base) else (S.Zero, S.Zero)
            if len(options) == 1 and hi - lo == 1 and not given:  # P(z = 1) = π
                return make_cases(options[0], (S.One, 1 - options[0][1]))
            options.append((S.One, self.make_table(left[0], given)))
        return make_cases(*options)

    def _are_exhaustive(self, tests: Sequence[Term], values: Sequence[EventValue]) -> bool:
        """Whether there is a law for each value of one variable, as for y = H and y = T."""
        for v in (v for v in values if v.term is not None and not is_greek(v.base) and self.table.has_states(v.base)):
            lo, hi = get_states(self.reading, v.base)
            if (hi - lo).is_Integer and hi - lo < 10 and {Delta(v.term, n) for n in range(lo, hi + 1)} <= set(tests):
                return True
        return False

    def _apply_law(
        self, law: Law, formals: Sequence[Sequence[Event]], actuals: Sequence[Sequence[EventValue]]
    ) -> tuple[Term, Term] | None:
        reading, scope, test = self.reading, self.scope, S.One
        pairs: list[tuple[Event, EventValue]] = []
        for events, values in zip(formals, actuals, strict=True):
            events = [e for e in events if not is_greek(e.base) or events is formals[0]]
            values = [v for v in values if not is_greek(v.base) or values is actuals[0] or v.base in law.query.bases[0]]
            if sorted(e.base for e in events) != sorted(v.base for v in values):
                return None
            pairs += zip(sorted(events, key=lambda e: e.base), sorted(values, key=lambda v: v.base), strict=True)
        if {v.base for v in actuals[1] if is_greek(v.base)} - law.query.bases[1] - self._find_ancestors(law):
            return None
        if (
            any(is_greek(b) and b not in {v.base for v in actuals[1]} for b in law.query.bases[1])
            and self.table.bayesian
        ):
            return None
        positions = [(e.variable.children[0], v.at) for e, v in pairs if e.form == "member" and v.at is not None]
        for (a, s), (b, t) in pairwise(positions):  # z_t | z_{t-1} is about neighbours only
            (x, m), (y, n) = split_offset(a) or (a, 0), split_offset(b) or (b, 0)
            if x == y and s - t != m - n:
                return None
        for event, value in pairs:
            if is_array(reading, event, TOP) != (value.run is not None):
                return None
            if value.run is not None:
                if value.run != get_extent(reading, value.base):
                    return None
                scope = scope.rename_versions({(value.base, ""): (value.base, value.tag)})
            elif value.term is None and event in law.query.left:
                if (event.form == "member") != (value.at is not None):
                    return None
                if value.at is not None:
                    scope = bind_index(reading, event.variable.children[0], value.at, scope)[0]
            elif value.term is not None:
                scope, more = self._bind_event(event, value, scope)
                test *= more
        if test == 0:
            return None
        for formal, actual in zip(law.query.head.children, lower_indices(reading, self.head, self.scope), strict=False):
            scope = bind_index(reading, formal, actual, scope)[0]
        scope = self._bind_parameters(law, scope)
        asked, said = self.query.left[0], law.query.left[0]
        if (
            asked.value
            and isinstance(asked.value, ast.Number)
            and not said.value
            and said.base
            not in {self.table.get_base(s) for s in reading.env.iter_dependencies(law.body)} | {self.table.hidden}
        ):
            reading.caveats.append(f"line {law.line} does not say how its formula depends on {said.base}")
        if law.assumed:
            reading.assumes[law.assumed] = ""
            reading.supposed.add(law.assumed)
        reading.open[law] = Var("")
        try:
            return test, reading.lower(law.body, scope)
        finally:
            del reading.open[law]

    def _find_ancestors(self, law: Law) -> set[str]:
        """Parameters that a factor may be conditioned on without changing it."""
        return {
            b
            for b in self.table.order
            if self.table.get_causal_rank(b) < min(map(self.table.get_causal_rank, law.query.bases[0]))
        }

    def _bind_event(self, event: Event, value: EventValue, scope: Scope) -> tuple[Scope, Term]:
        reading, test, variable = self.reading, S.One, event.variable
        assert value.term is not None
        if variable.children:
            at = value.at if value.at is not None else next(iter(lower_indices(reading, self.head, self.scope)), S.One)
            scope, test = bind_index(reading, variable.children[0], at, scope)
            test = S.One if test != 0 and not self.table.state else test
            scope = scope.bind_member((event.base, variable.tag, 1), (at,), value.term)
        for stem in (event.base, variable.text, rf"\mathbf{{{event.base}}}"):
            scope = scope.bind((stem, variable.tag, 0), value.term)
        if event.value is not None:
            scope, more = bind_index(reading, event.value, value.term, scope)
            test *= more
        return scope, test

    def _bind_parameters(self, law: Law, scope: Scope) -> Scope:
        reading, actual = self.reading, self.query.parameters
        if self.role == "guide":
            return replace(scope, versions=())
        formal = [
            p
            for p in law.query.parameters
            if p.text in {a.text for a in actual}
            or (len(actual) == len(law.query.parameters) and p.family in self.table.operands)
        ]
        scope = bind_arguments(reading, formal, actual, self.scope, scope)
        for p in actual:
            if isinstance(p, ast.Symbol) and p.tag and p.text not in {f.text for f in formal}:
                scope = scope.rename_versions(map_versions(reading, replace(p, tag=""), p))
        return scope

    def make_table(self, value: EventValue, parents: Sequence[EventValue], kind: str = "") -> Term:
        """Return an arbitrary distribution of one variable for each value of its parents."""
        reading, base = self.reading, value.base
        discrete = [v for v in parents if not v.base or v.base in reading.finite or self.table.has_states(v.base)]
        discrete = [v for v in discrete if v.term is not None]
        smooth = [v.term for v in parents if v not in discrete and v.term is not None]
        if self.role == "model" and self.parameter.text in self.table.differentiated and self.parameter.bare:
            smooth.append(reading.lower(self.parameter, self.scope))
        if not kind and any(base in law.query.bases[0] and not self._is_partial(law) for law in self.laws):
            reading.caveats.append(f"what is stated about {base} does not say how it depends on the other variables")
        smooth += [self._summarize_value(v) for v in parents if v.term is None]
        identity = (self.role, self.head.text * (self.role == "guide"), base, kind, *(v.base for v in discrete))
        identity += (self.version * (not smooth or self.parameter.text not in self.table.differentiated),)
        names = ",".join(f"{v.base or 'n'}=#{n}" for n, v in enumerate(discrete, 2))
        mark, bar = f"^{{({self.version})}}" * bool(self.version), r" \mid " * bool(names)
        label = f"{self.head.text}{mark}({base}=#1{bar}{names})"
        at, local = [v.term for v in discrete], base in reading.finite or self.table.has_states(base)
        if value.term is None or not local:
            seed = reading.declare_family(identity, label, "real", len(at) + 1).at(0, *at)
            reading.tables[seed.name] = self.version
            return reading.abbreviate(
                UninterpretedFunction(seed, self._summarize_value(value), *smooth), label, "positive"
            )
        i, (lo, hi) = self.scope.make_fresh_index("v", *at, *smooth), get_states(reading, base)
        if smooth:
            seed = reading.declare_family(identity, label, "real", len(at) + 1)
            reading.tables[seed.name] = self.version
            weight = reading.abbreviate(UninterpretedFunction(seed.at(i, *at), *smooth), label, "positive", (i,))
            return weight.at(value.term, *weight.indices[1:]) / Sum(weight, i, lo, hi)
        var = Var(reading.get_name(identity, label), make_slots(len(at) + 1))
        if var.name not in reading.declarations:
            ranges = [
                (lo, hi),
                *(get_states(reading, v.base) if v.base else self._get_point_range(base) for v in discrete),
            ]
            spans = tuple(IndexRange(j, *result) for j, result in zip(var.indices, ranges, strict=True))
            reading.declarations[var.name] = Declaration(var, spans, "unit")
            reading.facts.append(Fact(Sum(var, *spans[0]), "=", S.One, spans[1:]))
            reading.tables[var.name] = self.version
            reading.keys[var.name] = (self.head.text, self.version, -1)
        return var.at(value.term, *at)

    def _is_partial(self, law: Law) -> bool:
        return any(e.value is not None and isinstance(e.value, ast.Number) for e in (*law.query.left, *law.query.given))

    def _get_point_range(self, base: str) -> tuple[Term, Term]:
        stem = self.query.head.text if self.query.head.children else base if base in self.table.arity else None
        (s,) = build_index_ranges(self.reading, stem or next(iter(self.table.arity), base), 1)
        return s.lo, s.hi

    def _summarize_value(self, value: EventValue) -> Term:
        """Return a number that changes whenever the value does."""
        if value.term is not None:
            return value.term
        base, i = value.base, self.scope.make_fresh_index("n")
        stems = sorted(self.table.bundles.get(base, {base}))
        parts = []
        for stem in stems:
            count = int((stem, 1) in self.table.families)
            (s,) = build_index_ranges(self.reading, stem, 1) if count else (IndexRange(i, S.One, S.One),)
            cell = _lower_variable(self.reading, stem, value.tag, (i,) * count, self.scope)
            parts.append(Sum(UninterpretedFunction(S.One / 3, i, cell), i, *(value.run or (s.lo, s.hi))))
        return sum(parts)

    def _get_member(self, value: EventValue, i: Term | None) -> EventValue:
        if i is None:
            raise ParseError("it mixes a single point with all the data")
        if self.table.arity.get(value.base, 1) > 1:
            raise ParseError("a random variable has more than one index")
        return EventValue(value.base, _lower_variable(self.reading, value.base, value.tag, (i,), self.scope), i)
