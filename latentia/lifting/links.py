"""Reparameterise to coordinates with a closed-form M-step: probabilities for logits, a covariance for its factor."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sympy import Abs, Mul, Tuple, exp, log

from latentia.algebra import substitution
from latentia.algebra.assumptions import Assumptions, VariableInfo
from latentia.algebra.normal_form import is_zero
from latentia.algebra.terms import Sum, Term, Var, make_transpose
from latentia.derivations.program import Quantity, UnliftableError, format_index_slots
from latentia.lifting.matrices import Cholesky, MatrixElement
from latentia.lifting.operations import Absolute, Sigmoid, Softplus
from latentia.verifier.claims import Domain

LINKED_NAME = "@new"


def _make_link_substitution(apply_link: Callable[[Var], Term]) -> Callable[[Tuple, Var], Tuple]:
    def substitute_link(terms: Tuple, var: Var) -> Tuple:
        members = [member for member in terms.atoms(Var) if member.name == var.name]
        return terms.xreplace({apply_link(member): member.with_name(LINKED_NAME) for member in members})

    return substitute_link


def _substitute_exp_link(terms: Tuple, var: Var) -> Tuple:
    rewritten = substitution.replace_variables(terms, {var: log(var.with_name(LINKED_NAME))})
    has_residual_log = any(
        isinstance(part.args[0], Var) and part.args[0].name == LINKED_NAME for part in rewritten.atoms(log)
    )
    return terms if has_residual_log else rewritten


# Each link's name, source domain and target domain, and the function that substitutes the linked parameter.
LINK_SUBSTITUTIONS: tuple[tuple[str, str, Domain, Callable[[Tuple, Var], Tuple]], ...] = (
    ("sigmoid", "real", "unit", _make_link_substitution(Sigmoid)),
    ("softplus", "real", "positive", _make_link_substitution(Softplus)),
    ("exp", "real", "positive", _substitute_exp_link),
    ("gram", "cholesky", "definite", _make_link_substitution(lambda factor: factor * make_transpose(factor))),
)


def reparameterise_by_link(terms: Tuple, parameter: Quantity, domain: Domain) -> tuple[Tuple, Quantity]:
    """If `terms` use `parameter` only through one link function, substitute the link's value as the new parameter."""
    var, link = parameter.var, ""
    for name, source_domain, target_domain, substitute in LINK_SUBSTITUTIONS:
        if (
            source_domain == domain
            and not (name == "exp" and var.shape)
            and var.name not in substitution.collect_variable_names(rewritten := substitute(terms, var))
        ):
            terms = substitution.replace_variables(rewritten, {var.with_name(LINKED_NAME): var})
            link, domain = name, target_domain
            break
    if domain == "cholesky":
        raise UnliftableError(f"parameter {parameter.name!r} is a Cholesky factor L, but is used other than as L Lᵀ")
    return terms, replace(parameter, link=link, declaration=replace(parameter.declaration, domain=domain))


def constrain_to_simplex(densities: Sequence[Term], parameter: Quantity) -> Quantity:
    """Constrain `parameter` to the simplex if `densities` are invariant to rescaling it along its last index."""
    var = parameter.var
    dependent_densities = [density for density in densities if var.name in substitution.collect_variable_names(density)]
    if (
        parameter.simplex
        or var.shape
        or not var.indices
        or not all(density.has(Sum) for density in dependent_densities)
    ):
        return parameter
    scale = Var(format_index_slots("@scale", len(var.indices) - 1), var.indices[:-1])
    assumptions = Assumptions({v.name: VariableInfo(v, (), "positive") for v in (var, scale)})
    if parameter.link not in ("", "exp") or not all(
        is_zero(substitution.replace_variables(d, {var: Mul(scale, var)}) - d, assumptions) for d in dependent_densities
    ):
        return parameter
    link = "softmax" if parameter.link else "normalise"
    return replace(parameter, simplex=True, link=link, declaration=replace(parameter.declaration, domain="positive"))


def expand_link_functions(term: Term) -> Term:
    """Replace the sigmoid, softplus and absolute-value placeholders that remain in `term` with their formulas."""
    if term.has(Cholesky, MatrixElement):
        raise UnliftableError("a matrix's inverse or Cholesky factor is used elementwise")
    term = term.replace(Sigmoid, lambda a: 1 / (1 + exp(-a))).replace(Softplus, lambda a: log(1 + exp(a)))
    return term.replace(Absolute, lambda a: Abs(a, evaluate=False))
