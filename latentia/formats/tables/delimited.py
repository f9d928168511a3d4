"""Delimited text as a `Table`. Every non-blank line becomes the header, a row, or an entry of `skipped_rows`."""

import copy
import re
from collections.abc import Container, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.errors import InputError
from latentia.formats.tables.arrow import Cells, build_string_array, to_numpy, wrap_numpy
from latentia.formats.tables.layout import RowSample, TableLayout, infer_layout, is_unit_row, parse_sample
from latentia.formats.tables.numbers import SAMPLE_SIZE, infer_decimal_mark, is_missing, is_number
from latentia.formats.tables.records import (
    NO_DELIMITER,
    Records,
    TextRow,
    find_line_offset,
    parse_records,
    parse_regular_records,
    split_ragged_rows,
    to_rows,
)
from latentia.formats.tables.summary_rows import reject_summary_rows
from latentia.formats.tables.table import SkippedRow, Table, TableOptions, normalize_text
from latentia.formats.text import decode_text
from latentia.runtime.array_types import Integers

_MAX_HEAD_SIZE = 200_000  # bytes of the sample, once it has `_MIN_HEAD_LINES`
_MIN_HEAD_LINES = 20
_MIN_TYPED_SIZE = 200_000  # bytes from which numbers are converted while they are parsed


class TableBody(NamedTuple):
    """The rows below the header."""

    cells: pa.Table
    lines: Integers
    skipped_rows: list[SkippedRow]
    empty_lines: Sequence[int] = ()
    blank_lines: Sequence[int] = ()
    decimal: str | None = None  # if numbers were converted with it


def read_delimited(data: bytes, path: str, options: TableOptions) -> Table:
    if options.sheet:
        raise InputError(f"--sheet applies to a workbook, and {path} is not one")
    if not options.encoding and data.isascii() and b"\0" not in data:  # already UTF-8: avoids two copies
        return parse_table(data, path, options)
    text, encoding = decode_text(data, path, options.encoding)
    table = parse_table(text.encode(), path, options)
    if options.encoding or encoding.startswith("utf"):
        return table
    index, line = next((index, line) for index, line in enumerate(text.split("\n"), 1) if not line.isascii())
    note = f"not UTF-8, so decoded as {encoding}: line {index} is {line[:60]!r}; pass --encoding if that is wrong"
    return copy.replace(table, notes=[note, *table.notes])


def parse_table(data: bytes, path: str, options: TableOptions, convert_numbers: bool = True) -> Table:
    """Parse UTF-8 `data`. With `convert_numbers`, the text of a large table's numbers is parsed only on demand."""
    source, delimiter = data, options.delimiter
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
    if hint := re.match(rb'"?sep=([\t -~])"?(?=\n)', data):  # Excel's declaration of the delimiter
        delimiter, data = delimiter or hint[1].decode(), data[hint.end() :]
    data = data if data.endswith(b"\n") else data + b"\n"
    sample = parse_sample(_slice_head(data, options.header or 0), delimiter, options.quoting)
    layout = infer_layout(sample, options.header, path)
    headings = _get_headings(sample, layout.header, layout.first_line)
    names = [normalize_text(heading or "") for heading in headings]
    if b'"' in (top := data[: find_line_offset(data, layout.first_line)]):
        _reject_stray_quotes(parse_records(top, sample.dialect, 1), top, sample, path)
    body = None
    if convert_numbers and len(data) >= _MIN_TYPED_SIZE and not options.missing:
        body = _parse_regular_body(data, sample, layout, len(names), options.decimal)
    body = body or _parse_body(data, sample, layout, names, path)
    preamble = [
        SkippedRow(row.line, "comment" if sample.is_comment(row) else "title")
        for row in sample.all_rows
        if row.line < (layout.header.line if layout.header else layout.first_line) and "".join(row.cells).strip()
    ]
    columns, unnamed = dict[str, Cells](), dict[str, str | None]()
    for index, (name, cells) in enumerate(zip(names, body.cells.columns, strict=True)):
        if not name and cells.type == pa.string() and not pc.any(pc.match_substring_regex(cells, r"\S")).as_py():
            continue
        if not name:
            name = f"column {index + 1}"
            unnamed |= {name: headings[index]} if layout.header else {}
        if name in columns:
            raise InputError(f"{path} has two columns called {name!r}")
        columns[name] = cells
    delimiter = sample.dialect.delimiter
    decimal = (
        options.decimal
        or body.decimal
        or infer_decimal_mark([cells for cells in columns.values() if cells.type == pa.string()])
    )
    table = Table(
        path,
        columns,
        body.lines,
        decimal or (None if delimiter in "\t;|" else ""),
        "" if delimiter == NO_DELIMITER else delimiter,
        options.missing,
        index_columns=_find_index_columns(list(columns), unnamed),
        headings=unnamed,
        empty_rows=np.searchsorted(body.lines, body.empty_lines).tolist(),
        blank_lines=body.blank_lines,
        skipped_rows=sorted(preamble + body.skipped_rows),
        notes=[layout.note] if layout.note else [],
        read_text_columns=cache(lambda: parse_table(source, path, options, convert_numbers=False).columns),
    )
    reject_summary_rows(table)
    return table


