"""Both directions of the HMM, trained to agree (Liang, Taskar and Klein 2006). The E-step is in `by_agreement.py`.

The directions share one table of counts. Training uses leave-one-out estimates: otherwise a rare word would keep its
first links. The first rounds read only a sample of a large corpus.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from latentia.alignment.corpus import Corpus, CorpusSide, WordIds
from latentia.alignment.kernels.by_agreement import (
    FEATURE_COUNT,
    INVERSE_P,
    LINKED,
    SEEN,
    SIGNATURE,
    SIZE,
    SPARE_LAYER_COUNT,
    AgreementHyperparameters,
    BlockSide,
    Float32Array,
    WordParameters,
    combine_posteriors,
)
from latentia.alignment.kernels.hmm_recursions import MAX_JUMP, allocate_workspace
from latentia.alignment.kernels.vector_layout import LANES
from latentia.alignment.links import Links
from latentia.alignment.row_updates import RowNormalizer, update_dense_rows, update_rows
from latentia.alignment.sparse_table import Lexicon, SparseTable, build_inverted_index, build_sparse_table, gather_cells
from latentia.alignment.spelling import Signatures, compute_signatures, fold_case, get_prefix
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.threads import Scratch, map_parallel, use_single_thread

PREFIX_LENGTHS = 3, 5, None  # the back-off levels, in letters; the last is the whole word
BACKOFF_PSEUDO_COUNTS = 10.0, 20.0, 20.0  # the weight of the next shorter prefix's estimate, in links
COGNATE_PRIOR = 0.15  # the prior probability that a word translates to the same spelling
DICE_THRESHOLD = 0.3  # spellings with a lower Dice coefficient get no cognate prior
GUIDE_SMOOTHING = 0.1  # added to one direction's posterior where it reweights the other's emissions
SMALL_CORPUS_WORD_COUNT = 10_000
NULL_PRIOR = 5.0  # the pseudo-count of the corpus-wide rate of unlinked words
JUMP_PRIOR = 150.0  # the pseudo-count of the corpus-wide jump distribution
JUMP_CLASS_COUNT = 1000  # the most frequent words each have a jump distribution
DISCOUNT = 0.5  # subtracted from each count when decoding, since leave-one-out is impossible on new text
BLOCK_CELL_COUNT, MAX_BLOCK_COUNT = 2**20, 128
FULL_ROUND_COUNT = 2  # the last rounds read every block
MAX_JUMP_BLOCK_COUNT = 24  # the jumps are estimated from at most this many blocks
MAX_PRUNE_THRESHOLD, PRUNE_THRESHOLD_PER_CELL = 0.003, 1e-10  # a link with a lower posterior is dropped
BUCKET_COUNT = 2 * MAX_JUMP + 1
JUMP_PSEUDO_COUNTS = np.array([0.3, *np.exp(-abs(np.arange(-MAX_JUMP, MAX_JUMP - 1)) / 2) + 0.02, 0.3])  # mode at +1


class WordCounts(NamedTuple):
    """One side's counts, indexed by word id. The field names are part of the saved format."""

    frequency: Array  # in the corpus
    seen: Array  # in the last round
    linked: Array
    jumps: Array  # 2 × KINDS × BUCKETS


class SpellingFeatures(NamedTuple):
    """The stem ids and the spelling signature of each word in a vocabulary."""

    stems: WordIds  # levels × words; 0 for a stem that was not in the training corpus
    signature: Signatures


class BlockCounts(NamedTuple):
    """One block's contribution to the counts, which the next round leaves out."""

    cells: WordIds
    weights: Float32Array
    linked: tuple[Float32Array, Float32Array]  # expected links of each token, for each side


class StemVocabulary:
    """One side's vocabulary in training, grouped by prefix at each level."""

    def __init__(self, words: Sequence[str]) -> None:
        self.words, forms = words, [fold_case(word) for word in words]
        self.stem_indices: list[dict[str, int]] = [{} for _ in PREFIX_LENGTHS]
        stems = [
            [numbers.setdefault(get_prefix(form, letters), len(numbers)) for form in forms]
            for numbers, letters in zip(self.stem_indices, PREFIX_LENGTHS, strict=True)
        ]
        self.stems = [list(numbers) for numbers in self.stem_indices]
        self.features = SpellingFeatures(np.array(stems, np.uint32), compute_signatures(forms))

    def compute_features(self, words: Sequence[str]) -> SpellingFeatures:
        if words is self.words:
            return self.features
        forms = [fold_case(word) for word in words]
        stems = [
            [numbers.get(get_prefix(form, letters), 0) for form in forms]
            for numbers, letters in zip(self.stem_indices, PREFIX_LENGTHS, strict=True)
        ]
        return SpellingFeatures(np.array(stems, np.uint32), compute_signatures(forms))

    def sum_by_stem(self, counts: Array) -> list[Array]:
        """Return `counts`, indexed by word id, summed by stem at each level."""
        return [np.bincount(stems, counts).astype(float) for stems in self.features.stems]


