"""Normalisation, argmax and sampling over the states, from a block's log-densities (K, B)."""

import math

import numpy as np

from latentia.runtime.array_types import Array, Integers
from latentia.runtime.jit import kernel
from latentia.runtime.simd import exp, full, load, log, make_width, reduce_sum, select_less, store

BY_16 = make_width(16)
LOWEST_FLOAT = -1.7e308  # replaces a maximum of −∞, so that subtracting it gives no NaN


@kernel
def normalise_posterior(log_p: Array, weights: Array, scores: Array) -> float:
    """Overwrite `log_p` = log p(x, z) with weight · p(z | x), set `scores` to log p(x), and return Σ weight · score.

    An impossible row has posterior 0, and a row of weight 0 contributes 0 even if it is NaN.
    """
    weighted = full(0.0, BY_16)
    for n in range(0, log_p.shape[1], 16):
        maximum = full(LOWEST_FLOAT, BY_16)
        for k in range(len(log_p)):
            term = load(log_p, (k, n), BY_16)
            maximum = select_less(maximum, term, term, maximum)
        mass = full(0.0, BY_16)
        for k in range(len(log_p)):
            term = exp(load(log_p, (k, n), BY_16) - maximum)
            store(log_p, (k, n), term)
            mass += term
        weight, score = load(weights, (n,), BY_16), maximum + log(mass)
        scale = select_less(mass, 0.5, 0.0, weight / mass)
        for k in range(len(log_p)):
            store(log_p, (k, n), select_less(0.0, weight, load(log_p, (k, n), BY_16) * scale, 0.0))
        store(scores, (n,), score)
        weighted += select_less(0.0, weight, weight * score, 0.0)
    return reduce_sum(weighted)


@kernel
def find_argmax(log_p: Array, weights: Array, scores: Array, states: Array) -> float:
    """Set `states` (B,) to each row's first argmax and `scores` (B,) to its maximum. Return Σ weight · score."""
    weighted = full(0.0, BY_16)
    for n in range(0, log_p.shape[1], 16):
        maximum, argmax = load(log_p, (0, n), BY_16), full(0.0, BY_16)
        for k in range(1, len(log_p)):
            term = load(log_p, (k, n), BY_16)
            argmax = select_less(maximum, term, k, argmax)
            maximum = select_less(maximum, term, term, maximum)
        store(scores, (n,), maximum)
        store(states, (n,), argmax)
        weight = load(weights, (n,), BY_16)
        weighted += select_less(0.0, weight, weight * maximum, 0.0)
    return reduce_sum(weighted)


@kernel
def sample_by_inverse_cdf(r: Array, uniform: Array) -> None:
    """Overwrite the variates `uniform` (B,) in [0, 1) with states sampled from the posterior `r` (K, B)."""
    for n in range(0, r.shape[1], 16):
        remainder, state = load(uniform, (n,), BY_16), full(0.0, BY_16)
        for k in range(len(r)):
            probability = load(r, (k, n), BY_16)
            state = select_less(
                remainder, 0.0, state, select_less(0.0, probability, k, state)
            )  # never a state with probability 0
            remainder -= probability
        store(uniform, (n,), state)


def reject_nan(*arrays: Array) -> None:
    """Raise if `arrays` contain NaN. A sum propagates NaN to the log-likelihood, but a maximum would ignore it."""
    if any(array.size and math.isnan(array.max()) for array in arrays):
        raise FloatingPointError("the log-density is NaN at these parameters")


def fill_one_hot(r: Array, states: Integers, weights: Array) -> Array:
    """Set `r` (K, B) to the one-hot encoding of `states` times `weights`. State −1 gives a column of 0."""
    r.fill(0.0)
    r[states, np.arange(len(states))] = weights[: len(states)] * (states >= 0)
    return r


def sample_gumbel(seed: int, rows: slice, shape: tuple[int, ...]) -> Array:
    """Return Gumbel noise for the Gumbel-max trick, from a stream seeded by `seed` and `rows.start`."""
    exponentials = np.random.default_rng([seed, rows.start]).standard_exponential(shape)
    return -np.log(np.maximum(exponentials, math.ulp(0.0), out=exponentials), out=exponentials)
