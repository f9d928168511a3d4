"""One direction's model, trained by plain EM: Model 1, Model 2 in both forms, and the HMM."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from latentia.alignment.corpus import Corpus, compute_offsets
from latentia.alignment.engine import SparseEngine, SparseLayout
from latentia.alignment.kernels.hmm_recursions import MAX_JUMP
from latentia.alignment.links import Links
from latentia.alignment.position_priors import PairShapes
from latentia.alignment.row_updates import MIN_PROBABILITY, RowNormalizer, update_dense_rows, update_rows
from latentia.alignment.sparse_table import Lexicon, build_sparse_table
from latentia.inference.problem import Params
from latentia.inference.sharded.e_step import run_sharded_e_step
from latentia.runtime.array_types import Array
from latentia.runtime.cluster import choose_shard_count, create_shard_pool

TENSION_DELAY = 2  # updates before the first of the tension, which overshoots while the table is nearly uniform
MIN_JUMP_PROBABILITY = 1e-12  # every position stays reachable, so the scaled recursion cannot underflow


@dataclass(frozen=True)
class TrainingConfig:
    model: str  # ibm1, ibm2, ibm2_diagonal or hmm_alignment
    update_count: int
    null: bool
    p_null: float
    tension: float
    learn_tension: bool
    likelihood_update: RowNormalizer  # by maximum likelihood
    translation_update: RowNormalizer  # of the translation table: the same, or the variational one

    @property
    def stages(self) -> list[str]:
        """The model of each update. Those with local maxima start from IBM 1's translation table."""
        return ["ibm1"] * self.update_count * (self.model in ("ibm2", "hmm_alignment")) + [
            self.model
        ] * self.update_count


@dataclass(frozen=True)
class DirectedModel:
    source: Sequence[str]  # the vocabularies
    target: Sequence[str]
    layout: SparseLayout
    params: Params
    length_ratio: float  # the mean of m / n

    def decode(self, corpus: Corpus) -> tuple[Links, Array]:
        """Return the links, and each pair's log p(m | n) + log p(f | e), with fast_align's Poisson length model."""
        engine, params = self._build_engine(corpus)
        best, scores = engine.decode(params)
        m, rate = corpus.target.lengths, 0.05 + corpus.source.lengths * self.length_ratio
        log_factorial = np.log(np.arange(m.max() + 1).clip(1)).cumsum()
        return Links.from_best_positions(corpus, best), scores + m * np.log(rate) - rate - log_factorial[m]

    def compute_posterior(self, corpus: Corpus) -> Array:
        engine, params = self._build_engine(corpus)
        return engine.compute_posterior(params)

    def build_lexicon(self) -> Lexicon:
        table = self.layout.table
        kept = slice(None) if self.layout.null else table.rows > 0
        return Lexicon(
            self.source, self.target, table.rows[kept], table.columns[kept], self.params["translation"][kept]
        )

    @cached_property
    def _word_ids(self) -> list[dict[str, int]]:
        return [{word: index for index, word in enumerate(words)} for words in (self.source, self.target)]

    def _build_engine(self, corpus: Corpus) -> tuple[SparseEngine, Params]:
        if corpus.source.vocabulary is not self.source:
            corpus = Corpus(
                corpus.source.map_vocabulary(self._word_ids[0]), corpus.target.map_vocabulary(self._word_ids[1])
            )
        shapes, params = PairShapes.from_corpus(corpus), dict(self.params)
        if np.array_equal(shapes.keys, self.layout.shapes.keys):
            return SparseEngine(corpus, self.layout), params
        if "position" in params:  # lengths that were not in the training corpus get IBM 1's prior
            params["position"] = self.layout.shapes.copy_shared_rows(
                params["position"], shapes, shapes.build_uniform_table(self.layout.null)
            )
        return SparseEngine(corpus, replace(self.layout, shapes=shapes)), params


class DirectedState(NamedTuple):
    params: dict[str, Array]
    log_likelihood: float  # before the update that gave `params`
    update_count: int


