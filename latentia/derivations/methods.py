"""EM, MAP estimation, variational Bayes and Gibbs sampling, all derived from the same sufficient statistics."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sympy import Add, S

from latentia.algebra.latex import to_latex
from latentia.algebra.substitution import collect_variable_names, replace_variables, substitute_symbols
from latentia.algebra.terms import IndexRange, Term, Var, get_shape, make_index
from latentia.derivations import maximisation
from latentia.derivations.conjugacy import (
    Block,
    ConjugatePosterior,
    build_log_prior,
    derive_block,
    find_conjugate_blocks,
    find_prior,
)
from latentia.derivations.em import DerivedAlgorithm, derive_em, derive_statistics
from latentia.derivations.expectation import Q
from latentia.derivations.maximisation import Update
from latentia.derivations.moments import compute_expectation, get_posterior_mean, list_moments
from latentia.derivations.program import Program, Quantity, UnliftableError, get_stem, select_summands
from latentia.derivations.statistics import SiteTerm
from latentia.derivations.steps import DerivationBuilder


def derive_maximum_likelihood(program: Program) -> DerivedAlgorithm:
    return derive_em(remove_priors(program))


def remove_priors(program: Program) -> Program:
    """Return `program` without its priors, and without the parameters that occur only in them."""
    used = collect_variable_names(program.joint)
    return replace(program, priors=(), parameters=tuple(q for q in program.parameters if q.var.name in used))


class _LogPosterior(NamedTuple):
    """Q plus the log-prior, from which each Bayesian method starts."""

    builder: DerivationBuilder
    site_terms: tuple[SiteTerm, ...]
    name: Var
    value: Term
    log_prior: Term


def _define_log_posterior(program: Program, section: str, reason: str) -> _LogPosterior:
    builder, site_terms, value, _ = derive_statistics(program)
    builder.section = section
    name, log_prior = Var(builder.allocate_letter(r"\mathcal{P}")), build_log_prior(builder, program)
    builder.add_definition(reason, name, Q + log_prior)
    return _LogPosterior(builder, site_terms, name, value + log_prior, log_prior)


def _derive_point_updates(
    builder: DerivationBuilder, name: Var, value: Term, parameters: Sequence[Quantity]
) -> tuple[Update, ...]:
    """Maximise `value`, whose symbol is `name`, over `parameters`, and add the steps."""
    objective = maximisation.declare_objective(builder, name, value, parameters)
    updates = maximisation.solve_updates(builder, objective, parameters)
    maximisation.explain_updates(builder, objective, updates, {})
    return tuple(updates)


def derive_map(program: Program) -> DerivedAlgorithm:
    """Derive EM for the posterior mode: the M-step maximises Q plus the log-prior."""
    reason = "Adding the log-prior to both sides keeps the bound, so maximising this raises the posterior density."
    builder, site_terms, name, value, log_prior = _define_log_posterior(program, "The M-step, with the prior", reason)
    updates = _derive_point_updates(builder, name, value, program.parameters)
    steps = tuple(builder.steps)
    return DerivedAlgorithm(program, site_terms, value, updates, steps, "map", program.parameters, log_prior)


def derive_gibbs(program: Program) -> DerivedAlgorithm:
    """Derive the full conditional of each conjugate block of parameters, given sampled latents."""
    _require_priors(program)
    reason = "Draw the latents from their posterior, and take the sufficient statistics of that draw. The log-joint is"
    builder, site_terms, name, value, _ = _define_log_posterior(program, "The conditional posteriors", reason)
    blocks = find_conjugate_blocks(builder, program, value)
    formulas = {q: formula for block in blocks for q, formula in derive_block(builder, block, name, value).items()}
    definitions = {q.var: formula for q, formula in formulas.items()}

    def expand_definitions(term: Term) -> Term:
        """Substitute twice, since the hyperparameters of a precision may read those of its mean."""
        return replace_variables(replace_variables(term, definitions), definitions)

    conditionals = tuple(
        replace(p, arguments=tuple(map(expand_definitions, p.arguments))) for block in blocks for p in reversed(block)
    )
    updates = tuple(Update(q, S.Zero, formula) for q, formula in formulas.items())
    steps = tuple(builder.steps)
    return DerivedAlgorithm(program, site_terms, value, updates, steps, "gibbs", program.parameters, None, conditionals)


def derive_variational_bayes(program: Program) -> DerivedAlgorithm:
    """Derive coordinate ascent on the ELBO over q(z) q(θ), with q(θ) factorised into the largest conjugate blocks.

    A `pyro.param` has no prior, and keeps a point estimate.
    """
    _require_priors(program)
    reason = r"Take $q(z) q(\theta)$. The $q(\theta)$ that maximises the ELBO is proportional to the exponential of"
    builder, site_terms, name, value, log_prior = _define_log_posterior(program, "The mean-field updates", reason)
    blocks = find_conjugate_blocks(builder, program, value)
    posteriors = [posterior for block in blocks for posterior in block]
    builder.declare(*(q.declaration for posterior in posteriors for q in posterior.hyperparameters))
    updates = [u for block in blocks for u in _derive_mean_field_block(builder, block, blocks, name, value)]

    builder.section = "The mean-field E-step"
    _define_moments(builder, posteriors)

    def take_expectation(term: Term, ranges: Sequence[IndexRange] = ()) -> Term:
        return compute_expectation(term, blocks, builder.get_assumptions(ranges))

    site_terms = tuple(
        replace(s, decomposition=replace(s.decomposition, kernel=take_expectation(s.decomposition.kernel, s.cells)))
        for s in site_terms
    )
    entropy = Add(*(-posterior.build_log_density(builder) for posterior in posteriors))
    objective, negative_kl = take_expectation(value), take_expectation(log_prior + entropy)

    if point_parameters := [q for q in program.parameters if find_prior(q, program) is None]:
        builder.section = "The remaining parameters"
        name = Var(builder.allocate_letter(r"\mathcal{R}"))
        builder.add_definition(r"They maximise the expectation under $q(\theta)$.", name, objective)
        updates += _derive_point_updates(builder, name, objective, point_parameters)
    sampling_order = tuple(posterior for block in blocks for posterior in reversed(block))
    return DerivedAlgorithm(
        program,
        site_terms,
        objective,
        tuple(updates),
        tuple(builder.steps),
        method="vb",
        parameters=tuple(update.parameter for update in updates),
        penalty=negative_kl,
        posteriors=sampling_order,
        posterior_means=tuple(map(get_posterior_mean, sampling_order)),
    )


def _derive_mean_field_block(
    builder: DerivationBuilder, block: Block, all_blocks: Sequence[Block], name: Var, value: Term
) -> list[Update]:
    """Derive log q(block) = E[`value`] + const, where the expectation is over the other blocks."""
    terms = select_summands(builder.simplify_term(value), {posterior.parameter.var.name for posterior in block})
    other_blocks = [other for other in all_blocks if other is not block]
    expectation = compute_expectation(terms, other_blocks, builder.get_assumptions())
    if expectation != terms:
        name = Var(builder.allocate_letter(r"\mathcal{P}", r"\mathcal{A}", r"\mathcal{B}", r"\mathcal{C}"))
        letters = " and ".join(f"${get_stem(posterior.parameter.var)}$" for posterior in block)
        builder.add_definition(f"Average the terms that hold {letters} over the other parameters.", name, expectation)
    context = builder.context
    formulas = derive_block(builder, block, name, expectation)
    builder.context = context  # the other blocks read these hyperparameters as numbers from the previous sweep
    return [Update(q, S.Zero, formula) for q, formula in formulas.items()]


def _define_moments(builder: DerivationBuilder, posteriors: Sequence[ConjugatePosterior]) -> None:
    """Define the expected sufficient statistics of each of `posteriors`, such as E[log π_k]."""
    reason = r"The optimal $q(z)$ is the E-step with each log-density averaged under $q(\theta)$, by these moments."
    for posterior in posteriors:
        ranges = posterior.parameter.ranges
        slots = {s.index: make_index(f"#{n + 1}") for n, s in enumerate(ranges)}
        for statistic, moment in list_moments(posterior).items():
            name = Var(rf"\mathbb{{E}}[{to_latex(substitute_symbols(statistic, slots))}]", slots, get_shape(statistic))
            builder.add_definition(reason, name, moment, ranges)
            reason = ""


def _require_priors(program: Program) -> None:
    if not program.priors:
        raise UnliftableError("no parameter has a prior: draw them with pyro.sample in place of pyro.param")


METHODS: dict[str, Callable[[Program], DerivedAlgorithm]] = {
    "em": derive_maximum_likelihood,
    "map": derive_map,
    "vb": derive_variational_bayes,
    "gibbs": derive_gibbs,
}
