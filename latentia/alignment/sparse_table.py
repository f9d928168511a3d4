"""The sparse table of word pairs, in compressed sparse column format: a column is a target word, a row a source word.

There are no lookups. A corpus's target tokens are grouped by type, and each type's column is expanded into one dense
buffer, which all its occurrences read. One thread owns each column, so no sum depends on the thread count.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentia.alignment.corpus import Corpus, WordIds, compute_offsets, partition_runs
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import inlined_view, kernel
from latentia.runtime.simd import prefetch
from latentia.runtime.threads import map_parallel

EntryValues = NDArray[np.floating]  # one for each entry of a table
PREFETCH_DISTANCE = 6  # occurrences; their sentences are scattered, and cache misses would dominate


class SparseTable(NamedTuple):
    starts: Integers  # of each target word's entries
    rows: WordIds  # each entry's source word

    @property
    def columns(self) -> WordIds:
        """Each entry's target word."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.uint32), np.diff(self.starts))

    def pad_columns(self, columns: int) -> SparseTable:
        """Return the table padded to `columns` columns, for words that were not in the training corpus."""
        return SparseTable(np.pad(self.starts, (0, max(0, columns + 1 - len(self.starts))), "edge"), self.rows)


class Lexicon(NamedTuple):
    """Translation probabilities t(target[columns[k]] | source[rows[k]])."""

    source: Sequence[str]
    target: Sequence[str]
    rows: WordIds
    columns: WordIds
    probabilities: Array


