"""Assumptions about variables, and the syntactic inferences from them: signs, bounds and dependencies."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sympy import Add, Mul, Pow, S, Symbol, exp, gamma

from latentia.algebra.substitution import substitute_symbols
from latentia.algebra.terms import (
    Abbreviation,
    AtMost,
    Binder,
    Delta,
    Det,
    Identity,
    IndexRange,
    Paths,
    Prod,
    Term,
    Trace,
    Transpose,
    Var,
    get_shape,
    make_index,
    make_transpose,
)


class RewriteLimitError(Exception):
    """A `RewriteBudget` has no steps left."""


@dataclass
class RewriteBudget:
    """The rewrite steps that remain, and the rules used. Steps are counted, so that no verdict depends on a clock."""

    remaining: int = 40_000
    rules: dict[str, None] = field(default_factory=dict)

    def count_step(self) -> int:
        self.remaining -= 1
        if self.remaining < 0:
            raise RewriteLimitError("the formulas exceed the rewrite step limit")
        return self.remaining


@dataclass(frozen=True)
class VariableInfo:
    """A variable's index ranges and domain, and its bounds if it is an integer."""

    var: Var
    ranges: tuple[IndexRange, ...]
    domain: str
    bounds: tuple[Term, Term] | None = None


@dataclass(frozen=True)
class SumConstraint:
    """The sum of `var` over the `summed` ranges is `value`, for all indices in the `free` ranges."""

    var: Var
    summed: tuple[IndexRange, ...]
    free: tuple[IndexRange, ...]
    value: Term


@dataclass(frozen=True)
class Assumptions:
    variables: Mapping[str, VariableInfo] = field(default_factory=dict)
    definitions: Mapping[str, tuple[Var, Term]] = field(default_factory=dict)
    sum_constraints: tuple[SumConstraint, ...] = ()
    scope: tuple[IndexRange, ...] = ()
    budget: RewriteBudget = field(default_factory=RewriteBudget)
    opaque: bool = False  # if set, named densities and short sums are not expanded

    def enter_ranges(self, *ranges: IndexRange) -> Assumptions:
        """Return these assumptions with `ranges` in scope. Their indices must not be in scope already."""
        return replace(self, scope=(*self.scope, *ranges))

    def open_binder(self, binder: Binder) -> tuple[IndexRange, Term]:
        """Return the range and the body of `binder`, with its index renamed to a unique one."""
        i, lo, hi = binder.index_range
        j = self.make_unique_index()
        return IndexRange(j, lo, hi), substitute_symbols(binder.body, {i: j})

    def make_unique_index(self) -> Symbol:
        return make_index(f"_i{self.budget.count_step()}")

    def record_rule(self, rule: str) -> None:
        self.budget.rules[rule] = None

    def get_domain(self, term: Term) -> str | None:
        return self.variables[term.name].domain if isinstance(term, Var) and term.name in self.variables else None

    def lookup_definition(self, term: Term) -> Term | None:
        """Return the definition of an abbreviation or a defined variable, or None for any other `term`."""
        if isinstance(term, Abbreviation):
            return term.expand_definition()
        if isinstance(term, Var) and term.name in self.definitions:
            var, body = self.definitions[term.name]
            return substitute_symbols(body, match_indices(var, term))
        return None


def match_indices(pattern: Var, var: Var) -> dict[Symbol, Term]:
    return dict(zip(pattern.indices, var.indices, strict=True))


def has_dependency(term: Term, name: str, assumptions: Assumptions) -> bool:
    """Whether `term` depends on the variable `name`, directly or through definitions."""
    if isinstance(term, Var) and term.name == name:
        return True
    if (
        isinstance(term, Var)
        and term.name in assumptions.definitions
        and has_dependency(assumptions.definitions[term.name][1], name, assumptions)
    ):
        return True
    if isinstance(term, Paths) and term.cell.name == name and _is_family_bound(term, assumptions):
        return False
    return any(has_dependency(arg, name, assumptions) for arg in term.args)


def _is_family_bound(paths: Paths, assumptions: Assumptions) -> bool:
    info = assumptions.variables.get(paths.cell.name)
    if info is None or paths.cell.indices != tuple(s.index for s in paths.ranges):
        return False
    return substitute_ranges(info.ranges, match_indices(info.var, paths.cell)) == paths.ranges


def substitute_ranges(ranges: tuple[IndexRange, ...], values: Mapping[Symbol, Term]) -> tuple[IndexRange, ...]:
    """Apply `values` to the limits and to the indices of `ranges`. An index may become any term."""
    return tuple(IndexRange(*(substitute_symbols(part, values) for part in s)) for s in ranges)


def _get_bounds(term: Term, assumptions: Assumptions) -> tuple[Term | None, Term | None]:
    if term.is_Symbol:
        ranges = [s for s in assumptions.scope if s.index == term]
        if ranges:
            return ranges[-1].lo, ranges[-1].hi
        return (S.One if term.is_positive and term.is_integer else None), None
    if isinstance(term, Var) and (info := assumptions.variables.get(term.name)):
        if info.bounds is not None:
            lo, hi = (substitute_symbols(bound, match_indices(info.var, term)) for bound in info.bounds)
            return lo, hi
        if info.domain in ("unit", "count", "positive"):
            return S.Zero, (S.One if info.domain == "unit" else None)
    return (S.Zero, S.One) if isinstance(term, Delta | AtMost) else (None, None)