class StemParameters:
    """One side's parameters, by stem."""

    def __init__(self, vocabulary: StemVocabulary, word_counts: WordCounts, update: RowNormalizer) -> None:
        frequency = vocabulary.sum_by_stem(word_counts.frequency)
        self.inverse_probability = [word_counts.frequency.sum() / np.maximum(counts, 1) for counts in frequency]
        self.linked, self.seen = (
            vocabulary.sum_by_stem(word_counts.linked),
            vocabulary.sum_by_stem(word_counts.seen)[-1],
        )
        self.unlinked = (word_counts.seen.sum() - word_counts.linked.sum() + 1) / (word_counts.seen.sum() + 2)
        most_frequent = np.argsort(-frequency[-1][1:], kind="stable")[: JUMP_CLASS_COUNT - 2] + 1
        self.jump_class = np.ones(len(frequency[-1]), np.int64)
        self.jump_class[most_frequent] = np.arange(2, len(most_frequent) + 2)
        marginal = update_dense_rows(word_counts.jumps[0].sum(0) + JUMP_PSEUDO_COUNTS, update)
        self.jumps = update_dense_rows(word_counts.jumps + JUMP_PRIOR * marginal, update)
        self.jumps[1] /= marginal

    def build_word_parameters(self, features: SpellingFeatures) -> WordParameters:
        stems, signature = features
        columns = np.empty((len(signature), FEATURE_COUNT))
        for k, level in enumerate(stems):
            columns[:, INVERSE_P + k], columns[:, LINKED + k] = (
                self.inverse_probability[k][level],
                self.linked[k][level],
            )
        columns[:, SEEN], columns[:, SIZE] = self.seen[stems[-1]], np.bitwise_count(signature).sum(1)
        columns[:, SIGNATURE:] = signature.view(float)
        return WordParameters(stems, columns, self.jump_class[stems[-1]], self.jumps, self.unlinked)


@dataclass(frozen=True)
class AgreementModel:
    vocabularies: tuple[StemVocabulary, StemVocabulary]
    word_counts: tuple[WordCounts, WordCounts]
    table: SparseTable  # of the words as written, with the right side's as columns
    counts: Array
    p_null: float
    update: RowNormalizer
    discount: float = DISCOUNT

    def decode(self, corpus: Corpus, threshold: float) -> tuple[Links, Array]:
        """Return the links with a posterior above `threshold`, and each pair's mean log p(f | e) / p(f)."""
        e_step = AgreementEStep(self, corpus)

        def decode_block(block: Corpus) -> tuple[Links, Array]:
            cells, scores, _ = e_step(block, decoding=True)
            return Links.from_coordinates(*_locate_cells(block, np.flatnonzero(cells > threshold)), len(block)), scores

        decoded = map_parallel(decode_block, _split_blocks(corpus))
        return Links.join_parts([links for links, _ in decoded]), np.concatenate([scores for _, scores in decoded])

    def compute_posterior(self, corpus: Corpus) -> Array:
        return AgreementEStep(self, corpus)(corpus, decoding=True)[0].copy()

    @property
    def prior_scale(self) -> float:
        """The factor on the priors and the discount, which would otherwise outweigh a small corpus's counts."""
        return float(np.clip(self.word_counts[0].frequency.sum() / SMALL_CORPUS_WORD_COUNT, 0.05, 1))

    @cached_property
    def stem_parameters(self) -> list[StemParameters]:
        return [StemParameters(*side, self.update) for side in zip(self.vocabularies, self.word_counts, strict=True)]

    @cached_property
    def levels(self) -> list[tuple[SparseTable, Array]]:
        pooled = map_parallel(self._sum_by_stem, range(len(PREFIX_LENGTHS)))
        return [(table, np.maximum(counts - self.discount * self.prior_scale, 0)) for table, counts in pooled]

    def build_lexicon(self, reverse: bool) -> Lexicon:
        """Return the unsmoothed translation probabilities between case-folded words."""
        (table, counts), step = self._sum_by_stem(-1), -1 if reverse else 1
        source, target = [vocabulary.stems[-1] for vocabulary in self.vocabularies[::step]]
        rows, columns = (table.rows, table.columns)[::step]
        return Lexicon(source, target, rows, columns, update_rows(counts, rows, self.update))

    def _sum_by_stem(self, level: int) -> tuple[SparseTable, Array]:
        left, right = self.vocabularies
        rows, columns = left.features.stems[level][self.table.rows], right.features.stems[level][self.table.columns]
        return build_sparse_table(
            rows, columns, self.counts, (len(left.stem_indices[level]), len(right.stem_indices[level]))
        )


