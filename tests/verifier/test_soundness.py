"""Verdicts that a careless search gets wrong."""

import pytest
from sympy import Abs, Rational, S, exp, log, sqrt

from latentia.algebra.document_terms import UninterpretedFunction
from latentia.algebra.evaluation import EvaluationBudget
from latentia.algebra.terms import (
    AtMost,
    Deriv,
    Det,
    Maximum,
    Sum,
    Var,
    make_index,
    make_range,
    make_size,
    make_transpose,
)
from latentia.distributions import Density
from latentia.verifier.claims import Claim, Context, Declaration, Definition, Fact, Objective, Reason
from latentia.verifier.random_testing import check_claim, filter_candidates, verify_claim

n, k = map(make_index, "nk")
N, K, D = map(make_size, "NKD")
POINTS, COMPONENTS = make_range(n, 1, N), make_range(k, 1, K)
x, weight, count = Var("x_{#1}", (n,)), Var("w_{#1}", (k,)), Var("c_{#1}", (k,))
mean, a, p, vector = Var("m"), Var("a"), Var("p"), Var("v", (), (D, 1))
DECLARATIONS = (Declaration(p, (), "unit"), *(Declaration(v, (COMPONENTS,), "positive") for v in (weight, count)))
CONTEXT = Context(DECLARATIONS, facts=(Fact(Sum(weight, *COMPONENTS), "=", S.One),))
SQUARED_ERROR, SAMPLE_MEAN = Sum((x - mean) ** 2, *POINTS), Sum(x, *POINTS) / N
STATIONARY = Context(imposed=(Fact(Deriv(SQUARED_ERROR, mean), "=", S.Zero),), unknowns=(mean,))


@pytest.mark.parametrize("context", [Context(), STATIONARY])
def test_a_minimum_is_not_a_maximum(context):
    minimum, maximum = (
        verify_claim(Claim(mean, "=", SAMPLE_MEAN, context, objective=Objective(SQUARED_ERROR, maximize)))
        for maximize in (False, True)
    )
    assert minimum.kind == "checked"
    assert (maximum.kind, maximum.reason) == ("wrong", Reason.NOT_OPTIMAL)


@pytest.mark.parametrize(
    ("value", "objective"),
    [
        (SAMPLE_MEAN * Rational(1001, 1000), SQUARED_ERROR),  # near the minimum
        (S.Zero, mean**3),  # an inflection point
        (S.Zero, mean**2 - mean**4),  # a local minimum
    ],
)
def test_a_false_minimum_is_refuted(value, objective):
    assert check_claim(Claim(mean, "=", value, objective=Objective(objective, False))).reason is Reason.NOT_OPTIMAL


def test_an_optimum_on_a_simplex_is_compared_with_feasible_points_only():
    objective = Objective(Sum(count * log(weight), *COMPONENTS), True)
    correct, incorrect = (count**power / Sum(count**power, *COMPONENTS) for power in (1, 2))
    claim = Claim(weight, "=", incorrect, CONTEXT, (COMPONENTS,), objective=objective)
    assert check_claim(claim).kind == "wrong"
    assert filter_candidates(claim, [(weight, incorrect), (weight, correct)], EvaluationBudget(1e6)) == [1]


def test_an_optimum_on_a_boundary_needs_no_stationary_point():
    context = Context((Declaration(x, (POINTS,), "positive"), Declaration(a, (), "positive")))
    objective = Objective(exp(Sum(log(Density("uniform", x, 0, a)), *POINTS), evaluate=False), True)
    assert check_claim(Claim(a, "=", Maximum(x, *POINTS), context, objective=objective)).kind == "checked"
    assert check_claim(Claim(a, "=", 2 * SAMPLE_MEAN, context, objective=objective)).kind == "wrong"


def test_a_constant_objective_confirms_no_optimum():
    assert check_claim(Claim(mean, "=", SAMPLE_MEAN, objective=Objective(a, True))).kind == "undecided"


@pytest.mark.parametrize("side", [log(p - 1), sqrt(-p), 1 / Det(vector * make_transpose(vector))])
def test_a_side_that_never_has_a_value_is_wrong(side):
    verdict = check_claim(Claim(p, "=", side, CONTEXT))
    assert (verdict.kind, verdict.reason, verdict.witness["right"]) == ("wrong", Reason.UNDEFINED_SIDE, "undefined")


def test_a_side_that_sometimes_has_a_value_is_tested_there():
    assert check_claim(Claim(log((a - 5) ** 2), "=", 2 * log(a - 5))).kind == "checked"
    assert check_claim(Claim(log((a - 5000) ** 2), "=", 2 * log(a - 5000))).kind == "undecided"
    assert check_claim(Claim(p, "=", log(-UninterpretedFunction(a, p)), CONTEXT)).kind == "undecided"


def test_a_division_by_rounding_error_is_no_counterexample():
    verdict = check_claim(Claim(a, "=", 1 / Sum(x - mean, *POINTS), STATIONARY))
    assert verdict.kind == "undecided"


def test_a_violation_in_a_small_region_is_detected():
    distance = sum((var - 1) ** 2 for var in (a, mean, Var("b")))
    verdict = check_claim(Claim(distance, "≥", Rational(1, 20)))
    assert verdict.kind == "wrong"
    assert sum((verdict.witness[name] - 1) ** 2 for name in "amb") < 1 / 20


@pytest.mark.parametrize(
    "claim",
    [
        Claim(N, "≤", S(10)),
        Claim(a, "≤", S(1000)),
        Claim(AtMost(a, 10), "=", S.One),
        Claim(Abs(p - Rational(1, 50)), "=", p - Rational(1, 50), CONTEXT),
    ],
)
def test_a_claim_that_fails_only_beyond_the_default_draws_is_wrong(claim):
    assert check_claim(claim).kind == "wrong"


def test_tiny_values_are_not_all_equal():
    assert check_claim(Claim(exp(-100 - a**2), "=", exp(-200 - a**2))).kind == "undecided"


def test_a_tight_inequality_survives_the_search():
    assert check_claim(Claim(-Sum(weight * log(weight), *COMPONENTS), "≤", log(K), CONTEXT)).kind == "checked"


def test_a_symmetric_matrix_is_tested_where_it_is_square():
    matrix = Var("A", (), (N, D))
    assert check_claim(Claim(matrix, "=", 2 * matrix, Context((Declaration(matrix, (), "symmetric"),)))).kind == "wrong"
    assert check_claim(Claim(matrix, "=", matrix, Context((Declaration(matrix, (), "symmetric"),)))).kind != "wrong"


def test_a_circular_definition_is_undecided():
    assert check_claim(Claim(a, "=", p, Context(definitions=(Definition(a, a + 1),)))).kind == "undecided"


def test_a_cached_verdict_costs_the_same_and_respects_a_smaller_budget():
    claim, budgets = Claim(N * mean, "=", Sum(x, *POINTS), STATIONARY), [EvaluationBudget(1e6) for _ in range(2)]
    first, second = (check_claim(claim, budget) for budget in budgets)
    assert first is second
    assert budgets[0].spent == budgets[1].spent > 0
    assert check_claim(claim, EvaluationBudget(10)).reason is Reason.COST_LIMIT
