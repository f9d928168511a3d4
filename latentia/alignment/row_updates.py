"""The derived update of a table of probabilities, applied to rows that are stored sparsely."""

from typing import Protocol

import numpy as np

from latentia.alignment.corpus import WordIds
from latentia.runtime.array_types import Array
from latentia.runtime.jit import kernel
from latentia.runtime.threads import map_parallel

MIN_PROBABILITY = 1e-100  # a probability that underflowed to 0 could leave a word with no position at all
CHUNK_SIZE = 2**16  # entries, which stay in the cache from one operation to the next


class RowNormalizer(Protocol):
    """A row becomes `compute_entry(counts, Σ compute_summand(counts))`. Both come from IBM 1's derivation."""

    def compute_summand(self, counts: Array) -> Array: ...
    def compute_entry(self, counts: Array, total: Array) -> Array: ...


def update_rows(counts: Array, rows: WordIds, update: RowNormalizer) -> Array:
    """Normalise `counts` in place. `rows` holds the row index of each entry."""
    chunks, totals = (
        [slice(k, k + CHUNK_SIZE) for k in range(0, len(counts), CHUNK_SIZE)],
        np.zeros(rows.max(initial=0) + 1),
    )
    for chunk in chunks:
        _add_by_row(totals, rows[chunk], update.compute_summand(counts[chunk]))

    def update_chunk(chunk: slice) -> None:
        with np.errstate(all="ignore"):  # a row with no counts is never read
            np.fmax(update.compute_entry(counts[chunk], totals.take(rows[chunk])), MIN_PROBABILITY, out=counts[chunk])

    map_parallel(update_chunk, chunks)
    return counts


def update_dense_rows(counts: Array, update: RowNormalizer) -> Array:
    """Return `counts` normalised along the last axis."""
    return update.compute_entry(counts, update.compute_summand(counts).sum(-1, keepdims=True))


@kernel
def _add_by_row(totals: Array, rows: WordIds, values: Array) -> None:
    for k, row in enumerate(rows):
        totals[row] += values[k]
