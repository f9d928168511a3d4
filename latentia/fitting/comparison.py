"""Fit one model by several methods, and tabulate their estimates and update formulas."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from latentia.compiler.model_registry import find_built_in
from latentia.errors import InputError
from latentia.fitting.result import Fit
from latentia.inference.curvature.information import compute_standard_errors
from latentia.inference.problem import Params
from latentia.inference.safeguards import GuardedEM
from latentia.reports import comparisons
from latentia.reports.comparisons import Estimates, Grid

# These import SymPy, torch or matplotlib.
lazy from latentia.algebra.latex import to_latex
lazy from latentia.reports.formulas import render_plain_text
lazy from latentia.reports.plots import plot_comparison

_SAMPLER_OPTIONS = "chains", "draws", "warmup"


@dataclass(frozen=True, repr=False)
class FormulaTable:
    """The update formulas, with one column per method. Renders as text, or as Markdown in a notebook."""

    latex: Mapping[str, Mapping[str, Sequence[str]]]  # by method, then by parameter

    def _build_grid(self, render: Callable[[str], str]) -> Grid:
        names = dict.fromkeys(name for column in self.latex.values() for name in column)
        columns = self.latex.values()
        rows = ([name, *("\n".join(map(render, column.get(name, ()))) for column in columns)] for name in names)
        return [["", *self.latex], *rows]

    def __repr__(self) -> str:
        return comparisons.format_text(self._build_grid(render_plain_text), 130 // len(self.latex))

    def _repr_markdown_(self) -> str:
        return comparisons.format_markdown(self._build_grid(str), comparisons.format_math_cell)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """The fits of several methods. Renders as a table of estimates, in text or in a notebook."""

    fits: Mapping[str, Fit]  # by method
    seconds: Mapping[str, float]
    derive_method: Callable[[str], Any]  # returns a method's derivation

    @cached_property
    def estimates(self) -> Estimates:
        """Each value with its standard error or posterior standard deviation, by parameter, entry and method."""
        estimates: dict[str, dict[str, dict[str, tuple[float, float]]]] = {}
        for method, fitted in self.fits.items():
            assert fitted.em is not None
            values, errors = _compute_estimates(fitted, fitted.em)
            for name, value in values.items():
                shown_name = _get_inverse_parameters(fitted).get(name, name)
                is_symmetric = fitted.em.problem.parameters[name].domain.is_symmetric
                for index in np.ndindex(value.shape):
                    if not is_symmetric or index[-1] <= index[-2]:
                        label = f"{shown_name}{list(index) if index else ''}"
                        by_method = estimates.setdefault(shown_name, {}).setdefault(label, {})
                        by_method[method] = float(value[index]), float(errors[name][index])
        return estimates

    @cached_property
    def formulas(self) -> FormulaTable:
        """The update formulas of every method except NUTS, which has none."""
        methods = [method for method in self.fits if method != "nuts"]
        return FormulaTable({method: _format_updates(self.derive_method(method)) for method in methods})

    def plot(self) -> Any:
        """Return a matplotlib figure of `estimates`."""
        return plot_comparison(list(self.fits), self.estimates)

    @property
    def _grid(self) -> Grid:
        summaries = {
            method: {
                "log-likelihood": f"{fitted.log_likelihood:.3f}",
                "steps or draws": f"{len(fitted.history) if fitted.samples else fitted.n_iter}",
                "converged": "yes" if fitted.converged else "NO",
                "seconds": f"{self.seconds[method]:.2f}",
            }
            for method, fitted in self.fits.items()
        }
        return comparisons.build_estimate_grid(summaries, self.estimates)

    def __repr__(self) -> str:
        return comparisons.format_text(self._grid)

    def _repr_markdown_(self) -> str:
        return comparisons.format_markdown(self._grid)


def compare_methods(
    fit_model: Callable[..., Fit],
    derive_method: Callable[[str], Any],
    methods: Sequence[str],
    options: Mapping[str, Any],
) -> Comparison:
    """Call `fit_model(method, **options)` for each of `methods`, "map" first.

    Later fits start from the first, so that all have the same order of states.
    """
    fits, seconds = {}, {}
    for method in sorted(methods, key=lambda method: method != "map"):
        is_sampler = method in ("gibbs", "nuts")
        fit_options = {key: value for key, value in options.items() if is_sampler or key not in _SAMPLER_OPTIONS}
        start_time = perf_counter()
        fits[method] = fit_model(method, **fit_options)
        seconds[method] = perf_counter() - start_time
        options = {**options, "init": next(iter(fits.values())), "n_init": None}
    return Comparison({method: fits[method] for method in methods}, seconds, derive_method)


def _get_inverse_parameters(fitted: Fit) -> Mapping[str, str]:
    return built_in.inverse_parameters if (built_in := find_built_in(fitted.model)) else {}


def _compute_estimates(fitted: Fit, step: GuardedEM) -> tuple[Params, Params]:
    """Return the estimates and their deviations. A built-in's precisions are inverted, to compare with covariances."""

    def to_covariances(params: Params) -> Params:
        inverted = dict(params)
        for name in params.keys() & _get_inverse_parameters(fitted):
            is_matrix = step.problem.parameters[name].domain.is_symmetric
            inverted[name] = np.linalg.inv(params[name]) if is_matrix else np.reciprocal(params[name])
        return inverted

    if fitted.samples or fitted.hyperparameters:
        raw_draws = fitted.get_draws()
        draws = to_covariances(raw_draws)
        values = {**fitted.params, **{name: x.mean((0, 1)) for name, x in draws.items() if x is not raw_draws[name]}}
        return values, {name: draws[name].std((0, 1)) if name in draws else 0 * x for name, x in values.items()}
    if fitted.converged and fitted.method != "hard" and not step.ridge:
        with suppress(InputError):
            return to_covariances(fitted.params), compute_standard_errors(step, fitted.params, to_covariances)
    return to_covariances(fitted.params), {name: np.nan * x for name, x in fitted.params.items()}  # no standard errors


def _format_updates(derivation: Any) -> dict[str, list[str]]:
    """Return LaTeX lines by parameter: for a posterior, its distribution and then its hyperparameters' updates."""
    lines = {}
    for posterior in derivation.algorithm.posteriors:
        symbols = [hyperparameter.var for hyperparameter in posterior.hyperparameters]
        symbols = symbols if posterior.precision == 1 else [symbols[0], (symbols[1] * posterior.precision) ** -1]
        family = rf"\mathrm{{{posterior.family.removeprefix('multivariate ').title().replace(' ', '')}}}"
        lines[posterior.parameter.name] = [
            rf"{to_latex(posterior.parameter.var)} \sim {family}({', '.join(map(to_latex, symbols))})"
        ]
    for name, (symbol, value) in derivation.equations.items():
        key = parent if (parent := name.rpartition(".")[0]) in lines else name
        lines.setdefault(key, []).append(f"{to_latex(symbol)} = {to_latex(value)}")
    return lines | {name: [r"\text{numerical}"] for name in derivation.numerical}
