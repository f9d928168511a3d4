"""One entry per distribution family. To add a family, add an entry here; `DistributionFamily` describes the fields.

Every symbolic field is a function and every symbolic import is lazy, so a sampler reads `draw` without loading SymPy.
"""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
lazy from sympy import Abs, Add, S, exp, gamma, log, loggamma, oo, pi, polygamma, sqrt

from latentia.distributions.family import ConjugateForm, DistributionFamily, FamilyParameter, Hyperparameter
lazy from latentia.algebra.document_terms import DiagonalMatrix, get_vector_entry, map_entries, split_vectors
lazy from latentia.algebra.substitution import make_fresh_index, substitute_symbols
lazy from latentia.algebra.terms import (
    Det,
    Identity,
    Prod,
    Sum,
    get_shape,
    make_index,
    make_inner_product,
    make_trace,
    make_transpose,
)

if TYPE_CHECKING:
    from latentia.algebra.terms import IndexRange, Term

FAMILIES: dict[str, DistributionFamily] = {}
_MIN_DRAW = 1e-100  # a diffuse gamma's draws underflow, and the next conditional may divide by them


def register_family(**fields: Any) -> None:
    FAMILIES[fields["name"]] = DistributionFamily(**fields)


def find_families(alias: str) -> tuple[DistributionFamily, ...]:
    r"""Return the families that `alias` may name, most likely first. Argument counts and shapes tell them apart.

    >>> [family.name for family in find_families("Inv-Gamma") + find_families(r"\mathcal{N}")]
    ['inverse gamma', 'normal', 'multivariate normal']
    """
    key = alias if alias.startswith("\\") else re.sub("[^a-z0-9]", "", alias.lower())
    return tuple(f for f in FAMILIES.values() if key in (re.sub("[^a-z]", "", f.name), *f.aliases))


def find_pyro_family(class_name: str) -> DistributionFamily | None:
    return next((family for family in FAMILIES.values() if family.pyro_class == class_name), None)


def _make_digamma(x: Term) -> Term:
    return polygamma(0, x, evaluate=False)


# Continuous scalars


def _compute_normal_log_density(x: Term, mean: Term, variance: Term) -> Term:
    return -log(2 * pi) / 2 - log(variance) / 2 - (x - mean) ** 2 / (2 * variance)


register_family(
    name="normal",
    latex=r"\mathcal{N}",
    aliases=("gaussian", "gauss", "norm", r"\mathcal{N}"),
    support="real",
    parameters=(
        FamilyParameter("mean", "real", "loc", symbols=(r"\mu",), prior_symbols=("m",), conjugate_prior="normal"),
        FamilyParameter(
            "variance",
            "positive",
            "scale",
            attribute_power=2,
            symbols=("v",),
            prior_symbols=(r"\kappa",),
            conjugate_prior="inverse gamma",
            alternatives=frozendict({"standard deviation": 2, "precision": -1}),
        ),
    ),
    pyro_class="Normal",
    log_density=_compute_normal_log_density,
    mean=lambda mean, variance: mean,
    variance=lambda mean, variance: variance,
    draw=lambda rng, shape, mean, variance: mean + np.sqrt(variance) * rng.standard_normal(shape),
)

register_family(
    name="log-normal",
    latex=r"\mathrm{LogNormal}",
    aliases=("lognorm", r"\mathcal{LN}"),
    support="positive",
    parameters=(
        FamilyParameter("location", "real", "loc", symbols=(r"\mu",), conjugate_prior="normal"),
        FamilyParameter("log variance", "positive", "scale", 2, symbols=("v",), conjugate_prior="inverse gamma"),
    ),
    pyro_class="LogNormal",
    log_density=lambda x, m, v: _compute_normal_log_density(log(x), m, v) - log(x),
    mean=lambda m, v: exp(m + v / 2),
    variance=lambda m, v: (exp(v) - 1) * exp(2 * m + v),
    statistic_means=lambda x, m, v: {log(x): m, log(x) ** 2: m**2 + v},
    draw=lambda rng, shape, m, v: rng.lognormal(m, np.sqrt(v), shape),
)

