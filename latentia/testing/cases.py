"""Generate test inputs from one example of a model's arguments, and shrink a failing input.

A generated input may be invalid for the model. `StepHarness.try_build_trial` filters those out.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

# Tensors and data frames become NumPy arrays, and ragged sequences lists of arrays. Other values are unchanged.
type Arguments = tuple[Any, ...]

_MAX_ROW_COUNT = 12  # of a generated input
_COPY_PROBABILITY = 0.3  # that an observation is overwritten by another


def to_numpy(value: Any) -> Any:
    """Convert one argument to the representation of `Arguments`."""
    if hasattr(value, "detach"):
        return value.detach().cpu().numpy().copy() if value.dim() else value
    if isinstance(value, list | tuple) and len(value) and all(np.ndim(item) for item in value):
        items = [to_numpy(item) for item in value]
        return items if hasattr(value[0], "shape") or len({item.shape for item in items}) > 1 else np.array(items)
    return np.array(value) if not isinstance(value, Mapping) and np.ndim(value) else value


def convert_like(value: Any, like: Any) -> Any:
    """Return a copy of `value` with the type of `like`. This is the inverse of `to_numpy`."""
    if isinstance(value, list):
        return type(like)(convert_like(item, like[0]) for item in value)
    if not isinstance(value, np.ndarray):
        return value
    if hasattr(like, "detach"):
        return like.new_tensor(value)
    if hasattr(like, "iloc"):
        return type(like)(value.copy(), **({"columns": like.columns[: value.shape[1]]} if value.ndim == 2 else {}))
    return type(like)(value.tolist()) if isinstance(like, list | tuple) else value.copy()


def replace_argument(args: Arguments, index: int, value: Any) -> Arguments:
    return (*args[:index], value, *args[index + 1 :])


@dataclass(frozen=True)
class CaseGenerator:
    observed: frozenset[int]  # indices of the arguments that hold observations, whose entries may be changed

    def generate_case(self, args: Arguments, rng: np.random.Generator) -> Arguments:
        """Subsample the rows and copy some observations over others, so that values repeat and change order."""
        if row_count := max(_list_row_counts(args), default=0):
            kept = rng.permutation(row_count)[: rng.integers(min(row_count, 3), _MAX_ROW_COUNT + 1)]
            args = self._select_rows(args, row_count, np.sort(kept))
        return tuple(_copy_random_entries(arg, rng) if n in self.observed else arg for n, arg in enumerate(args))

    def iter_smaller_cases(self, args: Arguments) -> Iterator[Arguments]:
        """Yield `args` with fewer rows, shorter sequences, fewer columns or fewer digits, largest reduction first."""
        for row_count in sorted(set(_list_row_counts(args)), reverse=True):
            yield from (self._select_rows(args, row_count, kept) for kept in _iter_subsets(row_count))
        yield from _iter_shorter_ragged_sequences(args)
        yield from self._iter_shorter_padded_sequences(args)
        yield from self._iter_narrower_cases(args)
        yield from _iter_rounded_cases(args)

    def iter_deduplicated_cases(self, args: Arguments) -> Iterator[tuple[int, Arguments]]:
        """For each symbol that repeats along a last axis, yield its argument's index and `args` with it made unique."""
        for n in sorted(self.observed):
            for index in np.ndindex(args[n].shape) if _is_array(args[n], "iu") else ():
                if args[n][index] in args[n][index[:-1]][: index[-1]]:
                    changed = args[n].copy()
                    changed[index] = changed.max() + 1
                    yield n, replace_argument(args, n, changed)

    def _select_rows(self, args: Arguments, row_count: int, kept: np.ndarray) -> Arguments:
        """Index by `kept` each argument of `row_count` rows, and update the lengths of concatenated sequences."""
        result = list(args)
        for n, arg in enumerate(args):
            if n in self._find_length_arguments(args) and len(arg) < row_count == arg.sum():
                lengths = np.bincount(np.repeat(np.arange(len(arg)), arg)[kept])
                result[n] = lengths[lengths > 0].astype(arg.dtype)
            elif isinstance(arg, list | np.ndarray) and len(arg) == row_count:
                result[n] = arg[kept] if _is_array(arg) else [arg[row] for row in kept]
        return tuple(result)

    def _iter_shorter_padded_sequences(self, args: Arguments) -> Iterator[Arguments]:
        """Remove the last entry of one padded sequence, or any entry if the sequence is observed."""
        for n in self._find_length_arguments(args):
            padded = [m for m in range(len(args)) if self._is_length_of(args, n, [m])]
            for row in np.flatnonzero(args[n] > 1) if padded else ():
                shorter = replace_argument(args, n, args[n] - (np.arange(len(args[n])) == row))
                yield shorter
                for m in self.observed.intersection(padded):
                    for position in range(args[n][row] - 1):
                        shifted = args[m].copy()
                        shifted[row, position:-1] = args[m][row, position + 1 :]
                        yield replace_argument(shorter, m, shifted)

    def _iter_narrower_cases(self, args: Arguments) -> Iterator[Arguments]:
        """Remove the last index of a non-leading axis, from all arrays of that width together and then from each."""
        shapes = {n: arg.shape for n, arg in enumerate(args) if _is_array(arg)}
        for axis, width in sorted({pair for shape in shapes.values() for pair in list(enumerate(shape))[1:]}):
            matching = [n for n, shape in shapes.items() if shape[axis : axis + 1] == (width,)]
            for group in [matching, *([n] for n in matching if matching[1:])] if width > 1 else []:
                lengths = (args[n] for n in self._find_length_arguments(args) if self._is_length_of(args, n, group))
                if all(length.max() < width for length in lengths):
                    yield tuple(np.delete(arg, -1, axis) if n in group else arg for n, arg in enumerate(args))

    def _find_length_arguments(self, args: Arguments) -> list[int]:
        """Return the indices of the unobserved vectors of positive integers, which may be sequence lengths."""
        vectors = (n for n, arg in enumerate(args) if _is_array(arg, "iu") and arg.ndim == 1)
        return [n for n in vectors if n not in self.observed and args[n].min() >= 1]

    def _is_length_of(self, args: Arguments, n: int, group: Sequence[int]) -> bool:
        """Whether `args[n]` holds the lengths of a padded array whose index is in `group`.

        If there are as many length vectors as padded arrays, they are paired in order.
        """
        padded = [m for m, arg in enumerate(args) if _is_array(arg) and arg.ndim > 1 and len(arg) == len(args[n])]
        lengths = self._find_length_arguments(args)
        paired = [padded[lengths.index(n)]] if len(padded) == len(lengths) else padded
        return any(m in paired and args[n].max() <= args[m].shape[1] for m in group)


