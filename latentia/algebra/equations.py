"""Solves one equation for one unknown, and simplifies formulas without expanding their parenthesized sums."""

from collections.abc import Callable

from sympy import Add, Integer, Mul, Pow, S, factor_terms, log

from latentia.algebra.assumptions import Assumptions, has_dependency, is_positive, is_positive_definite, list_factors
from latentia.algebra.differentiation import compute_gradient
from latentia.algebra.normal_form import (
    CyclicTrace,
    OpaqueTerm,
    clear_denominators,
    factor_content,
    multiply_forms,
    normalize_term,
)
from latentia.algebra.substitution import map_arguments
from latentia.algebra.terms import AtMost, Binder, Delta, Deriv, Term, Transpose, Var, get_shape


def mask_subterms(term: Term, should_mask: Callable[[Term], bool], top: bool = True) -> Term:
    """Wrap in `OpaqueTerm` each nested sum for which `should_mask` is true."""
    if isinstance(term, Var | Deriv | Delta | AtMost):
        return term
    if isinstance(term, Binder):
        return term.func(mask_subterms(term.body, should_mask, top), *term.index_range)
    if isinstance(term, Add) and not top and should_mask(term):
        return OpaqueTerm(term)
    is_top_level = top and (
        isinstance(term, Add) or (isinstance(term, Mul) and not get_shape(term) and term.has(Binder))
    )
    return map_arguments(term, lambda arg: mask_subterms(arg, should_mask, is_top_level))


def strip_opaque(term: Term) -> Term:
    term = map_arguments(term, strip_opaque)
    return (
        term.body
        if isinstance(term, OpaqueTerm)
        else term.expand_definition()
        if isinstance(term, CyclicTrace)
        else term
    )


def simplify_term(term: Term, assumptions: Assumptions) -> Term:
    """Eliminate indicators and collect like terms, without expanding a sum such as (x − μ)."""
    return strip_opaque(
        normalize_term(
            mask_subterms(expand_derivatives(term, assumptions), lambda subterm: not subterm.has(Binder, log)),
            assumptions,
        )
    )


def expand_derivatives(term: Term, assumptions: Assumptions) -> Term:
    """Replace each `Deriv` in `term` by its value, where a rule applies."""
    if not term.has(Deriv):
        return term
    term = map_arguments(term, lambda arg: expand_derivatives(arg, assumptions))
    gradient = compute_gradient(term.body, term.var, assumptions) if isinstance(term, Deriv) else None
    return term if gradient is None else simplify_term(gradient, assumptions)


def solve_for_unknown(equation: Term, unknown: Var, assumptions: Assumptions) -> Term | None:
    """Return the unique root of `equation` in `unknown`, if it is linear or a pure power without its denominators.

    Sums that do not contain `unknown` are not expanded, which would cost readability and numerical accuracy.

    >>> p, heads, tails = Var("p"), Var("h"), Var("t")
    >>> solve_for_unknown(heads / p - tails / (1 - p), p, Assumptions())
    h/(h + t)
    """

    def has_unknown(term: Term) -> bool:
        return has_dependency(term, unknown.name, assumptions)

    # Under [k = 1] the normal form would write 1 for the unknown's own index.
    masked_indicators = {
        indicator: OpaqueTerm(indicator)
        for indicator in equation.atoms(Delta)
        if set(indicator.args) & set(unknown.indices) and not indicator.has(Var) and indicator.has(Integer)
    }
    unknown, equation = normalize_term(unknown, assumptions), equation.xreplace(masked_indicators)
    form = clear_denominators(
        normalize_term(mask_subterms(equation, lambda subterm: not has_unknown(subterm)), assumptions), assumptions
    )
    if not has_unknown(form):
        return None
    solution = (_solve_matrix if unknown.shape else _solve_scalar)(form, unknown, assumptions)
    return None if solution is None or has_unknown(solution) else strip_opaque(solution)


