"""Thread parallelism whose results are independent of the thread count (NUMBA_NUM_THREADS)."""

import math
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, cached_property
from weakref import WeakValueDictionary

import numba
import numpy as np
from threadpoolctl import ThreadpoolController

from latentia.runtime.array_types import Array

_is_single_threaded = ContextVar("alone", default=False)


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Disable `map_parallel`'s threads in this context, as in a Dask task, where each core already has a task."""
    token = _is_single_threaded.set(True)
    try:
        yield
    finally:
        _is_single_threaded.reset(token)


class _SerialBlas:
    """A re-entrant context in which NumPy's BLAS uses one thread.

    On small matrices its threads gain nothing, busy-wait on the cores that the kernels need, and make the rounding
    depend on the thread count.
    """

    def __init__(self) -> None:
        self.lock, self.caller_count = threading.Lock(), 0

    @cached_property
    def libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self.lock:
            if not self.caller_count:
                self.limit = self.libraries.limit(limits=1)
            self.caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.caller_count -= 1
            if not self.caller_count:
                self.limit.restore_original_limits()


serial_blas = _SerialBlas()


@cache
def _get_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the thread pool of `process_id`. A forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS - 1, "latentia")


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return `[function(item) for item in items]`, computed on several threads.

    The calling thread also processes items and never waits for a queued task, so nested calls cannot deadlock.
    """
    thread_count = min(numba.config.NUMBA_NUM_THREADS, len(items))
    if thread_count < 2 or _is_single_threaded.get():
        return [function(item) for item in items]
    pending = list(range(len(items)))[::-1]
    results: dict[int, Result] = {}
    lock = threading.Lock()

    def pop_index() -> int | None:
        with lock:
            return pending.pop() if pending else None

    def process_items() -> None:
        try:
            for i in iter(pop_index, None):
                results[i] = function(items[i])
        finally:
            with lock:
                pending.clear()  # stops the other threads after an exception or Ctrl-C

    job = [process_items]  # cleared below, so that a cancelled task left in the queue does not keep `results` alive
    futures = [_get_pool(os.getpid()).submit(lambda: job[0]()) for _ in range(thread_count - 1)]
    try:
        process_items()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
        job.clear()
    for future in started:
        future.result()
    return [results[i] for i in range(len(items))]


def accumulate_parallel[Item](
    add: Callable[[Item, list[Array]], float], items: Sequence[Item], sums: list[Array]
) -> float:
    """Call `add(item, sums)` for each of `items`, and return the sum of the results.

    Each group of items adds to a private copy of `sums`. The order of additions depends only on the sizes.
    """
    if len(items) == 1:
        return add(items[0], sums)
    group_count = min(len(items), 64 if sum(array.size for array in sums) < 4096 else 8)

    def accumulate_group(group_index: int) -> tuple[list[Array], float]:
        group_sums = [np.zeros(array.shape) for array in sums] if group_index else sums
        return group_sums, sum(add(item, group_sums) for item in items[group_index::group_count])

    groups = map_parallel(accumulate_group, range(group_count))
    for group_sums, _ in groups[1:]:
        for array, part in zip(sums, group_sums, strict=True):
            array += part
    return sum(value for _, value in groups)


class Scratch(threading.local):
    """Thread-local buffers that are reused between calls, since allocation costs more than most kernels."""

    def __init__(self) -> None:
        self.arrays: dict[Hashable, tuple[Array, Array]] = {}

    def __call__(self, name: Hashable, *shape: int) -> Array:
        """Return an uninitialised, cache-line-aligned array of `shape`, valid until `name` is requested again."""
        memory, array = self.arrays.get(name, (None, None))
        if array is None or array.shape != shape:
            size = math.prod(shape)
            if memory is None or memory.size < size:
                memory = np.empty(size + 7)
                memory = memory[-memory.ctypes.data % 64 // 8 :]
            array = memory[:size].reshape(shape)
            self.arrays[name] = memory, array
        return array


_shared_scratch: WeakValueDictionary[None, Scratch] = WeakValueDictionary()


def get_shared_scratch() -> Scratch:
    """Return the buffers shared by all live engines (a sharded fit has hundreds). They are freed with the last one."""
    return _shared_scratch.setdefault(None, Scratch())
