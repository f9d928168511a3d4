"""Traced programs against the interpreter, whose derivatives are finite differences."""

import numpy as np
import pytest
from sympy import Abs, S, log, loggamma, polygamma, tanh

from latentia.algebra.evaluation import EvaluationBudget
from latentia.algebra.multiprecision import is_close, list_entries, to_float, use_high_precision
from latentia.algebra.terms import AtMost, Deriv, Det, Sum, Var, make_index, make_size
from latentia.distributions import Density
from latentia.verifier.claims import Claim, Context, Declaration, Fact
from latentia.verifier.instances import RandomInstance
from latentia.verifier.parametrization import trace_function
from latentia.verifier.random_testing import check_claim

n, N, D = make_index("n"), make_size("N"), make_size("D")
a, b = Var("a"), Var("b")
x, mean = Var("x_{#1}", (n,), (D, 1)), Var("m", (), (D, 1))
covariance, matrix = Var("S", (), (D, D)), Var("A", (), (D, D))
CONTEXT = Context((Declaration(a, (), "positive"), Declaration(covariance, (), "definite")))
LOG_LIKELIHOOD = Sum(log(Density("multivariate normal", x, mean, covariance)), n, 1, N)


def trace_term(term):
    instance = RandomInstance(Claim(term, "=", S.Zero, CONTEXT), {N: 2, D: 3}, 0, EvaluationBudget(1e7))
    traced = trace_function(instance, lambda cell: not cell[1], lambda v: list_entries(v.evaluate_term(term)))
    return instance, traced


@pytest.mark.parametrize(
    "term",
    [
        Deriv(LOG_LIKELIHOOD, covariance),
        Deriv(Deriv(LOG_LIKELIHOOD, mean), mean),
        Deriv(Det(matrix) ** -3, matrix) * matrix**-1,
        Deriv(matrix * matrix * mean * b**2, b),
        Deriv(Deriv(loggamma(a) * a**b + tanh(a * b), a), b) + a * Deriv(polygamma(0, a) * Abs(a - b), a),
    ],
)
def test_traced_values_and_derivatives_match_the_interpreter(term):
    with use_high_precision():
        instance, (parametrization, program) = trace_term(term)
        point, expected = parametrization.read_point(), list_entries(instance.evaluate_term(term))
        assert all(map(is_close, program.evaluate_precisely(point), expected, strict=True))
        batch = program.evaluate_batch(to_float(point)[:, None].repeat(2, 1))
    np.testing.assert_allclose(batch.T, [np.array(expected, float)] * 2, rtol=1e-9, atol=1e-12)


def test_an_equation_with_a_branch_is_solved_without_a_trace():
    branching = a**2 * (1 + AtMost(a, 100))
    with use_high_precision():
        assert trace_term(branching)[1] is None
    context = Context(CONTEXT.declarations, imposed=(Fact(branching, "=", S(8)),), unknowns=(a,))
    assert [check_claim(Claim(a, "=", S(value), context)).kind for value in (2, 3)] == ["checked", "wrong"]
