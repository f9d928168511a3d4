"""Weighted subsamples of a large problem, on which starts are built and compared."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from latentia.inference.problem import Problem
from latentia.runtime.array_types import Array, Integers

_SEGMENT_LENGTH = 250  # consecutive steps sampled from a long sequence
_BLOCK_ELEMENT_COUNT = 1 << 16  # array elements processed at a time


def subsample_problem(problem: Problem, row_count: int, rng: np.random.Generator) -> Problem:
    """Return about `row_count` rows, weighted to represent all of `problem`, or `problem` if it is under twice that."""
    if problem.row_count <= 2 * row_count or problem.structure == "alignment":
        return problem
    if problem.chain is None:
        rows, weights = _sample_rows(problem, row_count, rng)
        return problem.select_rows(rows, None, weights)
    return problem.select_rows(*_sample_segments(problem.chain.lengths, problem.weights, row_count, rng))


def _sample_rows(problem: Problem, row_count: int, rng: np.random.Generator) -> tuple[Integers, Array]:
    """Return row indices and importance weights. Distant, heavily weighted and labelled rows are oversampled.

    That keeps a small distant cluster in the sample.
    """
    N = problem.row_count
    pilot = rng.integers(N, size=min(row_count, 2000))
    tables = [factor.features for factor in problem.factors if factor.features is not None]
    scales = [compute_column_scales(table[pilot].reshape(len(pilot), -1).astype(float)) for table in tables]
    width = max(1, sum(len(centre) for centre, _ in scales))
    mean_weight = 1.0 if problem.weights is None else problem.weights.mean()
    labelled_count = 0 if problem.labels is None else np.count_nonzero(problem.labels >= 0)

    def iter_blocks() -> Iterator[tuple[Integers, Array]]:
        for first in range(0, N, max(1, _BLOCK_ELEMENT_COUNT // width)):
            block = slice(first, min(N, first + max(1, _BLOCK_ELEMENT_COUNT // width)))
            importance = np.full(block.stop - first, 0.5 if tables else 1.0)
            for table, (centre, scale) in zip(tables, scales, strict=True):
                squares = np.fmax((table[block].reshape(len(importance), -1) - centre) ** 2, 0)  # 0 if missing
                importance += squares @ (0.5 / width / scale**2)
            if problem.labels is not None and labelled_count:
                importance += (problem.labels[block] >= 0) * (0.25 * N / labelled_count)
            weights = np.ones(len(importance)) if problem.weights is None else problem.weights[block]
            probabilities = importance * weights * (row_count / N / mean_weight)
            kept = np.flatnonzero(rng.random(len(importance)) < probabilities)
            yield first + kept, weights[kept] / np.minimum(probabilities[kept], 1)

    rows, weights = map(np.concatenate, zip(*iter_blocks(), strict=True))
    return rows, weights


class SequenceSegments(NamedTuple):
    sequences: Integers  # the sequence that each segment belongs to
    first_rows: Integers
    lengths: Integers


def split_sequences(lengths: Integers, segment_counts: Integers) -> SequenceSegments:
    """Divide each sequence into its entry of `segment_counts` segments, of nearly equal lengths."""
    sequences = np.repeat(np.arange(len(lengths)), segment_counts)
    ranks = np.arange(len(sequences)) - (np.cumsum(segment_counts) - segment_counts)[sequences]
    first_rows = (np.cumsum(lengths) - lengths)[sequences] + lengths[sequences] * ranks // segment_counts[sequences]
    return SequenceSegments(sequences, first_rows, np.diff(first_rows, append=lengths.sum()))


def _sample_segments(
    lengths: Integers, weights: Array | None, size: int, rng: np.random.Generator
) -> tuple[Integers, Integers, Array]:
    """Sample about `size` rows as whole sequences, or segments of long ones. Return their rows, lengths and weights."""
    segment_counts = -(-lengths // _SEGMENT_LENGTH) if lengths.max() > size // 10 else np.ones_like(lengths)
    sequences, first_rows, sizes = split_sequences(lengths, segment_counts)
    weight = np.ones(len(sequences)) if weights is None else weights[sequences]
    order = rng.permutation(np.flatnonzero(weight))
    kept = np.sort(order[: 1 + np.searchsorted(np.cumsum(sizes[order]), size)])
    rows = np.concatenate([np.arange(size) + first for first, size in zip(first_rows[kept], sizes[kept], strict=True)])
    return rows, sizes[kept], weight[kept] * (weight @ sizes) / (weight[kept] @ sizes[kept])


def compute_column_scales(table: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation (1 if it is constant), ignoring NaN in `table` (N × D)."""
    is_observed = ~np.isnan(table)
    shares = is_observed * (1.0 if weights is None else weights[:, None])
    shares /= np.maximum(shares.sum(0), 1e-300)
    origin = np.nan_to_num(table[is_observed.argmax(0), np.arange(table.shape[1])])  # makes a constant column exactly 0
    values = np.where(is_observed, table - origin, 0)
    mean = (shares * values).sum(0)
    deviation = np.sqrt((shares * (values - mean) ** 2).sum(0))
    return origin + mean, np.where(deviation > 0, deviation, 1)
