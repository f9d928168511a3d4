"""Conjugate posteriors. A log-density whose gradient has a family's form is of that family, up to a constant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sympy import Add, Mul, S, log

from latentia.algebra.assumptions import Assumptions
from latentia.algebra.equations import extract_linear_map, mask_subterms, solve_for_unknown, strip_opaque
from latentia.algebra.normal_form import normalize_term
from latentia.algebra.substitution import collect_variable_names, replace_variables, substitute_symbols
from latentia.algebra.terms import Deriv, Identity, Sum, Term, Var, get_shape
from latentia.derivations.likelihood import expand_log
from latentia.derivations.maximisation import build_derivative, derive_gradient
from latentia.derivations.program import (
    Program,
    Quantity,
    Site,
    UnliftableError,
    get_stem,
    make_indexed_var,
    reduce_over,
    select_summands,
)
from latentia.derivations.steps import DerivationBuilder
from latentia.distributions import FAMILIES, Density
from latentia.distributions.families import build_dirichlet_density
from latentia.distributions.family import ConjugateForm, Hyperparameter
from latentia.verifier.claims import Declaration


@dataclass(frozen=True)
class ConjugatePosterior:
    """The form of one parameter's posterior: its family, and that family's arguments in terms of hyperparameters."""

    parameter: Quantity
    family: str
    hyperparameters: tuple[Quantity, ...]
    arguments: tuple[Term, ...]
    precision: Term = S.One  # for a normal conditional on a precision: the term of which its precision is a multiple

    @property
    def density(self) -> Term:
        var, ranges = self.parameter.var, self.parameter.ranges
        if self.family == "dirichlet":
            return build_dirichlet_density(var, self.arguments[0], ranges[-1])
        return Density(self.family, var, *self.arguments)

    def build_log_density(self, builder: DerivationBuilder) -> Term:
        """Return the log-density, summed over all cells of the parameter."""
        ranges = self.parameter.ranges
        log_density = expand_log(self.density, builder.get_assumptions(ranges))
        return reduce_over(Sum, log_density, ranges[:-1] if self.family == "dirichlet" else ranges)


type Block = tuple[ConjugatePosterior, ...]  # one parameter; or a mean given its precision, and then that precision


def _is_gaussian(family: str) -> bool:
    return family in FAMILIES and FAMILIES[family].is_gaussian


def _get_conjugate_form(family: str) -> ConjugateForm:
    form = FAMILIES[family].conjugate_form
    assert form is not None, "`find_conjugate_blocks` rejects a prior without one"
    return form


def find_prior(parameter: Quantity, program: Program) -> Site | None:
    priors = (site for site in program.priors if isinstance(site.subject, Var))
    return next((site for site in priors if site.subject.name == parameter.var.name), None)


def build_log_prior(builder: DerivationBuilder, program: Program) -> Term:
    def sum_log_density(site: Site) -> Term:
        return reduce_over(Sum, site.mask * expand_log(site.density, builder.get_assumptions(site.ranges)), site.ranges)

    return Add(*map(sum_log_density, program.priors))


def find_conjugate_blocks(builder: DerivationBuilder, program: Program, log_joint: Term) -> list[Block]:
    """Partition the sampled parameters into the largest blocks whose conditional posterior has a closed form."""
    priors = {q: site for q in program.parameters if (site := find_prior(q, program))}
    sampled = {q.var.name: q for q in priors}
    blocks: list[Block] = []
    for parameter, site in sorted(priors.items(), key=lambda item: not _is_gaussian(item[1].family)):
        if any(parameter == posterior.parameter for block in blocks for posterior in block):
            continue
        if not _is_gaussian(site.family) and not (site.family in FAMILIES and FAMILIES[site.family].conjugate_form):
            raise UnliftableError(f"site {site.name!r}: a {site.family} prior is not conjugate")
        precision = _find_shared_precision(builder, site, parameter, log_joint, sampled)
        parents = [sampled[name] for name in collect_variable_names(precision)]
        if any(parent == posterior.parameter for parent in parents for block in blocks for posterior in block):
            precision, parents = S.One, []
        conditional = _build_posterior(builder, parameter, site.family, precision)
        blocks.append((conditional, *(_build_posterior(builder, q, priors[q].family) for q in parents)))
    order = list(priors)
    return sorted(blocks, key=lambda block: order.index(block[0].parameter))


def _find_shared_precision(
    builder: DerivationBuilder, prior: Site, mean: Quantity, log_joint: Term, sampled: Mapping[str, Quantity]
) -> Term:
    """Return the precision that scales both the prior and the likelihood of `mean`, as in a normal-Wishart; else 1."""
    if not _is_gaussian(prior.family):
        return S.One
    indices = dict(zip(prior.subject.indices, mean.var.indices, strict=True))
    prior_precision = builder.simplify_term(substitute_symbols(prior.arguments[1], indices) ** -1, mean.ranges)
    shared = Mul(*(f for f in Mul.make_args(prior_precision) if collect_variable_names(f) & sampled.keys()))
    if len(collect_variable_names(shared)) != 1:
        return S.One
    location, precision = _complete_square(builder, log_joint, mean)
    scale = _divide_precision(builder, precision, shared, mean)
    is_random = (collect_variable_names(location) | collect_variable_names(scale)) & sampled.keys()
    return S.One if get_shape(scale) or is_random else shared


def _divide_precision(builder: DerivationBuilder, precision: Term, shared: Term, mean: Quantity) -> Term:
    return strip_opaque(normalize_term(precision * shared**-1, builder.get_assumptions(mean.ranges)))


def _build_posterior(
    builder: DerivationBuilder, parameter: Quantity, family: str, precision: Term = S.One
) -> ConjugatePosterior:
    """Return a posterior in `family` for `parameter`, with a new symbol for each hyperparameter."""
    var, ranges = parameter.var, parameter.ranges
    if not _is_gaussian(family):
        specifications = _get_conjugate_form(family).hyperparameters
    elif precision != 1:
        specifications = Hyperparameter("loc", "m", "real"), Hyperparameter("count", r"\kappa")
    else:
        variance = Hyperparameter("variance", "V", "definite") if var.shape else Hyperparameter("variance", "s")
        specifications = Hyperparameter("loc", "m", "real"), variance
    hyperparameters = []
    for specification in specifications:
        shape = {"real": var.shape, "definite": var.shape[:1] * 2}.get(specification.domain, ())
        symbol = builder.allocate_letter(
            *(rf"\{accent}{{{specification.symbol}}}" for accent in ("hat", "tilde", "check"))
        )
        declaration = Declaration(make_indexed_var(symbol, ranges, shape), ranges, specification.domain)
        hyperparameters.append(Quantity(f"{parameter.name}.{specification.name}", declaration))
    first, *rest = (h.var for h in hyperparameters)
    arguments = (first, (rest[0] * precision) ** -1) if precision != 1 else (first, *rest)
    return ConjugatePosterior(parameter, family, tuple(hyperparameters), arguments, precision)


def _complete_square(builder: DerivationBuilder, log_density: Term, parameter: Quantity) -> tuple[Term, Term]:
    """Return the mean and the precision of `log_density`, which must be quadratic in `parameter`."""
    var, assumptions = parameter.var, builder.get_assumptions(parameter.ranges)
    gradient = builder.simplify_term(Deriv(log_density, var), parameter.ranges)
    hessian = extract_linear_map(
        select_summands(_expand_terms(gradient, var, assumptions), {var.name}), var, assumptions
    )
    location = solve_for_unknown(gradient, var, assumptions)
    if hessian is None or location is None or var.name in collect_variable_names(hessian):
        raise UnliftableError(f"site {parameter.name!r}: its normal prior is not conjugate to its use")
    return location, -strip_opaque(hessian)


def _expand_terms(term: Term, var: Var, assumptions: Assumptions) -> Term:
    """Return the normal form of `term`, in which the subterms without `var` stay unexpanded."""
    masked = mask_subterms(term, lambda subterm: var.name not in collect_variable_names(subterm))
    return normalize_term(masked, assumptions)


def _extract_coefficients(builder: DerivationBuilder, log_density: Term, posterior: ConjugatePosterior) -> list[Term]:
    """Return the coefficients of the gradient of `log_density` in the gradient basis of the posterior's family."""
    var, ranges = posterior.parameter.var, posterior.parameter.ranges
    assumptions = builder.get_assumptions(ranges)
    gradient = derive_gradient(builder, log_density, posterior.parameter)
    form = _expand_terms(gradient, var, assumptions)
    coefficients = dict.fromkeys(_get_conjugate_form(posterior.family).gradient_basis(var), S.Zero)
    # The normal form may write 1 / (1 − p) as −1 / (p − 1).
    normal_forms = {
        sign * normalize_term(basis_term, assumptions): (basis_term, sign)
        for basis_term in coefficients
        for sign in (1, -1)
    }
    for part in Add.make_args(form):
        basis_term = Mul(*(factor for factor in Mul.make_args(part) if var.name in collect_variable_names(factor)))
        rest = Mul(*(factor for factor in Mul.make_args(part) if var.name not in collect_variable_names(factor)))
        if basis_term not in normal_forms or (basis_term != 1 and get_shape(rest)):
            raise UnliftableError(
                f"site {posterior.parameter.name!r}: its {posterior.family} prior is not conjugate to its use"
            )
        basis_term, sign = normal_forms[basis_term]
        coefficients[basis_term] += sign * strip_opaque(rest)
    return list(coefficients.values())


