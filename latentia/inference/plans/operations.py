"""The runtime of generated formulas: the row index of the data, and operations that tolerate masked entries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from latentia.runtime.array_types import Array

BLOCK_SIZE = 1 << 20


@dataclass(frozen=True)
class PackedArray:
    """An array with one entry for each row, with the sequences concatenated and no padding."""

    rows: Any
    dtype: Any = None  # in which formulas read it, if it may be stored in a narrower one


@dataclass(frozen=True)
class RowIndex:
    """Nested index ranges, flattened into rows. Row i of the `outer` level has `counts[i]` rows at this one."""

    outer: RowIndex | None = None
    counts: Any = None

    @cached_property
    def size(self) -> int:
        return 1 if self.outer is None else int(self.counts.sum())

    @cached_property
    def grid(self) -> tuple[int, ...]:
        return () if self.outer is None else (*self.outer.grid, int(self.counts.max(initial=0)))

    @cached_property
    def positions(self) -> tuple[Any, ...]:
        """For each level, every row's zero-based index at that level, with shape (size,)."""
        if self.outer is None:
            return ()
        inner_positions = np.arange(self.size) - np.repeat(np.cumsum(self.counts) - self.counts, self.counts)
        return (*(np.repeat(p, self.counts) for p in self.outer.positions), inner_positions)

    def select_rows(self, array: Any) -> Any:
        """Flatten `array` from (*grid, ...) to (size, ...), without its padding. The result is a view if possible."""
        if isinstance(array, PackedArray):
            return np.asarray(array.rows, array.dtype)
        depth = len(self.grid)
        if array.shape[:depth] == self.grid and self.size == np.prod(self.grid):
            return array.reshape(self.size, *array.shape[depth:])
        return array[self.positions]

    def split_blocks(self, width: int) -> list[RowSlice]:
        """Split the rows into slices of at most `BLOCK_SIZE` numbers, given `width` numbers in a row."""
        step = max(1, BLOCK_SIZE // width)
        return [RowSlice(self, slice(start, start + step)) for start in range(0, self.size, step)]


@dataclass(frozen=True)
class RowSlice:
    """A slice of a `RowIndex`, with the same interface for formulas."""

    row_index: RowIndex
    rows: slice

    @property
    def size(self) -> int:
        return len(range(self.row_index.size)[self.rows])

    @property
    def positions(self) -> tuple[Any, ...]:
        return tuple(level[self.rows] for level in self.row_index.positions)

    def select_rows(self, array: Any) -> Any:
        if isinstance(array, PackedArray):
            return np.asarray(array.rows[self.rows], array.dtype)
        return self.row_index.select_rows(array)[self.rows]


def gather_entries(array: Any, *positions: Any) -> Any:
    """`array[positions]`. A position out of range can only belong to an entry that is masked afterwards."""
    indices = (np.nan_to_num(p).astype(np.intp) if np.asarray(p).dtype.kind == "f" else p for p in positions)
    return array[tuple(np.clip(p, 0, n - 1) for p, n in zip(indices, array.shape, strict=False))]


def multiply_masked(weight: Any, value: Any) -> Any:
    """Return `weight * value`, but 0 wherever `weight` is 0, as in 0 log 0 = 0."""
    return np.where(weight == 0, 0.0, weight * value)


def _map_matrices(f: Callable[[Array], Any], matrices: Array, fallback: Any) -> Any:
    """Apply `f` to `matrices` (..., D, D). A singular one gives `fallback`, and does not affect the others."""
    try:
        return f(matrices)
    except np.linalg.LinAlgError:
        if matrices.ndim == 2:
            return fallback
        return np.stack([_map_matrices(f, part, fallback) for part in matrices])


MAX_LU_VARIANCE_INFLATION = 1e3  # up to which an LU inverse errs by under 1e-9 in a quadratic form


def invert_matrices(matrices: Array) -> Array:
    """Invert a stack of matrices (… × D × D). The inverse of a singular one is NaN.

    An LU inverse errs by the squared condition number in a quadratic form, which corrupts a Gaussian log-density on
    nearly collinear columns. So an ill-conditioned positive definite matrix is inverted through its Cholesky factor.
    """
    fallback = np.full(matrices.shape[-2:], np.nan)
    result = _map_matrices(np.linalg.inv, matrices, fallback)
    variance_inflation = result.diagonal(0, -2, -1) * matrices.diagonal(0, -2, -1)
    if not (np.abs(variance_inflation) > MAX_LU_VARIANCE_INFLATION).any():
        return result
    root = _map_matrices(np.linalg.inv, compute_cholesky(matrices), fallback)
    scales = np.sqrt(np.abs(matrices.diagonal(0, -2, -1)))
    is_symmetric = np.abs(matrices - matrices.mT) <= 1e-12 * scales[..., None] * scales[..., None, :]
    is_definite = (is_symmetric & np.isfinite(root)).all((-2, -1), keepdims=True)
    return np.where(is_definite, root.mT @ root, result)


def compute_cholesky(matrices: Array) -> Array:
    return _map_matrices(np.linalg.cholesky, matrices, np.full(matrices.shape[-2:], np.nan))


def compute_log_det(matrices: Array) -> Array:
    """Return the log-determinants of `matrices` (..., D, D); NaN for one that is not positive definite."""
    return 2 * np.log(compute_cholesky(matrices).diagonal(0, -2, -1)).sum(-1)


def call_special(name: str, *args: Any) -> Any:
    import scipy.special  # slow to import, and a Gaussian model never needs it

    return getattr(scipy.special, name)(*args)


def _apply_identity(value: Array) -> Array:
    return value


def _normalize_rows(value: Array) -> Array:
    return value / value.sum(-1, keepdims=True)


class LinkFunction(NamedTuple):
    forward: Callable[[Array], Array]  # from a program's parameter to the one in the formulas
    inverse: Callable[[Array], Array]  # logits are returned as log-probabilities


LINKS = {
    "": LinkFunction(_apply_identity, _apply_identity),
    "exp": LinkFunction(np.exp, np.log),
    "sigmoid": LinkFunction(lambda x: call_special("expit", x), lambda p: call_special("logit", p)),
    "softplus": LinkFunction(lambda x: np.logaddexp(0, x), lambda y: y + np.log(-np.expm1(-y))),
    "softmax": LinkFunction(lambda x: call_special("softmax", x, -1), np.log),
    "normalise": LinkFunction(_normalize_rows, _apply_identity),
    "gram": LinkFunction(lambda factor: factor @ factor.mT, compute_cholesky),
}
