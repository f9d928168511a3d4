"""Rewrite rules for sums over all assignments to a latent variable."""

from collections.abc import Sequence

from sympy import Add, Mul, S, Tuple, exp, log

from latentia.algebra.assumptions import (
    Assumptions,
    has_dependency,
    is_at_most,
    is_in_range,
    is_positive,
    match_indices,
    substitute_ranges,
)
from latentia.algebra.substitution import map_arguments, substitute_symbols
from latentia.algebra.sum_rules import to_prenex_form
from latentia.algebra.terms import Binder, Delta, IndexRange, Paths, Prod, Sum, SumPaths, Term, Var


def swap_sum_and_product(paths: SumPaths, factors: Sequence[Term], assumptions: Assumptions) -> Term | None:
    """Σ_z Π_n g(n, z_n) = Π_n Σ_k g(n, k). A further factor h(z_m) contributes the mean of h under g(m, ·).

    Products in `factors` are exponentials of sums, as in the normal form.
    """
    name, k = paths.cell.name, assumptions.make_unique_index()
    products = [
        f for f in factors if isinstance(f, exp) and f.has(Sum) and _extract_cell_summand(f.exp, paths, k, assumptions)
    ]
    exponent = Add(*(_extract_cell_summand(f.exp, paths, k, assumptions) for f in products))
    normalizer = Sum(exp(exponent), k, *paths.value_bounds)
    normalizer_product = exp(Sum.over(log(normalizer), paths.ranges))
    ranges, others = to_prenex_form(Mul(*(f for f in factors if f not in products)), lambda _: True, assumptions)
    extra = Mul(*others)
    if not has_dependency(Sum.over(extra, ranges), name, assumptions):
        return normalizer_product * Sum.over(extra, ranges)
    cell = _find_single_cell(extra, ranges, name, assumptions)
    if cell is None or (index_values := _match_path_indices(paths, cell)) is None:
        return None
    if not all(
        is_in_range(s, s.index, assumptions.enter_ranges(*ranges))
        for s in substitute_ranges(paths.ranges, index_values)
    ):
        return None
    weighted = Sum(
        exp(substitute_symbols(exponent, index_values)) * extra.xreplace({cell: k}),
        k,
        *substitute_symbols(Tuple(*paths.value_bounds), index_values),
    )
    return normalizer_product * Sum.over(weighted / substitute_symbols(normalizer, index_values), ranges)


def _find_single_cell(term: Term, ranges: Sequence[IndexRange], name: str, assumptions: Assumptions) -> Var | None:
    """Return the cell of the variable `name` on which the summand `term` depends, if there is exactly one."""
    cells = [var for var in term.atoms(Var) if var.name == name]
    if len(cells) != 1 or not cells[0].free_symbols <= term.free_symbols or term.has(SumPaths):
        return None
    return (
        None
        if has_dependency(
            Sum.over(term.xreplace({cells[0]: assumptions.make_unique_index()}), ranges), name, assumptions
        )
        else cells[0]
    )


def _match_path_indices(paths: SumPaths, cell: Var) -> dict[Term, Term] | None:
    """Return the values of the indices of `paths` at which its cell is `cell`."""
    index_values = {
        i: value for i, value in match_indices(paths.cell, cell).items() if i in (s.index for s in paths.ranges)
    }
    return (
        index_values
        if len(index_values) == len(paths.ranges) and substitute_symbols(paths.cell, index_values) == cell
        else None
    )


def _extract_cell_summand(exponent: Term, paths: SumPaths, k: Term, assumptions: Assumptions) -> Term | None:
    """If `exponent` is Σ_n g(n, z_n) over exactly the cells of `paths`, return g(n, k) in the indices of `paths`."""
    ranges, factors = to_prenex_form(exponent, lambda _: True, assumptions)
    cell = _find_single_cell(Mul(*factors), ranges, paths.cell.name, assumptions)
    if cell is None or (index_values := _match_path_indices(paths, cell)) is None:
        return None
    path_ranges = substitute_ranges(paths.ranges, index_values)
    if len(set(path_ranges)) < len(path_ranges) or not set(path_ranges) <= set(ranges):
        return None
    local = Sum.over(Mul(*factors).xreplace({cell: k}), (s for s in ranges if s not in path_ranges))
    return substitute_symbols(local, {value: i for i, value in index_values.items()})


class _CellAliasError(Exception):
    pass


def eliminate_fixed_endpoint(paths: Term, assumptions: Assumptions) -> Term | None:
    """Σ_{z_{a:b}} [z_b = k] f(z) = Σ_{z_{a:b−1}} f(z with k for z_b), and likewise at the other end.

    It holds for a maximum too, if f is positive.
    """
    if not isinstance(paths, Paths) or len(paths.ranges) != 1 or not is_at_most(*paths.ranges[0][1:], assumptions):
        return None
    ((u, lo, hi),), factors = paths.ranges, Mul.make_args(paths.body)
    for end, rest in ((hi, IndexRange(u, lo, hi - 1)), (lo, IndexRange(u, lo + 1, hi))):
        cell, values = (
            substitute_symbols(paths.cell, {u: end}),
            substitute_symbols(Tuple(*paths.value_bounds), {u: end}),
        )
        for indicator in (f for f in factors if isinstance(f, Delta) and f.args[0] == cell):
            k, body = (
                indicator.args[1],
                Mul(*(_split_end_factor(f, end == hi, assumptions) for f in factors if f != indicator)),
            )
            if has_dependency(k, cell.name, assumptions) or not is_in_range(IndexRange(u, *values), k, assumptions):
                continue
            if not isinstance(paths, SumPaths) and not is_positive(body, assumptions):
                continue
            try:
                body = _substitute_cell(body, cell, k, assumptions)
            except _CellAliasError:
                continue
            return body if lo == hi else paths.over(body, paths.cell, *paths.value_bounds, [rest])
    return None


def _split_end_factor(factor: Term, is_last: bool, assumptions: Assumptions) -> Term:
    """Separate the last or the first factor of a `Prod`."""
    if not isinstance(factor, Prod):
        return factor
    i, lo, hi = factor.index_range
    if not is_at_most(lo, hi, assumptions):
        return S.One if is_at_most(hi + 1, lo, assumptions) else factor
    end, others = (hi, (lo, hi - 1)) if is_last else (lo, (lo + 1, hi))
    return substitute_symbols(factor.body, {i: end}) * Prod(factor.body, i, *others)


def _substitute_cell(term: Term, cell: Var, k: Term, assumptions: Assumptions) -> Term:
    """Replace `cell` by `k`. Raise `_CellAliasError` if another occurrence of its variable may be the same cell."""
    if term == cell:
        return k
    if isinstance(term, Binder):
        index_range, body = assumptions.open_binder(term)
        return term.func(
            _substitute_cell(body, cell, k, assumptions.enter_ranges(index_range)),
            *(_substitute_cell(part, cell, k, assumptions) for part in index_range),
        )
    if isinstance(term, Var) and term.name == cell.name:
        pairs = zip(term.indices, cell.indices, strict=True)
        if not any(is_at_most(a + 1, b, assumptions) or is_at_most(b + 1, a, assumptions) for a, b in pairs):
            raise _CellAliasError
    definition_body = (
        isinstance(term, Var) and term.name in assumptions.definitions and assumptions.definitions[term.name][1]
    )
    if isinstance(term, Paths) or (definition_body and has_dependency(definition_body, cell.name, assumptions)):
        raise _CellAliasError
    return map_arguments(term, lambda arg: _substitute_cell(arg, cell, k, assumptions))
