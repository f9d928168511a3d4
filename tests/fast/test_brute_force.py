"""The fast engine matches enumeration on random combinations of factors."""

import math

import numpy as np
import pytest
from fast import handmade, naive

from latentia.inference.engines import fast


def make_random_problem(seed, chain):
    rng = np.random.default_rng(seed)
    latents = [(3,), (2,), (2, 2), (1,), (5,)][seed % 5]
    J, K = latents[0], math.prod(latents)
    lengths = rng.permutation([1, 1, 2, 3, 4, 4]) if chain else np.ones(rng.integers(1, 40), int)
    N = int(lengths.sum())
    factor_types = dict.fromkeys(
        [handmade.FACTOR_TYPES[seed % len(handmade.FACTOR_TYPES)], *rng.choice(handmade.FACTOR_TYPES, seed % 3)]
    )
    references = [handmade.make_random_factor(factor_type, rng, N, K, missing=seed % 2) for factor_type in factor_types]
    references.append(handmade.make_mixing_factor(rng.dirichlet(np.ones(K))))
    rows = rng.dirichlet(np.ones(J), J + 1) * (rng.random((J + 1, J)) > rng.choice([0, 0.3]))
    extras = {
        "base": rng.normal(size=(N, rng.choice([1, K]))),
        "weights": rng.integers(0, 4, len(lengths)) / 2,
        "labels": np.where(rng.random(N) < 0.3, rng.integers(J, size=N), -1),
    }
    extras = {name: value for name, value in extras.items() if rng.random() < 0.4}
    return handmade.build_problem(
        N, latents, references, (lengths, rows[0], rows[1:]) if chain else None, **extras
    ), references


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize("seed", range(54))
def test_soft_and_hard_e_steps_match_enumeration(seed, chain):
    problem, references = make_random_problem(seed, chain)
    engine, expected = fast.build_engine(problem), naive.run_brute_force(problem, references)
    naive.assert_engine_matches(engine, expected)
    if chain:
        naive.assert_close(engine.compute_filtered({}), expected.filtered)

    decoded = naive.run_brute_force(problem, references, engine.decode({}))
    naive.assert_close(
        decoded.scores,
        [naive.enumerate_paths(problem, log_p)[1].max() for log_p in naive.split_sequences(problem, references)],
    )
    naive.assert_close(engine.find_best_states({})[1], decoded.scores)
    statistics, log_likelihood = engine.run_e_step({}, hard=True)
    naive.assert_close(log_likelihood, decoded.log_likelihood)
    naive.assert_same_statistics(statistics, decoded.statistics)


@pytest.mark.parametrize("chain", [False, True])
@pytest.mark.parametrize("latents", [(3,), (2, 2)])
@pytest.mark.parametrize("log_space", [False, True])
def test_samples_follow_path_posterior(latents, chain, log_space):
    """Sample many copies of one sequence. A transition of 1e-200 next to zeros forces the log-space recursions."""
    rng, J, K, T, copies = np.random.default_rng(0), latents[0], math.prod(latents), 3 if chain else 1, 40_000
    rows, means, x = rng.dirichlet(np.ones(J), J + 1), rng.normal(size=K), rng.normal(size=T)
    if log_space:
        rows[1:, 0], rows[1, 0] = 0, 1e-200

    def build_copies(copies):
        references = [handmade.make_scalar_normal(means, 1, np.tile(x, copies))]
        return handmade.build_problem(
            T * copies, latents, references, ([T] * copies, rows[0], rows[1:]) if chain else None
        ), references

    single_problem, references = build_copies(1)
    exact = naive.normalize_scores(
        naive.enumerate_paths(single_problem, naive.compute_log_densities(single_problem, references))[1]
    )
    draws = fast.build_engine(build_copies(copies)[0]).sample_states({}, rng).reshape(copies, T)
    frequencies = np.bincount(np.ravel_multi_index(draws.T, (K,) * T), minlength=K**T) / copies
    assert np.all(abs(frequencies - exact) <= 4.5 * np.sqrt(exact / copies))

    engine = fast.build_engine(single_problem)
    naive.assert_same_statistics(
        engine.compute_statistics({}, draws[0]), naive.run_brute_force(single_problem, references, draws[0]).statistics
    )
