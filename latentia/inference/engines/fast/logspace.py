"""The recursions of scaled.py in log space, where they cannot underflow, and the Viterbi recursion.

Arrays have the shapes given in scaled.py.
"""

import math

from latentia.inference.engines.fast.states import LOWEST_FLOAT
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import inlined, kernel
from latentia.runtime.simd import (
    Width,
    exp,
    full,
    get_item,
    load,
    log,
    make_width,
    reduce_max,
    reduce_sum,
    select_less,
    store,
)

BY_4 = make_width(4)


@inlined
def _compute_logsumexp(terms: Array, row: int) -> float:
    maxima, mass = full(LOWEST_FLOAT, BY_4), full(0.0, BY_4)
    for j in range(0, terms.shape[1], 4):
        maxima = select_less(maxima, load(terms, (row, j), BY_4), load(terms, (row, j), BY_4), maxima)
    maximum = reduce_max(maxima)
    for j in range(0, terms.shape[1], 4):
        mass += exp(load(terms, (row, j), BY_4) - maximum)
    return maximum + math.log(reduce_sum(mass))


@kernel
def propagate_messages(
    messages: Array,
    norms: Array,
    scores: Array,
    log_b: Array,
    index: Integers,
    bounds: Integers,
    log_start: Array,
    log_A: Array,
    direction: int,
    joint: Array,
) -> None:
    """The log-space form of `scaled.propagate_messages`, which also sets each sequence's log-likelihood in `scores`.

    `norms` are clipped to `LOWEST_FLOAT`, so that subtracting them gives no NaN in an impossible sequence.
    """
    for s in range(len(bounds) - 1):
        first = bounds[s] if direction > 0 else bounds[s + 1] - 1
        score, norm = 0.0, 0.0
        for position in range(bounds[s + 1] - bounds[s]):
            t, old, new = first + direction * position, 1 - (position & 1), position & 1
            for j in range(0, log_b.shape[1], 4):
                message = load(log_start, (j,), BY_4)
                if position:
                    maximum, mass = full(LOWEST_FLOAT, BY_4), full(0.0, BY_4)
                    for i in range(len(log_A)):
                        term = get_item(joint, (old, i)) + load(log_A, (i, j), BY_4)
                        maximum = select_less(maximum, term, term, maximum)
                    for i in range(len(log_A)):
                        term = get_item(joint, (old, i)) + load(log_A, (i, j), BY_4) - maximum
                        if not reduce_max(term) < -50:  # e⁻⁵⁰ is below the rounding of the largest term, 1
                            mass += exp(term)
                    message = maximum - norm + log(mass)
                store(messages, (t, j), message)
                store(joint, (new, j), message + load(log_b, (index[t], j), BY_4))
            norm = _compute_logsumexp(joint, new)
            score += norm
            norms[t] = norm = max(norm, LOWEST_FLOAT)
        scores[s] = score


@kernel
def combine_messages(
    posterior: Array,
    starts: Array,
    transitions: Array,
    alpha: Array,
    beta: Array,
    norms: Array,
    log_b: Array,
    index: Integers,
    is_start: Integers,
    weights: Array,
    log_A: Array,
    first: int,
) -> None:
    """The log-space form of `scaled.combine_messages`. An impossible sequence has posterior 0."""
    for n in range(len(posterior)):
        t = first + n
        for j in range(0, log_b.shape[1], 4):
            store(
                posterior,
                (n, j),
                load(alpha, (t, j), BY_4) + load(log_b, (index[t], j), BY_4) + load(beta, (t, j), BY_4),
            )
        evidence = max(_compute_logsumexp(posterior, n), LOWEST_FLOAT)
        for j in range(0, log_b.shape[1], 4):
            gamma = weights[n] * exp(load(posterior, (n, j), BY_4) - evidence)
            store(posterior, (n, j), gamma)
            if is_start[t]:
                store(starts, (j,), load(starts, (j,), BY_4) + gamma)
            elif reduce_max(gamma) > 0:
                future = load(log_b, (index[t], j), BY_4) + load(beta, (t, j), BY_4) - evidence
                for i in range(len(transitions)):
                    term = alpha[t - 1, i] + log_b[index[t - 1], i] - norms[t - 1] + load(log_A, (i, j), BY_4) + future
                    if reduce_max(term) > -708:
                        xi = weights[n] * exp(select_less(0.0, term, 0.0, term))  # clip rounding errors to ξ ≤ 1
                        store(transitions, (i, j), load(transitions, (i, j), BY_4) + xi)


