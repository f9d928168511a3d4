"""Build, trace and simulate a call of a Pyro program."""

import inspect
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pyro import poutine

from latentia import models
from latentia.compiler.arrays import to_wide_array
from latentia.compiler.model_registry import Model, find_built_in
from latentia.errors import InputError
from latentia.inference.engines.enumeration import to_tensors
from latentia.inference.problem import Params
from latentia.lifting.execution import ProgramCall, SubstituteMessenger, is_site, isolate_global_state
from latentia.lifting.loop_rolling import get_name_pattern
from latentia.lifting.tracing import ProgramTrace, trace_program


def build_call(
    model: Model, args: tuple[Any, ...], kwargs: Mapping[str, Any], seed: int = 0, method: str = "em"
) -> ProgramCall:
    """Return `model(*args, **kwargs)` with its arrays as tensors. A built-in also gets the prior for `method`."""
    if built_in := find_built_in(model):
        program, arguments, variant = built_in.validate_call(args, kwargs, method)
        if variant is not None and variant.family != "categorical":
            arguments["x"] = np.asarray(arguments["x"], float)
        model, args = getattr(models, program), ()
        kwargs = {
            name: to_wide_array(value, name) if isinstance(value, list | tuple) else value
            for name, value in arguments.items()
        }
    if not callable(model):
        raise InputError(f"a model is a Pyro program or a built-in's name, not {model!r}")
    try:
        inspect.signature(model).bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"{getattr(model, '__name__', 'the model')}: {error}") from None
    return ProgramCall(model, tuple(map(_convert_to_tensors, args)), _convert_to_tensors(dict(kwargs)), seed)


def _convert_to_tensors(value: Any) -> Any:
    """Convert the arrays in `value` to tensors, with floats as float64. Other values pass through."""
    if isinstance(value, torch.Tensor):
        return value.detach().double() if value.is_floating_point() else value
    if isinstance(value, np.ndarray) or hasattr(value, "to_numpy"):
        values = np.asarray(value)
        if values.dtype.kind != "b":
            values = to_wide_array(values if values.dtype.kind in "iu" else value, "data")
        return torch.from_numpy(np.array(values, order="C"))
    if type(value) in (list, tuple) and any(hasattr(item, "shape") for item in value[:1]):
        return type(value)(map(_convert_to_tensors, value))
    return {key: _convert_to_tensors(item) for key, item in value.items()} if type(value) is dict else value


def to_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


def trace_call(call: ProgramCall) -> ProgramTrace:
    """Trace `call`. Raise `InputError` if it observes nothing, or has a continuous latent for each row."""
    trace = trace_program(call)
    observed = [site for site in trace.sites if site.kind == "observed"]
    if not observed:
        raise InputError("the program observes nothing: give a sample statement its obs=")
    step_counts = Counter(get_name_pattern(site.name) for site in trace.sites)
    max_step_count = max(step_counts[get_name_pattern(site.name)] for site in observed)
    row_plates = {plate for site in observed for plate in site.plates[:1]}
    for site in (site for site in trace.sites if site.kind == "prior"):
        # A document's topic proportions are not per row, since many latents share them.
        is_shared = any(set(site.plates) < set(latent.plates) for latent in trace.latents)
        is_in_row_plate = not row_plates.isdisjoint(site.plates[-1:]) and not is_shared
        is_in_row_loop = step_counts[get_name_pattern(site.name)] >= max(max_step_count - 1, 10)
        if is_in_row_plate or is_in_row_loop:
            raise InputError(f"site {site.name!r} is a continuous latent for each row, which cannot be summed out")
    return trace


def simulate_call(call: ProgramCall, params: Params, seed: int) -> dict[str, Any]:
    """Run `call` at `params` with nothing observed, and return the value of each other sample site."""
    with (
        isolate_global_state(seed),
        poutine.trace() as tracer,
        SubstituteMessenger(to_tensors(params)),
        poutine.uncondition(),
    ):
        call()
    sites = (site for site in tracer.trace.nodes.values() if site["type"] == "sample" and is_site(site))
    return {
        site["name"]: site["value"].numpy() for site in sites if site["name"] not in params and site["value"].numel()
    }