def _find_index_columns(names: Sequence[str], unnamed: Container[str]) -> list[str]:
    """Return the leading columns without a heading: R's row names, or the levels of a pandas index."""
    leading = list(takewhile(unnamed.__contains__, names))
    return leading if len(leading) < len(names) else leading[:1]


def _slice_head(data: bytes, header_line: int) -> bytes:
    """Return `SAMPLE_SIZE` lines beyond `header_line`, not counting comments, or fewer if the lines are long."""
    end = line_count = 0
    while end < len(data) and line_count < header_line + (SAMPLE_SIZE if end < _MAX_HEAD_SIZE else _MIN_HEAD_LINES):
        line_count += end >= _MAX_HEAD_SIZE or data[end] not in b"#\n"
        end = data.index(b"\n", end) + 1
    return data[:end]


def _parse_regular_body(
    data: bytes, sample: RowSample, layout: TableLayout, width: int, decimal: str | None
) -> TableBody | None:
    """Return the body with its plain numbers converted, if every line of it is a row of data."""
    rows = [row.cells for row in sample.all_rows if row.line >= layout.first_line and len(row.cells) == width]
    columns = [[cell for cell in column if not is_missing(cell)] for column in zip(*rows, strict=True)]
    decimal = decimal or infer_decimal_mark([build_string_array(column) for column in columns[:SAMPLE_SIZE]])
    number_type = pa.float64() if decimal else pa.int64()  # without a known mark, any mark takes the general route
    types = [number_type if column and all(map(is_number, column[:5])) else pa.string() for column in columns]
    if number_type not in types:
        return None
    cells = parse_regular_records(data, sample.dialect, types, layout.first_line, decimal)
    if cells is None:
        return None
    return TableBody(cells, np.arange(layout.first_line, layout.first_line + len(cells)), [], decimal=decimal)


def _parse_body(data: bytes, sample: RowSample, layout: TableLayout, names: Sequence[str], path: str) -> TableBody:
    if body_data := data[find_line_offset(data, layout.first_line) :]:
        records = parse_records(body_data, sample.dialect, len(names), layout.first_line)
        _reject_stray_quotes(records, data, sample, path)
        body = _merge_ragged_rows(records, sample, names if layout.header else None, path)
        body = _remove_non_data_rows(body, data, sample, layout.header, names)
        if len(body.lines) > len(body.empty_lines):
            return body
    raise InputError(f"{path} has a header but no rows" if layout.header else f"{path} is empty")


def _get_headings(sample: RowSample, header: TextRow | None, first_line: int) -> list[str | None]:
    """Return a heading for each cell of a row. It is None for row names as R's `write.table` writes them."""
    if header is None:
        return [""] * sample.width
    headings: list[str | None] = list(header.cells)
    rows = [row.cells for row in sample.rows if row.line >= first_line]
    if len(headings) == sample.width - 1 and any(cells[-1].strip() for cells in rows):
        labels = [cells[0].strip() for cells in rows]
        numbers = [label for label in labels if is_number(label)]
        # Under a comma delimiter, integers in an extra cell more often come from an unquoted decimal comma.
        is_row_number = labels == [str(index + 1) for index in range(len(labels))] or sample.dialect.delimiter != ","
        if len(set(labels)) == len(labels) and (not numbers or (is_row_number and all(map(str.isdecimal, numbers)))):
            return [None, *headings]
    return headings


def _reject_stray_quotes(records: Records, data: bytes, sample: RowSample, path: str) -> None:
    """Raise if a quoted cell spans lines that are valid rows, as after a ditto mark or an unclosed quote."""
    lines = ["", *data.decode().split("\n"), ""] if records.multiline_spans else []

    def is_row(line: int) -> bool:
        cells = lines[line].split(sample.dialect.delimiter)
        return len(cells) >= sample.width and (not sample.numeric_columns or any(map(is_number, cells)))

    for span in records.multiline_spans:
        if sum(map(is_row, span)) > 1:
            raise InputError(
                f"{path}, row {span.start}: a quotation mark opens a cell that would take in the rows down to "
                f"{min(span.stop - 1, len(lines) - 3)}. Close it, or pass --no-quoting if quotation marks are text."
            )


