"""A reference E-step that loops over entries and enumerates paths."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from latentia.inference.statistics import Moments


def iter_entries(factor, rows):
    for n, c in itertools.product(range(rows), range(factor.cells[1])):
        v = 0 if factor.codes is None else factor.codes[n, c]
        x = np.zeros(0) if factor.features is None else factor.features[n, c]
        if v >= 0 and not (x.size and np.isnan(x).all()):
            yield n, c, v, x


def compute_log_densities(problem, references):
    K = math.prod(problem.latents.values())
    out = np.zeros((problem.row_count, K)) + (0 if problem.base is None else problem.base)
    for reference in references:
        for n, c, v, x in iter_entries(reference.factor, problem.row_count):
            out[n] += [reference.density(k, c, v, x) for k in range(K)]
    if problem.labels is not None:
        first = np.arange(K) // (K // problem.latents["z0"])
        out[(problem.labels[:, None] >= 0) & (problem.labels[:, None] != first)] = -np.inf
    return out


def compute_moments(reference, r):
    """The two-pass algorithm: the means, then the scatter about them."""
    factor, items = reference.factor, []
    F = 0 if factor.features is None else factor.features.shape[2]
    for (n, c, v, x), k in itertools.product(iter_entries(factor, len(r)), range(r.shape[1])):
        items.append(((k, c, v), r[n, k], *(reference.conditional(k, c, v, x) if np.isnan(x).any() else (x, 0))))
    weight, mean, scatter = (np.zeros((*factor.cells, *tail), np.longdouble) for tail in ((), (F,), (F, F)))
    for cell, w, x, _ in items:
        weight[cell] += w
        mean[cell] += np.longdouble(w) * x
    mean /= np.where(weight > 0, weight, 1)[..., None]
    for cell, w, x, covariance in items:
        scatter[cell] += w * (np.outer(x - mean[cell], x - mean[cell]) + covariance)
    return Moments(weight.astype(float), mean.astype(float), scatter.astype(float) if factor.degree == 2 else None)


def enumerate_paths(problem, log_p):
    """Return all joint state paths through the rows of `log_p`, and their log-probabilities."""
    K = log_p.shape[1]
    paths = np.array(list(itertools.product(range(K), repeat=len(log_p))))
    scores = log_p[np.arange(len(log_p)), paths].sum(1)
    if problem.chain:
        z = paths // (K // problem.latents["z0"])
        scores += problem.chain.log_start({})[z[:, 0]] + problem.chain.log_transition({})[z[:, :-1], z[:, 1:]].sum(1)
    return paths, scores


def normalize_scores(scores):
    return np.exp(scores - logsumexp(scores)) if scores.max() > -np.inf else np.zeros(len(scores))


class ExpectedResult(NamedTuple):
    scores: np.ndarray
    posterior: np.ndarray
    statistics: dict
    log_likelihood: float
    filtered: np.ndarray = None


def build_result(problem, references, scores, posterior, transition_counts, filtered=None):
    """`transition_counts` holds each sequence's expected transition counts."""
    lengths = problem.chain.lengths if problem.chain else np.ones(problem.row_count, int)
    weights = np.ones(len(lengths)) if problem.weights is None else problem.weights
    r = posterior * np.repeat(weights, lengths)[:, None]
    statistics = {reference.factor.name: compute_moments(reference, r) for reference in references}
    if problem.chain:
        starts = r[np.cumsum(lengths) - lengths].sum(0).reshape(problem.latents["z0"], -1).sum(1)
        statistics |= {
            "start": Moments.from_counts(starts),
            "transition": Moments.from_counts(np.tensordot(weights, transition_counts, 1)),
        }
    log_likelihood = sum(w * score for w, score in zip(weights, scores, strict=True) if w > 0)
    return ExpectedResult(np.array(scores), posterior, statistics, log_likelihood, filtered)


def split_sequences(problem, references):
    lengths = problem.chain.lengths if problem.chain else np.ones(problem.row_count, int)
    return np.split(compute_log_densities(problem, references), np.cumsum(lengths)[:-1])


def run_brute_force(problem, references, states=None):
    """Enumerate all paths or, given joint `states`, those paths alone."""
    J, scores, posterior, transition_counts, filtered = problem.latents["z0"], [], [], [], []
    for log_p in split_sequences(problem, references):
        K, (all_paths, logs) = log_p.shape[1], enumerate_paths(problem, log_p)
        if states is not None:
            logs[(all_paths != states[len(posterior) :][: len(log_p)]).any(1)] = -np.inf
        scores.append(logsumexp(logs))
        posterior += [np.bincount(column, normalize_scores(logs), K) for column in all_paths.T]
        transition_counts.append(np.zeros((J, J)))
        np.add.at(
            transition_counts[-1],
            (all_paths[:, :-1] // (K // J), all_paths[:, 1:] // (K // J)),
            normalize_scores(logs)[:, None],
        )
        for t in range(len(log_p)):
            prefixes, logs = enumerate_paths(problem, log_p[: t + 1])
            filtered.append(np.bincount(prefixes[:, -1], normalize_scores(logs), K))
    return build_result(problem, references, scores, np.array(posterior), transition_counts, np.array(filtered))


def run_forward_backward(problem, references):
    """The textbook log-space recursions, for a chain with too many paths to enumerate."""
    log_A, scores, posterior, transition_counts = problem.chain.log_transition({}), [], [], []
    for log_p in split_sequences(problem, references):
        log_p = log_p.astype(np.longdouble)
        alpha, beta = np.zeros_like(log_p), np.zeros_like(log_p)
        alpha[0] = problem.chain.log_start({}) + log_p[0]
        for t in range(1, len(log_p)):
            alpha[t] = np.logaddexp.reduce(alpha[t - 1, :, None] + log_A) + log_p[t]
            beta[-t - 1] = np.logaddexp.reduce(log_A + log_p[-t] + beta[-t], 1)
        score = np.logaddexp.reduce(alpha[-1])
        scores.append(float(score))
        posterior.append(np.exp((alpha + beta - score).astype(float)))
        transition_counts.append(
            np.exp((alpha[:-1, :, None] + log_A + (log_p + beta)[1:, None] - score).astype(float)).sum(0)
        )
    return build_result(problem, references, scores, np.concatenate(posterior), transition_counts)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-10, equal_nan=False)


def assert_same_statistics(actual, expected):
    assert actual.keys() == expected.keys()
    for name, expected_moments in expected.items():
        actual_moments = actual[name]
        assert_close(actual_moments.weight, expected_moments.weight)
        has_weight = expected_moments.weight > 1e-200
        assert not actual_moments.weight[expected_moments.weight == 0].any()
        assert np.isfinite(actual_moments.mean).all()
        assert_close(actual_moments.mean[has_weight], expected_moments.mean[has_weight])
        assert (actual_moments.scatter is None) == (expected_moments.scatter is None)
        if expected_moments.scatter is not None:
            assert_close(actual_moments.scatter, expected_moments.scatter)


def assert_engine_matches(engine, expected):
    statistics, log_likelihood = engine.run_e_step({})
    assert_close(log_likelihood, expected.log_likelihood)
    assert_same_statistics(statistics, expected.statistics)
    assert_close(engine.compute_scores({}), expected.scores)
    assert_close(engine.compute_posterior({}), expected.posterior)
