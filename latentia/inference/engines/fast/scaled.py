"""The scaled forward-backward recursions, with a test for underflow.

The J states lie along the last axis, padded with impossible states to S, a multiple of `width`. For T steps,
messages are (T, S), `norms`, `index` and `is_start` are (T,), and `A` is (J, S). Step t has the likelihoods
b_t = b[index[t]], and sequence s has the steps bounds[s] ≤ t < bounds[s + 1].
"""

import math

from latentia.inference.engines.fast.states import LOWEST_FLOAT
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import inlined, kernel
from latentia.runtime.simd import (
    Vector,
    Width,
    exp,
    full,
    get_item,
    load,
    reduce_max,
    reduce_min,
    reduce_sum,
    select_less,
    store,
)

# A product of three such values does not underflow, and any underflowed term is below the rounding error of one.
MIN_MESSAGE = 1e-80
TILE_SIZE = 64  # steps per matrix product in `combine_messages`


@inlined
def _get_row_length(array: Array, width: Width) -> int:
    """Return S. Up to 16 it equals the width, a compile-time constant, which lets LLVM remove the loops over states."""
    return len(width) if len(width) <= 16 else array.shape[1]


@kernel
def scale_likelihoods(b: Array, shift: Array, log_b: Array, width: Width) -> float:
    """Set b = exp(log_b − shift) with maximum 1 in each row, and return the smallest finite log_b − shift."""
    minimum = full(0.0, width)
    for n in range(len(b)):
        maxima = full(LOWEST_FLOAT, width)
        for j in range(0, _get_row_length(b, width), len(width)):
            term = load(log_b, (n, j), width)
            maxima = select_less(maxima, term, term, maxima)
        shift[n] = maximum = reduce_max(maxima)
        for j in range(0, _get_row_length(b, width), len(width)):
            term = load(log_b, (n, j), width) - maximum
            store(b, (n, j), exp(term))
            minimum = select_less(term, minimum, select_less(LOWEST_FLOAT, term, term, minimum), minimum)
    return reduce_min(minimum)


@inlined
def _multiply_row(vectors: Array, row: int, count: int, matrix: Array, j: int, width: Width) -> Vector:
    """Return vectors[row, :count] @ matrix[:count, j : j + width]. Two accumulators hide latency at narrow widths."""
    even, odd, i = get_item(vectors, (row, 0)) * load(matrix, (0, j), width), full(0.0, width), 1
    while len(width) <= 24 and i + 1 < count:
        odd += get_item(vectors, (row, i)) * load(matrix, (i, j), width)
        even += get_item(vectors, (row, i + 1)) * load(matrix, (i + 1, j), width)
        i += 2
    while i < count:
        even += get_item(vectors, (row, i)) * load(matrix, (i, j), width)
        i += 1
    return even + odd if len(width) <= 24 else even


@inlined
def _multiply_two_rows(
    vectors: Array, row: int, count: int, matrix: Array, j: int, width: Width
) -> tuple[Vector, Vector]:
    """Return `_multiply_row` of `row` and `row + 1`, reading `matrix` once."""
    first = second = full(0.0, width)
    for i in range(count):
        matrix_row = load(matrix, (i, j), width)
        first += get_item(vectors, (row, i)) * matrix_row
        second += get_item(vectors, (row + 1, i)) * matrix_row
    return first, second


@inlined
def _update_minimum(minimum: Vector, message: Vector, zero_substitutes: Vector) -> Vector:
    value = select_less(0.0, message, message, zero_substitutes)
    return select_less(value, minimum, value, minimum)