def _merge_ragged_rows(records: Records, sample: RowSample, names: Sequence[str] | None, path: str) -> TableBody:
    """Pad or trim the rows that differ from the header only by empty cells, and skip comments and footnotes."""
    width, rows, skipped = records.cells.num_columns, list[TextRow](), list[SkippedRow]()
    required_width = max((index + 1 for index, name in enumerate(names or ()) if name), default=width)
    last_line = _find_last_filled_line(records) if records.ragged_rows else 0
    for row in split_ragged_rows(records.ragged_rows, sample.dialect):
        if len(row.cells) >= required_width and not "".join(row.cells[width:]).strip():
            rows.append(TextRow(row.line, (row.cells + [""] * width)[:width]))
        elif row.cells[0].startswith("# ") or (row.cells[0].startswith("#") and not any(map(is_number, row.cells))):
            skipped.append(SkippedRow(row.line, "comment"))
        elif row.line > last_line > 0 and _is_footnote(row, sample):
            skipped.append(SkippedRow(row.line, "footnote"))
        elif "".join(row.cells).strip():
            raise InputError(
                f"{path}, row {row.line}: {len(row.cells)} cells, starting {row.cells[0][:40]!r}, under "
                f"{required_width} headings. Remove notes, and quote a cell that holds the delimiter. "
                "--delimiter and --header state the layout."
            )
    if not rows:
        return TableBody(records.cells, records.lines, skipped)
    columns = [build_string_array(cells) for cells in zip(*(row.cells for row in rows), strict=True)]
    cells = pa.concat_tables([records.cells, pa.Table.from_arrays(columns, schema=records.cells.schema)])
    lines = np.r_[records.lines, [row.line for row in rows]]
    return TableBody(cells.take(wrap_numpy(np.argsort(lines))), np.sort(lines), skipped)


def _find_last_filled_line(records: Records) -> int:
    is_filled = sum(to_numpy(pc.binary_length(column)) for column in records.cells.columns) > 0
    return int(records.lines[is_filled].max(initial=0))


def _is_footnote(row: TextRow, sample: RowSample) -> bool:
    """Whether a row below the data is prose, and not a truncated record."""
    has_numbers = any(map(is_number, sample.get_numeric_cells(row)))
    return bool(sample.numeric_columns) and not has_numbers and " " in sample.dialect.delimiter.join(row.cells).strip()


def _remove_non_data_rows(
    body: TableBody, data: bytes, sample: RowSample, header: TextRow | None, names: Sequence[str]
) -> TableBody:
    """Remove blank lines, comments, a row of units and repeated headers, and find the rows of empty cells."""
    first, last = body.cells.columns[0], body.cells.columns[-1]
    # A single category or a number can equal its heading by chance.
    is_header_unique = (
        header and (len(names) > 1 or sample.numeric_columns) and not all(map(is_number, filter(None, names)))
    )
    is_candidate = to_numpy(pc.starts_with(first, "#"))
    markers = build_string_array(["", names[-1], *(cell.strip() for cell in (header.cells[-1:] if header else ()))])
    is_marker = to_numpy(pc.is_in(pc.utf8_trim_whitespace(last), markers))
    if is_marker.any():  # an empty last column must not send every row through the loop below
        is_marker &= ~to_numpy(pc.match_substring_regex(first, r"^-?[\d.]+$"))
    is_candidate |= is_marker
    is_candidate[:1] = True
    indices = np.flatnonzero(is_candidate)
    skipped, empty_lines = list(body.skipped_rows), []
    for row in to_rows(body.cells.take(wrap_numpy(indices)), body.lines[indices].tolist()):
        if not "".join(row.cells).strip():
            empty_lines.append(row.line)
        elif sample.is_comment(row):
            skipped.append(SkippedRow(row.line, "comment"))
        elif header and row.line == body.lines[0] and is_unit_row(row):
            skipped.append(SkippedRow(row.line, "units"))
        elif is_header_unique and list(map(normalize_text, row.cells)) == names:
            skipped.append(SkippedRow(row.line, "repeated header"))
    source_lines = data.split(b"\n") if empty_lines else []
    blank_lines = {line for line in empty_lines if not source_lines[line - 1].strip(b" ")}
    removed = {*blank_lines, *(row.row for row in skipped)}
    if len(names) == 1 and blank_lines:  # there a spreadsheet writes a missing value as a blank line
        filled = body.lines[~np.isin(body.lines, list(removed))]
        removed -= {line for line in blank_lines if len(filled) and filled[0] < line < filled[-1]}
    cells, lines = body.cells, body.lines
    if removed:
        kept = np.flatnonzero(~np.isin(lines, list(removed)))
        cells, lines = cells.take(wrap_numpy(kept)), lines[kept]
    return TableBody(cells, lines, skipped, sorted(set(empty_lines) - removed), sorted(blank_lines - removed))
