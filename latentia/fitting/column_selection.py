"""Defaults for a table's columns: which are observations, which cells are categories, and the family to fit."""

import re
from collections.abc import Sequence

import numpy as np

from latentia.errors import InputError
from latentia.formats.tables import Table
from latentia.formats.tables.numbers import SAMPLE_SIZE, is_missing
from latentia.runtime.array_types import Array

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|index|idx)(\.\d+)?|id[\W_].*|unnamed: 0(\.\d+)?|row[\W_]?(no\.?|num(ber)?)?|no\.|nr\.?|#)"
    r"|.*[a-z](ID|Id)|\.\.\.1"  # readr calls unnamed row names `...1`
)
_SUBJECT_NAME = re.compile(r"(?i)(subj(ect)?|participant|patient|respondent|record)([\W_]?(no\.?|nr\.?|number|#))?")
_DATE_NAME = re.compile(r"(?i)(.*[\W_])?(date|datetime|timestamp)")
_COUNT_NAME = re.compile(r"(?i)(.*[\W_])?counts?([\W_].*)?|(num|number)[\W_].*|n_.*")
_COMPACT_MONTH = r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])"
_COMPACT_DATE = re.compile(_COMPACT_MONTH + r"(0[1-9]|[12]\d|3[01])([0-2]\d([0-5]\d){0,2})?")
_TEXT_DATE = re.compile(
    r"\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\1\d{1,4}([ T].*)?|\d{4}-\d\d|\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?"
)
_TOKEN_MARKERS = frozenset({"null", "?", ".", "-", "–", "—"})  # mark a missing value, but also occur in running text
_MAX_CATEGORY_COUNT = 50  # a column with more distinct words is running text


def select_columns(table: Table, family: str | None, reserved: Sequence[str], weighted: bool) -> list[str]:
    """Return the columns to fit when the user names none."""
    reserved = [table.resolve_name(name) for name in reserved]
    available = [name for name in table.columns if name not in (*reserved, *table.index_columns)]
    numeric = [name for name in available if table.is_numeric(name)]
    usable = available if family in ("categorical", "bernoulli") else numeric
    text_columns = [name for name in available if not table.is_numeric(name)] if family is None else []
    for candidates in usable, text_columns:
        if columns := [name for name in candidates if not find_exclusion_reason(table, name, weighted)]:
            return columns
    if len(available) == 1 and (usable or text_columns):  # the only column is used even if it resembles an identifier
        return available
    listed = ", ".join(f"{name} ({describe_unused_column(table, name, weighted)})" for name in available)
    raise InputError(f"{table.path} has no column of numbers to fit. Choose with --columns among: {listed}")


def describe_unused_column(table: Table, name: str, weighted: bool) -> str:
    return find_exclusion_reason(table, name, weighted) or ("numbers" if table.is_numeric(name) else "text")


def find_exclusion_reason(table: Table, name: str, weighted: bool) -> str | None:
    """Return what column `name` holds if that is not observations. If `weighted`, consecutive integers are data."""
    if name in table.index_columns:
        return "row names"
    if not table.is_numeric(name):
        cells = [cell.strip() for cell in table.get_cells(name)[:SAMPLE_SIZE].to_pylist() if not is_missing(cell)]
        if not cells and not has_values(table, name):
            return "empty"
        if cells and all(map(_TEXT_DATE.fullmatch, cells)):
            return "dates"
        is_unique = not weighted and len(cells) >= 20 and len(set(cells)) == len(cells)
        return "identifiers" if _IDENTIFIER_NAME.fullmatch(name) else "unique text" if is_unique else None
    try:
        values = table.parse_numbers(name)
    except InputError:
        return "identifiers" if _IDENTIFIER_NAME.fullmatch(name) else None
    if _DATE_NAME.fullmatch(name):
        return "dates"
    is_axis = not weighted and _is_evenly_spaced(values)
    return _classify_integers(name, values, weighted) or ("evenly spaced" if is_axis else None)


def has_values(table: Table, name: str) -> bool:
    """A typed column counts as having values, since `table` may be only the start of a Parquet file."""
    return table.is_numeric(name) or not all(map(table.is_missing, table.parse_symbols(name).values))


