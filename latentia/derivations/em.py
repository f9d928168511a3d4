"""The derivation of EM from start to end. No code here is specific to a model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sympy import Add, S

from latentia.algebra.equations import solve_for_unknown
from latentia.algebra.latex import to_latex
from latentia.algebra.substitution import collect_variable_names, replace_variables
from latentia.algebra.terms import Sum, Term, Var
from latentia.derivations import likelihood, maximisation
from latentia.derivations.bound import derive_elbo
from latentia.derivations.conjugacy import ConjugatePosterior
from latentia.derivations.expectation import (
    Marginals,
    Q,
    build_expected_log_joint,
    create_marginal_symbols,
    define_marginals,
    derive_equivalent_forms,
    derive_responsibilities,
    get_marginal_ranges,
    iter_normalization_facts,
)
from latentia.derivations.maximisation import Update
from latentia.derivations.program import Program, Quantity, get_stem, merge_reductions
from latentia.derivations.recursions import derive_recursions, is_chain
from latentia.derivations.statistics import SiteTerm, Statistic, add_statistics, build_site_term, declare_statistic
from latentia.derivations.steps import DerivationBuilder, Step
from latentia.verifier.claims import Claim, Declaration


@dataclass(frozen=True)
class DerivedAlgorithm:
    """The result of a derivation: the sufficient statistics to collect, and the updates as functions of them."""

    program: Program
    site_terms: tuple[SiteTerm, ...]
    objective: Term  # of the M-step, in terms of the statistics, without the terms that have no parameter
    updates: tuple[Update, ...]
    steps: tuple[Step, ...]  # those after Q; `derive_e_step` gives the earlier ones
    method: str
    parameters: tuple[Quantity, ...]  # that the method updates; for variational Bayes, those of q(θ)
    penalty: Term | None = None  # added to the log-likelihood: the log-prior, or −KL(q(θ) ‖ p(θ))
    posteriors: tuple[ConjugatePosterior, ...] = ()  # in an order in which they can be sampled
    posterior_means: tuple[Term, ...] = ()


class StatisticsDerivation(NamedTuple):
    """Q in terms of expected sufficient statistics."""

    builder: DerivationBuilder  # has the steps so far, and treats each statistic as any value in its domain
    site_terms: tuple[SiteTerm, ...]
    objective: Term  # Q without the terms that have no parameter
    data_builder: DerivationBuilder  # keeps the definitions of the statistics as sums over the data


def create_builder(program: Program) -> DerivationBuilder:
    """Return a builder with the declarations of `program`. The letter N stays free for counts such as N_k."""
    sizes = {symbol.name for limit in program.letters for symbol in limit.free_symbols}
    lengths = {Var(q.var.name): program.letters.get(q.bounds[1]) for q in program.data if q.declaration.bounds}
    letters = {**program.letters, **{length: i for length, i in lengths.items() if i is not None}}
    return DerivationBuilder(program.context, letters, program.used_letters - (sizes & {"N"}))


def derive_e_step(program: Program) -> list[Step]:
    """Return the steps up to Q: the ELBO, the model's likelihood and the posterior of its latents."""
    builder = create_builder(program)
    marginals = create_marginal_symbols(builder, program)

    builder.section = "The model"
    likelihood.derive_joint_density(builder, program)
    if not program.lags:
        likelihood.derive_log_sum_exp(builder, program)

    builder.section = "The E-step"
    likelihood.derive_complete_data_likelihood(builder, program)
    old = likelihood.define_old_posterior(builder, program)
    define_marginals(builder, program, marginals, old)
    if not program.lags:
        derive_responsibilities(builder, program, marginals)
    elif is_chain(program):
        derive_recursions(builder, program, marginals, old)

    builder.section = "The expected log-joint"
    reason = "Replace each indicator in the complete-data log-likelihood by its posterior mean"
    reason += "." if program.weight == 1 else ", and multiply each row by its weight."
    builder.add_definition(reason, Q, build_expected_log_joint(program, marginals))
    if program.weight == 1:
        derive_equivalent_forms(builder, program, marginals, old)
    return [*derive_elbo(), *builder.steps]


def derive_statistics(program: Program) -> StatisticsDerivation:
    """Define the expected sufficient statistics, and rewrite Q in terms of them."""
    builder = create_builder(program)
    marginals = create_marginal_symbols(builder, program)
    for states, var in marginals.items():
        if states:
            builder.declare(Declaration(var, get_marginal_ranges(program, states), "positive"))
    builder.replace_definition(Q, build_expected_log_joint(program, marginals))

    builder.section = "The expected statistics"
    site_terms = _derive_site_terms(builder, program, marginals)
    statistics = {s.var: (s, term) for term in site_terms for s in term.statistics}
    for statistic, term in statistics.values():
        reason = _describe_statistic(statistic, term, program)
        builder.add_definition(reason, statistic.var, statistic.definition, statistic.cells)
    objective = Add(*(term.q for term in site_terms))
    constant = merge_reductions(Sum, [(_get_constant_part(term), term.ranges) for term in site_terms])
    reason = "Collect the sums over the rows. The data then enter only through these expected sufficient statistics."
    if constant != 0:
        reason += " The terms that hold no parameter drop out of every derivative."
    builder.add_claim(reason, Q, "=", objective + constant)

    data_builder = replace(builder, steps=[])
    data_builder.declare(facts=list(iter_normalization_facts(program, marginals)))
    builder.drop_definitions(
        *(declare_statistic(s, term, builder.get_assumptions(term.site.ranges)) for s, term in statistics.values())
    )
    builder.replace_definition(Q, objective + constant)
    return StatisticsDerivation(builder, site_terms, objective, data_builder)


