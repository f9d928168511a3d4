"""The normal form. Terms with the same normal form are equal for all sizes, wherever both are defined.

It is a sum of products of atoms. Logarithms are expanded, a product of positive terms is the exponential of a sum,
each summation has minimal scope, and bound indices have canonical names. Matrix factors keep their order.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from math import gcd, lcm

from sympy import Add, Mul, Pow, Rational, S, Tuple, exp, factorrat, gamma, log, loggamma

from latentia.algebra.assumptions import (
    Assumptions,
    has_dependency,
    is_at_most,
    is_positive,
    is_symmetric,
    list_factors,
)
from latentia.algebra.bound_indices import (
    get_sort_key,
    iter_nestings,
    rename_by_height,
    rename_by_position,
    split_binders,
)
from latentia.algebra.differentiation import compute_gradient
from latentia.algebra.path_rules import swap_sum_and_product
from latentia.algebra.substitution import make_log, map_arguments, substitute_symbols
from latentia.algebra.sum_rules import SUM_RULES, Summation, iter_innermost_ranges, list_short_range, to_prenex_form
from latentia.algebra.terms import (
    Abbreviation,
    AtMost,
    Binder,
    Delta,
    Deriv,
    Det,
    Identity,
    IndexRange,
    Paths,
    Prod,
    Shape,
    Sum,
    SumPaths,
    Term,
    TermNode,
    Trace,
    Transpose,
    UnaryNode,
    Var,
    get_shape,
    make_transpose,
)


class OpaqueTerm(UnaryNode):
    """A term that the normal form treats as an atom, so that a formula keeps its parenthesized subterms."""

    @property
    def shape(self) -> Shape:
        return get_shape(self.body)


def is_zero(term: Term, assumptions: Assumptions) -> bool:
    """Whether `term` normalizes to zero after clearing its denominators.

    >>> from latentia.algebra.terms import make_index, make_size
    >>> j, k, K = make_index("j"), make_index("k"), make_size("K")
    >>> a = Var("a_{#1}", (k,))
    >>> is_zero(Sum(a / Sum(a.at(j), j, 1, K), k, 1, K) - 1, Assumptions())
    True
    """
    return clear_denominators(normalize_term(term, assumptions), assumptions) == 0


def clear_denominators(form: Term, assumptions: Assumptions) -> Term:
    """Multiply the normal form `form` by every sum that it divides by."""
    while True:
        powers = (factor.as_base_exp() for part in Add.make_args(form) for factor in part.args_cnc()[0])
        denominators = [(power, base) for base, power in powers if base.is_Add and power.is_Rational and power < 0]
        if not denominators:
            return form
        power, base = min(denominators, key=lambda pair: (pair[0], get_sort_key(pair[1])))
        form = Add(*(multiply_forms([part, base**-power], assumptions) for part in Add.make_args(form)))


def normalize_term(term: Term, assumptions: Assumptions) -> Term:
    assumptions.budget.count_step()
    if not term.args or isinstance(term, OpaqueTerm):
        return term
    if isinstance(term, Add):
        return Add(*(normalize_term(part, assumptions) for part in term.args))
    if isinstance(term, Mul):
        return multiply_forms([normalize_term(factor, assumptions) for factor in term.args], assumptions)
    if isinstance(term, Pow):
        return _normalize_power(term.base, normalize_term(term.exp, assumptions), assumptions)
    if isinstance(term, exp):
        return _normalize_exp(normalize_term(term.exp, assumptions), assumptions)
    if isinstance(term, log):
        return _normalize_log(term.args[0], assumptions)
    if isinstance(term, Abbreviation):
        is_opaque = assumptions.opaque and term.can_be_opaque
        return (
            map_arguments(term, lambda arg: normalize_term(arg, assumptions))
            if is_opaque
            else normalize_term(term.expand_definition(), assumptions)
        )
    if isinstance(term, Binder):
        return _normalize_binder(term, assumptions)
    if isinstance(term, Paths):
        return _normalize_paths(term, assumptions)
    if isinstance(term, Deriv):
        gradient = compute_gradient(term.body, term.var, assumptions)
        return term if gradient is None else normalize_term(gradient, assumptions)
    if isinstance(term, Identity | Transpose | Trace | Det):
        return _normalize_matrix_node(term, assumptions)
    if isinstance(term, Delta | AtMost):
        return _normalize_indicator(map_arguments(term, lambda side: normalize_term(side, assumptions)), assumptions)
    if isinstance(term, Var):
        # An index with one value becomes that value. A latent keeps its index, which distinguishes its time steps.
        fixed_indices = {
            s.index: s.lo if s.lo == s.hi and assumptions.get_domain(term) != "choice" else s.index
            for s in assumptions.scope
        }
        return term.at(*(normalize_term(fixed_indices.get(i, i), assumptions) for i in term.indices))
    if isinstance(term, TermNode):  # it may bind variables to which the assumptions do not apply
        return term
    return map_arguments(term, lambda arg: normalize_term(arg, assumptions)) if term.is_Function else term


def multiply_forms(forms: Sequence[Term], assumptions: Assumptions) -> Term:
    """Return the normal form of the product of the normal forms `forms`."""
    assumptions.budget.count_step()
    product = Mul(*forms)  # first, so that a sum cancels against its inverse
    factors = Mul.make_args(product)
    for n, factor in enumerate(factors):
        base, power = factor.as_base_exp()
        before, after = factors[:n], factors[n + 1 :]
        if base.is_Add and power.is_Rational and power >= 1:
            return Add(
                *(multiply_forms([*before, part, base ** (power - 1), *after], assumptions) for part in base.args)
            )
        if isinstance(base, Delta | AtMost) and power.is_Rational and power > 1:
            return multiply_forms([*before, base, *after], assumptions)
        if isinstance(factor, Delta):  # under [x = v], write v for x
            x, v = sorted(factor.args, key=lambda side: (not isinstance(side, Var), side.is_Integer))
            others = Mul(*before, *after)
            if isinstance(x, Var) and not v.has(Var) and others.has(x) and not others.has(Paths, Deriv):
                return multiply_forms([factor, normalize_term(others.xreplace({x: v}), assumptions)], assumptions)
            if x.is_Symbol and not x.is_positive and v.is_Integer and x in others.free_symbols:
                return multiply_forms(
                    [factor, normalize_term(substitute_symbols(others, {x: v}), assumptions)], assumptions
                )
    scalars, matrices = product.args_cnc()
    for start, end in combinations(range(len(matrices) + 1), 2):
        if get_shape(matrices[start])[0] == 1 == get_shape(matrices[end - 1])[1] and end - start > 1:
            dot = _normalize_trace(Mul(*matrices[start:end]), S.One, assumptions)
            return multiply_forms([*scalars, dot, *matrices[:start], *matrices[end:]], assumptions)
    return product


def factor_content(form: Term, assumptions: Assumptions) -> Term:
    """Return the normal form `form` as a product of its summands' common factor and the remaining sum."""
    if not form.is_Add:
        return form
    numbers, rests = zip(*(part.as_coeff_Mul(rational=True) for part in form.args), strict=True)
    common = Rational(gcd(*(c.p for c in numbers)), lcm(*(c.q for c in numbers)))
    powers = [dict(factor.as_base_exp() for factor in rest.args_cnc()[0]) for rest in rests]
    for base in {base for exponents in powers for base in exponents} - {S.One, S.Exp1}:
        if all(exponents.get(base, S.Zero).is_Rational for exponents in powers):
            common *= base ** min(exponents.get(base, S.Zero) for exponents in powers)
    rest = Add(*(multiply_forms([part / common], assumptions) for part in form.args))
    negated = Add(*(-part for part in Add.make_args(rest)))  # SymPy would not distribute −1 over a sum of matrices
    if not is_positive(rest, assumptions) and (is_positive(negated, assumptions) or _is_mostly_negative(rest)):
        common, rest = -common, negated
    return rest if common == 1 else Mul(*Mul.make_args(common), rest, evaluate=False)


