"""Reference points for quadratic factors.

Far from a component's mode, its log-density and its raw moments suffer catastrophic cancellation.
"""

import math

import numpy as np

from latentia.runtime.array_types import Array
from latentia.runtime.jit import inlined, kernel
from latentia.runtime.simd import get_item

MAX_CANCELLATION = 1e4  # the largest ratio of a term to its sum: 4 of 16 digits are lost


def estimate_median(features: Array) -> Array:
    """Return an initial centre (C, 1, F) for all components: the median of at most 64 rows of `features` (N, C, F)."""
    subsample = np.sort(features[:: len(features) // 64 + 1], axis=0)  # NaN sorts last
    median = np.take_along_axis(subsample, (subsample == subsample).sum(0, keepdims=True) // 2, 0)[0]
    return np.where(np.isfinite(median), median, 0.0)[:, None]


@inlined
def _factorize_cholesky(U: Array, size: int, diagonal: Array) -> None:
    """Overwrite the positive semi-definite `U` with its upper Cholesky factor. A linearly dependent row becomes 0."""
    for i in range(size):
        diagonal[i] = U[i, i]
    for i in range(size):
        scale = 0.0 if U[i, i] <= 2e-15 * diagonal[i] else 1 / math.sqrt(U[i, i])
        for j in range(size):
            U[i, j] = U[i, j] * scale if j >= i else 0.0
        for l in range(i + 1, size if scale else 0):
            for j in range(l, size):
                U[l, max(j, 0)] -= get_item(U, (i, l)) * get_item(U, (i, j))


@inlined
def _solve_cholesky(U: Array, size: int, b: Array) -> None:
    """Overwrite `b` with a solution s of UᵀU s = b."""
    for i in range(size):
        b[i] = b[i] / U[i, i] if U[i, i] else 0.0
        for j in range(i + 1, size):
            b[j] -= U[i, j] * b[i]
    for i in range(size - 1, -1, -1):
        for j in range(i + 1, size):
            b[i] -= U[i, j] * b[j]
        b[i] = b[i] / U[i, i] if U[i, i] else 0.0


@kernel
def find_modes(mode: Array, root: Array, centre: Array, gradient: Array, hessian: Array) -> float:
    """Set each cell's `mode` by a Newton step s from `centre`, and its `root` to U with UᵀU = −½ `hessian`.

    `mode`, `centre` and `gradient` are (K, C, V, F); `root` and `hessian` are (K, C, V, F, F). Return the largest
    Σ |sᵢ Hᵢⱼ sⱼ|: the magnitude of the terms that cancel near a mode in the expansion about `centre`.
    """
    K, C, V, F = mode.shape
    max_magnitude = 0.0
    for cell in range(K * C * V):
        k, c, v = cell // (C * V), cell // V % C, cell % V
        s, U, H, origin = mode[k, c, v], root[k, c, v], hessian[k, c, v], centre[k, c, v]
        for i in range(F):
            for j in range(F):
                U[i, j] = -0.5 * H[i, j]
        _factorize_cholesky(U, F, s)
        for i in range(F):
            s[i] = 0.5 * gradient[k, c, v, i]
        _solve_cholesky(U, F, s)
        magnitude = 0.0
        for i in range(F):
            s[i] = origin[i] + s[i] if abs(s[i]) < math.inf else origin[i]
            for j in range(i + 1):
                magnitude += abs((s[i] - origin[i]) * H[i, j] * (s[j] - origin[j]))
        if magnitude > max_magnitude:
            max_magnitude = magnitude
    return max_magnitude


@kernel
def convert_to_central_moments(weight: Array, first: Array, second: Array, centre: Array, hessian: Array) -> bool:
    """Convert the sums about `centre` in place: `first` (K, C, V, F) to means, `second` (K, C, V, F, F) to scatter.

    Return whether the cancellation in every scatter matrix is within `MAX_CANCELLATION`.
    """
    K, C, V, F = first.shape
    is_accurate = True
    for cell in range(K * C * V):
        k, c, v = cell // (C * V), cell // V % C, cell % V
        w, offset, scatter = weight[k, c, v], first[k, c, v], second[k, c, v]
        for i in range(F):
            offset[i] = offset[i] / w if w > 0 else 0.0
            for j in range(i + 1):
                scatter[i, j] = scatter[j, i] = scatter[i, j] - w * offset[i] * offset[j]
            if scatter[i, i] < 0:
                scatter[i, i] = 0.0
            # A constant feature has zero scatter, which is accurate if the centre is within rounding of the mean.
            is_centred = (
                abs(offset[i]) <= 4e-16 * abs(centre[k, c, v, i])
                or 0 < -offset[i] * offset[i] * hessian[k, c, v, i, i] < 1e-16
            )
            if w * offset[i] * offset[i] > MAX_CANCELLATION * scatter[i, i] and not is_centred:
                is_accurate = False
        for i in range(F):
            offset[i] += centre[k, c, v, i]
    return is_accurate
