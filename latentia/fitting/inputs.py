"""Validation of what a caller passes besides the model's own arguments: parameters, weights and labels."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np

from latentia.compiler.arrays import get_column_names, to_wide_array
from latentia.errors import InputError
from latentia.inference.degeneracy import find_empty_column
from latentia.inference.problem import Params, Problem
from latentia.runtime.array_types import Array


def validate_params(problem: Problem, values: Mapping[str, Any], fitted: bool = False) -> Params:
    """Return float64 copies of `values` in each parameter's shape. One value may be given for all the states.

    A simplex is normalised, as by Pyro's parameter store.
    If `values` were `fitted`, a shape mismatch is reported as an error in the data.
    """
    params = {}
    for name, value in values.items():
        if name not in problem.parameters:
            raise InputError(f"the model has no parameter {name!r}; it has {', '.join(problem.parameters)}")
        parameter, array = problem.parameters[name], _to_float_array(value, repr(name))
        shape, event_rank = parameter.shape, parameter.domain.event_rank
        if array.squeeze().shape == tuple(size for size in shape if size != 1):
            array = array.reshape(shape)
        elif array.ndim == 0 or (array.ndim == event_rank and array.shape == shape[-event_rank:]):
            array = np.broadcast_to(array, shape).copy()
        elif fitted:
            raise InputError(
                f"these data are not shaped like those that were fitted: they would need {name!r} of shape {shape}, "
                f"not {array.shape}. A single row is x[:1], not x[0]."
            )
        else:
            raise InputError(f"{name!r} has shape {array.shape}, but these data and settings need {shape}")
        array = parameter.domain.normalize_input(array)
        if violation := parameter.domain.find_violation(array):
            raise InputError(f"{name!r} {violation}")
        params[name] = array
    return params


def collect_initial_values(problem: Problem, init: Mapping[str, Any], fixed: Set[str]) -> Params:
    """Return the program's initial values, overridden by `init`. Each of `fixed` must have one."""
    values = {**(problem.initial or {}), **init}
    if problem.initial is None and not values and (column := find_empty_column(problem)) is not None:
        raise InputError(f"column {column} (from 0) has no values, so nothing can be fitted to it. Leave it out.")
    for name in sorted(fixed - values.keys()):
        raise InputError(
            f"fixed parameter {name!r} has no initial value. Write fixed={{{name!r}: value}}; "
            f"the parameters are {', '.join(problem.parameters)}"
        )
    return validate_params(problem, values)


def check_weights(values: Any, count: int, unit: str) -> Array:
    """Return `values` as `count` weights, one for each `unit`, which is "row" or "sequence"."""
    weights = _to_float_array(values, "weights")
    if weights.shape != (count,):
        raise InputError(f"weights must have shape ({count},), one for each {unit}, not {weights.shape}")
    for index in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0))):
        raise InputError(f"weights must be finite and not negative, but {unit} {index} has {weights[index]}")
    if not weights.any():
        raise InputError("the weights are all zero")
    return weights


def add_weights_and_labels(problem: Problem, weights: Any, labels: Any) -> Problem:
    """Return `problem` with validated `weights` and `labels`, either of which may be None."""
    if weights is not None:
        count, unit = (problem.row_count, "row") if problem.chain is None else (len(problem.chain.lengths), "sequence")
        weights = check_weights(weights, count, unit)
        problem = replace(problem, weights=weights if problem.weights is None else weights * problem.weights)
    if labels is not None:
        state_count, labels = next(iter(problem.latents.values())), _to_float_array(labels, "labels")
        if labels.shape != (problem.row_count,):
            raise InputError(f"labels must have shape ({problem.row_count},), one for each row, not {labels.shape}")
        labels[np.isnan(labels)] = -1
        for row in np.flatnonzero(~np.isin(labels, np.arange(-1, state_count))):
            raise InputError(f"labels must be states from 0 to {state_count - 1}, or −1; row {row} has {labels[row]:g}")
        problem = replace(problem, labels=labels.astype(np.int64))
    return problem


def find_column_names(*arguments: Any) -> tuple[str, ...]:
    """Return the column names of the first data frame among `arguments`."""
    return next((get_column_names(argument) for argument in arguments if hasattr(argument, "columns")), ())


def _to_float_array(value: Any, name: str) -> Array:
    return np.array(to_wide_array(value, name), float)
