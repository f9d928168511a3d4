"""Data sets, starting values and assertions for comparing sharded fits with in-memory ones."""

import numpy as np

PLAIN_EM_OPTIONS = {"max_iter": 6, "tol": 0, "accelerate": False}
MIXTURE_INIT = {"weights": [0.3, 0.3, 0.4], "means": [[0, 1], [3, 0], [1, 4]], "covariances": np.eye(2)}
CHAIN_INIT = {
    "start": [0.6, 0.4],
    "transition": [[0.8, 0.2], [0.3, 0.7]],
    "probs": [[0.4, 0.3, 0.2, 0.1], [0.1, 0.2, 0.3, 0.4]],
}


def make_blobs(row_count, seed=0):
    rng = np.random.default_rng(seed)
    return np.array([[0, 0], [4, 0], [0, 5]])[rng.integers(3, size=row_count)] + rng.normal(size=(row_count, 2))


def make_sequences(sequence_count, seed=0):
    """Return concatenated symbols from a chain with two persistent states, and the sequence lengths."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 60, sequence_count)
    states = np.cumsum(rng.random(lengths.sum()) < 0.1) % 2
    symbol_pairs = np.where(rng.random(len(states)) < 0.85, states, 1 - states)
    return 2 * symbol_pairs + rng.integers(2, size=len(states)), lengths


def assert_fits_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual.history, expected.history, rtol=1e-12)
    for name, value in expected.params.items():
        np.testing.assert_allclose(actual.params[name], value, rtol=tolerance, atol=tolerance)
