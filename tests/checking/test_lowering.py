"""Lowering alone: the term of a formula has the value that NumPy gives it."""

import numpy as np
import pytest
from scipy import stats

from latentia.algebra.evaluation import evaluate_term
from latentia.frontend.errors import ShapeError
from latentia.frontend.lowering.claims import create_reading, lower_goal
from latentia.frontend.semantics.analysis import analyze_document
from latentia.frontend.semantics.environment import Environment
from latentia.frontend.semantics.goals import Goal
from latentia.frontend.source.documents import extract_text


def lower_equation(formula, choices=frozendict()):
    analysis = analyze_document(extract_text(f"$${formula}$$"))
    left, sign, right = analysis.chains[0].links[0]
    goal = Goal(left, sign, right, left)
    reading = create_reading(Environment(analysis.table), goal, choices)
    return lower_goal(goal, reading), reading


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (r"\sum_{i=1}^4 \prod_{j=1}^i j", 1 + 2 + 6 + 24),
        (r"\det \begin{pmatrix} 2 & 1 \\ 5 & 7 \end{pmatrix}", np.linalg.det([[2, 1], [5, 7]])),
        (r"\mathrm{Gamma}(2 \mid 3, 4)", stats.gamma.pdf(2, 3, scale=1 / 4)),
        (r"\mathcal{N}(1 \mid 0, 4)", stats.norm.pdf(1, 0, 2)),
        (r"\binom{6}{2} \arctan(2)", 15 * np.arctan(2)),
    ],
)
def test_a_constant_formula_has_its_value(formula, expected):
    claim, _ = lower_equation(f"{formula} = 0")
    assert float(evaluate_term(claim.lhs, {}, {})) == pytest.approx(expected)


def test_each_option_of_a_choice_gives_its_own_term():
    default, reading = lower_equation(r"\log u \, v = 0")
    (label,) = reading.asked
    assert lower_equation(r"\log u \, v = 0", {label: 1})[0].lhs != default.lhs
    assert lower_equation(r"\log u \, v = 0")[0] == default


def test_an_unknown_macro_is_an_uninterpreted_function_of_its_arguments():
    claim, reading = lower_equation(r"\mystery{u} = \mystery{v}")
    assert len(reading.uninterpreted) == 1 and claim.lhs != claim.rhs


def test_a_number_is_not_added_to_a_vector():
    with pytest.raises(ShapeError):
        lower_equation(r"v^\top v + v = 0")
