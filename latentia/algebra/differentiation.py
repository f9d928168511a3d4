"""Reverse-mode symbolic differentiation with respect to one cell, which is a scalar, a vector or a matrix."""

from sympy import Add, Function, Mul, Pow, S, exp, log

from latentia.algebra.assumptions import Assumptions, has_dependency, list_factors
from latentia.algebra.terms import (
    Delta,
    Deriv,
    Det,
    Identity,
    Prod,
    Sum,
    SumPaths,
    Term,
    TermNode,
    Trace,
    Transpose,
    Var,
    get_shape,
    make_trace,
    make_transpose,
)


class _NotDifferentiableError(Exception):
    pass


def compute_gradient(term: Term, var: Var, assumptions: Assumptions) -> Term | None:
    """Return ∂term/∂var in the shape of `var`, or None if `term` is not a scalar or no rule applies.

    >>> from latentia.algebra.terms import make_size
    >>> A = Var("A", (), (make_size("D"), make_size("D")))
    >>> compute_gradient(log(Det(A)), A, Assumptions())
    Transpose(A)**(-1)
    """
    if not term.is_commutative or var.name in assumptions.definitions:
        return None
    try:
        return _compute_vjp(term, S.One, var, assumptions)
    except _NotDifferentiableError:
        return None


def _compute_vjp(term: Term, adjoint: Term, var: Var, assumptions: Assumptions) -> Term:
    """Return the vector-Jacobian product: the gradient of ⟨adjoint, term⟩ with `adjoint` held constant."""

    def propagate_adjoint(part: Term, weight: Term) -> Term:
        return _compute_vjp(part, weight, var, assumptions)

    assumptions.budget.count_step()
    if not has_dependency(term, var.name, assumptions):
        return S.Zero
    if isinstance(term, Var) and any(has_dependency(i, var.name, assumptions) for i in term.indices):
        raise _NotDifferentiableError
    if isinstance(term, Var) and term.name == var.name:
        return Mul(*(Delta(i, j) for i, j in zip(term.indices, var.indices, strict=True) if i != j)) * adjoint
    if (definition := assumptions.lookup_definition(term)) is not None:
        return propagate_adjoint(definition, adjoint)
    if isinstance(term, log) and isinstance(density := assumptions.lookup_definition(term.args[0]), exp):
        return propagate_adjoint(density.exp, adjoint)
    if term.is_commutative and not adjoint.is_commutative:  # a scalar that stands for a multiple of the identity
        return propagate_adjoint(term, make_trace(adjoint))
    if isinstance(term, Add):
        return Add(*(propagate_adjoint(part, adjoint) for part in term.args))
    if isinstance(term, Mul) or len(list_factors(term)) > 1:
        scalars = [factor for factor in list_factors(term) if factor.is_commutative]
        matrices = [factor for factor in list_factors(term) if not factor.is_commutative]
        inner_product = (
            make_trace(make_transpose(adjoint) * Mul(*matrices), get_shape(term)[1]) if matrices else adjoint
        )
        scalar_gradients = (
            propagate_adjoint(c, inner_product * Mul(*scalars[:n], *scalars[n + 1 :])) for n, c in enumerate(scalars)
        )
        matrix_gradients = (
            propagate_adjoint(
                matrix,
                _to_matrix_adjoint(
                    matrix, Mul(*scalars) * _multiply_transposes(matrices[:n], adjoint, matrices[n + 1 :])
                ),
            )
            for n, matrix in enumerate(matrices)
        )
        return Add(*scalar_gradients, *matrix_gradients)
    if isinstance(term, Pow) and term.is_commutative:
        base, power = term.args
        return propagate_adjoint(base, adjoint * power * base ** (power - 1)) + propagate_adjoint(
            power, adjoint * term * log(base)
        )
    if isinstance(term, Pow) and term.exp == -1:
        assumptions.record_rule("derivative of an inverse")
        return propagate_adjoint(term.base, _to_matrix_adjoint(term, -_multiply_transposes([term], adjoint, [term])))
    if isinstance(term, Transpose):
        return propagate_adjoint(term.body, make_transpose(adjoint))
    if isinstance(term, Trace):
        return propagate_adjoint(term.body, adjoint * Identity(term.order))
    if isinstance(term, Det):
        assumptions.record_rule("derivative of log det")
        return propagate_adjoint(
            term.body, adjoint * term * make_transpose(term.body) ** -1 * _make_identity_factor(term.body, term.order)
        )
    if isinstance(term, Sum | Prod) and not has_dependency(Add(*term.args[2:]), var.name, assumptions):
        index_range, body = assumptions.open_binder(term)
        if isinstance(term, Sum) or term.is_commutative:
            return Sum(
                propagate_adjoint(body, adjoint if isinstance(term, Sum) else adjoint * term / body), *index_range
            )
    if (
        isinstance(term, SumPaths)
        and term.cell.name != var.name
        and not has_dependency(adjoint * var, term.cell.name, assumptions)
    ):
        return SumPaths(propagate_adjoint(term.body, adjoint), *term.args[1:])
    if isinstance(term, Deriv) and (gradient := compute_gradient(term.body, term.var, assumptions)) is not None:
        return propagate_adjoint(gradient, adjoint)
    if isinstance(term, Function) and not isinstance(term, TermNode) and len(term.args) == 1 and _is_smooth(term):
        return propagate_adjoint(term.args[0], adjoint * term.fdiff())
    if isinstance(term, Function) and type(term).__name__ == "polygamma":
        return propagate_adjoint(term.args[1], adjoint * term.fdiff(2))
    raise _NotDifferentiableError


def _multiply_transposes(left: list[Term], adjoint: Term, right: list[Term]) -> Term:
    return make_transpose(Mul(*left)) * adjoint * make_transpose(Mul(*right))


def _to_matrix_adjoint(matrix: Term, adjoint: Term) -> Term:
    """Return `adjoint` as a matrix: multiplied by the identity if it has cancelled to a scalar."""
    return adjoint * _make_identity_factor(adjoint, get_shape(matrix)[0])


def _make_identity_factor(term: Term, order: Term) -> Term:
    return Identity(order) if term.is_commutative else S.One


def _is_smooth(term: Term) -> bool:
    return type(term).__name__ in ("exp", "log", "loggamma", "gamma", "sin", "cos", "tanh")
