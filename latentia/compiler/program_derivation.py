"""From a model to its derivation. No plan is generated."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from latentia.algebra.assumptions import RewriteLimitError
from latentia.compiler.bound_model import ContinuousLatents
from latentia.compiler.examples import build_variant_example
from latentia.compiler.lifting_check import check_lifting
from latentia.compiler.model_registry import Model, find_built_in
from latentia.compiler.program_calls import build_call, trace_call
from latentia.derivations.em import DerivedAlgorithm
from latentia.derivations.methods import METHODS
from latentia.derivations.program import UnliftableError
from latentia.errors import InputError
from latentia.lifting.continuous_latents import find_continuous_latents
from latentia.lifting.lift import lift_program
from latentia.lifting.tracing import ProgramTrace


def derive_model(model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any], method: str) -> DerivedAlgorithm:
    """Derive `method` for `model(*args, **kwargs)`. The steps have no verdicts yet."""
    if (built_in := find_built_in(model)) and (variant := built_in.validate_call(args, kwargs).variant):
        # The variant determines the formulas, so a small example replaces the data.
        model, args, kwargs = variant.program, (), build_variant_example(variant)
    trace = trace_call(build_call(model, args, kwargs, method=method))
    with report_unliftable():
        return derive_algorithm(trace, method)


def derive_algorithm(trace: ProgramTrace, method: str) -> DerivedAlgorithm:
    """Lift `trace`, check the lifted densities against Pyro's, and derive `method`."""
    if method in ("em", "map"):
        ContinuousLatents(find_continuous_latents(trace)).require_integration(method)
    lifted = lift_program(trace)
    check_lifting(lifted, trace, has_priors=method != "em")
    return METHODS[method](lifted.program)


@contextmanager
def report_unliftable() -> Iterator[None]:
    """Turn a failure to lift or to derive into an `InputError`."""
    try:
        yield
    except (UnliftableError, RewriteLimitError) as reason:
        raise InputError(f"the program's formulas cannot be written down: {reason}") from None
