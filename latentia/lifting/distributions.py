"""Translate a torch distribution into a symbolic density. Formulas come from `FAMILIES`; `log_prob` is never traced."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from sympy import Mul, S, exp, gamma
from torch import Tensor
from torch.distributions import Distribution, Transform

from latentia.algebra.substitution import substitute_symbols
from latentia.algebra.terms import Delta, Identity, IndexRange, Prod, Sum, Term, get_shape, make_index
from latentia.derivations.program import UnliftableError
from latentia.distributions import FAMILIES, Density, find_pyro_family
from latentia.distributions.families import build_dirichlet_density
from latentia.lifting.matrices import build_gram_matrix, rewrite_inner_products, to_matrix_term, to_vector_term
from latentia.lifting.tensors import SymbolicTensor, record_indexing

# Classes whose density is lifted as a product over categories, each with the attribute that has the category axis.
COMPONENTWISE_ATTRIBUTES = {
    class_name: FAMILIES[class_name.removeprefix("OneHot").lower()].parameters[-1].attribute
    for class_name in ("Categorical", "OneHotCategorical", "Multinomial", "Dirichlet")
}


class CovarianceForm(NamedTuple):
    """A parametrisation of a covariance matrix."""

    to_covariance: Callable[[Term], Term]
    variance_power: int  # if the matrix is diagonal, a variance is a diagonal entry to this power


COVARIANCE_FORMS: dict[str, CovarianceForm] = {
    "covariance_matrix": CovarianceForm(lambda matrix: matrix, 1),
    "precision_matrix": CovarianceForm(lambda matrix: matrix**-1, -1),
    "scale_tril": CovarianceForm(build_gram_matrix, 2),
}


@dataclass(frozen=True)
class DensityFactor:
    """One factor of a site's density: a product over `ranges`, in addition to the site's plates and loops."""

    density: Term
    subject: Term
    family: str
    arguments: tuple[Term, ...]
    ranges: tuple[IndexRange, ...] = ()


def get_distribution_arguments(fn: Any) -> tuple[str, dict[str, Tensor]]:
    """Return the class name of the distribution `fn`, and its parameter tensors in its family's order."""
    name = type(fn).__name__.removeprefix("NanMasked")
    if not type(fn).__module__.startswith(("pyro.", "torch.")):  # a user's subclass may override `log_prob`
        return f"{type(fn).__module__}.{name}", dict(_iter_tensors(fn))
    if name == "Unit":
        return name, {"log_factor": fn.log_factor}
    if attribute := COMPONENTWISE_ATTRIBUTES.get(name):
        categorical = getattr(fn, "_categorical", fn)
        uses_logits = "logits" in vars(categorical) and categorical._param is categorical.logits
        return name, {attribute: categorical.logits.exp() if uses_logits else getattr(fn, attribute)}
    if (family := find_pyro_family(name)) is None:
        return name, dict(_iter_tensors(fn))
    covariance_form = next((key for key in COVARIANCE_FORMS if key in vars(fn)), "covariance_matrix")
    attributes = [covariance_form if p.attribute in COVARIANCE_FORMS else p.attribute for p in family.parameters]
    return name, {attribute: getattr(fn, attribute) for attribute in attributes}


