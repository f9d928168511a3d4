"""Detached problems: parts of a mixture or a chain that hold only arrays, so that they can be pickled and rejoined.

A detached problem has no formulas. Its parameters are tables: each factor's expansion, which is exact about any centre,
and the chain's log-probabilities. So a worker runs any model without its program.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from latentia.inference.engines.fast.emissions import EmissionEvaluator
from latentia.inference.initialization.subsampling import subsample_problem
from latentia.inference.problem import Expansion, MarkovChain, Params, Problem
from latentia.inference.sharded.checkpoints import CheckpointJournal
from latentia.inference.sharded.e_step import run_sharded_e_step
from latentia.inference.statistics import Statistics
from latentia.runtime.array_types import Array, Integers
from latentia.runtime.shards import ShardPool

ParameterTables = Mapping[str, Any]


class ShardedEStep:
    """The E-step of a problem whose rows are in shards. The problem itself may hold only a sample of them."""

    def __init__(self, problem: Problem, shards: ShardPool) -> None:
        self.emissions, self.shards = EmissionEvaluator(problem), shards

    def run_e_step(self, params: Params, hard: bool = False) -> tuple[Statistics, float]:
        return run_sharded_e_step(self.shards, tabulate_params(self.emissions, params), hard)


def get_sharded_e_step(engine: Any) -> ShardedEStep | None:
    """Return the `ShardedEStep` that `engine` is or journals, or None."""
    engine = engine.engine if isinstance(engine, CheckpointJournal) else engine
    return engine if isinstance(engine, ShardedEStep) else None


def tabulate_params(emissions: EmissionEvaluator, params: Params) -> dict[str, Any]:
    """Return the tables that represent `params` in a detached problem."""
    tables: dict[str, Any] = {}
    for site in emissions.evaluators:
        value, centre, gradient, hessian, *_ = site.compute_coefficients(params)
        tables[site.factor.name] = (value, gradient, hessian, centre) if site.is_quadratic else (value, gradient)
    if (chain := emissions.problem.chain) is not None:
        tables |= {"start": chain.log_start(params), "transition": chain.log_transition(params)}
    return tables


def detach_problem(problem: Problem) -> Problem:
    """Return the rows of `problem` as a problem whose parameters are the result of `tabulate_params`."""
    factors = tuple(replace(factor, expand=partial(_shift_expansion, factor.name)) for factor in problem.factors)
    chain = problem.chain and MarkovChain(problem.chain.lengths, itemgetter("start"), itemgetter("transition"))
    arrays = {name: getattr(problem, name) for name in ("base", "weights", "labels")}
    none: Any = None
    return Problem(
        problem.structure,
        problem.row_count,
        problem.latents,
        factors,
        chain,
        parameters={},
        initial=None,
        m_step=none,
        by_site=dict,
        **arrays,
    )


def _shift_expansion(name: str, tables: ParameterTables, centre: Array) -> Expansion:
    """Return the tabulated expansion of the factor `name`, re-expanded about `centre`."""
    value, gradient, *quadratic = tables[name]
    if not quadratic:
        return Expansion(value, gradient, None)
    hessian, shift = quadratic[0], centre - quadratic[1]
    with np.errstate(all="ignore"):
        change = np.einsum("...ij,...j->...i", hessian, shift)
        return Expansion(value + ((gradient + change / 2) * shift).sum(-1), gradient + change, hessian)


def iter_shard_slices(edges: Sequence[int] | Integers, lengths: Integers | None) -> Iterator[tuple[slice, slice]]:
    """Yield the (rows, units) between consecutive `edges`, each rounded up to the end of a sequence in `lengths`.

    >>> [(rows.stop, units.stop) for rows, units in iter_shard_slices([0, 3, 6, 10], np.array([1, 7, 1, 1]))]
    [(8, 2), (10, 4)]
    """
    if lengths is None:
        yield from ((slice(a, b), slice(a, b)) for a, b in pairwise(np.unique(edges).tolist()))
        return
    bounds = np.concatenate([[0], np.cumsum(lengths)])
    for a, b in pairwise(np.unique(bounds.searchsorted(edges)).tolist()):
        yield slice(int(bounds[a]), int(bounds[b])), slice(a, b)


def split_problem(problem: Problem, shard_count: int) -> Iterator[Problem]:
    """Yield up to `shard_count` detached problems that partition the rows of `problem`."""
    detached, lengths = detach_problem(problem), None if problem.chain is None else problem.chain.lengths
    for rows, units in iter_shard_slices(np.arange(shard_count + 1) * problem.row_count // shard_count, lengths):
        weights = None if detached.weights is None else detached.weights[units]
        yield detached.select_rows(rows, None if lengths is None else lengths[units], weights)


def join_problems(template: Problem, parts: Sequence[Problem]) -> Problem:
    """Return a problem with the formulas of `template` and a copy of the rows of `parts`."""
    rows = [part.row_count for part in parts]
    lengths = [part.chain.lengths for part in parts if part.chain is not None]
    factors = tuple(
        replace(
            factor,
            features=_concatenate_optional([part.factors[n].features for part in parts], rows, np.nan),
            codes=_concatenate_optional([part.factors[n].codes for part in parts], rows, 0),
        )
        for n, factor in enumerate(template.factors)
    )
    return replace(
        template,
        row_count=sum(rows),
        factors=factors,
        chain=template.chain and replace(template.chain, lengths=np.concatenate(lengths)),
        base=_concatenate_optional([part.base for part in parts], rows, 0.0),
        labels=_concatenate_optional([part.labels for part in parts], rows, -1),
        weights=_concatenate_optional([part.weights for part in parts], list(map(len, lengths)) or rows, 1.0),
    )


def _concatenate_optional(arrays: Sequence[Any], counts: Sequence[int], default: float) -> Any:
    """Concatenate `arrays`, where None stands for its entry of `counts` rows of `default`. Return None if all are."""
    if all(array is None for array in arrays):
        return None
    shape = np.broadcast_shapes(*(array.shape[1:] for array in arrays if array is not None))
    pairs = zip(arrays, counts, strict=True)
    return np.concatenate([np.broadcast_to(default if array is None else array, (n, *shape)) for array, n in pairs])


def subsample_shards(parts: Sequence[Problem], row_count: int, seed: int) -> Problem:
    """Return about `row_count` of the rows of `parts`, with the same total weight."""
    joined = join_problems(parts[0], parts) if len(parts) > 1 else parts[0]
    # The weight is part of the seed, so that each level of a merge tree gets its own random stream.
    sample = subsample_problem(
        joined, row_count, np.random.default_rng([seed, joined.row_count, int(joined.total_weight) % 2**32])
    )
    if sample is joined or sample.weights is None:
        return join_problems(joined, [joined])  # a copy, since a chunk source may reuse its buffer
    return replace(sample, weights=sample.weights * (joined.total_weight / sample.total_weight))
