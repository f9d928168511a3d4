"""Map-reduce over shards, in this process; cluster.py runs the same on Dask workers.

A shard is any object, built by a picklable function of no arguments. Results are merged in a fixed tree, so a
floating-point reduction is bitwise identical wherever the shards are.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import starmap
from typing import Any

ShardFactory = Callable[[], Any]  # returns its shard, or None if the shard is empty
FAN_IN = 8  # results per node of the reduction tree


class ShardPool(ABC):
    """An ordered collection of shards."""

    @abstractmethod
    def reduce_shards[T](self, function: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        """Return `function(shard)` of the non-empty shards, combined in order by the associative `merge`."""

    def map_shards[T](self, function: Callable[[Any], T]) -> list[T]:
        """Return `function(shard)` for each non-empty shard."""
        return self.reduce_shards(partial(_wrap_result, function), list.__add__)

    @abstractmethod
    def close(self) -> None:
        """Release the shards' memory."""


class LocalShardPool(ShardPool):
    """Shards in this process. Those that `should_cache` rejects are rebuilt in every pass, one at a time."""

    def __init__(self, factories: Iterable[ShardFactory], should_cache: Callable[[Any], bool]) -> None:
        self.factories, self.should_cache = factories, should_cache
        self.cached: dict[int, Any] = {}

    def reduce_shards[T](self, function: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        def visit_shard(index: int, factory: ShardFactory) -> T | None:
            shard = self.cached[index] if index in self.cached else factory()
            if index not in self.cached and shard is not None and self.should_cache(shard):
                self.cached[index] = shard
            return apply_to_shard(function, shard)

        results = starmap(visit_shard, enumerate(self.factories))
        return merge_results(merge, reduce_tree(partial(merge_results, merge), results))

    def close(self) -> None:
        self.cached.clear()


def reduce_tree(join: Callable[[list[Any]], Any], leaves: Iterable[Any]) -> list[Any]:
    """Stream `leaves` into a tree, calling `join` on every `FAN_IN` siblings. Return the remaining roots in order.

    >>> reduce_tree(sum, [1] * 83)
    [64, 8, 8, 1, 1, 1]
    """
    levels: list[list[Any]] = [[]]
    for leaf in leaves:
        levels[0].append(leaf)
        for height, level in enumerate(levels):
            if len(level) == FAN_IN:
                if level is levels[-1]:
                    levels.append([])
                levels[height + 1].append(join(level[:]))
                level.clear()
    return [node for level in reversed(levels) for node in level]


def apply_to_shard[T](function: Callable[[Any], T], shard: Any) -> T | None:
    return None if shard is None else function(shard)


def merge_results(merge: Callable[[Any, Any], Any], results: Sequence[Any]) -> Any:
    """Reduce the `results` that are not None with `merge`. Return None if there are none."""
    present = [result for result in results if result is not None]
    return reduce(merge, present) if present else None


def _wrap_result[T](function: Callable[[Any], T], shard: Any) -> list[T]:
    return [function(shard)]
