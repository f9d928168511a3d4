"""The E-step: the posterior marginals of the latents, and Q, the expected complete-data log-likelihood."""

from collections.abc import Iterator, Mapping

from sympy import Mul, S, log

from latentia.algebra.bound_indices import split_binders
from latentia.algebra.substitution import make_fresh_index
from latentia.algebra.terms import IndexRange, Sum, Term, Var
from latentia.derivations.likelihood import (
    Probabilities,
    State,
    build_indicator,
    build_weighted_log_joint,
    create_probability_symbols,
    find_states,
    multiply_row_factors,
    partition_sites,
    reduce_over_latents,
    substitute_old_parameters,
    substitute_states,
)
from latentia.derivations.program import Program, format_labelled, get_stem, make_indexed_var
from latentia.derivations.steps import DerivationBuilder
from latentia.verifier.claims import Fact

Q = Var("Q")
type Marginals = Mapping[tuple[State, ...], Var]  # the posterior probability that these latents take these values


def get_marginal_ranges(program: Program, cells: tuple[State, ...]) -> tuple[IndexRange, ...]:
    """Return the ranges of the marginal of `cells`: every row that has these latents, and all their values."""
    *outer, last = program.rows
    lag = max(last.index - cell.indices[-1] for cell, _ in cells)
    return (*outer, last._replace(lo=last.lo + (lag if lag.is_Integer else 0)), *(s for _, s in cells))


def create_marginal_symbols(builder: DerivationBuilder, program: Program) -> Marginals:
    """Name the marginal that each site needs: r for independent rows; γ and ξ for a chain's states and transitions."""
    symbols: dict[tuple[State, ...], Var] = {(): S.One}
    for cells in (find_states(program, site.factor) for site in program.sites):
        if cells not in symbols:
            is_lagged = any(cell in program.lags for cell, _ in cells)
            letter = r"\xi" if is_lagged else r"\gamma" if program.lags and len(cells) == 1 else "r"
            label = "".join(get_stem(cell).lstrip("\\") for cell, _ in cells)
            letter = builder.allocate_letter(letter, format_labelled(letter, label))
            symbols[cells] = make_indexed_var(letter, get_marginal_ranges(program, cells))
    return symbols


def define_marginals(builder: DerivationBuilder, program: Program, marginals: Marginals, p: Probabilities) -> None:
    """Define each marginal as an expectation under `p.posterior`, and show that it sums to one."""
    for cells, var in marginals.items():
        if cells:
            description = "an indicator" if len(cells) == 1 else "a product of indicators"
            reason = f"The posterior mean of {description} is the probability that it is one."
            mean = reduce_over_latents(program, p.posterior * build_indicator(cells))
            builder.add_definition(reason, var, mean, get_marginal_ranges(program, cells))
    for fact in iter_normalization_facts(program, marginals):
        builder.add_claim("Exactly one indicator is one.", fact.lhs, "=", fact.rhs, fact.ranges)


def iter_normalization_facts(program: Program, marginals: Marginals) -> Iterator[Fact]:
    """Yield Σ_k r_nk = 1 for the marginal of each single latent."""
    for cells, var in marginals.items():
        if len(cells) == 1:
            yield Fact(Sum(var, *cells[0][1]), "=", S.One, get_marginal_ranges(program, cells)[:-1])


def derive_responsibilities(builder: DerivationBuilder, program: Program, marginals: Marginals) -> None:
    """For independent rows, show that each marginal is Bayes' rule on one row: r_nk = p(x_n, k) / Σ_k' p(x_n, k')."""
    row = multiply_row_factors(partition_sites(substitute_old_parameters(program)).inner, program.rows)
    row_states = dict(find_states(program, row))
    primed_states: dict[Var, IndexRange] = {}
    for cell, s in row_states.items():
        used_indices = [t.index for t in (*row_states.values(), *primed_states.values())]
        primed_states[cell] = s._replace(index=make_fresh_index(s.index, used_indices))
    component = substitute_states(row, row_states.items())
    total = Sum.over(substitute_states(row, primed_states.items()), primed_states.values())
    common_factor = Mul(*(f for f in Mul.make_args(row) if not find_states(program, f)))

    for cells, var in marginals.items():
        if not cells:
            continue
        numerator = Sum.over(component, (s for cell, s in row_states.items() if (cell, s) not in cells))
        reason = "Swap the sums and products. Every other row cancels, and Bayes' rule gives the responsibility."
        builder.add_claim(reason, var, "=", numerator / total, get_marginal_ranges(program, cells))
        if common_factor != 1 and cells == tuple(row_states.items()):
            reduced_total = Sum.over(split_binders(total)[1] / common_factor, primed_states.values())
            reason = "A factor that is the same for every value cancels too."
            builder.extend_claim(reason, "=", component / common_factor / reduced_total)


def build_expected_log_joint(program: Program, marginals: Marginals) -> Term:
    return build_weighted_log_joint(program, lambda cells: program.weight * marginals[cells])


def derive_equivalent_forms(
    builder: DerivationBuilder, program: Program, marginals: Marginals, p: Probabilities
) -> None:
    """Show that Q is E[log p(x, z | θ)] under `p.posterior`, and differs from the row-wise ELBO by a constant."""
    log_joint = log(create_probability_symbols(program, r"\theta").joint)
    reason = "That is the expectation of the log-joint over all settings of the latents at once."
    builder.add_claim(reason, reduce_over_latents(program, p.posterior * log_joint), "=", Q)
    inner, outer = partition_sites(program)
    row = multiply_row_factors(inner, program.rows)
    cells = find_states(program, row)
    if not program.lags and not outer and list(marginals) == [(), cells]:
        r, ranges = marginals[cells], get_marginal_ranges(program, cells)
        builder.add_claim(
            "The other form of the E-step takes the ELBO row by row. It differs from $Q$ by a constant.",
            Sum.over(r * log(substitute_states(row, cells) / r), ranges),
            "=",
            Q - Sum.over(r * log(r), ranges),
        )
