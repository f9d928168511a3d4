"""The moments that variational Bayes takes on trust, against draws from SciPy."""

import numpy as np
import pytest
from scipy import stats
from sympy import log

from latentia.algebra.evaluation import evaluate_term
from latentia.algebra.terms import Det, Var, make_index, make_range, make_size
from latentia.derivations.conjugacy import ConjugatePosterior
from latentia.derivations.moments import list_moments
from latentia.derivations.program import Quantity
from latentia.verifier.claims import Declaration

k, D = make_index("k"), make_size("D")
x, X, p = Var("x"), Var("x", (), (D, D)), Var("x_{#1}", (k,))
a, b, W = Var("a"), Var("b"), Var("W", (), (D, D))
SCALE, ALPHA = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([1.5, 3.0])
VALUES = {"a": 4.5, "b": 2.5, "W": SCALE, "a_{#1}": lambda k: ALPHA[k - 1]}
CASES = {
    "beta": (x, (a, b), stats.beta(4.5, 2.5)),
    "gamma": (x, (a, b), stats.gamma(4.5, scale=1 / 2.5)),
    "inverse gamma": (x, (a, b), stats.invgamma(4.5, scale=2.5)),
    "wishart": (X, (W, a), stats.wishart(4.5, SCALE)),
    "dirichlet": (p, (Var("a_{#1}", (k,)),), stats.dirichlet(ALPHA)),
}
FUNCTIONS = {
    **dict.fromkeys((x, X), lambda v: v),
    log(x): np.log,
    log(1 - x): lambda v: np.log(1 - v),
    1 / x: np.reciprocal,
    log(Det(X)): lambda v: np.linalg.slogdet(v)[1],
    p: lambda v: v[:, 0],
    log(p): lambda v: np.log(v[:, 0]),
}


@pytest.mark.parametrize("family", CASES)
def test_moments(family):
    var, arguments, reference = CASES[family]
    parameter = Quantity("x", Declaration(var, (make_range(k, 1, D),) if var.indices else ()))
    draws = reference.rvs(100_000, random_state=0)
    for statistic, moment in list_moments(ConjugatePosterior(parameter, family, (), arguments)).items():
        sample = FUNCTIONS[statistic](draws)
        exact = evaluate_term(moment, {D: 2, k: 1}, VALUES)
        assert (abs(exact - sample.mean(0)) < 4 * sample.std(0) / len(sample) ** 0.5).all(), statistic