_RATE_OR_SCALE = frozendict({"scale": -1})

register_family(
    name="exponential",
    latex=r"\mathrm{Exponential}",
    aliases=("expo", "expon"),
    support="positive",
    parameters=(
        FamilyParameter(
            "rate", "positive", "rate", symbols=(r"\lambda",), conjugate_prior="gamma", alternatives=_RATE_OR_SCALE
        ),
    ),
    pyro_class="Exponential",
    log_density=lambda x, rate: log(rate) - rate * x,
    mean=lambda rate: 1 / rate,
    variance=lambda rate: rate**-2,
    draw=lambda rng, shape, rate: rng.standard_exponential(shape) / rate,
)


def _compute_gamma_log_density(x: Term, a: Term, rate: Term) -> Term:
    return a * log(rate) - loggamma(a) + a * log(x) - log(x) - rate * x


def _draw_gamma(rng: np.random.Generator, shape: tuple[int, ...], a: Any, rate: Any) -> Any:
    return np.maximum(rng.standard_gamma(a, shape), _MIN_DRAW) / rate


_CONCENTRATION_AND_RATE = Hyperparameter("concentration", "a"), Hyperparameter("rate", "b")

register_family(
    name="gamma",
    latex=r"\mathrm{Gamma}",
    aliases=("gam", "ga", r"\mathcal{G}", r"\Gamma"),
    support="positive",
    parameters=(
        FamilyParameter("shape", "positive", "concentration", symbols=("a",), prior_symbols=("a",)),
        FamilyParameter(
            "rate",
            "positive",
            "rate",
            symbols=("b",),
            prior_symbols=("b",),
            conjugate_prior="gamma",
            alternatives=_RATE_OR_SCALE,
        ),
    ),
    pyro_class="Gamma",
    log_density=_compute_gamma_log_density,
    mean=lambda a, b: a / b,
    variance=lambda a, b: a / b**2,
    statistic_means=lambda x, a, b: {log(x): _make_digamma(a) - log(b)},
    conjugate_form=ConjugateForm(_CONCENTRATION_AND_RATE, lambda x: (1 / x, S.One), lambda x, c, d: (c + 1, -d)),
    draw=_draw_gamma,
)

register_family(
    name="inverse gamma",
    latex=r"\mathrm{InvGamma}",
    aliases=("invgamma", "invgam", "ig", r"\mathcal{IG}"),
    support="positive",
    parameters=(
        FamilyParameter("shape", "positive", "concentration", prior_symbols=("a",)),
        FamilyParameter("scale", "positive", "rate", prior_symbols=("b",), conjugate_prior="gamma"),
    ),
    pyro_class="InverseGamma",
    log_density=lambda x, a, b: a * log(b) - loggamma(a) - (a + 1) * log(x) - b / x,
    mean=lambda a, b: b / (a - 1),
    variance=lambda a, b: b**2 / ((a - 1) ** 2 * (a - 2)),
    moment_limit=lambda a, b: a,
    statistic_means=lambda x, a, b: {1 / x: a / b, log(x): log(b) - _make_digamma(a)},
    conjugate_form=ConjugateForm(_CONCENTRATION_AND_RATE, lambda x: (1 / x, x**-2), lambda x, c, d: (-c - 1, d)),
    draw=lambda rng, shape, a, b: 1 / _draw_gamma(rng, shape, a, b),
    point_estimate=lambda a, b: b / a,  # 1 / E[1 / x]
)

