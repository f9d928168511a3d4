"""Assemble symbolic sites into a `Program`, and check that they share the latents' plates and loops."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from sympy import Mul, S, Tuple

from latentia.algebra.assumptions import Assumptions, is_in_range
from latentia.algebra.substitution import collect_variable_names, map_terms
from latentia.algebra.terms import Term, Var
from latentia.derivations.program import Program, Quantity, Site, UnliftableError, get_stem
from latentia.distributions import Density
from latentia.lifting import links
from latentia.lifting.interpreter import VariableTable
from latentia.lifting.loop_rolling import RolledLatent
from latentia.lifting.matrices import to_multivariate_normal
from latentia.lifting.sites import (
    ScaledSite,
    bind_scope,
    convert_masks_to_bounds,
    is_length_indicator,
    simplify_site,
)
from latentia.lifting.tensors import DataArray
from latentia.lifting.variables import declare_quantity, infer_domains
from latentia.verifier.claims import Fact
from latentia.verifier.proof_search import build_assumptions


def assemble_program(scaled_sites: Sequence[ScaledSite], variables: VariableTable) -> Program:
    """Declare the variables of `scaled_sites`, reparameterise and simplify the sites, and validate their plates."""
    if any(site.is_prior and site.scale != 1 for site in scaled_sites):
        raise UnliftableError("a prior is inside poutine.scale")
    factors, scales, are_priors = (tuple(column) for column in zip(*scaled_sites, strict=True))
    vectors = {var for site in factors for var in site.density.atoms(Var) if var.shape[1:] == (1,)}
    vector_parameters = {get_stem(var) for var in vectors if isinstance(variables.owners.get(get_stem(var)), str)}
    factors = tuple(to_multivariate_normal(site, vector_parameters) for site in factors)
    # The only unregistered variables are the vectors of ones that `to_vector_term` introduces.
    for ones in {var for site in factors for var in site.density.atoms(Var) if get_stem(var) not in variables.owners}:
        axis = next(axis for axes in variables.axes.values() for axis in axes if axis.size == ones.shape[0])
        variables.owners[ones.name], variables.axes[ones.name] = (
            DataArray("ones", np.ones(axis.length), (axis,)),
            (axis,),
        )
    quantities = _declare_quantities(factors, scales, variables)
    owners = {name: variables.owners[get_stem(q.var)] for name, q in quantities.items()}
    prior_names = {record.name for record in variables.trace.sites if record.kind == "prior"}
    for name in (name for name, owner in owners.items() if isinstance(owner, str) and owner not in prior_names):
        factors, quantities[name] = _reparameterise_factors(factors, quantities[name])

    latents, parameters, data = (
        tuple(q for name, q in quantities.items() if isinstance(owners[name], owner_type))
        for owner_type in (RolledLatent, str, DataArray)
    )
    program = Program((), latents, parameters, data, {})
    assumptions = build_assumptions(program.context)
    factors = tuple(
        convert_masks_to_bounds(simplify_site(map_terms(site, links.expand_link_functions), assumptions), assumptions)
        for site in factors
    )
    program = replace(
        program,
        sites=tuple(site for site, is_prior in zip(factors, are_priors, strict=True) if not is_prior),
        priors=tuple(site for site, is_prior in zip(factors, are_priors, strict=True) if is_prior),
        facts=tuple(_iter_side_conditions(factors)),
    )
    weight = _extract_row_weight(program, [site.scale for site in scaled_sites if not site.is_prior])
    return _validate_plate_structure(replace(_restrict_latent_supports(program, assumptions), weight=weight))


def _iter_side_conditions(factors: Sequence[Site]) -> Iterator[Fact]:
    for site in factors:
        if isinstance(density := site.density, Density):
            for lhs, relation, rhs in density.family.side_conditions(*density.args[1:]):
                if (rhs - lhs).has(Var):
                    yield Fact(lhs, relation, rhs, site.ranges)


def _declare_quantities(
    factors: Sequence[Site], scales: Sequence[Term], variables: VariableTable
) -> dict[str, Quantity]:
    """Declare each variable in `factors` and `scales`, in the order in which the program declared or first used it."""
    terms = Tuple(*scales, *(Tuple(s.density, s.subject, s.mask, *(hi for _, _, hi in s.ranges)) for s in factors))
    first_use = list(variables.owners)
    declarations = list(variables.trace.trial)

    def get_sort_key(var: Var) -> tuple[int, int, str]:
        owner = variables.owners.get(get_stem(var))
        return (
            declarations.index(owner) if isinstance(owner, str) else 0,
            first_use.index(get_stem(var)) if owner else 0,
            var.name,
        )

    members = {var.name: var for var in sorted(terms.atoms(Var), key=get_sort_key)}
    roles = infer_domains(factors)
    quantities = {name: declare_quantity(var, variables, roles) for name, var in members.items()}
    parameters = [q.name for q in quantities.values() if isinstance(variables.owners[get_stem(q.var)], str)]
    if repeated := [name for name in parameters if parameters.count(name) > 1]:
        raise UnliftableError(f"parameter {repeated[0]!r} is used both as a vector or matrix and elementwise")
    return quantities


def _reparameterise_factors(factors: tuple[Site, ...], parameter: Quantity) -> tuple[tuple[Site, ...], Quantity]:
    terms = Tuple(*(Tuple(site.density, *site.arguments) for site in factors))
    terms, parameter = links.reparameterise_by_link(terms, parameter, parameter.declaration.domain)
    factors = tuple(
        replace(site, density=new[0], arguments=new.args[1:]) for site, new in zip(factors, terms, strict=True)
    )
    return factors, links.constrain_to_simplex(
        [term for site in factors for term in site.arguments or (site.density,)], parameter
    )


def _get_latent_sites(program: Program, latent: Quantity) -> list[Site]:
    return [site for site in program.sites if site.subject.has(Var) and _get_subject_name(site) == latent.var.name]


def _get_subject_name(site: Site) -> str:
    return max(site.subject.atoms(Var), key=lambda var: len(collect_variable_names(var))).name


def _extract_row_weight(program: Program, scales: Sequence[Term]) -> Term:
    """Return the weight of each row or sequence: the scale on every site, times the mask that all sites share."""
    masks = {site.mask for latent in program.latents for site in _get_latent_sites(program, latent)}
    weight = scales[0] * min(masks, key=str)
    is_covered = all(
        set(Mul.make_args(mask)) - {1} <= set(Mul.make_args(site.mask)) for mask in masks for site in program.sites
    )
    unit_indices = {s.index for s in program.rows[: -1 if program.lags else None][:1]}
    is_data_only = collect_variable_names(weight) <= {q.var.name for q in program.data}
    if (
        len(set(scales)) > 1
        or len(masks) > 1
        or not is_covered
        or not is_data_only
        or not weight.free_symbols <= unit_indices
    ):
        raise UnliftableError(
            f"site {program.sites[0].name!r}: a latent is masked or scaled, but neither as padding nor as a row weight"
        )
    return weight


def _restrict_latent_supports(program: Program, assumptions: Assumptions) -> Program:
    """Restrict each latent of `program` to the steps and the values that are not padding."""
    latents, factors = [], list(program.sites)
    for latent in program.latents:
        latent_sites, (lo, hi) = _get_latent_sites(program, latent), latent.declaration.bounds or (S.One, S.One)
        longest = max(latent_sites, key=lambda site: sum(s.lo != s.hi for s in site.ranges))
        ends = {s.index: s.hi for s in longest.ranges if s.lo != s.hi and s.hi.has(Var)}
        ranges = tuple(s._replace(hi=ends.get(s.index, s.hi)) for s in latent.ranges)
        indicators = [
            [f for f in Mul.make_args(site.density) if is_length_indicator(f, latent.var, hi, assumptions)]
            for site in latent_sites
        ]
        indicator = (
            indicators[0][0]
            if indicators[0] and all(site_indicators == indicators[0] for site_indicators in indicators)
            else S.One
        )
        for site in latent_sites:
            factors[factors.index(site)] = replace(site, density=site.density / indicator, mask=S.One)
        bounds = (lo, hi if indicator == 1 else indicator.args[1])
        latents.append(replace(latent, declaration=replace(latent.declaration, ranges=ranges, bounds=bounds)))
    return replace(program, sites=tuple(factors), latents=tuple(latents))


def _validate_plate_structure(program: Program) -> Program:
    """Return `program` if all its sites are in the latents' plates and loops, else raise `UnliftableError`."""
    assumptions, rows = build_assumptions(program.context), {s.index: s for s in program.rows}
    for latent in program.latents:
        if latent.ranges != program.rows or not rows:
            raise UnliftableError(f"site {latent.name!r}: the latents are not all in the same plates and loops")
    latents_by_name = {latent.var.name: latent for latent in program.latents}
    for site in program.sites:
        for latent_entry in (var for var in site.factor.atoms(Var) if var.name in latents_by_name):
            offsets = [index - row for index, row in zip(latent_entry.indices, rows, strict=True)]
            if any(offset != 0 for offset in offsets[:-1]) or not offsets[-1].is_Integer:
                latent_name = latents_by_name[latent_entry.name].name
                raise UnliftableError(f"site {site.name!r}: it reads the latent {latent_name!r} of another row")
        row_ranges = [s for s in site.ranges if s.index in rows]
        is_inside = all(is_in_range(rows[s.index], s.index, bind_scope(assumptions, site.ranges)) for s in row_ranges)
        if not is_inside or [s.index for s in row_ranges] != list(rows)[: len(row_ranges)]:
            raise UnliftableError(f"site {site.name!r}: its indices extend beyond the latents' plates and loops")
    for site in program.priors:
        if (
            collect_variable_names(site.density) & latents_by_name.keys()
            or {s.index for s in site.ranges} >= rows.keys()
        ):
            raise UnliftableError(f"site {site.name!r}: a continuous latent in each row cannot be summed out")
    return program
