"""Problems constructed without the compiler. Each factor has a SciPy log-density, independent of its expansion."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from latentia.inference.problem import Expansion, Factor, MarkovChain, Problem


def compute_log(p):
    with np.errstate(divide="ignore"):
        return np.log(p)


@dataclass(frozen=True)
class ReferenceFactor:
    factor: Factor
    density: object  # (state, column, code, features) -> the log-density
    conditional: object = None  # the same arguments -> the conditional mean and covariance of partly missing features


def make_table_factor(name, probabilities, codes=None):
    """`probabilities` is (K, C, V)."""
    expansion = Expansion(compute_log(probabilities), np.zeros((*probabilities.shape, 0)), None)
    factor = Factor(name, probabilities.shape, 0, None, codes, lambda params, centre: expansion)
    return ReferenceFactor(factor, lambda k, c, v, x: compute_log(probabilities[k, c, v]))


def make_mixing_factor(weights):
    return make_table_factor("z", np.asarray(weights, float)[:, None, None])


def make_linear_factor(name, value, gradient, features, codes=None):
    """`value` is (K, C, V) and `gradient` is (K, C, V, F)."""
    factor = Factor(name, value.shape, 1, features, codes, lambda params, centre: Expansion(value, gradient, None))
    return ReferenceFactor(
        factor, lambda k, c, v, x: value[k, c, v] + special.xlogy(x, np.exp(gradient[k, c, v])).sum()
    )


def make_normal_factor(name, mean, covariance, features, codes=None):
    """`mean` is (K, C, V, F) and `covariance` is (K, C, V, F, F)."""
    precision = np.linalg.inv(covariance)
    log_normalizer = -0.5 * np.linalg.slogdet(2 * np.pi * covariance)[1]

    def expand_density(params, centre):
        gradient = (precision @ (mean - centre)[..., None])[..., 0]
        return Expansion(log_normalizer - 0.5 * (gradient * (mean - centre)).sum(-1), gradient, -precision)

    def compute_density(k, c, v, x):
        observed = ~np.isnan(x)
        return stats.multivariate_normal.logpdf(
            (x - mean[k, c, v])[observed], cov=covariance[k, c, v][observed][:, observed]
        )

    def compute_conditional(k, c, v, x):
        observed, S = ~np.isnan(x), covariance[k, c, v]
        gain = S[:, observed] @ np.linalg.inv(S[observed][:, observed])
        return mean[k, c, v] + gain @ (x - mean[k, c, v])[observed], S - gain @ S[observed]

    return ReferenceFactor(
        Factor(name, mean.shape[:3], 2, features, codes, expand_density), compute_density, compute_conditional
    )


def make_scalar_normal(means, variances, x):
    means, variances = np.broadcast_arrays(np.asarray(means, float), np.asarray(variances, float))
    return make_normal_factor(
        "x", means.reshape(-1, 1, 1, 1), variances.reshape(-1, 1, 1, 1, 1), np.reshape(x, (-1, 1, 1)) * 1.0
    )


def make_regression_factor(name, slopes, intercepts, sigma, features):
    """A regression of the first feature on the others, whose Hessian has rank 1."""
    w = np.column_stack([np.ones(len(slopes)), -slopes])[:, None, None] / sigma

    def expand_density(params, centre):
        z = (w * centre).sum(-1) - intercepts[:, None, None] / sigma
        value = -0.5 * z**2 - np.log(sigma * np.sqrt(2 * np.pi))
        return Expansion(value, -z[..., None] * w, -w[..., :, None] * w[..., None, :])

    factor = Factor(name, (len(slopes), 1, 1), 2, features, None, expand_density)
    return ReferenceFactor(factor, lambda k, c, v, x: stats.norm.logpdf(x[0], slopes[k] @ x[1:] + intercepts[k], sigma))


def build_problem(rows, latents, references, chain=None, **overrides):
    """`chain` is (lengths, start probabilities, transition probabilities)."""
    if chain is not None:
        lengths, start, A = (np.asarray(part) for part in chain)
        chain = MarkovChain(lengths, lambda params: compute_log(start), lambda params: compute_log(A))
    latents = {f"z{i}": size for i, size in enumerate(latents)}
    factors = tuple(reference.factor for reference in references)
    base_problem = Problem("chain" if chain else "points", rows, latents, factors, chain, None, {}, None, None, None)
    return replace(base_problem, **overrides)


FACTOR_TYPES = (
    "categorical",
    "masked",
    "linear",
    "bernoulli",
    "diagonal",
    "full",
    "regression",
    "coded linear",
    "coded normal",
)


def make_random_factor(factor_type, rng, N, K, missing):
    C, F = rng.integers(1, 4), {"diagonal": 1, "bernoulli": 2}.get(factor_type, rng.integers(2, 8))
    V = 3 if factor_type.startswith(("coded", "categorical")) else 1
    codes = rng.integers(-missing, V, (N, C)) if V > 1 or factor_type == "masked" else None
    x = rng.normal(size=(N, C, F))
    if factor_type in ("categorical", "masked"):
        return make_table_factor(factor_type, rng.uniform(0.05, 1, (K, C, V)) * (rng.random((K, C, V)) > 0.1), codes)
    if factor_type == "bernoulli":
        x = np.eye(2)[rng.integers(2, size=(N, C))]
    x[rng.random((N, C)) < 0.2 * missing] = np.nan
    if factor_type == "regression":
        return make_regression_factor(factor_type, rng.normal(size=(K, F - 1)), rng.normal(size=K), 0.7, x[:, :1])
    if factor_type == "bernoulli":
        p = np.clip(rng.uniform(-0.1, 1.1, (K, C, 1)), 0, 1)
        return make_linear_factor(factor_type, np.zeros((K, C, 1)), compute_log(np.stack([p, 1 - p], -1)), x)
    if factor_type.endswith("linear"):
        return make_linear_factor(factor_type, rng.normal(size=(K, C, V)), rng.normal(size=(K, C, V, F)), x, codes)
    x[rng.random(x.shape) < 0.3 * missing] = np.nan
    root = rng.normal(size=(K, C, V, F, F + 3))
    return make_normal_factor(factor_type, rng.normal(size=(K, C, V, F)), root @ root.mT / F, x, codes)
