"""A table with added columns, as delimited text in the dialect that it was read in."""

import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from latentia.formats.tables.arrow import Cells, build_string_array, build_string_scalar
from latentia.formats.tables.numbers import is_missing, is_number
from latentia.formats.tables.table import Table


def write_table(table: Table, added: Mapping[str, Cells]) -> str:
    """Return the rows of `table` followed by the `added` columns of strings or numbers, in which null is empty."""
    delimiter = table.delimiter or (";" if table.decimal == "," else ",")
    headings = [heading for name in table.columns if (heading := table.headings.get(name, name)) is not None]
    header = _escape_cells(build_string_array([*headings, *added]), delimiter).to_pylist()
    columns = [_escape_cells(table.get_cells(name), delimiter) for name in table.columns]
    columns += [_escape_cells(_format_values(values, table.decimal), delimiter) for values in added.values()]
    rows = pc.binary_join_element_wise(*columns, build_string_scalar(delimiter))
    return "\n".join([delimiter.join(header), *rows.to_pylist(), ""])


def _format_values(values: Cells, decimal: str | None) -> Cells:
    """Floats are written by `repr`, as Arrow's cast writes 1.0 as an integer."""
    if not pa.types.is_floating(values.type):
        return pc.coalesce(values.cast(pa.string()), build_string_scalar(""))
    cells = build_string_array(["" if value is None else repr(value) for value in values.to_pylist()])
    return pc.replace_substring(cells, ".", ",") if decimal == "," else cells


def _escape_cells(cells: Cells, delimiter: str) -> Cells:
    """Put an apostrophe before text that a spreadsheet would run as a formula, then quote where necessary.

    PyArrow's writer is not used because it quotes every string, and all input cells are strings here.
    """
    candidates = cells.filter(pc.match_substring_regex(cells, r"^(\s*[-+=@]|[\t\r])"))
    candidates = candidates.filter(pc.invert(pc.match_substring_regex(candidates, r"^-\d+[.,]?\d*$")))
    if formulas := [cell for cell in candidates.unique().to_pylist() if not is_number(cell) and not is_missing(cell)]:
        cells = pc.if_else(
            pc.is_in(cells, build_string_array(formulas)), pc.utf8_replace_slice(cells, 0, 0, "'"), cells
        )
    needs_quotes = pc.match_substring_regex(cells, rf'["\n\r{re.escape(delimiter)}]' + "|^$" * (delimiter == " "))
    if not pc.any(needs_quotes).as_py():
        return cells
    quote = build_string_scalar('"')
    quoted = pc.binary_join_element_wise(quote, pc.replace_substring(cells, '"', '""'), quote, build_string_scalar(""))
    return pc.if_else(needs_quotes, quoted, cells)
