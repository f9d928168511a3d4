"""`latentia.verify`, `compare`, `assert_step` and `assert_e_step`."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from latentia.compiler.model_loading import resolve_model
from latentia.compiler.model_registry import Model, find_built_in
from latentia.errors import InputError

# `compare` of a cached built-in imports neither torch nor SymPy, which the other three need.
lazy from latentia.api.deriving import derive
lazy from latentia.api.fitting import fit
lazy from latentia.fitting.comparison import Comparison, compare_methods
lazy from latentia.testing.assertions import AssertionResult, VariantWarning, check_e_step, check_step, get_name
lazy from latentia.testing.verification import VerificationReport, verify_routes

DEFAULT_CASE_COUNT = 25
DEFAULT_TOLERANCE = 1e-5


def verify(model: Model, *args: Any, kwargs: Mapping[str, Any] | None = None) -> VerificationReport:
    """Compare the derived formulas, evaluated exactly, with Pyro's enumeration and with the code that `fit` runs.

    All three take one EM step from random parameters near the program's initial values. A built-in needs no `args`.
    """
    return verify_routes(model, args, kwargs or {})


def compare(
    model: Model,
    *args: Any,
    methods: Sequence[str] = ("em", "map", "vb", "gibbs"),
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Comparison:
    """Fit `model(*args, **kwargs)` by each of `methods`. `options` are those of `fit`.

    "map" runs first, or else the first method. The others start from its result, so that the states' order is shared.
    """
    methods = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    if not methods:
        raise InputError("methods must name at least one method, but is empty")
    model, arguments = resolve_model(model), dict(kwargs or {})
    if built_in := find_built_in(model):
        args, arguments = (), built_in.bind_arguments(args, arguments)

    def select_kwargs(method: str) -> dict[str, Any]:
        ignores_prior = built_in and method in ("em", "hard")
        return {name: value for name, value in arguments.items() if name != "prior" or not ignores_prior}

    def fit_model(method: str, **fit_options: Any) -> Any:
        return fit(model, *args, method=method, kwargs=select_kwargs(method), **fit_options)

    def derive_method(method: str) -> Any:
        return derive(model, *args, method="em" if method == "hard" else method, kwargs=select_kwargs(method))

    return compare_methods(fit_model, derive_method, methods, options)


def assert_step(
    model: Model,
    step: Callable[..., Any],
    *args: Any,
    method: str = "em",
    fixed: Mapping[str, Any] | Collection[str] = (),
    strict: bool = False,
    cases: int = DEFAULT_CASE_COUNT,
    tol: float = DEFAULT_TOLERANCE,
    kwargs: Mapping[str, Any] | None = None,
) -> AssertionResult:
    """Assert that `step(params, *args)` returns the parameters after one step of `method` for `model(*args)`.

    `step` runs at random parameters, on `args` and on inputs generated from them. The `AssertionError` shows the
    smallest failing input that was found.

    method  "em", "hard" or "map"
    fixed   the parameters that `step` does not update: their names, or a mapping to their values
    strict  fail a valid variant of the step, which otherwise passes with a warning that names it
    cases   the number of inputs to test
    tol     the allowed difference in a parameter, relative to the size of its update
    kwargs  passed to `model` only
    """
    __tracebackhide__ = True
    if method not in ("em", "hard", "map"):
        raise InputError(f"method must be em, hard or map, not {method!r}")
    result = check_step(model, step, args, kwargs or {}, method, fixed, strict, cases, tol)
    if result.variant:
        message = f"{get_name(step)} is a valid variant of {method.upper()}: {result.variant}"
        warnings.warn(VariantWarning(message), stacklevel=2)
    return result


def assert_e_step(
    model: Model,
    e_step: Callable[..., Any],
    *args: Any,
    cases: int = DEFAULT_CASE_COUNT,
    tol: float = DEFAULT_TOLERANCE,
    kwargs: Mapping[str, Any] | None = None,
) -> AssertionResult:
    """Assert that `e_step(params, *args)` returns the posterior, the log-likelihood, or a tuple of both.

    The posterior has the shapes of `Fit.posterior`: an array for the first latent site, or a mapping by site.
    `tol` is an absolute difference. `cases` and `kwargs` are as in `assert_step`.
    """
    __tracebackhide__ = True
    return check_e_step(model, e_step, args, kwargs or {}, cases, tol)
