"""Rows of totals and averages below a table's data, which must not be fitted as observations."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.errors import InputError
from latentia.formats.tables.numbers import is_number
from latentia.formats.tables.table import Table

_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_STATISTIC = re.compile(r"((grand )?totals?|sum|all|overall|mean|average|avg\.?|median):?", re.IGNORECASE)
_MAX_SUMMARY_ROW_COUNT = 10


def reject_summary_rows(table: Table) -> None:
    """Raise if the last row is labelled as a total, or one of the last is a labelled statistic of the rows above."""
    row_count, empty_rows = len(table.lines), set(table.empty_rows)
    last = next((index for index in reversed(range(row_count)) if index not in empty_rows), 0)
    start = max(0, last + 1 - _MAX_SUMMARY_ROW_COUNT)
    for name, cells in table.columns.items():
        for index, label in enumerate(cells[start : last + 1].to_pylist() if cells.type == pa.string() else (), start):
            if not _STATISTIC.fullmatch(label.strip()) or pc.sum(pc.equal(cells, cells[index])).as_py() > 1:
                continue
            if (index == last and _TOTAL.fullmatch(label.strip())) or _is_summary_row(table, index, start):
                problem = "looks like a row of totals or averages, which is not an observation. Remove it."
                raise table.build_error(name, index, problem)


def _is_summary_row(table: Table, index: int, start: int) -> bool:
    """Whether most numbers in row `index` are a sum, mean or median of their column, to the digits shown.

    Other summary rows may precede it, so the data may end anywhere from row `start`.
    """
    matches = []
    for name in filter(table.is_numeric, table.columns):
        if not is_number(cell := table.get_cells(name)[index].as_py()):
            continue
        try:
            values = table.parse_numbers(name)
        except InputError:  # reported if the column is used
            continue
        fraction = re.search(r"[.,](\d+)", cell)
        tolerance = 0.5 * 10.0 ** -len(fraction[1] if fraction else "") + 1e-9 * abs(values[index])
        prefixes = (values[:end][~np.isnan(values[:end])] for end in range(max(start, 2), index + 1))
        statistics = [compute(x) for x in prefixes if len(x) for compute in (np.sum, np.mean, np.median)]
        matches.append(any(abs(statistic - values[index]) <= tolerance for statistic in statistics))
    return 2 * sum(matches) > len(matches)