def _derive_site_terms(builder: DerivationBuilder, program: Program, marginals: Marginals) -> tuple[SiteTerm, ...]:
    # With missing values, two sites cover different rows and cannot share a count.
    shared_counts: dict[Term, Statistic] | None = None if program.has_missing_values else {}
    site_terms = []
    for site in program.sites:
        term = build_site_term(builder, program, site, marginals)
        if _list_parameters(term, program):
            term = add_statistics(builder, term, shared_counts, _list_count_labels(term, program))
        site_terms.append(term)
    return tuple(site_terms)


def _list_parameters(term: SiteTerm, program: Program) -> list[Quantity]:
    return [q for q in program.parameters if q.var.name in collect_variable_names(term.decomposition.kernel)]


def _list_count_labels(term: SiteTerm, program: Program) -> list[str]:
    """Return superscripts for the count N of `term`, best first: its role in a chain, none, or a parameter's name."""
    parameter_label = re.sub("[^A-Za-z]", "", _list_parameters(term, program)[0].name) or "all"
    if program.lags and collect_variable_names(term.site.subject) == {program.latents[0].var.name}:
        return ["trans" if len(term.states) > 1 else "start", parameter_label]
    return ["", parameter_label] if term.cells else [parameter_label]


def _get_constant_part(term: SiteTerm) -> Term:
    """Return the summand of the part of `term` that has no parameter."""
    return term.weight * (term.decomposition.base + (S.Zero if term.statistics else term.decomposition.kernel))


def _describe_statistic(statistic: Statistic, term: SiteTerm, program: Program) -> str:
    match statistic.feature_indices:
        case ():
            symbols = " and ".join(f"${get_stem(q.var)}$" for q in _list_parameters(term, program))
            return f"The expected count for {symbols}."
        case (index,):
            feature = to_latex(list(term.decomposition.features.values())[index])
            return f"The {'weighted mean' if term.decomposition.is_quadratic else 'expected total'} of ${feature}$."
    return "The weighted scatter about the mean."


def derive_em(program: Program) -> DerivedAlgorithm:
    """Derive the M-step of maximum likelihood for `program`, which has no priors."""
    builder, site_terms, value, data_builder = derive_statistics(program)
    builder.section = "The M-step"
    objective = maximisation.declare_objective(builder, Q, value, program.parameters)
    updates = maximisation.solve_updates(builder, objective, program.parameters)
    data_steps = _rewrite_updates_in_data(data_builder, site_terms, updates)
    maximisation.explain_updates(builder, objective, updates, data_steps)
    return DerivedAlgorithm(program, site_terms, value, tuple(updates), tuple(builder.steps), "em", program.parameters)


def _rewrite_updates_in_data(
    builder: DerivationBuilder, site_terms: Sequence[SiteTerm], updates: Sequence[Update]
) -> dict[str, Step]:
    """Return, by parameter name, a step that writes its update with sums over the data, as a textbook does."""
    steps, definitions = {}, {d.var: d.body for d in builder.context.definitions}
    counts = [term.statistics[0] for term in site_terms if term.statistics]
    for update in (u for u in updates if u.formula is not None):
        var, ranges = update.parameter.var, update.parameter.ranges
        gradient = maximisation.derive_gradient(builder, Q, update.parameter)
        formula = (
            None if update.parameter.simplex else solve_for_unknown(gradient, var, builder.get_assumptions(ranges))
        )
        if formula is None:
            formula = replace_variables(update.formula, definitions)
            if len(collect_variable_names(update.formula)) == 1:
                formula = builder.simplify_term(formula, ranges)
        # A count in a denominator keeps its symbol, as in μ_k = (1 / N_k) Σ_n r_nk x_n.
        denominators = {
            1 / builder.simplify_term(N.definition, ranges): 1 / N.var for N in counts if N.var.has(*var.indices)
        }
        formula = builder.rename_indices(formula, ranges).xreplace(denominators)
        if formula != update.formula:
            claim = Claim(update.formula, "=", formula, builder.context, ranges, partial=True)  # no count may be 0
            steps[update.parameter.name] = Step("", "In terms of the data,", claim, "link")
    return steps
