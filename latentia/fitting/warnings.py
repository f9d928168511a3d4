"""The warnings that a finished fit may raise."""

from collections.abc import Iterator

import numpy as np

from latentia.fitting.methods import FitTask, MethodResult
from latentia.fitting.result import Fit
from latentia.inference.degeneracy import explain_collapse, find_accidental_tie, find_tied_states
from latentia.reports.fits import describe_rows
from latentia.runtime.array_types import Integers


class FitWarning(UserWarning):
    """A fit is usable, but needs a qualification."""


class ConvergenceWarning(FitWarning):
    """`max_iter` was reached, or the chains have not mixed."""


class OutlierWarning(FitWarning):
    """The rows `diagnostics["outlier_rows"]` make a state degenerate."""


def describe_outliers(fit: Fit, row_numbers: Integers | None = None) -> str:
    """Return the message of an `OutlierWarning`. `row_numbers` is as in `describe_rows`."""
    rows = describe_rows(fit.diagnostics["outlier_rows"], row_numbers)
    consequence = (
        "Each was treated as missing, and the log-likelihood is that of the other rows. n_init=1 fits every row."
        if fit.omitted_rows
        else "They were fitted. Correct them, or mark them as missing."
    )
    return f"outliers far from all other data make a state degenerate: {rows}. {consequence}"


def collect_warnings(task: FitTask, result: MethodResult, fit: Fit) -> Iterator[FitWarning]:
    if task.bound.unliftable_reason:
        yield FitWarning(f"this is slow: {result.engine.reason}")
    yield from _collect_sampling_warnings(fit) if result.mcmc else _collect_optimization_warnings(task, result, fit)


def _collect_sampling_warnings(fit: Fit) -> Iterator[FitWarning]:
    if not fit.converged:
        yield ConvergenceWarning(
            f"the chains have not mixed: R-hat is {fit.diagnostics['r_hat']:.3f} for "
            f"{fit.diagnostics['slowest']!r}. Ask for more draws, or use fewer states."
        )
    if count := fit.diagnostics["divergences"]:
        yield FitWarning(f"{count} of the draws diverged, so they may be biased. Try gibbs, or stronger priors.")


def _collect_optimization_warnings(task: FitTask, result: MethodResult, fit: Fit) -> Iterator[FitWarning]:
    options, run, problem = task.options, result.run, result.run.em.problem
    if fit.diagnostics.get("outlier_rows"):
        yield OutlierWarning(describe_outliers(fit))
    if not fit.converged and options.max_iter and options.tol:  # else the caller did not ask for convergence
        gain = fit.history[-1] - fit.history[-2]
        yield ConvergenceWarning(
            f"not converged after {options.max_iter} steps, the last gaining {gain:.3g}. Raise max_iter."
        )
    if fit.method == "map" and task.bound.problem.compute_penalty(fit.params) == np.inf:
        yield FitWarning(
            "a prior with a concentration below 1 is infinite at 0, so this posterior has no mode. Such entries were "
            "set to 0. Use vb or gibbs, or concentrations of at least 1."
        )
    if fit.collapsed:
        cause = explain_collapse(run.state.statistics, run.em.ridge, fit.columns)
        yield FitWarning(
            f"a variance collapsed to 0 because {cause}. A small ridge was added, on which the likelihood now depends. "
            "Drop such columns, use fewer states, or tie the covariances."
        )
    elif result.has_initial_values:
        # Under a prior, two unused states end identical however they were initialised.
        pair = find_accidental_tie(problem, run.state.params, run.state.statistics, run.em.fixed)
        if pair and (not problem.penalty or find_tied_states(problem, run.initial_params, run.state.statistics)):
            yield FitWarning(
                f"states {pair[0]} and {pair[1]} started identical and EM cannot separate them, so this may be a "
                "saddle point. Give them different values in init, or ask for more starts with n_init."
            )
