"""The E-step by agreement, for one block of pairs: the product of both directions' posteriors.

It is a heuristic variant of the HMM's E-step, and the likelihood may fall. An emission is stored as the ratio
r = t(f | e) / p(f), which gives the same posteriors and can back off from a prefix to a shorter one:

    r_0 = 1 + similarity · COGNATE_PRIOR / p(f),      r_k = (c(e_k, f_k) / p(f_k) + α_k r_{k−1}) / (c(e_k) + α_k).

That is the mean of a Dirichlet posterior whose prior is the estimate at the previous level.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentia.alignment.corpus import WordIds
from latentia.alignment.kernels.hmm_recursions import LAYER_COUNT, run_forward_backward
from latentia.alignment.kernels.vector_layout import LANES, WIDTH, reshape_prefix, round_to_lanes
from latentia.alignment.spelling import SIGNATURE_WORD_COUNT
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import kernel
from latentia.runtime.simd import count_common_bits, full, get_item, load, select_less, store

Float32Array = NDArray[np.float32]
LEVEL_COUNT = 3

# A word's features: 1 / p(f_k) and c(e_k) at each level, its frequency, and its signature's size and bits.
INVERSE_P, LINKED, SEEN, SIZE, SIGNATURE = 0, LEVEL_COUNT, 2 * LEVEL_COUNT, 2 * LEVEL_COUNT + 1, 2 * LEVEL_COUNT + 2
FEATURE_COUNT = SIGNATURE + SIGNATURE_WORD_COUNT
SHRINK, NULL = LINKED, SEEN  # in a sentence these become 1 / (c(e_k) + α_k) and t(f | NULL) / p(f)

SPARE_LAYER_COUNT = 8
FORWARD, REVERSE, FORWARD_AGAIN, REVERSE_AGAIN, LEFT, RIGHT, JUMPS, JUMP_COUNTS = range(
    LAYER_COUNT, LAYER_COUNT + SPARE_LAYER_COUNT
)


class WordParameters(NamedTuple):
    """The model's parameters for each word of one side."""

    stems: WordIds  # levels × words
    features: Array  # words × FEATURE_COUNT
    jump_class: Integers  # its row in the tables of jumps, where row 0 is the edge of the sentence
    jumps: Array  # 2 × kinds × buckets: p(jump | the word that it leads to), and p(jump | the word before) / p(jump)
    unlinked: float  # the share of all words that have no link


class BlockSide(NamedTuple):
    """One side of a block."""

    words: WordIds
    bounds: Integers
    parameters: WordParameters
    left_out: Float32Array  # each word's expected links in the model's counts; empty if the block is not in them
    linked: Float32Array  # output: each token's expected links
    jump_counts: Array  # added to, unless empty


class AgreementHyperparameters(NamedTuple):
    alphas: tuple[float, ...]
    p_null: float
    null_prior: float
    cognate_prior: float
    dice_threshold: float
    guide_smoothing: float


@kernel
def combine_posteriors(
    counts: Array,  # levels × cells: c(e_k, f_k)
    cells: Integers,
    left: BlockSide,
    right: BlockSide,
    config: AgreementHyperparameters,
    decoding: bool,
    workspace: Array,
    scores: Array,
) -> None:
    """Overwrite counts[0] with the product of the posteriors or, when `decoding`, their mean after a second pass."""
    for s in range(len(cells) - 1):
        a, b = left.bounds[s], right.bounds[s]
        n, m = left.bounds[s + 1] - a, right.bounds[s + 1] - b
        if not n:
            continue
        padded_n, padded_m = round_to_lanes(n + 1), round_to_lanes(m + 1)
        e, f = (
            reshape_prefix(workspace[LEFT], FEATURE_COUNT, padded_n),
            reshape_prefix(workspace[RIGHT], FEATURE_COUNT, padded_m),
        )
        _load_features(left, a, n, config, e)
        _load_features(right, b, m, config, f)
        forward, reverse = (
            reshape_prefix(workspace[FORWARD], m, padded_n),
            reshape_prefix(workspace[REVERSE], n, padded_m),
        )
        _compute_emissions(counts, cells[s], e, f, config, forward, reverse, workspace[0])
        if decoding:
            for k in range(max(forward.size, reverse.size)):
                workspace[FORWARD_AGAIN, k], workspace[REVERSE_AGAIN, k] = workspace[FORWARD, k], workspace[REVERSE, k]
        scores[s] = (
            _compute_posterior(forward, n, right, b, workspace) + _compute_posterior(reverse, m, left, a, workspace)
        ) / 2
        if decoding:  # a second pass, with each direction's emissions reweighted by the other's posterior
            forward_again, reverse_again = (
                reshape_prefix(workspace[FORWARD_AGAIN], m, padded_n),
                reshape_prefix(workspace[REVERSE_AGAIN], n, padded_m),
            )
            for j in range(m):
                row, column = forward_again[j, 1:], reverse_again[:, j + 1]
                for i in range(n):
                    row[i] *= 2 * (get_item(reverse, (i, j + 1)) + config.guide_smoothing)
                    column[i] *= 2 * (get_item(forward, (j, i + 1)) + config.guide_smoothing)
            forward, reverse = forward_again, reverse_again
            _compute_posterior(forward, n, right, b, workspace)
            _compute_posterior(reverse, m, left, a, workspace)
        linked = left.linked[a:]
        for j in range(m):
            counts[0, cells[s] + j * (n + 1)] = total = 0.0
            row = counts[0, cells[s] + j * (n + 1) + 1 :]
            for i in range(n):
                p, q = get_item(forward, (j, i + 1)), get_item(reverse, (i, j + 1))
                row[i] = both = (p + q) / 2 if decoding else p * q
                linked[i] += both
                total += both
            right.linked[b + j] = total


