"""Sentence pairs as arrays of word ids. Id 0 of each vocabulary is NULL, which occurs in no sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from latentia.runtime.array_types import Integers

WordIds = NDArray[np.uint32]  # unsigned, so that Numba omits the check for a negative index
NULL = ""


def compute_offsets(lengths: Integers) -> Integers:
    """Return the start of each concatenated run of `lengths`, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def compute_positions(lengths: Integers) -> Integers:
    """Return each item's index within its run, for concatenated runs of `lengths`.

    >>> compute_positions(np.array([2, 0, 3]))
    array([0, 1, 0, 1, 2])
    """
    bounds = compute_offsets(lengths)
    return np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)


def partition_runs(bounds: Integers, count: int) -> list[tuple[int, int]]:
    """Partition the runs that `bounds` delimits into at most `count` ranges of about equal size."""
    inner = np.searchsorted(bounds, np.linspace(0, bounds[-1], count + 1)[1:-1])
    return list(pairwise(sorted({0, *inner.tolist(), len(bounds) - 1})))


@dataclass(frozen=True)
class CorpusSide:
    words: WordIds  # of all sentences, concatenated
    bounds: Integers
    vocabulary: Sequence[str]

    @cached_property
    def lengths(self) -> Integers:
        return np.diff(self.bounds)

    def slice_sentences(self, first: int, last: int) -> CorpusSide:
        bounds = self.bounds[first : last + 1]
        return CorpusSide(self.words[bounds[0] : bounds[-1]], bounds - bounds[0], self.vocabulary)

    def mask_sentences(self, kept: NDArray[np.bool_]) -> CorpusSide:
        """Return this side with each sentence emptied where `kept` is false."""
        return CorpusSide(
            self.words[np.repeat(kept, self.lengths)], compute_offsets(self.lengths * kept), self.vocabulary
        )

    def get_sentence(self, index: int) -> list[str]:
        return [self.vocabulary[word] for word in self.words[self.bounds[index] : self.bounds[index + 1]].tolist()]

    def map_vocabulary(self, word_ids: Mapping[str, int]) -> CorpusSide:
        """Return this side encoded by `word_ids`, with one extra id for all unknown words."""
        new = np.array([word_ids.get(word, len(word_ids)) for word in self.vocabulary], np.uint32)
        return replace(self, words=new[self.words], vocabulary=[*word_ids, NULL])


@dataclass(frozen=True)
class Corpus:
    """A model conditions on the source, of n words, and generates the target, of m. Both are empty, or neither is.

    The *cells* of a pair are an m × (n + 1) matrix, with NULL in column 0. Those of a corpus are concatenated.
    """

    source: CorpusSide
    target: CorpusSide

    def __len__(self) -> int:
        return len(self.source.bounds) - 1

    @cached_property
    def cell_offsets(self) -> Integers:
        """The index of each pair's first cell, shape (pairs + 1,)."""
        return compute_offsets((self.source.lengths + 1) * self.target.lengths)

    @property
    def sides(self) -> tuple[CorpusSide, CorpusSide]:
        return self.source, self.target

    @property
    def swapped(self) -> Corpus:
        return Corpus(self.target, self.source)

    def slice_pairs(self, first: int, last: int) -> Corpus:
        return Corpus(self.source.slice_sentences(first, last), self.target.slice_sentences(first, last))

    def split_blocks(self, count: int) -> list[Corpus]:
        """Split into at most `count` consecutive blocks with about equal cell counts."""
        return [self.slice_pairs(first, last) for first, last in partition_runs(self.cell_offsets, count)]
