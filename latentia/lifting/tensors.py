"""Symbolic tensors: functions from positions to scalar terms. Broadcasting and indexing become substitution."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from sympy import Integer, Symbol

from latentia.algebra.substitution import make_fresh_index
from latentia.algebra.terms import IndexRange, Sum, Term, make_index
from latentia.derivations.program import UnliftableError


@dataclass(eq=False)
class TensorAxis:
    """A tensor dimension, as a union-find node. Only data flow unifies two axes; equal lengths do not."""

    length: int
    parent: TensorAxis | None = None
    is_fixed: bool = False  # the program depends on this exact length
    lo: int = 1  # the index of the first position
    size_symbol: Symbol = None  # assigned, with `index_symbol`, after all unification
    index_symbol: Symbol = None

    @property
    def root(self) -> TensorAxis:
        return self if self.parent is None else self.parent.root

    @property
    def size(self) -> Term:
        root = self.root
        if root.is_fixed or root.size_symbol is None:
            return Integer(self.length)
        return root.size_symbol + self.length - root.length

    def build_range(self, i: Symbol) -> IndexRange:
        return IndexRange(i, Integer(self.root.lo), self.size + self.root.lo - 1)

    def choose_index(self, used_indices: Collection[Symbol]) -> Symbol:
        """Return an index symbol outside `used_indices`: the axis's own if possible, and j for the rows of A_jk."""
        letter = self.root.index_symbol
        return make_fresh_index(
            make_index("j") if letter in used_indices and letter == make_index("k") else letter, used_indices
        )

    def unify_with(self, other: TensorAxis) -> None:
        """Record that this axis and `other` differ in length by a constant, as a sequence and its transitions do."""
        short, long = sorted((self.root, other.root), key=lambda axis: axis.length)
        if short is not long:
            long.parent, short.is_fixed, short.lo = short, short.is_fixed or long.is_fixed, min(short.lo, long.lo)

    def require_fixed_length(self) -> None:
        self.root.is_fixed = True


@dataclass(eq=False)
class DataArray:
    """A data array, with the role that its uses in the program imply."""

    name: str
    array: Any
    axes: tuple[TensorAxis, ...]
    indexed_axis: TensorAxis | None = None  # its entries are positions along this axis
    limited_axis: TensorAxis | None = None  # its entries are lengths along this axis

    def bind_as_lengths(self, axis: TensorAxis) -> None:
        """Interpret the entries as lengths along `axis`, if they are in range and have no other role."""
        if self.limited_axis and self.limited_axis.length == axis.length:
            self.limited_axis.unify_with(axis)
        elif not (self.indexed_axis or self.limited_axis) and self.array.min() >= 1 and self.array.max() <= axis.length:
            self.limited_axis = axis


@dataclass(frozen=True)
class LastPositions:
    """The entries of `lengths` minus 1: the last position of each sequence."""

    lengths: DataArray


@dataclass(frozen=True)
class SymbolicTensor:
    """A tensor whose entry at zero-based `positions` is the term `get_entry(*positions)`."""

    axes: tuple[TensorAxis | None, ...]  # None has length 1, and its position is ignored
    get_entry: Callable[..., Term]
    # Set if the entries are the positions along an axis, or the unchanged values of a data array.
    origin: TensorAxis | DataArray | LastPositions | None = None
    is_integer: bool = False
    literal: Term | None = None  # the value, if the program wrote it as a Python number


def make_constant(value: Term) -> SymbolicTensor:
    return SymbolicTensor((), lambda: value, is_integer=bool(value.is_Integer), literal=value)


def broadcast_tensors(*tensors: SymbolicTensor) -> list[SymbolicTensor]:
    """Broadcast `tensors` to common axes, unifying the axes that align."""
    rank = max(len(tensor.axes) for tensor in tensors)
    axes: list[TensorAxis | None] = []
    for column in zip(*((None,) * (rank - len(tensor.axes)) + tensor.axes for tensor in tensors), strict=True):
        present = sorted(filter(None, column), key=lambda axis: -axis.length)
        for axis in present[1:]:
            if axis.length == present[0].length:
                axis.unify_with(present[0])
            else:
                axis.require_fixed_length()
        axes.append(present[0] if present else None)
    return [_broadcast_to_axes(tensor, tuple(axes)) for tensor in tensors]


def _broadcast_to_axes(tensor: SymbolicTensor, axes: tuple[TensorAxis | None, ...]) -> SymbolicTensor:
    skipped = len(axes) - len(tensor.axes)
    kept = [
        old_axis is not None and new_axis is not None and old_axis.length == new_axis.length
        for old_axis, new_axis in zip(tensor.axes, axes[skipped:], strict=True)
    ]

    def get_entry(*positions: Term) -> Term:
        return tensor.get_entry(*(p if keep else Integer(0) for p, keep in zip(positions[skipped:], kept, strict=True)))

    return replace(tensor, axes=axes, get_entry=get_entry)


def map_elementwise(
    function: Callable[..., Term], *tensors: SymbolicTensor, is_integer: bool = False
) -> SymbolicTensor:
    aligned = broadcast_tensors(*tensors)
    return SymbolicTensor(
        aligned[0].axes, lambda *p: function(*(t.get_entry(*p) for t in aligned)), is_integer=is_integer
    )


