"""Proof search. It only chooses what to try: every step is a rule in `rules.py`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sympy import Add, Mul, Tuple, log

from latentia.algebra import substitution
from latentia.algebra.assumptions import (
    Assumptions,
    RewriteBudget,
    RewriteLimitError,
    SumConstraint,
    VariableInfo,
    has_dependency,
    is_positive,
    match_indices,
    substitute_ranges,
)
from latentia.algebra.bound_indices import split_binders
from latentia.algebra.equations import simplify_term, solve_for_unknown, strip_opaque
from latentia.algebra.normal_form import is_zero, normalize_term
from latentia.algebra.path_rules import eliminate_fixed_endpoint
from latentia.algebra.terms import Abbreviation, Binder, Deriv, IndexRange, Paths, Sum, Term, Var
from latentia.verifier.claims import Claim, Context, Fact
from latentia.verifier.pruning import is_nonzero_unexpanded

MAX_REWRITE_STEPS = 12_000  # per attempt at a proof
MAX_EXPANSION_COUNT = 3  # per definition


def prove_claim(claim: Claim, max_steps: int = MAX_REWRITE_STEPS) -> tuple[str, ...] | None:
    """Return the names of the rules that prove `claim`, or None if no proof is found in `max_steps` per attempt."""
    if claim.relation not in ("=", "≤", "≥") or claim.objective:  # no rule proves optimality
        return None
    difference = claim.rhs - claim.lhs if claim.relation == "≤" else claim.lhs - claim.rhs
    if _has_captured_index(difference, claim.given):
        return None
    assumptions = build_assumptions(claim.given, claim.ranges, difference)

    def prove_goal(goal: Term, scope: Assumptions) -> bool:
        if claim.relation != "=":
            return _prove_nonnegative(goal, scope)
        if goal not in is_pruned:
            is_pruned[goal] = goal.has(Binder, Paths) and is_nonzero_unexpanded(goal, claim, scope)
        return not is_pruned[goal] and is_zero(goal, scope)

    is_pruned: dict[Term, bool] = {}
    # Most steps hold for any density, and their proofs are far shorter with densities and short sums unexpanded.
    abbreviations = Tuple(difference, *(d.body for d in claim.given.definitions)).atoms(Abbreviation)
    has_density = any(abbreviation.can_be_opaque for abbreviation in abbreviations)
    for opaque in (True, False) if has_density and not difference.has(Deriv) else (False,):
        attempt = replace(assumptions, opaque=opaque, budget=RewriteBudget(max_steps))
        with suppress(RewriteLimitError, RecursionError):
            for goal, scope in _iter_goals(difference, claim, attempt):
                if any(prove_goal(form, scope) for form in _iter_expansions(goal, scope)):
                    return tuple(attempt.budget.rules) or ("algebra",)
    return None


def _has_captured_index(difference: Term, context: Context) -> bool:
    """Whether a definition has a free index that is not among its own, which an enclosing binder might capture."""
    free_indices = set().union(*(d.body.free_symbols - set(d.var.indices) for d in context.definitions))
    return any(
        b.index_range.index in free_indices
        for b in Tuple(difference, *(d.body for d in context.definitions)).atoms(Binder)
    )


def build_assumptions(context: Context, ranges: Sequence[IndexRange] = (), *terms: Term) -> Assumptions:
    """Convert `context` to `Assumptions` for rewriting `terms`, with `ranges` in scope."""
    definitions = {d.var.name: (d.var, d.body) for d in context.definitions}
    variables = {d.var.name: VariableInfo(d.var, d.ranges, d.domain, d.bounds) for d in context.declarations}
    assumptions = Assumptions(variables, definitions, scope=tuple(ranges))
    # A fact about a variable's value does not hold for the other values that a sum over paths gives it.
    bound_names = {paths.cell.name for paths in Tuple(*terms, *(d.body for d in context.definitions)).atoms(Paths)}
    facts = (
        f
        for f in context.facts
        if not any(has_dependency(Tuple(f.lhs, f.rhs), name, assumptions) for name in bound_names)
    )
    return replace(
        assumptions, sum_constraints=tuple(constraint for fact in facts if (constraint := _match_sum_constraint(fact)))
    )


def _match_sum_constraint(fact: Fact) -> SumConstraint | None:
    summed, var = split_binders(fact.lhs)
    if (
        fact.relation != "="
        or not summed
        or not isinstance(var, Var)
        or not _is_indexed_by(var, (*fact.ranges, *summed))
    ):
        return None
    return SumConstraint(var, tuple(summed), fact.ranges, fact.rhs)


def _is_indexed_by(var: Var, ranges: Sequence[IndexRange]) -> bool:
    return len(set(var.indices)) == len(var.indices) == len(ranges) and set(var.indices) == {s.index for s in ranges}


def _iter_goals(difference: Term, claim: Claim, assumptions: Assumptions) -> Iterator[tuple[Term, Assumptions]]:
    """Yield the goal as stated, with a path's fixed endpoint eliminated, and at the root of the imposed equations."""
    context = claim.given
    yield difference, assumptions
    if (
        claim.relation == "="
        and (reduced := eliminate_fixed_endpoint(_expand_once(claim.lhs, assumptions), assumptions)) is not None
    ):
        assumptions.record_rule("end of a path")
        yield reduced - claim.rhs, assumptions
    if context.imposed and (solutions := solve_equations(context.imposed, context.unknowns, assumptions)):
        assumptions.record_rule("solution")
        difference = _eliminate_derivatives(difference, assumptions)
        for unknown in solutions:
            difference = _expand_dependent_definitions(difference, unknown.name, assumptions)
        if not difference.has(Deriv):
            yield substitution.replace_variables(difference, solutions), assumptions


