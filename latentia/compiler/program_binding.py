"""Bind a Pyro program to its data: by its compiled plan or, if it cannot be lifted, by generalised EM."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from latentia.algebra.assumptions import RewriteLimitError
from latentia.compiler.bound_model import BoundModel, ContinuousLatents
from latentia.compiler.compilation import compile_call
from latentia.compiler.program_calls import build_call, simulate_call, to_arrays, trace_call
from latentia.compiler.variants import ModelVariant
from latentia.derivations.program import UnliftableError
from latentia.errors import InputError
from latentia.inference.engines.enumeration import EnumeratedProgram
from latentia.inference.engines.generalised import GeneralisedEngine
from latentia.inference.engines.pyro_engine import build_pyro_engine
from latentia.inference.engines.site_layout import SiteLayout
from latentia.inference.plans.operations import RowIndex
from latentia.inference.problem import Engine, Params, Problem
from latentia.lifting.continuous_latents import find_continuous_latents
from latentia.lifting.execution import ProgramCall
from latentia.lifting.loop_rolling import roll_numbered_latents, strip_counters
from latentia.lifting.tracing import ProgramTrace, trace_program


def bind_program(call: ProgramCall, method: str) -> BoundModel:
    trace, simulate = trace_call(call), partial(simulate_call, call)
    latents = ContinuousLatents(find_continuous_latents(trace), frozenset(trace.initial))
    try:
        compiled = compile_call(call, trace, method)
    except (UnliftableError, RewriteLimitError) as reason:
        if method not in ("em", "map"):
            raise InputError(f"method {method!r} needs the program's formulas, but {reason}") from None
        _require_nested_plates(trace)
        engine = GeneralisedEngine(EnumeratedProgram(call, trace), has_priors=method == "map")
        try:
            problem = engine.build_problem(to_arrays(trace.trial | trace.initial))
        except InputError as error:
            raise InputError(f"{error}. Nor can the program be compiled: {reason}") from error
        return BoundModel(problem, engine.get_engine, simulate, str(reason), replace(latents, is_lifted=False))
    return BoundModel(compiled.problem, compiled.build_reference_engine, simulate, continuous_latents=latents)


def _require_nested_plates(trace: ProgramTrace) -> None:
    """Enumeration gives all the entries of a plate one value at a time, which is valid only inside that plate."""
    plates = {site.name: site.plates for site in trace.latents}
    for site in trace.sites:
        for latent in sorted(site.latent_names):
            if outside := [plate for plate in plates[latent] if plate not in site.plates and plate[2] > 1]:
                raise InputError(
                    f"site {site.name!r} reads the latent {latent!r} outside its plate {outside[0][0]!r}, so the "
                    "latent's entries are not independent and cannot be summed out"
                )


def build_variant_reference(
    variant: ModelVariant, arguments: Mapping[str, Any], rows: RowIndex, problem: Problem
) -> Engine:
    """Return the Pyro engine for a built-in that was bound without being traced."""
    call = build_call(variant.program, (), arguments, method=variant.method)
    trace = trace_program(call)
    return build_pyro_engine(call, trace, SiteLayout(roll_numbered_latents(trace.latents), {}, rows), problem)


def simulate_variant(
    variant: ModelVariant, arguments: Mapping[str, Any], rows: RowIndex, params: Params, seed: int
) -> dict[str, Any]:
    """Sample every site of a built-in. An HMM's sites `x_0`, `x_1`, … become one array `x`, in the order of `rows`."""
    samples = simulate_call(build_call(variant.program, (), arguments, method=variant.method), params, seed)
    if not variant.is_chain:
        return samples
    stems = dict.fromkeys(map(strip_counters, samples))
    return {
        stem: rows.select_rows(np.stack([samples[f"{stem}_{t}"] for t in range(rows.grid[1])], 1)) for stem in stems
    }