def is_at_most(a: Term, b: Term, assumptions: Assumptions, depth: int = 4) -> bool:
    """Whether a ≤ b follows from replacing up to `depth` quantities by their bounds."""
    difference = b - a
    if difference.is_Number or not depth:
        return bool(difference.is_Number and difference >= 0)
    for part in Add.make_args(difference):
        c, atom = part.as_coeff_Mul()
        bound = _get_bounds(atom, assumptions)[0 if c > 0 else 1]
        if bound is not None and is_at_most(S.Zero, difference - part + c * bound, assumptions, depth - 1):
            return True
    return False


def is_in_range(index_range: IndexRange, value: Term, assumptions: Assumptions) -> bool:
    return is_at_most(index_range.lo, value, assumptions) and is_at_most(value, index_range.hi, assumptions)


def is_positive(term: Term, assumptions: Assumptions, strictly: bool = True) -> bool:
    """Whether the scalar `term` is positive by its syntax, or non-negative if not `strictly`."""
    if not term.is_commutative:
        return False
    if term.is_number:
        return bool(term.is_positive if strictly else term.is_nonnegative)
    if isinstance(term, exp) or assumptions.get_domain(term) in ("positive", "unit"):
        return True
    if isinstance(term, Mul):
        return all(is_positive(factor, assumptions, strictly) for factor in term.args)
    if isinstance(term, Pow):
        return is_positive(term.base, assumptions, strictly) or (not strictly and bool(term.exp.is_even))
    if isinstance(term, gamma):
        return is_positive(term.args[0], assumptions)
    if isinstance(term, Det):
        return is_positive_definite(term.body, assumptions, strictly)
    if isinstance(term, Trace):
        return not strictly and _is_trace_nonnegative(term.body, assumptions)
    if isinstance(term, Binder):
        index_range, body = assumptions.open_binder(term)
        is_nonempty = not strictly or isinstance(term, Prod) or is_at_most(index_range.lo, index_range.hi, assumptions)
        return is_nonempty and is_positive(body, assumptions.enter_ranges(index_range), strictly)
    if isinstance(term, Paths):
        return is_positive(term.body, assumptions, strictly)
    if isinstance(term, Add):
        if all(is_positive(part, assumptions, False) for part in term.args):
            return not strictly or any(is_positive(part, assumptions) for part in term.args)
        if assumptions.get_domain(1 - term) == "unit":
            return True
    if (definition := assumptions.lookup_definition(term)) is not None and is_positive(
        definition, assumptions, strictly
    ):
        return True
    return is_at_most(S.One if strictly else S.Zero, term, assumptions)


def is_symmetric(term: Term, assumptions: Assumptions) -> bool:
    return assumptions.get_domain(term) in ("symmetric", "definite") or isinstance(term, Identity)


def is_positive_definite(term: Term, assumptions: Assumptions, strictly: bool = True) -> bool:
    """Whether `term` is symmetric positive definite by its syntax, or semi-definite if not `strictly`."""
    if term.is_commutative:
        return is_positive(term, assumptions, strictly)
    if assumptions.get_domain(term) == "definite" or isinstance(term, Identity):
        return True
    if isinstance(term, Transpose):
        return is_positive_definite(term.body, assumptions, strictly)
    if isinstance(term, Pow):
        return is_positive_definite(term.base, assumptions, strictly)
    if isinstance(term, Add):
        are_semidefinite = all(is_positive_definite(part, assumptions, False) for part in term.args)
        return are_semidefinite and (not strictly or any(is_positive_definite(part, assumptions) for part in term.args))
    if isinstance(term, Mul):
        scalars, matrices = term.args_cnc()
        if not is_positive(Mul(*scalars), assumptions, strictly):
            return False
        if len(matrices) == 1:
            return is_positive_definite(matrices[0], assumptions, strictly)
        is_congruence = matrices[-1] == make_transpose(matrices[0]) or (
            matrices[0] == matrices[-1] and is_symmetric(matrices[0], assumptions)
        )
        return not strictly and is_congruence and is_positive_definite(Mul(*matrices[1:-1]), assumptions, False)
    definition = assumptions.lookup_definition(term)
    return definition is not None and is_positive_definite(definition, assumptions, strictly)


def _is_trace_nonnegative(product: Term, assumptions: Assumptions) -> bool:
    """Whether some rotation of `product` is AB for semi-definite A and B, so that its trace is non-negative."""
    matrices = list_factors(product)
    rotations = [matrices[n:] + matrices[:n] for n in range(len(matrices))]
    return any(
        is_positive_definite(Mul(*rotation[:split]), assumptions, False)
        and is_positive_definite(Mul(*rotation[split:]), assumptions, False)
        for rotation in rotations
        for split in (0, 1)
    )


def list_factors(product: Term) -> tuple[Term, ...]:
    """Return the factors of `product` in order, with each small integer power of a matrix expanded."""
    factors: list[Term] = []
    for factor in Mul.make_args(product):
        if isinstance(factor, Pow) and get_shape(factor) and factor.exp.is_Integer and abs(factor.exp) <= 8:
            factors += [factor.base if factor.exp > 0 else factor.base**-1] * abs(int(factor.exp))
        else:
            factors.append(factor)
    return tuple(factors)
