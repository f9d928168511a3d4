"""Interpret recorded torch operations as symbolic tensors, for all the steps of a loop at once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from sympy import S

from latentia.algebra.terms import AtMost, Delta, Term, Var
from latentia.derivations.program import UnliftableError, format_index_slots
from latentia.lifting.execution import to_float64
from latentia.lifting.loop_rolling import RolledLatent, RolledLoop, SiteGroup
from latentia.lifting.operations import CASTS, COPIES, apply_operation, resolve_operation_name
from latentia.lifting.tensors import DataArray, SymbolicTensor, TensorAxis
from latentia.lifting.tracing import MAX_EXPRESSION_DEPTH, ProgramTrace, TensorNode, iter_nodes

# On data alone, these results count as new data. A sum is interpreted only over the last axis, where it normalises.
DATA_SUMMARY_OPERATIONS = {
    "mean",
    "matmul",
    "__matmul__",
    "einsum",
    "logsumexp",
    "softmax",
    "cat",
    "concat",
    "concatenate",
    "linear",
    "linalg_cholesky",
    "linalg_inv",
    "inverse",
}


class LatentVariable(NamedTuple):
    name: str  # provisional
    axes: tuple[TensorAxis | None, ...]  # of the sampled tensor


@dataclass
class VariableTable:
    """The program's parameters, latents and data arrays, under provisional names (`@0`, `@1`, ...), with their axes."""

    trace: ProgramTrace
    latents: Sequence[RolledLatent]
    owners: dict[str, DataArray | RolledLatent | str] = field(default_factory=dict)  # a string names a parameter
    axes: dict[str, tuple[TensorAxis, ...]] = field(default_factory=dict)
    plates: dict[str, TensorAxis] = field(default_factory=dict)
    tensor_cache: dict[tuple[Any, ...], SymbolicTensor] = field(default_factory=dict)

    def register_variable(self, owner: DataArray | RolledLatent | str, axes: tuple[TensorAxis, ...]) -> str:
        """Return the provisional name of `owner`, adding it to the table if it is new."""
        name = next((name for name, registered in self.owners.items() if registered == owner), f"@{len(self.owners)}")
        self.owners[name] = owner
        self.axes.setdefault(name, axes)
        return name

    def build_variable(self, name: str, positions: Sequence[Term]) -> Var:
        """Return the entry of the variable `name` at the zero-based `positions`."""
        indices = [p + axis.root.lo for p, axis in zip(positions, self.axes[name], strict=True)]
        return Var(format_index_slots(name, len(indices)), indices)

    def build_data_tensor(self, source: DataArray) -> SymbolicTensor:
        name, array = self.register_variable(source, source.axes), source.array
        is_integer = array.dtype.kind != "f" or not (np.abs(array - np.rint(array)) > 0).any()
        return SymbolicTensor(
            source.axes,
            lambda *p: self.build_variable(name, p) - (source.indexed_axis.root.lo if source.indexed_axis else 0),
            source,
            is_integer,
        )

    def build_site_axes(
        self, shape: Sequence[int], plates: Sequence[tuple[str, int, int]], event_dim_count: int
    ) -> tuple[TensorAxis | None, ...]:
        """Return an axis for each dimension of a site's `shape`: shared within a plate, None if it broadcasts."""
        axes = [TensorAxis(n) if n != 1 or d >= len(shape) - event_dim_count else None for d, n in enumerate(shape)]
        for name, dim, length in plates:
            axes[dim - event_dim_count] = self.plates.setdefault(f"{name} {length}", TensorAxis(length))
        return tuple(axes)

    def register_latent(self, latent: RolledLatent) -> LatentVariable:
        """Add `latent` to the table if it is new. Its indices are its row dimensions, followed by its loops."""
        record = latent.record
        site_axes = self.build_site_axes(record.shape, record.plates, record.event_dim_count)
        row_axes = filter(None, (site_axes[d] for d in record.row_dims))
        name = self.register_variable(latent, (*row_axes, *(loop.axis for loop in latent.loops)))
        axes_by_dim = dict(zip(record.row_dims, self.axes[name], strict=False))
        return LatentVariable(name, tuple(axes_by_dim.get(d) for d in range(len(site_axes))))


def get_loop_position(loop: RolledLoop) -> Term:
    """Return the zero-based counter of `loop` as a term."""
    return loop.axis.root.index_symbol - loop.axis.root.lo


