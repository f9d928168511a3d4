"""Missing entries, and partly observed multivariate normals.

Given the observed features, the missing ones are normal, with mean x̂ and covariance S = (−H_mm)⁻¹. So
log p(observed) = log p(observed, x̂) + ½ log det 2πS, and the expected moments are those of the imputed row, plus S.
A row's missing features are the same in every state, so the kernels vectorise over states, which lie along the last
axis, padded to a multiple of 8.
"""

import math

import numpy as np

from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import inlined, kernel
from latentia.runtime.simd import Vector, full, get_item, load, log, make_width, select_less, store

BY_8 = make_width(8)


@kernel
def mask_missing(x: Array, codes: Integers, present: Array) -> int:
    """Mask the entries of `x` (C, F, B) that are all NaN or have code −1, and return the number of NaN that remain.

    A masked entry gets features 0, `codes` −1 and `present` 0.
    """
    C, F, B = x.shape
    missing_count = 0
    for c in range(C):
        for n in range(B):
            present[c, n] = 0.0
        for i in range(F):
            for n in range(B):
                present[c, n] += x[c, i, n] == x[c, i, n]
        for n in range(B):
            is_present = (codes[c, n] >= 0) & (present[c, n] > 0)
            missing_count += is_present * (F - int(present[c, n]))
            codes[c, n], present[c, n] = codes[c, n] if is_present else -1, is_present
        for i in range(F):
            for n in range(B):
                x[c, i, n] = x[c, i, n] if present[c, n] > 0 else 0.0
    return missing_count


def move_states_last(array: Array) -> Array:
    """Move the state axis of `array` to the end, and pad it to a multiple of 8 by repeating the last state."""
    K = len(array)
    return np.moveaxis(array, 0, -1).take(np.arange(-(-K // 8) * 8).clip(max=K - 1), -1)


@inlined
def _invert_precision(S: Array, m: int, column: Array) -> Vector:
    """Convert the lower triangle of −H_mm (m, m, 8) to that of −S by the sweep operator, and return log det S."""
    log_det = full(0.0, BY_8)
    for p in range(m):
        pivot = load(S, (p, p, 0), BY_8)
        inverse = 1.0 / pivot
        log_det -= select_less(0.0, pivot, log(pivot), math.nan)
        for a in range(m):
            store(column, (a, 0), load(S, (max(a, p), min(a, p), 0), BY_8))
        for a in range(m):
            ratio = load(column, (a, 0), BY_8) * inverse
            for b in range(a + 1):
                store(S, (a, b, 0), load(S, (a, b, 0), BY_8) - ratio * load(column, (b, 0), BY_8))
        for a in range(m):
            store(S, (max(a, p), min(a, p), 0), load(column, (a, 0), BY_8) * inverse)
        store(S, (p, p, 0), 0.0 - inverse)
    return log_det


@kernel
def compute_conditionals(
    estimates: Array,
    indices: Integers,
    x: Array,
    codes: Integers,
    centre: Array,
    gradient: Array,
    hessian: Array,
    by_row: Array,
    second: Array,
    missing: Integers,
    workspace: Array,
) -> None:
    """For each NaN in `x`, set its flat index in `indices` and its x̂ in `estimates` (NaN count, states).

    If `second` is empty, add ½ log det 2πS to `by_row` (B, states). Otherwise add S, weighted by `by_row`, to
    `second` (C, V, F, F, states). `missing` (F,) and `workspace` (F + 2, F, 8) are scratch memory.
    """
    C, F, B = x.shape
    column, d, offset = workspace[F], workspace[F + 1], 0
    for entry in range(C * B):
        c, n, m = entry // B, entry % B, 0
        for i in range(F):
            missing[m] = i
            m += get_item(x, (c, i, n)) != get_item(x, (c, i, n))
        v = get_item(codes, (c, n))
        for k in range(0, by_row.shape[1] if m else 0, 8):
            for a in range(m):
                for b in range(a + 1):
                    store(
                        workspace,
                        (a, b, 0),
                        0.0 - load(hessian, (c, v, get_item(missing, (a,)), get_item(missing, (b,)), k), BY_8),
                    )
            log_det = _invert_precision(workspace, m, column)
            for i in range(F):
                store(d, (i, 0), get_item(x, (c, i, n)) - load(centre, (c, v, i, k), BY_8))
            for a in range(m):
                store(d, (get_item(missing, (a,)), 0), full(0.0, BY_8))
            for a in range(m):
                partial = load(gradient, (c, v, get_item(missing, (a,)), k), BY_8)
                for i in range(F):
                    partial += load(hessian, (c, v, get_item(missing, (a,)), i, k), BY_8) * load(d, (i, 0), BY_8)
                store(column, (a, 0), partial)
            for a in range(m):
                step = full(0.0, BY_8)
                for b in range(m):
                    step -= load(workspace, (max(a, b), min(a, b), 0), BY_8) * load(column, (b, 0), BY_8)
                store(estimates, (offset + a, k), load(centre, (c, v, get_item(missing, (a,)), k), BY_8) + step)
            row_value = load(by_row, (n, k), BY_8)
            if not len(second):
                store(by_row, (n, k), row_value + 0.5 * (log_det + m * math.log(2 * math.pi)))
            for a in range(m if len(second) else 0):
                for b in range(a + 1):
                    cell = c, v, get_item(missing, (a,)), get_item(missing, (b,)), k
                    store(second, cell, load(second, cell, BY_8) - row_value * load(workspace, (a, b, 0), BY_8))
        for a in range(m):
            indices[offset + a] = (c * F + missing[a]) * B + n
        offset += m


@kernel
def fill_missing(flat: Array, indices: Integers, estimates: Array, k: int) -> None:
    """flat[indices] = estimates[:, k]"""
    for i in range(len(indices)):
        flat[indices[i]] = get_item(estimates, (i, k))