@kernel
def _load_features(side: BlockSide, first: int, n: int, config: AgreementHyperparameters, out: Array) -> None:
    """Write a sentence's leave-one-out features to columns 1..n of `out`. The other columns are 0."""
    for feature in range(FEATURE_COUNT):
        store(out, (feature, out.shape[1] - LANES), full(0.0, WIDTH))
        out[feature, 0] = 0.0
    for i in range(n):
        features = side.parameters.features[side.words[first + i]]
        left_out, seen = (
            (np.float64(side.left_out[first + i]), features[SEEN] - 1) if len(side.left_out) else (0.0, features[SEEN])
        )
        for feature in range(FEATURE_COUNT):
            out[feature, i + 1] = features[feature]
        for k in range(LEVEL_COUNT):
            out[SHRINK + k, i + 1] = 1 / (features[LINKED + k] - left_out + config.alphas[k])
        unlinked = max(0.0, seen - features[LINKED + LEVEL_COUNT - 1] + left_out)
        out[NULL, i + 1] = (unlinked / side.parameters.unlinked + config.null_prior) / (seen + config.null_prior)


@kernel
def _compute_emissions(
    counts: Array,
    first: int,
    e: Array,
    f: Array,
    config: AgreementHyperparameters,
    forward: Array,
    reverse: Array,
    row: Array,
) -> None:
    m, n, p_link = len(forward), len(reverse), 1 - config.p_null
    for i in range(n):
        store(reverse, (i, reverse.shape[1] - LANES), full(0.0, WIDTH))
        reverse[i, 0] = config.p_null * e[NULL, i + 1]
    for j in range(1, m + 1):
        for i in range(0, forward.shape[1], LANES):
            shared = full(0.0, WIDTH)
            for part in range(SIGNATURE, FEATURE_COUNT):
                shared += count_common_bits(load(e, (part, i), WIDTH), full(get_item(f, (part, j)), WIDTH))
            similarity = 2 * shared / (load(e, (SIZE, i), WIDTH) + get_item(f, (SIZE, j))) - config.dice_threshold
            boost = select_less(
                similarity,
                0.0,
                0.0,
                similarity * similarity * (config.cognate_prior / (1 - config.dice_threshold) ** 2),
            )
            ahead = 1 + boost * get_item(f, (INVERSE_P + LEVEL_COUNT - 1, j))
            back = 1 + boost * load(e, (INVERSE_P + LEVEL_COUNT - 1, i), WIDTH)
            for k in range(LEVEL_COUNT):
                count, alpha = load(counts, (k, first + (j - 1) * (n + 1) + i), WIDTH), config.alphas[k]
                ahead = (count * get_item(f, (INVERSE_P + k, j)) + alpha * ahead) * load(e, (SHRINK + k, i), WIDTH)
                back = (count * load(e, (INVERSE_P + k, i), WIDTH) + alpha * back) * get_item(f, (SHRINK + k, j))
            store(forward, (j - 1, i), ahead * p_link)
            store(row, (i,), back * p_link)
        forward[j - 1, 0], column = config.p_null * f[NULL, j], reverse[:, j]
        for i in range(n):
            column[i] = get_item(row, (i + 1,))


@kernel
def _compute_posterior(cells: Array, n: int, side: BlockSide, first: int, workspace: Array) -> float:
    """Run one direction's forward-backward, in which a jump depends on the generated words before and after it."""
    m, words, (_, _, jump_class, jumps, _) = len(cells), side.words[first:], side.parameters
    buckets, counted = jumps.shape[2], m + 1 if side.jump_counts.size else 0
    jump, counts = (
        reshape_prefix(workspace[JUMPS], m + 1, buckets),
        reshape_prefix(workspace[JUMP_COUNTS], counted, buckets),
    )
    for j in range(m + 1):
        after, before, total = jump_class[words[j]] if j < m else 0, jump_class[words[j - 1]] if j else 0, 0.0
        for d in range(buckets):
            jump[j, d] = p = get_item(jumps, (0, after, d)) * get_item(jumps, (1, before, d))
            total += p
        for d in range(buckets):
            jump[j, d] *= 1 / total
    for k in range(counts.size):
        workspace[JUMP_COUNTS, k] = 0.0
    score = run_forward_backward(cells, n, jump, True, counts, workspace)
    for j in range(counted):
        after, before = jump_class[words[j]] if j < m else 0, jump_class[words[j - 1]] if j else 0
        for d in range(buckets):
            side.jump_counts[0, after, d] += counts[j, d]
            side.jump_counts[1, before, d] += counts[j, d]
    return score
