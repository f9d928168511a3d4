"""Shards on the workers of a Dask cluster. Each is sent once; after that only functions and results are transferred."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from math import ceil, inf
from typing import Any

from latentia.errors import InputError
from latentia.runtime.shards import LocalShardPool, ShardFactory, ShardPool, apply_to_shard, merge_results, reduce_tree
from latentia.runtime.threads import use_single_thread

WORKER_TIMEOUT = 60  # seconds to wait for a first worker
MAX_ATTEMPT_COUNT = 5  # per pass: a shard that exceeds a worker's memory would otherwise kill every worker in turn


@contextmanager
def open_client(address: str | None) -> Iterator[Any]:
    """Yield a client of the Dask scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise InputError("a scheduler needs Dask: pip install 'latentia[dask]'") from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address!r}: {error}") from None
    with client:
        yield client


def create_shard_pool(
    factories: Iterable[ShardFactory], client: Any = None, should_cache: Callable[[Any], bool] = lambda _: True
) -> ShardPool:
    """Return a pool on the workers of the Dask `client` or, if that is None, in this process.

    `factories` must be re-iterable. `should_cache` applies to a local pool only.
    """
    return LocalShardPool(factories, should_cache) if client is None else DaskShardPool(factories, client)


def choose_shard_count(client: Any) -> int:
    """Return the shard count for in-memory data: two per worker thread, so that a lost worker's load can be divided."""
    if client is not None and not hasattr(client, "nthreads"):
        raise InputError(f"client must be a dask.distributed.Client, not {client!r}")
    return 1 if client is None else 2 * max(1, sum(client.nthreads().values()))


class DaskShardPool(ShardPool):
    """Pins each shard's tasks to its worker, since Dask's work stealing would move the shard to any idle worker."""

    def __init__(self, factories: Iterable[ShardFactory], client: Any) -> None:
        self.factories, self.client = factories, client
        self.thread_counts: dict[str, int] = {}  # by worker address, at the last assignment
        self.assignments: list[tuple[str, Any]] = []  # each shard's worker address and future

    def reduce_shards[T](self, function: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        from distributed import KilledWorker

        for attempt in range(MAX_ATTEMPT_COUNT):
            time.sleep(0.1 * attempt**2)  # back off until the scheduler has detected the failure too
            with suppress(CancelledError, KilledWorker, _WorkerLostError):
                return self._try_reduce(function, merge)
        raise InputError(
            f"the cluster lost a worker or its scheduler {MAX_ATTEMPT_COUNT} times in one pass. "
            "The workers may be out of memory."
        )

    def close(self) -> None:
        self.assignments, self.thread_counts = [], {}

    def _try_reduce[T](self, function: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        from distributed import wait

        client = self.client
        self._assign_shards()
        with _detect_worker_loss():
            job = client.scatter(partial(apply_to_shard, function), hash=False)
        tasks = {}
        for worker in {owner for owner, _ in self.assignments}:
            shards = [shard for owner, shard in self.assignments if owner == worker]
            futures = client.map(_WorkerShard.run, shards, [job] * len(shards), workers=[worker], pure=False)
            tasks[worker] = iter(futures)
        leaves = (next(tasks[owner]) for owner, _ in self.assignments)
        roots = reduce_tree(lambda nodes: client.submit(merge_results, merge, nodes, pure=False), leaves)
        while True:
            with suppress(TimeoutError), client.as_current():
                wait(roots, timeout=1)
                return merge_results(merge, client.gather(roots))
            if not self.thread_counts.keys() <= client.nthreads().keys():  # tasks pinned to a lost worker never run
                raise _WorkerLostError

    def _assign_shards(self) -> None:
        """Assign shards in proportion to thread counts, moving only those that are lost or exceed a worker's quota."""
        if not (thread_counts := self.client.nthreads()):
            try:
                self.client.wait_for_workers(1, timeout=WORKER_TIMEOUT)
            except TimeoutError:
                raise InputError(f"the cluster has had no worker for {WORKER_TIMEOUT} seconds") from None
            thread_counts = self.client.nthreads()
        if thread_counts == self.thread_counts and all(shard.status == "finished" for _, shard in self.assignments):
            return
        shards_per_thread = len(self.assignments) / max(1, sum(thread_counts.values())) or inf
        load: Counter[str] = Counter()
        assignments = {}
        for index, (owner, shard) in enumerate(self.assignments):
            is_alive = owner in thread_counts and shard.status == "finished"
            if is_alive and load[owner] < ceil(shards_per_thread * thread_counts[owner]):
                assignments[index] = owner, shard
                load[owner] += 1
        for index, factory in enumerate(self.factories):
            if index not in assignments:
                owner = min(sorted(thread_counts), key=lambda worker: (load[worker] + 1) / thread_counts[worker])
                with _detect_worker_loss():
                    assignments[index] = owner, self.client.scatter(_WorkerShard(factory), workers=[owner], hash=False)
                load[owner] += 1
        self.assignments, self.thread_counts = [assignments[index] for index in sorted(assignments)], thread_counts


class _WorkerLostError(Exception):
    """A worker left the cluster during a pass."""


@contextmanager
def _detect_worker_loss() -> Iterator[None]:
    try:
        yield
    except OSError as error:  # the connection closed during a transfer
        raise _WorkerLostError from error


class _WorkerShard:
    """A shard that is built on first use, and rebuilt if Dask moves it or spills it to disk."""

    def __init__(self, factory: ShardFactory) -> None:
        self.factory = factory
        self.cached: list[Any] = []

    def __reduce__(self) -> tuple[type, tuple[ShardFactory]]:
        return _WorkerShard, (self.factory,)

    def run[T](self, job: Callable[[Any], T]) -> T:
        with use_single_thread():
            self.cached = self.cached or [self.factory()]
            return job(self.cached[0])
