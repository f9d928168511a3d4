"""Data sets on which restarts alone do not find the maximum."""

import numpy as np
from scipy import special, stats

SIZES = np.array([3000, 1200, 400, 100, 50, 30, 20])
CENTRES = 8.0 * np.array([divmod(index, 3) for index in range(len(SIZES))])


def generate_small_clusters(seed=0, sizes=SIZES):
    """Return the rows, and their log-likelihood under the generating parameters."""
    rng = np.random.default_rng(seed)
    x = rng.normal(CENTRES[rng.permutation(np.repeat(np.arange(len(sizes)), sizes))])
    log_joint = stats.norm.logpdf(x[:, None], CENTRES).sum(-1) + np.log(sizes / sizes.sum())
    return x, special.logsumexp(log_joint, 1).sum()


def generate_rare_state(step_count=40_000):
    """The states of a chain that alternates between 0 and 1, and spends 0.3% of its steps in state 2."""
    rng = np.random.default_rng(0)
    states = np.cumsum(rng.random(step_count) < 0.02) % 2
    for first in rng.integers(step_count - 10, size=round(0.003 * step_count / 10)):
        states[first : first + 10] = 2
    return states


def generate_checkpoint_data():
    """Small clusters and, in the last row, an outlier. No random generator is used, as its stream may change."""
    states = np.repeat(np.arange(len(SIZES)), SIZES)
    uniforms = (0.5 + np.arange(1, len(states) + 1)[:, None] * np.array([0.7548776662, 0.5698402910])) % 1
    return np.vstack([CENTRES[states] + stats.norm.ppf(uniforms), [1e5, 1e5]]).round(3)
