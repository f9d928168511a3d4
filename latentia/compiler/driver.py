"""The compiler's entry points. Torch and SymPy are imported only if a program must be traced or a plan compiled."""

from collections.abc import Mapping
from typing import Any

from latentia.compiler.bound_model import BoundModel
from latentia.compiler.model_registry import BUILT_INS, Model
from latentia.compiler.plan_cache import get_or_compile_plan
from latentia.compiler.variants import build_plan_inputs
from latentia.inference.plans.binding import build_problem, build_row_index
from latentia.inference.plans.plan import RowUpdate
lazy from latentia.compiler.compilation import compile_row_update, compile_variant
lazy from latentia.compiler.program_binding import bind_program, build_variant_reference, simulate_variant
lazy from latentia.compiler.program_calls import build_call


def bind_model(
    model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any], method: str = "em", seed: int = 0
) -> BoundModel:
    """Bind `model(*args, **kwargs)` to the plan for `method`. A mixture or HMM given by name is not traced."""
    built_in = BUILT_INS.get(model) if isinstance(model, str) else None
    if built_in is None or not built_in.has_variants:
        return bind_program(build_call(model, args, kwargs, seed, method), method)
    _, arguments, variant = built_in.validate_call(args, kwargs, method)
    assert variant is not None
    plan = get_or_compile_plan(repr(variant), lambda: compile_variant(variant))
    values = build_plan_inputs(plan, arguments)
    rows = build_row_index(plan, values)
    return BoundModel(
        build_problem(plan, values, rows, None, dict),
        lambda problem: build_variant_reference(variant, arguments, rows, problem),
        lambda params, seed: simulate_variant(variant, arguments, rows, params, seed),
    )


def get_row_update(method: str) -> RowUpdate:
    """Return the derived update of a translation table, in the form that a sparse table can run."""
    return get_or_compile_plan(f"row {method}", lambda: compile_row_update(method))
