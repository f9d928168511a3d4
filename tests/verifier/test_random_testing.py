import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sympy import log

from latentia.algebra.evaluation import evaluate_term
from latentia.algebra.terms import (
    Deriv,
    Det,
    Prod,
    Sum,
    SumPaths,
    Var,
    make_index,
    make_range,
    make_size,
    make_transpose,
)
from latentia.distributions import Density
from latentia.verifier.claims import Claim, Context, Declaration, Definition, Fact
from latentia.verifier.random_testing import check_claim

n, k, t = map(make_index, "nkt")
N, K, D = map(make_size, "NKD")
points, components = make_range(n, 1, N), make_range(k, 1, K)
x, mu = Var("x_{#1}", (n,), (D, 1)), Var(r"\mu_{#1}", (k,), (D, 1))
sigma, pi, r = Var(r"\Sigma_{#1}", (k,), (D, D)), Var(r"\pi_{#1}", (k,)), Var("r_{#1,#2}", (n, k))
z, lam, Q = Var("z_{#1}", (n,)), Var(r"\lambda"), Var("Q")
DECLARED = (
    Declaration(x, (points,)),
    Declaration(mu, (components,)),
    Declaration(sigma, (components,), "definite"),
    Declaration(pi, (components,), "unit"),
    Declaration(r, (points, components), "unit"),
    Declaration(z, (points,), "choice", (make_range(k, 1, K).lo, K)),
)
OBJECTIVE = Definition(Q, Sum.over(r * log(pi * Density("multivariate normal", x, mu, sigma)), (points, components)))
ROWS, WEIGHTS = Fact(Sum(r, k, 1, K), "=", N / N, (points,)), Fact(Sum(pi, k, 1, K), "=", N / N)
CONTEXT = Context(DECLARED, (OBJECTIVE,), (ROWS, WEIGHTS))
TOTAL = Sum(r, n, 1, N)


def build_stationary_context(gradient, *unknowns):
    return Context(DECLARED, (OBJECTIVE,), (ROWS, WEIGHTS), (Fact(gradient, "=", 0 * N, (components,)),), unknowns)


def test_a_density_has_the_value_that_scipy_gives():
    mean, covariance, point = np.array([1.0, 3.0]), np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([2.0, 2.5])
    values = {x.name: lambda n: point, mu.name: lambda k: mean, sigma.name: lambda k: covariance}
    term = Density("multivariate normal", x.at(1), mu.at(1), sigma.at(1))
    assert evaluate_term(term, {D: 2}, values) == pytest.approx(
        multivariate_normal(mean, covariance).pdf(point), rel=1e-14
    )


@pytest.mark.parametrize(
    ("lhs", "correct", "incorrect", "context"),
    [
        (Deriv(log(Det(sigma)), sigma), sigma**-1, sigma, CONTEXT),
        (Deriv(Deriv(Q, pi), pi), -TOTAL / pi**2, -TOTAL / pi, CONTEXT),
        (SumPaths.over(Prod(pi.at(z), n, 1, N), z, 1, K, [points]), N / N, K / N, CONTEXT),
        (mu, Sum(r * x, n, 1, N) / TOTAL, Sum(r * x, n, 1, N) / N, build_stationary_context(Deriv(Q, mu), mu)),
        (pi, TOTAL / N, TOTAL / K, build_stationary_context(Deriv(Q, pi) + lam, pi, lam)),
        (
            sigma,
            Sum(r * (x - mu) * make_transpose(x - mu), n, 1, N) / TOTAL,
            Sum(r * x * make_transpose(x), n, 1, N) / TOTAL,
            build_stationary_context(Deriv(Q, sigma), sigma),
        ),
    ],
)
def test_a_true_equation_is_checked_and_its_mutation_is_wrong(lhs, correct, incorrect, context):
    assert check_claim(Claim(lhs, "=", correct, context, (components,))).kind == "checked"
    verdict = check_claim(Claim(lhs, "=", incorrect, context, (components,)))
    assert verdict.kind == "wrong"
    assert verdict.witness["left"] != verdict.witness["right"]


def test_jensen_holds_one_way_and_only_for_weights_that_sum_to_one():
    sides = log(Sum(pi * r, k, 1, K)), Sum(pi * log(r), k, 1, K)
    assert check_claim(Claim(sides[0], "≥", sides[1], CONTEXT, (points,))).kind == "checked"
    assert check_claim(Claim(sides[0], "≤", sides[1], CONTEXT, (points,))).kind == "wrong"
    assert check_claim(Claim(sides[0], "≥", sides[1], Context(DECLARED), (points,))).kind == "wrong"


def test_a_violation_near_a_boundary_is_detected():
    assert check_claim(Claim(r, "≥", N / (100 * N), Context(DECLARED), (points, components))).kind == "wrong"


def test_one_solution_among_many_is_no_consequence():
    a, b = Var("a"), Var("b")
    context = Context(imposed=(Fact(a + b, "=", 2 * N / N),), unknowns=(a, b))
    assert check_claim(Claim(a, "=", N / N, context)).kind == "wrong"


def test_contradictory_facts_confirm_nothing():
    impossible = Context(DECLARED, facts=(Fact(pi, ">", N / N, (components,)),))
    assert check_claim(Claim(pi, "=", pi, impossible, (components,))).kind == "undecided"


def test_a_definition_reads_the_cells_that_a_sum_over_paths_binds():
    joint = Var("p")
    context = Context(DECLARED, (Definition(joint, Prod(r.at(n, z), n, 1, N)),))
    marginal = SumPaths.over(joint, z.at(t), 1, K, [make_range(t, 2, N)])
    assert (
        check_claim(Claim(marginal, "=", r.at(1, z.at(1)) * Prod(Sum(r, k, 1, K), n, 2, N), context)).kind == "checked"
    )
