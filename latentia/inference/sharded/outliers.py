"""Outlier handling for data that are sharded or checkpointed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from latentia.inference.engines import fast
from latentia.inference.outliers import Fence
from latentia.inference.problem import Problem
from latentia.inference.sharded.checkpoints import CheckpointJournal
from latentia.inference.sharded.parts import get_sharded_e_step
from latentia.runtime.shards import ShardPool


@dataclass(frozen=True)
class FencedShardPool(ShardPool):
    """A view of `shards` in which the rows outside `fence` are missing."""

    shards: ShardPool
    fence: Fence

    def reduce_shards[Result](
        self, function: Callable[[Any], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.shards.reduce_shards(partial(_call_masked, function, self.fence), merge)

    def close(self) -> None:
        self.shards.close()


def apply_fences(engine: Any, fences: Sequence[Fence], outlier_rows: list[int]) -> None:
    """Make the new `engine` omit `outlier_rows` in its shards and its journal, as masking its problem cannot."""
    if isinstance(engine, CheckpointJournal):
        engine.variant = f" without rows {outlier_rows}"
    if e_step := get_sharded_e_step(engine):
        e_step.shards = reduce(FencedShardPool, fences, e_step.shards)


def list_outlier_rows(problem: Problem, engine: Any, fence: Fence) -> list[int]:
    """Return the indices of the rows outside `fence`, among all the rows that `engine` runs on."""
    e_step = get_sharded_e_step(engine)
    results = e_step.shards.map_shards(partial(_search_shard, fence)) if e_step else [_search_problem(fence, problem)]
    rows, offset = [], 0
    for row_count, indices in results:
        rows += [offset + index for index in indices]
        offset += row_count
    return rows


def _search_problem(fence: Fence, problem: Problem) -> tuple[int, list[int]]:
    return problem.row_count, fence.find_rows(problem).tolist()


def _search_shard(fence: Fence, shard: Any) -> tuple[int, list[int]]:
    return _search_problem(fence, shard.problem)


def _call_masked[Result](function: Callable[[Any], Result], fence: Fence, shard: Any) -> Result:
    masked = fence.mask_rows(shard.problem)
    return function(shard if masked is shard.problem else fast.build_engine(masked))