def _solve_scalar(form: Term, unknown: Var, assumptions: Assumptions) -> Term | None:
    by_power: dict[Term, Term] = {}
    for part in Add.make_args(form):
        power = Add(*(f.as_base_exp()[1] for f in Mul.make_args(part) if f.as_base_exp()[0] == unknown))
        by_power[power] = by_power.get(power, S.Zero) + part / unknown**power
    if not form.is_commutative or len(by_power) != 2 or not all(power.is_Integer for power in by_power):
        return None
    low, high = sorted(by_power)
    if not is_positive(unknown, assumptions) and (
        low > 0 or high - low > 1
    ):  # zero or a negative root would do as well
        return None
    ratio = _simplify_quotient(-by_power[low], by_power[high], assumptions)
    return ratio if high - low == 1 else Pow(ratio, S.One / (high - low))


def _simplify_quotient(numerator: Term, denominator: Term, assumptions: Assumptions) -> Term:
    """Return `denominator`⁻¹ `numerator` with common factors cancelled."""
    scalars, matrices = factor_content(denominator, assumptions).args_cnc()
    common = Mul(*(factor for factor in scalars if not factor.is_Add))
    rest = Mul(*(factor for factor in scalars if factor.is_Add), *matrices)
    return (
        rest**-1 * factor_terms(multiply_forms([numerator, 1 / common], assumptions))
        if rest != 1
        else multiply_forms([numerator, 1 / common], assumptions)
    )


def _solve_matrix(form: Term, unknown: Var, assumptions: Assumptions) -> Term | None:
    """Multiply `form` by invertible matrices until it is A U = B or U A = B in the `unknown` U, and solve that."""
    for side in (0, -1):
        while True:
            ends = {list_factors(Mul(*part.args_cnc()[1]))[side] for part in Add.make_args(form)}
            end = unknown**-1 if unknown**-1 in ends else ends.pop() if len(ends) == 1 else S.One
            if end == 1 or not (is_positive_definite(end, assumptions) or (isinstance(end, Pow) and end.exp == -1)):
                break
            form = multiply_forms([end**-1, form] if side == 0 else [form, end**-1], assumptions)
    unknown_part = Add(*(part for part in Add.make_args(form) if has_dependency(part, unknown.name, assumptions)))
    constant_part = Add(*(-part for part in Add.make_args(form) if not has_dependency(part, unknown.name, assumptions)))
    if (left := extract_linear_map(unknown_part, unknown, assumptions)) is not None:
        return _simplify_quotient(constant_part, left, assumptions)
    right = extract_linear_map(
        normalize_term(Transpose(unknown_part), assumptions),
        normalize_term(Transpose(unknown), assumptions),
        assumptions,
    )
    if right is None:
        return None
    transposed_solution = _simplify_quotient(normalize_term(Transpose(constant_part), assumptions), right, assumptions)
    return Mul(
        *(normalize_term(Transpose(factor), assumptions) for factor in reversed(Mul.make_args(transposed_solution)))
    )


def extract_linear_map(form: Term, operand: Term, assumptions: Assumptions) -> Term | None:
    """Return the A for which the normal form `form` is A `operand`, or None."""
    parts = []
    for part in Add.make_args(form) if form != 0 else ():
        scalars, matrices = part.args_cnc()
        for c in scalars:  # b (aᵀu) = (b aᵀ) u, and c · b = b · c
            matching_products = (
                [w for w in c.args if w[-1] == operand]
                if isinstance(c, CyclicTrace) and get_shape(operand)[1:] == (1,)
                else []
            )
            if matching_products or c == operand:
                scalars, matrices = (
                    [other for other in scalars if other != c],
                    [*matrices, *(matching_products[0] if matching_products else [c])],
                )
                break
        if not matrices or matrices[-1] != operand:
            return None
        parts.append(Mul(*scalars, *matrices[:-1]))
    return Add(*parts)


def compute_hessian_block(term: Term, a: Var, b: Var, assumptions: Assumptions) -> Term | None:
    """Return ∂²term/∂a∂bᵀ if `term` is quadratic, else None. `a` and `b` have no indices."""
    gradient = compute_gradient(term, a, assumptions)
    if gradient is None:
        return None
    form = normalize_term(mask_subterms(gradient, lambda subterm: not subterm.has(b)), assumptions)
    block = extract_linear_map(Add(*(part for part in Add.make_args(form) if part.has(b))), b, assumptions)
    return None if block is None or block.has(a, b) else strip_opaque(block)