def _iter_shorter_ragged_sequences(args: Arguments) -> Iterator[Arguments]:
    for n, arg in enumerate(args):
        for row, sequence in enumerate(arg if isinstance(arg, list) else ()):
            for kept in _iter_subsets(len(sequence)):
                yield replace_argument(args, n, [*arg[:row], sequence[kept], *arg[row + 1 :]])


def _iter_rounded_cases(args: Arguments) -> Iterator[Arguments]:
    for n, arg in enumerate(args):
        for decimals in (0, 1, 2) if _is_array(arg, "f") else ():
            if not np.array_equal(rounded := arg.round(decimals), arg, equal_nan=True):
                yield replace_argument(args, n, rounded)


def _copy_random_entries(value: Any, rng: np.random.Generator) -> Any:
    """Copy floats only within a column, since columns may have different units, and integers along any axis."""
    if isinstance(value, list):
        return [_copy_random_entries(item, rng) for item in value]
    axis = int(rng.integers(value.ndim)) if value.dtype.kind in "iu" else 0
    resampled = np.take_along_axis(value, rng.integers(value.shape[axis], size=value.shape), axis)
    return np.where(rng.random(value.shape) < _COPY_PROBABILITY, resampled, value)


def _iter_subsets(count: int) -> Iterator[np.ndarray]:
    """Yield `range(count)` without each block of half its size, then of a quarter, and so on down to one index."""
    size = count // 2
    while size:
        yield from (np.delete(np.arange(count), slice(start, start + size)) for start in range(0, count, size)[::-1])
        size //= 2


def _is_array(value: Any, dtype_kinds: str | None = None) -> bool:
    return isinstance(value, np.ndarray) and (dtype_kinds is None or value.dtype.kind in dtype_kinds)


def _list_row_counts(args: Arguments) -> list[int]:
    return [len(arg) for arg in args if isinstance(arg, list | np.ndarray)]
