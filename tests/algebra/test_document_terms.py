"""The nodes of `document_terms.py` against NumPy, SciPy and closed forms."""

import math

import numpy as np
import pytest
import sympy
from scipy import integrate
from sympy import Abs, Rational, S, Tuple, exp, log, oo

from latentia.algebra.document_terms import (
    BlockMatrix,
    ElementwiseProduct,
    GaussianExpectation,
    InfiniteSeries,
    Integral,
)
from latentia.algebra.evaluation import evaluate_term
from latentia.algebra.multiprecision import ShapeMismatchError, UndefinedValueError
from latentia.algebra.terms import AtMost, Sum, Var, make_index, make_size, make_transpose

n, k, D = make_index("n"), make_index("k"), make_size("D")
x, A, v = Var("x"), Var("A", (), (D, D)), Var("v", (), (D, 1))
MATRIX, VECTOR = np.array([[1.0, 2.0], [3.0, 5.0]]), np.array([[7.0], [-1.0]])


def evaluate_example(term, definitions=()):
    return evaluate_term(term, {D: 2}, {"A": MATRIX, "v": VECTOR}, definitions)


def test_scalar_blocks_take_the_size_of_their_row_and_column():
    term = BlockMatrix(Tuple(A, v), Tuple(make_transpose(v), 3), Tuple(4, v))
    assert term.shape == (2 * D + 1, D + 1)
    expected = np.block([[MATRIX, VECTOR], [VECTOR.T, 3], [4 * np.eye(2), VECTOR]])
    np.testing.assert_array_equal(evaluate_example(term), expected)


def test_an_elementwise_product_does_not_broadcast():
    np.testing.assert_array_equal(evaluate_example(ElementwiseProduct(A, make_transpose(A))), MATRIX * MATRIX.T)
    with pytest.raises(ShapeMismatchError):
        evaluate_example(ElementwiseProduct(A, v))


@pytest.mark.parametrize("name", ["tan", "asin", "acos", "atan", "atanh", "erf", "floor"])
def test_a_function_matches_the_standard_library(name):
    assert evaluate_term(getattr(sympy, name)(x), {}, {"x": 0.3}) == pytest.approx(getattr(math, name)(0.3))


@pytest.mark.parametrize(
    ("body", "function", "lo", "hi"),
    [
        (x**4 * exp(x - x**2), lambda t: t**4 * math.exp(t - t * t), -oo, oo),
        (exp(-(x**4)), lambda t: math.exp(-(t**4)), -oo, oo),
        (x ** Rational(5, 2) * exp(-3 * x), lambda t: t**2.5 * math.exp(-3 * t), 0, oo),
        (x**-4 * exp(-2 / x), lambda t: t**-4 * math.exp(-2 / t), 0, oo),
        (exp(-x - 1 / x), lambda t: math.exp(-t - 1 / t), 0, oo),
        (log(x) * exp(-x), lambda t: math.log(t) * math.exp(-t), 0, oo),
        (x**2 * (1 - x) ** Rational(1, 3), lambda t: t**2 * (1 - t) ** (1 / 3), 0, 1),
    ],
)
def test_an_integral_matches_scipy(body, function, lo, hi):
    expected = integrate.quad(function, float(lo), float(hi))[0]
    assert evaluate_example(Integral(body, x, lo, hi)) == pytest.approx(expected)


@pytest.mark.parametrize(("body", "lo"), [(exp(x**2), -oo), (exp(-x) / x, 0), (S.One, 0)])
def test_a_divergent_integral_has_no_value(body, lo):
    with pytest.raises(UndefinedValueError):
        evaluate_example(Integral(body, x, lo, oo))


def test_a_breakpoint_in_a_definition_prevents_a_polynomial_rule():
    """Every Gauss-Hermite point is left of the breakpoint, where the body is linear."""
    distance = Var("d")
    with pytest.raises(UndefinedValueError):
        evaluate_example(GaussianExpectation(distance, x, 0, 1), [(distance, Abs(x - 3, evaluate=False))])


@pytest.mark.parametrize(("summand", "expected"), [((n - 25) ** 2 / 2**n, 1156), (AtMost(60, n) / 2**n, 2.0**-59)])
def test_a_zero_term_does_not_end_a_series(summand, expected):
    assert evaluate_example(InfiniteSeries(summand, n, 0, oo)) == pytest.approx(expected, rel=1e-12, abs=0)


def test_a_reused_inner_sum_follows_its_free_index():
    term = Sum(n / Sum((k + n) ** 2 * exp(k - n) + log(k + n), k, 1, 3), n, 1, 4)
    expected = sum(i / sum((j + i) ** 2 * math.exp(j - i) + math.log(j + i) for j in (1, 2, 3)) for i in (1, 2, 3, 4))
    assert evaluate_example(term) == pytest.approx(expected)
