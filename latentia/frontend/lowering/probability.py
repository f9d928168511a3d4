"""The value of p(...): a ratio of marginals of the document's model.

The model is a network with one factor per variable. A factor is what the document has stated for it, or else an
arbitrary table. Data points are independent given the parameters, unless a hidden state runs along them as a chain.
"""

from collections.abc import Callable, Sequence
from copy import replace

from sympy import Mul, S, Symbol, Tuple

from latentia.algebra.document_terms import ChainMarginal, Integral, UninterpretedFunction, make_cases
from latentia.algebra.terms import AtMost, Delta, IndexRange, Prod, Sum, SumPaths, Term, Var
from latentia.distributions import Density
from latentia.frontend.conventions import is_greek
from latentia.frontend.errors import ParseError
from latentia.frontend.lowering.binders import require_finite
from latentia.frontend.lowering.calculus import get_support
from latentia.frontend.lowering.factors import EventValue, Factors, get_extent, is_array, lower_event
from latentia.frontend.lowering.functions import lower_unknown_function
from latentia.frontend.lowering.reading import EXACT, TOP, Reading, Scope, register_lowering
from latentia.frontend.lowering.symbols import (
    build_index_ranges,
    declare_free_family,
    get_states,
    get_value_range,
    lower_index,
    lower_indices,
    lower_member,
)
from latentia.frontend.semantics.environment import Law
from latentia.frontend.semantics.events import parse_query
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.trees import format_node, make_symbol

INDEPENDENT = "data points are independent, given the parameters"
UNSTATED = "it may rest on an independence that is not stated"
MARKOV = "the hidden states form a Markov chain, and each observation depends on its own state alone"


