"""Declare a program's variables, with their index ranges and domains."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sympy import Pow, S, Tuple
from torch.distributions import constraints

from latentia.algebra.substitution import collect_variable_names
from latentia.algebra.terms import IndexRange, Term, Var
from latentia.derivations.program import Quantity, Site, UnliftableError, get_stem
from latentia.distributions import FAMILIES
from latentia.lifting.interpreter import VariableTable
from latentia.lifting.loop_rolling import RolledLatent
from latentia.lifting.tensors import DataArray, TensorAxis
from latentia.verifier.claims import Declaration


def get_constraint_name(constraint: Any) -> str | None:
    """Return Latentia's name for the torch `constraint`, or None if it has none."""
    while isinstance(constraint, constraints.independent) and constraint.base_constraint.event_dim == 0:
        constraint = constraint.base_constraint
    domains = {"Real": "real", "Simplex": "simplex", "PositiveDefinite": "definite", "LowerCholesky": "cholesky"}
    if (class_name := type(constraint).__name__.lstrip("_").removeprefix("Softplus")) in domains:
        return domains[class_name]
    bounds: Any = getattr(constraint, "lower_bound", None), getattr(constraint, "upper_bound", None)
    return {(0, None): "positive", (0, 1): "unit"}.get(bounds)


def build_index_ranges(axes: Sequence[TensorAxis]) -> tuple[IndexRange, ...]:
    ranges: list[IndexRange] = []
    for axis in reversed(axes):
        ranges.append(axis.build_range(axis.choose_index([s.index for s in ranges])))
    return tuple(reversed(ranges))


def declare_quantity(var: Var, variables: VariableTable, roles: Mapping[str, str]) -> Quantity:
    """Declare `var` as a latent, a data array or a parameter. `roles` is the result of `infer_domains`."""
    owner, ranges = (
        variables.owners[get_stem(var)],
        build_index_ranges(variables.axes[get_stem(var)][: len(var.indices)]),
    )
    var = var.at(*(s.index for s in ranges))
    role = roles.get(var.name, "real")
    if isinstance(owner, RolledLatent):
        return Quantity(owner.name, Declaration(var, ranges, "choice", _get_axis_bounds(owner.value_axis)))
    if isinstance(owner, DataArray):
        return _declare_data(var, ranges, owner, role)
    domain: Any = get_constraint_name(variables.trace.constraints[owner])
    if domain is None:
        raise UnliftableError(
            f"parameter {owner!r} has the unsupported constraint {variables.trace.constraints[owner]}"
        )
    if domain in ("simplex", "definite", "cholesky") and (not var.shape) != (domain == "simplex"):
        raise UnliftableError(f"parameter {owner!r} is used in a shape that does not match its {domain} constraint")
    domain = role if domain == "real" and role in ("positive", "unit") else domain
    return Quantity(owner, Declaration(var, ranges, "positive" if domain == "simplex" else domain), domain == "simplex")


def _get_axis_bounds(axis: TensorAxis) -> tuple[Term, Term]:
    return axis.build_range(axis.root.index_symbol)[1:]


def _declare_data(var: Var, ranges: tuple[IndexRange, ...], source: DataArray, role: Any) -> Quantity:
    array = source.array
    if axis := source.indexed_axis or source.limited_axis:
        bounds = _get_axis_bounds(axis) if source.indexed_axis else (S.One, axis.size)
        return Quantity(
            source.name, Declaration(var, ranges, "choice", bounds), numbered=bool(source.indexed_axis and bounds[0])
        )
    if role == "binary" or array.dtype == bool:
        return Quantity(source.name, Declaration(var, ranges, "choice", (S.Zero, S.One)))
    if role == "count" and (array % 1 > 0).any():  # degrees of freedom need not be integers
        role = "positive"
    if role == "inside positive":
        role = "positive" if (array >= 0).all() and not var.shape else "real"
    is_simplex = (
        role == "positive" and bool(ranges) and bool((np.abs(array.sum(-1) - 1) < 1e-15).all()) and array.shape[-1] > 1
    )
    return Quantity(source.name, Declaration(var, ranges, role), is_simplex)


def infer_domains(sites: Sequence[Site]) -> dict[str, str]:
    """Return, by variable name, the domain that its use in `sites` requires.

    "inside positive" marks a variable that is only part of an argument that must be positive.
    """
    roles: dict[str, str] = {}
    for site in sites:
        if (family := FAMILIES.get(site.family)) and not family.is_componentwise:
            domains = (parameter.domain for parameter in family.parameters)
            term_domains = [(site.subject, family.support), *zip(site.arguments, domains, strict=True)]
        else:
            arguments = site.arguments or (site.density,)
            term_domains = [
                (site.subject, "count" if site.family == "multinomial" else "real"),
                (Tuple(*arguments), "positive"),
            ]
        for term, domain in term_domains:
            term = term.base if isinstance(term, Pow) and isinstance(term.base, Var) else term
            if isinstance(term, Var) and domain != "real":
                roles[term.name] = domain
            elif domain in ("positive", "unit"):
                for name in collect_variable_names(term) - collect_variable_names(site.subject):
                    roles.setdefault(name, "inside positive")
    return roles
