"""A model's complete-data likelihood p(x, z | θ), and the marginal likelihood p(x | θ) that sums out the latents."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from sympy import Add, Mul, Pow, S, Tuple, exp, gamma, log, loggamma

from latentia.algebra.assumptions import Assumptions, is_positive
from latentia.algebra.substitution import (
    collect_variable_names,
    make_fresh_index,
    map_arguments,
    map_terms,
    rename_variables,
    substitute_symbols,
)
from latentia.algebra.terms import AtMost, Delta, Det, IndexRange, Paths, Prod, Sum, SumPaths, Term, Var, make_index
from latentia.derivations.program import (
    Program,
    Site,
    build_simplex_facts,
    get_stem,
    merge_reductions,
    reduce_over,
    widen_range,
)
from latentia.derivations.steps import DerivationBuilder
from latentia.distributions import Density

OLD = r"^{\mathrm{old}}"
type State = tuple[Var, IndexRange]  # one entry of a latent, such as z_n, and the range of its value k


class Probabilities(NamedTuple):
    """The symbols p(x, z | θ), p(x | θ) and p(z | x, θ) for one value of θ."""

    joint: Var
    likelihood: Var
    posterior: Var


class SitePartition(NamedTuple):
    inner: list[Site]  # indexed by every row index
    outer: list[Site]  # the others, such as a factor for each sentence when the rows are words


class DensityGroup(NamedTuple):
    """Densities at given values of the latents, which share a mask, those latents and their ranges."""

    mask: Term
    states: tuple[State, ...]
    ranges: tuple[IndexRange, ...]
    densities: list[Term]


def create_probability_symbols(program: Program, theta: str) -> Probabilities:
    """Spell the symbols with the letters of the observations and latents of `program`, and the LaTeX `theta`."""
    latents = {latent.var.name for latent in program.latents}
    subjects = collect_variable_names(Tuple(*(site.subject for site in program.sites)))
    if any(site.family == "factor" for site in program.sites):  # the data that a latent indexes have a density too
        subjects |= {
            var.name for var in program.joint.atoms(Var) if collect_variable_names(Tuple(*var.indices)) & latents
        }
    observed = [q.var for q in program.data if q.var.name in subjects and not is_row_limit(q.var, program)]
    x = ", ".join(map(get_stem, observed)) or "x"
    z = ", ".join(get_stem(latent.var) for latent in program.latents)
    return Probabilities(
        Var(rf"p({x}, {z} \mid {theta})"), Var(rf"p({x} \mid {theta})"), Var(rf"p({z} \mid {x}, {theta})")
    )


def is_row_limit(var: Var, program: Program) -> bool:
    """Whether `var` is the upper limit of a row index, as a sequence length is."""
    return any(var.name in collect_variable_names(s.hi) for s in program.rows)


def substitute_old_parameters(program: Program) -> Program:
    """Return `program` with θ^old in place of each parameter θ, so that the M-step does not differentiate it."""
    old_names = {q.var.name: q.var.name.replace(get_stem(q.var), get_stem(q.var) + OLD, 1) for q in program.parameters}
    return map_terms(program, lambda term: rename_variables(term, old_names))


def reduce_over_latents(program: Program, body: Term, paths: type[Paths] = SumPaths) -> Term:
    """Sum or, with `paths=MaxPaths`, maximise `body` over every joint value of all the latents."""
    for latent in reversed(program.latents):
        body = paths.over(body, latent.var, *latent.bounds, latent.ranges)
    return body


def find_states(program: Program, term: Term) -> tuple[State, ...]:
    """Return the latents in `term`, each with an index for its value: z_{t−1} with j comes before z_t with k."""
    value_ranges = [IndexRange(make_index("_"), *latent.bounds) for latent in program.latents]
    value_indices: list[Term] = []
    for values in value_ranges:
        value_indices.append(make_fresh_index(program.letters[widen_range(values, program).hi], value_indices))
    # A lagged latent may not share an index with any latent of the current row.
    used_indices = {*program.letters.values(), *value_indices}
    states: list[State] = []
    for latent, values, k in zip(program.latents, value_ranges, value_indices, strict=True):
        cells = {var for var in term.atoms(Var) if var.name == latent.var.name}
        for cell in sorted(cells - {latent.var}, key=str):
            j = make_fresh_index(k if make_index("j") in used_indices else make_index("j"), used_indices)
            used_indices.add(j)
            states.append((cell, values._replace(index=j)))
        if latent.var in cells:
            states.append((latent.var, values._replace(index=k)))
    return tuple(states)


def get_row_states(program: Program) -> tuple[State, ...]:
    """Return the `State` of every latent of one row."""
    return find_states(program, Tuple(*(latent.var for latent in program.latents)))


def substitute_states(term: Term, cells: Iterable[State]) -> Term:
    """Replace each latent in `cells` by its value index. Placeholders keep a sum in `term` from capturing it."""
    values = {cell: s.index for cell, s in cells}
    placeholders = {cell: make_index(f"_s{n}") for n, cell in enumerate(values)}
    return substitute_symbols(term.xreplace(placeholders), {placeholders[cell]: k for cell, k in values.items()})


def build_indicator(cells: Iterable[State]) -> Term:
    return Mul(*(Delta(cell, s.index) for cell, s in cells))


def join_ranges(site: Site, cells: Iterable[State]) -> tuple[IndexRange, ...]:
    return (*site.ranges, *(s for _, s in cells))


def expand_log(term: Term, assumptions: Assumptions) -> Term:
    """Return log(`term`) with densities written out and products split into sums. Nothing is multiplied out."""
    if isinstance(term, Density):
        return _split_logs(term.build_log_density(), assumptions)
    if isinstance(term, exp):
        return term.exp
    if isinstance(term, gamma):
        return loggamma(term.args[0])
    if isinstance(term, Prod):
        return Sum(expand_log(term.body, assumptions.enter_ranges(term.index_range)), *term.index_range)
    if isinstance(term, Det) and isinstance(term.body, Pow):
        return term.body.exp * log(Det(term.body.base))
    if isinstance(term, Pow) and is_positive(term.base, assumptions):
        return term.exp * expand_log(term.base, assumptions)
    if isinstance(term, Mul) and not term.is_number and all(is_positive(factor, assumptions) for factor in term.args):
        return Add(*(expand_log(factor, assumptions) for factor in term.args))
    return log(term)


def _split_logs(term: Term, assumptions: Assumptions) -> Term:
    if isinstance(term, log):
        return expand_log(term.args[0], assumptions)
    return map_arguments(term, lambda arg: _split_logs(arg, assumptions))


def multiply_row_factors(sites: Sequence[Site], rows: Sequence[IndexRange]) -> Term:
    """Return the product of `sites` at one of `rows`. A site with a narrower range gets an indicator as exponent."""
    factors, row_ranges = [], {s.index: s for s in rows}
    for site in sites:
        mask = S.One
        for s, row in ((s, row_ranges[s.index]) for s in site.ranges if s.index in row_ranges):
            if not _is_at_most(s.lo, row.lo):
                mask *= AtMost(s.lo, s.index)
            if not _is_at_most(row.hi, s.hi) and (row.hi != 1 or s.hi.is_Add):  # 1 ≤ T always holds
                mask *= AtMost(s.index, s.hi)
        factors.append(reduce_over(Prod, site.factor, (s for s in site.ranges if s.index not in row_ranges)) ** mask)
    return Mul(*factors)


def _is_at_most(a: Term, b: Term) -> bool:
    return bool((b - a).is_Integer and a - b <= 0)


def partition_sites(program: Program) -> SitePartition:
    indices = {s.index for s in program.rows}
    inner = [site for site in program.sites if indices <= {s.index for s in site.ranges}]
    return SitePartition(inner, [site for site in program.sites if site not in inner])


def derive_joint_density(builder: DerivationBuilder, program: Program) -> None:
    """Define p(x, z | θ), expand its logarithm, and define p(x | θ)."""
    p, sites = create_probability_symbols(program, r"\theta"), program.sites
    if any(site.padded_ranges for site in sites):
        padded = [(site.factor ** _build_padding_mask(site), site.padded_ranges or site.ranges) for site in sites]
        reason = "The joint density, as the program runs: an exponent of zero switches off the padding."
        builder.add_definition(reason, p.joint, merge_reductions(Prod, padded))
        builder.extend_claim("Those factors are one, so the padding drops out.", "=", program.joint)
        builder.replace_definition(p.joint, program.joint)
    else:
        builder.add_definition("The joint density has one factor for each sample statement.", p.joint, program.joint)
    logs = [(site.mask * log(site.density), site.ranges) for site in sites]
    builder.add_claim("The logarithm turns the products into sums.", log(p.joint), "=", merge_reductions(Sum, logs))
    logs = [(site.mask * expand_log(site.density, builder.get_assumptions(site.ranges)), site.ranges) for site in sites]
    builder.extend_claim("Write out each density.", "=", merge_reductions(Sum, logs))
    reason = "The marginal likelihood sums over every setting of the latents."
    builder.add_definition(reason, p.likelihood, reduce_over_latents(program, p.joint))


def _build_padding_mask(site: Site) -> Term:
    return Mul(
        *(AtMost(s.index, s.hi) for s, padded in zip(site.ranges, site.padded_ranges, strict=False) if s != padded)
    )


def derive_log_sum_exp(builder: DerivationBuilder, program: Program) -> None:
    """For independent rows, factorise the likelihood: log p(x) = Σ_n log Σ_k exp(log p(x_n, k))."""
    inner, outer = partition_sites(program)
    row = multiply_row_factors(inner, program.rows)
    cells = find_states(program, row)
    values, component = [s for _, s in cells], substitute_states(row, cells)
    likelihood, row_likelihood = create_probability_symbols(program, r"\theta").likelihood, Sum.over(component, values)

    def add_outer_sites(binder: type[Sum] | type[Prod], body: Term) -> Term:
        others = [(site.factor if binder is Prod else log(site.factor), site.ranges) for site in outer]
        return merge_reductions(binder, [*others, (body, program.rows)])

    reason = "Each factor depends on the latents of one row only, so the sum and the product swap."
    builder.extend_claim(reason, "=", add_outer_sites(Prod, row_likelihood))
    reason = "The logarithm cannot pass the inner sum."
    builder.add_claim(reason, log(likelihood), "=", add_outer_sites(Sum, log(row_likelihood)))
    exponent = expand_log(component, builder.get_assumptions((*program.rows, *values)))
    reason = "As a log-sum-exp, which a program can evaluate without underflow."
    builder.extend_claim(reason, "=", add_outer_sites(Sum, log(Sum.over(exp(exponent, evaluate=False), values))))


def define_old_posterior(builder: DerivationBuilder, program: Program) -> Probabilities:
    """Define the joint, the likelihood and the posterior at the current parameters, and return their symbols."""
    old, p = substitute_old_parameters(program), create_probability_symbols(program, r"\theta" + OLD)
    builder.declare(*(q.declaration for q in old.parameters), facts=build_simplex_facts(old.parameters))
    builder.add_definition("The E-step works at the current parameters.", p.joint, old.joint)
    builder.add_definition("Their likelihood,", p.likelihood, reduce_over_latents(program, p.joint))
    builder.add_definition("and their posterior.", p.posterior, p.joint / p.likelihood)
    return p


def derive_complete_data_likelihood(builder: DerivationBuilder, program: Program) -> None:
    """Write p(x, z | θ) with the latents only in indicator exponents, so that its logarithm is linear in them."""
    joint = create_probability_symbols(program, r"\theta").joint
    powers = [
        (Pow(Mul(*densities), mask * build_indicator(states), evaluate=not states), ranges)
        for mask, states, ranges, densities in group_densities(program)
    ]
    reason = "In the complete-data likelihood, indicators in the exponents select the factor that applies."
    builder.add_claim(reason, joint, "=", merge_reductions(Prod, powers))
    reason = "The logarithm is then linear in the indicators."
    builder.add_claim(reason, log(joint), "=", build_weighted_log_joint(program, build_indicator))


def group_densities(program: Program) -> list[DensityGroup]:
    groups = defaultdict(list)
    for site in program.sites:
        states = find_states(program, site.factor)
        key = substitute_states(site.mask, states), states, join_ranges(site, states)
        groups[key].append(substitute_states(site.density, states))
    return [DensityGroup(*key, densities) for key, densities in groups.items()]


def build_weighted_log_joint(program: Program, weight: Callable[[tuple[State, ...]], Term]) -> Term:
    """Return Σ weight(states) × log-density. Indicators as weights give the log-joint, and marginals give Q."""
    parts = [
        (mask * weight(states) * Add(*map(log, densities)), ranges)
        for mask, states, ranges, densities in group_densities(program)
    ]
    return merge_reductions(Sum, parts)
