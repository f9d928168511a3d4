"""A table as it was read. Its cells are converted to numbers or symbols on demand."""

import copy
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.errors import InputError
from latentia.formats.tables.arrow import Cells, build_string_array, build_string_scalar, to_numpy, wrap_numpy
from latentia.formats.tables.numbers import (
    SAMPLE_SIZE,
    convert_numbers,
    is_missing,
    is_number,
    is_numeric_sample,
    parse_number,
)
from latentia.runtime.array_types import Array, Integers


@dataclass(frozen=True)
class TableOptions:
    """What the user states about a table. None means that it is inferred."""

    encoding: str | None = None
    delimiter: str | None = None
    quoting: bool = True
    header: int | None = None  # its row, from 1; 0 if there is none
    decimal: str | None = None
    missing: Sequence[str] | None = None  # markers of a missing value
    sheet: str | None = None


class SkippedRow(NamedTuple):
    row: int
    reason: str


class Symbols(NamedTuple):
    """A dictionary-encoded column: row `n` holds `values[codes[n]]`."""

    values: list[str]
    codes: Integers


@dataclass(frozen=True, eq=False)
class Table:
    path: str
    columns: Mapping[str, Cells]  # strings, or numbers if they were converted on reading
    lines: Integers  # of each row in the file, from 1
    decimal: str | None  # see numbers.py
    delimiter: str = ","
    missing: Sequence[str] | None = None  # as in `TableOptions`
    index_columns: Sequence[str] = ()  # row names and partition keys, which are data only on request
    headings: Mapping[str, str | None] = field(default_factory=dict)  # where not the name; None if there is no cell
    empty_rows: Sequence[int] = ()  # indices of the rows whose cells are all empty
    blank_lines: Sequence[int] = ()  # the lines among those that have no characters, in a table of one column
    skipped_rows: Sequence[SkippedRow] = ()
    notes: Sequence[str] = ()  # the assumptions made where the file is ambiguous
    read_text_columns: Callable[[], Mapping[str, Cells]] | None = None  # as written, if some were converted

    def resolve_name(self, requested: str) -> str:
        """Return the name of the column that matches `requested`, ignoring case and spacing."""
        if requested in self.columns:
            return requested
        matches = [name for name in self.columns if _get_lookup_key(name) == _get_lookup_key(requested)]
        if len(matches) != 1:
            raise InputError(f"{self.path} has no column {requested!r}. Its columns are: {', '.join(self.columns)}")
        return matches[0]

    def get_cells(self, name: str) -> Cells:
        """Return a column as strings."""
        column = self.columns[name := self.resolve_name(name)]
        if column.type != pa.string() and self.read_text_columns:
            return self.read_text_columns()[name]
        return (
            pc.coalesce(column.cast(pa.string()), build_string_scalar(""))
            if column.null_count
            else column.cast(pa.string())
        )

    def is_numeric(self, name: str) -> bool:
        """Whether a column is meant to hold numbers, even if some cells are not numbers."""
        if (name := self.resolve_name(name)) not in self._numeric_cache:
            cells = self.columns[name]
            self._numeric_cache[name] = (
                cells.type != pa.string()
                or is_numeric_sample(cells[:SAMPLE_SIZE].to_pylist())
                or is_numeric_sample(cells.unique()[:SAMPLE_SIZE].to_pylist())
            )
        return self._numeric_cache[name]

    def parse_numbers(self, name: str) -> Array:
        """Return a column as floats, with NaN where a cell is missing."""
        if (name := self.resolve_name(name)) not in self._number_cache:
            values = self._convert_column(name)
            markers = [parse_number(marker, "," if "," in marker else ".") for marker in self._numeric_markers]
            self._number_cache[name] = np.where(np.isin(values, markers), np.nan, values) if markers else values
        return self._number_cache[name]

    def parse_symbols(self, name: str) -> Symbols:
        """Return a column as categories, in order of first occurrence. `2` and `2.0` are one category."""
        cells, cell_codes = _encode_symbols(self.get_cells(name))
        codes: dict[str, int] = {}
        symbols = (re.sub(r"^([-+]?\d+)[.,]0{1,2}$", r"\1", normalize_text(cell)) for cell in cells)
        recoding = np.array([codes.setdefault(symbol, len(codes)) for symbol in symbols])
        return Symbols(list(codes), recoding[cell_codes])

    def is_missing(self, symbol: str) -> bool:
        """Whether a category marks a missing value. Stated markers replace the default ones."""
        return is_missing(symbol) if self.missing is None else symbol in ("", *self.missing)

    def drop_empty_rows(self) -> Table:
        if not self.empty_rows:
            return self
        kept = np.delete(np.arange(len(self.lines)), self.empty_rows)
        skipped = [SkippedRow(int(self.lines[index]), "empty") for index in self.empty_rows]
        return copy.replace(
            self,
            columns={name: cells.take(wrap_numpy(kept)) for name, cells in self.columns.items()},
            lines=self.lines[kept],
            empty_rows=(),
            blank_lines=(),
            skipped_rows=sorted([*self.skipped_rows, *skipped]),
        )

    def build_error(self, name: str, index: int, problem: str) -> InputError:
        cell = self.get_cells(name)[index].as_py().strip()[:80]
        return InputError(f"{self.path}, row {self.lines[index]}, column {name!r}: {cell!r} {problem}")

    def _convert_column(self, name: str) -> Array:
        cells, decimal = self.columns[name], self.decimal
        if cells.type != pa.string():
            cells = cells.cast(pa.float64(), safe=False)
            return to_numpy(pc.coalesce(cells, wrap_numpy(np.array([np.nan]))[0]) if cells.null_count else cells)
        if self.missing:
            is_marker = pc.is_in(pc.utf8_trim_whitespace(cells), build_string_array(self.missing))
            cells = pc.if_else(is_marker, build_string_scalar(""), cells)
        if decimal == "" and pc.any(pc.match_substring_regex(cells, r"^\s*-?\d{3}\s*$")).as_py():
            decimal = None  # beside 926, 1.164 may well be 1164
        if (values := convert_numbers(cells, decimal)) is not None:
            return values
        distinct, codes = _encode_symbols(cells)
        values = np.empty(len(distinct))
        for code, cell in enumerate(distinct):
            try:
                values[code] = parse_number(cell, decimal)
            except ValueError as error:
                raise self.build_error(name, int(np.argmax(codes == code)), str(error)) from None
        return values[codes]

    @property
    def _numeric_markers(self) -> list[str]:
        return [marker for marker in self.missing or () if is_number(marker)]

    @cached_property
    def _numeric_cache(self) -> dict[str, bool]:
        return {}

    @cached_property
    def _number_cache(self) -> dict[str, Array]:
        return {}


def normalize_text(text: str) -> str:
    """Normalize to NFC, collapse white space, and escape the control characters that a terminal would act on."""
    text = " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)


def _encode_symbols(cells: Cells) -> Symbols:
    encoded = pc.dictionary_encode(cells)
    encoded = encoded.combine_chunks() if isinstance(encoded, pa.ChunkedArray) else encoded
    return Symbols(encoded.dictionary.to_pylist(), to_numpy(encoded.indices))


def _get_lookup_key(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", normalize_text(name)).casefold()
