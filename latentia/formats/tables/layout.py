"""The delimiter and the header of a table, inferred from its first rows unless the user states them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from latentia.errors import InputError
from latentia.formats.tables.numbers import is_measurement, is_missing, is_number, is_numeric_sample, parse_number
from latentia.formats.tables.records import NO_DELIMITER, Dialect, TextRow, parse_rows

DELIMITERS = "\t;|, "  # in order of precedence
_MAX_COLUMN_COUNT = 50  # columns whose type is inferred to find the header
_UNIT = re.compile(r"[-–—=:]*|[(\[][^\d.,+-].*[)\]]")  # "(mm)", or a horizontal rule
_YEARS = range(1800, 2101)


class TableLayout(NamedTuple):
    header: TextRow | None
    first_line: int  # of the rows below the header, or of the data if there is none
    note: str | None = None


@dataclass(frozen=True)
class RowSample:
    """The first rows of a table, as one dialect splits them."""

    dialect: Dialect
    all_rows: list[TextRow]

    @cached_property
    def rows(self) -> list[TextRow]:
        """The rows that are neither empty nor comments."""
        return [row for row in self._filled_rows if not self.is_comment(row)]

    @cached_property
    def width(self) -> int:
        widths = Counter(len(row.cells) for row in reversed(self._plain_rows))
        return max(widths, key=lambda width: (width > 1, widths[width]), default=1)

    @cached_property
    def numeric_columns(self) -> list[int]:
        rows = [row.cells for row in self._plain_rows if len(row.cells) == self.width]
        indices = range(min(self.width, _MAX_COLUMN_COUNT))
        return [index for index in indices if is_numeric_sample(cells[index] for cells in rows)]

    @cached_property
    def data_index(self) -> int | None:
        """The index in `rows` of the first that has numbers in the numeric columns."""
        return next((index for index, row in enumerate(self.rows) if self._is_data(row)), None)

    @cached_property
    def header_candidates(self) -> list[TextRow]:
        return [row for row in self.rows[: self.data_index or 0] if _count_filled(row.cells) >= min(2, self.width - 1)]

    def is_comment(self, row: TextRow) -> bool:
        """Whether a row starts with "#" and is not a record whose first cell does, such as `# 3,1.5,2.5`."""
        if not row.cells[0].startswith("#"):
            return False
        if len(row.cells) != self.width or self.width == 1 or 0 in self.numeric_columns:
            return row.cells[0].startswith("# ") or len(row.cells) != self.width
        if self.numeric_columns:
            return row.cells[0].startswith("# ") and not all(map(_is_value, self.get_numeric_cells(row)))
        return row.cells[0].startswith("# ") and row.line < self._plain_rows[0].line

    def get_numeric_cells(self, row: TextRow) -> list[str]:
        return [row.cells[index].strip() for index in self.numeric_columns if index < len(row.cells)]

    def _is_data(self, row: TextRow) -> bool:
        cells = self.get_numeric_cells(row)
        return len(row.cells) >= self.width - 1 and any(map(is_measurement, cells)) and all(map(_is_value, cells))

    @cached_property
    def _filled_rows(self) -> list[TextRow]:
        return [row for row in self.all_rows if "".join(row.cells).strip()]

    @cached_property
    def _plain_rows(self) -> list[TextRow]:
        return [row for row in self._filled_rows if not row.cells[0].startswith("#")] or self._filled_rows


def parse_sample(head: bytes, delimiter: str | None, quoting: bool) -> RowSample:
    """Split `head` by `delimiter`, or else by the one that gives a header over rows of one width."""

    def split_head(candidate: str) -> RowSample:
        return RowSample(dialect := Dialect(candidate, quoting), parse_rows(head, dialect))

    if delimiter:
        return split_head(delimiter)
    samples = [split_head(candidate) for candidate in DELIMITERS if candidate.encode() in head]
    best = max(filter(_is_plausible, samples), key=_score_sample, default=None)
    if best is None:
        return split_head(NO_DELIMITER)
    if best.dialect.delimiter in ", " and not _has_full_header(best):  # the delimiter may be inside the numbers
        single = split_head(NO_DELIMITER)
        cells = [row.cells[0] for row in single.rows[single.data_index :]]
        if single.data_index and sum(map(_is_value, cells)) >= 0.9 * len(cells):
            return single
    return best


def infer_layout(sample: RowSample, header_line: int | None, path: str) -> TableLayout:
    if header_line == 0:
        return TableLayout(None, next((row.line for row in sample.all_rows if len(row.cells) == sample.width), 1))
    if header_line:
        rows = [row for row in sample.all_rows if row.line == header_line and "".join(row.cells).strip()]
        if not rows:
            raise InputError(f"--header {header_line}: that row of {path} is empty or absent")
        return _use_header(rows[0])
    if not sample.rows:
        raise InputError(f"{path} is empty")
    if sample.data_index is None:
        return _infer_text_layout(sample, path)
    if not sample.header_candidates:
        return _infer_numeric_layout(sample, sample.rows[sample.data_index :], path)

    def score_header(row: TextRow) -> tuple[int, ...]:
        cells, headings = sample.get_numeric_cells(row), [cell for cell in row.cells if cell.strip()]
        is_text = not is_unit_row(row) and not all(is_missing(cell) or _is_invalid_number(cell) for cell in cells)
        filled_count = _count_filled(row.cells[1 - sample.width :]) if len(headings) <= sample.width else 0
        return is_text, filled_count, not any(map(is_number, cells)), len(set(headings)) == len(headings), row.line

    header = max(sample.header_candidates, key=score_header)
    if any(is_number(cell) and not cell.isdecimal() for cell in sample.get_numeric_cells(header)):
        raise _build_header_error(header, "it has both text and numbers", path)
    return _use_header(header)


def is_unit_row(row: TextRow) -> bool:
    return len(row.cells) > 1 and all(_UNIT.fullmatch(cell.strip()) for cell in row.cells)


def _infer_numeric_layout(sample: RowSample, rows: Sequence[TextRow], path: str) -> TableLayout:
    """The first row has numbers. They may be headings: pandas's 0, 1, 2, or years, or wavelengths."""
    first = rows[0]
    if sample.dialect.delimiter == "," and _may_be_decimal_commas(rows):
        raise InputError(
            f"{path}, row {first.line}: {','.join(first.cells)!r} may be one number with a decimal comma, or two "
            "integers. Add a header, or pass --delimiter ';' for one column or --no-header for two."
        )
    indices = [index for index in sample.numeric_columns if index < len(first.cells) and is_number(first.cells[index])]
    columns = [[_to_float(row.cells[index]) for row in rows if _has_number(row, index)] for index in indices]
    values, columns = [column[0] for column in columns], [column[1:] for column in columns]
    has_row_names = not first.cells[0].strip()
    is_default = [cell.strip() for cell in first.cells[has_row_names:]] == [
        str(index) for index in range(len(first.cells) - has_row_names)
    ]
    if is_default and has_row_names:
        return _use_header(first, is_assumed=True)
    if columns and all(columns):
        is_years = all(value in _YEARS for value in values) and len(set(values)) == len(values)
        is_series = len(values) > 1 and (is_default or is_years or all(a < b for a, b in pairwise(values)))
        has_integers = any(_is_integer(row, index) for row in rows[1:] for index in indices)
        is_integral = all(_is_integer(first, index) for index in indices)
        if (is_series or is_default or is_years) and is_integral and not has_integers and len(rows) > 5:
            return _use_header(first, is_assumed=True)
        is_outlying = len(rows) > 5 and all(map(_is_outlying, values, columns, strict=True))
        is_counter = len(values) > 1 and all(abs(a - b) == 1 for a, b in pairwise(values)) and values[0] == 1
        if ((is_default or is_years) and (len(values) > 1 or is_outlying)) or (is_series and is_outlying):
            raise _build_header_error(first, "its numbers look like headings", path)
        if is_counter and (len(values) > 2 or not all(map(_is_within, values, columns, strict=True))):
            raise _build_header_error(first, "its numbers look like headings", path)
    return _use_no_header(first)


