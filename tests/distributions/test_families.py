"""Each family's entry against SciPy."""

import numpy as np
import pytest
from scipy import stats
from sympy import Abs, Rational, Tuple, log, oo

from latentia.algebra.document_terms import Integral, MatrixLiteral, RowStack
from latentia.algebra.evaluation import evaluate_term
from latentia.algebra.multiprecision import UndefinedValueError
from latentia.algebra.terms import Deriv, Sum, Var, make_index, make_size
from latentia.distributions import FAMILIES, Density, find_families, make_expectation

SCALE, PROBABILITIES = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([0.25, 0.125, 0.625])
REFERENCES = {  # name: (parameters, the same distribution in SciPy)
    "normal": ((1.5, 4.0), stats.norm(1.5, 2)),
    "log-normal": ((0.5, 0.25), stats.lognorm(0.5, scale=np.exp(0.5))),
    "exponential": ((2.5,), stats.expon(scale=0.4)),
    "gamma": ((4.5, 2.5), stats.gamma(4.5, scale=0.4)),
    "inverse gamma": ((6.5, 2.5), stats.invgamma(6.5, scale=2.5)),
    "chi-squared": ((5,), stats.chi2(5)),
    "beta": ((4.5, 2.5), stats.beta(4.5, 2.5)),
    "uniform": ((-1.0, 2.5), stats.uniform(-1, 3.5)),
    "laplace": ((1.5, 2.0), stats.laplace(1.5, 2)),
    "cauchy": ((1.5, 2.0), stats.cauchy(1.5, 2)),
    "student t": ((1.5, 4.0, 7), stats.t(7, 1.5, 2)),
    "pareto": ((1.5, 6.0), stats.pareto(6, scale=1.5)),
    "weibull": ((1.5, 2.5), stats.weibull_min(2.5, scale=1.5)),
    "rayleigh": ((1.5,), stats.rayleigh(scale=1.5)),
    "bernoulli": ((0.25,), stats.bernoulli(0.25)),
    "binomial": ((7, 0.25), stats.binom(7, 0.25)),
    "poisson": ((2.5,), stats.poisson(2.5)),
    "geometric": ((0.25,), stats.geom(0.25, loc=-1)),
    "negative binomial": ((3.0, 0.25), stats.nbinom(3, 0.25)),
    "categorical": ((PROBABILITIES,), stats.rv_discrete(values=([1, 2, 3], PROBABILITIES))),
    "multinomial": ((7, PROBABILITIES), stats.multinomial(7, PROBABILITIES)),
    "dirichlet": ((np.array([1.5, 3.0, 2.0]),), stats.dirichlet([1.5, 3, 2])),
    "multivariate normal": ((np.array([1.0, -2.0]), SCALE), stats.multivariate_normal([1, -2], SCALE)),
    "wishart": ((SCALE, 5), stats.wishart(5, SCALE)),
    "inverse wishart": ((SCALE, 9), stats.invwishart(9, SCALE)),
}
x, y = Var("x"), Var("y")


def to_literal(value):
    if not np.ndim(value):
        return Rational(float(value))
    return MatrixLiteral(*(Tuple(*map(to_literal, row)) for row in np.reshape(value, (len(value), -1))))


def evaluate_constant(term, **values):
    return np.squeeze(evaluate_term(term, {}, values))


def make_variable(value):
    return Var("x", (), to_literal(value).shape if np.ndim(value) else ())


def draw_reference(name, count):
    return REFERENCES[name][1].rvs(size=count, random_state=0)


def assert_sample_mean(sample, expected):
    assert (abs(sample.mean(0) - expected) <= 4.5 * sample.std(0) / len(sample) ** 0.5).all()


def test_every_family_has_a_reference():
    assert REFERENCES.keys() == FAMILIES.keys()


@pytest.mark.parametrize("name", REFERENCES)
def test_density_matches_scipy(name):
    parameters, reference = REFERENCES[name]
    for point in draw_reference(name, 3):
        density = Density(name, make_variable(point), *map(to_literal, parameters))
        expected = reference.pmf(point) if FAMILIES[name].is_discrete else reference.pdf(point)
        assert evaluate_constant(density, x=point) == pytest.approx(expected, rel=1e-10)


def test_density_is_zero_outside_its_bounds():
    assert evaluate_constant(Density("uniform", x, 0, 2), x=2.5) == 0
    assert evaluate_constant(Density("pareto", x, 2, 3), x=1.5) == 0


@pytest.mark.parametrize("name", [name for name in REFERENCES if FAMILIES[name].mean])
def test_mean_and_variance_match_scipy(name):
    (parameters, reference), family = REFERENCES[name], FAMILIES[name]
    for formula, attribute in (family.mean, "mean"), (family.variance, "cov" if family.rank else "var"):
        if formula:
            expected = getattr(reference, attribute)
            actual = evaluate_constant(formula(*map(to_literal, parameters)))
            np.testing.assert_allclose(actual, expected() if callable(expected) else expected, rtol=1e-10)


@pytest.mark.parametrize("name", REFERENCES)
def test_statistic_means_match_scipy_draws(name):
    sample = draw_reference(name, 1500)
    moments = FAMILIES[name].statistic_means(make_variable(sample[0]), *map(to_literal, REFERENCES[name][0]))
    for statistic, mean in moments.items():
        assert_sample_mean(
            np.array([evaluate_constant(statistic, x=point) for point in sample]), evaluate_constant(mean)
        )