@kernel
def run_viterbi(
    path: Integers,
    scores: Array,
    log_b: Array,
    index: Integers,
    bounds: Integers,
    log_start: Array,
    strips: Array,
    backpointers: Integers,
    delta: Array,
) -> None:
    """Set `path` and `scores` by δ_t(j) = max_i [δ_{t−1}(i) + log A_ij] + log b_t(j), normalised at each step.

    strips[j // 4] is log A[:, j : j + 4]. `backpointers` (T, S) and `delta` (2, S) are scratch memory.
    """
    J = strips.shape[1]
    for s in range(len(bounds) - 1):
        first, last, score, norm = bounds[s], bounds[s + 1] - 1, 0.0, 0.0
        for t in range(first, last + 1):
            row, old, row_max = get_item(index, (t,)), 1 - (t & 1), full(LOWEST_FLOAT, BY_4)
            for strip in range(len(strips)):
                if t > first:
                    best = get_item(delta, (old, 0)) + load(strips, (strip, 0, 0), BY_4)
                    argmax = state = full(0.0, BY_4)
                    for i in range(1, J):
                        term, state = get_item(delta, (old, i)) + load(strips, (strip, i, 0), BY_4), state + 1.0
                        argmax, best = select_less(best, term, state, argmax), select_less(best, term, term, best)
                    store(backpointers, (t, 4 * strip), argmax)
                else:
                    best = load(log_start, (4 * strip,), BY_4)
                best += load(log_b, (row, 4 * strip), BY_4) - norm
                store(delta, (t & 1, 4 * strip), best)
                row_max = select_less(row_max, best, best, row_max)
            norm = reduce_max(row_max)
            score += norm
        scores[s], j = score if score > LOWEST_FLOAT else -math.inf, 0
        for i in range(J):
            j = i if get_item(delta, (last & 1, i)) > get_item(delta, (last & 1, j)) else j
        for t in range(last, first, -1):
            path[t], j = j, get_item(backpointers, (t, j))
        path[first] = j


@kernel
def propagate_maxima(
    messages: Array,
    scores: Array,
    log_b: Array,
    index: Integers,
    bounds: Integers,
    log_start: Array,
    log_A: Array,
    delta: Array,
    width: Width,
) -> None:
    """Set messages[t] to δ_t − log b_t. No backpointers are stored: `trace_back` recomputes them."""
    for s in range(len(bounds) - 1):
        score, norm = 0.0, 0.0
        for t in range(bounds[s], bounds[s + 1]):
            old, row_max = 1 - (t & 1), full(LOWEST_FLOAT, width)
            for j in range(0, log_b.shape[1], len(width)):
                best = full(-math.inf, width) if t > bounds[s] else load(log_start, (j,), width)
                for i in range(len(log_A) if t > bounds[s] else 0):
                    term = get_item(delta, (old, i)) + load(log_A, (i, j), width)
                    best = select_less(best, term, term, best)
                store(messages, (t, j), best - norm)
                best = best - norm + load(log_b, (get_item(index, (t,)), j), width)
                store(delta, (t & 1, j), best)
                row_max = select_less(row_max, best, best, row_max)
            norm = reduce_max(row_max)
            score += norm
        scores[s] = score if score > LOWEST_FLOAT else -math.inf


@kernel
def trace_back(
    path: Integers, messages: Array, log_b: Array, index: Integers, is_start: Integers, log_incoming: Array
) -> None:
    """Set `path` backwards to each state's best predecessor. `log_incoming` (J + 1, S) is log Aᵀ above a row of 0."""
    J = len(log_incoming) - 1
    state = J
    for t in range(len(path) - 1, -1, -1):
        row, best, maximum = get_item(index, (t,)), 0, -math.inf
        for i in range(J):
            term = get_item(messages, (t, i)) + get_item(log_b, (row, i)) + get_item(log_incoming, (state, i))
            best = max(best, i * (term > maximum))  # branch-free, to avoid mispredictions
            maximum = max(maximum, term)
        path[t] = best
        state = J if get_item(is_start, (t,)) else best