def _is_mostly_negative(form: Term) -> bool:
    """Break the tie between `form` and its negation: exactly one of the two gives True."""
    parts = sorted((part.as_coeff_Mul() for part in Add.make_args(form)), key=lambda pair: get_sort_key(pair[1]))
    signs = [1 if c > 0 else -1 for c, _ in parts]
    return (sum(signs) or signs[0]) < 0


def _normalize_power(base: Term, power: Term, assumptions: Assumptions) -> Term:
    if not power.is_Rational and is_positive(base, assumptions):
        return _normalize_exp(multiply_forms([power, _normalize_log(base, assumptions)], assumptions), assumptions)
    form = normalize_term(base, assumptions)
    if not power.is_Rational or (not base.is_commutative and not power.is_Integer):
        return Pow(form, power)
    if power.is_Integer and power > 0:
        return (
            multiply_forms([form**power], assumptions)
            if form.is_commutative
            else multiply_forms([form] * int(power), assumptions)
        )
    scalars, matrices = factor_content(form, assumptions).args_cnc(split_1=False)
    if matrices and not all(_is_square(matrix) for matrix in matrices):
        matrices = [Mul(*matrices)]
    separable = [factor for factor in scalars if power.is_Integer or is_positive(factor, assumptions)]
    split = [_raise_factor(factor, power, assumptions) for factor in separable]
    remainder = Mul(*(factor for factor in scalars if factor not in separable)) ** power
    if len(matrices) > 1:
        matrices = [Mul(*(matrix**-1 for matrix in reversed(matrices)))] * -int(power)
    else:
        matrices = [matrix**power for matrix in matrices]
    return multiply_forms([*split, remainder, *matrices], assumptions)