@pytest.mark.parametrize("name", REFERENCES)
def test_draws_are_distributed_as_scipy_draws(name):
    parameters, expected = REFERENCES[name][0], draw_reference(name, 4000)
    if name == "multivariate normal":
        parameters = parameters[0][:, None], parameters[1]
    actual = FAMILIES[name].draw(np.random.default_rng(1), expected.shape, *parameters)
    test = stats.ks_2samp(actual.reshape(4000, -1), expected.reshape(4000, -1), method="asymp")
    assert test.pvalue.min() > 1e-3


@pytest.mark.parametrize("name", [name for name in REFERENCES if FAMILIES[name].rank == 0 and name != "categorical"])
def test_conjugate_prior_spans_the_likelihood_gradient(name):
    parameters, family = REFERENCES[name][0], FAMILIES[name]
    point = to_literal(draw_reference(name, 1)[0])
    for position, parameter in enumerate(family.parameters):
        if parameter.conjugate_prior:
            form = FAMILIES[parameter.conjugate_prior].conjugate_form
            arguments = [y if n == position else to_literal(value) for n, value in enumerate(parameters)]
            terms = [*(form.gradient_basis(y) if form else (y, y**0)), Deriv(family.log_density(point, *arguments), y)]
            table = [[evaluate_constant(term, y=value) for term in terms] for value in (0.1, 0.3, 0.6, 0.8)]
            assert np.linalg.matrix_rank(table, 1e-9) == 2


def test_aliases_ignore_case_and_punctuation():
    assert [family.name for family in find_families("Neg-Bin")] == ["negative binomial"]
    assert [family.name for family in find_families("Mult")] == ["categorical", "multinomial"]
    assert not find_families("softmax")


@pytest.mark.parametrize("name", ["gamma", "beta", "uniform", "student t", "binomial", "poisson", "categorical"])
@pytest.mark.parametrize(
    ("body", "function"), [((x - 1) ** 2, lambda v: (v - 1) ** 2), (1 / (1 + x**2), lambda v: 1 / (1 + v**2))]
)
def test_scalar_expectation_matches_scipy(name, body, function):
    parameters, reference = REFERENCES[name]
    expectation = make_expectation(body, Density(name, x, *map(to_literal, parameters)))
    assert evaluate_constant(expectation) == pytest.approx(reference.expect(function), rel=1e-7)


def test_expectations_nest():
    inner = make_expectation(log(y) - y * (x - 3) ** 2, Density("gamma", y, 4, 2))
    expected = stats.gamma(4, scale=0.5).expect(np.log) - 2 * (2 + 2**2)
    assert evaluate_constant(make_expectation(inner, Density("normal", x, 1, 2))) == pytest.approx(expected)


def test_dirichlet_expectation_binds_indexed_scalars():
    k, K = make_index("k"), make_size("K")
    weight, concentration = Var("p_{#1}", (k,)), np.array([1.5, 3, 2])
    density = Density("dirichlet", RowStack(weight, k, 1, K), to_literal(concentration))
    expectation = make_expectation(Sum(k * log(weight), k, 1, K) + weight.at(1) * weight.at(2), density)
    sample = stats.dirichlet(concentration).rvs(50_000, random_state=0)
    assert_sample_mean(np.log(sample) @ [1, 2, 3] + sample[:, 0] * sample[:, 1], evaluate_term(expectation, {K: 3}, {}))


def test_a_moment_that_does_not_exist_has_no_value():
    with pytest.raises(UndefinedValueError):
        evaluate_constant(make_expectation(x, Density("inverse gamma", x, Rational(1, 2), 1)))


def test_a_distant_breakpoint_is_not_taken_for_a_polynomial():
    expectation = make_expectation(Abs(x - 40, evaluate=False), Density("poisson", x, 38))
    assert evaluate_constant(expectation) == pytest.approx(stats.poisson(38).expect(lambda v: abs(v - 40)))


def test_nested_integrals_give_the_normal_gamma_marginal():
    mean, precision = Var("m"), Var("t")
    joint = Density("normal", x, mean, 1 / precision) * Density("normal", mean, 1, 3 / precision)
    marginal = Integral(Integral(joint * Density("gamma", precision, 3, 2), mean, -oo, oo), precision, 0, oo)
    assert evaluate_constant(marginal, x=0.3) == pytest.approx(stats.t(6, 1, (4 * 2 / 3) ** 0.5).pdf(0.3), rel=1e-12)


def test_an_integral_over_a_vector_marginalizes_a_gaussian():
    observed, latent, mean = Var("x", (), (2, 1)), Var("z", (), (2, 1)), np.array([1.0, -2.0])
    prior = Density("multivariate normal", latent, to_literal(mean), to_literal(SCALE))
    joint = prior * Density("multivariate normal", observed, latent, to_literal(np.eye(2)))
    expected = stats.multivariate_normal(mean, SCALE + np.eye(2)).pdf([0.5, 0.25])
    assert evaluate_constant(Integral(joint, latent, -oo, oo), x=[0.5, 0.25]) == pytest.approx(expected, rel=1e-12)
    np.testing.assert_allclose(evaluate_constant(Integral(prior * latent, latent, -oo, oo)), mean)
