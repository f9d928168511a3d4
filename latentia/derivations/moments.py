"""Expectations under conjugate posteriors. The moments come from `distributions/`, and are trusted."""

from collections.abc import Iterable

from sympy import Add, Mul, Pow, S

from latentia.algebra.assumptions import Assumptions, match_indices
from latentia.algebra.document_terms import RowStack, get_vector_entry
from latentia.algebra.equations import compute_hessian_block, mask_subterms, simplify_term, strip_opaque
from latentia.algebra.normal_form import normalize_term
from latentia.algebra.substitution import collect_variable_names, substitute_symbols
from latentia.algebra.terms import Sum, Term, Trace, Var, make_trace
from latentia.derivations.conjugacy import Block, ConjugatePosterior
from latentia.derivations.program import UnliftableError
from latentia.distributions import FAMILIES


def list_moments(posterior: ConjugatePosterior) -> dict[Term, Term]:
    """Return the parameter and each of its other sufficient statistics, with their means under `posterior`."""
    family, x, arguments = FAMILIES[posterior.family], posterior.parameter.var, posterior.arguments
    assert family.mean is not None
    if not family.is_componentwise:
        return {x: family.mean(*arguments), **family.statistic_means(x, *arguments)}
    categories = posterior.parameter.ranges[-1]
    vector, *parameters = (RowStack(entry, *categories) for entry in (x, *arguments))
    moments = {vector: family.mean(*parameters), **family.statistic_means(vector, *parameters)}
    return {get_vector_entry(s, categories.index): get_vector_entry(m, categories.index) for s, m in moments.items()}


def get_posterior_mean(posterior: ConjugatePosterior) -> Term:
    return list_moments(posterior)[posterior.parameter.var]


def compute_expectation(term: Term, blocks: Iterable[Block], assumptions: Assumptions) -> Term:
    """Return the expectation of `term` over independent `blocks`. A mean is averaged before its precision."""
    for block in blocks:
        for posterior in block:
            term = _take_expectation(term, posterior, assumptions)
    return term


def _take_expectation(term: Term, posterior: ConjugatePosterior, assumptions: Assumptions) -> Term:
    var = posterior.parameter.var
    if var.name not in collect_variable_names(term):
        return term
    if isinstance(term, Add):
        return Add(*(_take_expectation(part, posterior, assumptions) for part in term.args))
    if isinstance(term, Sum):
        body = _take_expectation(term.body, posterior, assumptions.enter_ranges(term.index_range))
        return Sum(body, *term.index_range)
    random_part = Mul(*(factor for factor in Mul.make_args(term) if var.name in collect_variable_names(factor)))
    if random_part != term:
        coefficient = Mul(*(factor for factor in term.args if var.name not in collect_variable_names(factor)))
        return coefficient * _take_expectation(random_part, posterior, assumptions)
    member, *others = (candidate for candidate in term.atoms(Var) if candidate.name == var.name)
    if not others and (value := _lookup_moment(term, member, posterior, assumptions)) is not None:
        return value
    masked = mask_subterms(term, lambda subterm: var.name not in collect_variable_names(subterm), top=False)
    expanded = strip_opaque(normalize_term(masked, assumptions))
    if others or expanded == term:
        raise UnliftableError(f"site {posterior.parameter.name!r}: the model is not linear in its prior's statistics")
    return _take_expectation(expanded, posterior, assumptions)


def _lookup_moment(term: Term, member: Var, posterior: ConjugatePosterior, assumptions: Assumptions) -> Term | None:
    index_values = match_indices(posterior.parameter.var, member)
    if FAMILIES[posterior.family].is_gaussian:  # E g(u) = g(m) + ½ tr(g″ V) for a quadratic g
        u = Var("@u", (), member.shape)
        location, covariance = (substitute_symbols(a, index_values) for a in posterior.arguments)
        hessian = compute_hessian_block(term.xreplace({member: u}), u, u, assumptions)
        if hessian is None:
            return None
        trace = make_trace(hessian * covariance, member.shape[0] if member.shape else S.One)
        return term.xreplace({member: location}) + simplify_term(trace / 2, assumptions)
    table = {
        substitute_symbols(statistic, index_values): substitute_symbols(value, index_values)
        for statistic, value in list_moments(posterior).items()
    }
    if term in table:
        return table[term]
    is_linear = (
        isinstance(term, Trace)
        and Mul.make_args(term.body).count(member) == 1 == term.count(member)
        and not term.has(Pow(member, -1))
    )
    return term.xreplace({member: table[member]}) if is_linear else None