def _raise_factor(factor: Term, power: Term, assumptions: Assumptions) -> Term:
    base, inner = factor.as_base_exp()
    return base ** (inner * power) if power.is_Integer or is_positive(base, assumptions) else factor**power


def _normalize_exp(exponent: Term, assumptions: Assumptions) -> Term:
    factors = []
    for part in Add.make_args(exponent):
        c, rest = part.as_coeff_Mul()
        factors.append(_normalize_power(rest.args[0], c, assumptions) if isinstance(rest, log) else exp(part))
    return multiply_forms(factors, assumptions)


def _normalize_log(term: Term, assumptions: Assumptions, is_normal: bool = False) -> Term:
    """Normalize log `term`. Factors are separated before expansion, which would hide them, and again after it."""
    if isinstance(term, Abbreviation):
        return (
            log(normalize_term(term, assumptions))
            if assumptions.opaque and term.can_be_opaque
            else _normalize_log(term.expand_definition(), assumptions)
        )
    if isinstance(term, exp):
        return normalize_term(term.exp, assumptions)
    if isinstance(term, gamma) and is_positive(term, assumptions):
        return loggamma(normalize_term(term.args[0], assumptions))
    if term.is_Rational and term > 0 and max(term.p, term.q) < 10**12:
        return Add(*(power * log(prime) for prime, power in factorrat(term).items()))
    if isinstance(term, Pow) and is_positive(term.base, assumptions):
        assumptions.record_rule("logarithm")
        return multiply_forms(
            [normalize_term(term.exp, assumptions), _normalize_log(term.base, assumptions, is_normal)], assumptions
        )
    if isinstance(term, Mul) and (
        positive_factors := [factor for factor in term.args if is_positive(factor, assumptions)]
    ):
        assumptions.record_rule("logarithm")
        remainder = Mul(*(factor for factor in term.args if factor not in positive_factors))
        return Add(*(_normalize_log(factor, assumptions, is_normal) for factor in (*positive_factors, remainder)))
    return (
        make_log(term)
        if is_normal
        else _normalize_log(factor_content(normalize_term(term, assumptions), assumptions), assumptions, True)
    )


def _normalize_indicator(term: Term, assumptions: Assumptions) -> Term:
    a, b = term.args
    if is_at_most(a, b, assumptions) and (isinstance(term, AtMost) or is_at_most(b, a, assumptions)):
        return S.One
    if is_at_most(b + 1, a, assumptions) or (isinstance(term, Delta) and is_at_most(a + 1, b, assumptions)):
        return S.Zero
    return canonicalize_term(term)


def _is_square(matrix: Term) -> bool:
    return len(set(get_shape(matrix))) == 1


def _normalize_matrix_node(term: Term, assumptions: Assumptions) -> Term:
    if isinstance(term, Identity):
        return S.One
    form = normalize_term(term.body, assumptions)
    if isinstance(term, Transpose):
        return Add(*(_transpose_product(part, assumptions) for part in Add.make_args(form)))
    if isinstance(term, Trace):
        return Add(*(_normalize_trace(part, term.order, assumptions) for part in Add.make_args(form)))
    scalars, matrices = form.args_cnc()
    if not all(map(_is_square, matrices)):
        return Det(form, term.order)
    powers = (matrix.as_base_exp() for matrix in matrices)
    parts = [Det(base.body if isinstance(base, Transpose) else base, term.order) ** power for base, power in powers]
    return multiply_forms([_normalize_power(Mul(*scalars), term.order, assumptions), *parts], assumptions)