class AgreementEStep:
    """The E-step of `model` on the blocks of one corpus."""

    def __init__(self, model: AgreementModel, corpus: Corpus) -> None:
        self.vocabularies, self.levels, self.scratch = model.vocabularies, model.levels, Scratch()
        self.hyperparameters = AgreementHyperparameters(
            tuple(alpha * model.prior_scale for alpha in BACKOFF_PSEUDO_COUNTS),
            model.p_null,
            NULL_PRIOR,
            COGNATE_PRIOR,
            DICE_THRESHOLD,
            GUIDE_SMOOTHING,
        )
        self.word_parameters = [
            parameters.build_word_parameters(vocabulary.compute_features(side.vocabulary))
            for parameters, vocabulary, side in zip(model.stem_parameters, self.vocabularies, corpus.sides, strict=True)
        ]

    def __call__(
        self, block: Corpus, left_out: BlockCounts | None = None, count_jumps: bool = False, decoding: bool = False
    ) -> tuple[Array, Array, list[BlockSide]]:
        """Return each cell's weight (valid until this thread's next call), each pair's score and each side's counts.

        `left_out` is subtracted from the model's counts. Jump counts are accumulated only if `count_jumps`.
        """
        counts = self.scratch("counts", len(PREFIX_LENGTHS), block.cell_offsets[-1] + LANES)
        counts[:, -LANES:] = 0
        for level, (table, values) in enumerate(self.levels):
            stemmed = [
                CorpusSide(parameters.stems[level].take(side.words), side.bounds, vocabulary.stems[level])
                for side, parameters, vocabulary in zip(
                    block.sides, self.word_parameters, self.vocabularies, strict=True
                )
            ]
            with use_single_thread():  # the threads already work on separate blocks
                gather_cells(table, values, 0.0, build_inverted_index(Corpus(*stemmed)), counts[level])
            if left_out:
                counts[level, left_out.cells] -= left_out.weights
        sides = [
            BlockSide(
                side.words,
                side.bounds,
                self.word_parameters[side_index],
                left_out.linked[side_index] if left_out else np.empty(0, np.float32),
                np.zeros(len(side.words), np.float32),
                np.zeros((2, JUMP_CLASS_COUNT * count_jumps, BUCKET_COUNT)),
            )
            for side_index, side in enumerate(block.sides)
        ]
        scores = np.zeros(len(block))
        combine_posteriors(
            counts,
            block.cell_offsets,
            *sides,
            self.hyperparameters,
            decoding,
            allocate_workspace(block, BUCKET_COUNT, SPARE_LAYER_COUNT),
            scores,
        )
        return counts[0, :-LANES], scores, sides


class AgreementState(NamedTuple):
    model: AgreementModel
    block_counts: dict[int, BlockCounts]  # by block index; `step` updates it in place, to bound the memory
    mean_score: float  # of a pair, before the update that gave `model`
    rounds_left: int


@dataclass(frozen=True)
class AgreementTraining:
    """Training by agreement, as an `Algorithm`. Each round reads a larger sample of `blocks`."""

    blocks: Sequence[Corpus]
    round_count: int

    def init(self, model: AgreementModel) -> AgreementState:
        return AgreementState(model, {}, np.nan, self.round_count)

    def step(self, state: AgreementState) -> AgreementState:
        indices = range(0, len(self.blocks), _compute_block_stride(len(self.blocks), state.rounds_left))
        model, score = update_model(state.model, {index: self.blocks[index] for index in indices}, state.block_counts)
        return AgreementState(model, state.block_counts, score, state.rounds_left - 1)