register_family(
    name="chi-squared",
    latex=r"\chi^2",
    aliases=("chisquare", "chisq", "chi2"),
    support="positive",
    parameters=(FamilyParameter("degrees of freedom", "positive"),),
    log_density=lambda x, df: _compute_gamma_log_density(x, df / 2, S.Half),
    mean=lambda df: df,
    variance=lambda df: 2 * df,
    statistic_means=lambda x, df: {log(x): _make_digamma(df / 2) + log(2)},
    draw=lambda rng, shape, df: rng.chisquare(df, shape),
)

register_family(
    name="beta",
    latex=r"\mathrm{Beta}",
    aliases=("be", "bet"),
    support="unit",
    parameters=(
        FamilyParameter("alpha", "positive", "concentration1", prior_symbols=("a",)),
        FamilyParameter("beta", "positive", "concentration0", prior_symbols=("b",)),
    ),
    pyro_class="Beta",
    log_density=lambda x, a, b: loggamma(a + b) - loggamma(a) - loggamma(b) + (a - 1) * log(x) + (b - 1) * log(1 - x),
    mean=lambda a, b: a / (a + b),
    variance=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    statistic_means=lambda x, a, b: {
        log(x): _make_digamma(a) - _make_digamma(a + b),
        log(1 - x): _make_digamma(b) - _make_digamma(a + b),
    },
    conjugate_form=ConjugateForm(
        (Hyperparameter("concentration1", "a"), Hyperparameter("concentration0", "b")),
        lambda x: (1 / x, 1 / (1 - x)),
        lambda x, c, d: (c + 1, 1 - d),
    ),
    draw=lambda rng, shape, a, b: np.clip(rng.beta(a, b, shape), _MIN_DRAW, np.nextafter(1, 0)),
)

register_family(
    name="uniform",
    latex=r"\mathcal{U}",
    aliases=("unif", "uni", r"\mathcal{U}"),
    support="real",
    parameters=(FamilyParameter("lower bound", "real"), FamilyParameter("upper bound", "real")),
    log_density=lambda x, a, b: -log(b - a),
    bounds=lambda a, b: (a, b),
    side_conditions=lambda x, a, b: ((a, "<", b),),
    mean=lambda a, b: (a + b) / 2,
    variance=lambda a, b: (b - a) ** 2 / 12,
    draw=lambda rng, shape, a, b: rng.uniform(a, b, shape),
)

_LOCATION_AND_SCALE = FamilyParameter("location", "real"), FamilyParameter("scale", "positive")

register_family(
    name="laplace",
    latex=r"\mathrm{Laplace}",
    aliases=("lap", "doubleexponential"),
    support="real",
    parameters=_LOCATION_AND_SCALE,
    log_density=lambda x, m, b: -log(2 * b) - Abs(x - m, evaluate=False) / b,
    mean=lambda m, b: m,
    variance=lambda m, b: 2 * b**2,
    draw=lambda rng, shape, m, b: rng.laplace(m, b, shape),
)

register_family(
    name="cauchy",
    latex=r"\mathrm{Cauchy}",
    support="real",
    parameters=_LOCATION_AND_SCALE,
    log_density=lambda x, m, s: -log(pi * s) - log(1 + ((x - m) / s) ** 2),
    moment_limit=lambda m, s: S.One,
    draw=lambda rng, shape, m, s: m + s * rng.standard_cauchy(shape),
)

register_family(
    name="student t",
    latex=r"\mathrm{St}",
    aliases=("student", "studentst", "st", r"\mathcal{T}"),
    support="real",
    parameters=(
        FamilyParameter("location", "real"),
        FamilyParameter("squared scale", "positive", alternatives=frozendict({"scale": 2, "precision": -1})),
        FamilyParameter("degrees of freedom", "positive"),
    ),
    log_density=lambda x, m, v, df: (
        loggamma((df + 1) / 2)
        - loggamma(df / 2)
        - log(pi * df * v) / 2
        - (df + 1) * log(1 + (x - m) ** 2 / (df * v)) / 2
    ),
    mean=lambda m, v, df: m,
    variance=lambda m, v, df: v * df / (df - 2),
    moment_limit=lambda m, v, df: df,
    draw=lambda rng, shape, m, v, df: m + np.sqrt(v) * rng.standard_t(df, shape),
)

