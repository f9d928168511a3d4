"""One EM step of `latentia align`, on the dense arguments of its Pyro programs, so that `verify` can compare them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latentia.alignment.corpus import Corpus, CorpusSide, compute_offsets, compute_positions
from latentia.alignment.derived_updates import get_row_normalizer
from latentia.alignment.directed import TrainingConfig, run_m_step
from latentia.alignment.engine import SparseEngine, SparseLayout
from latentia.inference.problem import Params
from latentia.runtime.array_types import Array, Integers


def run_dense_step(model: str, call: Mapping[str, Any], params: Params) -> tuple[Array, Array, Params]:
    """Return each pair's log p(f | e), the posterior (target words × L, NULL first) and the updated parameters."""
    source, target = np.asarray(call["source"]), np.asarray(call["target"])
    U, V = np.shape(params["translation"])
    corpus = Corpus(
        _build_side(source[:, 1:], np.asarray(call["source_lengths"]) - 1, U),
        _build_side(target, call["target_lengths"], V),
    )
    recipe = TrainingConfig(
        model, 1, True, float(call.get("p_null", 0.08)), 0.0, True, get_row_normalizer(), get_row_normalizer()
    )
    layout = SparseLayout.from_corpus(corpus, recipe.null, recipe.p_null)
    n, m, j = (np.repeat(each, layout.shapes.rows[0] + 1) for each in layout.shapes.rows)
    stored = {
        "translation": (layout.table.rows, layout.table.columns),
        "position": (n, m - 1, j - 1, compute_positions(layout.shapes.rows[0] + 1)),
    }
    old = {name: np.array(np.asarray(value, float)[stored.get(name, ...)]) for name, value in params.items()}
    engine = SparseEngine(corpus, layout)

    widths = np.repeat(corpus.source.lengths + 1, corpus.target.lengths)
    posterior = np.zeros((len(widths), source.shape[1]))
    posterior[np.arange(source.shape[1]) < widths[:, None]] = engine.compute_posterior(old)

    new = run_m_step(engine.run_e_step(old)[0], old, layout, recipe)
    for name in stored.keys() & params.keys():  # a row that the corpus never reads keeps its values
        dense = np.array(params[name], float)
        dense[stored[name][:-1]] = 0
        dense[stored[name]] = new[name]
        new[name] = dense
    return engine.decode(old)[1], posterior, new


def _build_side(padded: Integers, lengths: Any, size: int) -> CorpusSide:
    words = padded[np.arange(padded.shape[1]) < np.asarray(lengths)[:, None]]
    return CorpusSide(words.astype(np.uint32), compute_offsets(lengths), [str(word) for word in range(size)])
