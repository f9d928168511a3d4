"""Weighted, semi-supervised k-means, for the subsample that EM's starts are built from."""

import numpy as np

from latentia.runtime.array_types import Array, Integers


def run_kmeans(
    points: Array, weights: Array, K: int, labels: Integers, rng: np.random.Generator, is_uniform: bool
) -> Integers:
    """Return the cluster (N) of each of `points` (N × D). A row keeps its entry of `labels` unless that is −1.

    Centres are seeded by greedy k-means++ (Arthur and Vassilvitskii 2007) and refined by Lloyd's algorithm. With
    `is_uniform` they are sampled by `weights` alone and not refined, so that outliers get no cluster. An empty cluster
    takes half of the largest.
    """
    points = points - points.mean(0)
    centres = _choose_centres(points, weights, K, labels, rng, is_uniform)
    assignments = np.full(len(points), -1)
    for _ in range(1 if is_uniform else 10):
        previous = assignments
        assignments = np.where(labels >= 0, labels, (points @ centres.T - (centres**2).sum(1) / 2).argmax(1))
        if np.count_nonzero(assignments != previous) <= len(points) // 200:
            break
        mass = np.bincount(assignments, weights, K)[:, None]
        sums = np.stack([np.bincount(assignments, column, K) for column in points.T * weights], 1)
        centres = np.divide(sums, mass, out=centres, where=mass > 0)
    for empty in np.flatnonzero(np.bincount(assignments, minlength=K) == 0):
        largest_cluster = np.flatnonzero(assignments == np.bincount(assignments).argmax())
        assignments[rng.permutation(largest_cluster)[: len(largest_cluster) // 2]] = empty
    return assignments


def _choose_centres(
    points: Array, weights: Array, K: int, labels: Integers, rng: np.random.Generator, is_uniform: bool
) -> Array:
    columns, norms = np.ascontiguousarray(points.T), (points**2).sum(1)

    def compute_squared_distances(targets: Array) -> Array:
        squares = -2 * targets @ columns
        squares += norms
        squares += (targets**2).sum(1)[:, None]
        return np.maximum(squares, 0, out=squares)

    centres, min_distances = np.zeros((K, points.shape[1])), np.full(len(points), np.inf)
    labelled_clusters = np.unique(labels[labels >= 0])
    for k in labelled_clusters:
        centres[k] = np.average(points[labels == k], 0, weights[labels == k])
        min_distances = np.minimum(min_distances, compute_squared_distances(centres[k : k + 1])[0])
    trial_count = 1 if is_uniform else 2 + int(np.log(K))
    for k in (k for k in range(K) if k not in labelled_clusters):
        is_first = np.isinf(min_distances[0])
        importance = min_distances > 1e-12 * norms if is_uniform else min_distances
        cumulative_weights = np.cumsum(weights if is_first else weights * importance)
        candidates = points[
            np.searchsorted(cumulative_weights, rng.random(1 if is_first else trial_count) * cumulative_weights[-1])
        ]
        candidate_distances = np.minimum(compute_squared_distances(candidates), min_distances)
        best = (candidate_distances @ weights).argmin()
        centres[k], min_distances = candidates[best], candidate_distances[best]
    return centres