register_family(
    name="pareto",
    latex=r"\mathrm{Pareto}",
    support="positive",
    parameters=(FamilyParameter("minimum", "positive"), FamilyParameter("shape", "positive", conjugate_prior="gamma")),
    log_density=lambda x, m, a: log(a) + a * log(m) - (a + 1) * log(x),
    bounds=lambda m, a: (m, oo),
    mean=lambda m, a: a * m / (a - 1),
    variance=lambda m, a: a * m**2 / ((a - 1) ** 2 * (a - 2)),
    moment_limit=lambda m, a: a,
    statistic_means=lambda x, m, a: {log(x): log(m) + 1 / a},
    draw=lambda rng, shape, m, a: m * (1 + rng.pareto(a, shape)),
)

register_family(
    name="weibull",
    latex=r"\mathrm{Weibull}",
    support="positive",
    parameters=(FamilyParameter("scale", "positive"), FamilyParameter("shape", "positive")),
    log_density=lambda x, s, k: log(k) - k * log(s) + (k - 1) * log(x) - (x / s) ** k,
    mean=lambda s, k: s * gamma(1 + 1 / k),
    variance=lambda s, k: s**2 * (gamma(1 + 2 / k) - gamma(1 + 1 / k) ** 2),
    draw=lambda rng, shape, s, k: s * rng.weibull(k, shape),
)

register_family(
    name="rayleigh",
    latex=r"\mathrm{Rayleigh}",
    support="positive",
    parameters=(FamilyParameter("scale", "positive"),),
    log_density=lambda x, s: log(x) - 2 * log(s) - x**2 / (2 * s**2),
    mean=lambda s: s * sqrt(pi / 2),
    variance=lambda s: (2 - pi / 2) * s**2,
    draw=lambda rng, shape, s: rng.rayleigh(s, shape),
)


# Discrete scalars

_PROBABILITY = FamilyParameter("probability", "unit", "probs", symbols=(r"\rho", r"\phi"), conjugate_prior="beta")

register_family(
    name="bernoulli",
    latex=r"\mathrm{Bernoulli}",
    aliases=("bern", "ber"),
    support="binary",
    parameters=(_PROBABILITY,),
    pyro_class="Bernoulli",
    log_density=lambda x, p: x * log(p) + (1 - x) * log(1 - p),
    mean=lambda p: p,
    variance=lambda p: p * (1 - p),
    draw=lambda rng, shape, p: rng.binomial(1, p, shape),
)

register_family(
    name="binomial",
    latex=r"\mathrm{Binomial}",
    aliases=("bin", "binom"),
    support="count",
    parameters=(FamilyParameter("trials", "count", "total_count", symbols=("c",)), _PROBABILITY),
    pyro_class="Binomial",
    log_density=lambda x, n, p: (
        loggamma(n + 1) - loggamma(x + 1) - loggamma(n - x + 1) + x * log(p) + (n - x) * log(1 - p)
    ),
    bounds=lambda n, p: (S.Zero, n),
    side_conditions=lambda x, n, p: ((x, "≤", n),),
    mean=lambda n, p: n * p,
    variance=lambda n, p: n * p * (1 - p),
    draw=lambda rng, shape, n, p: rng.binomial(n, p, shape),
)

register_family(
    name="poisson",
    latex=r"\mathrm{Poisson}",
    aliases=("pois", "poiss", "poi", "po"),
    support="count",
    parameters=(FamilyParameter("rate", "positive", "rate", symbols=(r"\lambda",), conjugate_prior="gamma"),),
    pyro_class="Poisson",
    log_density=lambda x, rate: x * log(rate) - rate - loggamma(x + 1),
    mean=lambda rate: rate,
    variance=lambda rate: rate,
    draw=lambda rng, shape, rate: rng.poisson(rate, shape),
)

