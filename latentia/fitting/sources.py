"""`latentia.Shards`: data that are read one chunk at a time."""

import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from latentia.errors import InputError
from latentia.inference.sharded.parts import iter_shard_slices
from latentia.runtime.array_types import Integers
lazy from latentia.formats.tables.parquet import Parquet

MAX_CHUNK_SIZE = 1 << 22  # numbers in a chunk that Latentia splits off: 32 MB


@dataclass(frozen=True)
class _RowChunk:
    """A chunk that Latentia split off. Errors name its first row, since its index means nothing to the caller."""

    start: int
    read: Callable[[], Mapping[str, Any]]

    def __call__(self) -> Mapping[str, Any]:
        return self.read()


class Shards:
    """A substitute for a model's first argument, and for any other that has an entry for each row.

    `source` is a collection of chunks, or a function that returns them all anew at each call. A chunk is the first
    argument itself, or a dict of arguments by name, which may also have "weights" and "labels". It may also be a
    function that returns one of those; on a cluster that runs on a worker. A chunk of an HMM has its own "lengths".

    >>> import latentia
    >>> chunks = Shards(lambda: ([1.0 + n, 11.0 + n] for n in range(3)))
    >>> sorted(latentia.fit("gmm", chunks, 2).params["means"].round(6).tolist())
    [2.0, 12.0]
    """

    columns: tuple[str, ...] = ()
    is_cacheable = False  # a caller's source may reuse a chunk's memory, so its chunks are not kept

    def __init__(self, source: Iterable[Any] | Callable[[], Iterable[Any]]) -> None:
        if isinstance(source, Iterator):
            raise InputError(
                "an iterator can be read only once, and EM needs many passes: pass a function that makes it"
            )
        if (
            hasattr(source, "shape")
            or isinstance(source, str | Mapping)
            or not (callable(source) or np.iterable(source))
        ):
            raise InputError(f"Shards takes a list of chunks, or a function that yields them, not {type(source)}")
        self.source = source
        self.chunk_count: int | None = None

    def __iter__(self) -> Iterator[Any]:
        count = 0
        for chunk in self.source() if callable(self.source) else self.source:
            count += 1
            yield chunk
        if self.chunk_count not in (None, count):
            raise InputError(
                f"the source gave {self.chunk_count} chunks and then {count}: every pass must give the same data"
            )
        self.chunk_count = count

    @staticmethod
    def parquet(
        path: str | Path,
        columns: str | Sequence[str] | None = None,
        *,
        sequence: str | None = None,
        weights: str | None = None,
        labels: str | None = None,
        trials: str | None = None,
    ) -> Shards:
        """Read a Parquet file, or a directory of them. By default `columns` are the numeric ones with no other role."""
        table = Parquet.open(path)
        roles = {role: name for role, name in {"weights": weights, "labels": labels, "trials": trials}.items() if name}
        if columns is None:
            columns = [name for name in table.numeric if name not in (sequence, *roles.values())]
        if not columns:
            raise InputError(f"{path} has no column of numbers. Its columns are: {', '.join(table.names)}")
        lengths, edges = None if sequence is None else table.read_lengths(sequence), [0]
        names = (columns,) if isinstance(columns, str) else tuple(columns)
        for group in table.groups:  # a chunk is whole row groups, or as near to that as whole sequences allow
            if (group.stop - edges[-1]) * len(names) > MAX_CHUNK_SIZE and group.start > edges[-1]:
                edges.append(group.start)
        read = partial(_read_table_chunk, columns=columns, roles=roles)
        shards = Shards(
            [
                _RowChunk(
                    rows.start,
                    partial(read, table.select_groups(rows), rows, None if lengths is None else lengths[units]),
                )
                for rows, units in iter_shard_slices([*edges, table.groups[-1].stop], lengths)
            ]
        )
        shards.columns, shards.is_cacheable = names, True
        return shards


def _read_table_chunk(
    table: Parquet, rows: slice, lengths: Integers | None, columns: str | Sequence[str], roles: Mapping[str, str]
) -> dict[str, Any]:
    chunk: dict[str, Any] = {role: table.read_numbers([name], rows)[:, 0] for role, name in roles.items()}
    chunk["x"] = (
        table.read_numbers([columns], rows)[:, 0] if isinstance(columns, str) else table.read_numbers(columns, rows)
    )
    if lengths is not None:
        chunk["lengths"] = lengths
        if "weights" in chunk:
            by_row, chunk["weights"] = chunk["weights"], chunk["weights"][np.cumsum(lengths) - lengths]
            if len(mismatches := np.flatnonzero(by_row != np.repeat(chunk["weights"], lengths))):
                row = rows.start + mismatches[0] + 1
                raise InputError(f"{table.path}, row {row}: a sequence needs one weight, the same in all its rows")
    return chunk


def split_arrays(arrays: Mapping[str, Any], lengths: Integers | None) -> Shards:
    """Split "x" and the other `arrays` into views. With `lengths`, "weights" has an entry for each sequence."""
    x = arrays["x"]
    count = -(-x.size // MAX_CHUNK_SIZE)
    chunks = []
    for rows, units in iter_shard_slices(np.arange(count + 1) * len(x) // count, lengths):
        views = {name: array[units if name == "weights" else rows] for name, array in arrays.items()}
        chunks.append(
            _RowChunk(rows.start, partial(dict, views | ({} if lengths is None else {"lengths": lengths[units]})))
        )
    shards = Shards(chunks)
    shards.is_cacheable = True
    return shards


def is_memory_mapped(array: Any) -> bool:
    """Return whether `array` is a view of a file."""
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)
