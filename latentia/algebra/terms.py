"""The term language: SymPy's arithmetic, with Latentia's own variables, binders and matrix operations.

SymPy's sums capture indices and its matrix calculus returns zero for log det, so those nodes are defined here, and
SymPy never evaluates them. A matrix is a non-commutative term: a product is `*`, and an inverse is `** -1`. Where a
square matrix is expected, a scalar c stands for c times the identity.
"""

import re
from collections.abc import Iterable
from functools import cached_property, lru_cache, reduce, singledispatch
from typing import Any, NamedTuple, cast

from sympy import Add, Basic, Expr, Integer, Mul, Pow, S, Symbol, Tuple
from sympy.core.symbol import Str

type Term = Expr
Shape = tuple[Term, ...]  # () for a scalar, else (rows, columns); a vector is a column


@lru_cache(maxsize=1 << 16)
def make_index(name: str) -> Symbol:
    return Symbol(name, integer=True)


@lru_cache(maxsize=1 << 10)
def make_size(name: str) -> Symbol:
    return Symbol(name, integer=True, positive=True)


def to_term(value: Term | int) -> Term:
    return Integer(value) if isinstance(value, int) else value


class IndexRange(NamedTuple):
    """An index and its range, both ends included. The range is empty when hi < lo."""

    index: Symbol  # type: ignore[assignment]
    lo: Term
    hi: Term


def make_range(i: Symbol, lo: Term | int, hi: Term | int) -> IndexRange:
    return IndexRange(i, to_term(lo), to_term(hi))


@lru_cache(maxsize=1 << 16)
def _intern_node(node_class: type, *args: Basic) -> Any:
    """Return a shared instance of the node, so that equality tests and cache lookups usually succeed by identity."""
    return Expr.__new__(node_class, *args)


@lru_cache(maxsize=1 << 16)
def _intern_var(node_class: type, name: str | Str, *parts: tuple[Term | int, ...]) -> Any:
    return _intern_node(
        node_class, Str(name) if isinstance(name, str) else name, *(Tuple(*map(to_term, part)) for part in parts)
    )


class TermNode(Expr):
    """The base class of the nodes that SymPy stores and sorts but never evaluates."""

    is_number = False

    def __new__(cls, *args: Basic | int) -> TermNode:
        return _intern_node(cast(Any, cls), *map(to_term, args))

    @property
    def shape(self) -> Shape:
        return ()

    @cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(arg.free_symbols for arg in self.args))

    def _eval_is_commutative(self) -> bool:
        return not self.shape

    def _latex(self, printer: Basic) -> str:
        return format_node(self, printer)

    def _sympystr(self, printer: Basic) -> str:
        return f"{type(self).__name__}({', '.join(map(printer._print, self.args))})"


@singledispatch
def format_node(node: Basic, printer: Basic) -> str:
    """Return `node` as LaTeX, for SymPy's printers and notebooks too. `latex.py` registers the textbook notation."""
    return rf"\operatorname{{{type(node).__name__}}}({', '.join(map(printer._print, node.args))})"


class Var(TermNode):
    r"""One element of an indexed variable. `name` is LaTeX, with a placeholder `#n` for each index.

    >>> k = make_index("k")
    >>> mu = Var(r"\mu_{#1}", (k,), (make_size("D"), 1))
    >>> mu.at(k + 1).indices, mu.shape
    ((k + 1,), (D, 1))
    """

    def __new__(cls, name: str | Str, indices: Iterable[Term | int] = (), shape: Iterable[Term | int] = ()) -> Var:
        return _intern_var(cast(Any, cls), name, tuple(indices), tuple(shape))

    @cached_property
    def name(self) -> str:
        return self.args[0].name

    @property
    def indices(self) -> tuple[Term, ...]:
        return self.args[1].args

    @property
    def shape(self) -> Shape:
        return self.args[2].args

    def at(self, *indices: Term | int) -> Var:
        return Var(self.args[0], indices, self.shape)

    def with_name(self, name: str) -> Var:
        return Var(name, self.indices, self.shape)

    def _latex(self, printer: Basic) -> str:
        texts = [printer._print(i) for i in self.indices]
        is_compact = all(re.fullmatch("[A-Za-z]'*", text) for text in texts)  # r_{nk}, but z_{n,t-1}
        name = re.sub(r"_\{[#\d,]*\}", lambda slots: slots[0].replace(",", ""), self.name) if is_compact else self.name
        return re.sub(r"#(\d)", lambda slot: texts[int(slot[1]) - 1], name)

    _sympystr = _latex


class UnaryNode(TermNode):
    """A node whose first argument is its operand."""

    @property
    def body(self) -> Term:
        return self.args[0]


class Binder(UnaryNode):
    """`Binder(body, index, lo, hi)`. The index is bound in the body only, so the limits may use its name freely."""

    @property
    def index_range(self) -> IndexRange:
        return IndexRange(*self.args[1:])

    @property
    def shape(self) -> Shape:
        return get_shape(self.body)

    @cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        i, lo, hi = self.index_range
        return frozenset(self.body.free_symbols - {i}).union(lo.free_symbols, hi.free_symbols)

    @classmethod
    def over(cls, body: Term, ranges: Iterable[IndexRange]) -> Term:
        """Nest one binder per element of `ranges` around `body`, the first outermost."""
        return reduce(lambda inner, index_range: cls(inner, *index_range), reversed(list(ranges)), body)


class Sum(Binder):
    pass


class Prod(Binder):
    pass


class Maximum(Binder):
    pass


