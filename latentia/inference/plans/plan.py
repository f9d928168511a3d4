"""A compiled derivation: generated NumPy functions, and the role of each. A plan holds no data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any, Literal

import numpy as np

from latentia.inference.constraints import ConstraintName
from latentia.inference.plans.operations import LINKS
from latentia.inference.problem import Params
from latentia.runtime.array_types import Array

__all__ = ["Plan", "PosteriorPlan", "RowUpdate", "SitePlan", "StatisticPlan", "UpdatePlan", "ValuePlan"]

# f(scope, rows=None), where the scope has the sizes, data, parameters and statistics by name.
Formula = Callable[..., Any]


@dataclass(frozen=True)
class ValuePlan:
    """A parameter, or an array of data."""

    name: str  # in the program
    var: str  # in the formulas
    shape: Formula
    constraint: ConstraintName = "real"  # of the value in the formulas
    link: str = ""
    rank: int = 0  # 1 if the formulas take it as vectors, 2 as matrices

    def broadcast_value(self, value: Any, values: Mapping[str, Any]) -> Array:
        """Return a formula's `value`, broadcast to `shape`."""
        array = np.empty(self.shape(values))
        array[...] = value[..., 0] if self.rank == 1 and np.ndim(value) else value
        return array


@dataclass(frozen=True)
class StatisticPlan:
    var: str
    feature_indices: tuple[int, ...]  # no feature for a count, one for a mean or a total, two for a scatter
    axes: tuple[int, ...]  # for each of its indices in order, the position of that axis in the site's `kept_axes`


@dataclass(frozen=True)
class SitePlan:
    """One site's formulas. `derivations/decomposition.py` defines its base, kernel, codes and features.

    Formulas on rows have the axes (rows, latents..., columns...); those on cells, (latents..., columns..., codes...).
    """

    name: str
    role: Literal["row", "pair", "start", "transition"]  # a pair is a row that also reads the previous one's latents
    degree: Literal[0, 1, 2]
    columns: Formula  # the length of each column axis
    codes: Formula  # each code's zero-based values
    symbols: Formula  # how many values each code has
    features: Formula
    vectors: tuple[bool, ...]  # whether each feature is a vector
    widths: Formula
    present: Formula | None  # where the site is not masked
    subject: Formula | None  # the observed values
    support: str
    base: Formula | None
    kernel: Formula | None  # its value, gradients and Hessian blocks, at the centres "u0", "u1", ...
    kept_axes: tuple[int, ...]  # the axes of the cells on which the kernel depends
    statistics: tuple[StatisticPlan, ...]
    integrable: bool = False  # the one feature is the observed vector, so its missing entries can be integrated out

    def get_state_shape(self, row_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Return the lengths of the site's latent axes, given `row_shape`, the state counts of one row."""
        shapes = {"row": row_shape, "pair": row_shape * 2, "start": row_shape[:1], "transition": row_shape[:1] * 2}
        return shapes[self.role]

    def get_feature_slices(self, values: Mapping[str, Any]) -> list[slice | int]:
        """Return the slice or index of each feature on a factor's last axis."""
        edges = pairwise(accumulate(self.widths(values), initial=0))
        return [slice(lo, hi) if is_vector else lo for (lo, hi), is_vector in zip(edges, self.vectors, strict=True)]


@dataclass(frozen=True)
class UpdatePlan:
    name: str
    gradient: Formula
    expected_count: Formula | None = None  # of the rows that determine each entry
    formula: Formula | None = None
    joint: Formula | None = None  # to be used unless one of the `eliminated` is held fixed
    eliminated: tuple[str, ...] = ()
    reads_later_update: bool = False  # the formula reads a parameter that is updated later
    is_variational: bool = False  # it is a parameter of q(θ), not of the model


@dataclass(frozen=True)
class PosteriorPlan:
    parameter: ValuePlan
    family: str
    arguments: Formula  # they may read the statistics, and the parameters drawn before
    mean: Formula | None


@dataclass(frozen=True)
class Plan:
    structure: Literal["points", "chain", "alignment"]
    is_chain: bool
    levels: tuple[Formula, ...]  # how many rows each row of the level above has
    latents: tuple[str, ...]
    state_counts: Formula  # the number of values of each latent
    state_mask: Formula | None  # the states that a row may take
    weight: Formula | None
    data: tuple[ValuePlan, ...]
    parameters: tuple[ValuePlan, ...]
    sites: tuple[SitePlan, ...]
    objective: Formula
    updates: tuple[UpdatePlan, ...]
    penalty: Formula | None
    posteriors: tuple[PosteriorPlan, ...]
    log_prior: Formula
    source: str = field(default="", repr=False)

    def build_scope(self, constants: Mapping[str, Any], params: Params) -> dict[str, Any]:
        """Return `constants` and the linked `params`, under their names in the formulas."""
        return {**constants, **{p.var: LINKS[p.link].forward(np.asarray(params[p.name])) for p in self.parameters}}


@dataclass(frozen=True)
class RowUpdate:
    """A table's update, split at its one sum so that it can run on a sparse table. Each reads "count" and "prior"."""

    summand: Formula
    entry: Formula  # what the next E-step uses; it also reads the "total" of the summands along the row
    source: str = field(default="", repr=False)
