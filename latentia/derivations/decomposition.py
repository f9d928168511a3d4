"""Separate the data from the parameters in a site's log-density, which is what yields its sufficient statistics.

The log-density is a base, which has no parameter, plus a kernel. The kernel depends on a row only through integer
*codes*, which index parameters, and through *features*, in which it is at most quadratic. For a Poisson mixture the
base is −log x_n!, the one feature is u = x_n, and the kernel is u log λ_k − λ_k.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sympy import Add, Mul, S

from latentia.algebra.assumptions import Assumptions
from latentia.algebra.equations import mask_subterms, strip_opaque
from latentia.algebra.normal_form import normalize_term
from latentia.algebra.substitution import collect_variable_names, make_fresh_index, map_arguments, substitute_symbols
from latentia.algebra.sum_rules import list_short_range
from latentia.algebra.terms import (
    Delta,
    IndexRange,
    Term,
    Trace,
    Transpose,
    Var,
    get_shape,
    make_index,
    make_range,
)
from latentia.derivations.likelihood import (
    State,
    expand_log,
    get_row_states,
    join_ranges,
    substitute_states,
)
from latentia.derivations.program import Program, Site, widen_range
from latentia.distributions import Density

GAUSSIAN_FAMILIES = ("normal", "multivariate normal", "log-normal")


@dataclass(frozen=True)
class DensityDecomposition:
    """The log-density is `base` + `kernel`, with the `features` and `codes` substituted for their placeholders."""

    base: Term
    kernel: Term
    features: Mapping[Var, Term]
    codes: Mapping[IndexRange, Term]
    is_quadratic: bool = False


class _NotAffineError(Exception):
    pass


def decompose_density(
    site: Site, cells: tuple[State, ...], program: Program, assumptions: Assumptions
) -> DensityDecomposition:
    """Decompose the log-density of `site` at the latent values `cells`, with as few cells as possible."""
    rows, parameters = {s.index for s in program.rows}, {q.var.name: q for q in program.parameters}
    if rows.isdisjoint(s.index for s in site.ranges):  # e.g. labelled data, whose own plates are its rows
        parameter_indices = {i for var in site.density.atoms(Var) if var.name in parameters for i in var.indices}
        rows = {s.index for s in site.ranges} - parameter_indices
    codes: dict[Term, IndexRange] = {}
    features: dict[Term, Var] = {}

    def is_row_dependent(term: Term) -> bool:
        return bool(term.free_symbols & rows)

    def is_data(term: Term) -> bool:
        return collect_variable_names(term).isdisjoint(parameters)

    def register_code(value: Term, s: IndexRange) -> Term:
        used_indices = [t.index for t in (*join_ranges(site, (*cells, *get_row_states(program))), *codes.values())]
        return codes.setdefault(value, s._replace(index=make_fresh_index(s.index, used_indices))).index

    def replace_codes(term: Term) -> Term:
        if isinstance(term, Var) and term.name in parameters:
            slots = zip(term.indices, parameters[term.name].ranges, strict=True)
            return term.at(
                *(
                    register_code(i, s) if is_row_dependent(i) and i.free_symbols <= density.free_symbols else i
                    for i, s in slots
                )
            )
        if (switch := _find_switch(term, program)) and density.args[1:2] != (term,):
            return term.xreplace({switch[0]: register_code(*switch)})
        return map_arguments(term, replace_codes)

    def register_feature(value: Term) -> Var:
        return features.setdefault(value, Var(f"u{len(features)}", (), get_shape(value)))

    def build_decomposition(base: Term, kernel: Term, is_quadratic: bool = False) -> DensityDecomposition:
        ordered = sorted(features.items(), key=lambda item: not item[1].shape)
        return DensityDecomposition(
            base, kernel, {u: value for value, u in ordered}, {s: value for value, s in codes.items()}, is_quadratic
        )

    density = substitute_states(site.density, cells)
    log_density = expand_log(replace_codes(density), assumptions)
    if isinstance(density, Density) and site.family in GAUSSIAN_FAMILIES and not is_data(density):
        try:
            value, mean, dispersion = replace_codes(density).args[1:]
            base = S.Zero
            if site.family == "log-normal":  # log x is normal, and the base is the log-Jacobian
                value = expand_log(value, assumptions)
                base = -value
            if is_row_dependent(value) and not is_row_dependent(dispersion):
                kernel = Density(
                    site.family.removeprefix("log-"),
                    *(_replace_affine_features(t, is_row_dependent, is_data, register_feature) for t in (value, mean)),
                    dispersion,
                )
                return build_decomposition(base, expand_log(kernel, assumptions), True)
        except _NotAffineError:
            features.clear()
    if is_data(log_density):
        base = log_density if is_row_dependent(log_density) else S.Zero
        return build_decomposition(base, S.Zero if is_row_dependent(log_density) else log_density)

    # Otherwise expand just far enough to separate the data from the parameters.
    form = normalize_term(
        mask_subterms(log_density, lambda subterm: is_data(subterm) or not is_row_dependent(subterm)), assumptions
    )
    base = Add(*(strip_opaque(part) for part in Add.make_args(form) if is_data(part) and is_row_dependent(part)))
    parts = [
        tuple(map(strip_opaque, Mul.make_args(part)))
        for part in Add.make_args(form)
        if not (is_data(part) and is_row_dependent(part))
    ]
    if all(is_data(factor) or not is_row_dependent(factor) for part in parts for factor in part):
        data = [Mul(*filter(is_row_dependent, part)) for part in parts]
        rest = [Mul(*(factor for factor in part if not is_row_dependent(factor))) for part in parts]
        return build_decomposition(
            base, Add(*(c * (register_feature(u) if u != 1 else 1) for c, u in zip(rest, data, strict=True)))
        )

    # They are not separable, as in a logistic regression, so each row is a cell.
    codes.clear()
    row_codes = {s.index: register_code(s.index, widen_range(s, program)) for s in site.ranges if s.index in rows}
    return build_decomposition(S.Zero, substitute_symbols(expand_log(density, assumptions), row_codes))


def _find_switch(term: Term, program: Program) -> tuple[Term, IndexRange] | None:
    """If `term` selects between parameters by the data, as in `torch.where`, return the selector and its range."""
    data = {q.var.name: q.declaration.bounds for q in program.data}
    selector = term.args[0] if isinstance(term, Delta) and term.args[1].is_Integer else term
    if (
        isinstance(selector, Var)
        and (bounds := data.get(selector.name))
        and list_short_range(s := IndexRange(make_index("s"), *bounds))
    ):
        return (selector, s) if selector != term or bounds == (0, 1) else None
    names = collect_variable_names(term)
    is_data_indicator = selector != term and names and names <= data.keys()
    return (term, make_range(make_index("s"), 0, 1)) if is_data_indicator else None


def _replace_affine_features(
    term: Term,
    is_row_dependent: Callable[[Term], bool],
    is_data: Callable[[Term], bool],
    register_feature: Callable[[Term], Var],
) -> Term:
    """Return `term` with placeholders for its data. Raise `_NotAffineError` unless it is affine in them."""
    if not is_row_dependent(term):
        return term
    row_factors = list(filter(is_row_dependent, Mul.make_args(term)))
    if (
        isinstance(term, Transpose)
        or (isinstance(term, Add | Trace) and not is_data(term))
        or (term.is_Mul and len(row_factors) == 1)
    ):
        return map_arguments(
            term, lambda arg: _replace_affine_features(arg, is_row_dependent, is_data, register_feature)
        )
    if is_data(term):
        return register_feature(term)
    if term.is_Mul and all(is_data(factor) and factor.is_commutative for factor in row_factors):
        return term / Mul(*row_factors) * register_feature(Mul(*row_factors))
    raise _NotAffineError
