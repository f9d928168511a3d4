"""Run a user's code and the derived step on the same arguments and parameters."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine

from latentia import models
from latentia.compiler.driver import bind_model
from latentia.compiler.model_registry import Model
from latentia.compiler.program_calls import build_call
from latentia.errors import InputError
from latentia.fitting.engine_selection import choose_engine
from latentia.fitting.inputs import validate_params
from latentia.fitting.prediction import get_derivation_method
from latentia.inference.coordinates import build_coordinates
from latentia.inference.curvature.gradients import canonicalize_params
from latentia.inference.degeneracy import has_collapsed
from latentia.inference.em import EMState
from latentia.inference.initialization.initializer import Initializer
from latentia.inference.problem import Params
from latentia.inference.safeguards import GuardedEM
from latentia.lifting.execution import Float64Mode, is_site, isolate_global_state
from latentia.testing.cases import Arguments, CaseGenerator, convert_like, replace_argument, to_numpy


@dataclass(frozen=True)
class Trial:
    args: Arguments
    step: GuardedEM
    state: EMState  # the result of the derived step at this trial's parameters
    seed: int

    @property
    def params(self) -> Params:
        return self.state.params


@dataclass(frozen=True)
class StepHarness:
    model: Model
    example: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    method: str
    fixed: frozenset[str]
    init: Mapping[str, Any]

    @cached_property
    def args(self) -> Arguments:
        return tuple(map(to_numpy, self.example))

    @cached_property
    def argument_names(self) -> list[str]:
        program = self.model if callable(self.model) else getattr(models, self.model)
        return [*inspect.signature(program).parameters, *["…"] * len(self.args)]

    @cached_property
    def cases(self) -> CaseGenerator:
        """The generator. An argument is observed if it holds no lengths and rotating it changes the observed sites."""
        before = self._trace_observations(self.args, validate=False)

        def is_observed(index: int, value: Any) -> bool:
            if not isinstance(value, list | np.ndarray) or "len" in self.argument_names[index].lower():
                return False
            rotated = [np.roll(item, 1) for item in value] if isinstance(value, list) else np.roll(value, 1)
            after = self._trace_observations(replace_argument(self.args, index, rotated), validate=False)
            return after is not None and after != before

        return CaseGenerator(frozenset(index for index, value in enumerate(self.args) if is_observed(index, value)))

    @cached_property
    def example_trial(self) -> Trial:
        return self.build_trial(self.args, 0)

    def build_trial(self, args: Arguments, seed: int, params: Params | None = None) -> Trial:
        """Run the derived step from `params`, or from random parameters if `params` is None or has the wrong shapes."""
        bound = bind_model(self.model, self.convert_arguments(args), self.kwargs, self._derivation_method)
        bound.continuous_latents.require_integration(self.method, self.fixed)
        problem = bound.problem
        if args is not self.args and problem.structure != self.example_trial.step.problem.structure:
            self._unliftable_shapes.update({_find_singleton_axes(args)} - {_find_singleton_axes(self.args)})
            raise InputError("the input is too small to be lifted as the example was")
        step = GuardedEM(problem, choose_engine(bound, "auto").build(problem), self.fixed, self.method == "hard")
        with np.errstate(all="ignore"):
            if params is None or any(params[name].shape != spec.shape for name, spec in problem.parameters.items()):
                params = self._draw_params(step, seed)
            # The user's code may compute in float32, so both steps start from values rounded to its precision.
            exact = {name: np.array(x.tolist(), float) for name, x in self._convert_params(params).items()}
            return Trial(args, step, step.init(validate_params(problem, exact)), seed)

    def try_build_trial(self, args: Arguments, seed: int, params: Params | None = None) -> Trial | None:
        """Call `build_trial` on generated `args`. Return None if the model rejects them or the step is degenerate."""
        if _find_singleton_axes(args) in self._unliftable_shapes:
            return None
        if self._trace_observations(args, self._is_example_valid) is None:
            return None
        with suppress(InputError, np.linalg.LinAlgError, FloatingPointError), np.errstate(all="ignore"):
            trial = self.build_trial(args, seed, params)
            after = trial.step.init(trial.state.next_params)
            is_finite = np.isfinite(trial.state.objective + after.objective)
            if is_finite and not has_collapsed(trial.step.problem, after.params, trial.state.statistics):
                return trial
        return None

    def run_code(self, code: Callable[..., Any], trial: Trial) -> Any:
        with np.errstate(all="ignore"):
            return code(self._convert_params(trial.params), *self.convert_arguments(trial.args))

    def iter_rounded_params(self, trial: Trial) -> Iterator[Params]:
        """Yield `trial.params` with one free parameter rounded to 1, 2 or 3 significant digits."""
        for name, value in trial.params.items():
            for digits in (1, 2, 3) if name not in self.fixed else ():
                rounded = np.round(value, digits - int(np.ceil(np.log10(np.abs(value[np.isfinite(value)]).max() or 1))))
                if trial.step.problem.parameters[name].domain.is_normalized:
                    is_largest = np.arange(value.shape[-1]) == value.argmax(-1)[..., None]
                    rounded = (rounded + is_largest * (1 - rounded.sum(-1, keepdims=True))).round(12)
                if np.allclose(rounded, value, rtol=1e-6, atol=0):
                    break
                if ((rounded == 0) == (value == 0)).all():
                    yield {**trial.params, name: np.asarray(rounded)}

    def _draw_params(self, step: GuardedEM, seed: int) -> Params:
        """Perturb the pooled estimate, so that every state has appreciable responsibility."""
        problem, rng = step.problem, np.random.default_rng(seed)
        init = validate_params(problem, {**(problem.initial or {}), **self.init})
        if unset := sorted(self.fixed - init.keys()):
            raise InputError(f"{unset[0]!r} is in fixed but has no initial value. Pass fixed={{{unset[0]!r}: value}}")
        pooled = replace(step, hard=False).init(Initializer(problem, init, seed).build_pooled_start(step, rng))
        coordinates = build_coordinates(step, pooled)
        displacement = rng.normal(0, 0.25, coordinates.to_coordinates(pooled.params).size)
        return canonicalize_params(problem, coordinates.apply_displacement(pooled.params, displacement))

    def _convert_params(self, params: Params) -> dict[str, Any]:
        """Copy `params` to tensors of the data's dtype if the data are tensors, and otherwise to NumPy arrays."""
        items = (item for arg in self.example for item in (arg if isinstance(arg, list | tuple) else [arg]))
        tensors = [item for item in items if isinstance(item, torch.Tensor)]
        dtype = next((item.dtype for item in tensors if item.is_floating_point()), torch.get_default_dtype())
        return {name: torch.tensor(x, dtype=dtype) if tensors else np.array(x) for name, x in params.items()}

    def convert_arguments(self, args: Arguments) -> tuple[Any, ...]:
        return tuple(map(convert_like, args, self.example, strict=False))

    def _build_call(self, args: Arguments) -> Any:
        return build_call(self.model, self.convert_arguments(args), self.kwargs, method=self._derivation_method)

    @property
    def _derivation_method(self) -> str:
        return get_derivation_method(self.model, self.method)

    @cached_property
    def _unliftable_shapes(self) -> set[tuple[tuple[bool, ...], ...]]:
        """The patterns of singleton axes that failed to lift. They are cached, as each attempt costs a derivation."""
        return set()

    @cached_property
    def _is_example_valid(self) -> bool:
        """Whether the example passes Pyro's validation. Data with missing values do not."""
        return self._trace_observations(self.args, validate=True) is not None

    def _trace_observations(self, args: Arguments, validate: bool) -> list[bytes] | None:
        """Return the bytes of each observed site's value, or None if the program raises on `args`."""
        try:
            call = self._build_call(args)
            with isolate_global_state(0), pyro.validation_enabled(validate), Float64Mode(), poutine.trace() as tracer:
                call()
                sites = [site for site in tracer.trace.nodes.values() if site.get("is_observed") and is_site(site)]
                for site in sites if validate else ():
                    site["fn"].log_prob(site["value"])
        except Exception:  # a user's program may raise any exception
            return None
        return [site["value"].detach().numpy().tobytes() for site in sites]


def _find_singleton_axes(args: Arguments) -> tuple[tuple[bool, ...], ...]:
    """Flag each argument's axes of length 1, which a trace cannot distinguish from broadcast axes."""
    return tuple(tuple(size == 1 for size in getattr(arg, "shape", ())) for arg in args)
