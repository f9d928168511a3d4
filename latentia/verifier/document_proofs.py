"""Proves a document's claims: by exact arithmetic for constants, and else by proof search in a reduced context."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, reduce

import sympy
from sympy import Add, ImmutableMatrix, Integer, Mul, Pow

from latentia.algebra import terms
from latentia.algebra.assumptions import Assumptions, RewriteLimitError
from latentia.algebra.document_terms import (
    CaseDistinction,
    ChainMarginal,
    Extremum,
    GaussianExpectation,
    InfiniteSeries,
    Integral,
    MatrixEntry,
    MatrixLiteral,
    RowStack,
    UninterpretedFunction,
)
from latentia.algebra.substitution import substitute_symbols
from latentia.algebra.terms import Term, Var
from latentia.distributions import FamilyExpectation
from latentia.verifier.claims import Claim, Reason, Verdict
from latentia.verifier.instances import match_simplex_constraint
from latentia.verifier.proof_search import build_assumptions, prove_claim
from latentia.verifier.slicing import slice_context

_FOLDS: dict[type, Callable[..., Term]] = {
    terms.Sum: lambda *xs: reduce(lambda a, b: a + b, xs),
    terms.Prod: Mul,
    terms.Maximum: sympy.Max,
    terms.Minimum: sympy.Min,
}
_NUMERICAL_NODES = (
    UninterpretedFunction,
    FamilyExpectation,
    Integral,
    GaussianExpectation,
    InfiniteSeries,
    ChainMarginal,
)
MAX_BINDERS = 24  # the normal form takes too long on more sums and products than this


class NotConstantError(Exception):
    """A term is not a closed-form constant."""


def evaluate_exactly(term: Term, assumptions: Assumptions) -> Term:
    """Return the constant `term` as a SymPy number or matrix."""
    assumptions.budget.count_step()
    if (definition := assumptions.lookup_definition(term)) is not None:
        return evaluate_exactly(definition, assumptions)
    if isinstance(term, CaseDistinction):
        return next(
            evaluate_exactly(value, assumptions)
            for condition, value in term.args
            if evaluate_exactly(condition, assumptions) != 0
        )
    if type(term) in _FOLDS:
        i, lo, hi = term.index_range
        values = range(int(evaluate_exactly(lo, assumptions)), int(evaluate_exactly(hi, assumptions)) + 1)
        return _FOLDS[type(term)](
            *(evaluate_exactly(substitute_symbols(term.body, {i: Integer(n)}), assumptions) for n in values)
        )
    if isinstance(term, MatrixLiteral):
        return ImmutableMatrix([[evaluate_exactly(x, assumptions) for x in row] for row in term.args])
    if isinstance(term, Var | RowStack | terms.Paths | terms.Deriv) or term.is_Symbol:
        raise NotConstantError
    parts = [evaluate_exactly(arg, assumptions) for arg in term.args]
    if isinstance(term, Add | Mul | Pow):
        return reduce(lambda a, b: a + b if term.is_Add else a * b if term.is_Mul else a**b, parts)
    if not isinstance(term, terms.TermNode):
        return term.func(*parts) if parts else term
    rules: dict[type, Callable[..., Term]] = {
        Extremum: lambda sign, *xs: (sympy.Max if sign > 0 else sympy.Min)(*xs),
        terms.Delta: lambda a, b: Integer(a == b),
        terms.Transpose: lambda a: a.T,
        terms.Trace: lambda a, _: a.trace(),
        terms.Det: lambda a, _: a.det(),
        terms.Identity: lambda n: ImmutableMatrix.eye(n),
        MatrixEntry: lambda a, i, j: a[i - 1, j - 1],
    }
    if type(term) not in rules:
        raise NotConstantError
    return rules[type(term)](*parts)


def _prove_by_arithmetic(claim: Claim) -> bool:
    assumptions = build_assumptions(claim.given)
    assumptions.budget.remaining = 3000
    try:
        difference = evaluate_exactly(claim.lhs, assumptions) - evaluate_exactly(claim.rhs, assumptions)
    except NotConstantError, RewriteLimitError, TypeError, ValueError, AttributeError, StopIteration, RecursionError:
        return False
    return all(sympy.expand(x) == 0 for x in (difference if isinstance(difference, sympy.MatrixBase) else [difference]))


@lru_cache(maxsize=1 << 10)
def _find_proof(claim: Claim) -> tuple[str, ...] | None:
    return prove_claim(claim, 3_000)


def try_document_proof(claim: Claim, checked: Verdict) -> Verdict:
    """Return a proved verdict if a proof of `claim` is found, else `checked`."""
    claim = slice_context(claim)
    if checked.reason is Reason.ROUNDED_VALUE or claim.objective:
        return checked
    if checked.reason is Reason.ARITHMETIC and claim.relation == "=" and _prove_by_arithmetic(claim):
        return Verdict("proved", rules=("exact arithmetic",), reason=Reason.ARITHMETIC)
    context = claim.given
    # No rewrite rule handles these nodes, so a variable that is defined by one stays a symbol.
    definitions = tuple(d for d in context.definitions if not d.body.has(*_NUMERICAL_NODES))
    if sum(len(d.body.atoms(terms.Binder)) for d in definitions) > MAX_BINDERS // 3:
        definitions = tuple(d for d in definitions if not d.body.has(terms.Paths))
    unknown_names = {var.name for var in context.unknowns}
    constraints = [
        fact for fact in context.facts if (match := match_simplex_constraint(fact)) and match[0].name in unknown_names
    ]
    has_dropped_definitions = len(definitions) < len(context.definitions)
    sides = sympy.Tuple(claim.lhs, claim.rhs, *(d.body for d in definitions))
    if sides.has(*_NUMERICAL_NODES, RowStack) or (
        has_dropped_definitions and (context.imposed or sides.has(terms.Deriv, terms.Paths))
    ):
        return checked
    if len(sides.atoms(terms.Binder)) > MAX_BINDERS:
        return checked
    reduced_context = replace(context, definitions=definitions, imposed=(*context.imposed, *constraints))
    rules = _find_proof(replace(claim, given=reduced_context))
    return checked if rules is None else Verdict("proved", rules=rules, reason=Reason.PROOF)