def _expand_once(term: Term, assumptions: Assumptions) -> Term:
    definition = assumptions.lookup_definition(term)
    return term if definition is None else definition


def solve_equations(equations: Sequence[Fact], unknowns: Sequence[Var], assumptions: Assumptions) -> dict[Var, Term]:
    """Eliminate up to one unknown per equation. Every solution of `equations` has the returned values."""
    solutions: dict[Var, Term] = {}
    # The constraint on an unknown is one of the equations, so it must not also simplify them.
    constraints = tuple(t for t in assumptions.sum_constraints if t.var.name not in {u.name for u in unknowns})
    for equation in equations:
        scope = replace(assumptions, scope=equation.ranges, sum_constraints=constraints)
        form = _eliminate_derivatives(equation.lhs - equation.rhs, scope)
        for unknown in unknowns:
            form = _expand_dependent_definitions(form, unknown.name, scope)
        if equation.relation != "=" or form.has(Deriv):
            continue
        form = substitution.replace_variables(form, solutions)
        for unknown in unknowns:
            members = sorted((var for var in form.atoms(Var) if var.name == unknown.name), key=str)
            member = next((var for var in members if _is_whole_family(var, equation.ranges, assumptions)), None)
            if member is not None and (root := solve_for_unknown(form, member, scope)) is not None:
                solutions = {
                    var: substitution.replace_variables(body, {member: root}) for var, body in solutions.items()
                }
                solutions[member] = root
                break
    return solutions


def _is_whole_family(var: Var, ranges: Sequence[IndexRange], assumptions: Assumptions) -> bool:
    info = assumptions.variables.get(var.name)
    if info is None or not _is_indexed_by(var, ranges):
        return not var.indices and not ranges
    return set(substitute_ranges(info.ranges, match_indices(info.var, var))) == set(ranges)


def _eliminate_derivatives(term: Term, assumptions: Assumptions) -> Term:
    """Differentiate `term`, which must happen before a value is substituted for an unknown."""
    return simplify_term(term, assumptions) if term.has(Deriv) else term


def _expand_dependent_definitions(term: Term, name: str, assumptions: Assumptions) -> Term:
    """Expand the definitions in `term` that depend on the variable `name`."""
    round_count = 0
    while dependent_names := [
        n
        for n in substitution.collect_variable_names(term)
        if n in assumptions.definitions and has_dependency(assumptions.definitions[n][1], name, assumptions)
    ]:
        assumptions.budget.count_step()
        if (round_count := round_count + 1) > len(assumptions.definitions):
            raise RewriteLimitError  # the definitions are cyclic
        term = substitution.replace_variables(term, dict(assumptions.definitions[n] for n in dependent_names))
    return term


def _iter_expansions(term: Term, assumptions: Assumptions) -> Iterator[Term]:
    """Yield `term` with more and more definitions expanded, latest first, since most steps need only the last few."""
    yield term
    expansion_counts = Counter[str]()  # a recursive definition would double the term at each expansion
    while present := [
        name
        for name in assumptions.definitions
        if name in substitution.collect_variable_names(term) and expansion_counts[name] < MAX_EXPANSION_COUNT
    ]:
        expansion_counts[present[-1]] += 1
        assumptions.record_rule("definition")
        assumptions.budget.count_step()
        term = _eliminate_derivatives(term, assumptions)
        if term.has(Deriv):
            return
        term = substitution.replace_variables(term, dict([assumptions.definitions[present[-1]]]))
        yield term


def _prove_nonnegative(difference: Term, assumptions: Assumptions) -> bool:
    if _is_nonnegative_by_sign(difference, assumptions):
        return True
    bound = _apply_jensen(difference, False, assumptions)
    if bound == difference or not any(
        _is_nonnegative_by_sign(form, assumptions) for form in _iter_expansions(bound, assumptions)
    ):
        return False
    assumptions.record_rule("Jensen's inequality")
    return True


def _is_nonnegative_by_sign(difference: Term, assumptions: Assumptions) -> bool:
    if is_zero(difference, assumptions):
        return True
    forms = (difference, simplify_term(difference, assumptions), strip_opaque(normalize_term(difference, assumptions)))
    if not any(is_positive(form, assumptions, strictly=False) for form in forms):
        return False
    assumptions.record_rule("sign")
    return True


def _apply_jensen(term: Term, upper: bool, assumptions: Assumptions) -> Term:
    """Return an upper bound on `term`, or a lower one if not `upper`, by Jensen's inequality wherever it applies."""
    if isinstance(term, Abbreviation):
        return _apply_jensen(term.expand_definition(), upper, assumptions)
    if isinstance(term, Add):
        return Add(*(_apply_jensen(part, upper, assumptions) for part in term.args))
    if isinstance(term, Mul):
        for factor in term.args:
            rest = term / factor
            if factor.has(log) and (
                (is_increasing := is_positive(rest, assumptions, False)) or is_positive(-rest, assumptions, False)
            ):
                return rest * _apply_jensen(factor, upper == is_increasing, assumptions)
    if isinstance(term, Sum):
        index_range, body = assumptions.open_binder(term)
        inner = assumptions.enter_ranges(index_range)
        for factor in Mul.make_args(body):
            if isinstance(factor, log) and is_positive(f := factor.args[0], inner):
                w = body / factor
                if is_positive(w, inner, False) and any(
                    is_zero(x, assumptions) for x in _iter_expansions(Sum(w, *index_range) - 1, assumptions)
                ):
                    return log(Sum(w * f, *index_range)) if upper else -log(Sum(w / f, *index_range))
        bound = _apply_jensen(body, upper, inner)
        return term if bound == body else Sum(bound, *index_range)
    return term
