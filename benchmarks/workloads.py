"""Synthetic data, and a start for EM that every implementation is given."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Workload:
    """A mixture of `rows` points, or an HMM with sequences of these `lengths`."""

    title: str
    K: int
    D: int  # the number of features, or of symbols
    emission: str  # "full", "diag" or "categorical"
    rows: int = 0
    lengths: tuple[int, ...] = field(default=(), repr=False)
    separation: float = 4.0  # the typical distance between two means, in standard deviations
    slow: tuple[str, ...] = ()  # peers that are far behind the others here, and run only on request


@dataclass(frozen=True)
class Case:
    workload: Workload
    X: np.ndarray
    lengths: np.ndarray | None
    weights: np.ndarray  # of the components, or of the first state
    transitions: np.ndarray | None
    emissions: np.ndarray  # the means, or the symbols' probabilities
    covariances: np.ndarray | None


def _draw_uneven_lengths():
    """One sequence of 100,000 steps among 3,000 whose median is about 20."""
    return (100_000, *np.ceil(np.random.default_rng(0).lognormal(3, 1.5, 3000)).astype(int).tolist())


_POMEGRANATE = ("pomegranate",)
STEPS = {
    "gmm-2d": Workload("mixture, N=1M, D=2, K=4, full", 4, 2, "full", 1_000_000),
    "gmm-16d": Workload("mixture, N=200k, D=16, K=16, full", 16, 16, "full", 200_000),
    "gmm-39d": Workload("mixture, N=200k, D=39, K=64, diagonal", 64, 39, "diag", 200_000, slow=_POMEGRANATE),
    "hmm-long": Workload("chain, 1×1M, K=4, 8 symbols", 4, 8, "categorical", 0, (1_000_000,), slow=_POMEGRANATE),
    "hmm-short": Workload(
        "chain, 10k×25, K=17, 5000 symbols", 17, 5000, "categorical", 0, (25,) * 10_000, slow=_POMEGRANATE
    ),
    "hmm-64": Workload("chain, 200×500, K=64, 100 symbols", 64, 100, "categorical", 0, (500,) * 200, slow=_POMEGRANATE),
    "gmm-100d": Workload("mixture, N=50k, D=100, K=8, full", 8, 100, "full", 50_000, separation=8),
    "gmm-k2": Workload("mixture, N=1M, D=1, K=2", 2, 1, "diag", 1_000_000),
    "gmm-k256": Workload("mixture, N=50k, D=8, K=256, diagonal", 256, 8, "diag", 50_000, separation=8),
    "hmm-k256": Workload("chain, 40×200, K=256, 50 symbols", 256, 50, "categorical", 0, (200,) * 40, slow=_POMEGRANATE),
    "hmm-gauss": Workload("chain, 200×1000, K=8, D=6, full", 8, 6, "full", 0, (1000,) * 200),
    "hmm-uneven": Workload(
        "chain, 3001 lengths from 1 to 100k, K=5, D=3, diagonal",
        5,
        3,
        "diag",
        0,
        _draw_uneven_lengths(),
        slow=_POMEGRANATE,
    ),
}
FITS = {
    "fit-2d": Workload("mixture, N=100k, D=2, K=4, full", 4, 2, "full", 100_000, separation=6),
    "fit-16d": Workload("mixture, N=50k, D=16, K=8, full", 8, 16, "full", 50_000, separation=6),
    "fit-hmm": Workload("chain, 100×500, K=4, D=3, diagonal", 4, 3, "diag", 0, (500,) * 100),
    "fit-symbols": Workload("chain, 100×500, K=3, 12 symbols", 3, 12, "categorical", 0, (500,) * 100),
}


def _draw_states(rng, K, rows, sticky):
    """Independent states, or a chain that keeps its state nine times in ten and otherwise draws a new one."""
    draws = rng.integers(K, size=rows)
    return draws[np.cumsum(rng.random(rows) < 0.1) % rows] if sticky else draws


def generate_case(workload, seed=0):
    rng, K, D = np.random.default_rng(seed), workload.K, workload.D
    lengths = np.array(workload.lengths) if workload.lengths else None
    z = _draw_states(rng, K, workload.rows or sum(workload.lengths), lengths is not None)
    weights = np.full(K, 1 / K)
    transitions = None if lengths is None else (np.eye(K) + rng.dirichlet(np.ones(K), K)) / 2
    if workload.emission == "categorical":
        truth, X = 0.9 * rng.dirichlet(np.full(D, 0.3), K) + 0.1 / D, np.empty((len(z), 1), int)
        for k in range(K):
            X[z == k, 0] = rng.choice(D, (z == k).sum(), p=truth[k])
        return Case(workload, X, lengths, weights, transitions, (truth + rng.dirichlet(np.ones(D), K)) / 2, None)
    means = rng.normal(size=(K, D)) * workload.separation / np.sqrt(2 * D)
    X = rng.normal(size=(len(z), D)) * rng.uniform(0.7, 1.3, (K, D))[z]
    if workload.emission == "full":
        X = X @ (np.eye(D) + 0.3 * rng.normal(size=(D, D)) / np.sqrt(D))
    covariances = np.tile(np.eye(D), (K, 1, 1)) if workload.emission == "full" else np.ones((K, D))
    start = means + rng.normal(size=(K, D)) / np.sqrt(D)
    return Case(workload, X + means[z], lengths, weights, transitions, start, covariances)