def _may_be_decimal_commas(rows: Sequence[TextRow]) -> bool:
    """Whether every row is a pair such as `12,75`, and a leading zero, as in `12,05`, suggests a fraction."""
    texts = [",".join(row.cells) for row in rows]
    is_pairs = all(re.fullmatch(r"-?\d+(,\d+)?", text) for text in texts)
    return is_pairs and any(re.search(r",0\d", text) for text in texts)


def _infer_text_layout(sample: RowSample, path: str) -> TableLayout:
    """No column has numbers. A heading differs from a category in that it does not recur in its column."""
    filled_count = min(2, max(_count_filled(row.cells) for row in sample.rows))
    rows = [row for row in sample.rows if _count_filled(row.cells) >= filled_count]
    rows = [row for row in rows if len(row.cells) >= sample.width - 1] or rows

    def find_recurring(first: TextRow, others: Sequence[TextRow]) -> list[bool]:
        columns = [
            {row.cells[index].strip() for row in others if index < len(row.cells)} for index in range(len(first.cells))
        ]
        return [cell.strip() in column for cell, column in zip(first.cells, columns, strict=True) if cell.strip()]

    is_title = len(rows) > 2 and rows[1].line - rows[0].line > 1 == rows[2].line - rows[1].line
    first, *others = rows[is_title and not any(find_recurring(rows[1], rows[2:])) :]
    distinct = [row for row in others if row.cells != first.cells]
    is_repeated_header = sample.width > 1 and len(distinct) >= 0.9 * len(others)
    if not any(find_recurring(first, distinct if is_repeated_header else others)):
        return _use_header(first, is_assumed=True)
    if all(find_recurring(first, others)):
        return _use_no_header(first)
    raise _build_header_error(first, "some of its cells recur in their columns", path)


