"""The E-step of every alignment model, on one shard of a corpus.

The parameters say which model it is. All have "translation", a value for each entry of the table. Model 1 has no
more; Model 2 has "position" or "tension"; the HMM has "jump". Statistics are plain arrays, which add across shards.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from latentia.alignment.corpus import Corpus, WordIds, compute_offsets
from latentia.alignment.kernels import by_column, by_pair
from latentia.alignment.position_priors import DiagonalPrior, PairShapes
from latentia.alignment.sparse_table import (
    InvertedIndex,
    SparseTable,
    build_cooccurrence_table,
    build_inverted_index,
    gather_cells,
    scatter_cells,
)
from latentia.inference.problem import Params
from latentia.runtime.array_types import Array, Integers

BLOCK_CELL_COUNT = 2**22  # cells held at once, or as many as the table has entries, since each block reads most of it


@dataclass(frozen=True)
class SparseLayout:
    """The parameter layout that all shards share."""

    table: SparseTable
    shapes: PairShapes
    null: bool
    p_null: float  # for the diagonal model and the HMM; 0 without NULL

    @staticmethod
    def from_corpus(corpus: Corpus, null: bool, p_null: float) -> SparseLayout:
        return SparseLayout(
            build_cooccurrence_table(build_inverted_index(corpus)), PairShapes.from_corpus(corpus), null, p_null * null
        )

    @cached_property
    def diagonal(self) -> DiagonalPrior:
        return DiagonalPrior(self.shapes)


@dataclass(frozen=True)
class SparseEngine:
    corpus: Corpus
    layout: SparseLayout

    def run_e_step(self, params: Params, hard: bool = False, overwrite: bool = False) -> tuple[dict[str, Array], float]:
        """Return the expected counts and the log-likelihood. With `overwrite`, the counts may replace the table."""
        assert not hard
        table, t = self.layout.table, params["translation"]
        if _is_separable(params):
            counts = t if overwrite else np.empty_like(t)
            linked, distance, score = by_column.compute_counts(
                self._index, table, t, self._build_position_model(params), counts
            )
            return {"translation": counts, "linked": linked, "distance": np.array(distance)}, score
        statistics, score = _allocate_counts(params), 0.0
        for _, index, cells, scores in self._iter_posteriors(params, statistics):
            scatter_cells(cells, index, table, statistics["translation"])
            score += scores.sum()
        return statistics, score

    def decode(self, params: Params) -> tuple[Integers, Array]:
        """Return each target word's most probable position, by its marginal, and each pair's log-likelihood."""
        if _is_separable(params):
            return by_column.decode(
                self._index, self.layout.table, params["translation"], self._build_position_model(params)
            )
        decoded = [
            (by_pair.find_best_positions(block, cells), scores)
            for block, _, cells, scores in self._iter_posteriors(params, _allocate_counts(params))
        ]
        return np.concatenate([best for best, _ in decoded]), np.concatenate([scores for _, scores in decoded])

    def compute_posterior(self, params: Params) -> Array:
        """Return the posterior probability of every cell of the corpus."""
        shapes = self.layout.shapes
        if "tension" in params:
            params = {**params, "position": shapes.build_diagonal_table(float(params["tension"]), self.layout.p_null)}
        elif _is_separable(params):
            params = {**params, "position": shapes.build_uniform_table(self.layout.null)}
        return np.concatenate([cells for _, _, cells, _ in self._iter_posteriors(params, _allocate_counts(params))])

    @cached_property
    def _index(self) -> InvertedIndex:
        return build_inverted_index(self.corpus)

    @cached_property
    def _rows(self) -> WordIds:
        first = compute_offsets(self.layout.shapes.m)[self.layout.shapes.find_indices(self.corpus)].astype(np.uint32)
        return first[self._index.pair] + self._index.position.astype(np.uint32)

    def _build_position_model(self, params: Params) -> by_column.PositionModel:
        if "tension" not in params:
            return by_column.make_uniform_positions(self.layout.null)
        return by_column.PositionModel(
            self.layout.diagonal.factorize_prior(float(params["tension"]), self.layout.p_null), self._rows
        )

    def _iter_posteriors(self, params: Params, counts: Params) -> Iterator[tuple[Corpus, InvertedIndex, Array, Array]]:
        table, shapes, t = self.layout.table, self.layout.shapes, params["translation"]
        for block in self.corpus.split_blocks(1 + self.corpus.cell_offsets[-1] // max(BLOCK_CELL_COUNT, len(t))):
            index, cells = build_inverted_index(block), np.empty(block.cell_offsets[-1])
            gather_cells(table, t, by_column.UNSEEN_PROBABILITY, index, cells)
            if "jump" in params:
                scores = by_pair.compute_hmm_posteriors(
                    block, cells, params["jump"], self.layout.p_null, counts["jump"]
                )
            else:
                starts = shapes.cell_offsets[shapes.find_indices(block)]
                scores = by_pair.compute_ibm2_posteriors(block, cells, params["position"], starts, counts["position"])
            yield block, index, cells, scores


def _is_separable(params: Params) -> bool:
    """Return whether the E-step can run one column of the translation table at a time."""
    return "jump" not in params and "position" not in params


def _allocate_counts(params: Params) -> dict[str, Array]:
    return {name: np.zeros(np.shape(value)) for name, value in params.items()}
