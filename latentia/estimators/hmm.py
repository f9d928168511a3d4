"""Hidden Markov models fitted by EM, with the arguments and attributes of `hmmlearn.hmm`."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np

from latentia.compiler.arrays import fill_masked, to_wide_array
from latentia.compiler.driver import bind_model
from latentia.errors import InputError
from latentia.estimators import hmm_priors
from latentia.estimators.base import MATRIX_TYPES, count_covariance_parameters
from latentia.estimators.hmm_base import CHAIN_FIELDS, AbstractHMM, Field
from latentia.fitting.inputs import validate_params
from latentia.fitting.prediction import Predictor
from latentia.fitting.result import Fit
from latentia.inference.constraints import DOMAINS
from latentia.inference.convergence import MAX_ITER, TOL
from latentia.inference.engines.fast.viterbi import run_viterbi
from latentia.inference.problem import Problem
from latentia.inference.pseudo_statistics import Prior

_TABLE_FIELDS = {**CHAIN_FIELDS, "probs": Field("e", "emissionprob_", True)}
_GAUSSIAN_FIELDS = {**CHAIN_FIELDS, "means": Field("m", "means_"), "covariances": Field("c", "_covars_")}


class CategoricalHMM(AbstractHMM):
    """Emits symbols numbered from 0: X is a column of them. `n_features` is the number of symbols."""

    _fields: ClassVar = _TABLE_FIELDS
    _emission = "probs"

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        *,
        emissionprob_prior: Any = 1.0,
        n_features: int | None = None,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int | None = None,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        accelerate: bool = True,
    ) -> None:
        self._store_arguments(locals())

    def _validate_rows(self, X: Any, reset: bool = False) -> np.ndarray:
        X = fill_masked(X)
        rows = super()._validate_rows(np.reshape(X, (-1, 1)) if np.ndim(X) == 1 else X, reset)
        return rows[:, 0] if rows.shape[1] == 1 else rows

    def _get_settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        symbol_count = self._n_features or (np.shape(params["probs"])[-1] if "probs" in params else None)
        return {"K": self.n_components, "family": "categorical", "V": symbol_count}

    def _build_emission_priors(self, problem: Problem) -> dict[str, Prior | None]:
        return {"x": hmm_priors.build_count_prior(self, "emissionprob_prior", problem.parameters["probs"].shape)}

    def _build_template(self, row_count: int) -> np.ndarray:
        return np.zeros((row_count, *np.shape(self.emissionprob_)[1:-1]), int)


class MultinomialHMM(AbstractHMM):
    """Emits a count for each of `n_features` outcomes. Without `n_trials`, the rows' totals may differ."""

    _fields: ClassVar = _TABLE_FIELDS
    _emission = "probs"
    _missing_value = 0  # a row of no trials has probability 1 in every state
    _row_totals: np.ndarray | None

    def __init__(
        self,
        n_components: int = 1,
        n_trials: Any = None,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int | None = None,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "ste",
        init_params: str = "ste",
        implementation: str = "log",
        *,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        accelerate: bool = True,
    ) -> None:
        self._store_arguments(locals())

    @property
    def n_trials(self) -> Any:
        """The value that was set, or else the totals of the fitted rows."""
        return self._row_totals if self._n_trials is None else self._n_trials

    @n_trials.setter
    def n_trials(self, count: Any) -> None:
        self._n_trials, self._row_totals = count, None

    def _validate_rows(self, X: Any, reset: bool = False) -> np.ndarray:
        rows = super()._validate_rows(X, reset)
        is_missing = np.isnan(rows)
        if len(incomplete := np.flatnonzero(is_missing.any(1) & ~is_missing.all(1))):
            raise InputError(f"row {incomplete[0]} has both counts and missing values: only a whole row may be missing")
        return np.where(is_missing, 0, rows)

    def _prepare_fit(self, rows: np.ndarray, *args: Any, **options: Any) -> Callable[..., Fit]:
        totals = rows.sum(1)
        if self._n_trials is not None:
            expected = hmm_priors.read_argument(self, "n_trials", totals.shape)
            for row in np.flatnonzero((totals != expected) & (totals > 0)):
                raise InputError(f"row {row} sums to {totals[row]:g}, but n_trials is {expected[row]:g}")
        self._row_totals = totals.astype(int)
        return super()._prepare_fit(rows, *args, **options)

    def _get_settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {"K": self.n_components, "family": "multinomial"}

    def _build_template(self, row_count: int) -> np.ndarray:
        if self.n_trials is None or len(totals := np.unique(self.n_trials)) != 1:
            raise InputError(f"sampling needs n_trials to be a single integer, not {self.n_trials!r}")
        return np.eye(1, self.n_features or 0, dtype=int).repeat(row_count, 0) * int(totals[0])


class PoissonHMM(AbstractHMM):
    """Emits independent counts, with rates `lambdas_`."""

    _fields: ClassVar = {**CHAIN_FIELDS, "rates": Field("l", "lambdas_")}
    _emission = "rates"

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        lambdas_prior: Any = 0.0,
        lambdas_weight: Any = 0.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int | None = None,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "stl",
        init_params: str = "stl",
        implementation: str = "log",
        *,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        accelerate: bool = True,
    ) -> None:
        self._store_arguments(locals())

    def _get_settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {"K": self.n_components, "family": "poisson"}

    def _build_emission_priors(self, problem: Problem) -> dict[str, Prior | None]:
        return {"x": hmm_priors.build_rate_prior(self, problem)}

    def _build_template(self, row_count: int) -> np.ndarray:
        return super()._build_template(row_count).astype(int)


