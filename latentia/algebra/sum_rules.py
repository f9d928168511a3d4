"""The rules that remove a summation. Each takes the sum of one product, and returns an equal term or None."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations

from sympy import Add, Mul, S, Tuple

from latentia.algebra.assumptions import (
    Assumptions,
    has_dependency,
    is_at_most,
    is_in_range,
    match_indices,
    substitute_ranges,
)
from latentia.algebra.substitution import substitute_symbols
from latentia.algebra.terms import AtMost, Delta, IndexRange, Sum, SumPaths, Term, Var


@dataclass(frozen=True)
class Summation:
    """The sum of the product of `factors` over `ranges`, which are in the scope of `assumptions`."""

    ranges: tuple[IndexRange, ...]
    factors: tuple[Term, ...]
    assumptions: Assumptions

    def has_summed_index(self, term: Term) -> bool:
        return not term.free_symbols.isdisjoint(s.index for s in self.ranges)

    @property
    def indexed_factors(self) -> list[Term]:
        return [factor for factor in self.factors if self.has_summed_index(factor)]

    def drop_factors(self, *dropped: Term) -> Term:
        return Mul(*(factor for factor in self.factors if factor not in dropped))


def sum_constant(summation: Summation) -> Term | None:
    """Σ_{i=a}^{b} c = (b − a + 1) c."""
    ((_, lo, hi), *others) = summation.ranges
    if others or summation.indexed_factors or not is_at_most(lo, hi + 1, summation.assumptions):
        return None
    return (hi - lo + 1) * summation.drop_factors()


def eliminate_indicator(summation: Summation) -> Term | None:
    """Σ_i [i = a] f(i) = f(a), if a is in range."""
    index_range, *others = summation.ranges
    for factor in summation.indexed_factors:
        if isinstance(factor, Delta) and not others:
            a, b = factor.args
            for value in (index_range.index - (a - b), index_range.index + (a - b)):
                if not summation.has_summed_index(value) and is_in_range(index_range, value, summation.assumptions):
                    return substitute_symbols(summation.drop_factors(factor), {index_range.index: value})
    return None


def trim_padding(summation: Summation) -> Term | None:
    """Σ_{i=a}^{b} [i ≤ m] f(i) = Σ_{i=a}^{m} f(i), if m ≤ b."""
    (i, lo, hi), *others = summation.ranges
    for factor in summation.indexed_factors:
        if isinstance(factor, AtMost) and not others:
            last = i + factor.args[1] - factor.args[0]
            if not summation.has_summed_index(last) and is_at_most(last, hi, summation.assumptions):
                return Sum(summation.drop_factors(factor), i, lo, last)
    return None


def apply_sum_constraint(summation: Summation) -> Term | None:
    """Σ_k π_k = 1, or any other `SumConstraint`."""
    if len(summation.indexed_factors) != 1 or not isinstance(var := summation.indexed_factors[0], Var):
        return None
    for constraint in summation.assumptions.sum_constraints:
        if constraint.var.name == var.name:
            values = match_indices(constraint.var, var)
            free = substitute_ranges(constraint.free, values)
            in_range = all(
                not summation.has_summed_index(s.index) and is_in_range(s, s.index, summation.assumptions) for s in free
            )
            if (
                in_range
                and len(constraint.summed) == len(summation.ranges)
                and set(substitute_ranges(constraint.summed, values)) == set(summation.ranges)
            ):
                return substitute_symbols(constraint.value, values) * summation.drop_factors(var)
    return None


def list_short_range(index_range: IndexRange) -> list[Term] | None:
    """Return the values in `index_range`, if there are at most eight."""
    count = index_range.hi - index_range.lo + 1
    return [index_range.lo + n for n in range(count)] if count.is_Integer and count <= 8 else None


def expand_short_sum(summation: Summation) -> Term | None:
    """Σ_{i=1}^{2} f(i) = f(1) + f(2)."""
    index_range, *others = summation.ranges
    values = None if others or summation.assumptions.opaque else list_short_range(index_range)
    return (
        None
        if values is None
        else Add(*(substitute_symbols(summation.drop_factors(), {index_range.index: value}) for value in values))
    )


def shift_index(summation: Summation) -> Term | None:
    """Σ_{t=a}^{b} f(t + c) = Σ_{t=a+c}^{b+c} f(t), for the least offset c at which t is used as an index."""
    (t, lo, hi), *others = summation.ranges
    offsets = (i - t for var in summation.drop_factors().atoms(Var) for i in var.indices)
    c = min((offset for offset in offsets if offset.is_Integer), default=0)
    return (
        None if others or c == 0 else Sum(substitute_symbols(summation.drop_factors(), {t: t - c}), t, lo + c, hi + c)
    )


def split_end_term(summation: Summation) -> Term | None:
    """Σ_{t=0}^{T} f(t) = f(0) + Σ_{t=1}^{T} f(t), and likewise for a last term at T + 1."""
    (t, lo, hi), *others = summation.ranges
    body = summation.drop_factors()
    if others or not is_at_most(lo, hi, summation.assumptions):
        return None
    if lo == 0:
        return substitute_symbols(body, {t: lo}) + Sum(body, t, 1, hi)
    if isinstance(hi, Add) and hi.as_coeff_Add()[0] == 1:
        return substitute_symbols(body, {t: hi}) + Sum(body, t, lo, hi - 1)
    return None


def swap_sums(summation: Summation) -> Term | None:
    """Σ_i c_i Σ_z f(i, z) = Σ_z Σ_i c_i f(i, z): sums over paths move outermost."""
    for paths in summation.indexed_factors:
        if isinstance(paths, SumPaths) and not summation.has_summed_index(paths.func(S.One, *paths.args[1:])):
            rest = Sum.over(summation.drop_factors(paths), summation.ranges)
            if not has_dependency(rest, paths.cell.name, summation.assumptions):
                body = Mul(*(paths.body if factor == paths else factor for factor in summation.factors))
                return SumPaths(Sum.over(body, summation.ranges), *paths.args[1:])
    return None


SUM_RULES: tuple[tuple[str, Callable[[Summation], Term | None]], ...] = (
    ("constant sum", sum_constant),
    ("indicator", eliminate_indicator),
    ("padding", trim_padding),
    ("stated total", apply_sum_constraint),
    ("short sum", expand_short_sum),
    ("exchange of sums", swap_sums),
    ("shift of index", shift_index),
    ("end term", split_end_term),
)


def to_prenex_form(
    product: Term, should_open: Callable[[Term], bool], assumptions: Assumptions
) -> tuple[list[IndexRange], list[Term]]:
    """Move outward the summations of the factors that satisfy `should_open`. Return their ranges and all factors."""
    ranges: list[IndexRange] = []
    factors: list[Term] = []
    for factor in Mul.make_args(product):
        base, power = factor.as_base_exp()
        if isinstance(base, Sum) and power.is_Integer and 0 < power <= 3 and should_open(base):
            for _ in range(int(power)):
                index_range, body = assumptions.open_binder(base)
                inner_ranges, inner_factors = to_prenex_form(body, lambda _: True, assumptions)
                ranges += [index_range, *inner_ranges]
                factors += inner_factors
        else:
            factors.append(factor)
    return ranges, factors


def iter_innermost_ranges(ranges: Sequence[IndexRange]) -> Iterator[tuple[IndexRange, ...]]:
    """Yield the sets of up to three `ranges` that can be summed first, because no other range's limits use them."""
    for choice in chain.from_iterable(combinations(ranges, n) for n in (1, 2, 3)):
        limits = Tuple(*(Tuple(s.lo, s.hi) for s in ranges if s not in choice))
        if limits.free_symbols.isdisjoint(s.index for s in choice):
            yield choice
