"""The base class of the estimators, and their argument checks."""

import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn import exceptions
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from latentia.api.fitting import fit, partial_fit
from latentia.compiler.arrays import drop_datetime_columns, fill_masked
from latentia.errors import InputError
from latentia.fitting.result import Fit
from latentia.fitting.warnings import ConvergenceWarning
from latentia.inference.convergence import TOL, WINDOW, estimate_remaining_gain

MATRIX_TYPES = "full", "tied"  # the covariance types whose parameter is a matrix
SUM_TOLERANCE = 1e-4  # of probabilities that were rounded or held in float32
SHORT_RUN = 2 * WINDOW  # runs of at most this many iterations use plain EM, so that they can be chained


class Estimator(BaseEstimator):
    n_components: int
    covariance_type: str
    tol: float

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _store_arguments(self, arguments: Mapping[str, Any]) -> None:
        """Store a constructor's arguments unchanged, as scikit-learn requires."""
        for name in self._get_param_names():
            setattr(self, name, arguments[name])

    def _validate_rows(self, X: Any, reset: bool = False) -> np.ndarray:
        """Return `X` as an N × D array, with NaN for masked entries. `latentia.fit` rejects infinities."""
        X = fill_masked(drop_datetime_columns(X, "X"))
        return validate_data(self, X, reset=reset, dtype="numeric", ensure_all_finite=False)

    def _get_covariance(self) -> str:
        """Return `covariance_type` as the built-in programs name it."""
        check_choice("covariance_type", self.covariance_type, ("full", "tied", "diag", "diagonal", "spherical"))
        return "diagonal" if self.covariance_type == "diag" else self.covariance_type

    def _draw_seed(self, random_state: Any = None) -> int:
        state = self.random_state if random_state is None else random_state
        return int(check_random_state(state).randint(2**31 - 1))

    def _run_fit(self, model: str, *args: Any, **options: Any) -> Fit:
        """Call `latentia.fit` without its convergence warning, since `_check_convergence` issues scikit-learn's."""
        check_count("n_components", self.n_components, 1)
        accelerate = self.accelerate and options["max_iter"] > SHORT_RUN
        defaults = {"n_init": self.n_init, "accelerate": accelerate, "progress": bool(self.verbose)}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return fit(model, *args, **{**defaults, "seed": self._draw_seed(), **options})

    def _check_convergence(self, result: Fit, max_iter: int, tol: float) -> Fit:
        """Warn if `result` has not converged, and return it with `converged` updated.

        A run of a few steps is too short to test, so its history extends that of the run which it continues.
        """
        objectives, previous = result.history.tolist(), getattr(self, "_recent_objectives", [np.nan])
        if 0 < max_iter <= SHORT_RUN and np.isclose(previous[-1], objectives[0], rtol=1e-13, atol=0):
            objectives = previous[:-1] + objectives
            result = replace(
                result, converged=result.converged or estimate_remaining_gain(objectives, 1) < tol * result.rows
            )
        self._recent_objectives = objectives[-2:]
        if not result.converged and max_iter and tol:
            message = f"the fit did not converge in {max_iter} iterations. Raise the iteration limit or tol."
            warnings.warn(message, exceptions.ConvergenceWarning, stacklevel=3)
        return result

    def _run_partial_fit(self, params: Mapping[str, Any], *args: Any, **options: Any) -> Fit:
        return partial_fit(replace(self._last_fit, params=params), *args, **options)

    def _store_diagnostics(self, result: Fit) -> None:
        self.converged_, self.n_iter_, self.n_parameters_ = bool(result.converged), result.n_iter, result.n_parameters
        self.history_, self._last_fit = result.history, result.drop_data()


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def check_count(name: str, value: Any, minimum: int) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"Invalid value for {name!r}: expected an integer of at least {minimum}, got {value!r}")


def convert_total_tol(tol: Any, row_count: int) -> float:
    """Convert `tol` on the total objective to a tolerance per row, which is never looser than `tol` itself.

    The division stops at the default tolerance, below which the gain is rounding error.
    """
    if not isinstance(tol, Real):
        raise InputError(f"tol must be a number, not {tol!r}")
    return min(float(tol), max(float(tol) / row_count, TOL))


def count_covariance_parameters(covariances: Any, covariance: str) -> int:
    """Count the free entries of `covariances`, which are in the compact form of the type `covariance`."""
    size, dimension = np.size(covariances), np.shape(covariances)[-1]
    return size if covariance in ("diagonal", "spherical") else size // dimension * (dimension + 1) // 2


def invert_covariances(values: Any, covariance: str) -> np.ndarray:
    """Convert covariances to precisions, or the reverse."""
    return np.linalg.inv(values) if covariance in MATRIX_TYPES else 1 / np.asarray(values, float)
