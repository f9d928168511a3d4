"""A stratified sample that holds all the rows of lowest likelihood, among which a missed cluster or state would be.

The selection is deterministic and can be merged, so it does not depend on how the rows are sharded.
"""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from latentia.inference.engines import fast
from latentia.inference.engines.fast.emissions import EmissionEvaluator
from latentia.inference.initialization.subsampling import split_sequences
from latentia.inference.problem import Params, Problem
from latentia.inference.sharded.parts import (
    ParameterTables,
    detach_problem,
    get_sharded_e_step,
    join_problems,
    split_problem,
    tabulate_params,
)
from latentia.runtime.array_types import Array, Integers

SEGMENT_LENGTH = 40  # steps that are scored together, few enough for a short visit to a state to stand out
BLOCK_ROW_COUNT = 1 << 18  # rows in memory that are scored at a time


class ScoredUnits(NamedTuple):
    """Rows of a mixture, or segments of a chain."""

    problem: Problem
    scores: Array  # the log-likelihood per row of each unit


def add_worst_rows(problem: Problem, engine: Any, sample: Problem, params: Params) -> Problem:
    """Replace the low-likelihood stratum of a weighted `sample` of `problem` with all the rows of that stratum.

    This takes one pass over the data, which are the shards of `engine` if it has any.
    """
    tables, row_count = tabulate_params(EmissionEvaluator(problem), params), sample.row_count // 2
    if problem.chain is not None:  # a segment may begin in any state
        tables["start"] = np.full_like(tables["start"], -np.log(len(tables["start"])))
    merge = partial(_merge_worst, row_count)
    if e_step := get_sharded_e_step(engine):
        worst = e_step.shards.reduce_shards(partial(_select_worst_of_shard, tables, row_count), merge)
    else:
        blocks = split_problem(problem, 1 + problem.row_count // BLOCK_ROW_COUNT)
        worst = reduce(merge, (_select_worst(_score_units(block, tables), row_count) for block in blocks))
    threshold = worst.scores.max() - 1e-9  # units that tie at the threshold are represented by the sample
    scored = _score_units(detach_problem(sample), tables)
    tail = _select_units(worst, np.flatnonzero(worst.scores < threshold)).problem
    rest = _select_units(scored, np.flatnonzero(scored.scores >= threshold)).problem
    return join_problems(problem, [tail, rest])


def _score_units(problem: Problem, tables: ParameterTables) -> ScoredUnits:
    lengths: Integers | int = 1
    imputed = _impute_log_densities(problem, tables)
    if problem.chain is not None:
        original = problem.chain.lengths
        segments = split_sequences(original, np.maximum(original // SEGMENT_LENGTH, 1))
        weights = None if problem.weights is None else problem.weights[segments.sequences]
        problem = problem.select_rows(slice(0, problem.row_count), lengths := segments.lengths, weights)
        imputed = np.add.reduceat(imputed, segments.first_rows)
    scores = (fast.build_engine(problem).compute_scores(tables) + imputed) / lengths
    return ScoredUnits(problem, scores if problem.weights is None else np.where(problem.weights > 0, scores, np.inf))


def _impute_log_densities(problem: Problem, tables: ParameterTables) -> Array:
    """Return for each row (N) the expected log-density of its missing Gaussian features, at a typical precision.

    A log-density shifts by the log of each observed column's unit. With this term every row shifts equally, so the
    ranking of rows with different missing columns does not depend on the units.
    """
    total = np.zeros(problem.row_count)
    for factor in problem.factors:
        if factor.degree == 2 and factor.features is not None and (is_missing := np.isnan(factor.features)).any():
            hessian = factor.expand(tables, np.zeros(factor.features.shape[-1])).hessian
            assert hessian is not None
            precisions = -hessian.diagonal(0, -2, -1)
            log_precisions = np.log(np.where(precisions > 0, precisions, 1)).mean((0, 2))  # C × F
            total += (is_missing * (log_precisions - np.log(2 * np.pi) - 1) / 2).sum((1, 2))
    return total


def _select_worst_of_shard(tables: ParameterTables, row_count: int, shard: Any) -> ScoredUnits:
    return _select_worst(_score_units(shard.problem, tables), row_count)


def _merge_worst(row_count: int, first: ScoredUnits, second: ScoredUnits) -> ScoredUnits:
    problem = join_problems(first.problem, [first.problem, second.problem])
    return _select_worst(ScoredUnits(problem, np.concatenate([first.scores, second.scores])), row_count)


def _select_worst(scored: ScoredUnits, row_count: int) -> ScoredUnits:
    """Return the units of lowest score that total about `row_count` rows, in their original order."""
    count = min(row_count // (1 if scored.problem.chain is None else SEGMENT_LENGTH), len(scored.scores))
    return _select_units(scored, np.sort(np.argpartition(scored.scores, count - 1)[:count]))


def _select_units(scored: ScoredUnits, units: Integers) -> ScoredUnits:
    problem, rows, lengths = scored.problem, units, None
    if problem.chain is not None:
        lengths = problem.chain.lengths[units]
        offsets = np.cumsum(problem.chain.lengths)[units] - np.cumsum(lengths)
        rows = np.repeat(offsets, lengths) + np.arange(lengths.sum())
    weights = np.ones(len(units)) if problem.weights is None else problem.weights[units]
    return ScoredUnits(problem.select_rows(rows, lengths, weights), scored.scores[units])
