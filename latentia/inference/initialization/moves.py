"""Merges and splits of states, as edits of the expected statistics. They hold for any factor, as statistics add up."""

from dataclasses import replace

import numpy as np

from latentia.inference.engines import fast
from latentia.inference.initialization.splits import StateSplit
from latentia.inference.problem import Params, Problem
from latentia.inference.statistics import Moments, Statistics
from latentia.runtime.array_types import Array

_CHAIN_COUNTS = "start", "transition"


def merge_states(statistics: Statistics, kept: int, freed: int) -> Statistics:
    """Give each of two states half of their pooled statistics, which makes the model one with a state fewer."""
    result = {}
    for name, moments in statistics.items():
        if name in _CHAIN_COUNTS:
            result[name] = Moments.from_counts(_redistribute_counts(moments.weight, [kept, freed], np.full(2, 0.5)))
        elif len(moments.weight) > 1:
            half = scale_moments(_get_state(moments, kept) + _get_state(moments, freed), 0.5)
            result[name] = _replace_states(moments, {kept: half, freed: half})
    return {**statistics, **result}


def split_state(
    problem: Problem,
    params: Params,
    merged: Statistics,
    pair: tuple[int, int],
    state: int,
    split: StateSplit,
    responsibilities: Array,
) -> Statistics:
    """Edit the statistics after `merge_states(..., *pair)`, so that the freed state takes a part of `state`.

    `params` are the merged model's, and `responsibilities` (N) are those of `state` in it.
    """
    kept, freed = pair
    weights = (problem.get_row_weights() * responsibilities)[split.rows]
    sides = {state: ~split.is_moved, freed: split.is_moved}
    parts = {
        target: _compute_statistics(problem, params, state, split.rows[side], weights[side])
        for target, side in sides.items()
    }
    shares = np.array([weights[side].sum() for side in sides.values()]) / weights.sum()
    result = {}
    for name, moments in merged.items():
        if name in _CHAIN_COUNTS:
            counts = _redistribute_counts(moments.weight, [kept, freed], np.array([1.0, 0.0]))
            counts = _redistribute_counts(counts, [state, freed], shares)
            if name == "transition":
                block = np.ix_([state, freed], [state, freed])
                counts[block] = counts[block].sum() * _estimate_pair_frequencies(split, weights)
            result[name] = Moments.from_counts(counts)
        elif len(moments.weight) > 1:
            states = {kept: scale_moments(_get_state(moments, kept), 2)}
            pooled = _get_state(parts[state][name] + parts[freed][name], state)
            for (target, side), share in zip(sides.items(), shares, strict=True):
                # One pseudo-row of the whole state keeps every count and variance of a part above 0.
                states[target] = _get_state(parts[target][name], state) + scale_moments(pooled, share / side.sum())
            result[name] = _replace_states(moments, states)
    return {**merged, **result}


def _compute_statistics(problem: Problem, params: Params, state: int, rows: np.ndarray, weights: Array) -> Statistics:
    """Return the emission statistics of `rows` with `weights`, all assigned to `state`."""
    subset = replace(problem, chain=None, labels=None).select_rows(rows, None, weights)
    return fast.PointsEngine(subset).compute_statistics(params, np.full(len(rows), state))


def _estimate_pair_frequencies(split: StateSplit, weights: Array) -> Array:
    """Return the relative frequencies (2 × 2) of the sides of consecutive rows, with one pseudo-count in each entry."""
    is_consecutive = np.diff(split.rows) == 1
    pairs = (2 * split.is_moved[:-1] + split.is_moved[1:])[is_consecutive]
    counts = np.bincount(pairs, weights[1:][is_consecutive], 4) + np.quantile(weights, 0.1)
    return counts.reshape(2, 2) / counts.sum()


def _redistribute_counts(counts: Array, states: list[int], shares: Array) -> Array:
    """Pool the start counts (K) or transition counts (K × K) of `states`, and divide them in the given `shares`."""
    mapping = np.eye(len(counts))
    mapping[np.ix_(states, states)] = shares
    return counts @ mapping if counts.ndim == 1 else mapping.T @ counts @ mapping


def _get_state(moments: Moments, state: int) -> Moments:
    return Moments(**{field: array[state] for field, array in vars(moments).items() if array is not None})


def _replace_states(moments: Moments, states: dict[int, Moments]) -> Moments:
    arrays = {field: array.copy() for field, array in vars(moments).items() if array is not None}
    for state, replacement in states.items():
        for field, array in arrays.items():
            array[state] = getattr(replacement, field)
    return Moments(**arrays)


def scale_moments(moments: Moments, factor: float) -> Moments:
    """Return `moments` with every row's weight multiplied by `factor`."""
    return Moments(factor * moments.weight, moments.mean, None if moments.scatter is None else factor * moments.scatter)
