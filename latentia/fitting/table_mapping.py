"""Map a table's columns to a model's arguments. The mapping is saved with the fit and reapplied to new tables."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from latentia.errors import InputError
from latentia.fitting.column_selection import has_values, infer_family, is_count, list_categories, select_columns
from latentia.formats.tables import Table
from latentia.runtime.array_types import Array, Integers

UNKNOWN_LABELS = "-1", "−1"


class RowGrouping(NamedTuple):
    order: Integers  # row indices, sorted so that each sequence is contiguous
    lengths: Integers  # of the sequences


@dataclass(frozen=True)
class TableMapping:
    """The field names are keys of saved fits."""

    columns: Sequence[str]
    family: str | None = None  # None if each column is the argument of the same name
    symbols: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of each column of categories, in code order
    trials: str | None = None  # the column of binomial trial counts
    chain: bool = False
    sequence: str | None = None  # the column of sequence identifiers
    states: Sequence[str] = ()  # the labels, in state order
    constants: Mapping[str, int] = field(default_factory=dict)  # other arguments of a user's program
    missing: Sequence[str] | None = None  # the markers of a missing value, if the user stated them

    @staticmethod
    def infer_for_built_in(
        table: Table, requested: Sequence[str], family: str | None, reserved: Sequence[str], weighted: bool, chain: bool
    ) -> TableMapping:
        """Use the `requested` columns, or by default all that hold observations and are not `reserved`."""
        columns = [table.resolve_name(name) for name in requested] or select_columns(table, family, reserved, weighted)
        if len(set(columns)) < len(columns):
            raise InputError(f"a column is named twice in --columns: {', '.join(columns)}")
        for name in columns:
            if not has_values(table, name):
                raise InputError(f"{table.path}: column {name!r} has no values")
        family = family or infer_family(table, columns, chain)
        coded = [
            name
            for name in columns
            if family == "categorical" or (family == "bernoulli" and not table.is_numeric(name))
        ]
        return TableMapping(columns, family, {name: list_categories(table, name, chain) for name in coded}, chain=chain)

    @staticmethod
    def infer_for_program(
        table: Table, program: Callable[..., Any], has_state_count: bool
    ) -> tuple[TableMapping, str | None]:
        """Match columns to the arguments of `program` by name.

        Also return the name of its state count argument, if that is required or `has_state_count`.
        """
        parameters = inspect.signature(program).parameters
        required = [
            name
            for name, parameter in parameters.items()
            if parameter.default is parameter.empty and "VAR" not in parameter.kind.name
        ]
        if not required:
            raise InputError(f"the program takes no arguments, so it has no use for {table.path}")
        state_count_name = next((name for name in ("K", "k") if name in parameters and name not in table.columns), None)
        state_count_name = state_count_name if state_count_name in required or has_state_count else None
        columns = [
            n for n in parameters if n not in (state_count_name, "lengths") and (n in required or n in table.columns)
        ]
        symbols = {
            name: list_categories(table, name, "lengths" in parameters)
            for name in columns
            if not table.is_numeric(name)
        }
        return TableMapping(columns, None, symbols, chain="lengths" in parameters), state_count_name

    def build_arguments(self, table: Table) -> dict[str, Any]:
        order, lengths = self.group_rows(table)
        values = [self._read_column(table, name)[order] for name in self.columns]
        data: dict[str, Any] = {"lengths": lengths} if self.chain else {}
        if self.family is None:
            return data | dict(zip(self.columns, values, strict=True)) | dict(self.constants)
        data["x"] = values[0] if len(values) == 1 else np.stack(values, 1)
        if self.trials:
            trials = table.parse_numbers(self.trials)
            _require_cells(table, self.trials, is_count(trials) & ~np.isnan(trials), "is not a number of trials")
            data["trials"] = trials[order] if len(values) == 1 else trials[order, None]
        return data

    def group_rows(self, table: Table) -> RowGrouping:
        """Group the rows by the `sequence` column. Without one, all rows are one sequence."""
        row_count = len(table.lines)
        if self.sequence is None:
            if self.chain and table.blank_lines:
                raise InputError(
                    f"{table.path}, row {table.blank_lines[0]} is blank, which may be a missing value or the end of "
                    "a sequence. Write NA there, or name the sequences in a column for --sequence, or remove it."
                )
            return RowGrouping(np.arange(row_count), np.array([row_count]))
        names, codes = table.parse_symbols(self.sequence)
        is_missing = np.array([*map(table.is_missing, names)])[codes]
        _require_cells(table, self.sequence, ~is_missing, "does not name a sequence")
        return RowGrouping(np.argsort(codes, kind="stable"), np.bincount(codes))

    def read_weights(self, table: Table, name: str) -> Array:
        """Return the weights in column `name`: one per row, or one per sequence for a chain."""
        order, lengths = self.group_rows(table)
        weights = table.parse_numbers(name)
        _require_cells(table, name, weights >= 0, "is not a weight, which must be a non-negative number")
        if not self.chain:
            return weights
        sequence_weights = weights[order][np.cumsum(lengths) - lengths]
        is_constant = (weights[order] == np.repeat(sequence_weights, lengths))[np.argsort(order)]
        _require_cells(table, name, is_constant, "differs from the weight in its sequence's first row")
        return sequence_weights

    def read_labels(self, table: Table, name: str) -> tuple[TableMapping, Array]:
        """Return this mapping with `states` set from column `name`, and each row's state index or NaN."""
        states = [label for label in list_categories(table, name) if label not in UNKNOWN_LABELS]
        labels = _encode_categories(table, name, states, UNKNOWN_LABELS)
        return replace(self, states=states), labels[self.group_rows(table).order]

    def describe_missing_markers(self, table: Table) -> list[str]:
        """Return a note for each word or punctuation mark that is taken as a missing value and not as a category."""
        return [
            f"{symbol!r} in column {name!r} is a missing value; pass --missing '' if it is a category"
            for name, categories in self.symbols.items()
            if table.missing is None and not table.is_numeric(name)
            for symbol in table.parse_symbols(name).values
            if symbol and table.is_missing(symbol) and symbol not in categories
        ]

    def _read_column(self, table: Table, name: str) -> Array:
        if name in self.symbols:
            values = _encode_categories(table, name, self.symbols[name])
            if self.family == "bernoulli":
                _require_cells(table, name, ~(values > 1), "is a third value in a column that should have two")
            return values
        if name == "tosses" and not table.is_numeric(name):
            tosses, codes = table.parse_symbols(name)
            if all(re.fullmatch("[HT ]+", text.upper()) for text in tosses):  # written out, as in HTTH
                return np.array([len(text.replace(" ", "")) for text in tosses], float)[codes]
        values = table.parse_numbers(name)
        if self.family in ("poisson", "binomial"):
            _require_cells(table, name, is_count(values), "is not a count")
        elif self.family == "bernoulli":
            _require_cells(table, name, is_count(values) & ~(values > 1), "is neither 0 nor 1")
        return values


def _encode_categories(table: Table, name: str, categories: Sequence[str], unknown: Sequence[str] = ()) -> Array:
    """Return each row's index in `categories`, or NaN for a missing value or one of `unknown`."""
    symbols, indices = table.parse_symbols(name), {category: index for index, category in enumerate(categories)}
    codes = [
        indices.get(symbol, np.nan if table.is_missing(symbol) or symbol in unknown else -1)
        for symbol in symbols.values
    ]
    values = np.array(codes, float)[symbols.codes]
    _require_cells(table, name, values != -1, "did not occur in the data that were fitted")
    return values


def _require_cells(table: Table, name: str, is_valid: Any, problem: str) -> None:
    if not is_valid.all():
        raise table.build_error(name, int(is_valid.argmin()), problem)