def _use_header(row: TextRow, is_assumed: bool = False) -> TableLayout:
    note = f"row {row.line} is read as the header; pass --no-header if it is data" if is_assumed else None
    return TableLayout(row, row.line + 1 + "".join(row.cells).count("\n"), note)


def _use_no_header(row: TextRow) -> TableLayout:
    return TableLayout(None, row.line, f"row {row.line} is read as data; pass --header {row.line} if it is the header")


def _build_header_error(row: TextRow, cause: str, path: str) -> InputError:
    return InputError(
        f"{path}, row {row.line}: {', '.join(row.cells)[:60]!r} is ambiguous, as {cause}. "
        f"Pass --header {row.line} if it is the header, or --no-header if it is data."
    )


def _is_plausible(sample: RowSample) -> bool:
    """Whether the delimiter splits enough rows. Spaces also occur in text, so they must delimit numbers or quotes."""
    is_split = [len(row.cells) == sample.width for row in sample.rows]
    if sample.width == 1 or not any(is_split) or (sample.dialect.delimiter == " " and not sample.numeric_columns):
        return False
    is_frequent = 2 * sum(is_split) >= len(is_split) - is_split.index(True) and 4 * sum(is_split) >= len(is_split)
    has_header = _has_full_header(sample) and sample.dialect.delimiter != " "
    return has_header or (is_frequent and (sum(is_split) > 1 or is_split[0]))


def _score_sample(sample: RowSample) -> tuple[float, ...]:
    split_fraction = sum(len(row.cells) == sample.width for row in sample.rows) / len(sample.rows)
    numeric_fraction = len(sample.numeric_columns) / min(sample.width, _MAX_COLUMN_COUNT)
    has_header = _has_full_header(sample)
    return split_fraction > 0.5, has_header, sample.dialect.delimiter != " ", split_fraction + numeric_fraction / 100


def _has_full_header(sample: RowSample) -> bool:
    return any(len(row.cells) == sample.width for row in sample.header_candidates)


def _count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_value(cell: str) -> bool:
    return is_missing(cell) or is_measurement(cell)


def _is_invalid_number(cell: str) -> bool:
    """Whether a cell is a spreadsheet error, or a number with words around it, such as `about 5`."""
    return bool(re.search(r"^#.*[!?]$|(^| )[-+]?\d[\d.,]* |^[a-z]+\.? \d[\d.,]*$", cell))


def _has_number(row: TextRow, index: int) -> bool:
    return index < len(row.cells) and is_number(row.cells[index])


def _is_integer(row: TextRow, index: int) -> bool:
    return index < len(row.cells) and row.cells[index].strip().isdecimal()


def _to_float(cell: str) -> float:
    """Return a number's approximate value, before the table's decimal mark is known."""
    for decimal in ".,":
        try:
            return parse_number(cell, decimal)
        except ValueError:
            continue
    return float("inf")


def _is_within(value: float, column: Sequence[float]) -> bool:
    return min(column) <= value <= max(column)


def _is_outlying(value: float, column: Sequence[float]) -> bool:
    margin = (max(column) - min(column)) / 2
    return not min(column) - margin <= value <= max(column) + margin
