"""Slices a claim's context to what the claim depends on, and finds its size symbols."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from math import prod

from sympy import Symbol, Tuple, default_sort_key

from latentia.algebra.substitution import collect_variable_names
from latentia.algebra.terms import IndexRange, Paths, Term
from latentia.verifier.claims import Claim, Context, Declaration, Fact

MAX_PATH_COUNT = 27


@lru_cache(maxsize=1 << 14)
def get_variable_names(term: Term) -> frozenset[str]:
    return frozenset(collect_variable_names(term))


def _list_limits(ranges: Iterable[IndexRange]) -> list[Term]:
    return [limit for s in ranges for limit in (s.lo, s.hi)]


def list_terms(record: Claim | Fact | Declaration) -> list[Term]:
    if isinstance(record, Declaration):
        return [record.var, *(record.bounds or ()), *_list_limits(record.ranges)]
    objective = [record.objective.term] if isinstance(record, Claim) and record.objective else []
    return [record.lhs, record.rhs, *objective, *_list_limits(record.ranges)]


def list_claim_terms(claim: Claim) -> list[Term]:
    """Return the terms of `claim` and of its imposed equations."""
    return [*list_terms(claim), *(term for fact in claim.given.imposed for term in list_terms(fact))]


def collect_dependencies(terms: Iterable[Term], context: Context) -> set[str]:
    """Return the names of the variables in `terms`, and transitively in their definitions and index ranges."""
    terms_by_name = {d.var.name: list_terms(d) for d in context.declarations} | {
        d.var.name: [d.body] for d in context.definitions
    }
    names: set[str] = set()
    pending = list(terms)
    while pending:
        for name in get_variable_names(pending.pop()) - names:
            names.add(name)
            pending += terms_by_name.get(name, [])
    return names


def slice_context(claim: Claim) -> Claim:
    """Return `claim` with only the declarations, definitions and facts that can affect it."""
    context = claim.given
    needed = collect_dependencies(list_claim_terms(claim), context)
    fact_dependencies = [collect_dependencies([fact.lhs, fact.rhs], context) for fact in context.facts]
    while relevant_facts := [
        f for f, used in zip(context.facts, fact_dependencies, strict=True) if used & needed and used - needed
    ]:
        needed |= collect_dependencies([term for fact in relevant_facts for term in list_terms(fact)], context)
    sliced = Context(
        tuple(d for d in context.declarations if d.var.name in needed),
        tuple(d for d in context.definitions if d.var.name in needed),
        tuple(f for f, used in zip(context.facts, fact_dependencies, strict=True) if used <= needed),
        context.imposed,
        tuple(var for var in context.unknowns if var.name in needed),
    )
    return replace(claim, given=sliced)


@lru_cache(maxsize=1 << 14)
def get_free_symbols(term: Term) -> frozenset[Symbol]:
    return frozenset(term.free_symbols)


def list_size_symbols(claim: Claim) -> list[Symbol]:
    """Return the free symbols of `claim` that no range binds."""
    context, symbols = claim.given, set()
    records: list[Claim | Fact | Declaration] = [claim, *context.facts, *context.imposed, *context.declarations]
    for record in records:
        symbols |= set().union(*map(get_free_symbols, list_terms(record))) - {s.index for s in record.ranges}
    for definition in context.definitions:
        symbols |= get_free_symbols(Tuple(definition.body, *definition.var.shape)) - set(definition.var.indices)
    return sorted(symbols, key=lambda symbol: symbol.name)


@lru_cache(maxsize=1 << 14)
def _find_paths(term: Term) -> frozenset[Paths]:
    return frozenset(term.atoms(Paths))


@lru_cache(maxsize=64)
def list_path_sizes(claim: Claim) -> list[tuple[set[Symbol], list[set[Symbol]]]]:
    """For each sum over paths, return the sizes that bound its cells' values and the sizes in each of its ranges."""
    bounds = {d.var.name: d.bounds[1] for d in claim.given.declarations if d.bounds}

    def collect_sizes(limit: Term) -> set[Symbol]:
        limits = [limit, *(bounds[name] for name in get_variable_names(limit) if name in bounds)]
        return {symbol for term in limits for symbol in get_free_symbols(term) if symbol.is_positive}

    terms = [*list_terms(claim), *(d.body for d in claim.given.definitions)]
    shapes = {
        Tuple(paths.value_bounds[1], *(s.hi for s in paths.ranges)) for term in terms for paths in _find_paths(term)
    }
    return [
        (collect_sizes(values), [*map(collect_sizes, ranges)])
        for values, *ranges in sorted(shapes, key=default_sort_key)
    ]


def limit_path_count(claim: Claim, sizes: Mapping[Symbol, int]) -> dict[Symbol, int]:
    """Lower `sizes` until no sum has over `MAX_PATH_COUNT` paths. The outermost range may shrink to one value."""
    sizes = dict(sizes)

    def get_max_size(symbols: set[Symbol]) -> int:
        return max((sizes.get(symbol, 3) for symbol in symbols), default=3)

    for values, ranges in list_path_sizes(claim):
        floors = [(ranges[0], 2), (ranges[0], 1)] * (len(ranges) > 1) + [
            (symbols_in_limit, 3) for symbols_in_limit in (values, *ranges)
        ]
        for symbols, floor in [*floors, *((symbols_in_limit, 2) for symbols_in_limit in (values, *ranges))]:
            if get_max_size(values) ** prod(map(get_max_size, ranges)) > MAX_PATH_COUNT:
                sizes |= {symbol: min(sizes[symbol], floor) for symbol in symbols & sizes.keys()}
    return sizes
