"""A model in symbolic form: its variables, and the factors of its joint density. Sizes are symbols."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from sympy import Add, Mul, S, Symbol

from latentia.algebra.substitution import collect_variable_names, substitute_symbols
from latentia.algebra.terms import Binder, IndexRange, Prod, Shape, Sum, Term, Var
from latentia.verifier.claims import Context, Declaration, Fact


class UnliftableError(Exception):
    """A program has no symbolic form that is certain to be right. The message names the site and the reason."""


@dataclass(frozen=True)
class Quantity:
    """A parameter, a latent or an array of data, under the name that the program gives it."""

    name: str
    declaration: Declaration
    simplex: bool = False  # along its last index
    link: str = ""  # from the program's parameter to this one, such as "softmax" for logits
    numbered: bool = False  # integer data that are zero-based in the program, and one-based here

    @property
    def var(self) -> Var:
        return self.declaration.var

    @property
    def ranges(self) -> tuple[IndexRange, ...]:
        return self.declaration.ranges

    @property
    def bounds(self) -> tuple[Term, Term]:
        """The least and the greatest value of a discrete quantity."""
        assert self.declaration.bounds is not None
        return self.declaration.bounds

    @property
    def simplex_constraint(self) -> Fact:
        """The fact that the entries sum to one over the last index."""
        return Fact(Sum(self.var, *self.ranges[-1]), "=", S.One, self.ranges[:-1])


@dataclass(frozen=True)
class Site:
    """One `pyro.sample` statement: a factor of the joint density for every value of the indices in `ranges`."""

    name: str
    ranges: tuple[IndexRange, ...]
    density: Term
    subject: Term  # the sampled or observed value
    family: str
    arguments: tuple[Term, ...]  # the family's parameters
    mask: Term = S.One  # 0 where the factor is left out
    padded_ranges: tuple[IndexRange, ...] = ()  # the ranges that the program runs over, if they exceed the data's

    @property
    def factor(self) -> Term:
        return self.density**self.mask


@dataclass(frozen=True)
class Program:
    sites: tuple[Site, ...]
    latents: tuple[Quantity, ...]  # discrete, and all with the same ranges: the `rows`
    parameters: tuple[Quantity, ...]
    data: tuple[Quantity, ...]
    letters: Mapping[Term, Symbol]  # the index that runs up to each limit
    priors: tuple[Site, ...] = ()  # of those parameters that the program samples
    facts: tuple[Fact, ...] = ()
    weight: Term = S.One  # of each point or sequence, if the program scales or masks all its sites
    has_missing_values: bool = False  # some observations are missing, so each site must count its own rows

    @property
    def rows(self) -> tuple[IndexRange, ...]:
        """The ranges that index the latents, outermost first: (n,) in a mixture, and (n, t) in an HMM."""
        return self.latents[0].ranges

    @property
    def lags(self) -> set[Var]:
        """The latents that a factor reads from another row. A first-order chain has one: z_{t−1}."""
        current = {latent.var.name: latent.var for latent in self.latents}
        return {var for site in self.sites for var in site.factor.atoms(Var) if current.get(var.name, var) != var}

    def get_column_ranges(self, site: Site) -> list[IndexRange]:
        """Return the ranges of `site` that are not row indices."""
        return [s for s in site.ranges if s.index not in {row.index for row in self.rows}]

    def shift_back(self, cell: Var) -> Var:
        """Return the latent `cell` one time step earlier."""
        t = self.rows[-1].index
        return substitute_symbols(cell, {t: t - 1})

    @property
    def used_letters(self) -> set[str]:
        """The letters in use, as LaTeX."""
        variables = {get_stem(q.var) for q in (*self.latents, *self.parameters, *self.data)}
        return variables | {symbol.name for limit, i in self.letters.items() for symbol in (i, *limit.free_symbols)}

    @property
    def joint(self) -> Term:
        return merge_reductions(Prod, [(site.factor, site.ranges) for site in self.sites])

    @property
    def context(self) -> Context:
        quantities = (*self.data, *self.latents, *self.parameters)
        return Context(tuple(q.declaration for q in quantities), facts=(*self.facts, *build_simplex_facts(quantities)))


def widen_range(s: IndexRange, program: Program) -> IndexRange:
    """If `s` ends at a length in the data, such as T_n, extend it to that length's upper bound T."""
    limits = (
        q.declaration.bounds[1]
        for q in program.data
        if q.declaration.bounds and q.var.name in collect_variable_names(s.hi)
    )
    return s._replace(hi=next(limits, s.hi))


def reduce_over(binder: type[Binder], body: Term, ranges: Iterable[IndexRange]) -> Term:
    """Return the sum or product of `body` over `ranges`. A range with a single value is substituted instead."""
    ranges = list(ranges)
    single = {s.index: s.lo for s in ranges if s.lo == s.hi}
    if body == (0 if binder is Sum else 1):
        return body
    return substitute_symbols(binder.over(body, (s for s in ranges if s.index not in single)), single)


def merge_reductions(binder: type[Sum] | type[Prod], parts: Sequence[tuple[Term, Sequence[IndexRange]]]) -> Term:
    """Return the sum or product of the (body, ranges) `parts`, with one `binder` for each range that they share."""
    outer_ranges = dict.fromkeys(ranges[0] for _, ranges in parts if ranges)
    inner = ([(body, ranges[1:]) for body, ranges in parts if ranges and ranges[0] == s] for s in outer_ranges)
    nested = (
        reduce_over(binder, merge_reductions(binder, within), [s])
        for s, within in zip(outer_ranges, inner, strict=True)
    )
    return (Add if binder is Sum else Mul)(*(body for body, ranges in parts if not ranges), *nested)


def build_simplex_facts(quantities: Iterable[Quantity]) -> tuple[Fact, ...]:
    return tuple(q.simplex_constraint for q in quantities if q.simplex)


def select_summands(term: Term, names: Set[str]) -> Term:
    """Return the sum of the summands of `term` that contain a variable in `names`."""
    return Add(*(part for part in Add.make_args(term) if not names.isdisjoint(collect_variable_names(part))))


def format_labelled(letter: str, label: str) -> str:
    """Return the LaTeX of `letter` with the superscript `label`, if that is not empty."""
    return rf"{letter}^{{\mathrm{{{label}}}}}" if label else letter


def format_index_slots(stem: str, count: int) -> str:
    """Return a variable's name: `stem` with a subscript slot for each of its `count` indices."""
    return stem + "_{" + ",".join(f"#{n + 1}" for n in range(count)) + "}" if count else stem


def get_stem(var: Var) -> str:
    """Return the LaTeX of `var` without its subscripts."""
    return var.name.split("_{#")[0]


def make_indexed_var(letter: str, ranges: Sequence[IndexRange], shape: Shape = ()) -> Var:
    return Var(format_index_slots(letter, len(ranges)), (s.index for s in ranges), shape)
