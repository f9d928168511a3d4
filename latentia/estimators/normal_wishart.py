"""The normal-Wishart as scikit-learn and hmmlearn write it, and as the built-in programs do.

A diagonal or spherical precision is a gamma with the same mean: shape `dof`/2 and rate `scale`/2, each multiplied by
the number of columns that share the precision.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from latentia.errors import InputError
from latentia.estimators.base import MATRIX_TYPES
from latentia.inference.degeneracy import RELATIVE_RIDGE
from latentia.runtime.array_types import Array


def convert_precision_prior(dof: Any, scale: Any, covariance: str, dimension: int) -> dict[str, Array]:
    """The `prior` entries for `dof` and the scatter `scale`, which have an axis of states or none."""
    dof, scale = np.asarray(dof, float), np.asarray(scale, float)
    if covariance in MATRIX_TYPES:
        return {"df": dof, "scale": np.linalg.inv(scale)}
    factor = dimension / 2 if covariance == "spherical" else 1 / 2
    dof = np.broadcast_to(dof[:, None], scale.shape) if scale.ndim == 2 else dof
    return {"shape": factor * dof, "rate": factor * scale}


def convert_posterior(
    mean: Any, mean_count: Any, dof: Any, scale: Any, covariance: str, dimension: int
) -> dict[str, Array]:
    """The hyperparameters of q(means, precisions), for those arguments that are not None."""
    hyperparameters = {} if mean is None else {"means.loc": mean}
    if mean_count is not None:
        has_columns = covariance not in MATRIX_TYPES
        hyperparameters["means.count"] = np.outer(mean_count, np.ones(dimension)) if has_columns else mean_count
    if dof is not None and scale is not None:
        precision = convert_precision_prior(dof, scale, covariance, dimension)
        hyperparameters |= {f"precisions.{name.replace('shape', 'concentration')}": x for name, x in precision.items()}
    return hyperparameters


def get_mean_count(hyperparameters: Mapping[str, Array]) -> Array:
    """Return the K pseudo-counts of the means, averaged over columns, which differ if entries are missing."""
    count = hyperparameters["means.count"]
    return count.reshape(len(hyperparameters["means.loc"]), -1).mean(1)


def get_dof(hyperparameters: Mapping[str, Array], covariance: str) -> Any:
    """Return the K degrees of freedom, or a scalar for a tied covariance."""
    if covariance in MATRIX_TYPES:
        return hyperparameters["precisions.df"][()]
    shape = hyperparameters["precisions.concentration"]
    return 2 * shape.mean(1) if covariance == "diagonal" else 2 * shape / hyperparameters["means.loc"].shape[1]


class SampleCovariance(NamedTuple):
    value: Any
    ridge: float  # added to its variances: 0 unless it was singular


def estimate_covariance(rows: np.ndarray, covariance: str) -> SampleCovariance:
    """The sample covariance in the compact form of its type, regularised if it is singular."""
    rows = np.asarray(rows, float)
    if len(empty := np.flatnonzero(np.isnan(rows).all(0))):
        raise InputError(f"column {empty[0]} (from 0) has no values")
    if np.isinf(rows).any():
        raise InputError("X contains infinity")
    is_constant = np.nanmin(rows, 0) == np.nanmax(rows, 0)
    centred = np.where(is_constant, 0, np.nan_to_num(rows - np.nanmean(rows, 0)))
    centred /= np.sqrt(np.maximum(np.count_nonzero(~np.isnan(rows), axis=0) - 1, 1))
    variances = (centred**2).sum(0)
    matrix = centred.T @ centred if covariance in MATRIX_TYPES else None
    if matrix is not None and not is_constant.any():
        is_singular = np.linalg.eigvalsh(matrix / np.sqrt(np.outer(variances, variances))).min() < 1e-12
    else:
        is_singular = is_constant.all() if covariance == "spherical" else is_constant.any()
    ridge = RELATIVE_RIDGE * float(min(variances[~is_constant], default=1.0)) if is_singular else 0.0
    if matrix is not None:
        return SampleCovariance(matrix + ridge * np.eye(len(matrix)), ridge)
    return SampleCovariance((variances.mean() if covariance == "spherical" else variances) + ridge, ridge)