def _transpose_product(term: Term, assumptions: Assumptions) -> Term:
    """Return the transpose of `term`, a product in normal form."""
    if term.is_commutative or is_symmetric(term, assumptions):
        return term
    if isinstance(term, OpaqueTerm) and _is_square(term) and is_zero(Transpose(term.body) - term.body, assumptions):
        return term
    if isinstance(term, Mul):
        return Mul(*(_transpose_product(factor, assumptions) for factor in reversed(term.args)))
    if isinstance(term, Pow):
        return normalize_term(Pow(Transpose(term.base), term.exp), assumptions)
    if isinstance(term, Sum):
        return normalize_term(Sum(Transpose(term.body), *term.index_range), assumptions)
    return make_transpose(term)


def _normalize_trace(product: Term, order: Term, assumptions: Assumptions) -> Term:
    """Normalize a trace by tr(AB) = tr(BA) = tr(BᵀAᵀ). A cycle through two row vectors splits into dot products."""
    scalars, matrix_factors = product.args_cnc()
    ranges, factors = to_prenex_form(Mul(*matrix_factors), lambda _: True, assumptions)
    if ranges:
        return normalize_term(Mul(*scalars) * Sum.over(Trace(Mul(*factors), order), ranges), assumptions)
    if not matrix_factors:
        return multiply_forms([*scalars, order], assumptions)
    matrices = list_factors(Mul(*matrix_factors))
    rows = [n for n, matrix in enumerate(matrices) if get_shape(matrix)[0] == 1]
    if len(rows) > 1:
        dots = [
            (matrices * 2)[start:end] for start, end in zip(rows, [*rows[1:], rows[0] + len(matrices)], strict=True)
        ]
        return multiply_forms(
            [*scalars, *(_normalize_trace(Mul(*dot), S.One, assumptions) for dot in dots)], assumptions
        )
    if matrices[0] == matrices[-1] ** -1:
        return multiply_forms([*scalars, _normalize_trace(Mul(*matrices[1:-1]), order, assumptions)], assumptions)
    assumptions.record_rule("trace")
    transposed = tuple(_transpose_product(matrix, assumptions) for matrix in reversed(matrices))
    return multiply_forms([*scalars, canonicalize_term(CyclicTrace(Tuple(*matrices), Tuple(*transposed)))], assumptions)


class CyclicTrace(Abbreviation):
    """A trace in normal form: its factors and those of its transpose, so that it can be rotated without assumptions."""

    def expand_definition(self) -> Term:
        return Trace(Mul(*self.args[0]))

    @property
    def shape(self) -> Shape:
        return ()


@lru_cache(maxsize=1 << 14)
def canonicalize_term(term: Term) -> Term:
    """Return the variant of `term` with the least sort key, under renaming, reordering and symmetries."""
    if isinstance(term, Binder):
        ranges, body = split_binders(term) if isinstance(term, Sum) else ([term.index_range], term.body)
        renamed = (rename_by_height(order, body) for order in iter_nestings(ranges))
        return min((term.over(canonicalize_term(inner), order) for order, inner in renamed), key=get_sort_key)
    term = map_arguments(term, canonicalize_term)
    if isinstance(term, Delta):
        return Delta(*sorted(term.args, key=get_sort_key))
    if isinstance(term, CyclicTrace):
        rotations = [
            CyclicTrace(
                Tuple(*matrices[n:], *matrices[:n]),
                Tuple(*transposed[len(matrices) - n :], *transposed[: len(matrices) - n]),
            )
            for matrices, transposed in (term.args, term.args[::-1])
            for n in range(len(matrices))
        ]
        return min(rotations, key=lambda rotation: (get_shape(rotation.args[0][0])[0] != 1, get_sort_key(rotation)))
    return term


def _normalize_binder(term: Binder, assumptions: Assumptions) -> Term:
    lo, hi = (normalize_term(limit, assumptions) for limit in term.args[2:])
    index_range, body = assumptions.open_binder(term.func(term.body, term.index_range.index, lo, hi))
    if isinstance(term, Prod) and is_positive(body, assumptions.enter_ranges(index_range)):
        return _normalize_exp(normalize_term(Sum(log(body, evaluate=False), *index_range), assumptions), assumptions)
    if isinstance(term, Prod) and (values := list_short_range(index_range)) is not None:
        return normalize_term(
            Mul(*(substitute_symbols(body, {index_range.index: value}) for value in values)), assumptions
        )
    form = normalize_term(body, assumptions.enter_ranges(index_range))
    if isinstance(term, Sum):
        return Add(*(_normalize_sum(index_range, part, assumptions) for part in Add.make_args(form) if part != 0))
    return canonicalize_term(term.func(form, *index_range))