def derive_block(builder: DerivationBuilder, block: Block, name: Var, log_density: Term) -> dict[Quantity, Term]:
    """Return each hyperparameter's formula. The block's log-density is `name`: `log_density` plus a constant."""
    formulas: dict[Quantity, Term] = {}
    remainder: Term = name
    for posterior in block:
        parameter, var, ranges = posterior.parameter, posterior.parameter.var, posterior.parameter.ranges
        reason = f"For ${get_stem(var)}$, collect the terms of the prior and of the data."
        if posterior.family == "dirichlet":
            reason = f"For ${get_stem(var)}$, add the prior's pseudo-counts to the counts."
        solutions = _solve_hyperparameters(builder, posterior, log_density)
        for hyperparameter, formula in zip(posterior.hyperparameters, solutions, strict=True):
            formulas[hyperparameter] = builder.rename_indices(formula, ranges)
            builder.add_definition(reason, hyperparameter.var, formulas[hyperparameter], ranges)
            reason = ""

        kernel = log(var) * (posterior.arguments[0] - 1) if posterior.family == "dirichlet" else log(posterior.density)
        condition = f", given ${get_stem(block[1].parameter.var)}$" if posterior.precision != 1 else ""
        title = posterior.family.title() if posterior.family in ("dirichlet", "wishart") else posterior.family
        reason = f"The gradients agree, so the two differ by a constant: ${get_stem(var)}$ is {title}{condition}."
        builder.add_claim(reason, build_derivative(builder, remainder, parameter), "=", Deriv(kernel, var), ranges)

        # Dividing by this conditional removes the dependence on its variable, so evaluate the quotient at the mean.
        remainder -= reduce_over(Sum, log(posterior.density), ranges)
        if posterior.precision != 1:
            log_quotient = log_density - posterior.build_log_density(builder)
            log_density = replace_variables(log_quotient, {var: posterior.arguments[0]})
    return formulas


def _solve_hyperparameters(
    builder: DerivationBuilder, posterior: ConjugatePosterior, log_density: Term
) -> Sequence[Term]:
    """Return the hyperparameters at which `posterior` has the gradient of `log_density`."""
    parameter, var = posterior.parameter, posterior.parameter.var
    if not _is_gaussian(posterior.family):
        coefficients = _extract_coefficients(builder, log_density, posterior)
        return _get_conjugate_form(posterior.family).to_hyperparameters(var, *coefficients)
    location, precision = _complete_square(builder, log_density, parameter)
    if var.shape and not get_shape(precision):
        precision *= Identity(var.shape[0])
    if posterior.precision == 1:
        return location, precision**-1
    return location, _divide_precision(builder, precision, posterior.precision, parameter)
