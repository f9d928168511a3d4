"""Property-based testing of a user's step: generate inputs, compare with the derived step, and shrink a failure."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from latentia.compiler.model_loading import resolve_model
from latentia.compiler.model_registry import Model
from latentia.errors import InputError
from latentia.inference.problem import Params
from latentia.reports.mismatches import Difference, describe_mismatch
from latentia.testing.comparators import TrialOutcome, compare_e_step, compare_step
from latentia.testing.trials import StepHarness, Trial

_MAX_SHRINK_ATTEMPTS = 400
_MAX_DEDUPLICATION_ATTEMPTS = 5

type _Comparator = Callable[[Trial, Any], TrialOutcome]  # takes the result of the user's code
type _Evaluator = Callable[[Trial | None], TrialOutcome | None]  # returns None if the trial cannot be run


class Mismatch(AssertionError):
    """The user's code and the derived step differ at `params` on `arguments`."""

    def __init__(self, message: str, arguments: tuple[Any, ...] = (), params: Params | None = None) -> None:
        super().__init__(message)
        self.arguments, self.params = arguments, params


class VariantWarning(UserWarning):
    """A step never lowers the likelihood, but differs from the textbook step."""


@dataclass(frozen=True)
class AssertionResult:
    cases: int  # the number of inputs on which both steps ran and agreed
    variant: str = ""  # how the step differs from the textbook step, if it does


def check_step(
    model: Model,
    step: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    method: str,
    fixed: Mapping[str, Any] | Collection[str],
    strict: bool,
    case_count: int,
    tol: float,
) -> AssertionResult:
    """Raise `Mismatch` unless `step` agrees with the derived step. See `latentia.assert_step` for the parameters."""
    __tracebackhide__ = True
    fixed_names = frozenset([fixed] if isinstance(fixed, str) else fixed)
    fixed_values = fixed if isinstance(fixed, Mapping) else {}
    harness = StepHarness(resolve_model(model), args, kwargs, method, fixed_names, fixed_values)
    return _run_trials(harness, step, partial(compare_step, tol, strict), case_count)


def check_e_step(
    model: Model,
    e_step: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    case_count: int,
    tol: float,
) -> AssertionResult:
    """Raise `Mismatch` unless `e_step` agrees with the derived E-step."""
    __tracebackhide__ = True
    harness = StepHarness(resolve_model(model), args, kwargs, "em", frozenset(), {})
    return _run_trials(harness, e_step, partial(compare_e_step, tol), case_count)


def get_name(code: Any) -> str:
    """Return the name of a function or of a built-in model, for a message."""
    return code if isinstance(code, str) else getattr(code, "__name__", "the code")


def _run_trials(
    harness: StepHarness, code: Callable[..., Any], compare: _Comparator, case_count: int
) -> AssertionResult:
    __tracebackhide__ = True

    def evaluate_trial(trial: Trial | None) -> TrialOutcome | None:
        if trial is None:
            return None
        try:
            result = harness.run_code(code, trial)
        except Exception:  # `code` may have stricter preconditions than the model
            return None
        return compare(trial, result)

    example, rng = harness.example_trial, np.random.default_rng(0)
    if not np.isfinite(example.state.objective):
        raise InputError(
            f"the log-likelihood of these arguments is not finite ({example.state.objective}), "
            "so there is no step to compare with"
        )
    generated = (
        harness.try_build_trial(harness.cases.generate_case(harness.args, rng) if seed % 8 else harness.args, seed)
        for seed in range(1, 3 * case_count)
    )
    first = example, compare(example, harness.run_code(code, example))  # an exception on the user's input propagates
    outcomes = chain([first], ((trial, outcome) for trial in generated if trial and (outcome := evaluate_trial(trial))))
    passed_count, departures = 0, dict[str, None]()
    for trial, outcome in islice(outcomes, max(case_count, 1)):
        if outcome.difference:
            trial, difference = _shrink_trial(harness, trial, outcome.difference, evaluate_trial)
            hints = list(_explain_duplicates(harness, trial, evaluate_trial))
            inputs = dict(zip(harness.argument_names, trial.args, strict=False))
            names = get_name(code), get_name(harness.model)
            message = describe_mismatch(*names, inputs, trial.params, difference, hints)
            raise Mismatch(message, harness.convert_arguments(trial.args), trial.params)
        passed_count += 1
        departures |= dict.fromkeys(outcome.departures)
    return AssertionResult(passed_count, "; ".join(departures))


def _shrink_trial(
    harness: StepHarness, trial: Trial, difference: Difference, evaluate: _Evaluator
) -> tuple[Trial, Difference]:
    """Greedily replace `trial` by a smaller one that still fails.

    The kind of `difference` is preserved, so that a wrong value is never reported as a NaN.
    """
    attempts_left = _MAX_SHRINK_ATTEMPTS
    while True:
        smaller_args = ((args, trial.params) for args in harness.cases.iter_smaller_cases(trial.args))
        rounded_params = ((trial.args, params) for params in harness.iter_rounded_params(trial))
        for args, params in islice(chain(smaller_args, rounded_params), attempts_left):
            attempts_left -= 1
            candidate = harness.try_build_trial(args, trial.seed, params)
            new_difference = (evaluate(candidate) or TrialOutcome()).difference
            if candidate and new_difference and new_difference.kind == difference.kind:
                trial, difference = candidate, new_difference
                break
        else:
            return trial, difference


def _explain_duplicates(harness: StepHarness, trial: Trial, evaluate: _Evaluator) -> Iterator[str]:
    """Yield a hint if the failure disappears once a repeated symbol is replaced by an unused one."""
    for index, args in islice(harness.cases.iter_deduplicated_cases(trial.args), _MAX_DEDUPLICATION_ATTEMPTS):
        if (outcome := evaluate(harness.try_build_trial(args, trial.seed, trial.params))) and not outcome.difference:
            yield (
                f"A value is repeated in {harness.argument_names[index]}. "
                "The steps agree once it is replaced by an unused value: are duplicates miscounted?"
            )
            return