register_family(
    name="geometric",  # the number of failures before the first success
    latex=r"\mathrm{Geometric}",
    aliases=("geom", "geo"),
    support="count",
    parameters=(_PROBABILITY,),
    pyro_class="Geometric",
    log_density=lambda x, p: x * log(1 - p) + log(p),
    mean=lambda p: (1 - p) / p,
    variance=lambda p: (1 - p) / p**2,
    draw=lambda rng, shape, p: rng.geometric(p, shape) - 1,
)

register_family(
    name="negative binomial",  # the number of failures before success number r
    latex=r"\mathrm{NegBin}",
    aliases=("negbin", "negbinom", "negbinomial", "nbinom", "nb"),
    support="count",
    parameters=(FamilyParameter("successes", "positive"), _PROBABILITY),
    log_density=lambda x, r, p: loggamma(x + r) - loggamma(r) - loggamma(x + 1) + r * log(p) + x * log(1 - p),
    mean=lambda r, p: r * (1 - p) / p,
    variance=lambda r, p: r * (1 - p) / p**2,
    draw=lambda rng, shape, r, p: rng.negative_binomial(r, p, shape),
)


# Products over categories. A vector may be a `RowStack` of indexed scalars, whose formulas then use those scalars.


def _sum_entries(vector: Term) -> Term:
    """Return the sum of `vector`'s entries, over an index that differs from the one that `split_vectors` picks."""
    (k, lo, hi), entry = split_vectors(vector)
    other = make_fresh_index(k, {k, *entry.free_symbols})
    return Sum(substitute_symbols(entry, {k: other}), other, lo, hi)


def _compute_one_hot_covariance(p: Term) -> Term:
    return DiagonalMatrix(p) - p * make_transpose(p)


def _compute_categorical_moment(p: Term, order: int) -> Term:
    categories, entry = split_vectors(p)
    return Sum(categories.index**order * entry, *categories)


_PROBABILITIES = FamilyParameter(
    "probabilities", "simplex", "probs", rank=1, symbols=("B", r"\phi", r"\psi"), conjugate_prior="dirichlet"
)

register_family(
    name="categorical",
    latex=r"\mathrm{Cat}",
    aliases=("cat", "multinoulli", "discrete", "multinomial", "mult", "multi"),
    support="choice",
    parameters=(_PROBABILITIES,),
    pyro_class="Categorical",
    log_density=lambda x, p: log(get_vector_entry(p, x)),
    bounds=lambda p: split_vectors(p)[0][1:],
    mean=lambda p: _compute_categorical_moment(p, 1),
    variance=lambda p: _compute_categorical_moment(p, 2) - _compute_categorical_moment(p, 1) ** 2,
    draw=lambda rng, shape, p: 1 + rng.multinomial(1, p, shape).argmax(-1),
)


def _compute_multinomial_log_density(x: Term, n: Term, p: Term) -> Term:
    categories, count, probability = split_vectors(x, p)
    return loggamma(n + 1) + Sum(count * log(probability) - loggamma(count + 1), *categories)


register_family(
    name="multinomial",
    latex=r"\mathrm{Mult}",
    aliases=("mult", "multi", "multinom"),
    support="count",
    rank=1,
    parameters=(FamilyParameter("trials", "count"), _PROBABILITIES),
    pyro_class="Multinomial",
    log_density=_compute_multinomial_log_density,
    mean=lambda n, p: n * p,
    variance=lambda n, p: n * _compute_one_hot_covariance(p),
    draw=lambda rng, shape, n, p: rng.multinomial(n, p, shape[:-1]),
)


def build_dirichlet_density(x: Term, concentration: Term, categories: IndexRange) -> Term:
    """Return the Dirichlet density, where `x` and `concentration` are the entries at the index of `categories`."""
    return gamma(Sum(concentration, *categories)) * Prod(x ** (concentration - 1) / gamma(concentration), *categories)