@dataclass(frozen=True)
class DirectedEM:
    """EM through the stages of `config`, as an `Algorithm`."""

    config: TrainingConfig
    layout: SparseLayout
    e_step: Callable[[Params], tuple[Any, float]]  # returns the expected counts and the log-likelihood

    def init(self, params: dict[str, Array]) -> DirectedState:
        return DirectedState(params, np.nan, 0)

    def step(self, state: DirectedState) -> DirectedState:
        config, index = self.config, state.update_count
        params = _add_initial_params(state.params, config.stages[index], self.layout, config)
        counts, log_likelihood = self.e_step(params)
        if index < min(TENSION_DELAY, config.update_count - 1):
            config = replace(config, learn_tension=False)
        return DirectedState(run_m_step(counts, params, self.layout, config), log_likelihood, index + 1)


def train_directed(
    corpus: Corpus, config: TrainingConfig, report: Callable[[float], None], client: Any = None
) -> DirectedModel:
    """Train a model, calling `report` with the log-likelihood before each update. A Dask `client` runs the E-steps."""
    layout = SparseLayout.from_corpus(corpus, config.null, config.p_null)
    with closing(create_shard_pool(split_shards(corpus, layout, choose_shard_count(client)), client)) as engines:

        def expect_in_place(params: Params) -> tuple[Any, float]:
            """Overwrite the translation table with its counts, since it is most of the memory."""
            [result] = engines.map_shards(partial(SparseEngine.run_e_step, params=params, overwrite=True))
            return result

        em = DirectedEM(config, layout, expect_in_place if client is None else partial(run_sharded_e_step, engines))
        state = em.init({"translation": np.full(len(layout.table.rows), 1 / (len(corpus.target.vocabulary) - 1))})
        for _ in config.stages:
            state = em.step(state)
            report(state.log_likelihood)
    n, m = corpus.source.lengths, corpus.target.lengths
    params, length_ratio = _add_initial_params(state.params, config.model, layout, config), np.mean(m[n > 0] / n[n > 0])
    return DirectedModel(corpus.source.vocabulary, corpus.target.vocabulary, layout, params, float(length_ratio))


def build_from_lexicon(lexicon: Lexicon, config: TrainingConfig, length_ratio: float) -> DirectedModel:
    """Return a model with the translation table `lexicon`, and the initial values of its other parameters."""
    source, target, rows, columns, probabilities = lexicon
    table, t = build_sparse_table(rows, columns, probabilities, (len(source), len(target)))
    layout = SparseLayout(table, PairShapes(np.empty(0, np.int64)), config.null, config.p_null * config.null)
    params = _add_initial_params({"translation": np.maximum(t, MIN_PROBABILITY)}, config.model, layout, config)
    return DirectedModel(source, target, layout, params, length_ratio)


def run_m_step(counts: Params, params: Params, layout: SparseLayout, config: TrainingConfig) -> dict[str, Array]:
    """Return the updated parameters. `counts` is overwritten."""
    new = {**params, "translation": update_rows(counts["translation"], layout.table.rows, config.translation_update)}
    if "position" in params:
        widths = layout.shapes.rows[0] + 1
        rows = np.repeat(np.arange(len(widths), dtype=np.uint32), widths)
        new["position"] = update_rows(counts["position"], rows, config.likelihood_update)
        new["position"][compute_offsets(widths)[:-1]] *= layout.null
    elif "jump" in params:
        new["jump"] = np.fmax(update_dense_rows(counts["jump"], config.likelihood_update), MIN_JUMP_PROBABILITY)
    elif "tension" in params and config.learn_tension:
        links, distance, old = counts["linked"], float(counts["distance"]), float(params["tension"])
        new["tension"] = np.array(layout.diagonal.optimize_tension(links, distance, old))
    return new


def split_shards(corpus: Corpus, layout: SparseLayout, count: int) -> list[Callable[[], SparseEngine]]:
    return [partial(SparseEngine, part, layout) for part in corpus.split_blocks(count)]


def _add_initial_params(
    params: dict[str, Array], model: str, layout: SparseLayout, config: TrainingConfig
) -> dict[str, Array]:
    """Return `params` with the initial value of any parameter of `model` that it lacks."""
    if model == "ibm2" and "position" not in params:
        return params | {"position": layout.shapes.build_uniform_table(layout.null)}
    starts = {
        "ibm2_diagonal": {"tension": np.array(float(config.tension))},
        "hmm_alignment": {"jump": np.full(2 * MAX_JUMP + 1, 1 / (2 * MAX_JUMP + 1))},
    }
    return starts.get(model, {}) | params
