"""Domain constraints from structure: a symbol under a logarithm is positive, and the p of 1 − p lies in (0, 1)."""

from collections.abc import Iterator
from dataclasses import dataclass

from latentia.distributions import FAMILIES
from latentia.frontend import conventions
from latentia.frontend.semantics.constraints import Constraint, Rank, Solution
from latentia.frontend.semantics.declarations import Excerpt, Shape
from latentia.frontend.semantics.notation import Notation
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import ONE, TWO, ZERO, match_complement
from latentia.frontend.syntax.trees import get_default, make_number, split_offset
from latentia.verifier.claims import Domain

_DOMAINS: dict[str, Domain] = {"positive": "positive", "unit": "unit", "count": "count", "binary": "choice"}


@dataclass(frozen=True)
class DomainInference:
    excerpt: Excerpt
    notation: Notation
    shapes: Solution[Shape]
    simplexes: Solution[tuple[int, ...]]

    def iter_constraints(self) -> Iterator[Constraint[Domain]]:
        """Yield the more specific constraints first, since the first of a rank wins."""
        yield from self._iter_matrix_domains()
        for family, constraint in self.simplexes.constraints.items():
            yield Constraint(family, "unit", max(constraint.rank, Rank.STRUCTURE), constraint.source)
        for node, domain in self._iter_requirements():
            yield from self._distribute_domain(node, domain)

    def _iter_matrix_domains(self) -> Iterator[Constraint[Domain]]:
        for a, _, b in self.excerpt.links:
            for whole, parts in ((a, b), (b, a)):  # Σ = L Lᵀ
                if whole.text in conventions.DEFINITE_MATRICES and isinstance(parts, ast.Multiply):
                    first, second = parts.children[:2]
                    if first.text == conventions.CHOLESKY and second.children == (first,):
                        yield Constraint(first.family, "triangular", Rank.STRUCTURE, parts)
            if isinstance(a, ast.Add) and b == ONE and all(term.bare for term in a.children):
                yield from (Constraint[Domain](term.family, "unit", Rank.DECLARATION, a) for term in a.children)
            if isinstance(a, ast.Symbol) and len(a.children) == 2 and b == ZERO and len(set(a.children)) == 1:
                yield Constraint(a.family, "real", Rank.STRUCTURE, a)  # J_ii = 0
        covariances = {density.children[-1].family: density for density in self.excerpt.find_nodes(ast.NamedDensity)}
        for family, shape in self.shapes.items():
            if shape and shape[0] == shape[1] and family in covariances:
                yield Constraint(family, "definite", Rank.DECLARATION, covariances[family])
            elif shape and shape[0] == shape[1] and family[0] in conventions.DEFINITE_MATRICES:
                yield Constraint(family, "definite", Rank.CONVENTION)

    def _distribute_domain(self, node: Node, domain: Domain) -> Iterator[Constraint[Domain]]:
        """Constrain a symbol to `domain`. A compound is kept positive by keeping its operands so."""
        operands: tuple[Node, ...] = ()
        match node := get_default(node):
            case ast.Symbol() if not self.shapes.get(node.family):
                yield Constraint(node.family, domain, Rank.STRUCTURE, node)
            case ast.Multiply() | ast.Fraction() | ast.Add():
                operands = node.children
            case ast.Reduction():
                operands = (node.body,)
            case ast.Power() if node.exponent != TWO:
                operands = (node.base,)
        for operand in operands:
            yield from self._distribute_domain(operand, "positive")

    def _iter_requirements(self) -> Iterator[tuple[Node, Domain]]:
        find_nodes = self.excerpt.find_nodes
        for power in find_nodes(ast.Power):
            is_count = power.exponent.children and not self.notation.is_one_hot(power.exponent)
            if outcome := match_complement(power.exponent):
                yield outcome, "choice"
            elif is_count and power.base.family in self.simplexes:
                yield power.exponent, "positive"
        for density in find_nodes(ast.NamedDensity):
            family = FAMILIES[density.tag]
            supports = [
                "unit" if family.support == "simplex" else family.support,
                *(p.domain for p in family.parameters),
            ]
            pairs = zip(density.children[:0:-1], supports[::-1], strict=False) if not family.is_gaussian else ()
            yield from ((argument, _DOMAINS[support]) for argument, support in pairs if support in _DOMAINS)
        for total in find_nodes(ast.Add):
            if total.children[1:] == (make_number(-1),) and total.children[0].text in conventions.PRIOR_EXPONENTS:
                yield total.children[0], "positive"
        for first, *rest in (product.children for product in find_nodes(ast.Multiply)):
            if first.text in conventions.LOG_COEFFICIENTS and rest and get_default(rest[0]).text == r"\log":
                yield first, "positive"
        yield from ((child, "count") for node in find_nodes(ast.Factorial, ast.Binomial) for child in node.children)
        yield from ((symbol, "unit") for total in find_nodes(ast.Add) if (symbol := match_complement(total)))
        for node in self.excerpt.nodes:
            match node:
                case ast.Function(text=r"\log" | r"\sqrt") | ast.NamedDensity(tag="normal"):
                    yield node.children[-1], "positive"
                case ast.Call() if node.head.text == conventions.GAMMA_FUNCTION:
                    yield node.children[-1], "positive"
                case ast.Power() if (split_offset(node.exponent) or (node,))[0] is not None:  # no integer exponent
                    yield node.base, "positive"
