"""High-precision integration of Python callables: closed forms for exponential-family kernels, and quadrature."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from itertools import combinations_with_replacement, pairwise, product
from random import Random
from typing import NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpfr

from latentia.algebra.multiprecision import (
    TOLERANCE,
    NumericalMethodError,
    Value,
    add_values,
    compute_cholesky,
    compute_determinant_and_inverse,
    is_close,
    is_matrix,
    list_entries,
    multiply_values,
)

type Integrand = Callable[[Value], Value]

MAX_LEVEL = 7  # of double-exponential quadrature; each level doubles the number of points
MAX_SERIES_TERMS = 3000
CHECK_POINT_COUNT = 2  # points beyond those that determine a linear model, at which it must also hold


class QuadratureNode(NamedTuple):
    point: Value
    weight: Value


@lru_cache(maxsize=16)
def _compute_abscissas(level: int) -> list[QuadratureNode]:
    """Return exp(sinh t) and its derivative at each t that `level` adds to the double-exponential rule."""
    steps = (mpfr(n) / 2**level for n in range(-6 * 2**level, 6 * 2**level + 1) if n % 2 or not level)
    return [QuadratureNode(u := gmpy2.exp(gmpy2.sinh(t)), u * gmpy2.cosh(t)) for t in steps]


def _map_to_interval(u: Value, lo: Value, hi: Value) -> QuadratureNode | None:
    """Map `u` in (0, ∞) into (`lo`, `hi`), with the Jacobian as weight. Return None past the truncation points."""
    has_lo, has_hi = gmpy2.is_finite(mpfr(lo)), gmpy2.is_finite(mpfr(hi))
    if has_lo and has_hi:
        scale = (hi - lo) / (1 + u * u)
        return QuadratureNode(lo + scale * u * u, 2 * u * scale / (1 + u * u)) if u < 1e45 else None
    if has_lo or has_hi:
        return QuadratureNode(lo + u if has_lo else hi - u, 1) if u < 1e20 else None
    return QuadratureNode(u - 1 / u, 1 + 1 / u**2) if 1e-20 < u < 1e20 else None


def integrate_numerically(integrand: Integrand, lo: Value, hi: Value) -> Value:
    """Integrate from `lo` to `hi` by double-exponential quadrature, refined until two levels agree."""
    total, previous = 0, None
    for level in range(MAX_LEVEL + 1):
        nodes = ((_map_to_interval(u, lo, hi), weight) for u, weight in _compute_abscissas(level))
        values = [integrand(node.point) * (node.weight * weight) for node, weight in nodes if node]
        total = reduce(add_values, (v for v in values if all(x == x for x in list_entries(v))), total)
        estimate = total / mpfr(2**level)
        if previous is not None and level > 2:
            magnitude = max(map(abs, list_entries(estimate)))
            change = max(map(abs, list_entries(estimate - previous)))
            if gmpy2.is_finite(magnitude) and change <= TOLERANCE * (magnitude + 1e-9):
                return estimate
        previous = estimate
    raise NumericalMethodError(f"an integral did not converge after {MAX_LEVEL} refinements")


def sum_series(summand: Callable[[int], Value], start: int, is_smooth: bool) -> Value:
    """Sum `summand(n)` from `n = start` until many consecutive terms are negligible.

    A summand that is not smooth, such as one with an indicator, may be zero for long and then not.
    """
    total, negligible_count = 0, 0
    for n in range(start, start + MAX_SERIES_TERMS):
        total = add_values(total, value := summand(n))
        is_negligible = max(map(abs, list_entries(value))) <= max(map(abs, list_entries(total))) * 1e-36
        negligible_count = negligible_count + 1 if is_negligible else 0
        if negligible_count > (20 if is_smooth else 400):
            return total
    raise NumericalMethodError(f"a series did not converge after {MAX_SERIES_TERMS} terms")


@lru_cache(maxsize=4)
def _compute_hermite_rule(point_count: int) -> list[QuadratureNode]:
    """Return the Gauss-Hermite rule for a standard normal, which is exact up to degree 2 `point_count` − 1."""
    root = gmpy2.sqrt(6)
    if point_count == 3:
        return [QuadratureNode(0, 2 / mpfr(3)), *(QuadratureNode(s * gmpy2.sqrt(3), 1 / mpfr(6)) for s in (1, -1))]
    squares = [(1, 0.5)] if point_count == 2 else [(3 + s * root, (3 - s * root) / 12) for s in (1, -1)]
    return [QuadratureNode(s * gmpy2.sqrt(square), weight) for square, weight in squares for s in (1, -1)]


def compute_gaussian_mean(function: Integrand, mean: Value, covariance: Value, is_smooth: bool = True) -> Value:
    """Return E `function(x)` for x ~ N(`mean`, `covariance`). For a vector x, `function` must be a polynomial."""
    factor = compute_cholesky(covariance if is_matrix(covariance) else np.array([[covariance]], dtype=object))

    def evaluate_standardized(*point: Value) -> Value:
        offset = factor.dot(np.array(point, dtype=object)[:, None])
        return function(mean + (offset if is_matrix(covariance) else offset.item()))

    def apply_rule(point_count: int) -> Value:
        grid = (zip(*nodes, strict=True) for nodes in product(_compute_hermite_rule(point_count), repeat=len(factor)))
        return reduce(add_values, (evaluate_standardized(*point) * math.prod(weights) for point, weights in grid))

    for coarse, fine in pairwise(map(apply_rule, (2, 3, 4) if is_smooth else ())):
        if all(map(is_close, list_entries(coarse), list_entries(fine), strict=False)):
            return fine
    if len(factor) > 1:
        raise NumericalMethodError("an expectation over a Gaussian vector is computed for polynomials only")
    normalizer = gmpy2.sqrt(2 * gmpy2.const_pi())
    return integrate_numerically(
        lambda u: evaluate_standardized(u) * (gmpy2.exp(-u * u / 2) / normalizer) if abs(u) < 40 else 0,
        -math.inf,
        math.inf,
    )


class _Elimination(NamedTuple):
    """Row operations on a design matrix with `points` rows and `features` columns."""

    solver: Value  # (features, points): targets to coefficients
    residuals: Value  # (points − rank, points): zero on the targets that are in the span of the features


@lru_cache(maxsize=256)
def _eliminate_features(design: tuple[tuple[Value, ...], ...]) -> _Elimination:
    point_count, feature_count = len(design), len(design[0])
    rows = np.hstack([np.array(design, dtype=object) * mpfr(1), np.identity(point_count, dtype=int).astype(object)])
    free_rows, pivot_rows = list(range(point_count)), {}
    for column in range(feature_count):
        pivot = max(free_rows, key=lambda row: abs(rows[row, column]))
        if abs(rows[pivot, column]) > TOLERANCE**2.5:  # else the feature depends linearly on earlier ones
            pivot_row = rows[pivot] / rows[pivot, column]
            rows -= np.outer(rows[:, column], pivot_row)
            rows[pivot], pivot_rows[column] = pivot_row, pivot
            free_rows.remove(pivot)
    solver = np.zeros((feature_count, point_count), dtype=object)
    solver[list(pivot_rows)] = rows[list(pivot_rows.values()), feature_count:]
    return _Elimination(solver, rows[free_rows, feature_count:])


def fit_linear_model(design: Sequence[Sequence[Value]], targets: Sequence[Sequence[Value]]) -> Value | None:
    """Solve `design` (points, features) @ coefficients = `targets` (points, outputs), or return None if none fits."""
    solver, residuals = _eliminate_features(tuple(map(tuple, design)))
    matrix = np.array(targets, dtype=object)
    if not all(gmpy2.is_finite(mpfr(x)) for x in matrix.flat):
        return None
    if (abs(residuals.dot(matrix)) > TOLERANCE * abs(residuals).dot(abs(matrix)) + TOLERANCE**2).any():
        return None
    return solver.dot(matrix)


@lru_cache(maxsize=64)
def list_probe_points(lo: Value, hi: Value, count: int, dimension: int | None = None) -> list[Value]:
    """Return `count` fixed points in (`lo`, `hi`) that span several orders of magnitude: columns, given `dimension`."""
    random = Random(0)

    def draw_number(step: int) -> Value:
        node = _map_to_interval(gmpy2.exp(6 * (step + random.random()) / count - 3), lo, hi)
        assert node is not None
        return node.point

    if dimension is None:
        return [*map(draw_number, range(count))]
    columns = ([[draw_number(random.randrange(count))] for _ in range(dimension)] for _ in range(count))
    return [np.array(column, dtype=object) for column in columns]


def _list_quadratic_features(x: Value) -> list[Value]:
    return [a * b for a, b in combinations_with_replacement([1, *list_entries(x)], 2)]


def _fit_logarithm(design: Sequence[Sequence[Value]], values: Sequence[Value]) -> Value | None:
    """Return the coefficients (features,) that express the logarithm of the scalar `values` in `design`, if any do."""
    if any(is_matrix(value) or not value > 0 for value in values):
        return None
    coefficients = fit_linear_model(design, [[gmpy2.log(value)] for value in values])
    return None if coefficients is None else coefficients[:, 0]


def integrate_gaussian_kernel(factors: Sequence[Integrand], dimension: int | None) -> Value | None:
    """Integrate the product of the smooth `factors` over all real numbers, or all columns of `dimension` entries.

    The factors whose logarithm is quadratic form a Gaussian kernel, under which the others are averaged.
    Return None if they form no integrable kernel.
    """
    size = dimension or 1
    points = list_probe_points(-math.inf, math.inf, math.comb(size + 2, 2) + CHECK_POINT_COUNT, dimension)
    design = [*map(_list_quadratic_features, points)]
    fits = [_fit_logarithm(design, [*map(factor, points)]) for factor in factors]
    form = np.zeros((size + 1, size + 1), dtype=object)  # the logarithm of the kernel is [1, x]ᵀ form [1, x]
    form[np.triu_indices(size + 1)] = sum(fit for fit in fits if fit is not None)
    precision, linear = -(form + form.T)[1:, 1:], form[:1, 1:].T
    if np.linalg.eigvalsh(precision.astype(float)).min() < 1e-12:
        return None
    determinant, covariance = compute_determinant_and_inverse(precision)
    assert covariance is not None
    mean = covariance.dot(linear)
    mass = gmpy2.exp(form[0, 0] + linear.T.dot(mean).item() / 2)
    mass *= gmpy2.sqrt((2 * gmpy2.const_pi()) ** size / determinant)
    other_factors = [factor for factor, fit in zip(factors, fits, strict=True) if fit is None]
    if not other_factors:
        return mass
    moments = (mean, covariance) if dimension else (mean.item(), covariance.item())
    return compute_gaussian_mean(lambda x: reduce(multiply_values, (f(x) for f in other_factors)), *moments) * mass


def integrate_gamma_kernel(integrand: Integrand) -> Value | None:
    """Integrate over (0, ∞) if the smooth `integrand` is c xᵃ⁻¹ exp(−b x) or c x⁻ᵃ⁻¹ exp(−b / x); else return None."""
    points = list_probe_points(0, math.inf, 4 + CHECK_POINT_COUNT)
    fit = _fit_logarithm([[1, gmpy2.log(x), x, 1 / x] for x in points], [*map(integrand, points)])
    if fit is None:
        return None
    constant, power, linear, reciprocal = fit
    for shape, rate, unused in ((power + 1, -linear, reciprocal), (-power - 1, -reciprocal, linear)):
        if min(shape, rate) > TOLERANCE and abs(unused) < TOLERANCE:
            return gmpy2.exp(constant + gmpy2.lngamma(shape) - shape * gmpy2.log(rate))
    return None


def integrate_beta_kernel(integrand: Integrand) -> Value | None:
    """Integrate over (0, 1) if the smooth `integrand` is c xᵃ⁻¹ (1 − x)ᵇ⁻¹; else return None."""
    points = list_probe_points(0, 1, 3 + CHECK_POINT_COUNT)
    fit = _fit_logarithm([[1, gmpy2.log(x), gmpy2.log(1 - x)] for x in points], [*map(integrand, points)])
    if fit is None or min(a := fit[1] + 1, b := fit[2] + 1) < TOLERANCE:
        return None
    return gmpy2.exp(fit[0] + gmpy2.lngamma(a) + gmpy2.lngamma(b) - gmpy2.lngamma(a + b))
