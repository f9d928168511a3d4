"""The forward-backward recursions of the HMM alignment model, for one pair, in time n × m.

The position starts at 0. A target word comes from NULL and leaves the position as it is, or follows a jump to a
position in 1..n. `jump` has 2W + 1 buckets: one for each distance shorter than W, and one at each end that the
positions further off share equally. So a step is a short convolution and two running sums, where the general
scaled recursion would multiply by a matrix of 2n × 2n.

A row of positions 0..n is padded with zeros to whole vectors. The rows of α and of `future` are concatenated with a
margin of zeros between them, so that a convolution may run off either end.
"""

import math

import numpy as np

from latentia.alignment.corpus import Corpus
from latentia.alignment.kernels.vector_layout import LANES, WIDTH, round_to_lanes
from latentia.runtime.array_types import Array
from latentia.runtime.jit import inlined, kernel
from latentia.runtime.simd import (
    Vector,
    broadcast_first,
    broadcast_last,
    full,
    get_item,
    load,
    prefix_sum,
    reduce_sum,
    store,
    suffix_sum,
)

MAX_JUMP = 8  # W
LAYER_COUNT = 3  # of a workspace, which the recursions use


def allocate_workspace(corpus: Corpus, bucket_count: int, spare_layer_count: int) -> Array:
    """Allocate a workspace for any pair of `corpus` in either direction, with extra layers for the caller."""
    extra = bucket_count + 3 * LANES
    size = ((corpus.source.lengths + extra) * (corpus.target.lengths + extra)).max() // LANES * LANES
    memory = np.zeros((LAYER_COUNT + spare_layer_count) * size + LANES)
    return memory[-memory.ctypes.data % 64 // 8 :][: (LAYER_COUNT + spare_layer_count) * size].reshape(-1, size)


@inlined
def _compute_convolution(rows: Array, index: int, jump: Array, j: int, W: int, sign: int) -> Vector:
    """Return Σ jump[j, W + d] rows[index + sign · d] over |d| < W."""
    even, odd = get_item(jump, (j, W)) * load(rows, (index,), WIDTH), full(0.0, WIDTH)
    for d in range(1, W):
        even += get_item(jump, (j, W + d)) * load(rows, (index + sign * d,), WIDTH)
        odd += get_item(jump, (j, W - d)) * load(rows, (index - sign * d,), WIDTH)
    return even + odd


@kernel
def run_forward_backward(cells: Array, n: int, jump: Array, closed: bool, counts: Array, workspace: Array) -> float:
    """Turn `cells` from likelihoods into posteriors, and return log p(f | e). Adds to `counts`, unless that is empty.

    `cells` has m padded rows: p(NULL) t(f_j | NULL), then (1 − p(NULL)) t(f_j | e_i) for each i.
    `jump` and `counts` have a row for each word, and a last one for the jump to n + 1 that ends a `closed` pair.
    """
    (m, span), W = cells.shape, jump.shape[1] // 2
    margin, zero = round_to_lanes(W), full(0.0, WIDTH)
    stride = margin + span
    alpha, future, rows = workspace[0], workspace[1], workspace[2]
    ahead, behind, right, left, beta, scales = margin, margin + stride, 3 * stride, 4 * stride, 5 * stride, 6 * stride
    nulls = scales + m
    for i in range(0, scales, LANES):
        store(rows, (i,), zero)
    for i in range(0, stride, LANES):
        store(alpha, (i,), zero)
    for row in range(0, (m + 1) * stride, stride):
        for i in range(row, row + margin, LANES):
            store(alpha, (i,), zero)
            store(future, (i,), zero)
    for i in range(1, n - W + 2):  # one far position's share of its bucket, by where the jump starts
        rows[right + n - W + 1 - i] = 1 / i
        rows[left + W + i] = 1 / i if W + i <= n else 0.0
    for j in range(m):
        rows[nulls + j], cells[j, 0] = cells[j, 0], 0.0

    # α_j(i) ∝ p(position i, the words before j). Each step is scaled by the sum of the one before.
    alpha[margin] = 1.0
    score, product, norm = 0.0, 1.0, 1.0
    for j in range(m):
        row, rightward, leftward, mass = j * stride + margin, zero, zero, zero
        for i in range(0, span, LANES):
            k = span - LANES - i
            rightward = prefix_sum(load(alpha, (row + i,), WIDTH) * load(rows, (right + i,), WIDTH)) + broadcast_last(
                rightward
            )
            leftward = suffix_sum(load(alpha, (row + k,), WIDTH) * load(rows, (left + k,), WIDTH)) + broadcast_first(
                leftward
            )
            store(rows, (ahead + i,), rightward)
            store(rows, (behind + k,), leftward)
        rows[scales + j] = scale = 1 / norm
        for i in range(0, span, LANES):
            far = get_item(jump, (j, 2 * W)) * load(rows, (ahead + i - W,), WIDTH)
            far += get_item(jump, (j, 0)) * load(rows, (behind + i + W,), WIDTH)
            emission = load(cells, (j, i), WIDTH) * scale
            word = (_compute_convolution(alpha, row + i, jump, j, W, -1) + far) * emission
            joint = word + get_item(rows, (nulls + j,)) * scale * load(alpha, (row + i,), WIDTH)
            store(future, (row + i,), emission)
            store(cells, (j, i), word)
            store(alpha, (row + stride + i,), joint)
            mass += joint
        product, norm = product * norm, reduce_sum(mass)
        if not 1e-100 < product < 1e100:
            score, product = score + math.log(product), 1.0

    # β_j(i) ∝ p(the words from j on | position i), scaled so that α_j · β_j = 1
    row, norm = m * stride + margin, 0.0
    for i in range(n + 1):
        rows[beta + i] = jump[m, W + min(n + 1 - i, W)] / max(1, n + 2 - i - W) if closed else 1.0
        norm += alpha[row + i] * rows[beta + i]
    for i in range(n + 1):
        rows[beta + i] /= norm
        if closed and len(counts):
            counts[m, W + min(n + 1 - i, W)] += alpha[row + i] * rows[beta + i]
    for j in range(m - 1, -1, -1):
        row, null, stayed = j * stride + margin, rows[nulls + j] * rows[scales + j], zero
        rightward, leftward, far_right, far_left = zero, zero, zero, zero
        for i in range(0, span, LANES):
            after = load(rows, (beta + i,), WIDTH)
            store(future, (row + i,), load(future, (row + i,), WIDTH) * after)
            store(cells, (j, i), load(cells, (j, i), WIDTH) * after)
            stayed += after * load(alpha, (row + i,), WIDTH)
        cells[j, 0] = null * reduce_sum(stayed)
        for i in range(0, span, LANES):
            k = span - LANES - i
            rightward = suffix_sum(load(future, (row + k,), WIDTH)) + broadcast_first(rightward)
            leftward = prefix_sum(load(future, (row + i,), WIDTH)) + broadcast_last(leftward)
            store(rows, (behind + k,), rightward)
            store(rows, (ahead + i,), leftward)
        for i in range(0, span, LANES):
            forth = get_item(jump, (j, 2 * W)) * load(rows, (right + i,), WIDTH) * load(rows, (behind + i + W,), WIDTH)
            back = get_item(jump, (j, 0)) * load(rows, (left + i,), WIDTH) * load(rows, (ahead + i - W,), WIDTH)
            far_right += forth * load(alpha, (row + i,), WIDTH)
            far_left += back * load(alpha, (row + i,), WIDTH)
            staying = null * load(rows, (beta + i,), WIDTH)
            store(rows, (beta + i,), _compute_convolution(future, row + i, jump, j, W, 1) + (forth + back + staying))
        if len(counts):
            counts[j, 0] += reduce_sum(far_left)
            counts[j, 2 * W] += reduce_sum(far_right)
            for d in range(1 - W, W):
                flow = zero
                for i in range(row, row + span, LANES):
                    flow += load(alpha, (i,), WIDTH) * load(future, (i + d,), WIDTH)
                counts[j, W + d] += get_item(jump, (j, W + d)) * reduce_sum(flow)
    return score + math.log(product) + math.log(norm)