def permute_axes(tensor: SymbolicTensor, order: Sequence[int | None]) -> SymbolicTensor:
    """Reorder the axes of `tensor`. None in `order` inserts an axis of length 1; an omitted axis must have length 1."""
    for dropped in (axis for d, axis in enumerate(tensor.axes) if d not in order and axis):
        dropped.require_fixed_length()

    def get_entry(*positions: Term) -> Term:
        return tensor.get_entry(
            *(positions[order.index(d)] if d in order else Integer(0) for d in range(len(tensor.axes)))
        )

    return replace(tensor, axes=tuple(None if d is None else tensor.axes[d] for d in order), get_entry=get_entry)


def reshape_tensor(tensor: SymbolicTensor, shape: Sequence[int]) -> SymbolicTensor:
    """Reshape `tensor` to `shape`, which may only add or drop axes of length 1."""
    lengths = [axis.length if axis else 1 for axis in tensor.axes]
    if [n for n in lengths if n != 1] != [n for n in shape if n != 1]:
        raise UnliftableError(f"a reshape from {tuple(lengths)} to {tuple(shape)} merges or splits axes")
    non_unit_dims = iter(d for d, n in enumerate(lengths) if n != 1)
    return permute_axes(tensor, [None if n == 1 else next(non_unit_dims) for n in shape])


def expand_tensor(tensor: SymbolicTensor, shape: Sequence[int]) -> SymbolicTensor:
    template = SymbolicTensor(tuple(TensorAxis(n) if n != 1 else None for n in shape), lambda *_: Integer(0))
    return broadcast_tensors(tensor, template)[0]


_dummy_counter = count()


def sum_axis(tensor: SymbolicTensor, dim: int, keepdim: bool = False) -> SymbolicTensor:
    dim %= len(tensor.axes)
    axis = tensor.axes[dim]

    def get_entry(*positions: Term) -> Term:
        before, after = positions[:dim], positions[dim + keepdim :]
        if axis is None:
            return tensor.get_entry(*before, Integer(0), *after)
        s = axis.build_range(make_index(f"_d{next(_dummy_counter)}"))
        return Sum(tensor.get_entry(*before, s.index - s.lo, *after), *s)

    return SymbolicTensor(
        (*tensor.axes[:dim], *(None,) * keepdim, *tensor.axes[dim + 1 :]), get_entry, is_integer=tensor.is_integer
    )


def record_indexing(position: SymbolicTensor, axis: TensorAxis | None) -> None:
    """Record that `position` indexes `axis`: unify the axis with the positions' origin, or else fix its length."""
    origin = position.origin
    if axis is None or position.literal == 0:  # every axis has a first position
        return
    if isinstance(origin, LastPositions):
        origin.lengths.bind_as_lengths(axis)
        origin = origin.lengths.limited_axis
    if isinstance(origin, DataArray) and origin.limited_axis is None:
        origin.indexed_axis = origin.indexed_axis or axis
        origin = origin.indexed_axis
    if isinstance(origin, TensorAxis) and abs(origin.length - axis.length) <= 2:
        origin.unify_with(axis)
    else:
        axis.require_fixed_length()
        if isinstance(origin, TensorAxis):
            origin.require_fixed_length()


def index_tensor(tensor: SymbolicTensor, key: Sequence[Any]) -> SymbolicTensor:
    """Return `tensor[key]` by NumPy's rules. `key` may hold None, an ellipsis, full slices and symbolic tensors."""
    consumed_count = sum(item is not None and item is not ... for item in key)
    rest = [slice(None)] * (len(tensor.axes) - consumed_count)
    items = [part for item in key for part in (rest if item is ... else [item])] + ([] if ... in key else rest)
    if any(isinstance(item, slice) and item != slice(None) for item in items):
        raise UnliftableError("a parameter or a latent is indexed by a slice other than ':'")
    dims = count()
    slots = [(item, None if item is None else next(dims)) for item in items]
    index_arrays = [(item, dim) for item, dim in slots if isinstance(item, SymbolicTensor) and dim is not None]
    for position, dim in index_arrays:
        record_indexing(position, tensor.axes[dim])
    positions = broadcast_tensors(*(position for position, _ in index_arrays)) if index_arrays else []
    block = positions[0].axes if index_arrays else ()
    # A scalar index drops its axis. Index arrays' axes replace the indexed axes if those are adjacent, else go first.
    others = [(item, dim) for item, dim in slots if not isinstance(item, SymbolicTensor) or item.axes]
    array_slots = [n for n, (item, _) in enumerate(others) if isinstance(item, SymbolicTensor)]
    start = array_slots[0] if array_slots and array_slots[-1] - array_slots[0] == len(array_slots) - 1 else 0
    kept = [dim for item, dim in others if not isinstance(item, SymbolicTensor)]

    def get_entry(*p: Term) -> Term:
        inside, outside = p[start : start + len(block)], (*p[:start], *p[start + len(block) :])
        chosen = {dim: position.get_entry(*inside) for position, (_, dim) in zip(positions, index_arrays, strict=True)}
        return tensor.get_entry(
            *((dict(zip(kept, outside, strict=True)) | chosen)[dim] for dim in range(len(tensor.axes)))
        )

    axes = [None if dim is None else tensor.axes[dim] for dim in kept]
    return replace(tensor, axes=(*axes[:start], *block, *axes[start:]), get_entry=get_entry)
