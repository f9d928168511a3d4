"""Conversions to and from Arrow arrays. PyArrow's converters import pandas, which would double start-up time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

type Cells = Any  # an Arrow array or chunked array


def to_numpy(values: Cells) -> np.ndarray:
    """Copy an array of numbers or booleans that has no nulls."""
    if pa.types.is_boolean(values.type):
        return to_numpy(values.cast(pa.uint8())).view(bool)
    chunks = getattr(values, "chunks", [values]) or [values.combine_chunks()]
    return np.concatenate([np.from_dlpack(chunk) for chunk in chunks])


def wrap_numpy(values: np.ndarray) -> Cells:
    """Wrap a one-dimensional array of numbers."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def build_string_array(strings: Iterable[str]) -> Cells:
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def build_string_scalar(string: str) -> pa.Scalar:
    return build_string_array([string])[0]
