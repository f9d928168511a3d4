"""Capture-avoiding substitution, and traversals of terms."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import lru_cache
from itertools import count
from typing import Any

from sympy import Basic, Symbol, Tuple, exp, log

from latentia.algebra.terms import Binder, IndexRange, Paths, Term, Var, make_index


def make_fresh_index(i: Symbol, used_symbols: Collection[Symbol]) -> Symbol:
    """Return `i` if no symbol in `used_symbols` has its name, else the first primed form that is unused."""
    names = {symbol.name for symbol in used_symbols}
    if i.name not in names:
        return i
    return make_index(next(name for n in count(1) if (name := i.name + "'" * n) not in names))


def map_arguments(term: Basic, function: Callable[[Term], Term]) -> Term:
    """Apply `function` to each argument of `term`. Return `term` itself if no argument changes."""
    args = tuple(map(function, term.args))
    if all(new is old for new, old in zip(args, term.args, strict=True)):
        return term
    return _construct_term(term.func, *args)


@lru_cache(maxsize=1 << 16, typed=True)
def _construct_term(node_class: type, *args: Basic) -> Term:
    """Return `node_class(*args)`. SymPy's own cache is too small for one document's terms."""
    return make_log(*args) if node_class is log else node_class(*args)


def make_log(argument: Term) -> Term:
    """Return `log(argument)`, skipping SymPy's slow search for special values where a variable rules them out."""
    return log(argument, evaluate=isinstance(argument, exp) or not collect_variable_names(argument))


@lru_cache(maxsize=1 << 16)
def _collect_symbols(term: Basic) -> frozenset[Symbol]:
    """Return the symbols in `term`, free or bound."""
    return frozenset([term] if term.is_Symbol else []).union(*map(_collect_symbols, term.args))


def substitute_symbols(term: Term, values: Mapping[Symbol, Term]) -> Term:
    """Replace free symbols simultaneously, renaming each bound index that would capture one.

    >>> from latentia.algebra.terms import Sum
    >>> j, k = make_index("j"), make_index("k")
    >>> substitute_symbols(Sum(j * k, k, 1, 3), {j: k}).body
    k*k'
    """
    if term.is_Symbol:
        return values.get(term, term)
    if _collect_symbols(term).isdisjoint(values):
        return term
    if isinstance(term, Binder):
        (index_range,), inner_values = _enter_binders([term.index_range], term.body, values)
        return term.func(substitute_symbols(term.body, inner_values), *index_range)
    if isinstance(term, Paths):
        scope = Tuple(term.cell, *term.value_bounds)
        ranges, inner_values = _enter_binders(term.ranges, scope, values)
        cell, lo, hi = substitute_symbols(scope, inner_values)
        return term.over(substitute_symbols(term.body, values), cell, lo, hi, ranges)
    return map_arguments(term, lambda arg: substitute_symbols(arg, values))


def _enter_binders(
    ranges: Iterable[IndexRange], body: Basic, values: Mapping[Symbol, Term]
) -> tuple[list[IndexRange], dict[Symbol, Term]]:
    """Return the renamed `ranges` of nested binders, and the substitution that applies to their `body`."""
    pending, new_ranges, inner_values = list(ranges), [], dict(values)
    while pending:
        i, lo, hi = pending.pop(0)
        lo, hi = substitute_symbols(lo, inner_values), substitute_symbols(hi, inner_values)
        free = body.free_symbols.union(*(Tuple(*s).free_symbols for s in pending)) - {i}
        inner_values.pop(i, None)
        j = make_fresh_index(i, set().union(*(inner_values.get(symbol, symbol).free_symbols for symbol in free)))
        if j != i:
            inner_values[i] = j
        new_ranges.append(IndexRange(j, lo, hi))
    return new_ranges, inner_values


def replace_variables(term: Term, bodies: Mapping[Var, Term]) -> Term:
    """Replace every cell of the variables in `bodies`. A key's indices are distinct symbols, which its body may use.

    Any other free symbol of a body must be a size, so that no binder can capture it.
    """
    by_name = {var.name: (var, body) for var, body in bodies.items()}

    def visit_term(part: Term) -> Term:
        part = map_arguments(part, visit_term)
        if isinstance(part, Var) and part.name in by_name:
            var, body = by_name[part.name]
            return substitute_symbols(body, dict(zip(var.indices, part.indices, strict=True)))
        return part

    return visit_term(term)


@lru_cache(maxsize=1 << 16)
def collect_variable_names(term: Basic) -> frozenset[str]:
    """Return the names of the variables that occur in `term`."""
    root_names = [term.name] if isinstance(term, Var) else []
    return frozenset(root_names).union(*map(collect_variable_names, term.args))


def rename_variables(term: Term, new_names: Mapping[str, str]) -> Term:
    """Return `term` with its variables renamed by `new_names`."""
    term = map_arguments(term, lambda arg: rename_variables(arg, new_names))
    return term.with_name(new_names.get(term.name, term.name)) if isinstance(term, Var) else term


def map_terms(record: Any, function: Callable[[Term], Term]) -> Any:
    """Apply `function` to every term in `record`, recursing into dataclasses and tuples."""
    if isinstance(record, Basic):
        return function(record)
    if is_dataclass(record) and not isinstance(record, type):
        return type(record)(*(map_terms(getattr(record, field.name), function) for field in fields(record)))
    if isinstance(record, tuple):
        parts = [map_terms(part, function) for part in record]
        return IndexRange(*parts) if isinstance(record, IndexRange) else tuple(parts)
    return record
