"""Read Parquet files: numeric columns for any range of rows, or the whole table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute, dataset, parquet

from latentia.errors import InputError
from latentia.formats.tables.arrow import Cells
from latentia.formats.tables.numbers import infer_decimal_mark
from latentia.formats.tables.table import Table, TableOptions, normalize_text
from latentia.runtime.array_types import Array, Integers

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_NUMERIC_PREDICATES = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal


class RowGroup(NamedTuple):
    """The smallest unit that Parquet can read."""

    file: str
    index_in_file: int
    start: int  # the index of its first row, across all files
    stop: int
    implicit: Mapping[str, Any]  # columns that the file does not store: a partition key, or a range for an index


@dataclass(frozen=True)
class Parquet:
    path: str
    names: tuple[str, ...]
    index: tuple[str, ...]  # partition keys, and the index that pandas may have saved
    numeric: tuple[str, ...]  # the numeric columns outside `index`
    groups: tuple[RowGroup, ...]

    @staticmethod
    def open(path: str | Path) -> Parquet:
        """Open a file, or a directory of them, in which part.2 comes before part.10."""
        groups, types, index = list[RowGroup](), dict[str, Any](), dict[str, None]()
        with _translate_read_errors(path):
            files = dataset.dataset(Path(path).resolve(strict=True), format="parquet", partitioning="hive")
            for file in sorted(files.get_fragments(), key=lambda f: re.sub(r"\d+", lambda n: n[0].zfill(20), f.path)):
                schema, ranges, offset = file.physical_schema, {}, groups[-1].stop if groups else 0
                keys = dataset.get_partition_keys(file.partition_expression) if Path(path).is_dir() else {}
                for entry in (schema.pandas_metadata or {}).get("index_columns", ()):
                    if isinstance(entry, str):
                        index[entry] = None
                    elif (
                        entry["name"]
                        and len(rows := range(entry["start"], entry["stop"], entry["step"])) == file.metadata.num_rows
                    ):
                        ranges[str(entry["name"])] = rows
                index |= dict.fromkeys(name for name in (*keys, *ranges) if name not in schema.names)
                types |= {name: pa.int64() for name in ranges if name not in schema.names}
                # A column that is all null in one file has its type in another.
                types |= {field.name: field.type for field in schema if types.get(field.name, pa.null()) == pa.null()}
                types |= {name: files.schema.field(name).type for name in keys}
                for group_index in range(file.metadata.num_row_groups):
                    start = groups[-1].stop if groups else 0
                    stop = start + file.metadata.row_group(group_index).num_rows
                    implicit = keys | {name: rows[start - offset : stop - offset] for name, rows in ranges.items()}
                    groups.append(RowGroup(file.path, group_index, start, stop, implicit))
        if not groups or not groups[-1].stop:
            raise InputError(f"{path} has no rows")
        names = sorted(types, key=lambda name: name not in index)
        numeric = [name for name in names if _is_numeric(types[name]) and name not in index]
        return Parquet(str(path), tuple(names), tuple(index), tuple(numeric), tuple(groups))

    def select_groups(self, rows: slice) -> Parquet:
        """Keep only the row groups that overlap `rows`."""
        return replace(
            self,
            groups=tuple(group for group in self.groups if max(group.start, rows.start) < min(group.stop, rows.stop)),
        )

    def read_table(self, max_row_count: int | None = None, options: TableOptions = TableOptions()) -> Table:  # noqa: B008
        """Read the first `max_row_count` rows, or all. `options.decimal` applies to numbers stored as text."""
        row_count = min(self.groups[-1].stop, max_row_count or self.groups[-1].stop)
        chunks = {name: list[Cells]() for name in self.names}
        for group in self.select_groups(slice(0, row_count)).groups:
            for name, column in zip(self.names, self._read_columns(group, self.names), strict=True):
                chunks[name] += column[: row_count - group.start].chunks
        columns = {normalize_text(name): _join_chunks(chunks[name], name in self.numeric) for name in self.names}
        decimal = options.decimal or infer_decimal_mark(
            [cells for cells in columns.values() if cells.type == pa.string()]
        )
        return Table(
            self.path,
            columns,
            np.arange(1, row_count + 1),
            decimal or "",
            missing=options.missing,
            index_columns=[normalize_text(name) for name in self.index],
            headings={name: "" for name in self.index if _UNNAMED_INDEX.fullmatch(name)},
        )

    def read_numbers(self, names: Sequence[str], rows: slice) -> Array:
        """Return the columns `names` as floats of shape rows × names, with NaN for null."""
        out = np.empty((len(names), rows.stop - rows.start))
        for group in self.select_groups(rows).groups:
            first, last = max(rows.start, group.start), min(rows.stop, group.stop)
            for name, row, column in zip(names, out, self._read_columns(group, names), strict=True):
                if not (_is_numeric(column.type) or pa.types.is_null(column.type)):
                    raise InputError(f"{group.file}: column {name!r} holds {column.type}, not numbers")
                cells = column[first - group.start : last - group.start]
                row[first - rows.start : last - rows.start] = cells.cast(pa.float64(), safe=False).to_numpy()
        return out.T

    def read_lengths(self, name: str) -> Integers:
        """Return the length of each run of equal values in column `name`. A value must have only one run."""
        run_ids, lengths = [], []
        for group in self.select_groups(slice(0, self.groups[-1].stop)).groups:
            (column,) = self._read_columns(group, [name])
            if column.null_count:
                row = group.start + compute.index(column.is_null(), True).as_py()
                raise InputError(f"{self.path}, row {row + 1}, column {name!r} does not name a sequence")
            values = column.to_numpy()
            run_starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
            run_ids.append(values[run_starts])
            lengths.append(np.diff(run_starts, append=len(values)))
        sequence_ids = np.concatenate(run_ids)
        run_starts = np.flatnonzero(np.r_[True, sequence_ids[1:] != sequence_ids[:-1]])  # runs may span row groups
        distinct, counts = np.unique(sequence_ids[run_starts], return_counts=True)
        if counts.max() > 1:
            raise InputError(
                f"{self.path}: the rows of sequence {distinct[counts.argmax()]} are not together. "
                f"Sort the table by {name!r}, keeping each sequence in order."
            )
        return np.add.reduceat(np.concatenate(lengths), run_starts)

    def _read_columns(self, group: RowGroup, names: Sequence[str]) -> Iterator[Any]:
        """Yield one column at a time, since a whole group may be large. It is null where a file lacks it."""
        stored_names, row_count = {normalize_text(name): name for name in self.names}, group.stop - group.start
        with _translate_read_errors(group.file), parquet.ParquetFile(group.file) as file:
            file_names = file.schema_arrow.names
            for requested in names:
                if (name := requested if requested in self.names else stored_names.get(requested)) is None:
                    raise InputError(
                        f"{self.path} has no column {requested!r}. Its columns are: {', '.join(self.names)}"
                    )
                if name in file_names:
                    yield file.read_row_group(group.index_in_file, [name], use_threads=False)[name]
                else:
                    value = group.implicit.get(name)
                    yield pa.chunked_array(
                        [pa.array(value) if isinstance(value, range) else pa.repeat(value, row_count)]
                    )


def _join_chunks(chunks: Sequence[Cells], is_numeric: bool) -> Cells:
    """Concatenate chunks of any types into numbers, with 0 and 1 for booleans, or else into strings without nulls."""
    if is_numeric and all(_is_numeric(chunk.type) or chunk.type == pa.null() for chunk in chunks):
        types = {chunk.type for chunk in chunks}
        common = types.pop() if len(types) == 1 and not types & {pa.bool_(), pa.null()} else pa.float64()
        return pa.chunked_array([chunk.cast(common, safe=False) for chunk in chunks])
    cells = ["" if value is None else str(value) for chunk in chunks for value in chunk.to_pylist()]
    return pa.chunked_array([cells], pa.string())


def _is_numeric(data_type: Any) -> bool:
    return any(predicate(data_type) for predicate in _NUMERIC_PREDICATES)


@contextmanager
def _translate_read_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from None
