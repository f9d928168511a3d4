"""Fitting, prediction and sampling, for either Gaussian mixture."""

from typing import Any, Self

import numpy as np
from sklearn.base import DensityMixin
from sklearn.cluster import KMeans, kmeans_plusplus
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from latentia.errors import InputError
from latentia.estimators.base import MATRIX_TYPES, Estimator, check_choice, check_count, invert_covariances
from latentia.fitting.inputs import check_weights
from latentia.fitting.prediction import Predictor
from latentia.fitting.result import Fit

INIT_METHODS = "kmeans", "k-means++", "random", "random_from_data"
PARAMETER_NAMES = "weights", "means", "covariances"


class AbstractMixture(DensityMixin, Estimator):
    def fit(self, X: Any, y: None = None) -> Self:
        raise NotImplementedError

    def fit_predict(self, X: Any, y: None = None, **options: Any) -> np.ndarray:
        return self.fit(X, **options).predict(X)

    def predict(self, X: Any) -> np.ndarray:
        return self._bind_rows(X).decode()["z"]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._bind_rows(X).posterior()["z"]

    def score_samples(self, X: Any) -> np.ndarray:
        return self._bind_rows(X).scores()

    def score(self, X: Any, y: None = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return `n_samples` × D rows in random order, and the component of each."""
        predictor = self._build_predictor()
        check_count("n_samples", n_samples, 1)
        sites = predictor.sample(np.zeros((n_samples, np.shape(self.means_)[1])), seed=self._draw_seed())
        return sites["x"], sites["z"]

    @property
    def precisions_(self) -> np.ndarray:
        return invert_covariances(self.covariances_, self._get_covariance())

    @precisions_.setter
    def precisions_(self, precisions: Any) -> None:
        self.covariances_ = invert_covariances(precisions, self._get_covariance())

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        if self._get_covariance() in MATRIX_TYPES:
            return np.triu(np.linalg.inv(np.linalg.cholesky(self.covariances_)).mT)
        return np.asarray(self.covariances_, float) ** -0.5

    @precisions_cholesky_.setter
    def precisions_cholesky_(self, value: Any) -> None:
        factor = np.asarray(value, float)
        self.precisions_ = factor @ factor.mT if self._get_covariance() in MATRIX_TYPES else factor**2

    def _is_resuming(self) -> bool:
        return bool(self.warm_start) and hasattr(self, "means_")

    def _validate_fit(self, X: Any) -> np.ndarray:
        """Check the arguments that both mixtures have, and return the rows."""
        rows = self._validate_rows(X, reset=not self._is_resuming())
        for name, minimum in ("n_components", 1), ("max_iter", 0), ("verbose_interval", 1):
            check_count(name, getattr(self, name), minimum)
        if self.init_params is not None:
            check_choice("init_params", self.init_params, INIT_METHODS)
        if len(rows) < self.n_components and not self._is_resuming():
            raise InputError(f"Expected n_samples >= n_components, but {len(rows)} < {self.n_components}")
        return rows

    def _run_starts(self, rows: np.ndarray, init: dict[str, Any], **options: Any) -> Fit:
        """The best fit from `n_init` starts: those of `init_params`, or by default those of `latentia.fit`."""
        arguments = "gmm", rows, self.n_components, self._get_covariance()
        options = {"max_iter": self.max_iter, "ridge": self.reg_covar, **options}
        if self._is_resuming():
            return self._run_fit(*arguments, init=init, n_init=1, **options)
        if self.init_params is None or "means" in init:
            return self._run_fit(*arguments, init=init, **options)
        check_count("n_init", start_count := 1 if self.n_init is None else self.n_init, 1)
        random_state = check_random_state(self.random_state)
        starts = (self._draw_means(rows, options.get("weights"), random_state) for _ in range(start_count))
        fits = (self._run_fit(*arguments, init={**init, "means": means}, n_init=1, **options) for means in starts)
        return max(fits, key=lambda result: (-result.collapsed, result.history[-1]))

    def _draw_means(self, rows: np.ndarray, weights: Any, random_state: np.random.RandomState) -> np.ndarray:
        """Return K × D initial means, drawn by the method that `init_params` names."""
        points, K = np.where(np.isnan(rows), np.nanmean(rows, 0), rows).astype(float), self.n_components
        weights = np.ones(len(rows)) if weights is None else check_weights(weights, len(rows), "row")
        match self.init_params:
            case "kmeans":
                return (
                    KMeans(K, n_init=1, random_state=random_state).fit(points, sample_weight=weights).cluster_centers_
                )
            case "k-means++":
                return kmeans_plusplus(points, K, sample_weight=weights, random_state=random_state)[0]
            case "random_from_data":
                return points[random_state.choice(len(points), K, replace=False, p=weights / weights.sum())]
        responsibilities = random_state.dirichlet(np.ones(K), len(points)).T * weights
        return responsibilities @ points / responsibilities.sum(1, keepdims=True)

    def _get_values(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, f"{name}_") for name in PARAMETER_NAMES}

    def _build_predictor(self) -> Predictor:
        check_is_fitted(self, "means_")
        settings = {"K": len(self.weights_), "covariance": self._get_covariance()}
        return Predictor(model="gmm", params=self._get_values(), settings=settings)

    def _bind_rows(self, X: Any) -> Predictor:
        return self._build_predictor().bind_data(self._validate_rows(X))
