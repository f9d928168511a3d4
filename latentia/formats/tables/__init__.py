"""Read tables from delimited text, workbooks or Parquet. table.py defines the result."""

from pathlib import Path

from latentia.formats.tables.delimited import read_delimited
from latentia.formats.tables.table import Table, TableOptions
from latentia.formats.tables.writing import write_table
from latentia.formats.text import read_bytes
lazy from latentia.formats.tables.parquet import Parquet
lazy from latentia.formats.tables.workbook import read_workbook

__all__ = ["Table", "TableOptions", "is_parquet", "read_table", "write_table"]

_WORKBOOK_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # zip (.xlsx, .xlsb, .ods) and OLE (.xls)


def is_parquet(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".parquet", ".pq") or Path(path).is_dir()


def read_table(path: str | Path, options: TableOptions = TableOptions()) -> Table:  # noqa: B008
    """Read a whole table into memory."""
    if is_parquet(path):
        return Parquet.open(path).read_table(options=options)
    data = read_bytes(path)
    return (read_workbook if data.startswith(_WORKBOOK_SIGNATURES) else read_delimited)(data, str(path), options)
