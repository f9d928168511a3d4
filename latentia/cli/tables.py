"""The options of every command that reads a table, and the report on what was read."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace, _ArgumentGroup
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

lazy from latentia.formats.tables import Table, TableOptions, read_table
lazy from latentia.formats.tables.table import SkippedRow

TABLE_HELP = "delimited text, a workbook or Parquet; - is standard input"
_MAX_LISTED_ROWS = 10


def add_table_options(parser: ArgumentParser) -> _ArgumentGroup:
    """Add the fields of `TableOptions`, and return their argument group."""
    group = parser.add_argument_group("the table")
    header = group.add_mutually_exclusive_group()
    header.add_argument("--header", type=_parse_row_number, metavar="ROW", help="the header's row, from 1")
    header.add_argument("--no-header", dest="header", action="store_const", const=0, help="the first row is data")
    group.add_argument("--encoding", metavar="NAME", help="needed unless it is UTF-8, UTF-16 or Windows-1252")
    group.add_argument("--delimiter", type=_parse_delimiter, metavar="CHAR", help="one character, or 'tab'")
    group.add_argument("--no-quoting", dest="quoting", action="store_false", help="quotation marks are ordinary text")
    group.add_argument("--decimal", choices=".,", help="the decimal mark, if the table is ambiguous")
    group.add_argument("--missing", action="append", metavar="TEXT", help="marks a missing value; repeatable")
    group.add_argument("--sheet", metavar="NAME", help="of a workbook; default: the largest")
    return group


def read_table_argument(options: Namespace) -> Table:
    stated = {option.name: getattr(options, option.name) for option in fields(TableOptions)}
    return read_table(options.table, TableOptions(**stated))


@dataclass(frozen=True)
class InputReport:
    """The parts of the input that a command did not use, and what it assumed."""

    skipped_rows: Sequence[SkippedRow] = ()
    unused_columns: Mapping[str, str] = field(default_factory=dict)  # what each holds
    notes: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "skipped_rows": [row._asdict() for row in self.skipped_rows],
            "unused_columns": dict(self.unused_columns),
            "notes": list(self.notes),
        }

    def print_messages(self) -> None:
        rows_by_reason, messages = defaultdict[str, list[int]](list), list(self.notes)
        for row, reason in self.skipped_rows:
            rows_by_reason[reason].append(row)
        for reason, rows in rows_by_reason.items():
            rest = f" and {len(rows) - _MAX_LISTED_ROWS} more" * (len(rows) > _MAX_LISTED_ROWS)
            listed = ", ".join(map(str, rows[:_MAX_LISTED_ROWS]))
            messages.append(f"skipped row{'s' * (len(rows) > 1)} {listed}{rest}: {reason}")
        if unused := ", ".join(f"{name} ({content})" for name, content in self.unused_columns.items()):
            messages.append(f"columns left out: {unused}; --columns chooses others")
        for message in messages:
            print(f"latentia: {message}", file=sys.stderr)


def _parse_row_number(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a row number from 1; --no-header says that there is none")
    return int(text)


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n':
        raise ArgumentTypeError(f"{text!r} is not 'tab', 'space' or one ASCII character other than a quotation mark")
    return delimiter