@kernel
def propagate_messages(
    messages: Array,
    norms: Array,
    b: Array,
    index: Integers,
    is_start: Integers,
    split_row: int | None,
    start: Array,
    A: Array,
    zero_substitutes: Array,
    direction: int,
    joint: Array,
    width: Width,
) -> bool:
    """Run the recursion α_{t+1} = (α_t ∘ b_t) A / c_t with c_t = α_t · b_t, into `messages` and `norms`.

    With `direction` −1, `start` 1 and `A` transposed, it is the backward recursion. Return False, possibly early, if
    an entry of a message is below `MIN_MESSAGE`. An entry of exactly 0 is tested as its state's `zero_substitutes`.

    If a sequence starts at `split_row`, the steps t before it and u from it are interleaved, which nearly halves the
    latency. The shorter half wraps around and repeats its steps. `joint` (4, S) is scratch memory.
    """
    N = len(norms)
    split = N if split_row is None else split_row
    first_t, first_u = (0, split) if direction > 0 else (split - 1, N - 1)
    t, u, starts_t, starts_u = first_t, first_u, True, True
    minimum, norm_t, norm_u = full(1.0, width), 1.0, 1.0
    for position in range(max(split, N - split)):
        new, old = 2 * (position & 1), 2 - 2 * (position & 1)
        mass_t = mass_u = full(0.0, width)
        for j in range(0, _get_row_length(b, width), len(width)):
            if split_row is None:
                message = _multiply_row(joint, old, len(A), A, j, width)
            else:
                message, other = _multiply_two_rows(joint, old, len(A), A, j, width)
                other = load(start, (j,), width) if starts_u else other * (1 / norm_u)
                minimum = minimum if starts_u else _update_minimum(minimum, other, load(zero_substitutes, (j,), width))
                store(messages, (u, j), other)
                other *= load(b, (get_item(index, (u,)), j), width)
                store(joint, (new + 1, j), other)
                mass_u = mass_u + other if j else other
            message = load(start, (j,), width) if starts_t else message * (1 / norm_t)
            minimum = minimum if starts_t else _update_minimum(minimum, message, load(zero_substitutes, (j,), width))
            store(messages, (t, j), message)
            message *= load(b, (get_item(index, (t,)), j), width)
            store(joint, (new, j), message)
            mass_t = mass_t + message if j else message
        norms[t] = norm_t = reduce_sum(mass_t)
        t = t + direction if 0 <= t + direction < split else first_t
        starts_t = t == first_t or get_item(is_start, (t + (direction < 0),))
        if split_row is not None:
            norms[u] = norm_u = reduce_sum(mass_u)
            u = u + direction if split <= u + direction < N else first_u
            starts_u = u == first_u or get_item(is_start, (u + (direction < 0),))
        if not (
            1 / MIN_MESSAGE > norm_t >= MIN_MESSAGE * MIN_MESSAGE
            and 1 / MIN_MESSAGE > norm_u >= MIN_MESSAGE * MIN_MESSAGE
        ):
            return False
        if position % 64 == 0 and not reduce_min(minimum) >= MIN_MESSAGE:
            return False
    return reduce_min(minimum) >= MIN_MESSAGE


@kernel
def compute_scores(scores: Array, norms: Array, shift: Array, index: Integers, bounds: Integers) -> None:
    """Set `scores` to each sequence's Σ_t log c_t + shift_t, taking one logarithm for many factors c_t."""
    for s in range(len(scores)):
        log_sum, product = 0.0, 1.0
        for t in range(bounds[s], bounds[s + 1]):
            log_sum, product = log_sum + get_item(shift, (get_item(index, (t,)),)), product * get_item(norms, (t,))
            if not 1e-140 < product < 1e140:
                log_sum, product = log_sum + math.log(product), 1.0
        scores[s] = log_sum + math.log(product)


@kernel
def combine_messages(
    posterior: Array,
    starts: Array,
    transitions: Array,
    alpha: Array,
    beta: Array,
    norms: Array,
    b: Array,
    index: Integers,
    is_start: Integers,
    weights: Array,
    A: Array,
    first: int,
    before: Array,
    after: Array,
    width: Width,
) -> None:
    """Set `posterior` to the weighted γ_t ∝ α_t ∘ b_t ∘ β_t from step `first` on; add to `starts` and `transitions`.

    ξ_t = A ∘ (α_{t−1} ∘ b_{t−1} / c_{t−1}) ⊗ (b_t ∘ β_t / Z_t), so Σ_t ξ_t is a matrix product. Its operands are
    stored in the scratch memory `before` and `after`, of `TILE_SIZE` rows each.
    """
    state_count = _get_row_length(b, width)
    for tile in range(0, len(posterior), TILE_SIZE):
        count = 0
        for n in range(tile, min(tile + TILE_SIZE, len(posterior))):
            t, mass = first + n, full(0.0, width)
            row = get_item(index, (t,))
            for j in range(0, state_count, len(width)):
                mass += load(alpha, (t, j), width) * load(b, (row, j), width) * load(beta, (t, j), width)
            scale = get_item(weights, (n,)) / reduce_sum(mass)
            for j in range(0, state_count, len(width)):
                future = load(b, (row, j), width) * load(beta, (t, j), width) * scale
                store(posterior, (n, j), load(alpha, (t, j), width) * future)
                store(after, (count, j), future)
            if get_item(is_start, (t,)):
                for j in range(0, state_count, len(width)):
                    store(starts, (j,), load(starts, (j,), width) + load(posterior, (n, j), width))
            elif len(transitions):
                row, inverse = get_item(index, (t - 1,)), 1 / get_item(norms, (t - 1,))
                for j in range(0, state_count, len(width)):
                    store(before, (count, j), load(alpha, (t - 1, j), width) * load(b, (row, j), width) * inverse)
                count += 1
        for j in range(0, state_count if count else 0, len(width)):
            for i in range(0, len(transitions), 2):
                xi, next_xi = _multiply_two_rows(before.T, i, count, after, j, width)
                store(transitions, (i, j), load(transitions, (i, j), width) + xi * load(A, (i, j), width))
                l = i + 1
                if l < len(transitions):
                    store(transitions, (l, j), load(transitions, (l, j), width) + next_xi * load(A, (l, j), width))


@kernel
def add_rows(out: Array, index: Integers, rows: Array, width: Width) -> None:
    """out[index[n]] += rows[n]"""
    for n in range(len(rows)):
        for j in range(0, _get_row_length(rows, width), len(width)):
            store(out, (index[n], j), load(out, (index[n], j), width) + load(rows, (n, j), width))
