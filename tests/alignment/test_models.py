"""The sparse E-steps and the derived updates, against published values and reference implementations."""

import numpy as np
import pytest
from alignment.textbook import (
    ReferenceAligner,
    compute_diagonal_prior,
    make_random_pairs,
    make_translated_pairs,
    run_forward_backward,
)
from numpy.testing import assert_allclose

import latentia
from latentia.alignment import engine
from latentia.alignment.dense_step import run_dense_step
from latentia.alignment.directed import split_shards
from latentia.alignment.engine import SparseEngine, SparseLayout
from latentia.alignment.inputs import load_corpus
from latentia.api.aligning import score
from latentia.compiler.model_registry import BUILT_INS
from latentia.inference.sharded.e_step import run_sharded_e_step
from latentia.runtime.cluster import create_shard_pool
from latentia.runtime.threads import use_single_thread

HOUSES = [("das haus", "the house"), ("das buch", "the book"), ("ein buch", "a book")]


@pytest.mark.parametrize("options, the, house", [({}, 0.805898, 0.772449), ({"diagonal": True}, 0.999956, 0.999698)])
def test_lexicon_matches_fast_align(options, the, house):
    aligner = latentia.align(HOUSES, **options).aligner
    assert aligner.translations("das")[0] == ("the", pytest.approx(the, abs=1e-6))
    assert aligner.translations("haus")[0] == ("house", pytest.approx(house, abs=1e-6))


@pytest.mark.parametrize("model", ["ibm1", "ibm2"])
def test_repeated_word_counts_each_occurrence(model):
    aligner = latentia.align([("a", "x x y")], model=model).aligner
    assert aligner.translations("a")[0] == ("x", pytest.approx(2 / 3))


def test_ties_prefer_null_then_first_word():
    assert latentia.align([("a b", "x y")]).links == [[]]
    assert latentia.align([("a b", "x y")], null=False).links == [[(0, 0), (0, 1)]]
    assert latentia.align([("a a a", "x y")], null=False, diagonal=True).links == [[(0, 0), (2, 1)]]


@pytest.mark.parametrize("null", [True, False])
@pytest.mark.parametrize("alpha", [None, 0.3])
@pytest.mark.parametrize("model", ["ibm1", "diagonal", "learnt", "against", "ibm2", "hmm"])
def test_training_matches_reference(model, alpha, null):
    pairs = make_random_pairs(12, 3 if model == "hmm" else 7)
    reference = ReferenceAligner(pairs, null, 0.15, alpha)
    options = {"null": null, "p_null": 0.15, "iterations": 5, "variational": bool(alpha), "alpha": alpha or 1}
    if model in ("ibm2", "hmm"):
        history = [reference.step() for _ in range(4)]
        reference.position, reference.jump = ({}, None) if model == "ibm2" else (None, np.full(17, 1 / 17))
        history += [reference.step() for _ in range(4)]
        options |= {"model": model, "agreement": False}
    else:
        reference.tension = {"diagonal": 3.0, "learnt": 3.0, "against": -2.0}.get(model)
        options |= {"tension": reference.tension, "learn_tension": model == "learnt"}
        history = [reference.step(model == "learnt" and step >= 2) for step in range(4)]
    result, tolerance = latentia.align(pairs, **options), 1e-5 if model == "learnt" else 1e-9
    assert_allclose(result.history, history, rtol=tolerance)
    ratio = np.mean([len(target) / len(source) for source, target in pairs])
    for (source, target), links, pair_score in zip(pairs, result.links, result.scores, strict=True):
        log_likelihood, posterior, _ = reference.infer_pair(source, target)
        rate, m = 0.05 + ratio * len(source), len(target)
        assert pair_score == pytest.approx(
            log_likelihood + np.log(rate**m * np.exp(-rate) / np.prod(range(1, m + 1))), tolerance
        )
        assert_allclose(result.aligner.posterior(source, target), posterior[:, 1:].T, atol=tolerance)
        assert links == [(i - 1, j) for j, i in enumerate(posterior.round(11).argmax(1)) if i]