def _iter_tensors(owner: Any, path: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield every tensor inside `owner` with its attribute path. These are an unknown distribution's dependencies."""
    if isinstance(owner, Tensor):
        yield path, owner
    elif isinstance(owner, Distribution | Transform | list | tuple):
        for key, member in enumerate(owner) if isinstance(owner, list | tuple) else vars(owner).items():
            yield from _iter_tensors(member, f"{path}.{key}") if key != "_inv" else ()


def is_in_float64(name: str, fn: Any, *other_values: Any) -> bool:
    """Return whether the distribution `fn` of class `name` is known to use no float32, given `other_values`."""
    arrays = [
        array for array in (*other_values, *(tensor for _, tensor in _iter_tensors(fn))) if hasattr(array, "dtype")
    ]
    is_supported = find_pyro_family(name) is not None or name in COMPONENTWISE_ATTRIBUTES
    return is_supported and all(isinstance(array, Tensor) and array.dtype is not torch.float32 for array in arrays)


def get_event_rank(name: str, argument: str) -> int:
    """Return the number of trailing event dimensions of `argument` in the distribution class `name`."""
    if argument in COVARIANCE_FORMS:
        return 2
    if name in COMPONENTWISE_ATTRIBUTES and argument in (COMPONENTWISE_ATTRIBUTES[name], "value"):
        return int((name, argument) != ("Categorical", "value"))
    if (family := find_pyro_family(name)) is None:
        return 0
    return {"value": family.rank, **{p.attribute: p.rank for p in family.parameters}}.get(argument, 0)


def require_formula(name: str) -> None:
    """Raise `UnliftableError` unless the distribution class `name` has a symbolic density."""
    if name not in (*COMPONENTWISE_ATTRIBUTES, "Unit") and find_pyro_family(name) is None:
        raise UnliftableError(f"there is no formula for the distribution {name}")


def unify_event_axes(name: str, tensors: Mapping[str, SymbolicTensor]) -> None:
    """Unify the event axes of a distribution's arguments and value, which must all have one size."""
    event_axes = [
        axis
        for key, operand in tensors.items()
        for axis in operand.axes[len(operand.axes) - get_event_rank(name, key) :]
        if axis
    ]
    for axis in event_axes[1:]:
        axis.unify_with(event_axes[0])
    if name == "Categorical":
        record_indexing(tensors["value"], tensors["probs"].axes[-1])


def build_density_factors(
    name: str, tensors: Mapping[str, SymbolicTensor], positions: Sequence[Term]
) -> list[DensityFactor]:
    """Return the factors of the density of distribution class `name` at the batch index `positions`."""
    if name == "Unit":
        return [DensityFactor(exp(tensors["log_factor"].get_entry(*positions)), S.One, "factor", ())]
    value = tensors["value"]
    if name == "Categorical":
        probs = tensors["probs"].get_entry(*positions, value.get_entry(*positions))
        return [DensityFactor(probs, value.get_entry(*positions), "categorical", (probs,))]
    if name in COMPONENTWISE_ATTRIBUTES:
        s = _get_event_range(value)
        return _build_componentwise_factors(
            name,
            value.get_entry(*positions, s.index - s.lo),
            tensors[COMPONENTWISE_ATTRIBUTES[name]].get_entry(*positions, s.index - s.lo),
            s,
        )
    if name == "MultivariateNormal" and (column_factor := _build_diagonal_normal(tensors, positions)):
        return [column_factor]
    family = find_pyro_family(name)
    assert family is not None, "`require_formula` rejects any other class"
    *attributes, subject = (_build_argument(name, key, operand, positions) for key, operand in tensors.items())
    parameters = tuple(term**p.attribute_power for term, p in zip(attributes, family.parameters, strict=True))
    return [DensityFactor(Density(family.name, subject, *parameters), subject, family.name, parameters)]


def _build_argument(name: str, key: str, operand: SymbolicTensor, positions: Sequence[Term]) -> Term:
    """Return the argument `key` at the batch index `positions`, as a scalar, vector or matrix term."""
    rank = get_event_rank(name, key)
    if rank == 2:
        form = COVARIANCE_FORMS.get(key, COVARIANCE_FORMS["covariance_matrix"])
        matrix = form.to_covariance(to_matrix_term(operand, positions))
        return matrix if get_shape(matrix) else matrix * Identity(_get_event_range(operand).hi)
    term = to_vector_term(operand, positions) if rank else operand.get_entry(*positions)
    return rewrite_inner_products(term) if key == "loc" else term


def _get_event_range(operand: SymbolicTensor) -> IndexRange:
    if operand.axes[-1] is None:
        raise UnliftableError("a vector argument has length 1; expected at least 2")
    return operand.axes[-1].build_range(operand.axes[-1].root.index_symbol)


def _build_componentwise_factors(name: str, x: Term, a: Term, categories: IndexRange) -> list[DensityFactor]:
    """Return the factors of a density whose value and parameter have the entries `x` and `a` at a category."""
    if name == "Dirichlet":
        return [DensityFactor(build_dirichlet_density(x, a, categories), x, "dirichlet", (a,))]
    if isinstance(x, Delta):  # a one-hot latent
        category = x.args[0] - x.args[1] + categories.index
        probability = substitute_symbols(a, {categories.index: category})
        return [DensityFactor(probability, category, "categorical", (probability,))]
    factors = [DensityFactor(a**x, x, "multinomial", (a,), (categories,))]
    if name == "Multinomial":
        coefficient = gamma(Sum(x, *categories) + 1) / Prod(gamma(x + 1), *categories)
        factors.append(DensityFactor(coefficient, S.One, "factor", ()))
    return factors


def _build_diagonal_normal(tensors: Mapping[str, SymbolicTensor], positions: Sequence[Term]) -> DensityFactor | None:
    """Return a multivariate normal as a product of univariate normals, or None if its matrix is not diagonal."""
    key = next(key for key in tensors if key in COVARIANCE_FORMS)
    columns, other = _get_event_range(tensors["value"]), make_index("_other")
    column = columns.index - columns.lo
    factors = Mul.make_args(tensors[key].get_entry(*positions, column, other))
    deltas = [f for f in factors if isinstance(f, Delta) and f.args[0] - f.args[1] in (column - other, other - column)]
    if not deltas:
        return None
    diagonal_entry = substitute_symbols(Mul(*(f for f in factors if f not in deltas)), {other: column})
    variance = diagonal_entry ** COVARIANCE_FORMS[key].variance_power
    x = tensors["value"].get_entry(*positions, column)
    mean = rewrite_inner_products(tensors["loc"].get_entry(*positions, column))
    return DensityFactor(Density("normal", x, mean, variance), x, "normal", (mean, variance), (columns,))
