"""Gaussian mixtures, with the arguments and attributes of `sklearn.mixture`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn import mixture
from sklearn.utils.validation import check_is_fitted

from latentia.compiler.driver import bind_model
from latentia.estimators import normal_wishart
from latentia.estimators.base import SUM_TOLERANCE, convert_total_tol, count_covariance_parameters, invert_covariances
from latentia.estimators.mixture_base import PARAMETER_NAMES, AbstractMixture
from latentia.fitting.prediction import Predictor
from latentia.fitting.result import Fit
from latentia.inference.convergence import MAX_ITER, TOL


class GaussianMixture(AbstractMixture):
    """A drop-in for `sklearn.mixture.GaussianMixture` that also takes sample weights and NaN.

    `tol` bounds the estimated remaining gain, not the last gain; `reg_covar` is 0 unless a fit needs one.

    >>> GaussianMixture(2, random_state=0).fit([[1.0], [2.0], [11.0], [12.0]]).covariances_.round(6).tolist()
    [[[0.25]], [[0.25]]]
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = TOL,
        reg_covar: float = 0.0,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        init_params: str | None = None,
        weights_init: Any = None,
        means_init: Any = None,
        precisions_init: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        accelerate: bool = True,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        rows = self._validate_fit(X)
        init = self._get_values() if self._is_resuming() else self._read_initial_values(rows.shape[1])
        result = self._run_starts(rows, init, weights=sample_weight, tol=self.tol)
        result = self._check_convergence(result, self.max_iter, self.tol)
        self.lower_bounds_, self.lower_bound_ = result.history[1:] / result.rows, result.history[-1] / result.rows
        return self._store_fit(result)

    def partial_fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """The first batch is fitted in full. Each later one makes one step of stepwise EM."""
        if not hasattr(self, "_last_fit"):
            return self.fit(X, sample_weight=sample_weight)
        result = self._run_partial_fit(self._get_values(), self._validate_rows(X), weights=sample_weight)
        self.lower_bounds_, self.lower_bound_ = result.history, result.history[-1]
        return self._store_fit(result)

    def bic(self, X: Any) -> float:
        scores = self.score_samples(X)
        return float(self._n_parameters() * np.log(len(scores)) - 2 * scores.sum())

    def aic(self, X: Any) -> float:
        return float(-2 * self.score_samples(X).sum() + 2 * self._n_parameters())

    def _n_parameters(self) -> int:
        """Count the free parameters. Model-selection code calls this by scikit-learn's name."""
        covariance_count = count_covariance_parameters(self.covariances_, self._get_covariance())
        return len(self.weights_) - 1 + np.size(self.means_) + covariance_count

    def _read_initial_values(self, dimension: int) -> dict[str, Any]:
        weights, means, precisions = self.weights_init, self.means_init, self.precisions_init
        if weights is not None and abs(np.sum(weights) - 1) < SUM_TOLERANCE:
            weights = np.divide(weights, np.sum(weights), dtype=float)
        initial = {"weights_init": weights, "means_init": means, "precisions_init": precisions}
        validate_with_sklearn(mixture.GaussianMixture, self, dimension, initial)
        covariances = None if precisions is None else invert_covariances(precisions, self._get_covariance())
        values = zip(PARAMETER_NAMES, (weights, means, covariances), strict=True)
        return {name: value for name, value in values if value is not None}

    def _store_fit(self, result: Fit) -> Self:
        self._store_diagnostics(result)
        self.weights_, self.means_, self.covariances_ = (result.params[name] for name in PARAMETER_NAMES)
        return self


