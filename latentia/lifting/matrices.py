"""Rewrite elementwise terms as vectors and matrices, for multivariate normals and regressions."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from sympy import Add, Mul, S

from latentia.algebra.substitution import map_arguments
from latentia.algebra.terms import (
    Delta,
    Identity,
    IndexRange,
    Shape,
    Sum,
    Term,
    TermNode,
    UnaryNode,
    Var,
    get_shape,
    make_index,
    make_inner_product,
    make_transpose,
)
from latentia.derivations.program import Site, UnliftableError, format_index_slots, get_stem
from latentia.distributions import Density
from latentia.lifting.tensors import SymbolicTensor


class MatrixElement(TermNode):
    """`MatrixElement(matrix, i, j)`: an entry of a matrix term. It exists only during lifting."""


class Cholesky(UnaryNode):
    """The lower Cholesky factor of a matrix term. It exists only during lifting."""

    @property
    def shape(self) -> Shape:
        return get_shape(self.body)


def _get_event_ranges(tensor: SymbolicTensor, rank: int) -> list[IndexRange]:
    axes = tensor.axes[len(tensor.axes) - rank :]
    if len(axes) < rank or None in axes:
        raise UnliftableError("a vector or matrix argument is broadcast along an event dimension")
    return [axis.build_range(make_index(f"_e{n}")) for n, axis in enumerate(filter(None, axes))]


def to_vector_term(tensor: SymbolicTensor, batch: Sequence[Term]) -> Term:
    (s,) = _get_event_ranges(tensor, 1)
    return _build_array_term(tensor.get_entry(*batch, s.index - s.lo), (s,))


def to_matrix_term(tensor: SymbolicTensor, batch: Sequence[Term]) -> Term:
    rows, columns = _get_event_ranges(tensor, 2)
    return _build_array_term(
        tensor.get_entry(*batch, rows.index - rows.lo, columns.index - columns.lo), (rows, columns)
    )


def _build_array_term(entry: Term, ranges: tuple[IndexRange, ...]) -> Term:
    """Return the vector or matrix whose entry at the indices of `ranges` is `entry`."""
    indices = tuple(s.index for s in ranges)
    if entry == 0:
        return entry
    if isinstance(entry, Add):
        return Add(*(_build_array_term(part, ranges) for part in entry.args))
    varying = [factor for factor in Mul.make_args(entry) if factor.free_symbols & set(indices)]
    scale = Mul(*(factor for factor in Mul.make_args(entry) if factor not in varying))
    if not varying and len(ranges) == 1:
        return scale * Var(f"ones {ranges[0].hi}", (), (ranges[0].hi, 1))
    if len(varying) == 1 and scale != 1:
        return scale * _build_array_term(varying[0], ranges)
    if (
        isinstance(entry, Delta)
        and len(ranges) == 2
        and entry.args[0] - entry.args[1] in (indices[0] - indices[1], indices[1] - indices[0])
    ):
        return S.One
    if isinstance(entry, Var | MatrixElement):
        entry_indices = entry.indices if isinstance(entry, Var) else entry.args
        batch, last = entry_indices[: -len(indices)], entry_indices[-len(indices) :]
        if set(last) == set(indices) and not any(part.free_symbols & set(indices) for part in batch):
            sizes = [s.hi for i in last for s in ranges if s.index == i]
            array = (
                Var(format_index_slots(get_stem(entry), len(batch)), batch, [*sizes, 1][:2])
                if isinstance(entry, Var)
                else entry_indices[0]
            )
            if isinstance(entry, Var) or len(indices) == 2:
                return array if last == indices else make_transpose(array)
    if isinstance(entry, Sum) and len(parts := Mul.make_args(entry.body)) == 2:
        left, right = sorted(parts, key=lambda part: indices[0] not in part.free_symbols)
        return _multiply_matrices(
            _build_array_term(left, (ranges[0], entry.index_range)),
            _build_array_term(right, (entry.index_range, *ranges[1:])),
        )
    raise UnliftableError("a vector or matrix argument is computed elementwise, and has no matrix expression")


def _multiply_matrices(left: Term, right: Term) -> Term:
    return left.body if isinstance(left, Cholesky) and right == make_transpose(left) else left * right


def to_multivariate_normal(site: Site, vector_parameters: Collection[str]) -> Site:
    """If `site` is independent normals on the entries of one of `vector_parameters`, return it as one joint normal."""
    x, s = site.subject, site.ranges[-1:]
    if (
        site.family != "normal"
        or not isinstance(x, Var)
        or get_stem(x) not in vector_parameters
        or not s
        or x.indices[-1] != s[0].index
    ):
        return site
    mean, variance = site.arguments
    if s[0].index in (variance * site.mask).free_symbols:
        return site
    x, arguments = _build_array_term(x, s), (_build_array_term(mean, s), variance * Identity(s[0].hi))
    family = "multivariate normal"
    return replace(
        site,
        ranges=site.ranges[:-1],
        density=Density(family, x, *arguments),
        subject=x,
        family=family,
        arguments=arguments,
    )


def build_gram_matrix(factor: Term) -> Term:
    """Return L Lᵀ for the matrix L = `factor`."""
    return _multiply_matrices(factor, make_transpose(factor))


def rewrite_inner_products(term: Term) -> Term:
    """Rewrite each sum Σ_p β_kp x_np in `term` as the inner product β_kᵀ x_n."""
    if isinstance(term, Sum) and len(parts := Mul.make_args(term.body)) == 2:
        try:
            left, right = (
                _build_array_term(part, (term.index_range,)) for part in sorted(parts, key=str, reverse=True)
            )
        except UnliftableError:
            return term
        if all(term.index_range.index in part.free_symbols for part in parts):
            return make_inner_product(left, right)
    return map_arguments(term, rewrite_inner_products)
