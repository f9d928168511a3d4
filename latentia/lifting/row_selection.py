"""Lazy row selection: evaluate `phi[topic]` during tracing without copying the rows.

For N words and a vocabulary of size V the result is N × V, of which the density reads N entries. So indexing returns a
placeholder of that shape, and row-wise operations are applied to the table. Any other operation materialises it.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from latentia.lifting.execution import Float64Mode, get_operation_name, to_float64

MAX_EAGER_ENTRY_COUNT = 1 << 20  # a smaller selection is evaluated eagerly
ROWWISE_OPERATIONS = {"softmax", "log_softmax", "sum", "logsumexp"}
ELEMENTWISE_OPERATIONS = {"exp", "log", "div", "__truediv__", "sub", "__sub__"}


class LazyRows(NamedTuple):
    """The unevaluated `table[rows]`, for `table` (K × V). `placeholder` has its shape and no storage."""

    placeholder: Tensor
    table: Tensor
    rows: Tensor


class LazyRowsMode(Float64Mode):
    """A torch mode that defers large row selections."""

    def __init__(self) -> None:
        super().__init__()
        self.lazy_rows: dict[int, LazyRows] = {}  # by the placeholder's id

    def apply_operation(self, func: Any, args: Any, kwargs: Any) -> Any:
        op = get_operation_name(func)
        if self.lazy_rows:
            if (result := self._apply_to_table(func, args, kwargs)) is not None:
                return result
            self.expand_placeholders((*args, *kwargs.values()))
        if op == "__getitem__" and _is_large_row_selection(*args):
            table, rows = args
            table[:, 0][rows]  # raises the IndexError that eager indexing would
            return self._make_placeholder(to_float64(table).clone(), rows.clone())
        return super().apply_operation(func, args, kwargs)

    def expand_placeholders(self, value: Any) -> None:
        """Materialise, in place, every placeholder in `value`."""
        if isinstance(value, tuple | list):
            for item in value:
                self.expand_placeholders(item)
        elif selection := self.lazy_rows.pop(id(value), None):
            value.set_(selection.table[selection.rows])

    def _make_placeholder(self, table: Tensor, rows: Tensor) -> Tensor:
        placeholder = table.new_full((), torch.nan).expand(*rows.shape, table.shape[1])
        self.lazy_rows[id(placeholder)] = LazyRows(placeholder, table, rows)
        return placeholder

    def _apply_to_table(self, func: Any, args: Any, kwargs: Any) -> Tensor | None:
        """Apply `func` to the table behind the placeholder `args[0]`. Return None if that is not equivalent."""
        if not args or (selection := self.lazy_rows.get(id(args[0]))) is None:
            return None
        op, rest, (placeholder, table, rows) = get_operation_name(func), args[1:], selection
        if op == "expand" and (shape := func(*args, **kwargs).shape)[-1] == table.shape[1]:
            return self._make_placeholder(table, rows.expand(shape[:-1]))
        if op == "gather" and not kwargs and rest[0] == -1 and rest[1].shape == (*placeholder.shape[:-1], 1):
            return table[rows.unsqueeze(-1), rest[1]] if bool((rest[1] >= 0).all()) else None
        if op in ROWWISE_OPERATIONS and (*rest, kwargs.get("dim"))[0] == -1 and kwargs.keys() <= {"dim", "keepdim"}:
            return self._make_placeholder(result, rows) if (result := func(table, *rest, **kwargs)).ndim == 2 else None
        others = [self.lazy_rows.get(id(argument)) for argument in rest]
        if (
            op in ELEMENTWISE_OPERATIONS
            and not kwargs
            and all(argument and argument.rows is rows for argument in others)
        ):
            return self._make_placeholder(func(table, *(argument.table for argument in others if argument)), rows)
        return None


def _is_large_row_selection(table: Tensor, rows: Any) -> bool:
    if not (isinstance(rows, Tensor) and rows.dtype is torch.int64 and table.ndim == 2 and table.is_floating_point()):
        return False
    return rows.ndim > 0 and rows.numel() * table.shape[1] > MAX_EAGER_ENTRY_COUNT
