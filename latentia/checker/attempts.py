"""One goal under one reading: lowered to a claim, and tested."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from latentia.algebra.evaluation import EvaluationBudget
from latentia.algebra.terms import Term
from latentia.checker.rounding import check_rounding
from latentia.frontend import conventions
from latentia.frontend.errors import LimitExceededError, ParseError, ShapeError
from latentia.frontend.lowering.claims import create_reading, lower_goal
from latentia.frontend.lowering.reading import Reading, RestartLowering
from latentia.frontend.semantics.environment import Environment
from latentia.frontend.semantics.goals import Goal
from latentia.frontend.syntax import ast
from latentia.verifier.claims import Claim, Verdict
from latentia.verifier.random_testing import check_claim, is_constant_at_fixed_sizes
from latentia.verifier.slicing import collect_dependencies

READING_BUDGET = 400_000  # nodes evaluated for one reading
MAX_RESTARTS = 8


@dataclass(frozen=True)
class Attempt:
    goal: Goal
    reading: Reading
    verdict: Verdict
    claim: Claim | None = None
    shape_error: ShapeError | None = None
    numeric: bool = False  # both sides are numbers
    exhaustive: bool = True  # every other reading was tested too
    default: Attempt | None = None  # the default reading, if this is another

    @property
    def confirmed(self) -> bool:
        return self.verdict.kind in ("proved", "checked")

    @property
    def refuted(self) -> bool:
        return self.verdict.kind == "wrong"

    @property
    def choices(self) -> dict[str, int]:
        return {label: taken for label, (_, taken) in self.reading.asked.items()}

    @property
    def has_literal_index(self) -> bool:
        symbols = (node for node in self.reading.nodes if isinstance(node, ast.Symbol))
        return any(isinstance(index, ast.Number) for symbol in symbols for index in symbol.children)

    @cached_property
    def has_zero_derivative(self) -> bool:
        """Whether the left side is a derivative that is always zero, which shows that a dependence was missed."""
        is_zero = isinstance(self.goal.left, ast.Derivative) and not np.any(self.verdict.witness.get("left", 1))  # type: ignore[call-overload]
        return bool(is_zero and self.claim and is_constant_at_fixed_sizes(self.claim))

    @cached_property
    def side_leaves(self) -> tuple[set[str], set[str]]:
        """The free families that the left side (with any imposed equation) and the right side depend on."""
        if (claim := self.claim) is None:
            return set(), set()
        context = replace(claim.given, declarations=())

        def collect_leaves(*terms: Term) -> set[str]:
            return collect_dependencies(terms, context) - {definition.var.name for definition in context.definitions}

        imposed = (side for fact in claim.given.imposed for side in (fact.lhs, fact.rhs))
        return collect_leaves(claim.lhs, *imposed), collect_leaves(claim.rhs)

    @property
    def parameters(self) -> set[str]:
        """The free families that are parameters of the model, or its variables."""
        stems = self.reading.table.parameter_stems | self.reading.table.random
        return {name for name, key in self.reading.keys.items() if key[0] in stems}

    @property
    def is_opaque(self) -> bool:
        """Whether one side alone has an uninterpreted part, which few other readings can make up for."""
        names = self.reading.uninterpreted.keys()
        return bool(names and names & (self.side_leaves[0] ^ self.side_leaves[1]))

    @property
    def unset(self) -> list[str]:
        """The members that a counterexample had to invent, though the document has numbers for their family."""
        keys, clauses = self.reading.keys.items(), self.reading.env.clauses
        names = [name for name, key in keys if any(c.numeric for c in clauses.get(key, ())) and self.has_literal_index]
        patterns = [re.sub(r"\\#\d", r"\\d+", re.escape(name)) for name in names]
        return [cell for cell in self.verdict.witness if any(re.fullmatch(pattern, cell) for pattern in patterns)]


def _has_matrix_notation(reading: Reading) -> bool:
    classes = (ast.Transposed, ast.Norm, ast.Matrix)
    return any(isinstance(n, classes) or n.text in conventions.COVARIANCES or "mathbf" in n.form for n in reading.nodes)


def lower_attempt(env: Environment, goal: Goal, choices: Mapping[str, int]) -> Attempt:
    """Return `goal` as a claim that is not yet tested."""
    reading, shape_error = create_reading(env, goal, choices), None
    for _ in range(MAX_RESTARTS):
        try:
            return Attempt(goal, reading, Verdict("undecided"), lower_goal(goal, reading))
        except RestartLowering:
            reading.clear()
        except ShapeError as error:
            shape_error = shape_error or error
            if reading.scalar or _has_matrix_notation(reading):
                return Attempt(goal, reading, Verdict("undecided", str(shape_error)), shape_error=shape_error)
            reading.scalar = True
            reading.clear()
        except ParseError as error:
            return Attempt(goal, reading, Verdict("undecided", str(error)))
        except LimitExceededError as error:
            return Attempt(goal, reading, Verdict("unread", str(error)))
        except RecursionError:
            break
    return Attempt(goal, reading, Verdict("unread", "its definitions nest too deeply"))


def run_attempt(env: Environment, goal: Goal, choices: Mapping[str, int]) -> Attempt:
    attempt = lower_attempt(env, goal, choices)
    if (claim := attempt.claim) is None:
        return attempt
    is_equation = claim.relation == "=" and not goal.premise
    if is_equation and (verdict := check_rounding(attempt.reading, claim, goal.left, goal.sign, goal.right)):
        return replace(attempt, verdict=verdict, numeric=True)
    budget = EvaluationBudget(min(READING_BUDGET, env.work))
    verdict = check_claim(claim, budget)
    env.work -= budget.spent + 2000
    return replace(attempt, verdict=verdict)


def refill_budget(env: Environment) -> None:
    """Make sure that the step in hand can afford one more reading."""
    env.work = max(env.work, READING_BUDGET)
