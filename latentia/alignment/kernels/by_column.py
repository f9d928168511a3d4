"""The E-step of IBM 1 and of the diagonal model, one column of the translation table at a time.

Target words choose positions independently, so all occurrences of a word are processed together and no cell is stored.
"""

import math
from typing import NamedTuple

import numpy as np

from latentia.alignment.corpus import WordIds
from latentia.alignment.position_priors import FactoredPrior
from latentia.alignment.sparse_table import PREFETCH_DISTANCE, InvertedIndex, SparseTable, get_source_sentence
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import inlined, kernel
from latentia.runtime.simd import prefetch
from latentia.runtime.threads import accumulate_parallel

UNSEEN_PROBABILITY = 1e-9  # the probability of a word pair that the table lacks, as in fast_align
TIE_FACTOR = 1 + 1e-12  # a later position must beat an earlier one by more than rounding


class PositionModel(NamedTuple):
    """The prior over positions. It is uniform, with or without NULL, if `prior.scales` is empty."""

    prior: FactoredPrior
    rows: WordIds  # of each occurrence


def make_uniform_positions(null: bool) -> PositionModel:
    return PositionModel(
        FactoredPrior(float(null), np.empty((0, 3)), np.empty((0, 2)), np.empty(0, np.int64)), np.empty(0, np.uint32)
    )


def compute_counts(
    index: InvertedIndex, table: SparseTable, t: Array, positions: PositionModel, counts: Array
) -> tuple[Array, float, float]:
    """Write the expected counts to `counts`, which may alias `t`.

    Return each row's expected links, their total distance from the diagonal, and the log-likelihood.
    """

    def add_columns(words: tuple[int, int], sums: list[Array]) -> float:
        column, joint = np.zeros((index.source_vocabulary_size, 2)), np.empty(max_length + 1)
        return _count_columns(index, *words, table, t, positions, column, joint, counts, *sums)

    max_length = np.diff(index.source_bounds).max()
    linked, distance = sums = [np.zeros(len(positions.prior.scales)), np.zeros(1)]
    log_likelihood = accumulate_parallel(add_columns, index.partition_words(), sums)
    return linked, distance.item(), log_likelihood


def decode(index: InvertedIndex, table: SparseTable, t: Array, positions: PositionModel) -> tuple[Integers, Array]:
    """Return each target word's most probable position, and each pair's log-likelihood."""
    best, scores = np.empty(len(index.pair), np.uint16), np.empty(len(index.pair))
    table, max_length = table.pad_columns(len(index.starts) - 1), np.diff(index.source_bounds).max()

    def decode_columns(first: int, last: int) -> None:
        column, joint = np.full((index.source_vocabulary_size, 2), UNSEEN_PROBABILITY), np.empty(max_length + 1)
        _decode_columns(index, first, last, table, t, positions, column, joint, best, scores)

    index.map_ranges(decode_columns)
    in_order, totals = np.empty_like(best), np.zeros(len(index.cell_offsets) - 1)
    _restore_order(index, best, scores, in_order, totals)
    return in_order, totals


@kernel
def _restore_order(index: InvertedIndex, best: Integers, scores: Array, in_order: Integers, totals: Array) -> None:
    for occurrence, s in enumerate(index.pair):
        in_order[index.target_bounds[s] + index.position[occurrence]] = best[occurrence]
        totals[s] += scores[occurrence]


@inlined
def _compute_joint(sentence: WordIds, occurrence: int, positions: PositionModel, column: Array, joint: Array) -> float:
    """Set joint[i] = p(position i, the word), and return the sum."""
    n, prior = len(sentence), positions.prior
    if len(prior.scales):
        prefetch(prior.scales, (positions.rows[min(occurrence + PREFETCH_DISTANCE, len(positions.rows) - 1)], 0), 1)
        row = positions.rows[occurrence]
        left, right, slopes = prior.scales[row, 0], prior.scales[row, 1], prior.source_factors[prior.starts[n] :]
        joint[0] = total = prior.p_null * column[0, 0]
        for i in range(n):
            joint[i + 1] = p = column[sentence[i], 0] * abs(min(left * slopes[i + 1, 0], right * slopes[i + 1, 1]))
            total += p
    else:
        share = 1 / (n + prior.p_null)
        joint[0] = total = prior.p_null * share * column[0, 0]
        for i in range(n):
            joint[i + 1] = p = column[sentence[i], 0] * share
            total += p
    return total


@kernel
def _count_columns(
    index: InvertedIndex,
    first: int,
    last: int,
    table: SparseTable,
    t: Array,
    positions: PositionModel,
    column: Array,  # each source word's probability and count
    joint: Array,
    counts: Array,
    linked: Array,
    distance: Array,
) -> float:
    score = 0.0
    for f in range(first, last):
        for k in range(table.starts[f], table.starts[f + 1]):
            column[table.rows[k], 0], column[table.rows[k], 1] = t[k], 0.0
        for occurrence in range(index.starts[f], index.starts[f + 1]):
            sentence = get_source_sentence(index, occurrence)
            total = _compute_joint(sentence, occurrence, positions, column, joint)
            inverse, n = 1 / total, len(sentence)
            score += math.log(total)
            column[0, 1] += joint[0] * inverse
            if len(linked):
                row = positions.rows[occurrence]
                offset, weighted_distance = -n * positions.prior.scales[row, 2], 0.0
                for i in range(n):
                    column[sentence[i], 1] += joint[i + 1] * inverse
                    offset += 1
                    weighted_distance += joint[i + 1] * abs(offset)
                distance[0] += weighted_distance * inverse / n
                linked[row] += 1 - joint[0] * inverse
            else:
                for i in range(n):
                    column[sentence[i], 1] += joint[i + 1] * inverse
        for k in range(table.starts[f], table.starts[f + 1]):
            counts[k] = column[table.rows[k], 1]
    return score


@kernel
def _decode_columns(
    index: InvertedIndex,
    first: int,
    last: int,
    table: SparseTable,
    t: Array,
    positions: PositionModel,
    column: Array,
    joint: Array,
    best: Integers,
    scores: Array,
) -> None:
    for f in range(first, last):
        if index.starts[f] == index.starts[f + 1]:
            continue
        for k in range(table.starts[f], table.starts[f + 1]):
            column[table.rows[k], 0] = t[k]
        for occurrence in range(index.starts[f], index.starts[f + 1]):
            sentence = get_source_sentence(index, occurrence)
            scores[occurrence] = math.log(_compute_joint(sentence, occurrence, positions, column, joint))
            best[occurrence] = find_argmax(joint[: len(sentence) + 1])
        for k in range(table.starts[f], table.starts[f + 1]):
            column[table.rows[k], 0] = UNSEEN_PROBABILITY


@inlined
def find_argmax(row: Array) -> int:
    """Return the index of the maximum of `row`. NULL wins a tie, then the first word."""
    maximum = 0.0
    for p in row:
        maximum = max(maximum, p)
    for i in range(len(row)):
        if row[i] * TIE_FACTOR >= maximum:
            return i
    return 0