@dataclass(frozen=True)
class ArgumentInterpreter:
    """Interprets one argument of the sites in `group`, given its recorded value at every step."""

    variables: VariableTable
    group: SiteGroup
    is_padding_mask: bool = False  # a boolean matrix may be interpreted as sequence lengths

    def __call__(self, step_values: Sequence[Any], is_data: bool = False) -> Any:
        """Return the symbolic form of `step_values`. With `is_data` they are operands of an operation on data alone."""
        first = step_values[0]
        if isinstance(first, TensorNode):
            nodes = (first,) if all(node is first for node in step_values) else tuple(step_values)
            # A value that varies along a loop is expressed relative to the step of the site that reads it.
            key = nodes, self.group.steps[0] if first.latent_names or len(nodes) > 1 else None
            if key not in self.variables.tensor_cache:
                self.variables.tensor_cache[key] = self._interpret_nodes(nodes, is_data)
            return self.variables.tensor_cache[key]
        if isinstance(first, tuple) and all(
            isinstance(step, tuple) and len(step) == len(first) for step in step_values
        ):
            return tuple(self(column, is_data) for column in zip(*step_values, strict=True))
        if isinstance(first, np.ndarray):
            raise UnliftableError("a NumPy array is an operand with a parameter; convert it to a tensor")
        if all(type(step) is type(first) and step == first for step in step_values):
            return first
        if all(isinstance(step, int | float | np.number) for step in step_values):
            return self._interpret_number(np.array(step_values), is_data)
        raise UnliftableError("a non-numeric argument differs between loop steps")

    def _interpret_nodes(self, nodes: tuple[TensorNode, ...], is_data: bool) -> SymbolicTensor:
        first = nodes[0]
        if first.op == "param":
            name = self.variables.register_variable(first.args[0], tuple(map(TensorAxis, first.value.shape)))
            return SymbolicTensor(self.variables.axes[name], lambda *p: self.variables.build_variable(name, p))
        if first.op == "latent":
            return self._interpret_latent([node.args[0] for node in nodes])
        if first.depth > MAX_EXPRESSION_DEPTH:
            raise UnliftableError(f"an argument is a recurrence, over {MAX_EXPRESSION_DEPTH} operations deep")
        if not first.is_constant:
            return self._interpret_operation(nodes, False)
        try:
            if len(nodes) > 1 or not self._is_input_array(first):
                return self._interpret_operation(nodes, True)
        except UnliftableError:
            if is_data and len(nodes) > 1:
                raise  # stack the outermost result instead: an operand may be a whole sequence at every step
        if len(nodes) > 1:
            return self._stack_steps(
                np.stack([to_float64(node.value).numpy() for node in nodes]), self._get_label(first)
            )
        return self._interpret_array(first)

    def _interpret_operation(self, nodes: Sequence[TensorNode], is_data: bool) -> SymbolicTensor:
        first = nodes[0]
        if first.op == "data" or any(
            node.op != first.op or node.kwargs.keys() != first.kwargs.keys() for node in nodes
        ):
            raise UnliftableError("the operations that compute an argument differ between loop steps")
        if is_data and (
            first.op in DATA_SUMMARY_OPERATIONS
            or (first.op == "sum" and -1 not in (*first.args, first.kwargs.get("dim")))
        ):
            raise UnliftableError(f"torch's {first.op} is applied to data alone")
        name, args = resolve_operation_name(first.op), self([node.args for node in nodes], is_data)
        kwargs = {key: self([node.kwargs[key] for node in nodes], is_data) for key in first.kwargs}
        if first.op == "__getitem__":
            args = (args[0], _normalise_negative_indices(args[1], first.args[0].value.shape))
        return apply_operation(name, args, kwargs, first.value.shape, first.value.is_floating_point())

    def _get_label(self, node: TensorNode) -> str:
        return self.variables.trace.labels.get(id(node.value), "")

    def _is_input_array(self, node: TensorNode) -> bool:
        """Return whether `node` is a data array: an input, or computed from data and assigned to a Python variable."""
        is_mask = self.is_padding_mask or (node.op in (*COPIES, *CASTS) and _is_boolean(node.args[0]))
        is_named_data = (
            bool(self._get_label(node)) and node.value.is_floating_point() and not is_mask and _contains_data(node)
        )
        return node.op == "data" or is_named_data

    def _interpret_array(self, node: TensorNode) -> SymbolicTensor:
        """Return `node` as a data array, or as the indicator [t ≤ T_n] if it is a padding mask."""
        array = to_float64(node.value.detach()).numpy()
        axes = tuple(map(TensorAxis, array.shape))
        for time_dim in (1, 0) if self.is_padding_mask and array.ndim == 2 else ():
            lengths = (array != 0).sum(time_dim)
            if lengths.min() >= 1 and np.array_equal(
                np.moveaxis(array, time_dim, 1), np.arange(array.shape[time_dim]) < lengths[:, None]
            ):
                limit = self.variables.build_data_tensor(
                    DataArray("lengths", lengths, (axes[1 - time_dim],), limited_axis=axes[time_dim])
                )
                return SymbolicTensor(
                    axes,
                    lambda *p, d=time_dim, limit=limit: AtMost(p[d] + 1, limit.get_entry(p[1 - d])),
                    is_integer=True,
                )
        return self.variables.build_data_tensor(DataArray(self._get_label(node), array, axes))

    def _stack_steps(self, values: Any, label: str) -> SymbolicTensor:
        """Return `values` (steps × …), which the program computes at each step, as one array indexed by the loops."""
        loops = self.group.loops
        array = np.full((*(loop.axis.length for loop in loops), *values.shape[1:]), values[0])
        array[tuple(np.array(self.group.steps).T)] = values
        # Plate axes precede loop axes, as in the latents' indices.
        plate_count = min(len(self.group.records[0].plates), values.ndim - 1)
        array = np.moveaxis(array, range(len(loops)), range(plate_count, plate_count + len(loops)))
        step_axes = tuple(map(TensorAxis, values.shape[1:]))
        table = self.variables.build_data_tensor(
            DataArray(
                label, array, (*step_axes[:plate_count], *(loop.axis for loop in loops), *step_axes[plate_count:])
            )
        )
        return SymbolicTensor(
            step_axes,
            lambda *p: table.get_entry(*p[:plate_count], *map(get_loop_position, loops), *p[plate_count:]),
            table.origin,
            table.is_integer,
        )

    def _interpret_number(self, values: Any, is_data: bool) -> SymbolicTensor:
        """Return the Python numbers `values` (steps) as a loop counter plus an offset if possible, else as data."""
        for loop, column in zip(self.group.loops, np.array(self.group.steps).T, strict=True):
            if values.dtype.kind == "i" and np.ptp(values - column) == 0:
                return SymbolicTensor(
                    (),
                    lambda loop=loop, offset=int(values[0] - column[0]): get_loop_position(loop) + offset,
                    loop.axis,
                    True,
                )
        if is_data:
            raise UnliftableError("a numeric operand differs between loop steps")
        return self._stack_steps(values, "")

    def _interpret_latent(self, site_names: Sequence[str]) -> SymbolicTensor:
        """Return the zero-based value of the latent that the steps read from `site_names`, which must be at one lag."""
        latent = next(latent for latent in self.variables.latents if site_names[0] in latent.steps)
        name, axes = self.variables.register_latent(latent)
        steps = self.group.steps if len(site_names) > 1 else self.group.steps[:1]
        if not set(site_names) <= latent.steps.keys() or self.group.loops[: len(latent.loops)] != latent.loops:
            raise UnliftableError(f"it reads {site_names[0]!r} from another loop")
        lags = {
            tuple(a - b for a, b in zip(latent.steps[site], step, strict=False))
            for site, step in zip(site_names, steps, strict=True)
        }
        if len(lags) > 1:
            raise UnliftableError(f"it reads {latent.name!r} at a lag that differs between loop steps")
        (lag,) = lags

        def get_value(*p: Term) -> Term:
            times = (get_loop_position(loop) + offset for loop, offset in zip(latent.loops, lag, strict=True))
            # A reshape drops the index of a plate of size 1.
            plates = (
                p[d] if axis.length > 1 else get_loop_position(RolledLoop(axis))
                for d in latent.record.row_dims
                if (axis := axes[d])
            )
            return self.variables.build_variable(name, [*plates, *times]) - latent.value_axis.root.lo

        if latent.record.family == "OneHotCategorical":
            return SymbolicTensor(
                (*axes, latent.value_axis), lambda *p: Delta(get_value(*p) + S.One, p[-1] + 1), is_integer=True
            )
        return SymbolicTensor(axes, get_value, latent.value_axis, True)


def _is_boolean(node: Any) -> bool:
    return isinstance(node, TensorNode) and node.value.dtype is torch.bool


def _contains_data(node: TensorNode) -> bool:
    return node.op in ("data", "as_tensor", "from_numpy") or any(map(_contains_data, iter_nodes(node.args)))


def _normalise_negative_indices(key: Any, shape: Sequence[int]) -> Any:
    """Return the index `key` into an array of `shape`, with negative integers made non-negative."""
    items = key if isinstance(key, tuple) else (key,)
    consuming = [n for n, item in enumerate(items) if item is not None and item is not ...]
    after_ellipsis = [n for n in consuming if ... in items[:n]]
    dims = {n: d for d, n in enumerate(consuming)} | {n: d - len(after_ellipsis) for d, n in enumerate(after_ellipsis)}
    return tuple(item % shape[dims[n]] if isinstance(item, int) else item for n, item in enumerate(items))
