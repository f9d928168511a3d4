"""Tensors, data frames, masked arrays and lists as NumPy arrays, with NaN for missing values."""

import datetime
import warnings
from typing import Any

import numpy as np

from latentia.errors import InputError


def to_numeric_array(value: Any, name: str) -> Any:
    """Convert `value` to an array. An integer or float dtype is kept, and nothing is copied without need."""
    value = value.detach().cpu().numpy() if hasattr(value, "detach") else drop_datetime_columns(value, name)
    try:
        for dtype in _get_dtypes(value):
            if getattr(dtype, "kind", "f") in "cmM":
                raise ValueError(f"its dtype is {dtype}")
        if hasattr(value, "to_numpy") and not _has_one_numpy_dtype(value):
            return value.to_numpy(float, na_value=np.nan)
        values = np.asarray(fill_masked(value))
        if values.dtype.kind in "cmM":
            raise ValueError(f"its dtype is {values.dtype}")
        return values if values.dtype.kind in "iuf" and values.itemsize <= 8 else values.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None


def to_wide_array(value: Any, name: str) -> Any:
    """Like `to_numeric_array`, but in float64 unless `value` is an array of integers."""
    values = to_numeric_array(value, name)
    is_integer = values.dtype.kind in "iu" and not hasattr(value, "to_numpy")
    return values.astype(np.intp if is_integer else float, copy=False)


def fill_masked(value: Any) -> Any:
    """Replace the masked entries of a `numpy.ma` array, or of a list of them, by NaN. Other values pass through."""
    if isinstance(value, list | tuple) and np.ma.MaskedArray in set(map(type, value)):
        return [fill_masked(row) for row in value]
    if not isinstance(value, np.ma.MaskedArray):
        return value
    return np.ma.filled(value.astype(float), np.nan) if np.ma.is_masked(value) else value.data


def drop_datetime_columns(value: Any, name: str) -> Any:
    """Return a data frame without its date and time columns, with a warning. Other values pass through."""
    is_datetime = _find_datetime_columns(value)
    if not is_datetime.any():
        return value
    names = ", ".join(repr(column) for column in value.columns[is_datetime])
    if is_datetime.all():
        raise InputError(f"{name} has only datetime columns: {names}")
    warnings.warn(
        f"datetime columns of {name} are left out: {names}. Convert them to numbers to fit them.", stacklevel=2
    )
    return value.loc[:, ~is_datetime]


def get_column_names(frame: Any) -> tuple[str, ...]:
    """Return the names of the columns of a data frame that `to_numeric_array` keeps."""
    is_datetime = _find_datetime_columns(frame)
    return tuple(map(str, frame.columns[~is_datetime] if is_datetime.any() else frame.columns))


def _find_datetime_columns(value: Any) -> np.ndarray:
    """Return a boolean mask over the columns of a pandas data frame, or an empty one for any other value."""
    if not (hasattr(value, "columns") and hasattr(value, "iloc")):
        return np.zeros(0, bool)
    from pandas import Period

    def is_datetime(index: int, dtype: Any) -> bool:
        if dtype.kind != "O":
            return dtype.kind == "M"
        return isinstance(next(iter(value.iloc[:, index].dropna()), None), datetime.date | datetime.time | Period)

    return np.array([is_datetime(index, dtype) for index, dtype in enumerate(value.dtypes)], bool)


def _get_dtypes(value: Any) -> set[Any]:
    return set(getattr(value, "dtypes", ())) if hasattr(value, "columns") else {getattr(value, "dtype", None)}


def _has_one_numpy_dtype(frame: Any) -> bool:
    """Whether all columns of a data frame or series share one NumPy integer or float dtype."""
    first, *others = _get_dtypes(frame) or {None}
    return not others and isinstance(first, np.dtype) and first.kind in "iuf"