def _normalize_sum(outer: IndexRange, product: Term, assumptions: Assumptions) -> Term:
    """Apply the first rule that removes a summation, or else give each summation its minimal scope."""
    inner, factors = to_prenex_form(product, lambda part: outer.index in part.free_symbols, assumptions)
    ranges, scope = (outer, *inner), assumptions.enter_ranges(outer, *inner)
    if inner and (merged := multiply_forms(factors, scope)) != Mul(*factors):
        return Add(*(_apply_sum_rules(ranges, part, assumptions) for part in Add.make_args(merged) if part != 0))
    return _apply_sum_rules(ranges, Mul(*factors), assumptions)


def _apply_sum_rules(ranges: Sequence[IndexRange], product: Term, assumptions: Assumptions) -> Term:
    factors, scope = Mul.make_args(product), assumptions.enter_ranges(*ranges)
    divisors = {f.base for f in factors if isinstance(f, Pow) and f.is_commutative and f.exp.is_negative}
    choices = [
        (Summation(chosen, factors, scope), [s for s in ranges if s not in chosen])
        for chosen in iter_innermost_ranges(ranges)
    ]
    for summation, others in choices:
        if (
            divisors
            and others
            and (atom := canonicalize_term(Sum.over(Mul(*summation.indexed_factors), summation.ranges))) in divisors
        ):
            return normalize_term(
                Sum.over(summation.drop_factors(*summation.indexed_factors) * atom, others), assumptions
            )
    for name, rule in SUM_RULES:
        for summation, others in choices:
            if (result := rule(summation)) is not None:
                assumptions.record_rule(name)
                return normalize_term(Sum.over(result, others), assumptions)
    return _minimize_sum_scopes(ranges, product)


def _minimize_sum_scopes(ranges: Sequence[IndexRange], product: Term) -> Term:
    """Return one sum for each group of indices that share a factor or a limit, with the other factors outside."""
    indices = {s.index for s in ranges}
    scalars, matrices = product.args_cnc()
    indexed_positions = [n for n, matrix in enumerate(matrices) if matrix.free_symbols & indices]
    start, end = (indexed_positions[0], indexed_positions[-1] + 1) if indexed_positions else (0, 0)
    factors = [*scalars, Mul(*matrices[start:end])]
    groups: list[set[Term]] = []
    for part in (*factors, *(Tuple(*s) for s in ranges)):
        if linked := part.free_symbols & indices:
            groups = [g for g in groups if not g & linked] + [linked.union(*(g for g in groups if g & linked))]
    sums = (
        Sum.over(Mul(*(f for f in factors if f.free_symbols & group)), (s for s in ranges if s.index in group))
        for group in groups
    )
    outside = (factor for factor in factors if not factor.free_symbols & indices)
    return Mul(*outside, *matrices[:start], *map(canonicalize_term, sums), *matrices[end:])


def _normalize_paths(term: Paths, assumptions: Assumptions) -> Term:
    name = term.cell.name
    form = normalize_term(_expand_dependent_definitions(term.body, name, assumptions), assumptions)
    if not isinstance(term, SumPaths) or not form.is_commutative:
        return rename_by_position(term, form)
    parts = []
    for part in Add.make_args(form):
        inside = [factor for factor in Mul.make_args(part) if has_dependency(factor, name, assumptions)]
        outside = [factor for factor in Mul.make_args(part) if factor not in inside]
        paths = rename_by_position(term, Mul(*inside))
        if (swapped := swap_sum_and_product(paths, inside, assumptions)) is not None:
            assumptions.record_rule("swap of sum and product")
            paths = normalize_term(swapped, assumptions)
        parts.append(multiply_forms([*outside, paths], assumptions))
    return Add(*parts)


def _expand_dependent_definitions(term: Term, name: str, assumptions: Assumptions) -> Term:
    """Expand the definitions through which `term` depends on the variable `name`."""
    if not has_dependency(term, name, assumptions):
        return term
    definition = assumptions.lookup_definition(term) if isinstance(term, Var) else None
    if definition is not None and has_dependency(assumptions.definitions[term.name][1], name, assumptions):
        return _expand_dependent_definitions(definition, name, assumptions)
    return map_arguments(term, lambda arg: _expand_dependent_definitions(arg, name, assumptions))