class BayesianGaussianMixture(AbstractMixture):
    """A drop-in for `sklearn.mixture.BayesianGaussianMixture` that also takes NaN.

    `lower_bound_` is the whole evidence lower bound, constants included, so it compares across priors and sizes.
    """

    def __init__(
        self,
        *,
        n_components: int = 1,
        covariance_type: str = "full",
        tol: float = TOL,
        reg_covar: float = 0.0,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        init_params: str | None = None,
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: Any = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: Any = None,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        accelerate: bool = True,
    ) -> None:
        self._store_arguments(locals())

    def fit(self, X: Any, y: None = None) -> Self:
        rows = self._validate_fit(X)
        sample_covariance, ridge = normal_wishart.estimate_covariance(rows, self._get_covariance())
        prior, tol = self._resolve_prior(rows, sample_covariance), convert_total_tol(self.tol, len(rows))
        init = dict(self._last_fit.hyperparameters) if self._is_resuming() else {}
        # Along a constant direction the posterior precision grows with a component's size, which rewards merging.
        result = self._run_starts(
            rows, init, method="vb", tol=tol, ridge=self.reg_covar or ridge, kwargs={"prior": prior}
        )
        self._store_diagnostics(self._check_convergence(result, self.max_iter, tol))

        covariance, posterior = self._get_covariance(), result.hyperparameters
        self._prior, self.lower_bounds_, self.lower_bound_ = prior, result.history[1:], result.history[-1]
        self.means_, self.precisions_ = posterior["means.loc"], result.params["precisions"]
        self.mean_precision_ = normal_wishart.get_mean_count(posterior)
        self.degrees_of_freedom_ = normal_wishart.get_dof(posterior, covariance)
        if (sticks := result.params.get("sticks")) is None:
            self.weight_concentration_: Any = posterior["weights.concentration"]
            self.weights_ = result.params["weights"]
        else:
            self.weight_concentration_ = posterior["sticks.concentration1"], posterior["sticks.concentration0"]
            weights = sticks * np.cumulative_prod(1 - sticks[:-1], include_initial=True)
            self.weights_ = weights / weights.sum()
        return self

    def _resolve_prior(self, rows: np.ndarray, sample_covariance: Any) -> dict[str, Any]:
        """Set the `*_prior_` attributes, and return the built-in program's `prior`."""
        covariance, dimension = self._get_covariance(), rows.shape[1]
        defaults = {
            "covariance_prior": sample_covariance,
            "weight_concentration_prior": 1 / self.n_components,
            "mean_precision_prior": 1.0,
            "mean_prior": np.nanmean(rows, 0, dtype=float),
            "degrees_of_freedom_prior": dimension,
        }
        arguments = {name: getattr(self, name) for name in (*defaults, "weight_concentration_prior_type")}
        validate_with_sklearn(mixture.BayesianGaussianMixture, self, dimension, arguments)
        for name, default in defaults.items():
            setattr(self, f"{name}_", default if arguments[name] is None else np.array(arguments[name], float)[()])
        is_process = self.weight_concentration_prior_type == "dirichlet_process"
        precision = self.degrees_of_freedom_prior_, self.covariance_prior_
        return {
            "stick_concentration" if is_process else "concentration": self.weight_concentration_prior_,
            "centre": self.mean_prior_,
            "count": self.mean_precision_prior_,
            **normal_wishart.convert_precision_prior(*precision, covariance, dimension),
        }

    def _bind_rows(self, X: Any) -> Predictor:
        """As in scikit-learn, scores and responsibilities come from the expected log-densities under the posterior."""
        check_is_fitted(self, "means_")
        arguments = self._validate_rows(X), len(self.means_), self._get_covariance(), self._prior
        return Predictor(
            model="gmm", params=self._last_fit.hyperparameters, bound=bind_model("gmm", arguments, {}, "vb")
        )


def validate_with_sklearn(
    sklearn_class: type, estimator: AbstractMixture, dimension: int, arguments: dict[str, Any]
) -> None:
    """Raise scikit-learn's own error for invalid `arguments`, by running one iteration on placeholder rows."""
    if any(value is not None for value in arguments.values()):
        covariance_type, K = estimator._get_covariance().replace("diagonal", "diag"), estimator.n_components
        options = {"max_iter": 1, "reg_covar": 1.0, "init_params": "random", "random_state": 0}
        with warnings.catch_warnings(action="ignore"):
            reference = sklearn_class(n_components=K, covariance_type=covariance_type, **options, **arguments)
            reference.fit(np.eye(K + 1, dimension))
