"""Results with many blocks, wide rows and many states, and their independence of the thread count."""

import multiprocessing
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numba
import numpy as np
import pytest
from fast import handmade, naive

from latentia.inference.engines import fast
from latentia.inference.engines.fast import emissions, sparse_moments

LENGTHS = [700, 1, 1, 300, *[17] * 30, 2]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(emissions, "BLOCK_ELEMENT_COUNT", 1)


def make_large_problem(factor_type, K, chain, missing=True):
    rng, N = np.random.default_rng(K), sum(LENGTHS)
    if factor_type == "symbols":
        references = [handmade.make_table_factor("x", rng.dirichlet(np.ones(4), (K, 2)), rng.integers(-1, 4, (N, 2)))]
    else:
        references = [handmade.make_random_factor(factor_type, rng, N, K, missing)]
    markov = (LENGTHS, rng.dirichlet(np.ones(K)), rng.dirichlet(np.ones(K), K)) if chain else None
    extras = {"weights": rng.random(len(LENGTHS) if chain else N)}
    extras["labels"] = np.where(rng.random(N) < 0.1, rng.integers(K, size=N), -1) if K < 5 else None
    return handmade.build_problem(N, [K], references, markov, **extras), references


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize(
    ("factor_type", "K"), [("symbols", 3), ("symbols", 17), ("symbols", 37), ("full", 2), ("linear", 5)]
)
def test_many_blocks_match_reference(small_blocks, factor_type, K, chain):
    problem, references = make_large_problem(factor_type, K, chain)
    naive.assert_engine_matches(
        fast.build_engine(problem),
        (naive.run_forward_backward if chain else naive.run_brute_force)(problem, references),
    )


@pytest.mark.parametrize(
    ("K", "C", "F", "missing"), [(13, 5, 1, 0), (13, 5, 1, 0.2), (3, 1, 41, 0), (3, 2, 10, 0.1), (9, 1, 3, 0.3)]
)
@pytest.mark.parametrize("separation", [0.3, 6])
def test_wide_rows_match_enumeration(K, C, F, missing, separation):
    rng = np.random.default_rng(0)
    means, root = separation * rng.normal(size=(K, C, 1, F)), rng.normal(size=(K, C, 1, F, 2 * F + 2))
    x = means[rng.integers(K, size=110), :, 0] + rng.normal(size=(110, C, F))
    x[rng.random(x.shape) < missing] = np.nan
    references = [handmade.make_normal_factor("x", means, root @ root.mT / (2 * F), x)]
    problem = handmade.build_problem(110, [K], references)
    naive.assert_engine_matches(fast.build_engine(problem), naive.run_brute_force(problem, references))


