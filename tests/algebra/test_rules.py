"""Each rule of the algebra against explicit expansion: sums as loops, and derivatives as finite differences."""

from random import Random

import pytest
from sympy import Add, Mul, Rational, S, exp, log

from latentia.algebra.equations import simplify_term, strip_opaque
from latentia.algebra.normal_form import normalize_term
from latentia.algebra.substitution import substitute_symbols
from latentia.algebra.terms import (
    AtMost,
    Delta,
    Deriv,
    Det,
    MaxPaths,
    Prod,
    Sum,
    SumPaths,
    Transpose,
    Var,
    make_index,
    make_inner_product,
    make_range,
    make_size,
    make_trace,
)
from latentia.verifier.claims import Claim, Context, Declaration, Definition, Fact
from latentia.verifier.proof_search import build_assumptions, prove_claim
from latentia.verifier.random_testing import check_claim
from latentia.verifier.rules import REWRITE_RULES, TRUSTED_FACTS

n, k, j, t = map(make_index, "nkjt")
N, K, D = map(make_size, "NKD")
ROWS, STATES = make_range(n, 1, N), make_range(k, 1, K)
a, w, z = Var("a_{#1}", (n,)), Var("w_{#1}", (k,)), Var("z_{#1}", (n,))
b, c, m, d = Var("b_{#1,#2}", (n, k)), Var("c"), Var("m"), Var("d_{#1}", (n,))
x, u = Var("x_{#1}", (n,), (D, 1)), Var("u", (), (D, 1))
A, P = Var("A", (), (D, D)), Var("P", (), (D, D))
CONTEXT = Context(
    (
        Declaration(a, (make_range(n, 0, N + 2),), "positive"),
        Declaration(w, (STATES,), "positive"),
        Declaration(b, (make_range(n, 0, N + 2), STATES), "positive"),
        Declaration(c, (), "positive"),
        Declaration(m, (), "choice", (S.One, N)),
        Declaration(z, (ROWS,), "choice", (S.One, K)),
        Declaration(x, (ROWS,)),
        Declaration(u),
        Declaration(A),
        Declaration(P, (), "definite"),
    ),
    (Definition(d, a + c),),
    (Fact(Sum(w, *STATES), "=", S.One),),
)


def draw_positive_term(rng, atoms, depth=2):
    """A random positive function of the atoms."""
    if not depth:
        return rng.choice([*atoms, *atoms, c, Rational(rng.randint(1, 5), 2)])
    left, right = (draw_positive_term(rng, atoms, rng.randrange(depth)) for _ in "ab")
    return rng.choice([left + right, left * right, left / right, left**2 * right, exp(-left) * right])


def draw_matrix_product(rng):
    return Mul(*rng.choices([A, Transpose(A), P, P**-1, u * Transpose(u), A + c * P], k=rng.randint(2, 3)))


def is_checked(lhs, relation, rhs, ranges=(), context=CONTEXT):
    return check_claim(Claim(lhs, relation, rhs, context, tuple(ranges))).kind == "checked"


