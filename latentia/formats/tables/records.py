"""The parser of delimited text: PyArrow's, with the line of each record. Input is UTF-8 and ends with LF."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from latentia.formats.tables.arrow import to_numpy
from latentia.formats.tables.numbers import MISSING_MARKERS
from latentia.runtime.array_types import Integers

NO_DELIMITER = "\x1f"  # for a table of one column
_BLOCK_SIZE = 1 << 21  # bytes that one thread parses at a time


class Dialect(NamedTuple):
    delimiter: str
    quoting: bool


class TextRow(NamedTuple):
    line: int
    cells: list[str]


class RaggedRow(NamedTuple):
    """A record that does not have the expected number of cells."""

    line: int
    text: str
    width: int


class Records(NamedTuple):
    cells: pa.Table  # of strings, for the records of the expected width
    lines: Integers  # where each of those starts
    ragged_rows: list[RaggedRow]
    multiline_spans: list[range]  # the lines of each record that has a quoted line break


def parse_records(data: bytes, dialect: Dialect, width: int, first_line: int = 1) -> Records:
    """Parse records of `width` cells. A blank line is a record of empty cells."""
    data, invalid_rows = _strip_padding(data, dialect), list[Any]()
    text_options = _get_convert_options([pa.string()] * width)

    def collect_invalid_row(row: Any) -> str:
        invalid_rows.append(row)
        return "skip"

    try:
        cells = _read_csv(data, 0, dialect, text_options)
    except pa.ArrowInvalid:
        cells = _read_csv(data, 0, dialect, text_options, collect_invalid_row)
    is_valid = np.ones(len(cells) + len(invalid_rows), bool)
    is_valid[[row.number - 1 for row in invalid_rows]] = False
    lines, spans = np.arange(first_line, first_line + len(is_valid)), []
    if b'"' in data and data.count(b"\n") != len(is_valid):
        breaks = np.zeros(len(is_valid), int)
        breaks[is_valid] = sum(to_numpy(pc.count_substring(column, "\n")) for column in cells.columns)
        breaks[~is_valid] = [row.text.count("\n") for row in invalid_rows]
        lines += np.cumsum(breaks) - breaks
        spans = [range(lines[index], lines[index] + breaks[index] + 1) for index in np.flatnonzero(breaks)]
    ragged_rows = [RaggedRow(int(lines[row.number - 1]), row.text, row.actual_columns) for row in invalid_rows]
    return Records(cells, lines[is_valid], ragged_rows, spans)


def parse_regular_records(
    data: bytes, dialect: Dialect, types: Sequence[pa.DataType], first_line: int, decimal: str | None
) -> pa.Table | None:
    """Parse `data` from `first_line` straight into `types`, which is much faster than through strings.

    Return None unless each line is one record, whose numeric cells are finite or missing and not all missing.
    """
    data = _strip_padding(data, dialect)
    offset = find_line_offset(data, first_line)
    try:
        cells = _read_csv(data, offset, dialect, _get_convert_options(types, decimal or "."))
    except pa.ArrowInvalid:
        return None
    if b'"' in data and data.count(b"\n", offset) != len(cells):
        return None
    numeric = [column for column in cells.columns if column.type != pa.string()]
    if all(column.null_count for column in numeric) and pc.coalesce(*numeric).null_count:
        return None
    return cells if all(pc.all(pc.is_finite(column)).as_py() for column in numeric) else None


def find_line_offset(data: bytes, line: int) -> int:
    offset = 0
    for _ in range(line - 1):
        offset = data.find(b"\n", offset) + 1 or len(data)
    return offset


def parse_rows(data: bytes, dialect: Dialect) -> list[TextRow]:
    """Parse a few records of any widths."""
    records = parse_records(data, dialect, 1)
    return sorted([*to_rows(records.cells, records.lines.tolist()), *split_ragged_rows(records.ragged_rows, dialect)])


def split_ragged_rows(ragged_rows: Sequence[RaggedRow], dialect: Dialect) -> list[TextRow]:
    rows = []
    for width, group in groupby(sorted(ragged_rows, key=lambda row: row.width), lambda row: row.width):
        lines, texts, _ = zip(*group, strict=True)
        rows += to_rows(parse_records(("\n".join(texts) + "\n").encode(), dialect, width).cells, lines)
    return sorted(rows)


def to_rows(cells: pa.Table, lines: Sequence[int]) -> list[TextRow]:
    columns = (column.to_pylist() for column in cells.columns)
    return [TextRow(line, row) for line, *row in zip(lines, *columns, strict=True)]


def _get_convert_options(types: Sequence[pa.DataType], decimal: str = ".") -> csv.ConvertOptions:
    return csv.ConvertOptions(
        column_types={str(index): column_type for index, column_type in enumerate(types)},
        null_values=["NaN", *MISSING_MARKERS, *map(str.upper, MISSING_MARKERS)],
        decimal_point=decimal,
        check_utf8=False,
    )


def _read_csv(
    data: bytes,
    offset: int,
    dialect: Dialect,
    convert_options: csv.ConvertOptions,
    handler: Callable[[Any], str] | None = None,
) -> pa.Table:
    """With a `handler` for invalid rows the parse is serial, as only then does PyArrow number them."""
    names = [str(index) for index in range(len(convert_options.column_types))]
    block_size = _BLOCK_SIZE if handler is None else min(len(data) + 1, 1 << 30)
    return csv.read_csv(
        pa.BufferReader(pa.py_buffer(data).slice(offset)),
        csv.ReadOptions(column_names=names, use_threads=len(data) > block_size and not handler, block_size=block_size),
        csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quoting and '"',
            newlines_in_values=b'"' in data,
            ignore_empty_lines=False,
            invalid_row_handler=handler,
        ),
        convert_options,
    )


def _strip_padding(data: bytes, dialect: Dialect) -> bytes:
    """Remove the spaces that align columns, or that precede an opening quote. PyArrow has no option for either."""
    delimiter = dialect.delimiter.encode()
    if delimiter == b" ":
        padding = rb"(?m:^ +| +$)|(?<= ) +"
    elif b'"' in data and delimiter + b" " in data:
        padding = b"(?<=" + re.escape(delimiter) + b') +(?=")'
    else:
        return data
    if dialect.quoting and b'"' in data:
        return re.sub(rb'("[^"\n]*")|' + padding, rb"\1", data)
    return re.sub(padding, b"", data)
