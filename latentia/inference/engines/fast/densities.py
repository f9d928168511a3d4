"""Kernels that add one factor's log-density to a block of rows.

Rows lie along the last axis, and B is a multiple of 32: `log_p` is (K, B), the features `x` are (C, F, B), and
`present` (1 or 0) and `codes` are (C, B). A missing entry has features 0 and code −1. `value` is (K, C, V), `centre`
and `gradient` are (K, C, V, F), and `root` is (K, C, V, F, F).
"""

from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import kernel
from latentia.runtime.simd import full, get_item, load, load_column, make_width, prefetch, store

BY_16, BY_32 = make_width(16), make_width(32)


@kernel
def transpose_block(out: Array, source: Array, rows: int, columns: int, padding: float) -> None:
    """Set out[:columns] = source[:rows, :columns].T, followed by `padding`, in cache-sized tiles."""
    aligned_rows = rows - rows % 4
    if rows > min(columns, 256):
        height = 32 if columns < 16 else 8
        for tile in range(0, aligned_rows, height):
            for j in range(columns):
                for line in range(0, height, 8):  # the hardware prefetcher misses strided reads
                    prefetch(source, (tile + 4 * height, j * height + line), 2)
                for i in range(tile, min(tile + height, aligned_rows), 4):
                    store(out, (j, i), load_column(source, (i, j)))
    else:
        for tile in range(0, columns, 32):
            for i in range(0, aligned_rows, 4):
                for j in range(tile, min(tile + 32, columns)):
                    store(out, (j, i), load_column(source, (i, j)))
    for tile in range(0, columns, 256):
        for i in range(aligned_rows, out.shape[1]):
            for j in range(tile, min(tile + 256, columns)):
                out[max(j, 0), i] = get_item(source, (i, j)) if i < rows else padding


@kernel
def compute_powers(out: Array, x: Array, present: Array | None, centre: Array) -> None:
    """Set `out` (2C, B) to d stacked on d², with d = x − centre, for states that share a centre."""
    for c in range(len(x)):
        for n in range(0, x.shape[2], 16):
            d = load(x, (c, 0, n), BY_16) - centre[0, c, 0, 0]
            if present is not None:
                d *= load(present, (c, n), BY_16)
            store(out, (c, n), d)
            store(out, (len(x) + c, n), d * d)


@kernel
def add_lookup(log_p: Array, value: Array, codes: Integers) -> None:
    """log_p[k, n] += Σ_c value[k, c, codes[c, n]]"""
    for k in range(len(log_p)):
        for c in range(len(codes)):
            for n in range(log_p.shape[1]):
                if codes[c, n] >= 0:
                    log_p[k, n] += value[k, c, codes[c, n]]


@kernel
def add_linear(log_p: Array, gradient: Array, x: Array) -> None:
    """log_p += gradient @ x, with `x` (D, B). Each load of `x` is reused for three states."""
    for n in range(0, log_p.shape[1], 16):
        for k in range(0, len(log_p), 3):
            l, m = min(k + 1, len(log_p) - 1), min(k + 2, len(log_p) - 1)
            first, second, third = load(log_p, (k, n), BY_16), load(log_p, (l, n), BY_16), load(log_p, (m, n), BY_16)
            for i in range(len(x)):
                feature = load(x, (i, n), BY_16)
                first += get_item(gradient, (k, i)) * feature
                second += get_item(gradient, (l, i)) * feature
                third += get_item(gradient, (m, i)) * feature
            store(log_p, (k, n), first)
            store(log_p, (l, n), second)
            store(log_p, (m, n), third)


@kernel
def add_diagonal(log_p: Array, x: Array, present: Array | None, centre: Array, gradient: Array, root: Array) -> None:
    """log_p[k] += Σ_c gradient · d − (root · d)², with d = x − centre, for F = 1."""
    for n in range(0, log_p.shape[1], 32):
        for k in range(len(log_p)):
            sums = load(log_p, (k, n), BY_32)
            for c in range(len(x)):
                d = load(x, (c, 0, n), BY_32) - centre[k, c, 0, 0]
                if present is not None:
                    d *= load(present, (c, n), BY_32)
                u = root[k, c, 0, 0, 0]
                sums += d * (gradient[k, c, 0, 0] - u * u * d)
            store(log_p, (k, n), sums)


@kernel
def add_full(
    log_p: Array, x: Array, present: Array | None, centre: Array, gradient: Array, root: Array, d: Array
) -> None:
    """log_p[k] += Σ_c gradient · d − |root d|², with `root` upper triangular. `d` (F, 16) is scratch memory."""
    F = x.shape[1]
    for k in range(len(log_p)):
        for c in range(len(x)):
            U = root[k, c, 0]
            for n in range(0, log_p.shape[1], 16):
                sums = full(0.0, BY_16)
                for i in range(F):
                    offset = load(x, (c, i, n), BY_16) - centre[k, c, 0, i]
                    if present is not None:
                        offset *= load(present, (c, n), BY_16)
                    store(d, (i, 0), offset)
                    sums += gradient[k, c, 0, i] * offset
                for i in range(0, F - 1, 2):  # two rows of U at a time
                    if get_item(U, (i, i)) != 0 or get_item(U, (i + 1, i + 1)) != 0:
                        first, second = get_item(U, (i, i)) * load(d, (i, 0), BY_16), full(0.0, BY_16)
                        for j in range(i + 1, F):
                            offset = load(d, (j, 0), BY_16)
                            first += get_item(U, (i, j)) * offset
                            second += get_item(U, (i + 1, j)) * offset
                        sums = sums - first * first - second * second
                if F % 2:
                    last = get_item(U, (F - 1, F - 1)) * load(d, (F - 1, 0), BY_16)
                    sums -= last * last
                store(log_p, (k, n), load(log_p, (k, n), BY_16) + sums)


@kernel
def add_coded(log_p: Array, x: Array, codes: Integers, centre: Array, gradient: Array, root: Array | None) -> None:
    """The scalar form of `add_full`, in which `codes` index the coefficients. `root` is None for a linear factor."""
    F = x.shape[1]
    for k in range(len(log_p)):
        for c in range(len(x)):
            for n in range(log_p.shape[1]):
                v = codes[c, n]
                for i in range(F if v >= 0 else 0):
                    log_p[k, n] += gradient[k, c, v, i] * (x[c, i, n] - centre[k, c, v, i])
                    if root is not None:
                        z = 0.0
                        for j in range(i, F):
                            z += root[k, c, v, i, j] * (x[c, j, n] - centre[k, c, v, j])
                        log_p[k, n] -= z * z