class Network(Factors):
    """Marginals of the product of the factors."""

    def lower_query(self) -> Term:
        left, given = (
            [lower_event(self.reading, e, self.scope) for e in side] for side in (self.query.left, self.query.given)
        )
        if self.role == "guide":
            return self._lower_variational(left, given)
        chained = any(self.table.state in (v.base, *self.table.neighbors.get(v.base, ())) for v in left)
        if (stated := self.lower_stated(left, given, chained)) is not None:
            return stated
        if any(v.term is None and v.at is not None for v in left) and not (given and self.reading.proportional):
            raise ParseError("the distribution of one parameter in a family is not stated")
        indexed = [p for p in self.query.parameters if isinstance(p, ast.Symbol) and p.children and is_greek(p.text)]
        hidden = self.table.hidden
        if indexed and hidden not in {v.base for v in (*left, *given)} and left[0].run is None:
            laws = [law for law in self.laws if law.query.bases == ({left[0].base}, {hidden})]
            if not laws or any(isinstance(part, ast.Probability) for part in laws[-1].body.nodes):
                events = [e.value or e.variable for e in self.query.left]
                return lower_unknown_function(self.reading, self.head, [*events, *indexed], self.scope, "")
            given.append(EventValue(hidden, lower_index(self.reading, indexed[0].children[0], self.scope), left[0].at))
        if self.table.state not in {v.base for v in (*left, *given)}:
            left, given = _align_points(left, given)
        known = [v for v in given if is_greek(v.base)]
        if (known or self.query.parameters) and not any(is_greek(v.base) for v in left):
            # Given its parameters, the data's probability does not involve their prior.
            named = {v.base for v in known} | {s.text for p in self.query.parameters for s in p.nodes}
            named |= {
                b
                for b in self.table.order
                for s in self.reading.env.iter_dependencies(make_symbol(b))
                if s.text in named
            }
            used = {
                b
                for base in self._list_ancestors({v.base for v in left})
                for b in self._get_factor(base)[1]
                if is_greek(b)
            }
            if used <= named or not self._should_integrate():
                self.conditional, given = True, [v for v in given if v not in known]
                for v in known:
                    self.scope = (
                        self.scope if v.term is None or v.at is not None else self.scope.bind((v.base, "", 0), v.term)
                    )
                self.fixed = known
        return self.build_marginal([*left, *given]) / self.build_marginal(given)

    def _lower_variational(self, left: list[EventValue], given: list[EventValue]) -> Term:
        """q has one table for each data point, whatever it is written to depend on."""
        points = [v.at for v in (*left, *given) if v.at is not None] + list(
            lower_indices(self.reading, self.head, self.scope)
        )
        if (stated := self.lower_stated(left, [])) is not None:
            return stated
        if len(left) == 1 and left[0].run is not None:
            self.reading.assumes[f"{format_node(self.head)} factorises over the data points"] = ""
            i = self.scope.make_fresh_index("n", *left[0].run)
            inner = self._get_member(left[0], i)
            return Prod(self.lower_stated([inner], []) or self.make_table(inner, [EventValue("", i)]), i, *left[0].run)
        if any(v.term is None for v in left) or len({v.base for v in left}) < len(left):
            raise ParseError("a joint distribution of this kind is not modelled")
        ordered = sorted(left, key=lambda v: v.base)
        point = [EventValue("", at) for at in points[:1]]
        if len(left) > 1 or (self.table.has_joint_guide and not self.head.tag.isdigit()):
            self.reading.caveats.append(f"it is not stated how {format_node(self.head)} factorises")
        return Mul(*(self.make_table(v, [*point, *ordered[:n]]) for n, v in enumerate(ordered)))

    def _get_factor(self, base: str) -> tuple[tuple[str, ...], tuple[str, ...], Law | None]:
        """Return the variables that share this one's factor, their parents, and the law if one is stated."""
        table = self.table
        for law in reversed([law for law in self.laws if not law.query.component]):
            left, given = law.query.bases
            causal = all(table.get_causal_rank(b) < max(map(table.get_causal_rank, left)) or b in left for b in given)
            complete = all(b in left | given or is_greek(b) for b in table.list_predecessors(base) if b in table.latent)
            if (
                base in left
                and causal
                and complete
                and not any(
                    isinstance(part, ast.Probability)
                    and parse_query(part, table).bases[0] & left
                    and parse_query(part, table).given
                    for part in law.body.nodes
                )
            ):
                used = {table.get_base(s) for s in law.body.nodes if isinstance(s, ast.Symbol)}
                used |= {b for b, stems in table.bundles.items() if stems & used}
                parents = [b for b in table.order if b not in left and (b in given or (is_greek(b) and b in used))]
                return tuple(sorted(left)), tuple(parents), law
        linked = {b for law in self.laws for side in law.query.bases for b in side if not is_greek(b)}
        earlier = tuple(b for b in table.list_predecessors(base) if b in self.reading.variables | linked)
        if earlier and self.reading.may_be_independent and self.reading.choose("independent"):
            self.reading.assumes["the random variables are independent, as the prose says"] = ""
            earlier = ()
        return (base,), self.reading.env.parents.get(base, earlier), None

    def _list_ancestors(self, bases: set[str]) -> list[str]:
        pending, result = list(bases), set[str]()
        while pending:
            if (base := pending.pop()) not in result:
                result.add(base)
                shared, parents, _ = self._get_factor(base)
                priors = [p for p in parents if is_greek(p) and not self.conditional]
                pending += [*shared, *(p for p in parents if not is_greek(p))]
                pending += [p for p in priors if p in bases or self._should_integrate()]
        return sorted(result, key=self.table.get_causal_rank)

    def _should_integrate(self) -> bool:
        """Whether a parameter that p(...) does not mention is integrated out, or silently given."""
        known = any(
            isinstance(p, ast.Symbol) and self.table.get_base(p) in self.table.random for p in self.query.parameters
        )
        return not known and bool(self.reading.choose("integrated", default=int(self.table.bayesian)))

    def build_marginal(self, values: Sequence[EventValue]) -> Term:
        if not values:
            return S.One
        needed = self._list_ancestors({v.base for v in values})
        shared = [
            b
            for b in needed
            if is_greek(b)
            or (
                b not in self.table.arity
                and b not in self.table.latent
                and any(v.run or v.at is not None for v in values)
            )
        ]
        single = {v.base: v for v in values if v.base in shared}
        data = [v for v in values if v.base not in shared]
        missing = [b for b in shared if b not in single]
        if len(needed) > 2 and not any(self._get_factor(b)[2] or b in self.reading.env.parents for b in needed):
            self.reading.caveats.append(UNSTATED)
        stated = [
            b
            for b in missing
            if self._get_factor(b)[2] and not self.table.has_states(b) and b not in self.reading.finite
        ]
        if stated:
            return self._integrate_out(stated, values)
        return self._sum_out(
            shared, single, lambda known: self._build_likelihood(data, [b for b in needed if b not in shared], known)
        )

    def _integrate_out(self, bases: list[str], values: Sequence[EventValue]) -> Term:
        reading = self.reading
        var = reading.lower(make_symbol(bases[0]), TOP) if (bases[0], 1) not in self.table.families else None
        if (
            len(bases) == 1
            and isinstance(var, Var)
            and var.shape[1:] in ((), (1,))
            and var.name in reading.keys
            and bases[0] not in self.table.bundles
            and not reading.proportional
        ):
            body = self.build_marginal([*values, EventValue(bases[0], var)])
            return reading.abbreviate(Integral(body, var, *get_support(reading, var)), "evidence", "positive")
        seed = reading.declare_family(("evidence", *sorted(v.base for v in values)), "[evidence]", "real")
        if not reading.proportional:
            reading.uninterpreted[seed.name] = "a normalising constant over several variables is not computed"
        ordered = sorted(values, key=lambda v: v.base)
        return reading.abbreviate(
            UninterpretedFunction(seed, *map(self._summarize_value, ordered)), "evidence", "positive"
        )

    def _get_integration_variable(self, base: str, at: Term | None) -> Var | None:
        """Return the variable to integrate over, if `base` is continuous with a law of its own."""
        reading, (shared, _, law) = self.reading, self._get_factor(base)
        laws = (other for other in reading.env.laws if other.query.bases[0] == {base})
        if self.table.has_states(base) or len(shared) > 1 or not any(laws) or not reading.choose(EXACT) or not law:
            return None
        var = lower_member(reading, make_symbol(base), (at,) * (at is not None and base in self.table.arity), TOP)
        return var if isinstance(var, Var) and var.name in reading.keys and var.shape[1:] in ((), (1,)) else None

    def _sum_out(
        self,
        bases: Sequence[str],
        known: dict[str, EventValue],
        rest: Callable[[dict[str, EventValue]], Term],
        outer: dict[str, EventValue] | None = None,
    ) -> Term:
        """Return the product of these variables' factors and the rest, summed over those that have no value."""
        at = next((v.at for v in known.values() if v.at is not None and not is_greek(v.base)), None)
        known, spans, dropped = dict(known), list[IndexRange](), set[str]()
        for base in bases:
            if base not in known and (var := self._get_integration_variable(base, at)) is not None:
                term = self._sum_out(bases, known | {base: EventValue(base, var, at)}, rest, outer)
                return self.reading.abbreviate(
                    Integral(term, var, *get_support(self.reading, var)), "marginal", "positive"
                )
        for base in bases:
            if base not in known:
                if self._get_factor(base)[2] and not self.table.has_states(base) and len(self._get_factor(base)[0]) > 1:
                    dropped.add(base)  # a joint law with a named density in it
                    known[base] = EventValue(base, self.reading.declare_family(("dropped", base), base, "real"), at)
                    continue
                require_finite(self.reading, make_symbol(base))
                taken = [t for v in (*known.values(), *(outer or {}).values()) for t in (v.term, v.at) if t is not None]
                i = self.scope.make_fresh_index(f"{base}*", *taken)
                spans.append(IndexRange(i, *get_states(self.reading, base)))
                known[base] = EventValue(base, i, at)
        every = {v.base: v for v in self.fixed} | (outer or {}) | known
        factors = []
        for shared, parents, law in dict.fromkeys(map(self._get_factor, bases)):
            left, given = [every[b] for b in shared], [every[b] for b in parents if b in every]
            factors.append(self._build_conditional(left, given, law))
        product = Mul(*factors)
        for base in dropped:
            value = known[base].term
            product = product.xreplace({d: S.One for d in product.atoms(Density) if d.args[1] == value})
            if product.has(value):
                raise ParseError("a continuous variable cannot be integrated out")
        return Sum.over(product * rest(every), spans)

    def _build_conditional(self, left: list[EventValue], given: list[EventValue], law: Law | None) -> Term:
        if law is None:
            return self.make_table(left[0], given)
        given = [v for v in given if v.base in law.query.bases[1]]
        given += [EventValue(b) for b in law.query.bases[1] if is_greek(b) and b not in {v.base for v in given}]
        inner = Factors(self.reading, self.query, self.scope)
        inner.laws = [other for other in self.laws if other.query.bases == law.query.bases]
        pinned = [v for v in given if is_greek(v.base) and v.term is not None]
        for v in (v for v in pinned if v.at is None):
            inner.scope = inner.scope.bind((v.base, "", 0), v.term)
        event, span = law.query.left[0], None
        if left[0].term is None and left[0].run is None and event.variable.children and event.form == "member":
            i, (s,) = (
                self.scope.make_fresh_index("k"),
                build_index_ranges(self.reading, event.base, 1),
            )  # p(μ) = Π_k p(μ_k)
            left = [replace(v, at=i) for v in left]
            span = IndexRange(i, s.lo, s.hi)
        elif left[0].term is None:
            left = [replace(v, at=None) for v in left]
        if (stated_term := inner.lower_stated(left, given)) is None:
            raise ParseError("it does not fit the model as stated")
        return stated_term if span is None else Prod(stated_term, *span)

    def _build_likelihood(self, values: Sequence[EventValue], bases: list[str], outer: dict[str, EventValue]) -> Term:
        if not values:
            return S.One
        laws = [law for b in bases if (law := self._get_factor(b)[2])]
        if any(is_array(self.reading, e, TOP) for law in laws for e in law.query.left):
            return self._enumerate_arrays(values, bases, outer)
        if self.table.state in bases and all(v.run or v.at is not None for v in values):
            return self._build_chain_marginal(values)
        if any(v.term is None and v.run is None for v in values):
            raise ParseError("it does not fit the model as stated")

        def build_point(group: Sequence[EventValue]) -> Term:
            if len({v.base for v in group}) < len(group):
                raise ParseError("it names one variable twice")
            if not group:
                return S.One
            if (stated_term := self.lower_stated(group, [])) is not None:
                return stated_term
            needed = [b for b in self._list_ancestors({v.base for v in group}) if b in bases]
            return self._sum_out(needed, {v.base: v for v in group}, lambda _: S.One, outer)

        runs = [v for v in values if v.run]
        positions = list(dict.fromkeys(v.at for v in values if not v.run))
        if len({v.run for v in runs}) > 1:
            raise ParseError("it has runs of different lengths")
        if runs or len(positions) > 1:
            self.reading.assumes[INDEPENDENT] = ""
        if len(positions) > 1 and not all(at is not None and at.is_Integer for at in positions):
            raise ParseError("two of its data points may be the same one")
        parts = []
        for at in positions:
            if at is None and runs:
                raise ParseError("it mixes a single point with all the data")
            beside = [self._get_member(v, at) for v in runs if at is not None]
            parts.append(build_point([*beside, *(v for v in values if not v.run and v.at == at)]) / build_point(beside))
        if runs and runs[0].run:
            i = self.scope.make_fresh_index("n", *runs[0].run, *(v.term for v in outer.values() if v.term is not None))
            parts.append(Prod(build_point([self._get_member(v, i) for v in runs]), i, *runs[0].run))
        return Mul(*parts)

    def _enumerate_arrays(self, values: Sequence[EventValue], bases: list[str], outer: dict[str, EventValue]) -> Term:
        """Return a model stated for whole arrays at once, summed over every array that is not given in full."""
        reading, whole = self.reading, dict[str, EventValue]()
        for base in bases:
            given = next((v for v in values if v.base == base and v.run == get_extent(reading, base)), None)
            whole[base] = given or EventValue(base, run=get_extent(reading, base), tag="*")
        every, factors = outer | whole, []
        for shared, parents, law in dict.fromkeys(map(self._get_factor, bases)):
            left, conditions = [every[b] for b in shared], [every[b] for b in parents if b in every]
            if law and is_array(reading, law.query.left[0], TOP):
                factors.append(self._build_conditional(left, conditions, law))
            else:
                i = self.scope.make_fresh_index("n")
                left, conditions = (
                    [self._get_member(v, i) if v.run else v for v in group] for group in (left, conditions)
                )
                factors.append(Prod(self._build_conditional(left, conditions, law), i, *(whole[shared[0]].run or ())))
        for v in values:
            if v != whole[v.base]:
                i = self.scope.make_fresh_index("n") if v.run else v.at
                if i is None:
                    raise ParseError("it mixes a single point with all the data")
                test = Delta(self._get_member(whole[v.base], i).term, self._get_member(v, i).term if v.run else v.term)
                factors.append(Prod(test, i, *v.run) if v.run else test)
        term = Mul(*factors)
        for base in (b for b in bases if whole[b].tag == "*"):
            require_finite(reading, make_symbol(base))
            count = self.table.arity.get(base, 1)
            cell, spans = (
                declare_free_family(reading, (base, "*", count), True),
                build_index_ranges(reading, base, count),
            )
            term = SumPaths.over(term, cell, *get_value_range(reading, (base, count), cell.indices), spans)
        return term

    def _build_chain_marginal(self, values: Sequence[EventValue]) -> Term:
        reading, state = self.reading, self.table.hidden
        reading.assumes[MARKOV] = ""
        i, j, t = (Symbol(name, integer=True) for name in ("from~", "to~", "time~"))
        (times,), here = build_index_ranges(reading, state, 1), EventValue(state, j, t)

        def build_factor(value: EventValue, given: list[EventValue], kind: str) -> Term:
            stated_term = self.lower_stated([value], given)
            return self.make_table(value, given, kind) if stated_term is None else stated_term

        evidence = []
        for v in values:
            one = self._get_member(v, t) if v.run else replace(v, at=t)
            weight = Delta(j, one.term) if v.base == state else build_factor(one, [here], "emission")
            for lo, hi in (w.run for w in values if w.run and w.base == v.base and not v.run):
                if v.term == self._get_member(v, v.at).term:  # an event that the run has already counts once
                    weight = make_cases((AtMost(lo, t) * AtMost(t, hi), S.One), (S.One, weight))
            evidence.append(Tuple(weight, *(v.run or (v.at, v.at))))
        start = build_factor(EventValue(state, j, times.lo), [], "start")
        step = build_factor(here, [EventValue(state, i, t - 1)], "step")
        bounds = Tuple(*get_states(reading, state), times.lo, times.hi)
        return reading.abbreviate(ChainMarginal(Tuple(i, j, t), start, step, bounds, Tuple(*evidence)), "p", "positive")


def _align_points(left: list[EventValue], given: list[EventValue]) -> tuple[list[EventValue], list[EventValue]]:
    """In p(x_n, z), z belongs to the point n."""
    positions = {v.at for v in (*left, *given) if v.at is not None and not is_greek(v.base)}
    if len(positions) != 1:
        return left, given
    (at,) = positions
    left, given = (
        [replace(v, at=at) if v.term is not None and not is_greek(v.base) else v for v in s] for s in (left, given)
    )
    return left, given


@register_lowering(ast.Probability)
def _lower_probability(reading: Reading, node: ast.Probability, scope: Scope) -> Term:
    tables = reading.table.tables
    if (table := tables.lookup_symbol(node)) and any(part.text in tables.stems for part in reading.nodes):
        return reading.lower(table, scope)
    term = Network(reading, parse_query(node, reading.table), scope).lower_query()
    return term if term.is_Atom or isinstance(term, Var) else reading.abbreviate(term, format_node(node))