def train_by_agreement(
    corpus: Corpus, round_count: int, p_null: float, update: RowNormalizer, report: Callable[[float], None]
) -> AgreementModel:
    """Train a model, calling `report` with each round's mean score per pair."""
    training = AgreementTraining(_split_blocks(corpus), round_count)
    state = training.init(build_untrained_model(corpus, p_null, update))
    while state.rounds_left:
        state = training.step(state)
        report(state.mean_score)
    return replace(state.model, discount=DISCOUNT)


def build_untrained_model(corpus: Corpus, p_null: float, update: RowNormalizer) -> AgreementModel:
    """Return a model with no counts, which aligns by spelling and position alone."""

    def count_words(side: CorpusSide) -> WordCounts:
        frequency = np.bincount(side.words, minlength=len(side.vocabulary)).astype(float)
        return WordCounts(frequency, 0 * frequency, 0 * frequency, np.zeros((2, JUMP_CLASS_COUNT, BUCKET_COUNT)))

    left, right = corpus.sides
    table = SparseTable(np.zeros(len(right.vocabulary) + 1, np.int64), np.empty(0, np.uint32))
    vocabularies = StemVocabulary(left.vocabulary), StemVocabulary(right.vocabulary)
    return AgreementModel(
        vocabularies, (count_words(left), count_words(right)), table, np.empty(0), p_null, update, discount=0.0
    )


def update_model(
    model: AgreementModel, blocks: dict[int, Corpus], block_counts: dict[int, BlockCounts]
) -> tuple[AgreementModel, float]:
    """Run one round on `blocks`, replacing their entries in `block_counts`. Return the new model and the mean score."""
    e_step = AgreementEStep(model, next(iter(blocks.values())))
    counted = list(blocks)[:: 1 + len(blocks) // MAX_JUMP_BLOCK_COUNT]
    cell_count = sum(block.cell_offsets[-1] for block in blocks.values())
    prune_threshold = min(MAX_PRUNE_THRESHOLD, PRUNE_THRESHOLD_PER_CELL * cell_count)
    shape = len(model.vocabularies[0].words), len(model.vocabularies[1].words)

    def count_block(index: int) -> tuple[WordIds, WordIds, Array, list[Array], float]:
        block = blocks[index]
        weights, scores, (left, right) = e_step(block, block_counts.get(index), index in counted)
        cells = np.flatnonzero(weights > prune_threshold)
        block_counts[index] = kept = BlockCounts(
            cells.astype(np.uint32), weights[cells].astype(np.float32), (left.linked, right.linked)
        )
        pair, i, j = _locate_cells(block, cells)
        table, counts = build_sparse_table(
            left.words[left.bounds[pair] + i], right.words[right.bounds[pair] + j], kept.weights, shape
        )
        return table.rows, table.columns, counts, [left.jump_counts, right.jump_counts], scores.sum()

    def sum_word_counts(side: int) -> WordCounts:
        seen, linked = np.zeros((2, shape[side]))
        for index, block in blocks.items():
            seen += np.bincount(block.sides[side].words, minlength=shape[side])
            linked += np.bincount(block.sides[side].words, block_counts[index].linked[side], shape[side])
        return WordCounts(
            model.word_counts[side].frequency,
            seen,
            linked,
            np.sum([both[side] for both in jumps if both[side].size], 0),
        )

    rows, columns, counts, jumps, scores = zip(*map_parallel(count_block, list(blocks)), strict=True)
    table, totals = build_sparse_table(np.concatenate(rows), np.concatenate(columns), np.concatenate(counts), shape)
    new = replace(model, word_counts=(sum_word_counts(0), sum_word_counts(1)), table=table, counts=totals)
    return new, float(sum(scores)) / sum(map(len, blocks.values()))


def _compute_block_stride(block_count: int, rounds_left: int) -> int:
    """Return the stride at which a round samples the blocks. Each round's sample contains the previous round's."""
    return min(4 ** max(0, (rounds_left - FULL_ROUND_COUNT + 1) // 2), 2 ** max(0, block_count.bit_length() - 3))


def _split_blocks(corpus: Corpus) -> list[Corpus]:
    return corpus.split_blocks(min(MAX_BLOCK_COUNT, max(4, corpus.cell_offsets[-1] // BLOCK_CELL_COUNT)))


def _locate_cells(block: Corpus, cells: Integers) -> tuple[Integers, Integers, Integers]:
    """Return the pair index, left position and right position of each of the sorted `cells`."""
    pair = np.repeat(np.arange(len(block)), np.diff(np.searchsorted(cells, block.cell_offsets)))
    j, i = np.divmod(cells - block.cell_offsets[pair], block.source.lengths[pair] + 1)
    return pair, i - 1, j
