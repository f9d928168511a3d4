"""Reference aligners written with dictionaries and loops, and synthetic corpora with known links."""

import itertools
import math
from collections import defaultdict

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import digamma


def compute_diagonal_prior(n, m, j, tension, p_null):
    weights = np.exp(-tension * abs(np.arange(1, n + 1) / n - (j + 1) / m))
    return np.array([p_null, *(1 - p_null) * weights / weights.sum()])


def build_transition_matrix(n, jump):
    """Return the transition matrix over positions 0..n, in which 0 is unreachable, and each entry's jump bucket."""
    max_jump, matrix = len(jump) // 2, np.zeros((n + 1, n + 1))
    buckets = np.clip(np.arange(n + 1) - np.arange(n + 1)[:, None], -max_jump, max_jump) + max_jump
    for old, new in itertools.product(range(n + 1), range(1, n + 1)):
        matrix[old, new] = jump[buckets[old, new]] / np.sum(buckets[old, 1:] == buckets[old, new])
    return matrix, buckets


def enumerate_paths(emission, jump):
    """Return the HMM's likelihood, posterior and expected jump counts. `emission` (m, n + 1) includes p(NULL)."""
    m, n = len(emission), emission.shape[1] - 1
    (matrix, buckets), total = build_transition_matrix(n, jump), 0
    posterior, jumps = np.zeros(emission.shape), np.zeros(len(jump))
    for path in itertools.product(range(n + 1), repeat=m):
        moves = list(itertools.pairwise([0, *filter(None, path)]))
        p = math.prod(emission[range(m), path]) * math.prod(matrix[move] for move in moves)
        total += p
        posterior[range(m), path] += p
        for move in moves:
            jumps[buckets[move]] += p
    return total, posterior / total, jumps / total


def run_forward_backward(emission, jumps, closed=False):
    """Return the log-likelihood and posterior by the dense recursion, with a row of `jumps` for each step."""
    m, n = len(emission), emission.shape[1] - 1
    moves = [build_transition_matrix(n, jumps[j])[0] * emission[j] for j in range(m)]
    steps = [move + emission[j, 0] * np.eye(n + 1) for j, move in enumerate(moves)]
    alpha, beta = (
        [np.eye(n + 1)[0]],
        [build_transition_matrix(n + 1, jumps[m])[0][:-1, -1] if closed else np.ones(n + 1)],
    )
    for j in range(m):
        alpha.append(alpha[-1] @ steps[j])
        beta.insert(0, steps[m - 1 - j] @ beta[0])
    posterior = np.array([alpha[j] @ moves[j] * beta[j + 1] for j in range(m)])
    posterior[:, 0] = [emission[j, 0] * alpha[j] @ beta[j + 1] for j in range(m)]
    return math.log(beta[0][0]), posterior / beta[0][0]


class ReferenceAligner:
    """Textbook EM for one direction. NULL is the empty string."""

    def __init__(self, pairs, null=True, p_null=0.08, alpha=None):
        self.pairs, self.null, self.p_null, self.alpha = pairs, null, p_null * null, alpha
        size = len({f for _, target in pairs for f in target})
        self.t, self.tension, self.position, self.jump = defaultdict(lambda: 1 / size), None, None, None

    def infer_pair(self, source, target):
        n, m = len(source), len(target)
        emission = np.array([[self.t[e, f] for e in ["", *source]] for f in target])
        if self.jump is not None:
            total, posterior, jumps = enumerate_paths(emission * [self.p_null, *[1 - self.p_null] * n], self.jump)
            return math.log(total), posterior, jumps
        prior = np.array([self.null, *[1] * n]) / (n + self.null)
        if self.tension is not None:
            prior = np.array([compute_diagonal_prior(n, m, j, self.tension, self.p_null) for j in range(m)])
        joint = emission * (self.position or {}).get((n, m), prior)
        return np.log(joint.sum(1)).sum(), joint / joint.sum(1, keepdims=True), 0

    def step(self, learn_tension=False):
        results = [self.infer_pair(*pair) for pair in self.pairs]
        counts, totals, position_counts = defaultdict(float), defaultdict(float), defaultdict(float)
        for (source, target), (_, posterior, _) in zip(self.pairs, results, strict=True):
            position_counts[len(source), len(target)] += posterior
            for (j, f), (i, e) in itertools.product(enumerate(target), enumerate(["", *source])):
                if i or self.null:
                    counts[e, f] += posterior[j, i]
        for (e, _), count in counts.items():
            totals[e] += count + (self.alpha or 0)
        for (e, f), c in counts.items():
            self.t[e, f] = math.exp(digamma(c + self.alpha) - digamma(totals[e])) if self.alpha else c / totals[e]
        if self.position is not None:
            self.position = {shape: table / table.sum(1, keepdims=True) for shape, table in position_counts.items()}
        if self.jump is not None:
            self.jump = sum(jumps for _, _, jumps in results)
            self.jump /= self.jump.sum()
        if learn_tension:
            rows = [(n, m, j, table[j, 1:]) for (n, m), table in position_counts.items() for j in range(m)]
            self.tension = minimize_scalar(
                lambda x: -sum(row @ np.log(compute_diagonal_prior(n, m, j, x, 0)[1:]) for n, m, j, row in rows),
                tol=1e-12,
            ).x
        return sum(score for score, _, _ in results)


def symmetrize_pair(forward, reverse, method):
    links, union = set(forward) & set(reverse), sorted({*forward, *reverse})

    def count_unaligned_ends(i, j):
        return all(a != i for a, _ in links) + all(b != j for _, b in links)

    before = None
    while method.startswith("grow") and before != links:
        before = set(links)
        for i, j in union:
            if count_unaligned_ends(i, j) and any(max(abs(a - i), abs(b - j)) == 1 for a, b in links):
                links.add((i, j))
    for point in sorted(forward) + sorted(reverse) if "final" in method else ():
        if count_unaligned_ends(*point) >= 1 + method.endswith("and"):
            links.add(point)
    return union if method == "union" else sorted(links)


def make_random_pairs(pair_count, max_length, seed=0, word_count=6):
    """Pairs of unrelated sentences, with many repeated words."""
    rng = np.random.default_rng(seed)
    return [
        tuple([f"{side}{w}" for w in rng.integers(word_count, size=rng.integers(1, max_length + 1))] for side in "ef")
        for _ in range(pair_count)
    ]


def make_translated_pairs(pair_count, seed=0, word_count=300):
    """Return sentence pairs and their links.

    The right side uses another script, swaps every third word with the next, inflects, and inserts particles.
    """
    rng, zipf = np.random.default_rng(0), 1 / np.arange(3, word_count + 3)
    left, right = (
        ["".join(rng.choice(list(letters), 6)) for _ in range(word_count)] for letters in ("aeioklmnst", "бгджлпфыэя")
    )
    rng, pairs, links = np.random.default_rng(seed), [], []
    for _ in range(pair_count):
        source = rng.choice(word_count, rng.integers(3, 16), replace=False, p=zipf / zipf.sum())
        order, target, pair_links = list(range(len(source))), [], []
        for k in range(len(source) - 1):
            if source[k] % 3 == 0 and order[k] == k:
                order[k : k + 2] = k + 1, k
        for i in order:
            target += ["же"] * (rng.random() < 0.1)
            pair_links.append((i, len(target)))
            target.append(right[source[i]] + rng.choice(["", "а", "ом", "ами"]))
        pairs.append(([left[w] for w in source], target))
        links.append(pair_links)
    return pairs, links
