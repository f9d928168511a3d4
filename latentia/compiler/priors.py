"""The default priors of the built-in models, and the validation of a caller's hyperparameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from latentia.compiler.arrays import to_wide_array
from latentia.errors import InputError

FLAT_PRIOR = {"concentration": 1.0}
# The hyperparameter that selects each form of prior. In the default form, "shared", all states have the same prior.
PRIOR_FORMS = {"start_concentration": "statewise", "stick_concentration": "stick_breaking"}


def get_prior_form(prior: Mapping[str, Any] | None) -> str:
    return next((form for name, form in PRIOR_FORMS.items() if name in (prior or ())), "shared")


def build_default_prior(arguments: Mapping[str, Any], prior_form: str) -> dict[str, Any]:
    """Return the weak prior for a mixture's or an HMM's validated `arguments`, in the shapes of `prior_form`."""
    prior = _build_weak_prior(arguments)
    if prior_form == "stick_breaking":
        return _to_stick_breaking(prior, arguments)
    return _to_statewise(prior, arguments) if prior_form == "statewise" else prior


def _build_weak_prior(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Scale the hyperparameters to the data: a priori, each component covers an equal share of their volume."""
    if arguments["family"] not in ("poisson", "gaussian"):
        return dict(FLAT_PRIOR)
    x, covariance = np.asarray(arguments["x"], float), arguments["covariance"]
    if arguments["family"] == "poisson":
        return FLAT_PRIOR | {"shape": 1.0, "rate": 1 / (np.nanmean(x) or 1.0)}
    D, variance = x[0].size, np.nanvar(x, 0)
    variance = np.where(variance > 0, variance, 1.0) / (arguments["K"] * (arguments.get("M") or 1)) ** (2 / D)
    prior = FLAT_PRIOR | {"centre": np.nanmean(x, 0), "count": 0.01}
    if x.ndim == 2 and covariance in ("full", "tied"):
        return prior | {"df": D + 2.0, "scale": np.diag(1 / variance)}
    return prior | {"shape": 1.5, "rate": (variance.mean() if covariance == "spherical" else variance) / 2}


def _to_stick_breaking(prior: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Replace the Dirichlet concentration by the constants that `stick_breaking_gmm` reads."""
    if "lengths" in arguments or arguments["family"] != "gaussian":
        raise InputError("stick_concentration applies only to a Gaussian mixture")
    K = arguments["K"]
    constants = {"one": 1.0, "uniform": np.full(K, 1 / K), "equal": np.eye(K), "before": np.tri(K, k=-1)}
    emission_prior = {name: value for name, value in prior.items() if name not in FLAT_PRIOR}
    return emission_prior | constants | {"stick_concentration": 1.0}


def _to_statewise(prior: dict[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Give each hyperparameter a leading axis of length K, except those of a tied covariance."""
    if "lengths" not in arguments or arguments.get("M") or arguments["family"] not in ("gaussian", "categorical"):
        raise InputError("start_concentration applies only to a Gaussian or categorical HMM without M")
    K = arguments["K"]
    prior = prior | {"start_concentration": np.ones(K), "transition_concentration": np.ones((K, K))}
    if arguments["family"] == "categorical":
        return prior | {"probs_concentration": np.ones((K, *np.shape(arguments["x"])[1:], arguments["V"]))}
    if "shape" in prior:
        prior["shape"] = np.full(np.shape(prior["rate"]), prior["shape"])
    names = {"centre", "count"} | (set() if arguments["covariance"] == "tied" else {"df", "scale", "shape", "rate"})
    return {name: np.stack([value] * K) if name in names else value for name, value in prior.items()}


def merge_prior(defaults: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `defaults` updated by `overrides`, each of which is validated and broadcast to its default's shape."""
    prior = {name: np.array(value, float) for name, value in defaults.items()}
    dimension = prior["scale"].shape[-1] if "scale" in prior else 0
    lower_bounds = {"centre": -np.inf, "equal": -1, "before": -1, "df": dimension - 1}
    for name, value in (overrides or {}).items():
        if name not in prior:
            raise InputError(f"the prior has no {name!r}: it takes {', '.join(prior)}")
        value, shape = to_wide_array(value, name).astype(float), prior[name].shape
        if value.shape != shape and (value.ndim or name == "scale"):
            raise InputError(f"the prior's {name} must have shape {shape}, not {value.shape}")
        bound = lower_bounds.get(name, 0)
        if not np.isfinite(value).all() or (np.linalg.eigvalsh(value) if name == "scale" else value).min() <= bound:
            raise InputError(f"the prior's {name} must be finite and above {bound}, not {value}")
        prior[name] = np.broadcast_to(value, shape).copy()
    return prior