NORMALIZED_TERMS = {
    "logarithm": lambda rng: log(
        a.at(1) ** rng.randint(2, 3) * draw_positive_term(rng, [a.at(2)]) * Prod(draw_positive_term(rng, [a]), *ROWS)
    ),
    "trace": lambda rng: (
        make_trace(draw_matrix_product(rng) * u * Transpose(u))
        + make_inner_product(u, draw_matrix_product(rng) * u) * make_trace(A * draw_matrix_product(rng))
    ),
    "constant sum": lambda rng: Sum(draw_positive_term(rng, [a]) + c * rng.randint(1, 3), n, rng.randint(1, 2), N),
    "indicator": lambda rng: Sum(Sum(Delta(z, k) * draw_positive_term(rng, [b, w]), *STATES), *ROWS),
    "padding": lambda rng: Sum(AtMost(n, m) * draw_positive_term(rng, [a]), *ROWS),
    "stated total": lambda rng: Sum(Sum(w * draw_positive_term(rng, [a]), *ROWS), *STATES),
    "short sum": lambda rng: Sum(a * draw_positive_term(rng, [a]), n, 1, rng.randint(2, 4)),
    "exchange of sums": lambda rng: Sum(
        w * SumPaths.over(1 / Sum(b.at(n, z) + b * draw_positive_term(rng, [a]), *ROWS), z, 1, K, [ROWS]), *STATES
    ),
    "shift of index": lambda rng: Sum(a.at(n + 1) * draw_positive_term(rng, [a.at(n + 1), a.at(n + 2)]), *ROWS),
    "end term": lambda rng: Sum(a * draw_positive_term(rng, [a]), n, rng.randint(0, 1), N + 1),
    "swap of sum and product": lambda rng: SumPaths.over(
        Prod(b.at(n, z) * draw_positive_term(rng, [a, w.at(z)], 1), *ROWS) * rng.choice([1, w.at(z.at(1))]),
        z,
        1,
        K,
        [ROWS],
    ),
    "derivative of log det": lambda rng: Deriv(
        log(Det(P + rng.randint(1, 3) * u * Transpose(u))) * make_trace(draw_matrix_product(rng)), P
    ),
    "derivative of an inverse": lambda rng: Deriv(
        make_trace(P**-1 * A * u * Transpose(u) * draw_matrix_product(rng) * A), P
    ),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", NORMALIZED_TERMS)
def test_a_rule_of_the_normal_form_preserves_the_value(rule, seed):
    term, assumptions = NORMALIZED_TERMS[rule](Random(seed)), build_assumptions(CONTEXT)
    form = strip_opaque(normalize_term(term, assumptions))
    assert rule in assumptions.budget.rules
    assert is_checked(term, "=", form)
    assert not is_checked(term, "=", 2 * form)


def draw_endpoint_claim(rng, paths_class):
    step, ends = make_range(t, 1, n), b.at(n, k) * (h := draw_positive_term(rng, [a]))
    body = Prod(b.at(t, z.at(t)), *step) * h * Delta(z, k)
    rest = paths_class.over(Prod(b.at(t, z.at(t)), t, 1, n - 1) * ends, z.at(t), 1, K, [make_range(t, 1, n - 1)])
    return Claim(paths_class.over(body, z.at(t), 1, K, [step]), "=", rest, CONTEXT, (make_range(n, 2, N), STATES))


def draw_solution_claim(rng):
    f, g, v = draw_positive_term(rng, [a.at(1)]), draw_positive_term(rng, [a.at(2)]), Var("v")
    context = Context(
        (*CONTEXT.declarations, Declaration(v, (), "positive")), (), (), (Fact(f / v**3, "=", g / v),), (v,)
    )
    return Claim(v**2, "=", f / g, context)


CLAIMS = {
    "definition": lambda rng: Claim(d * (f := draw_positive_term(rng, [a])), "=", a * f + c * f, CONTEXT, (ROWS,)),
    "end of a path": lambda rng: draw_endpoint_claim(rng, rng.choice([SumPaths, MaxPaths])),
    "solution": draw_solution_claim,
    "sign": lambda rng: Claim(
        draw_positive_term(rng, [a.at(1)]) * make_inner_product(u, P * u) + (c - a.at(2)) ** 2, "≥", S.Zero, CONTEXT
    ),
    "Jensen's inequality": lambda rng: Claim(
        log(Sum(w * (f := b.at(1, k) * draw_positive_term(rng, [w], 1)), *STATES)),
        "≥",
        Sum(w * log(f), *STATES),
        CONTEXT,
    ),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", CLAIMS)
def test_a_rule_of_the_prover_proves_a_true_claim_and_no_false_one(rule, seed):
    claim = CLAIMS[rule](Random(seed))
    assert rule in prove_claim(claim)
    assert check_claim(claim).kind == "checked"
    false_statement = (claim.lhs, "=", 2 * claim.rhs) if claim.relation == "=" else (claim.lhs, "≤", claim.rhs)
    assert prove_claim(Claim(*false_statement, claim.given, claim.ranges)) is None
    assert not is_checked(*false_statement, claim.ranges, claim.given)


def test_every_rule_is_tested():
    assert {*NORMALIZED_TERMS, *CLAIMS} == {*REWRITE_RULES, *TRUSTED_FACTS} - {"algebra", "moments"}


def draw_nested_sum(rng, scope, depth):
    """Nested sums and products that reuse their indices' names, as documents do."""
    if not depth:
        atoms = [a.at(i) for i, hi in scope.items() if hi == N] + [w.at(i) for i, hi in scope.items() if hi == K]
        atoms += [b.at(i, h) for i in scope for h in scope if (scope[i], scope[h]) == (N, K)]
        return draw_positive_term(rng, atoms, 1)
    if rng.random() < 0.6:
        i, hi = rng.choice([n, k, j]), rng.choice([N, K])
        return rng.choice([Sum, Sum, Prod])(draw_nested_sum(rng, scope | {i: hi}, depth - 1), i, 1, hi)
    parts = [draw_nested_sum(rng, scope, depth - 1) for _ in "ab"]
    return rng.choice([Add(*parts), Mul(*parts), parts[0] / parts[1]])


@pytest.mark.parametrize("seed", range(40))
def test_algebra_on_random_sums(seed):
    term = draw_nested_sum(Random(seed), {k: K}, 3)
    assert is_checked(term, "=", strip_opaque(normalize_term(term, build_assumptions(CONTEXT, [STATES]))), [STATES])
    gradient = Deriv(log(term), w)
    assert is_checked(gradient, "=", simplify_term(gradient, build_assumptions(CONTEXT, [STATES])), [STATES])


@pytest.mark.parametrize("seed", range(12))
def test_matrix_gradients(seed):
    rng = Random(seed)
    term = Sum(make_inner_product(x - u, draw_matrix_product(rng) * (x - u)), *ROWS) * log(Det(P)) + make_trace(
        draw_matrix_product(rng)
    )
    gradient = Deriv(term, [u, A, P][seed % 3])
    assert is_checked(gradient, "=", simplify_term(gradient, build_assumptions(CONTEXT)))


def test_substitution_captures_no_index():
    substituted = substitute_symbols(Sum(w * w.at(j), *STATES), {j: k})
    assert is_checked(substituted, "=", w, [STATES])