class Minimum(Binder):
    pass


class Paths(UnaryNode):
    """`Paths(body, cell, lo, hi, Tuple(*ranges))`: ranges over every assignment of values `lo` to `hi` to some cells.

    A cell is one element of an indexed variable. `ranges`, outermost first, enumerate the cells; their indices are
    bound in `cell`, `lo` and `hi`, and not in `body`. Those cells are bound wherever `body` reads them, through
    definitions too. The variable's other cells stay free.
    """

    @classmethod
    def over(cls, body: Term, cell: Var, lo: Term | int, hi: Term | int, ranges: Iterable[IndexRange]) -> Paths:
        return cls(body, cell, lo, hi, Tuple(*(Tuple(*index_range) for index_range in ranges)))

    @property
    def cell(self) -> Var:
        return self.args[1]

    @property
    def value_bounds(self) -> tuple[Term, Term]:
        return self.args[2], self.args[3]

    @property
    def ranges(self) -> tuple[IndexRange, ...]:
        return tuple(IndexRange(*s) for s in self.args[4])

    @property
    def shape(self) -> Shape:
        return get_shape(self.body)

    @cached_property
    def free_symbols(self) -> frozenset[Symbol]:
        free = Tuple(self.cell, *self.value_bounds).free_symbols
        for i, lo, hi in reversed(self.ranges):
            free = (free - {i}) | lo.free_symbols | hi.free_symbols
        return frozenset(free | self.body.free_symbols)


class SumPaths(Paths):
    pass


class MaxPaths(Paths):
    pass


class Delta(TermNode):
    """`Delta(a, b)` is 1 if a = b, else 0."""

    def __new__(cls, a: Term | int, b: Term | int) -> Term:
        difference = to_term(a) - to_term(b)
        return (
            Integer(int(difference == 0))
            if to_term(a).is_Integer and difference.is_Integer
            else super().__new__(cls, a, b)
        )


class AtMost(TermNode):
    """`AtMost(a, b)` is 1 if a ≤ b, else 0."""


class Identity(TermNode):
    """`Identity(n)`."""

    @property
    def shape(self) -> Shape:
        return self.args[0], self.args[0]


class Transpose(UnaryNode):
    @property
    def shape(self) -> Shape:
        return get_shape(self.body)[::-1]


class SquareMatrixFunction(UnaryNode):
    """A scalar function of a square matrix. It stores the order, which SymPy loses when A A⁻¹ cancels to 1."""

    def __new__(cls, body: Term, order: Term | None = None) -> SquareMatrixFunction:
        return Expr.__new__(cls, body, (get_shape(body) or (S.One,))[0] if order is None else order)

    @property
    def order(self) -> Term:
        return self.args[1]


class Trace(SquareMatrixFunction):
    """The trace. It also converts a 1 × 1 product such as xᵀAx to a scalar."""


class Det(SquareMatrixFunction):
    pass


class Deriv(UnaryNode):
    """`Deriv(body, var)`: the partial derivative with respect to one cell, through any definitions.

    Constraints are ignored and a matrix's entries vary independently. A scalar's derivative has the shape of `var`.
    """

    @property
    def var(self) -> Var:
        return self.args[1]

    @property
    def shape(self) -> Shape:
        return get_shape(self.var) or get_shape(self.body)


class Abbreviation(TermNode):
    """A node that stands for another term, to which evaluation, differentiation and normalization expand it."""

    can_be_opaque = False  # whether `Assumptions.opaque` makes the normal form treat it as an atom

    def expand_definition(self) -> Term:
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        return get_shape(self.expand_definition())


class Unevaluated(Abbreviation):
    """Prevents SymPy from combining a term with its neighbours, so that q · p/q is printed before it cancels."""

    def expand_definition(self) -> Term:
        return self.args[0]


@lru_cache(maxsize=1 << 16)
def get_shape(term: Term) -> Shape:
    if isinstance(term, TermNode):
        return term.shape
    if term.is_commutative:
        return ()
    shapes = [shape for shape in map(get_shape, term.args) if shape]
    if isinstance(term, Mul) and shapes:
        return shapes[0][0], shapes[-1][1]
    return shapes[0] if shapes else ()


@lru_cache(maxsize=1 << 14)
def make_transpose(term: Term) -> Term:
    """Return the transpose of `term`, distributed over products but not over sums."""
    if term.is_commutative or isinstance(term, Identity):
        return term
    if isinstance(term, Transpose):
        return term.body
    if isinstance(term, Mul):
        return Mul(*map(make_transpose, reversed(term.args)))
    if isinstance(term, Pow):
        return Pow(make_transpose(term.base), term.exp)
    return Transpose(term)


@lru_cache(maxsize=1 << 14)
def make_trace(term: Term, order: Term | None = None) -> Term:
    """Return the trace of `term` with scalar factors outside. Pass `order` if `term` may have cancelled to a scalar."""
    order = (get_shape(term) or (S.One,))[0] if order is None else order
    if isinstance(term, Add) and not term.is_commutative:
        return Add(*(make_trace(part, order) for part in term.args))
    scalars, matrices = term.args_cnc()
    return Mul(*scalars) * (Trace(Mul(*matrices), order) if matrices else order)


def make_inner_product(a: Term, b: Term) -> Term:
    """Return ⟨a, b⟩ = tr(aᵀb): the product of scalars, or the dot product of vectors."""
    return make_trace(make_transpose(a) * b, (get_shape(a) or get_shape(b) or (S.One, S.One))[1])
