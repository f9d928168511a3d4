"""A sheet of a workbook (.xlsx, .xls, .xlsb or .ods) as a `Table`. Its rows follow the rules of delimited text."""

import copy
import io
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from latentia.errors import InputError
from latentia.formats.tables.delimited import parse_table
from latentia.formats.tables.table import Table, TableOptions

MAX_CELL_COUNT = 100_000_000  # in the rectangle from A1 to the last cell in use


def read_workbook(data: bytes, path: str, options: TableOptions) -> Table:
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        if options.sheet and options.sheet not in workbook.sheet_names:
            raise InputError(f"{path} has no sheet {options.sheet!r}. Its sheets are: {', '.join(names)}")
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in ([options.sheet] if options.sheet else names)
        ]
    except CalamineError as error:
        raise InputError(f"{path} is not text, and cannot be read as a workbook: {error}") from None
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise InputError(f"{path} is empty")
    sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
    if (sheet.total_height + 1) * (sheet.total_width + 1) > MAX_CELL_COUNT:
        raise InputError(f"{path}: sheet {sheet.name!r} spans more than {MAX_CELL_COUNT:,} cells")
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    has_fractions = any(type(cell) is float and not cell.is_integer() for row in rows for cell in row)
    decimal = options.decimal or ("." if has_fractions else None)  # a numeric cell is never ambiguous
    text = "".join(",".join([_format_cell(cell, decimal) for cell in row]) + "\n" for row in rows)
    table = parse_table(text.encode(), path, copy.replace(options, delimiter=",", quoting=True, decimal=decimal))
    if others := ", ".join(repr(other.name) for other in sheets if other is not sheet):
        note = f"reading the largest sheet, {sheet.name!r}, and not {others}; pass --sheet for another"
        return copy.replace(table, notes=[note, *table.notes])
    return table


def _format_cell(cell: Any, decimal: str | None) -> str:
    """Return a CSV field. A line break becomes a space, so that lines are the sheet's row numbers."""
    if type(cell) is float:
        text = repr(cell).removesuffix(".0")
        return f'"{text.replace(".", ",")}"' if decimal == "," else text
    text = cell.value if isinstance(cell, CellError) else str(cell).upper() if type(cell) is bool else str(cell)
    return '"' + " ".join(text.replace('"', '""').splitlines()) + '"'