def _compute_dirichlet_log_density(x: Term, concentration: Term) -> Term:
    categories, *entries = split_vectors(x, concentration)
    return log(build_dirichlet_density(*entries, categories))  # type: ignore[call-arg]


def _compute_dirichlet_mean(concentration: Term) -> Term:
    return map_entries(lambda a: a / _sum_entries(concentration), concentration)


def _draw_dirichlet(rng: np.random.Generator, shape: tuple[int, ...], a: Any) -> Any:
    # Gamma(a) is Gamma(a + 1) U^(1/a), whose logarithm cannot underflow.
    logs = np.log(rng.standard_gamma(a + 1, shape)) - rng.standard_exponential(shape) / a
    mass = np.maximum(np.exp(logs - logs.max(-1, keepdims=True)), _MIN_DRAW)
    return mass / mass.sum(-1, keepdims=True)


register_family(
    name="dirichlet",
    latex=r"\mathrm{Dir}",
    aliases=("dir", r"\mathcal{D}"),
    support="simplex",
    rank=1,
    parameters=(FamilyParameter("concentration", "positive", "concentration", rank=1, prior_symbols=(r"\alpha", "c")),),
    pyro_class="Dirichlet",
    log_density=_compute_dirichlet_log_density,
    mean=_compute_dirichlet_mean,
    variance=lambda a: _compute_one_hot_covariance(_compute_dirichlet_mean(a)) / (_sum_entries(a) + 1),
    statistic_means=lambda x, a: {
        map_entries(log, x): map_entries(lambda entry: _make_digamma(entry) - _make_digamma(_sum_entries(a)), a)
    },
    conjugate_form=ConjugateForm(
        (Hyperparameter("concentration", r"\alpha"),), lambda x: (1 / x,), lambda x, c: (c + 1,)
    ),
    draw=_draw_dirichlet,
)


# Vectors and matrices


def _compute_multivariate_normal_log_density(x: Term, mean: Term, covariance: Term) -> Term:
    dimension = get_shape(covariance)[0]
    distance = make_inner_product(x - mean, covariance**-1 * (x - mean))
    return -dimension * log(2 * pi) / 2 - log(Det(covariance)) / 2 - distance / 2


def _draw_multivariate_normal(rng: np.random.Generator, shape: tuple[int, ...], mean: Any, covariance: Any) -> Any:
    """Return columns of shape `(*shape, 1)`, as `mean` is. A scalar `covariance` is a multiple of the identity."""
    noise = rng.standard_normal((*shape, 1))
    return mean + (np.linalg.cholesky(covariance) @ noise if np.ndim(covariance) else np.sqrt(covariance) * noise)


register_family(
    name="multivariate normal",
    latex=r"\mathcal{N}",
    aliases=("normal", "gaussian", "gauss", "norm", "mvn", "mvnormal", r"\mathcal{N}"),
    support="real",
    rank=1,
    parameters=(
        FamilyParameter(
            "mean",
            "real",
            "loc",
            rank=1,
            symbols=(r"\mu",),
            prior_symbols=("m",),
            conjugate_prior="multivariate normal",
        ),
        FamilyParameter(
            "covariance",
            "definite",
            "covariance_matrix",
            rank=2,
            symbols=(r"\Sigma",),
            prior_symbols=(r"\kappa",),
            conjugate_prior="inverse wishart",
            alternatives=frozendict({"precision": -1}),
        ),
    ),
    pyro_class="MultivariateNormal",
    log_density=_compute_multivariate_normal_log_density,
    mean=lambda mean, covariance: mean,
    variance=lambda mean, covariance: covariance,
    draw=_draw_multivariate_normal,
)