@pytest.mark.parametrize("max_jump", [1, 2, 8, 11])
def test_long_jumps_and_all_vector_lengths(max_jump):
    rng = np.random.default_rng(max_jump)
    pairs = [
        ([f"e{i}" for i in range(n)], [f"f{j}" for j in range(m)])
        for n, m in [(33, 4), (7, 9), (8, 2), (1, 3), (16, 5), (15, 1)]
    ]
    corpus = load_corpus(pairs)
    layout, jump, t = (
        SparseLayout.from_corpus(corpus, True, 0.1),
        rng.dirichlet(np.ones(2 * max_jump + 1)),
        rng.random((34, 10)),
    )
    params, sparse = (
        {"translation": t[layout.table.rows, layout.table.columns], "jump": jump},
        SparseEngine(corpus, layout),
    )

    def run_dense(jump):
        emissions = [t[: len(e) + 1, 1 : len(f) + 1].T * [0.1, *[0.9] * len(e)] for e, f in pairs]
        results = [run_forward_backward(emission, [jump] * len(emission)) for emission in emissions]
        return sum(score for score, _ in results), np.concatenate([posterior.ravel() for _, posterior in results])

    counts, log_likelihood = sparse.run_e_step(params)
    assert log_likelihood == pytest.approx(run_dense(jump)[0], 1e-12)
    assert_allclose(sparse.compute_posterior(params), run_dense(jump)[1], rtol=1e-11)
    direction = rng.normal(size=len(jump))  # the expected jump counts are the gradient in log(jump)
    derivative = (run_dense(jump * np.exp(1e-5 * direction))[0] - run_dense(jump * np.exp(-1e-5 * direction))[0]) / 2e-5
    assert counts["jump"] @ direction == pytest.approx(derivative, 1e-7)


def test_tension_matches_derived_m_step():
    call, rng = BUILT_INS["ibm2_diagonal"].build_example(), np.random.default_rng(0)
    params = {"translation": rng.dirichlet(np.ones(4), 5), "tension": np.array(1.5)}
    derived = latentia.fit("ibm2_diagonal", kwargs=call, init=params, max_iter=1, tol=0, n_init=1, accelerate=False)
    for name, value in run_dense_step("ibm2_diagonal", call, params)[2].items():
        assert_allclose(value, derived.params[name], rtol=1e-6)


def test_true_tension_is_recovered():
    rng, pairs = np.random.default_rng(0), []
    for n, m in rng.integers(4, 20, (600, 2)):
        source = rng.integers(60, size=n)
        chosen = [rng.choice(n + 1, p=compute_diagonal_prior(n, m, j, 6, 0.08)) for j in range(m)]
        pairs.append(([f"e{e}" for e in source], [f"f{source[i - 1]}" if i else "null" for i in chosen]))
    [model] = latentia.align(pairs, diagonal=True, learn_tension=True, variational=True).aligner.models
    assert model.params["tension"] == pytest.approx(6, abs=0.4)


DIRECTED_OPTIONS = [
    {},
    {"diagonal": True, "learn_tension": True},
    {"model": "ibm2"},
    {"model": "hmm", "agreement": False},
]


@pytest.fixture(scope="module")
def large_corpus():
    """A corpus that spans several word ranges and several blocks."""
    return load_corpus(make_translated_pairs(1000)[0] * 8)


@pytest.mark.parametrize("options", DIRECTED_OPTIONS)
def test_directed_em_increases_likelihood(options, large_corpus):
    history = latentia.align(large_corpus, **options).history
    assert (np.diff(history[-4:]) > 0).all()


@pytest.mark.parametrize("options", [*DIRECTED_OPTIONS, {"model": "hmm"}])
def test_results_are_independent_of_thread_count(options, large_corpus):
    with use_single_thread():
        single = latentia.align(large_corpus, **options)
    shared = latentia.align(large_corpus, **options)
    assert (single.history, single.links, single.scores.tolist()) == (
        shared.history,
        shared.links,
        shared.scores.tolist(),
    )


@pytest.mark.parametrize("options", DIRECTED_OPTIONS)
def test_shard_and_block_counts_sum_to_total(options, large_corpus, monkeypatch):
    [model] = latentia.align(large_corpus, iterations=2, **options).aligner.models
    counts, log_likelihood = SparseEngine(large_corpus, model.layout).run_e_step(model.params)
    monkeypatch.setattr(engine, "BLOCK_CELL_COUNT", 1)
    parts, total = run_sharded_e_step(create_shard_pool(split_shards(large_corpus, model.layout, 3)), model.params)
    assert total == pytest.approx(log_likelihood, 1e-12)
    for name in counts:
        assert_allclose(parts[name], counts[name], rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize(
    "options", [*DIRECTED_OPTIONS, {"variational": True, "alpha": 1e-6}, {"tension": 200}, {"model": "hmm"}]
)
def test_long_pair_is_aligned_and_does_not_affect_others(options):
    pairs, gold = make_translated_pairs(300)
    long = [f"e{k}" for k in range(1000)], [f"f{k}" for k in range(990)]
    with_it, without = latentia.align([*pairs, long], **options), latentia.align(pairs, **options)
    assert np.isfinite(with_it.scores).all()
    errors = [score(result.links, gold).error_rate for result in (with_it, without)]
    assert errors[0] < errors[1] + 0.02
