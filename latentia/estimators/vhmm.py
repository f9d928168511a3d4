"""Hidden Markov models fitted by variational Bayes, with the arguments and attributes of `hmmlearn.vhmm`.

Each group of parameters has `*_prior_` and `*_posterior_` attributes. Scoring, decoding and sampling use the posterior
means, as in hmmlearn.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from latentia.errors import InputError
from latentia.estimators import normal_wishart
from latentia.estimators.base import MATRIX_TYPES, invert_covariances
from latentia.estimators.hmm import CategoricalHMM, GaussianHMM
from latentia.estimators.hmm_base import AbstractHMM
from latentia.estimators.hmm_priors import Shape, read_argument
from latentia.fitting.result import Fit
from latentia.inference.convergence import MAX_ITER, TOL
from latentia.runtime.array_types import Array

_RELATIVE_SCALE = 1e-3  # the default `scale_prior`, as a fraction of each column's variance


class EmissionModel(NamedTuple):
    """The arguments of `latentia.fit` that depend on the emission family, without those of Dirichlet tables."""

    settings: dict[str, Any]
    prior: dict[str, Any]
    init: dict[str, Any]  # initial hyperparameters
    ridge: float = 0.0


class AbstractVariationalHMM(AbstractHMM):
    def _prepare_fit(
        self, rows: np.ndarray, lengths: Any, step_weights: np.ndarray | None = None, **options: Any
    ) -> Callable[..., Fit]:
        if fixed_letters := [field.letter for field in self._fields.values() if field.letter not in self.params]:
            raise InputError(
                f"a variational HMM updates every posterior, but params={self.params!r} lacks {fixed_letters[0]!r}"
            )
        settings, prior, init, ridge = self._build_emission_model(rows)
        for name, field in self._fields.items():
            if field.is_simplex:
                stem, K = field.attribute.removesuffix("_"), self.n_components
                shape = {"start": (K,), "transition": (K, K)}.get(name) or (K, *rows.shape[1:], settings["V"])
                prior[f"{name}_concentration"] = self._resolve_prior(field.letter, stem, shape, 1 / shape[-1])
                if (posterior := self._get_posterior(field.letter, stem, shape)) is not None:
                    init[f"{name}.concentration"] = posterior
        options |= {"kwargs": {**settings, "prior": prior}, "transform": partial(replace, step_weights=step_weights)}
        return partial(self._run_fit, "hmm", rows, lengths, method="vb", init=init, ridge=ridge, **options)

    def _build_emission_model(self, rows: np.ndarray) -> EmissionModel:
        raise NotImplementedError

    def _resolve_prior(self, letter: str, stem: str, shape: Shape, default: Any) -> Array:
        """Set and return `<stem>_prior_`: the attribute if `init_params` keeps it, else the argument or `default`."""
        prior = self._get_kept_attribute(letter, f"{stem}_prior_", shape)
        if prior is None and getattr(self, f"{stem}_prior") is None:
            prior = np.broadcast_to(default, shape).astype(float)
        elif prior is None:
            prior = read_argument(self, f"{stem}_prior", shape)
        setattr(self, f"{stem}_prior_", prior[()])
        return prior

    def _get_posterior(self, letter: str, stem: str, shape: Shape) -> Array | None:
        return self._get_kept_attribute(letter, f"{stem}_posterior_", shape)

    def _get_kept_attribute(self, letter: str, attribute: str, shape: Shape) -> Array | None:
        if letter in self.init_params or getattr(self, attribute, None) is None:
            return None
        if (value := np.array(getattr(self, attribute), float)).shape != shape:
            raise InputError(f"{attribute} must have shape {shape}, not {value.shape}")
        return value

    def _store_fit(self, result: Fit) -> Self:
        for name, field in self._fields.items():
            if field.is_simplex:
                setattr(self, f"{field.attribute}posterior_", result.hyperparameters[f"{name}.concentration"])
        return super()._store_fit(result)


class VariationalCategoricalHMM(AbstractVariationalHMM, CategoricalHMM):
    """Emits symbols numbered from 0. Each prior is a Dirichlet, by default with concentrations that sum to 1."""

    def __init__(
        self,
        n_components: int = 1,
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        emissionprob_prior: Any = None,
        n_features: int | None = None,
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

    def _build_emission_model(self, rows: np.ndarray) -> EmissionModel:
        posterior = None if "e" in self.init_params else getattr(self, "emissionprob_posterior_", None)
        settings = self._get_settings({} if posterior is None else {"probs": posterior})
        symbol_count = settings["V"] or int(np.max(rows, where=np.isfinite(rows), initial=0)) + 1
        return EmissionModel(settings | {"V": symbol_count}, {}, {})


class VariationalGaussianHMM(AbstractVariationalHMM, GaussianHMM):
    """Emits Gaussian vectors, under a normal-Wishart prior, or a normal-gamma one for "diag" and "spherical"."""

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "full",
        startprob_prior: Any = None,
        transmat_prior: Any = None,
        means_prior: Any = None,
        beta_prior: Any = None,
        dof_prior: Any = None,
        scale_prior: Any = None,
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

    def _build_emission_model(self, rows: np.ndarray) -> EmissionModel:
        covariance, K, D = self._get_covariance(), self.n_components, rows.shape[1]
        # In a direction without variance, a state's posterior precision grows with its size, which rewards merging
        # states. A ridge prevents that, provided that the prior's scale in that direction is smaller still.
        sample_covariance, ridge = normal_wishart.estimate_covariance(rows, covariance)
        is_diagonalized = covariance in MATRIX_TYPES and not ridge
        scale = _RELATIVE_SCALE * (np.diag(np.diag(sample_covariance)) if is_diagonalized else sample_covariance)
        states: Shape = () if covariance == "tied" else (K,)
        groups: Mapping[str, tuple[str, Shape, Any]] = {  # the letter, shape and default prior of each group
            "means": ("m", (K, D), np.nanmean(rows, 0)),
            "beta": ("m", (K,), 1.0),
            "dof": ("c", states, D),
            "scale": ("c", states + scale.shape, scale),
        }
        centre, count, dof, scale = (
            self._resolve_prior(letter, stem, shape, default) for stem, (letter, shape, default) in groups.items()
        )
        prior = {"centre": centre, "count": count} | normal_wishart.convert_precision_prior(dof, scale, covariance, D)
        mean, count_q, dof_q, scale_q = [
            self._get_posterior(letter, stem, shape) for stem, (letter, shape, _) in groups.items()
        ]
        init = normal_wishart.convert_posterior(mean, count_q, dof_q, scale_q, covariance, D)
        return EmissionModel(self._get_settings({}), prior, init, ridge)

    def _store_fit(self, result: Fit) -> Self:
        covariance, hyperparameters = self._get_covariance(), result.hyperparameters
        covariances = invert_covariances(result.params["precisions"], covariance)
        self.means_posterior_ = hyperparameters["means.loc"]
        self.beta_posterior_ = normal_wishart.get_mean_count(hyperparameters)
        self.dof_posterior_ = normal_wishart.get_dof(hyperparameters, covariance)
        self.scale_posterior_ = (covariances.T * self.dof_posterior_).T
        return super()._store_fit(replace(result, params={**result.params, "covariances": covariances}))
