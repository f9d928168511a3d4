"""Numbers as they are written in a table's cells.

A table's decimal mark is "." or "," if its numbers show which. If none does, it is "" where the delimiter implies a
point, and None where a point may also group thousands.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from latentia.formats.tables.arrow import Cells, build_string_array, build_string_scalar, to_numpy
from latentia.runtime.array_types import Array

SAMPLE_SIZE = 200  # rows from which a layout, or a column's type, is inferred
_MARK_SAMPLE_SIZE = 30  # numbers per column from which the decimal mark is inferred
MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?", ".", "-", "–", "—"})
_TO_ASCII = str.maketrans("−–’\u00a0\u202f\u2009０１２３４５６７８９．－", "--'   0123456789.-", "\u200b")
_PLAIN = re.compile(r"-?\d+(?:[.,]\d+)?", re.ASCII)
_CURRENCY = re.compile(r"^([-+]?)[$€£¥] ?| ?[$€£¥]$")
_AMBIGUOUS = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}\s*$"  # the mark may group thousands


def _compile_grammar(mark: str, group: str) -> re.Pattern[str]:
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{group} ']\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    return re.compile(rf"[-+]?(?:(?:{integer})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", re.ASCII)


_GRAMMARS = {".": _compile_grammar(".", ","), ",": _compile_grammar(",", ".")}


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING_MARKERS


def is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(cell) or _parse_with_each_mark(cell))


def is_measurement(cell: str) -> bool:
    """Whether `cell` is a number, a censored or approximate one such as `<0.5`, or an infinity."""
    return is_number(cell.lstrip(" <>≤≥=~≈")) or cell.strip(" +-").lower() in ("inf", "infinity")


def is_numeric_sample(cells: Iterable[str]) -> bool:
    """Whether most cells are measurements, or most distinct cells are, as when `ND` fills much of a column."""
    counts = Counter(cell for cell in cells if not is_missing(cell))
    numeric = [count for cell, count in counts.items() if is_measurement(cell)]
    return bool(numeric) and (2 * sum(numeric) >= counts.total() or len(numeric) > max(2, len(counts) / 2))


def infer_decimal_mark(columns: Sequence[Cells]) -> str | None:
    """Return the commonest decimal mark of the numbers that have only one reading, if there are any."""
    for row_count in SAMPLE_SIZE, None:
        marks = Counter[str]()
        for column in columns:
            cells = column[:row_count]
            cells = cells.filter(pc.match_substring_regex(cells, r"[.,]\d"))
            cells = cells.filter(pc.invert(pc.match_substring_regex(cells, _AMBIGUOUS)))
            for readings in map(_parse_with_each_mark, cells[:_MARK_SAMPLE_SIZE].to_pylist()):
                marks.update(list(readings) if len(readings) == 1 else [])
            if marks.total() > 10 * _MARK_SAMPLE_SIZE:
                break
        if marks:
            return marks.most_common(1)[0][0]
    return None


def parse_number(cell: str, decimal: str | None) -> float:
    """
    >>> parse_number("1.234,5", ","), parse_number("−12 %", "."), parse_number("1.234", "")
    (1234.5, -0.12, 1.234)
    """
    if is_missing(cell):
        return math.nan
    readings = _parse_with_each_mark(cell)
    if not readings or not all(map(math.isfinite, readings.values())):
        raise ValueError("is not a finite number. Correct it, or name it with --missing if it marks a missing value.")
    if decimal:
        if decimal not in readings:
            raise ValueError(f"does not have the decimal mark of the rest of the table, {decimal!r}")
        return readings[decimal]
    if len(set(readings.values())) > 1 and (decimal is None or "," in cell):
        raise ValueError(f"may be {readings['.']:g} or {readings[',']:g}. Say which with --decimal . or --decimal ,")
    return next(iter(readings.values()))


def convert_numbers(cells: Cells, decimal: str | None) -> Array | None:
    """Convert a whole column in Arrow. Return None if any cell needs `parse_number`."""
    if decimal in (",", None) and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    cells = pc.replace_substring(cells, ",", ".") if decimal == "," else cells
    try:
        values = to_numpy(cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        cells = pc.ascii_trim_whitespace(cells)
        is_marker = pc.is_in(pc.ascii_lower(cells), build_string_array(MISSING_MARKERS))
        try:
            values = to_numpy(pc.if_else(is_marker, build_string_scalar("nan"), cells).cast(pa.float64()))
        except pa.ArrowInvalid:
            return None
    return None if np.isinf(values).any() else values


def _parse_with_each_mark(cell: str) -> dict[str, float]:
    """Return the value of `cell` under each decimal mark that it is valid with."""
    text, scale = cell.translate(_TO_ASCII).strip().removeprefix("'"), 1
    if text.startswith("(") and text.endswith(")"):  # accounting notation for a negative number
        text = "-" + text[1:-1]
    if text.endswith("%"):
        text, scale = text[:-1].rstrip(), 100
    text = _CURRENCY.sub(lambda match: match[1] or "", text)
    return {
        mark: float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", ".")) / scale
        for mark, grammar in _GRAMMARS.items()
        if grammar.fullmatch(text)
    }
