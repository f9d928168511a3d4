"""Compare the result of a user's step with the derived step on one trial, and diagnose a difference."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from latentia.errors import InputError
from latentia.fitting.prediction import compute_marginals
from latentia.inference.curvature.gradients import canonicalize_params
from latentia.inference.problem import Params
from latentia.reports.mismatches import Difference
from latentia.testing.cases import to_numpy
from latentia.testing.trials import Trial
from latentia.testing.variants import ParameterComparator, detect_variant


class TrialOutcome(NamedTuple):
    difference: Difference | None = None  # None if the trial passed
    departures: tuple[str, ...] = ()  # from the textbook step, if it passed as a valid variant


def compare_step(tol: float, strict: bool, trial: Trial, result: Any) -> TrialOutcome:
    """Compare `result`, a mapping of new parameters or a tuple that starts with one, with the derived update."""
    step, old, expected = trial.step, trial.params, trial.state.next_params
    if step.problem.structure == "unknown":
        raise InputError("this program cannot be lifted, so it has no exact M-step to compare with. Use assert_e_step.")
    result = result[0] if isinstance(result, tuple) and result else result
    free_names = [name for name in old if name not in step.fixed]
    if not isinstance(result, Mapping) or not result.keys() >= set(free_names):
        returned = f"the keys {list(result)}" if isinstance(result, Mapping) else type(result).__name__
        raise InputError(
            f"step must return a mapping with the keys {free_names}, not {returned}. "
            "List in fixed= any parameter that it does not update."
        )
    raw = {name: _convert_result(result[name], old[name].shape) for name in free_names}
    for name in free_names:
        if raw[name].shape != old[name].shape:
            return TrialOutcome(Difference(name, raw[name], expected[name]))

    def find_mismatches(name: str, left: Params, right: Params) -> np.ndarray:
        update_size = np.nan_to_num(np.abs(expected[name] - old[name]), posinf=0).max()
        return _find_differences(left[name], right[name], tol * update_size, raw[name].dtype)

    def is_close(name: str, left: Params, right: Params) -> bool:
        return not find_mismatches(name, left, right).any()

    with np.errstate(all="ignore"):
        # The derived step keeps an entry that the data do not determine, so any value passes there.
        actual = canonicalize_params(step.problem, {**old, **raw})
        actual = {name: np.where(expected[name] == old[name], old[name], actual[name]) for name in old}
        if not (differing := [name for name in free_names if not is_close(name, actual, expected)]):
            return TrialOutcome()
        name, departures = differing[0], detect_variant(step, trial.state, actual, is_close)
        if departures is not None and not strict:
            return TrialOutcome(departures=tuple(departures))
        hints = [f"It is a valid variant: {'; '.join(departures)}."] if departures else []
        hints += _explain_step(trial, name, actual, is_close)
        mask = find_mismatches(name, actual, expected)
        return TrialOutcome(Difference(name, actual[name], expected[name], mask, hints))


def compare_e_step(tol: float, trial: Trial, result: Any) -> TrialOutcome:
    """Compare `result`, a posterior, a log-likelihood or a tuple of both, with the derived E-step."""
    problem, engine = trial.step.problem, trial.step.engine
    marginals = compute_marginals(problem, engine.compute_posterior(trial.params))
    first_site = next((name for name in problem.latents if name in marginals), next(iter(marginals)))
    for item in result if isinstance(result, tuple) and result else (result,):
        by_site = item if isinstance(item, Mapping) else {first_site: item} if np.ndim(to_numpy(item)) else {}
        if item is None or by_site.keys() - marginals.keys() or (isinstance(item, Mapping) and not item):
            returned = f"the keys {list(item)}" if isinstance(item, Mapping) else repr(item)
            raise InputError(
                f"e_step must return the log-likelihood, the posterior of {first_site!r}, or both, not {returned}"
            )
        references = {name: marginals[name] for name in by_site} or {"log-likelihood": np.array(trial.state.objective)}
        for name, expected in references.items():
            actual = _convert_result(by_site.get(name, item), expected.shape)
            if actual.shape != expected.shape:
                return TrialOutcome(Difference(name, actual, expected))
            is_padding = expected.sum(-1, keepdims=True) == 0 if expected.ndim else False
            if (mask := _find_differences(actual, expected, tol, actual.dtype) & ~np.asarray(is_padding)).any():
                return TrialOutcome(Difference(name, actual, expected, mask))
    return TrialOutcome()


def _explain_step(trial: Trial, name: str, actual: Params, is_close: ParameterComparator) -> list[str]:
    """Return a hint if parameter `name` differs as it would if it were fixed, under hard EM, or with a ridge."""
    step, expected = trial.step, trial.state.next_params
    if is_close(name, actual, trial.params):
        return [f"Your step does not update {name!r}. If that is intended, say fixed=[{name!r}]."]
    hard_params = replace(step, hard=True).init(trial.params).next_params
    if all(is_close(other, actual, hard_params) for other in actual if other not in step.fixed):
        return ['Your step uses only the most probable states. That is hard EM: pass method="hard".']
    offset = np.atleast_1d(actual[name] - expected[name])
    pattern = np.eye(offset.shape[-1]) if step.problem.parameters[name].domain.is_symmetric else 1
    has_variance = any(factor.degree == 2 for factor in step.problem.factors)
    if has_variance and offset.size > 1 and is_close(name, actual, {name: expected[name] + offset.flat[0] * pattern}):
        return [f"Yours is larger by {offset.flat[0]:.3g} throughout, as with a ridge. Raise tol to allow a small one."]
    return []


def _find_differences(actual: np.ndarray, expected: np.ndarray, tolerance: float, dtype: Any) -> np.ndarray:
    """Return a mask of the entries that differ by more than `tolerance` plus the rounding error of `dtype`."""
    rounding_error = 200 * np.finfo(dtype).eps * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return ~np.isclose(actual, expected, rtol=0, atol=tolerance + rounding_error)


def _convert_result(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Convert `value` to a float array, reshaped to `shape` if the two differ only in axes of length 1."""
    array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    array = array if array.dtype.kind == "f" else array.astype(float)
    return array.reshape(shape) if array.squeeze().shape == tuple(size for size in shape if size != 1) else array
