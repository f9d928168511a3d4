"""Shape constraints from structure: which symbols are vectors and matrices, by what is done with them."""

from collections.abc import Iterator
from dataclasses import dataclass

from latentia.frontend import conventions
from latentia.frontend.semantics.constraints import Constraint, Family, Rank, Solution
from latentia.frontend.semantics.declarations import Excerpt, Shape, iter_declared_shapes, iter_described_shapes
from latentia.frontend.semantics.notation import Notation
from latentia.frontend.semantics.usage import iter_operands
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ONE, TWO, iter_factors, iter_summands, match_complement
from latentia.frontend.syntax.trees import get_default, make_number


def _iter_cores(node: Node) -> Iterator[Node]:
    """Yield the symbols that share the shape of a sum such as x − μ."""
    for part in iter_summands(node):
        if isinstance(part, ast.Symbol):
            yield part
        elif isinstance(part, ast.Multiply) and isinstance(get_default(part.children[-1]), (ast.Symbol, ast.Add)):
            yield from _iter_cores(part.children[-1])


@dataclass(frozen=True)
class ShapeInference:
    """Each rule yields (symbol, shape) pairs, and may read `shapes` as solved so far. None is the default shape."""

    excerpt: Excerpt
    notation: Notation
    dimension: Node
    arrays: dict[str, str]
    shapes: Solution[Shape]

    def solve_shapes(self) -> Solution[Shape]:
        self.shapes.add_constraints(iter_declared_shapes(self.excerpt), shadow=True)
        self.shapes.add_constraints(iter_described_shapes(self.excerpt, self.dimension))
        rules = self._iter_operands, self._iter_after_rows, *[self._iter_propagated] * 2
        self.shapes.add_constraints(self._to_constraints(self._iter_lettered(), Rank.CONVENTION))
        weights = filter(None, map(match_complement, self.excerpt.find_nodes(ast.Add)))  # the t of t x + (1 − t) y
        self.shapes.add_constraints(Constraint[Shape](s.family, (), Rank.STRUCTURE, s) for s in weights if s.bare)
        for rule in rules:
            self.shapes.add_constraints(self._to_constraints(rule(), Rank.STRUCTURE))
        return self.shapes

    def _to_constraints(self, pairs: Iterator[tuple[Node, Shape | None]], rank: Rank) -> Iterator[Constraint[Shape]]:
        for symbol, shape in pairs:
            is_square = conventions.is_capital(symbol.text) and symbol.family not in conventions.DATA_VECTORS
            if symbol.text not in self.notation.sizes or symbol.children:
                default = self.shapes.get(symbol.family) or (self.dimension, self.dimension if is_square else ONE)
                yield Constraint(symbol.family, shape or default, rank, symbol)

    def _is_matrix(self, node: Node) -> bool:
        return isinstance(node, ast.Symbol) and self.shapes.get(node.family, ())[1:] not in ((), (ONE,))

    def _can_be_vector(self, symbol: Node) -> bool:
        return symbol.text not in conventions.SCALARS or symbol.family in self.notation.bold

    def _iter_lettered(self) -> Iterator[tuple[Node, Shape | None]]:
        for symbol in self.excerpt.symbols:
            is_bold = symbol.family in self.notation.bold and symbol.text in conventions.BOLD_MATRICES
            if is_bold or symbol.text in conventions.COVARIANCES:
                is_entry = [type(index) for index in symbol.children] == [ast.Number] * 2
                yield symbol.with_children() if is_entry else symbol, None

    def _iter_operands(self) -> Iterator[tuple[Node, Shape | None]]:
        """Whatever is transposed or inverted, has a norm, a trace or a determinant, or stands beside a covariance."""
        column, square = (self.dimension, ONE), (self.dimension, self.dimension)
        for node in self.excerpt.nodes:
            if isinstance(node, (ast.Transposed, ast.Norm, ast.InnerProduct, ast.Elementwise)):
                for child in node.children:
                    cores = (core for factor in iter_factors(child) for core in _iter_cores(factor))
                    yield from ((core, None) for core in cores if self._can_be_vector(core) or core is child)
            elif isinstance(node, ast.Function) and node.text in (r"\det", r"\tr"):
                capitals = (symbol for symbol in iter_operands(node) if conventions.is_capital(symbol.text))
                yield from ((symbol, square) for symbol in capitals if symbol.text not in conventions.SCALARS)
            elif isinstance(node, ast.Power) and node.exponent == make_number(-1):
                if isinstance(node.base, ast.Symbol) and node.base.text in conventions.INVERTED_MATRICES:
                    yield node.base, square
            elif node.tag == "normal" and any(map(self._is_matrix, node.children[-1].nodes)):
                yield from ((core, column) for child in node.children[1:-1] for core in _iter_cores(child))

    def _iter_after_rows(self) -> Iterator[tuple[Node, Shape | None]]:
        """What follows a row, past any matrices, is a column."""

        def is_column(node: Node) -> bool:
            return any(self.shapes.get(core.family) and not self._is_matrix(core) for core in _iter_cores(node))

        for product in self.excerpt.find_nodes(ast.Multiply):
            factors = [get_default(child) for child in product.children]
            for n, factor in enumerate(factors):
                if isinstance(factor, ast.Transposed) and not (n and is_column(factors[n - 1])):
                    later = factors[n + 1 :]
                    later = [k for k in later if isinstance(k, ast.Add) or not any(map(self._is_matrix, k.nodes))]
                    if later and isinstance(later[0], (ast.Symbol, ast.Add)):
                        yield from ((core, None) for core in _iter_cores(later[0]) if self._can_be_vector(core))

    def _find_scalars(self) -> set[Family]:
        """Return the families that are squared, divided by, in an exponent or under a logarithm."""
        nodes = [power.base for power in self.excerpt.find_nodes(ast.Power) if power.exponent == TWO]
        nodes += [node.children[1] for node in self.excerpt.find_nodes(ast.Fraction, ast.Power)]
        nodes += [call.operand for call in self.excerpt.find_nodes(ast.Function) if call.text == r"\log"]
        return {core.family for node in nodes for core in _iter_cores(node)} | {(conventions.PI, 1)}

    def _iter_propagated(self) -> Iterator[tuple[Node, Shape | None]]:
        """The terms of a sum have one shape, and so have μ and μ_k."""
        shapes, scalars = self.shapes, self._find_scalars()
        for total in self.excerpt.find_nodes(ast.Add):
            terms = [term for term in iter_summands(total) if isinstance(term, ast.Symbol)]
            if shape := next((shapes[term.family] for term in terms if shapes.get(term.family)), None):
                yield from ((term, shape) for term in terms if term.family not in scalars and term.family not in shapes)
        for symbol in self.excerpt.symbols:
            stem, count = symbol.family
            fewer, more = shapes.get((stem, count - 1)), shapes.get((stem, count + 1))
            is_entry = bool(fewer) and (count > 1 or symbol.children[0].text in conventions.ENTRY_INDICES)
            is_entry = (is_entry and symbol.family not in self.notation.bold) or (
                count == 2 and bool(shapes.get((stem, 0)))
            )
            is_excluded = symbol.family in scalars or stem in self.arrays or stem in self.notation.bound
            if (fewer or more) and not (is_entry or is_excluded or symbol.family in shapes):
                yield symbol, fewer or more
