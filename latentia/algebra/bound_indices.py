"""Canonical names and order for bound indices, so that equal sums are the same tree."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby, permutations, product

from sympy import Basic, Symbol, Tuple

from latentia.algebra.assumptions import substitute_ranges
from latentia.algebra.substitution import make_fresh_index, map_arguments, substitute_symbols
from latentia.algebra.terms import Binder, IndexRange, Paths, Sum, Term, Var, make_index


def split_binders(term: Term, binder_class: type[Binder] = Sum) -> tuple[list[IndexRange], Term]:
    """Return the ranges of directly nested binders, outermost first, and their body."""
    ranges = []
    while isinstance(term, binder_class):
        ranges.append(term.index_range)
        term = term.body
    return ranges, term


@lru_cache(maxsize=1 << 14)
def compute_binder_height(term: Basic) -> int:
    return max(map(compute_binder_height, term.args), default=0) + isinstance(term, Binder)


@lru_cache(maxsize=1 << 14)
def get_sort_key(term: Basic) -> str:
    """Return a key that orders terms identically in every process."""
    return f"{type(term).__name__}({','.join(map(get_sort_key, term.args))})" if term.args else str(term)


def iter_nestings(ranges: Sequence[IndexRange]) -> Iterator[tuple[IndexRange, ...]]:
    """Yield the candidate nesting orders: each range inside those that its limits use, with equal ranges permuted."""
    placeholders = {s.index: make_index("_") for s in ranges}

    def compute_depth(s: IndexRange) -> int:
        used = Tuple(s.lo, s.hi).free_symbols
        return max((1 + compute_depth(outer) for outer in ranges if outer.index in used), default=0)

    def get_range_key(s: IndexRange) -> tuple[int, str]:
        return compute_depth(s), get_sort_key(substitute_symbols(Tuple(s.lo, s.hi), placeholders))

    groups = [list(group) for _, group in groupby(sorted(ranges, key=get_range_key), get_range_key)]
    for choice in product(*(permutations(group) if len(group) <= 4 else [group] for group in groups)):
        yield tuple(s for group in choice for s in group)


def rename_by_height(ranges: Sequence[IndexRange], body: Term) -> tuple[tuple[IndexRange, ...], Term]:
    """Name each index by the number of binders at or below it, which no inner or outer index can share."""
    max_height = compute_binder_height(Tuple(body, *(Tuple(*s) for s in ranges))) + len(ranges)
    renaming = {s.index: make_index(f"_h{max_height - n}") for n, s in enumerate(ranges)}
    return substitute_ranges(tuple(ranges), renaming), substitute_symbols(body, renaming)


def rename_by_position(paths: Paths, body: Term) -> Term:
    """Return `paths` around a new `body`, with the indices of its cells named by position."""
    renaming = {s.index: make_index(f"_p{n}") for n, s in enumerate(paths.ranges)}
    cell, lo, hi = substitute_symbols(Tuple(paths.cell, *paths.value_bounds), renaming)
    return paths.over(body, cell, lo, hi, substitute_ranges(paths.ranges, renaming))


def rename_for_display(
    term: Term, display_indices: Mapping[Term, Symbol], used_indices: frozenset[Symbol] = frozenset()
) -> Term:
    """Rename each generated index to the one that `display_indices` gives for its upper limit, primed if in use.

    Nested sums follow the order of `display_indices`. A limit such as T_n is looked up without its indices.
    """

    def get_display_index(s: IndexRange) -> Symbol:
        return display_indices.get(Var(s.hi.name) if isinstance(s.hi, Var) else s.hi, make_index("i"))

    if not isinstance(term, Binder):
        return map_arguments(term, lambda arg: rename_for_display(arg, display_indices, used_indices))
    ranges, body = split_binders(term)
    order = [*display_indices.values(), make_index("i")]
    if ranges and all(s.index.name.startswith("_") for s in ranges):
        free = (s for s in ranges if Tuple(s.lo, s.hi).free_symbols.isdisjoint(other.index for other in ranges))
        first = min(free, key=lambda s: order.index(get_display_index(s)))
        term = Sum.over(body, [first, *(s for s in ranges if s != first)])
    i, lo, hi = term.index_range
    j = (
        make_fresh_index(get_display_index(term.index_range), used_indices | term.free_symbols)
        if i.name.startswith("_")
        else i
    )
    return term.func(
        rename_for_display(substitute_symbols(term.body, {i: j}), display_indices, used_indices | {j}), j, lo, hi
    )
