"""The entry point of lifting: from a `ProgramTrace` to a `Program` and its data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from latentia.algebra.bound_indices import rename_for_display
from latentia.algebra.substitution import map_terms, rename_variables
from latentia.derivations.program import Program, UnliftableError, get_stem
from latentia.lifting import loop_rolling
from latentia.lifting.assembly import assemble_program
from latentia.lifting.distributions import require_formula
from latentia.lifting.interpreter import VariableTable
from latentia.lifting.loop_rolling import LoopIndex, RolledLatent
from latentia.lifting.sites import (
    AlignedGroup,
    align_group,
    build_sites,
)
from latentia.lifting.symbol_names import SymbolAllocator, choose_symbol_names
from latentia.lifting.tensors import DataArray
from latentia.lifting.tracing import ProgramTrace

MAX_CELL_COUNT = 10**8  # a site outside the latents' plates is broadcast over their rows
MAX_LATENT_COUNT = 6  # in one row; their joint state is enumerated


@dataclass(frozen=True)
class LiftedProgram:
    program: Program
    data: Mapping[str, Any]  # arrays, by the name of their variable
    sizes: Mapping[str, int]
    latents: Sequence[RolledLatent]  # they map the program's sites to rows
    steps: Mapping[str, LoopIndex]  # each site's index in the latents' loops


def lift_program(trace: ProgramTrace) -> LiftedProgram:
    """Return the symbolic form of `trace`, or raise `UnliftableError` with the reason that it has none."""
    if trace.unsupported_reason:
        raise UnliftableError(trace.unsupported_reason)
    for record in trace.sites:
        with annotate_site_errors(record.name):
            require_formula(record.family)
    latents = loop_rolling.roll_latents(trace.latents)
    _check_size_limits(trace, latents)

    variables, aligned_groups = VariableTable(trace, latents), []
    groups = loop_rolling.group_sites(trace.sites, latents)
    # Latent sites go first, so that a padding mask is interpreted as lengths wherever it recurs.
    for group in sorted(groups, key=lambda group: group.records[0].kind != "latent"):
        with annotate_site_errors(group.records[0].name):
            aligned_groups.append(align_group(group, variables))
    allocator = _assign_axis_symbols(variables, aligned_groups)
    scaled_sites = []
    for aligned_group in aligned_groups:
        with annotate_site_errors(aligned_group.group.records[0].name):
            scaled_sites += build_sites(aligned_group, variables)
    program = assemble_program(scaled_sites, variables)

    quantities = (*program.latents, *program.parameters, *program.data)
    final_names = choose_symbol_names(quantities, (*program.sites, *program.priors), variables, allocator)
    owners = {final_names[q.var.name]: variables.owners[get_stem(q.var)] for q in program.data}
    data = {name: owner.array for name, owner in owners.items() if isinstance(owner, DataArray)}
    row_axes = variables.axes[variables.register_latent(latents[0]).name]
    roots = [axis.root for axis in (*row_axes, *_collect_axes(variables, aligned_groups))]
    letters = {root.build_range(root.index_symbol).hi: root.index_symbol for root in roots}
    program = map_terms(program, lambda term: rename_for_display(rename_variables(term, final_names), letters))
    loops = latents[0].loops
    return LiftedProgram(
        replace(program, letters=letters, has_missing_values=any(np.isnan(array).any() for array in data.values())),
        data,
        {root.size_symbol.name: root.length for root in roots if not root.is_fixed},
        latents,
        {
            record.name: step[: len(loops)] if aligned.group.loops[:1] == loops[:1] else ()
            for aligned in aligned_groups
            for record, step in zip(aligned.group.records, aligned.group.steps, strict=True)
        },
    )


def _check_size_limits(trace: ProgramTrace, latents: Sequence[RolledLatent]) -> None:
    if not latents:
        raise UnliftableError("there is no discrete latent")
    if len(latents) > MAX_LATENT_COUNT:
        raise UnliftableError(
            f"site {latents[-1].name!r}: there are {len(latents)} latents with distinct names or shapes; "
            f"expected at most {MAX_LATENT_COUNT}"
        )
    first = latents[0]
    for record in trace.sites:
        if record.kind == "observed" and not record.latent_names and set(record.plates).isdisjoint(first.record.plates):
            cell_count = prod(record.shape) * prod(first.record.shape) * len(first.steps)
            if cell_count > MAX_CELL_COUNT:
                raise UnliftableError(
                    f"site {record.name!r}: it is in no plate of the latents, and broadcasting it over their rows "
                    f"takes {cell_count:,} cells; expected at most {MAX_CELL_COUNT:,}"
                )


@contextmanager
def annotate_site_errors(site_name: str) -> Iterator[None]:
    """Prefix the message of any `UnliftableError` with `site_name`."""
    try:
        yield
    except UnliftableError as error:
        raise UnliftableError(f"site {site_name!r}: {error}") from None


def _collect_axes(variables: VariableTable, aligned_groups: Sequence[AlignedGroup]) -> list[Any]:
    in_sites = (axis for s in aligned_groups for t in s.tensors.values() for axis in t.axes)
    in_loops = (loop.axis for s in aligned_groups for loop in s.group.loops)
    in_variables = (axis for axes in variables.axes.values() for axis in axes)
    return [axis for axis in (*in_variables, *in_sites, *in_loops, *(z.value_axis for z in variables.latents)) if axis]


def _assign_axis_symbols(variables: VariableTable, aligned_groups: Sequence[AlignedGroup]) -> SymbolAllocator:
    """Name every axis by its role, and return the allocator that holds the symbols used."""
    allocator = SymbolAllocator()
    sources = [owner for owner in variables.owners.values() if isinstance(owner, DataArray)]
    rows = variables.axes[variables.register_latent(variables.latents[0]).name]
    latent = variables.latents[0]
    is_chain = any(len(record.latent_names & latent.steps.keys()) > 1 for record in variables.trace.latents)
    # In an alignment the latent is a position in the rows of the data.
    is_alignment = len(rows) > 1 and any(
        [axis.root for axis in source.axes] == [rows[0].root, latent.value_axis.root] and source.indexed_axis
        for source in sources
    )
    allocator.assign_axis_symbols("row", rows[: -1 if is_chain else None][:1])
    allocator.assign_axis_symbols("word" if is_alignment else "step", rows)
    allocator.assign_axis_symbols(
        "position" if is_alignment else "state", (latent.value_axis for latent in variables.latents)
    )
    allocator.assign_axis_symbols("code", (source.indexed_axis for source in reversed(sources) if source.indexed_axis))
    allocator.assign_axis_symbols("column", _collect_axes(variables, aligned_groups))
    allocator.used_symbols |= {r"\alpha", r"\beta"} if is_chain else set()
    return allocator