class AbstractGaussianHMM(AbstractHMM):
    _emission = "means"

    def _get_settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {"K": self.n_components, "family": "gaussian", "covariance": self._get_covariance()}

    def _count_parameters(self) -> int:
        covariances = self._get_values()["covariances"]
        free_count = count_covariance_parameters(covariances, self._get_covariance())
        return super()._count_parameters() - np.size(covariances) + free_count


class GaussianHMM(AbstractGaussianHMM):
    """Emits Gaussian vectors. `covars_` reads as full matrices, and may be set in that form or the compact one."""

    _fields: ClassVar = _GAUSSIAN_FIELDS

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float = 0.0,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        means_prior: Any = 0.0,
        means_weight: Any = 0.0,
        covars_prior: Any = 0.0,
        covars_weight: Any = 1.0,
        algorithm: str = "viterbi",
        random_state: Any = None,
        n_iter: int | None = None,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        accelerate: bool = True,
    ) -> None:
        self._store_arguments(locals())

    @property
    def covars_(self) -> np.ndarray:
        covariances, dimension = self._covars_, self.n_features or self._covars_.shape[-1]
        if self._get_covariance() in MATRIX_TYPES:
            return np.broadcast_to(covariances, (self.n_components, dimension, dimension)).copy()
        return covariances.reshape(self.n_components, -1, 1) * np.eye(dimension)

    @covars_.setter
    def covars_(self, value: Any) -> None:
        self._covars_ = pack_covariances(to_wide_array(value, "covars_").astype(float), self._get_covariance())

    def _build_emission_priors(self, problem: Problem) -> dict[str, Prior | None]:
        return {"x": hmm_priors.build_gaussian_prior(self, problem)}


class GMMHMM(AbstractGaussianHMM):
    """Each state emits from a mixture of `n_mix` Gaussians. With "tied", a state's components share one matrix."""

    _fields: ClassVar = {
        **_GAUSSIAN_FIELDS,
        "covariances": Field("c", "covars_"),
        "weights": Field("w", "weights_", True),
    }

    def __init__(
        self,
        n_components: int = 1,
        n_mix: int = 1,
        min_covar: float = 0.0,
        startprob_prior: Any = 1.0,
        transmat_prior: Any = 1.0,
        weights_prior: Any = 1.0,
        means_prior: Any = 0.0,
        means_weight: Any = 0.0,
        covars_prior: Any = None,
        covars_weight: Any = None,
        algorithm: str = "viterbi",
        covariance_type: str = "diag",
        random_state: Any = None,
        n_iter: int | None = None,
        tol: float = TOL,
        verbose: bool = False,
        params: str = "stmcw",
        init_params: str = "stmcw",
        implementation: str = "log",
        *,
        max_iter: int = MAX_ITER,
        n_init: int | None = None,
        accelerate: bool = True,
    ) -> None:
        self._store_arguments(locals())

    def _get_covariance(self) -> str:
        return "state_tied" if self.covariance_type == "tied" else super()._get_covariance()

    def _get_settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return {**super()._get_settings(params), "M": self.n_mix}

    def _build_emission_priors(self, problem: Problem) -> dict[str, Prior | None]:
        weights = hmm_priors.build_count_prior(self, "weights_prior", problem.parameters["weights"].shape)
        return {"x": hmm_priors.build_component_prior(self, problem), "c": weights}

    def _decode_viterbi(self, predictor: Predictor, rows: np.ndarray, lengths: Any) -> tuple[float, np.ndarray]:
        """Return the most probable state path and its log-probability, with the mixture components summed out."""
        problem = bind_model("hmm", (rows, lengths), predictor.settings).problem
        params, chain = validate_params(problem, predictor.params), problem.chain
        assert chain is not None

        def score_state(state: int) -> np.ndarray:
            mixture = {name: params[name][state] for name in ("weights", "means", "covariances")}
            return Predictor(model="gmm", params=mixture).scores(rows, self.n_mix, self.covariance_type)

        emissions = np.stack([score_state(state) for state in range(self.n_components)], 1)
        path, scores = run_viterbi(chain.log_start(params), chain.log_transition(params), emissions, chain.lengths)
        return float(scores.sum()), path


def pack_covariances(values: np.ndarray, covariance: str) -> np.ndarray:
    """Convert `values` to the compact form of the type `covariance`. Raise if that form cannot represent them."""
    compact = expanded = values
    if covariance == "tied" and values.ndim == 3:
        compact = expanded = values[0]
    elif covariance not in MATRIX_TYPES and values.ndim > 1:
        is_matrix = values.ndim > 2 and values.shape[-1] == values.shape[-2]
        compact = np.diagonal(values, axis1=-2, axis2=-1) if is_matrix else values
        if covariance == "spherical":
            compact = compact[..., :1]
        expanded = compact[..., None] * np.eye(values.shape[-1]) if is_matrix else compact
        compact = compact.ravel() if covariance == "spherical" else compact
    if not np.allclose(values, expanded, rtol=1e-9, atol=0):
        raise InputError(f"covars_ of shape {values.shape} has entries that a {covariance} covariance cannot represent")
    if covariance in MATRIX_TYPES and compact.ndim > 1 and compact.shape[-1] == compact.shape[-2]:
        if violation_message := DOMAINS["definite"].find_violation(compact):
            raise InputError(f"covars_ {violation_message}")
    elif not (compact.size and (compact > 0).all()):
        raise InputError(f"covars_ must be positive, but is {compact}")
    return compact.copy()
