"""The stages of a fit, in order.

FitInputs, FitOptions    options.py     the caller's arguments
FitData                  data.py        where the rows are: in memory, in chunks or on a cluster
FitTask                  methods.py     the model, derived for the method and bound to the data
MethodResult             methods.py     the maximum, the variational posterior or the draws
Fit, FitWarning          result.py, warnings.py
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from latentia.compiler.model_registry import find_built_in
from latentia.errors import InputError
from latentia.fitting.data import FitData
from latentia.fitting.methods import METHODS, FitTask, MethodResult
from latentia.fitting.options import FitInputs, FitOptions
from latentia.fitting.prediction import get_derivation_method
from latentia.fitting.result import Fit
from latentia.fitting.warnings import FitWarning, collect_warnings
from latentia.inference.bayesian.mcmc import MAX_R_HAT
from latentia.inference.degeneracy import count_collapsed_directions
from latentia.inference.problem import Problem
from latentia.inference.stepwise import StepwiseState
from latentia.reports.progress import track_progress
from latentia.runtime.threads import serial_blas


class FitOutcome(NamedTuple):
    fit: Fit
    warnings: list[FitWarning]


def run_fit(inputs: FitInputs, options: FitOptions) -> FitOutcome:
    """Fit `inputs` by `options`, which have been validated."""
    _reject_unused_prior(inputs, options)
    log_densities: list[float] = []  # one for each E-step or draw
    bar = track_progress(
        log_densities, options.progress, "log-density {:.4f}", desc="fitting", unit=" steps", delay=0.3
    )
    with FitData(inputs, options) as data, bar as report_progress:
        task = _prepare_task(data, options, report_progress)
        with serial_blas:
            result = METHODS[options.method](task)
            fit = _build_fit(task, result, len(log_densities))
    return FitOutcome(fit, list(collect_warnings(task, result, fit)))


def _reject_unused_prior(inputs: FitInputs, options: FitOptions) -> None:
    built_in = find_built_in(inputs.model)
    if built_in and options.is_maximum_likelihood and built_in.bind_arguments(inputs.args, inputs.kwargs).get("prior"):
        raise InputError(f"method {options.method!r} has no use for a prior: ask for map, vb, gibbs or nuts")


def _prepare_task(data: FitData, options: FitOptions, report_progress: Callable[[float], object]) -> FitTask:
    method = options.method
    bound = data.bind_model(get_derivation_method(data.inputs.model, method))
    init = _convert_fit(options.init, method, bound.problem) if isinstance(options.init, Fit) else options.init
    bound.continuous_latents.require_integration(method, options.fixed)
    conjugate = data.bind_model(method) if method in ("vb", "gibbs") else None
    return FitTask(options, data, bound, conjugate, {**init, **options.fixed_values}, report_progress)


def _convert_fit(earlier: Fit, method: str, problem: Problem) -> Mapping[str, Any]:
    """Return the values of `earlier` that can initialise `problem` under `method`."""
    built_in = find_built_in(earlier.model)
    values = built_in.convert_params(earlier.params, problem) if built_in else earlier.params
    shared = {name: value for name, value in values.items() if name in problem.parameters} or values
    return {**shared, **(earlier.hyperparameters if method == "vb" else {})}


def _build_fit(task: FitTask, result: MethodResult, e_step_count: int) -> Fit:
    options, data, inputs = task.options, task.data, task.data.inputs
    run, em, mcmc, problem = result.run, result.em, result.mcmc, result.em.problem
    is_variational = options.method == "vb"
    total_weight = data.sample.total_weight if data.is_streamed else em.total_weight
    stepwise_state = StepwiseState(run.state.statistics, total_weight, run.initial_params, options.fixed, run.em.ridge)
    # A ridge beyond the caller's own was added because a variance collapsed.
    has_automatic_ridge = not mcmc and any(np.any(variance != options.ridge) for variance in run.em.ridge.values())
    return Fit(
        model=inputs.model,
        params={name: np.array(result.params[name]) for name in problem.parameters},
        hyperparameters={name: np.array(value) for name, value in run.state.params.items()} if is_variational else {},
        samples=mcmc.samples if mcmc else {},
        settings=_extract_settings(inputs, problem),
        engine=result.engine.description,
        columns=data.columns,
        bound=None if data.is_streamed else task.bound,
        variational=task.conjugate if is_variational else None,
        labels=None if data.is_streamed else problem.labels,
        fences=result.fences,
        em=em,
        stepwise_state=stepwise_state if options.is_maximum_likelihood else None,
        method=options.method,
        history=mcmc.log_density.ravel() if mcmc else np.array(run.history),
        log_likelihood=_compute_log_likelihood(task, result),
        converged=result.diagnostics["r_hat"] < MAX_R_HAT if mcmc else run.converged,
        diagnostics=result.diagnostics,
        e_steps=e_step_count,
        rows=total_weight,
        n_parameters=_count_free_parameters(task, result),
        collapsed=count_collapsed_directions(run.state.statistics, run.em.ridge) if has_automatic_ridge else 0,
    )


def _extract_settings(inputs: FitInputs, problem: Problem) -> dict[str, Any]:
    built_in = find_built_in(inputs.model)
    return built_in.extract_settings(built_in.bind_arguments(inputs.args, inputs.kwargs), problem) if built_in else {}


def _compute_log_likelihood(task: FitTask, result: MethodResult) -> float:
    method = task.options.method
    if method == "em" and result.em.problem.penalty is None:
        return result.run.history[-1]
    if method == "vb" and task.bound.continuous_latents.reasons:
        # The ELBO bounds the likelihood with the continuous latents integrated out; their means would overstate it.
        return result.run.history[-1]
    return float(result.em.engine.run_e_step(result.params)[1])


def _count_free_parameters(task: FitTask, result: MethodResult) -> int:
    excluded = task.options.fixed | task.bound.continuous_latents.reasons.keys()
    initial = result.params if task.options.method == "vb" or result.mcmc else result.run.initial_params
    return sum(
        parameter.domain.count_free_values(initial[name], result.params[name])
        for name, parameter in result.em.problem.parameters.items()
        if name not in excluded
    )
