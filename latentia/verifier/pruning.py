"""Rules out proof goals numerically, which is far cheaper than failing to normalize them. It proves nothing."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice

from sympy import S, Tuple

from latentia.algebra.assumptions import Assumptions, has_dependency
from latentia.algebra.evaluation import EvaluationBudget, EvaluationLimitError
from latentia.algebra.multiprecision import UndefinedValueError, list_entries, use_high_precision
from latentia.algebra.terms import Deriv, Paths, Term, Var
from latentia.verifier.claims import Claim, Declaration, Definition
from latentia.verifier.instances import RandomInstance, UnsatisfiedContextError, is_equation
from latentia.verifier.slicing import get_variable_names, limit_path_count, list_size_symbols

MAX_COST = 20_000


def is_nonzero_unexpanded(goal: Term, claim: Claim, assumptions: Assumptions) -> bool:
    """Whether `goal` is nonzero on an instance where its defined variables do not equal their definitions.

    If so, `goal` cannot normalize to zero until more of them are expanded. Each is scaled by a random positive factor,
    unless the normal form uses its definition regardless: in a fact, in a derivative or in a sum over paths.
    """
    context = claim.given
    if any(map(is_equation, context.facts)):
        return False
    nodes = Tuple(goal, *(definition.body for definition in context.definitions)).atoms(Paths, Deriv)
    bound_names = {(node.var if isinstance(node, Deriv) else node.cell).name for node in nodes}
    constrained_names = get_variable_names(Tuple(*(Tuple(fact.lhs, fact.rhs) for fact in context.facts)))
    definitions, declarations = [], list(context.declarations)
    for definition in context.definitions:
        var, body = definition.var, definition.body
        is_atom = var.name in get_variable_names(goal) - constrained_names
        if is_atom and not any(has_dependency(body, name, assumptions) for name in bound_names):
            factor = Var(f"factor of {var.name}", var.indices)
            declarations.append(Declaration(factor, (), "positive"))
            body = factor * body
        definitions.append(Definition(var, body))
    context = replace(context, declarations=tuple(declarations), definitions=tuple(definitions), imposed=())
    claim = replace(claim, lhs=goal, rhs=S.Zero, given=context)
    sizes = limit_path_count(claim, dict.fromkeys(list_size_symbols(claim), 2))
    with use_high_precision(), suppress(UndefinedValueError, UnsatisfiedContextError, EvaluationLimitError):
        instance = RandomInstance(claim, sizes, 0, EvaluationBudget(MAX_COST))
        instance.sample_until_satisfied(context.facts)
        values = (instance.evaluate_term(goal, scope) for scope in islice(instance.iter_cases(claim), 2))
        return any(abs(entry) > 1e-15 for value in values for entry in list_entries(value))
    return False