def infer_family(table: Table, columns: Sequence[str], chain: bool) -> str:
    """Words are categorical and numbers Gaussian, but an HMM takes non-negative integers as symbols."""
    numeric = [name for name in columns if table.is_numeric(name)]
    if not numeric:
        return "categorical"
    if not chain or len(numeric) < len(columns):
        return "gaussian"
    samples = [values[~np.isnan(values)] for values in map(table.parse_numbers, columns)]
    if not all(len(values) and is_count(values).all() for values in samples):
        return "gaussian"
    for name, values in zip(columns, samples, strict=True):
        if _COUNT_NAME.fullmatch(name) or not _is_like_codes(values):
            raise InputError(
                f"{table.path}: column {name!r} has integers from {values.min():.0f} to {values.max():.0f}, which may "
                "be counts, measurements or symbols. Pass --family poisson, gaussian or categorical."
            )
    return "categorical"


def list_categories(table: Table, name: str, chain: bool = False) -> list[str]:
    """Return a column's categories: integers in numeric order, then words in alphabetical order."""
    symbols = table.parse_symbols(name)
    categories = {symbol for symbol in symbols.values if not table.is_missing(symbol)}
    if table.missing is None and not table.is_numeric(name):
        markers = {symbol for symbol in symbols.values if symbol.lower() in _TOKEN_MARKERS}
        has_punctuation = any(re.fullmatch(r"[,;:!()\"']+", symbol) for symbol in categories)
        # A table uses one marker for its missing values, whereas running text has several kinds of punctuation.
        is_running_text = chain and ("." in markers or len(categories) > _MAX_CATEGORY_COUNT)
        if categories and (len(markers) > 1 or has_punctuation or is_running_text):
            categories |= markers
    spellings: dict[str, str] = {}
    for symbol in sorted(categories) if len(categories) <= _MAX_CATEGORY_COUNT else ():
        key = symbol.casefold().rstrip(".")
        if len(key) > 1 and spellings.setdefault(key, symbol) != symbol:
            index = int(np.argmax(symbols.codes == symbols.values.index(symbol)))
            problem = f"may be {spellings[key]!r} typed another way. Spell them alike, or more differently."
            raise table.build_error(name, index, problem)
    return sorted(
        categories, key=lambda symbol: (int(symbol) if re.fullmatch(r"-?\d{1,18}", symbol) else np.inf, symbol)
    )


def is_count(values: Array) -> np.ndarray:
    return np.isnan(values) | ((values >= 0) & (values == np.round(values)))


def _classify_integers(name: str, values: Array, weighted: bool) -> str | None:
    if (
        not is_count(values[:SAMPLE_SIZE]).all()
        or not len(values := values[~np.isnan(values)])
        or not is_count(values).all()
    ):
        return None
    if _IDENTIFIER_NAME.fullmatch(name) or (_SUBJECT_NAME.fullmatch(name) and _is_like_serial_numbers(values)):
        return "identifiers"
    if len(values) < 5:
        return None
    steps, texts = np.diff(values), [f"{value:.0f}" for value in values[:SAMPLE_SIZE]]
    is_monotonic = (steps >= 0).all() or (steps <= 0).all()
    is_unix_time = any(1e9 <= values.min() / unit <= values.max() / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9))
    is_month = all(re.fullmatch(_COMPACT_MONTH, text) for text in texts)
    if all(map(_COMPACT_DATE.fullmatch, texts)) or (is_monotonic and (is_unix_time or is_month)):
        return "dates"
    if weighted:
        return None
    if (steps == 1).all():
        return "row numbers"
    if len(values) < 20:
        return None
    # A counter may skip deleted rows, restart, or have been shuffled.
    is_mostly_consecutive = (steps == 1).mean() > (0.5 if (steps > 0).all() else 0.8) and np.ptp(values) >= 9
    is_permutation = np.ptp(values) == len(values) - 1 and len(np.unique(values)) == len(values)
    return "row numbers" if is_mostly_consecutive or is_permutation else None


def _is_evenly_spaced(values: Array) -> bool:
    """Whether `values` are an axis, such as elapsed time, whose steps differ by under 10%, as after rounding."""
    if len(values) < 20 or not (step := (values[-1] - values[0]) / (len(values) - 1)):
        return False
    return all((abs(np.diff(part) - step) < 0.1 * abs(step)).all() for part in (values[:20], values))


def _is_like_serial_numbers(values: Array) -> bool:
    """Whether `values` are in ascending order and have at least 5 distinct values, unlike an indicator's."""
    steps = np.diff(values)
    return bool((steps >= 0).all() and np.count_nonzero(steps) >= 4)


def _is_like_codes(values: Array) -> bool:
    """Whether integers are few, or cover 0 or 1 upwards without the thin upper tail that counts have."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 6:
        return True
    is_dense = distinct[0] <= 1 and len(distinct) >= 0.8 * distinct[-1]
    return bool(is_dense and np.median(counts[-3:]) >= counts.mean() / 3)
