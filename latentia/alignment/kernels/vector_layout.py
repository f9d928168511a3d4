"""The SIMD width of the alignment kernels, and the layout of their workspaces."""

from latentia.runtime.array_types import Array
from latentia.runtime.jit import inlined, inlined_view
from latentia.runtime.simd import make_width

LANES = 8
WIDTH = make_width(LANES)


@inlined_view
def reshape_prefix(flat: Array, rows: int, columns: int) -> Array:
    """Return the first `rows * columns` elements of `flat` as a matrix."""
    return flat[: rows * columns].reshape(rows, columns)


@inlined
def round_to_lanes(count: int) -> int:
    """Round `count` up to a multiple of `LANES`."""
    return (count + LANES - 1) // LANES * LANES
