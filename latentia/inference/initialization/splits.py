"""Split one state's rows in two, by minimum-error thresholding (Kittler and Illingworth 1986) of several projections.

A split is only a proposal. The model's own M-step turns it into parameters, and its E-step accepts or rejects them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from latentia.runtime.array_types import Array, Integers

BIN_COUNT = 48  # of the histogram of each projection
FAR_ROW_COUNT = 6  # rows of largest Mahalanobis distance, each of which defines a projection
MAX_WHITENED_WIDTH = 64  # wider points are only standardised, since whitening is cubic in the width
MIN_RESPONSIBILITY = 0.05  # a row with less is left out of a state's histograms


class StateSplit(NamedTuple):
    gain: float  # the estimated increase of the log-likelihood
    rows: Integers  # n: the rows of the state
    is_moved: NDArray[np.bool_]  # n: whether each goes to the new state


def propose_splits(points: Array, weights: Array, responsibilities: Array, min_row_count: int) -> list[StateSplit]:
    """Propose up to three splits of a state: along a column, along a principal axis, and towards a far row.

    `points` is N × D; `weights` and `responsibilities` are N. Each side of a split has at least `min_row_count` rows.
    """
    rows = np.flatnonzero((responsibilities > MIN_RESPONSIBILITY) & (weights > 0))
    if len(rows) < 2 * min_row_count:
        return []
    mass = weights[rows] * responsibilities[rows]
    shares = mass / mass.sum()
    centred = _impute_missing(points[rows])
    centred -= shares @ centred
    deviations = np.sqrt(shares @ centred**2)
    centred = centred[:, deviations > 1e-9]
    if not centred.size:
        return []
    standardised = centred / deviations[deviations > 1e-9]
    groups = [standardised]
    if standardised.shape[1] > 1:
        principal = [_project_on_principal_axis(matrix, shares) for matrix in (standardised, centred)]
        groups += [np.column_stack(principal), _project_towards_far_rows(standardised, shares)]
    bins, gains = _score_thresholds(np.hstack(groups), shares, min_row_count)
    splits, first = [], 0
    for group in groups:
        group_gains = gains[first : first + group.shape[1]].round(9)  # so that rounding error does not break a tie
        projection, threshold = np.unravel_index(group_gains.argmax(), group_gains.shape)
        if np.isfinite(gain := group_gains[projection, threshold]):
            splits.append(StateSplit(float(gain * mass.sum()), rows, bins[:, first + projection] > threshold))
        first += group.shape[1]
    return splits


def cluster_divisively(points: Array, weights: Array, K: int, min_row_count: int) -> Integers | None:
    """Return the cluster (N) of each of `points` (N × D) after K − 1 greedy splits, or None if there are too few rows.

    A split examines one projection at a time. So it finds clusters among many noise columns, which dominate the
    distances that k-means uses.
    """
    clusters = np.zeros(len(points), int)
    best_splits: dict[int, StateSplit] = {}
    changed = [0]
    for new_cluster in range(1, K):
        for cluster in changed:
            if splits := propose_splits(points, weights, 1.0 * (clusters == cluster), min_row_count):
                best_splits[cluster] = max(splits, key=lambda split: round(split.gain, 6))
        if not best_splits:
            return None
        parent = max(best_splits, key=lambda cluster: round(best_splits[cluster].gain, 6))
        split = best_splits.pop(parent)
        clusters[split.rows[split.is_moved]] = new_cluster
        changed = [parent, new_cluster]
    return clusters


def _impute_missing(points: Array) -> Array:
    """Replace each NaN with the column's previous observed value. A mean would look like one more cluster."""
    is_missing = np.isnan(points)
    if not is_missing.any():
        return points
    sources = np.maximum.accumulate(np.where(is_missing, is_missing.argmin(0), np.arange(len(points))[:, None]))
    return np.nan_to_num(np.take_along_axis(points, sources, 0))


def _project_on_principal_axis(centred: Array, shares: Array) -> Array:
    """n: the scores on the first principal axis, by power iteration from the farthest row."""
    scores = centred @ centred[(centred**2).sum(1).argmax()]
    for _ in range(6):
        scores = centred @ ((shares * scores) @ centred)
        scores /= np.abs(scores).max()
    return scores


def _project_towards_far_rows(standardised: Array, shares: Array) -> Array:
    """n × FAR_ROW_COUNT: the linear discriminant between the state's mean and each of its farthest rows."""
    row_count, width = standardised.shape
    dual = standardised
    if width <= min(MAX_WHITENED_WIDTH, row_count // 4):
        dual = standardised @ np.linalg.inv((standardised.T * shares) @ standardised + 1e-6 * np.eye(width))
    distances = np.einsum("nd,nd->n", dual, standardised)
    return standardised @ dual[np.argsort(-distances)[:FAR_ROW_COUNT]].T


def _score_thresholds(projections: Array, shares: Array, min_row_count: int) -> tuple[Integers, Array]:
    """Return each row's bin (n × P), and the gain per unit weight of a cut after each bin (P × BIN_COUNT − 1).

    The gain is the classification log-likelihood of two normals minus the log-likelihood of one.
    """
    values = np.ascontiguousarray(projections.T)
    values -= values.min(1, keepdims=True)
    # The irrational factor keeps equally spaced values off the bin edges, where rounding error would pick the bin.
    bins = (values * ((BIN_COUNT - np.pi / 100) / np.maximum(values.max(1, keepdims=True), 1e-300))).astype(np.intp)
    cells = (bins + BIN_COUNT * np.arange(len(bins))[:, None]).ravel()
    size = len(bins) * BIN_COUNT
    counts = np.bincount(cells, minlength=size).reshape(-1, BIN_COUNT).cumsum(1)[:, :-1]
    histogram = np.bincount(cells, np.tile(shares, len(bins)), size).reshape(-1, BIN_COUNT)
    sums = (histogram * np.arange(BIN_COUNT) ** np.arange(3)[:, None, None]).cumsum(-1)
    total, lower = sums[..., -1:], sums[..., :-1]
    gains = _compute_log_likelihood(lower) + _compute_log_likelihood(total - lower) - _compute_log_likelihood(total)
    is_valid = (np.minimum(counts, len(shares) - counts) >= min_row_count) & np.isfinite(gains)
    return bins.T, np.where(is_valid, gains, -np.inf)


def _compute_log_likelihood(sums: Array) -> Array:
    """The maximised classification log-likelihood of a class, up to a constant, from its raw moments 0, 1 and 2."""
    share, first, second = sums
    variance = second / share - (first / share) ** 2 + 1 / 12  # with the variance within a bin
    return share * (np.log(share) - np.log(variance) / 2)