@pytest.mark.parametrize(("C", "F", "kernel"), [(11, 1, "sum_diagonal"), (2, 5, "sum_full")])
def test_separated_clusters_use_sparse_kernels(monkeypatch, C, F, kernel):
    calls, real, rng = [], getattr(sparse_moments, kernel), np.random.default_rng(0)
    monkeypatch.setattr(sparse_moments, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr(sparse_moments, kernel, lambda *arrays: calls.append(real(*arrays)))
    means = 8 * rng.normal(size=(7, C, 1, F))
    means[1] = means[0] + 0.3  # these two clusters overlap
    x = means[rng.integers(7, size=70), :, 0] + rng.normal(size=(70, C, F))
    references = [handmade.make_normal_factor("x", means, np.broadcast_to(np.eye(F), (7, C, 1, F, F)), x)]
    problem = handmade.build_problem(70, [7], references, weights=rng.random(70))
    naive.assert_engine_matches(fast.build_engine(problem), naive.run_brute_force(problem, references))
    assert calls


@pytest.mark.parametrize("missing", [0, 0.2])
def test_tied_covariance_matches_enumeration(missing):
    rng = np.random.default_rng(0)
    means, root = 1e3 + rng.normal(size=(4, 2, 1, 6)), rng.normal(size=(2, 1, 6, 12))
    x = means[rng.integers(4, size=40), :, 0] + rng.normal(size=(40, 2, 6))
    x[rng.random((40, 2)) < missing] = np.nan
    references = [handmade.make_normal_factor("x", means, np.broadcast_to(root @ root.mT / 12, (4, 2, 1, 6, 6)), x)]
    problem = handmade.build_problem(40, [4], references)
    naive.assert_engine_matches(fast.build_engine(problem), naive.run_brute_force(problem, references))


@pytest.mark.parametrize("K", [3, 17, 37])
def test_viterbi_with_many_states(small_blocks, K):
    problem, references = make_large_problem("symbols", K, True)
    log_start, log_A = problem.chain.log_start({}), problem.chain.log_transition({})
    paths = np.split(fast.build_engine(problem).decode({}), np.cumsum(LENGTHS)[:-1])
    for z, log_p in zip(paths, naive.split_sequences(problem, references), strict=True):
        delta = log_start + log_p[0]
        for row in log_p[1:]:
            delta = (delta[:, None] + log_A).max(0) + row
        naive.assert_close(
            log_start[z[0]] + log_A[z[:-1], z[1:]].sum() + log_p[np.arange(len(z)), z].sum(), delta.max()
        )


def test_several_latents_across_blocks(small_blocks):
    """A chain with a second latent equals the chain on the joint states whose transitions ignore that latent."""
    joint, _ = make_large_problem("full", 6, True)
    A = np.array([[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.5, 0.1, 0.4]])
    nested = replace(
        joint, latents={"z0": 3, "z1": 2}, chain=handmade.build_problem(0, [3], [], (LENGTHS, A[2], A)).chain
    )
    flat = replace(
        joint, chain=handmade.build_problem(0, [6], [], (LENGTHS, A[2].repeat(2), np.kron(A, np.ones((2, 2))))).chain
    )
    nested_engine, flat_engine = fast.build_engine(nested), fast.build_engine(flat)
    for method in "compute_scores", "compute_posterior", "compute_filtered", "decode":
        naive.assert_close(getattr(nested_engine, method)({}), getattr(flat_engine, method)({}))
    naive.assert_close(nested_engine.run_e_step({})[0]["full"].scatter, flat_engine.run_e_step({})[0]["full"].scatter)


def collect_outputs(engine):
    statistics, log_likelihood = engine.run_e_step({})
    arrays = [part for moments in statistics.values() for part in vars(moments).values() if part is not None]
    arrays += [
        engine.compute_scores({}),
        engine.compute_posterior({}),
        engine.decode({}),
        engine.sample_states({}, np.random.default_rng(0)),
    ]
    return log_likelihood, [array.tobytes() for array in arrays]


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize("factor_type", ["symbols", "full"])
def test_results_are_independent_of_thread_count(small_blocks, monkeypatch, factor_type, chain):
    engine = fast.build_engine(make_large_problem(factor_type, 3, chain)[0])
    expected = collect_outputs(engine)
    with ThreadPoolExecutor(4) as callers:
        assert all(result == expected for result in callers.map(collect_outputs, [engine] * 8))
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    assert collect_outputs(engine) == expected


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_gives_identical_results(small_blocks):
    engine = fast.build_engine(make_large_problem("full", 3, False)[0])
    before = collect_outputs(engine)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(collect_outputs(engine) != before), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_results_are_independent_of_memory_layout():
    rng = np.random.default_rng(0)
    problem = handmade.build_problem(3000, [3], [handmade.make_random_factor("full", rng, 3000, 3, False)])
    (factor,) = problem.factors
    x = factor.features.astype(np.float32).astype(float)
    layouts = x, np.asfortranarray(x), x.repeat(2, 0)[::2], np.broadcast_to(x, x.shape), x.astype(np.float32)
    first, *rest = (
        collect_outputs(fast.build_engine(replace(problem, factors=(replace(factor, features=f),)))) for f in layouts
    )
    assert all(result == first for result in rest)


def test_mixture_allocates_no_full_posterior(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    x = np.random.default_rng(0).normal(size=500_000)
    problem = handmade.build_problem(len(x), [16], [handmade.make_scalar_normal(np.linspace(-2, 2, 16), 1, x)])
    fast.build_engine(problem).run_e_step({})
    tracemalloc.start()
    fast.build_engine(problem).run_e_step({})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(x) * 16


def test_neither_torch_nor_sympy_is_imported():
    code = "import sys, latentia.inference.engines.fast; sys.exit('torch' in sys.modules or 'sympy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_invalid_problems_are_rejected():
    outside = [handmade.make_table_factor("x", np.ones((2, 1, 3)), np.full((40, 1), 3))]
    for chain in None, ([40], [1, 0], np.eye(2)):
        with pytest.raises(ValueError, match="codes of x"):
            fast.build_engine(handmade.build_problem(40, [2], outside, chain))
    with pytest.raises(ValueError, match="lengths"):
        fast.build_engine(handmade.build_problem(40, [2], [], ([39], [1, 0], np.eye(2))))
    assert "alignment" in fast.get_unsupported_reason(handmade.build_problem(40, [2], [], structure="alignment"))
