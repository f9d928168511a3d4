"""Moment kernels for a normal factor with a sparse posterior: well-separated clusters, or known states.

`features` are (rows, C, F) here, the caller's layout, and `r` is (K, B).
"""

from latentia.inference.engines.fast.moment_kernels import TILE_SIZE, add_products
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import kernel
from latentia.runtime.simd import full, get_item, load, make_width, reduce_max, reduce_sum, select_less, store

BY_4, BY_16 = make_width(4), make_width(16)
RELATIVE_WEIGHT_THRESHOLD = 1e-24  # relative to a state's largest weight, so that a nearly empty state stays accurate
MIN_ROW_COUNT = 1000  # with fewer rows, the selection costs more than it saves
MAX_DENSITY = 0.3  # above this fraction of selected (row, state) pairs, the dense kernels are faster


@kernel
def select_rows(selected: Integers, ends: Integers, r: Array) -> bool:
    """Store state k's non-negligible rows in selected[ends[k] : ends[k + 1]]. Return False above `MAX_DENSITY`."""
    count = ends[0] = 0
    for k in range(len(r)):
        maxima = full(0.0, BY_16)
        for n in range(0, r.shape[1], 16):
            maxima = select_less(maxima, load(r, (k, n), BY_16), load(r, (k, n), BY_16), maxima)
        threshold = reduce_max(maxima) * RELATIVE_WEIGHT_THRESHOLD
        for group in range(0, r.shape[1], 4):
            if reduce_sum(load(r, (k, group), BY_4)) > threshold:
                for n in range(group, group + 4):
                    selected[count] = n
                    count += get_item(r, (k, n)) > threshold
        ends[k + 1] = count
        if count > MAX_DENSITY * r.shape[1] * min(k + 3, len(r)):
            return False
    return True


@kernel
def sum_diagonal(
    first: Array, second: Array, r: Array, features: Array, selected: Integers, ends: Integers, centre: Array
) -> None:
    """Add the selected rows for F = 1: `features` is (rows, C), and `first`, `second` and `centre` are (K, C)."""
    C = features.shape[1]
    for k in range(len(r)):
        for position in range(ends[k], ends[k + 1]):
            n = get_item(selected, (position,))
            weight = get_item(r, (k, n))
            for c in range(0, C - 3, 4):
                d = load(features, (n, c), BY_4) - load(centre, (k, c), BY_4)
                store(first, (k, c), load(first, (k, c), BY_4) + weight * d)
                store(second, (k, c), load(second, (k, c), BY_4) + weight * d * d)
            for c in range(C - C % 4, C):
                offset = features[n, c] - centre[k, c]
                first[k, c] += weight * offset
                second[k, c] += weight * offset * offset


@kernel
def sum_full(
    first: Array,
    second: Array,
    r: Array,
    features: Array,
    selected: Integers,
    ends: Integers,
    centre: Array,
    d: Array,
    rd: Array,
) -> None:
    """Run `moment_kernels.sum_full` on tiles gathered from the selected rows."""
    for k in range(len(r)):
        for c in range(features.shape[1]):
            for start in range(ends[k], ends[k + 1], TILE_SIZE):
                count = min(TILE_SIZE, ends[k + 1] - start)
                padded_count = (count + 3) // 4 * 4
                for position in range(padded_count):
                    n = selected[start + min(position, count - 1)]
                    weight = r[k, n] if position < count else 0.0
                    for i in range(features.shape[2]):
                        d[i, position] = offset = get_item(features, (n, c, i)) - centre[k, c, 0, i]
                        rd[i, position] = weight * offset
                        first[k, c, 0, i] += weight * offset
                add_products(second[k, c, 0], rd, d, 0, padded_count, True)
