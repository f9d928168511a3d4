"""The E-steps that need a whole pair at once. Each overwrites a corpus's cells, t(f | e), with their posteriors."""

import math

import numpy as np

from latentia.alignment.corpus import Corpus, partition_runs
from latentia.alignment.kernels.by_column import find_argmax
from latentia.alignment.kernels.hmm_recursions import LAYER_COUNT, allocate_workspace, run_forward_backward
from latentia.alignment.kernels.vector_layout import LANES, WIDTH, reshape_prefix, round_to_lanes
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import kernel
from latentia.runtime.simd import full, store
from latentia.runtime.threads import map_parallel


def compute_ibm2_posteriors(corpus: Corpus, cells: Array, position: Array, starts: Integers, counts: Array) -> Array:
    """Add to `counts` and return each pair's log-likelihood. `starts` holds each pair's offset in `position`."""
    scores = np.zeros(len(corpus))
    _normalize_by_position(corpus.source.lengths, corpus.cell_offsets, cells, position, starts, counts, scores)
    return scores


@kernel
def _normalize_by_position(
    n: Integers, bounds: Integers, cells: Array, position: Array, starts: Integers, counts: Array, scores: Array
) -> None:
    for s in range(len(n)):
        for first in range(0, bounds[s + 1] - bounds[s], n[s] + 1):
            row, prior, count = cells[bounds[s] + first :], position[starts[s] + first :], counts[starts[s] + first :]
            total = 0.0
            for i in range(n[s] + 1):
                row[i] *= prior[i]
                total += row[i]
            for i in range(n[s] + 1):
                row[i] /= total
                count[i] += row[i]
            scores[s] += math.log(total)


def compute_hmm_posteriors(corpus: Corpus, cells: Array, jump: Array, p_null: float, counts: Array) -> Array:
    """Add to the jump `counts` and return each pair's log-likelihood."""
    scores, jumps = np.zeros(len(corpus)), np.tile(jump, (corpus.target.lengths.max() + 1, 1))

    def process_block(pairs: tuple[int, int]) -> Array:
        part, block_counts = corpus.slice_pairs(*pairs), np.zeros_like(jumps)
        block_cells, scratch = cells[corpus.cell_offsets[pairs[0]] :], allocate_workspace(part, len(jump), 1)
        _run_recursions(
            part.source.lengths,
            part.cell_offsets,
            block_cells,
            jumps,
            p_null,
            scratch,
            block_counts,
            scores[pairs[0] :],
        )
        return block_counts.sum(0)

    counts += sum(map_parallel(process_block, partition_runs(corpus.cell_offsets, min(64, 1 + len(cells) // 2**17))))
    return scores


@kernel
def _run_recursions(
    n: Integers,
    bounds: Integers,
    cells: Array,
    jumps: Array,
    p_null: float,
    scratch: Array,
    counts: Array,
    scores: Array,
) -> None:
    for s in range(len(n)):
        pair_cells = reshape_prefix(cells[bounds[s] :], (bounds[s + 1] - bounds[s]) // (n[s] + 1), n[s] + 1)
        padded = reshape_prefix(scratch[LAYER_COUNT], len(pair_cells), round_to_lanes(n[s] + 1))
        for j in range(len(pair_cells)):
            store(padded, (j, padded.shape[1] - LANES), full(0.0, WIDTH))
            for i in range(n[s] + 1):
                padded[j, i] = pair_cells[j, i] * (1 - p_null)
            padded[j, 0] = pair_cells[j, 0] * p_null
        scores[s] = run_forward_backward(padded, n[s], jumps, False, counts, scratch)
        for j in range(len(pair_cells)):
            for i in range(n[s] + 1):
                pair_cells[j, i] = padded[j, i]


def find_best_positions(corpus: Corpus, cells: Array) -> Integers:
    best = np.empty(len(corpus.target.words), np.uint16)
    _find_best_positions(np.repeat(corpus.source.lengths + 1, corpus.target.lengths), cells, best)
    return best


@kernel
def _find_best_positions(widths: Integers, cells: Array, best: Integers) -> None:
    first = 0
    for word, width in enumerate(widths):
        best[word] = find_argmax(cells[first : first + width])
        first += width
