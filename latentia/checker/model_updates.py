"""Compare an update that a document only states with the one that was derived from a model.

The author's letters are not the model's, so each way to pair their families is tried.
"""

from collections.abc import Iterator, Sequence
from copy import replace
from itertools import permutations, product

from sympy import Integer, S, Symbol

from latentia.algebra import substitution
from latentia.algebra.evaluation import EvaluationBudget
from latentia.algebra.terms import Binder, Term, Var
from latentia.checker.attempts import READING_BUDGET
from latentia.checker.verdicts import Code, Finding
from latentia.frontend import conventions
from latentia.frontend.conventions import strip_font
from latentia.frontend.lowering.claims import create_reading
from latentia.frontend.lowering.operators import get_unit_axes
from latentia.frontend.lowering.reading import Reading, make_slots
from latentia.frontend.semantics.environment import Environment
from latentia.frontend.semantics.goals import Goal
from latentia.frontend.syntax.ast import Node
from latentia.verifier.claims import Claim
from latentia.verifier.random_testing import check_claim
from latentia.verifier.slicing import collect_dependencies

Update = tuple[Var, Term]  # a parameter, and its new value in terms of the data and the E-step's results
MAX_PAIRINGS = 200


def collect_letters(updates: Sequence[Update]) -> set[str]:
    """Return the letters that authors use for these parameters."""
    stems = {parameter.name.split("_")[0].split("^")[0] for parameter, _ in updates}
    return stems.union(*(group for group in conventions.SYNONYMS if group & stems))


def _is_alike(name: Node, parameter: Var) -> bool:
    return strip_font(name.text) in collect_letters([(parameter, parameter)])


def _iter_index_orders(theirs: Var, ours: Var) -> Iterator[Term]:
    """Yield the author's family at the model's indices: in any order, with one sequence for many, or a step earlier."""
    formal, count = make_slots(len(theirs.indices)), len(ours.indices)
    if count <= len(formal) <= count + 1 and (not ours.shape or get_unit_axes(ours) == get_unit_axes(theirs)):
        first, *rest = formal[len(formal) - count :] or (S.One,)
        for at in (first, first - 1)[: 1 + (count > 2)]:
            yield from (ours.at(*order) for order in permutations((at, *rest)[:count]))


def _iter_translations(reading: Reading, formula: Term, ours: Sequence[Var]) -> Iterator[Term]:
    lengths = {var.name for binder in formula.atoms(Binder) for var in binder.index_range.hi.atoms(Var)}
    members = {var.name: var for var in sorted(formula.atoms(Var), key=str)}
    theirs = [var for name, var in members.items() if name not in lengths]
    for order in permutations(ours) if len(ours) == len(theirs) < 5 else ():
        for placed in product(*map(_iter_index_orders, theirs, order, strict=False)):
            bodies = {var.at(*make_slots(len(var.indices))): body for var, body in zip(theirs, placed, strict=True)}
            term = substitution.replace_variables(formula, bodies)
            sizes: dict[Term, Term] = {}
            for binder in term.atoms(Binder):  # each sum takes the range of a slot where its index now stands
                i, _, hi = binder.index_range
                spans = (
                    zip(v.indices, reading.declarations[v.name].ranges, strict=False)
                    for v in binder.atoms(Var)
                    if v.name in reading.keys
                )
                sizes[hi] = next((s.hi for pairs in spans for at, s in pairs if at.has(i)), Integer(1))
            yield term.xreplace(sizes)


def compare_with_model(env: Environment, goal: Goal, name: Node, updates: Sequence[Update]) -> Finding | None:
    reading = create_reading(env, goal, {})
    reading.differentiating = True
    reading.unknowns = {(s.text, s.tag) for s in reading.nodes if s.text in env.table.parameter_stems}
    local = [reading.lower(child) for child in name.children]
    value = reading.lower(goal.right) ** (2 if goal.left == name and name.text == conventions.SCALE else 1)
    context = reading.build_context()
    ours = [
        reading.declarations[n].var
        for n in sorted(collect_dependencies([value], replace(context, declarations=())) & reading.keys.keys())
    ]
    refuted = None
    for parameter, formula in updates:
        if len(parameter.indices) != len(local) or not all(isinstance(i, Symbol) for i in local):
            continue
        formula = substitution.substitute_symbols(formula, dict(zip(parameter.indices, local, strict=True)))
        for term, _ in zip(_iter_translations(reading, formula, ours), range(MAX_PAIRINGS), strict=False):
            verdict = check_claim(
                Claim(term, "=", value, context, tuple(reading.free.values()), partial=True),
                EvaluationBudget(READING_BUDGET),
            )
            if verdict.kind == "checked" and (
                _is_alike(name, parameter) or not any(_is_alike(name, p) for p, _ in updates)
            ):
                return Finding(Code.RANDOM_TEST, "it is the update that was derived from the model", solved=True)
            if verdict.kind == "wrong" and _is_alike(name, parameter):
                refuted = refuted or verdict
    if refuted:
        message = f"it is not the model's update: with that on the left, {refuted.message}"
        return Finding(Code.COUNTEREXAMPLE, message, witness=refuted.witness, solved=True)
    return Finding(
        Code.UNTESTED_RESULT, "its symbols could not be paired with those of the model's update", solved=True
    )
