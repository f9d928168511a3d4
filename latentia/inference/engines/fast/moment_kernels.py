"""Kernels that add a block of rows to one factor's sums: Σ r, Σ r d and the lower triangle of Σ r d dᵀ.

`r` (K, B) is the weighted posterior and d = x − centre. `first` is (K, C, V, F) and `second` is (K, C, V, F, F).
Blocks have the layout given in densities.py.
"""

from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import inlined, kernel
from latentia.runtime.simd import full, load, make_width, reduce_sum, store

BY_4, BY_16 = make_width(4), make_width(16)
TILE_SIZE = 256  # rows per cache-resident tile


@kernel
def sum_weights(out: Array, r: Array) -> None:
    """out[k] += Σ_n r[k, n]"""
    for k in range(len(r)):
        weight = full(0.0, BY_16)
        for n in range(0, r.shape[1], 16):
            weight += load(r, (k, n), BY_16)
        out[k] += reduce_sum(weight)


@kernel
def sum_lookup(out: Array, r: Array, codes: Integers) -> None:
    """out[k, c, codes[c, n]] += r[k, n]"""
    for c in range(len(codes)):
        for n in range(r.shape[1]):
            v = codes[c, n]
            if v >= 0:
                for k in range(len(r)):
                    out[k, c, v] += r[k, n]


@inlined
def _add_three(out: Array, i: int, j: int, first: float, second: float, third: float) -> None:
    if i < len(out):
        out[i, j] += first
        if j + 1 < out.shape[1]:
            out[i, j + 1] += second
        if j + 2 < out.shape[1]:
            out[i, j + 2] += third


@inlined
def add_products(out: Array, a: Array, b: Array, start: int, stop: int, lower: bool) -> None:
    """out += a[:, start:stop] @ b[:, start:stop].T, in 3 × 3 register tiles; if `lower`, up to the diagonal tiles."""
    I, J = out.shape
    for j in range(0, J, 3):
        j1, j2 = min(j + 1, J - 1), min(j + 2, J - 1)
        for i in range(j if lower else 0, I, 3):
            i1, i2 = min(i + 1, I - 1), min(i + 2, I - 1)
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = full(0.0, BY_4)
            for n in range(start, stop, 4):
                a0, a1, a2 = load(a, (i, n), BY_4), load(a, (i1, n), BY_4), load(a, (i2, n), BY_4)
                b0, b1, b2 = load(b, (j, n), BY_4), load(b, (j1, n), BY_4), load(b, (j2, n), BY_4)
                s00, s01, s02 = s00 + a0 * b0, s01 + a0 * b1, s02 + a0 * b2
                s10, s11, s12 = s10 + a1 * b0, s11 + a1 * b1, s12 + a1 * b2
                s20, s21, s22 = s20 + a2 * b0, s21 + a2 * b1, s22 + a2 * b2
            _add_three(out, i, j, reduce_sum(s00), reduce_sum(s01), reduce_sum(s02))
            _add_three(out, i + 1, j, reduce_sum(s10), reduce_sum(s11), reduce_sum(s12))
            _add_three(out, i + 2, j, reduce_sum(s20), reduce_sum(s21), reduce_sum(s22))


@kernel
def sum_linear(out: Array, r: Array, x: Array) -> None:
    """out += r @ x.T"""
    for start in range(0, r.shape[1], 2 * TILE_SIZE):
        add_products(out, r, x, start, min(start + 2 * TILE_SIZE, r.shape[1]), False)


@kernel
def sum_diagonal(first: Array, second: Array, r: Array, x: Array, present: Array | None, centre: Array) -> None:
    """Add the block to `first` and `second`, for F = 1 and V = 1."""
    for start in range(0, r.shape[1], 4 * TILE_SIZE):
        for k in range(len(r)):
            for c in range(len(x)):
                linear = square = full(0.0, BY_16)
                for n in range(start, min(start + 4 * TILE_SIZE, r.shape[1]), 16):
                    d = load(x, (c, 0, n), BY_16) - centre[k, c, 0, 0]
                    if present is not None:
                        d *= load(present, (c, n), BY_16)
                    weighted = load(r, (k, n), BY_16) * d
                    linear += weighted
                    square += weighted * d
                first[k, c, 0, 0] += reduce_sum(linear)
                second[k, c, 0, 0, 0] += reduce_sum(square)


@kernel
def sum_full(
    first: Array, second: Array, r: Array, x: Array, present: Array | None, centre: Array, d: Array, rd: Array
) -> None:
    """Add the block to `first` and `second`, for V = 1. `d` and `rd` are scratch memory of at least (F, TILE_SIZE)."""
    for k in range(len(r)):
        for c in range(len(x)):
            for start in range(0, r.shape[1], TILE_SIZE):
                count = min(TILE_SIZE, r.shape[1] - start)
                for i in range(x.shape[1]):
                    linear = full(0.0, BY_16)
                    for n in range(0, count, 16):
                        offset = load(x, (c, i, start + n), BY_16) - centre[k, c, 0, i]
                        if present is not None:
                            offset *= load(present, (c, start + n), BY_16)
                        weighted = load(r, (k, start + n), BY_16) * offset
                        store(d, (i, n), offset)
                        store(rd, (i, n), weighted)
                        linear += weighted
                    first[k, c, 0, i] += reduce_sum(linear)
                add_products(second[k, c, 0], rd, d, 0, count, True)


@kernel
def sum_coded(first: Array, second: Array | None, r: Array, x: Array, codes: Integers, centre: Array) -> None:
    """Add each entry to the cell that its code indexes. `second` is None for a linear factor."""
    for k in range(len(r)):
        for c in range(len(x)):
            for n in range(r.shape[1]):
                v = codes[c, n]
                for i in range(x.shape[1] if v >= 0 else 0):
                    weighted = r[k, n] * (x[c, i, n] - centre[k, c, v, i])
                    first[k, c, v, i] += weighted
                    if second is not None:
                        for j in range(i + 1):
                            second[k, c, v, i, j] += weighted * (x[c, j, n] - centre[k, c, v, j])
