"""Fitting, decoding and sampling, for an HMM with any emission family.

As in hmmlearn, `init_params` has a letter for each parameter that `fit` initialises: leave a letter out and set the
attribute to start from your own value. `params` has a letter for each parameter that `fit` updates.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from latentia.compiler.arrays import to_wide_array
from latentia.errors import InputError
from latentia.estimators.base import SUM_TOLERANCE, Estimator, check_choice, check_count, convert_total_tol
from latentia.estimators.hmm_priors import build_count_prior
from latentia.estimators.monitor import FitMonitor
from latentia.fitting.inputs import check_weights
from latentia.fitting.prediction import Predictor
from latentia.fitting.result import Fit
from latentia.inference.convergence import MAX_ITER
from latentia.inference.problem import Problem
from latentia.inference.pseudo_statistics import Prior, add_priors

_logger = logging.getLogger(__name__)


class Field(NamedTuple):
    """A parameter of the built-in program "hmm", as an estimator exposes it."""

    letter: str  # in `params` and `init_params`
    attribute: str
    is_simplex: bool = False


CHAIN_FIELDS = {"start": Field("s", "startprob_", True), "transition": Field("t", "transmat_", True)}


class AbstractHMM(Estimator):
    _fields: ClassVar[Mapping[str, Field]]  # by parameter name
    _emission: ClassVar[str]  # the parameter whose last axis has length `n_features`
    _missing_value: ClassVar[float] = np.nan
    params: str
    init_params: str

    def fit(self, X: Any, lengths: Any = None, *, sample_weight: Any = None, labels: Any = None) -> Self:
        """Fit to `X` (N × D), the concatenation of sequences with these `lengths`.

        `sample_weight` has one entry for each sequence, or one for each row. `labels` has each row's state, or −1.
        """
        self._check_options()
        rows, options = self._apply_weights(self._validate_rows(X, reset=True), lengths, sample_weight)
        run = self._prepare_fit(rows, lengths, labels=labels, **options)
        max_iter = self._get_iteration_limit()
        if isinstance(self.monitor_, FitMonitor):
            tol = max(convert_total_tol(self.tol, len(rows)), 0.0)  # hmmlearn's users pass −∞ to run every iteration
            result = self._check_convergence(run(max_iter=max_iter, tol=tol), max_iter, tol)
        else:
            result = self._run_with_monitor(run, max_iter)
        return self._store_fit(result)

    def partial_fit(self, X: Any, lengths: Any = None, *, sample_weight: Any = None, labels: Any = None) -> Self:
        """The first batch of sequences is fitted in full. Each later one makes one step of stepwise EM."""
        if not hasattr(self, "_last_fit"):
            return self.fit(X, lengths, sample_weight=sample_weight, labels=labels)
        rows, options = self._apply_weights(self._validate_rows(X), lengths, sample_weight)
        params = self._get_values()
        transform = partial(self._transform_problem, params, options.pop("step_weights", None))
        result = self._run_partial_fit(params, rows, lengths, labels=labels, transform=transform, **options)
        return self._store_fit(result)

    def score(self, X: Any, lengths: Any = None) -> float:
        """Return the total log-likelihood of the sequences."""
        return self._build_predictor().score(self._validate_rows(X), lengths)

    def score_sequences(self, X: Any, lengths: Any = None) -> np.ndarray:
        return self._build_predictor().scores(self._validate_rows(X), lengths)

    def score_samples(self, X: Any, lengths: Any = None) -> tuple[float, np.ndarray]:
        return self.score(X, lengths), self.predict_proba(X, lengths)

    def predict(self, X: Any, lengths: Any = None) -> np.ndarray:
        return self.decode(X, lengths)[1]

    def decode(self, X: Any, lengths: Any = None, algorithm: str | None = None) -> tuple[float, np.ndarray]:
        """Return a score and the N decoded states.

        For "viterbi" the score is the log-probability of the path with the data. For "map" it is, as in hmmlearn,
        the sum of the chosen states' posterior probabilities.
        """
        check_choice("algorithm", algorithm := algorithm or self.algorithm, ("viterbi", "map"))
        if algorithm == "viterbi":
            return self._decode_viterbi(self._build_predictor(), self._validate_rows(X), lengths)
        posterior = self.predict_proba(X, lengths)
        return float(posterior.max(1).sum()), posterior.argmax(1)

    def predict_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        return self._build_predictor().posterior(self._validate_rows(X), lengths)["z"]

    def filter_proba(self, X: Any, lengths: Any = None) -> np.ndarray:
        return self._build_predictor().filter(self._validate_rows(X), lengths)["z"]

    def sample(
        self, n_samples: int = 1, random_state: Any = None, currstate: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one sequence (`n_samples` × D) and its states. `currstate`, if given, is the first state."""
        predictor = self._build_predictor()
        check_count("n_samples", n_samples, 1)
        if currstate is not None:
            if not (start := np.arange(self.n_components) == currstate).any():
                raise InputError(f"currstate must be a state from 0 to {self.n_components - 1}, not {currstate!r}")
            predictor = replace(predictor, params={**predictor.params, "start": start.astype(float)})
        template = self._build_template(n_samples)
        sites = predictor.sample(template, None, seed=self._draw_seed(random_state))
        return sites["x"].reshape(n_samples, -1).astype(template.dtype), sites["z"]

    def bic(self, X: Any, lengths: Any = None) -> float:
        return float(-2 * self.score(X, lengths) + self._count_parameters() * np.log(len(X)))

    def aic(self, X: Any, lengths: Any = None) -> float:
        return -2 * self.score(X, lengths) + 2 * self._count_parameters()

    def get_stationary_distribution(self) -> np.ndarray:
        """π with π `transmat_` = π. If the chain is reducible, a mixture of all its closed classes' distributions."""
        transition = np.asarray(self._require_values("transition")["transition"], float)
        size = len(transition)
        equations = np.vstack([transition.T - np.eye(size), np.ones(size)])
        solution = np.maximum(np.linalg.lstsq(equations, np.eye(size + 1)[-1])[0], 0)
        return solution / solution.sum()

    @property
    def monitor_(self) -> Any:
        return vars(self).get("_monitor") or FitMonitor(self)

    @monitor_.setter
    def monitor_(self, monitor: Any) -> None:
        self._monitor = None if isinstance(monitor, FitMonitor) else monitor

    @property
    def n_features(self) -> int | None:
        """The number of columns, or of symbols: that of the emission parameters once they are set."""
        values = self._get_values().get(self._emission)
        return vars(self).get("_n_features") if values is None else np.shape(values)[-1]

    @n_features.setter
    def n_features(self, count: int | None) -> None:
        self._n_features = count

    def _get_settings(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The keyword arguments of the built-in program."""
        raise NotImplementedError

    def _build_emission_priors(self, problem: Problem) -> dict[str, Prior | None]:
        return {}

    def _build_template(self, row_count: int) -> np.ndarray:
        """Return placeholder data with the shape and dtype of a sample of `row_count` rows."""
        return np.zeros((row_count, self.n_features or 0))

    def _decode_viterbi(self, predictor: Predictor, rows: np.ndarray, lengths: Any) -> tuple[float, np.ndarray]:
        states, scores = predictor.best(rows, lengths)
        return float(scores.sum()), states["z"]

    def _count_parameters(self) -> int:
        """Count every entry, fixed or not, minus one for each simplex constraint."""
        shapes = {name: np.shape(value) for name, value in self._get_values().items()}
        return sum(
            int(np.prod(shape[:-1])) * (shape[-1] - self._fields[name].is_simplex) for name, shape in shapes.items()
        )

    def _get_iteration_limit(self) -> int:
        if self.n_iter is not None and self.max_iter not in (MAX_ITER, self.n_iter):
            raise InputError(f"n_iter={self.n_iter} and max_iter={self.max_iter} set the same limit: pass only one")
        name = "max_iter" if self.n_iter is None else "n_iter"
        check_count(name, getattr(self, name), 0)
        return getattr(self, name)

    def _check_options(self) -> None:
        check_count("n_components", self.n_components, 1)
        check_choice("algorithm", self.algorithm, ("viterbi", "map"))
        check_choice("implementation", self.implementation, ("log", "scaling"))  # one recursion gives both results

    def _init(self, X: Any, lengths: Any = None) -> None:
        """Initialise the parameters that `init_params` names. hmmlearn documents the method by this name."""
        self._store_fit(self._prepare_fit(self._validate_rows(X, reset=True), lengths)(max_iter=0))

    def _check(self) -> None:
        """Raise ValueError unless the attributes make a valid model. hmmlearn documents the method by this name."""
        self._build_predictor().score(self._build_template(1), None)

    def _apply_weights(self, rows: np.ndarray, lengths: Any, weights: Any) -> tuple[np.ndarray, dict[str, Any]]:
        """Return `rows`, missing where their weight is 0, and the `weights` or `step_weights` option of the fit."""
        sequence_count = 1 if lengths is None else np.size(lengths)
        if weights is None or np.shape(weights) != (len(rows),) or sequence_count == len(rows):
            return rows, {"weights": weights}
        weights = check_weights(weights, len(rows), "row")
        rows = np.where((weights > 0).reshape(-1, *[1] * (rows.ndim - 1)), rows, self._missing_value)
        return rows, {} if np.isin(weights, (0, 1)).all() else {"step_weights": weights}

    def _prepare_fit(
        self, rows: np.ndarray, lengths: Any, step_weights: np.ndarray | None = None, **options: Any
    ) -> Callable[..., Fit]:
        """Return a function that runs `latentia.fit` on `rows`, given `max_iter` and `tol`."""
        init = self._select_initial_values()
        transform = partial(self._transform_problem, init, step_weights)
        options |= {"ridge": getattr(self, "min_covar", 0.0), "kwargs": self._get_settings(init)}
        run = partial(self._run_fit, "hmm", rows, lengths, transform=transform, **options)
        fixed = {name for name, field in self._fields.items() if field.letter not in self.params}
        uniform = np.full(self.n_components, 1 / self.n_components)
        init = dict.fromkeys(fixed & CHAIN_FIELDS.keys(), uniform) | init
        if unset := fixed - init.keys():  # these are fixed at their initial values
            start = run(init=init, max_iter=0).params
            init |= {name: start[name] for name in unset}
        return partial(run, init=init, fixed=fixed)

    def _select_initial_values(self) -> dict[str, Any]:
        """The attributes that are set and whose letters are not in `init_params`."""
        init, fitted = {}, self._last_fit.params if hasattr(self, "_last_fit") else {}
        for name, value in self._get_values().items():
            letter, attribute, _ = self._fields[name]
            if letter not in self.init_params:
                init[name] = value
            elif not np.array_equal(value, fitted.get(name, ())):
                _logger.warning(
                    "%s will be overwritten, because init_params contains %r", attribute.lstrip("_"), letter
                )
        self._check_sums(init)
        return init

    def _transform_problem(self, init: Mapping[str, Any], step_weights: np.ndarray | None, problem: Problem) -> Problem:
        """Add the priors and the rows' weights. A zero in the initial start or transition probabilities stays zero."""
        priors = self._build_emission_priors(problem)
        for name, argument in ("start", "startprob_prior"), ("transition", "transmat_prior"):
            priors[name] = build_count_prior(self, argument, problem.parameters[name].shape, init.get(name))
        informative = {name: prior for name, prior in priors.items() if prior is not None}
        return add_priors(replace(problem, step_weights=step_weights), informative)

    def _run_with_monitor(self, run: Callable[..., Fit], max_iter: int) -> Fit:
        """Plain EM, one step at a time, until the user's monitor reports convergence.

        An ordinary fit comes first, only to choose among the starts.
        """
        monitor, multistart = self.monitor_, run(max_iter=max_iter, progress=False)
        result = run(
            max_iter=0,
            progress=False,
            **({"init": multistart.stepwise_state.initial_params, "n_init": 1} if multistart.stepwise_state else {}),
        )
        history, converged = result.history.tolist(), False
        monitor._reset()
        while len(history) <= max_iter and not converged:
            result = run(init=result.hyperparameters or result.params, n_init=1, max_iter=1, tol=0, progress=False)
            self._store_fit(result)  # a monitor may read the parameters
            monitor.report(history[-1])
            history.append(result.history[-1])
            converged = monitor.converged
        return replace(result, history=np.array(history), converged=converged)

    def _store_fit(self, result: Fit) -> Self:
        self._store_diagnostics(result)
        for name, field in self._fields.items():
            setattr(self, field.attribute, result.params[name])
        return self

    def _get_values(self) -> dict[str, Any]:
        """The parameters that are set."""
        values = {name: getattr(self, field.attribute, None) for name, field in self._fields.items()}
        return {name: value for name, value in values.items() if value is not None}

    def _require_values(self, *names: str) -> dict[str, Any]:
        values = self._get_values()
        if unset := [self._fields[name].attribute.lstrip("_") for name in names if name not in values]:
            raise NotFittedError(f"this {type(self).__name__} is not fitted: call fit, or set {', '.join(unset)}")
        self._check_sums(values)
        return values

    def _check_sums(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            _, attribute, is_simplex = self._fields[name]
            if is_simplex and not np.allclose(
                sums := to_wide_array(value, attribute).sum(-1), 1, rtol=0, atol=SUM_TOLERANCE
            ):
                raise InputError(f"{attribute} must sum to 1 along its last axis, but the sums are {sums}")

    def _build_predictor(self) -> Predictor:
        self._check_options()
        values = self._require_values(*self._fields)
        return Predictor(model="hmm", params=values, settings=self._get_settings(values))
