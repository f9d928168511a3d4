"""The arguments of the built-in mixtures and HMMs, and the variant of the model that they select.

A variant is the key of a cached plan, so these models are bound to data without torch or SymPy.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from latentia.compiler.arrays import to_numeric_array, to_wide_array
from latentia.errors import InputError
from latentia.inference.plans.operations import PackedArray
from latentia.inference.plans.plan import Plan
from latentia.limits import check_built_in_size

FAMILIES = ("gaussian", "poisson", "bernoulli", "binomial", "categorical", "multinomial")
COVARIANCES = ("full", "tied", "diagonal", "spherical", "state_tied")


@dataclass(frozen=True)
class ModelVariant:
    """The options that determine the formulas of a mixture or an HMM. Sizes and data do not."""

    is_chain: bool = False
    family: str = "gaussian"
    covariance: str = "full"
    is_multivariate: bool = True
    has_components: bool = False
    has_stop: bool = False
    has_missing_values: bool = False
    method: str = "em"
    prior_form: str = "shared"

    @property
    def program(self) -> str:
        return "hmm" if self.is_chain else "mixture"


def validate_arguments(arguments: Mapping[str, Any], is_chain: bool) -> dict[str, Any]:
    """Return `arguments`, which include `x`, `K` and `family`, with arrays converted and defaults filled in."""
    x, family = to_numeric_array(arguments["x"], "x"), arguments["family"]
    covariance = arguments.get("covariance", "full")
    covariance = "diagonal" if covariance == "diag" else covariance
    for name, value, choices in ("family", family, FAMILIES), ("covariance", covariance, COVARIANCES):
        if value not in choices:
            raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    for name in ("K", "M", "V"):
        if (value := arguments.get(name)) is not None and not (isinstance(value, Integral) and int(value) >= 1):
            raise InputError(f"{name} must be a positive integer, not {value!r}")
    if x.ndim not in (1, 2) or not x.size:
        raise InputError(f"x must have shape N or N × D, with at least one entry, not {x.shape}")
    if (arguments.get("trials") is None) == (family == "binomial"):
        raise InputError(f"trials must be given if and only if family='binomial', but family={family!r}")
    if family == "multinomial" and x.ndim != 2:
        raise InputError(f"the multinomial family needs x of shape N × D, one count for each outcome, not {x.shape}")
    validated = {"x": x, "K": int(arguments["K"]), "family": family, "covariance": covariance}
    if family == "binomial":
        validated["trials"] = _broadcast_trials(to_wide_array(arguments["trials"], "trials").astype(float), x.shape)
    if family == "categorical":
        validated["x"] = to_wide_array(x, "x")
        validated["V"] = int(arguments.get("V") or int(np.max(x, where=np.isfinite(x), initial=0)) + 1)
    if is_chain:
        validated["lengths"] = validate_lengths(arguments.get("lengths"), len(x))
        validated |= {"M": arguments.get("M"), "stop": bool(arguments.get("stop"))}
    check_built_in_size(validated)
    return validated


def _broadcast_trials(trials: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast `trials` to `shape`, that of `x`. A vector has one entry for each row."""
    trials = trials[:, None] if trials.shape == shape[:1] and len(shape) == 2 else trials
    try:
        return np.broadcast_to(trials, shape)
    except ValueError:
        raise InputError(f"trials has shape {trials.shape}, which does not broadcast to x's shape {shape}") from None


def validate_lengths(value: Any, row_count: int) -> Any:
    """Return the sequence lengths as an integer vector that sums to `row_count`. None means a single sequence."""
    lengths = np.array([row_count]) if value is None else np.atleast_1d(to_wide_array(value, "lengths"))
    if lengths.ndim != 1 or not ((lengths >= 1) & (lengths == np.rint(lengths))).all():
        raise InputError(f"lengths must be a list of positive integers, not {lengths}")
    if lengths.sum() != row_count:
        raise InputError(f"the lengths add up to {lengths.sum():g}, but x has {row_count} rows")
    return lengths.astype(np.intp)


def select_variant(arguments: Mapping[str, Any], method: str, prior_form: str) -> ModelVariant:
    """Return the variant that the validated `arguments` select."""
    x, family, covariance = arguments["x"], arguments["family"], arguments["covariance"]
    if covariance == "state_tied" and (method != "em" or not arguments.get("M")):
        raise InputError("covariance='state_tied' is shared by a state's M components: it needs M, and no prior")
    # For scalar observations the untied covariance types coincide, so they share one plan.
    depends_on_covariance = family == "gaussian" and (x.ndim == 2 or covariance.endswith("tied"))
    return ModelVariant(
        is_chain="lengths" in arguments,
        family=family,
        covariance=covariance if depends_on_covariance else "full",
        is_multivariate=x.ndim == 2,
        has_components=bool(arguments.get("M")),
        has_stop=bool(arguments.get("stop")),
        has_missing_values=bool(np.isnan(x.min())),
        method=method,
        prior_form=prior_form,
    )


class _SizeNames(dict[str, str]):
    """A scope in which a plan's shape formula evaluates to the names of its sizes."""

    def __missing__(self, name: str) -> str:
        return name


def build_plan_inputs(plan: Plan, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the sizes and arrays of the validated `arguments`, under their names in the formulas of `plan`."""
    x, lengths = arguments["x"], arguments.get("lengths")
    sizes = {"N": len(x), "D": x.shape[-1], "K": arguments["K"], "M": arguments.get("M"), "V": arguments.get("V")}
    if lengths is not None:
        sizes |= {"N": len(lengths), "T": int(lengths.max())}
    constants = {"lengths": lengths, **arguments.get("prior", {})}
    for data in plan.data:
        if data.name in ("centre", "before") and "before" in constants:  # lifting may give either axis the letter D
            sizes |= dict(zip(data.shape(_SizeNames()), constants[data.name].shape, strict=False))
        elif data.name == "counts":  # each state's `count`, with the axes that `declare_conjugate_gaussian` adds
            shape = data.shape(sizes)
            constants["counts"] = np.broadcast_to(constants["count"].reshape(-1, *[1] * (len(shape) - 1)), shape)
    dtype = None if arguments["family"] == "categorical" else float
    return sizes | {
        data.var: constants[data.name] if data.name in constants else PackedArray(arguments[data.name], dtype)
        for data in plan.data
    }