def _compute_wishart_log_density(x: Term, scale: Term, df: Term) -> Term:
    d, i = get_shape(x)[0], make_index("i'")
    log_gamma = d * (d - 1) * log(pi) / 4 + Sum(loggamma((df + 1 - i) / 2), i, 1, d)
    log_normalizer = df * d * log(2) / 2 + df * log(Det(scale, d)) / 2 + log_gamma
    return (df - d - 1) * log(Det(x)) / 2 - make_trace(scale**-1 * x, d) / 2 - log_normalizer


def _compute_wishart_mean_log_det(x: Term, scale: Term, df: Term) -> Term:
    d, i = get_shape(x)[0], make_index("i'")
    return Sum(_make_digamma((df + 1 - i) / 2), i, 1, d) + d * log(2) + log(Det(scale))


def _to_wishart_hyperparameters(x: Term, c: Term, d: Term) -> tuple[Term, Term]:
    """Return the scale and the degrees of freedom for which the gradient of the log-density is `c` x⁻¹ + `d`."""
    matrix = d if get_shape(d) else d * Identity(x.shape[0])
    return Add(*(-2 * summand for summand in Add.make_args(matrix))) ** -1, 2 * c + x.shape[0] + 1


def _draw_wishart(rng: np.random.Generator, shape: tuple[int, ...], scale: Any, df: Any) -> Any:
    """Draw by the Bartlett decomposition."""
    dimension = shape[-1]
    degrees = np.asarray(df)[..., None] - np.arange(dimension)
    diagonal = np.sqrt(np.maximum(rng.chisquare(degrees, shape[:-1]), 1e-10))  # less would be singular in float64
    triangle = np.tril(rng.standard_normal(shape), -1) + diagonal[..., None] * np.eye(dimension)
    factor = np.linalg.cholesky(scale) @ triangle
    return factor @ factor.mT


_SCALE_AND_DEGREES = (
    FamilyParameter("scale", "definite", "covariance_matrix", rank=2, prior_symbols=("W",)),
    FamilyParameter("degrees of freedom", "count", "df", prior_symbols=(r"\nu",)),
)

register_family(
    name="wishart",
    latex=r"\mathcal{W}",
    aliases=("wish", "wi", r"\mathcal{W}"),
    support="definite",
    rank=2,
    parameters=_SCALE_AND_DEGREES,
    pyro_class="Wishart",
    log_density=_compute_wishart_log_density,
    side_conditions=lambda x, scale, df: ((x.shape[0] - 1, "<", df),),
    mean=lambda scale, df: df * scale,
    statistic_means=lambda x, scale, df: {log(Det(x)): _compute_wishart_mean_log_det(x, scale, df)},
    conjugate_form=ConjugateForm(
        (Hyperparameter("scale", "W", "definite"), Hyperparameter("df", r"\nu")),
        lambda x: (x**-1, S.One),
        _to_wishart_hyperparameters,
    ),
    draw=_draw_wishart,
)

register_family(
    name="inverse wishart",
    latex=r"\mathcal{IW}",
    aliases=("invwishart", "invwish", "iw", r"\mathcal{IW}"),
    support="definite",
    rank=2,
    parameters=_SCALE_AND_DEGREES,
    log_density=lambda x, scale, df: (
        _compute_wishart_log_density(x**-1, scale**-1, df) - (get_shape(x)[0] + 1) * log(Det(x))
    ),
    side_conditions=lambda x, scale, df: ((x.shape[0] - 1, "<", df),),
    mean=lambda scale, df: scale / (df - get_shape(scale)[0] - 1),
    moment_limit=lambda scale, df: (df - get_shape(scale)[0] + 1) / 2,
    statistic_means=lambda x, scale, df: {
        x**-1: df * scale**-1,
        log(Det(x)): -_compute_wishart_mean_log_det(x, scale**-1, df),
    },
    draw=lambda rng, shape, scale, df: np.linalg.inv(_draw_wishart(rng, shape, np.linalg.inv(scale), df)),
)