class InvertedIndex(NamedTuple):
    """The occurrences of each target word in a corpus."""

    starts: Integers  # of each word's occurrences
    pair: WordIds
    position: Integers  # in the target sentence
    source: WordIds
    source_bounds: Integers
    target_bounds: Integers
    cell_offsets: Integers
    source_vocabulary_size: int  # the size of the source vocabulary

    def map_ranges(self, function: Callable[[int, int], Any]) -> list[Any]:
        """Call `function(first, last)` on ranges of target word ids, in parallel."""
        return map_parallel(lambda words: function(*words), self.partition_words())

    def partition_words(self) -> list[tuple[int, int]]:
        return partition_runs(self.starts, min(64, 1 + len(self.pair) // 2**15))


def build_inverted_index(corpus: Corpus) -> InvertedIndex:
    source, target = corpus.source, corpus.target
    starts = compute_offsets(np.bincount(target.words, minlength=len(target.vocabulary)))
    pair, position = np.empty_like(target.words), np.empty(len(target.words), np.uint16)
    _group_occurrences(target.words, target.bounds, starts.copy(), pair, position)
    height = len(source.vocabulary)
    return InvertedIndex(
        starts, pair, position, source.words, source.bounds, target.bounds, corpus.cell_offsets, height
    )


@kernel
def _group_occurrences(
    words: WordIds, bounds: Integers, next_slot: Integers, pair: WordIds, position: Integers
) -> None:
    for s in range(len(bounds) - 1):
        for j, f in enumerate(words[bounds[s] : bounds[s + 1]]):
            pair[next_slot[f]], position[next_slot[f]] = s, j
            next_slot[f] += 1


@inlined_view
def get_source_sentence(index: InvertedIndex, occurrence: int) -> WordIds:
    """Return the source sentence of `occurrence`, and prefetch those of later occurrences."""
    last = len(index.pair) - 1
    prefetch(index.source_bounds, (index.pair[min(occurrence + 2 * PREFETCH_DISTANCE, last)],), 1)
    upcoming = index.source_bounds[index.pair[min(occurrence + PREFETCH_DISTANCE, last)]]
    for line in range(3):
        prefetch(index.source, (upcoming + 16 * line,), 1)
    s = index.pair[occurrence]
    return index.source[index.source_bounds[s] : index.source_bounds[s + 1]]


def build_cooccurrence_table(index: InvertedIndex) -> SparseTable:
    """Return a table with an entry for each two words that share a pair, and for NULL with every target word."""
    sizes = np.zeros(len(index.starts) - 1, np.int64)

    def fill_table(table: SparseTable) -> SparseTable:
        index.map_ranges(
            lambda *words: _collect_rows(
                index, *words, *np.zeros((2, index.source_vocabulary_size + 1), np.uint32), sizes, table
            )
        )
        return table

    fill_table(SparseTable(sizes, np.empty(0, np.uint32)))  # a counting pass: concatenating would double the memory
    return fill_table(SparseTable(compute_offsets(sizes), np.empty(sizes.sum(), np.uint32)))


@kernel
def _collect_rows(
    index: InvertedIndex, first: int, last: int, last_seen: WordIds, rows: WordIds, sizes: Integers, table: SparseTable
) -> None:
    for f in range(first, last):
        count, rows[0], last_seen[0] = int(index.starts[f] < index.starts[f + 1]), 0, f + 1
        for occurrence in range(index.starts[f], index.starts[f + 1]):
            for e in get_source_sentence(index, occurrence):
                rows[np.uint64(count)] = e
                count += last_seen[e] != f + 1  # a branch here would be mispredicted half the time
                last_seen[e] = f + 1
        sizes[f] = count
        for k in range(count if len(table.rows) else 0):
            table.rows[table.starts[f] + k] = rows[k]


def build_sparse_table(
    rows: Integers, columns: Integers, values: EntryValues, shape: tuple[int, int]
) -> tuple[SparseTable, Array]:
    """Return the table and values of the given entries, with duplicates summed."""
    from scipy.sparse import csc_array  # slow to import, and fast_align's models never need it

    matrix = csc_array((values.astype(float), (rows, columns)), shape)
    return SparseTable(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)), matrix.data.copy()


def gather_cells(
    table: SparseTable, values: EntryValues, missing: float, index: InvertedIndex, cells: EntryValues
) -> None:
    """Write the table's value into every cell of a corpus."""
    table = table.pad_columns(len(index.starts) - 1)

    def gather_columns(first: int, last: int) -> None:
        _gather_columns(
            table,
            values,
            missing,
            index,
            first,
            last,
            np.full(index.source_vocabulary_size, missing, values.dtype),
            cells,
        )

    index.map_ranges(gather_columns)


@kernel
def _gather_columns(
    table: SparseTable,
    values: EntryValues,
    missing: float,
    index: InvertedIndex,
    first: int,
    last: int,
    column: EntryValues,
    cells: EntryValues,
) -> None:
    for f in range(first, last):
        if index.starts[f] == index.starts[f + 1]:
            continue
        rows, entries = table.rows[table.starts[f] : table.starts[f + 1]], values[table.starts[f] :]
        for k, e in enumerate(rows):
            column[e] = entries[k]
        for occurrence in range(index.starts[f], index.starts[f + 1]):
            sentence, row = get_source_sentence(index, occurrence), _get_cell_row(index, occurrence, cells)
            row[0] = column[0]
            for i in range(len(sentence)):
                row[i + 1] = column[sentence[i]]
        for e in rows:
            column[e] = missing


def scatter_cells(cells: Array, index: InvertedIndex, table: SparseTable, counts: Array) -> None:
    """Add every cell of a corpus to its entry of `counts`."""
    index.map_ranges(
        lambda first, last: _scatter_columns(
            cells, index, first, last, np.zeros(index.source_vocabulary_size), table, counts
        )
    )


@kernel
def _scatter_columns(
    cells: Array, index: InvertedIndex, first: int, last: int, column: Array, table: SparseTable, counts: Array
) -> None:
    for f in range(first, last):
        if index.starts[f] == index.starts[f + 1]:
            continue
        for occurrence in range(index.starts[f], index.starts[f + 1]):
            sentence, row = get_source_sentence(index, occurrence), _get_cell_row(index, occurrence, cells)
            column[0] += row[0]
            for i in range(len(sentence)):
                column[sentence[i]] += row[i + 1]
        for k in range(table.starts[f], table.starts[f + 1]):
            counts[k] += column[table.rows[k]]
            column[table.rows[k]] = 0.0


@inlined_view
def _get_cell_row(index: InvertedIndex, occurrence: int, cells: EntryValues) -> EntryValues:
    s = index.pair[occurrence]
    return cells[
        index.cell_offsets[s] + index.position[occurrence] * (index.source_bounds[s + 1] - index.source_bounds[s] + 1) :
    ]
