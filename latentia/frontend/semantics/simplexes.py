"""Simplex constraints from structure and convention: the families that sum to one, and over which axis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from latentia.frontend import conventions
from latentia.frontend.semantics.constraints import Constraint, Family, Rank, Solution
from latentia.frontend.semantics.declarations import Excerpt, Shape
from latentia.frontend.semantics.random_variables import RandomVariables
from latentia.frontend.semantics.ranges import VALUE, Range, Ranges
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import (
    is_constraint,
    is_exponential,
    iter_factors,
    iter_summands,
    match_complement,
)
from latentia.frontend.syntax.trees import get_default, split_arguments, split_offset

type Axis = tuple[Node, int]  # a symbol, and the position of the index over which its family sums to one


@dataclass(frozen=True)
class SimplexInference:
    excerpt: Excerpt
    variables: RandomVariables
    ranges: Ranges
    shapes: Solution[Shape]

    @cached_property
    def complemented(self) -> set[Family]:
        """The families that occur as 1 − p, which are biases and no weights."""
        return {symbol.family for total in self.excerpt.find_nodes(ast.Add) if (symbol := match_complement(total))}

    def _find_reductions(self, *signs: str) -> list[ast.Reduction]:
        return [node for node in self.excerpt.find_nodes(ast.Reduction) if node.text in signs]

    @cached_property
    def _density_sums(self) -> list[Node]:
        return [get_default(b) for a, _, b in self.excerpt.links if isinstance(a, ast.Probability)]

    def _is_weight(self, item: Node, reduction: Node, is_density: bool = False) -> bool:
        """Any letter can be a weight if `is_density`: if the reduction is said to be a probability density."""
        is_forward = bool(self.variables.state) and item.text == conventions.FORWARD
        is_lettered = (is_density or item.text in conventions.WEIGHTS) and not is_forward
        is_member = isinstance(item, ast.Symbol) and len(item.children) == 1 and not self.shapes.get(item.family)
        return is_lettered and is_member and item.children[0] in iter_bound(reduction)

    @cached_property
    def mixtures(self) -> list[tuple[Node, Node]]:
        """Each weight with the named component that it multiplies, or whose logarithm is added to its own."""
        pairs: list[tuple[Node, Node]] = []
        for reduction in self._find_reductions(r"\sum", r"\prod"):
            for node in reduction.nodes:
                items = list(iter_factors(node)) if isinstance(node, ast.Multiply) else []
                if isinstance(node, ast.Add):
                    items = [get_default(term.children[0]) for term in iter_summands(node) if term.text == r"\log"]
                is_density = len(items) == 2 and node == get_default(reduction.body) and reduction in self._density_sums
                for weight in (item for item in items if self._is_weight(item, reduction, is_density)):
                    index = weight.children[0].letter
                    pairs += [(weight, c) for c in items if isinstance(c, ast.Application) and index in c.letters][:1]
        return pairs

    def _iter_explicit_mixtures(self) -> Iterator[Axis]:
        """The weights of a mixture whose components are formulas: in a probability, or in a sum of logarithms."""
        bodies = [get_default(reduction.body) for reduction in self._find_reductions(r"\sum", r"\prod")]
        inner = [get_default(body.children[0]) if body.text == r"\log" else body for body in bodies]
        for total in (*self._density_sums, *inner):
            if isinstance(total, ast.Reduction) and total.text == r"\sum":
                weight, *rest = iter_factors(total.body)
                powers = (n for item in rest for n in item.nodes if n.text == r"\exp" or isinstance(n, ast.Power))
                if self._is_weight(weight, total) and any(power.children[-1].letters for power in powers):
                    yield weight, 0

    def _iter_distributions(self) -> Iterator[Axis]:
        """A symbol that is said to be the distribution of one variable, as in a_ij = P(z_t = j | z_{t-1} = i)."""
        for a, sign, b in self.excerpt.links:
            for law, symbol in ((a, b), (b, a)):
                if sign in ("=", ":=") and isinstance(law, ast.Probability) and isinstance(symbol, ast.Symbol):
                    event, *others = split_arguments(law)[0]
                    value = event.right if isinstance(event, ast.Relation) else event
                    if not others and symbol.children.count(value) == 1 and isinstance(value, ast.Symbol):
                        yield symbol, symbol.children.index(value)

    def _iter_constrained(self) -> Iterator[Axis]:
        """The γ of a Lagrangian's κ_j (Σ_k γ_jk − 1)."""
        for product in self.excerpt.find_nodes(ast.Multiply):
            first, *rest = iter_factors(product)
            if len(rest) == 1 and isinstance(first, ast.Symbol) and is_constraint(rest[0]):
                total = next(term for term in iter_summands(rest[0]) if term.text == r"\sum")
                weight, indices = get_default(total.children[2]), list(iter_bound(total))
                if isinstance(weight, ast.Symbol) and len(indices) == 1 and weight.children.count(indices[0]) == 1:
                    yield weight, weight.children.index(indices[0])

    def _iter_chain_tables(self) -> Iterator[Axis]:
        """The start, the transitions and the emissions in a Markov chain's joint probability."""
        joints = (b for a, _, b in self.excerpt.links if any(isinstance(n, ast.Probability) for n in a.nodes[:2]))
        for symbol in (s for joint in joints for s in joint.find_all(ast.Symbol) if 0 < len(s.children) < 3):
            members = [i for i in symbol.children if len(i.children) == 1 and i.text in self.variables.random]
            times = [(i.text != self.variables.state, (split_offset(i.children[0]) or (0, 0))[1]) for i in members]
            is_table = len(members) > 1 or (bool(members) and isinstance(members[0].children[0], ast.Number))
            if len(members) == len(symbol.children) and is_table and not min(times)[0]:
                yield symbol, times.index(max(times))

    def _iter_multinomials(self) -> Iterator[Axis]:
        """The θ of Π_v θ_v^{n_v}, unless it is also a bias or a rate."""
        exponents = [node.children[-1] for node in self.excerpt.nodes if is_exponential(node)]
        excluded = self.complemented | {node.family for exponent in exponents for node in exponent.nodes}
        for product in self._find_reductions(r"\prod"):
            for base, count in (p.children for p in iter_factors(product.body) if isinstance(p, ast.Power)):
                is_parameter = conventions.is_greek(base.text) or base.text == conventions.PROBABILITY
                if is_parameter and isinstance(count, ast.Symbol) and base.family not in excluded:
                    shared = [
                        n for n, i in enumerate(base.children) if i in iter_bound(product) and i in count.children
                    ]
                    yield from ((base, n) for n in shared[-1:] if len(base.children) == 1 or len(shared) == 1)

    def _iter_entropies(self) -> Iterator[Axis]:
        """The p_i and q_i of Σ p_i log q_i."""
        families = {(stem, 1) for stem in conventions.DISTRIBUTIONS} - self.complemented
        for product in self.excerpt.find_nodes(ast.Multiply):
            first, *rest = iter_factors(product)
            if first.family in families and [item.text for item in rest] == [r"\log"]:
                yield from ((symbol, 0) for symbol in product.find_all(ast.Symbol) if symbol.family in families)

    def _iter_logged_weights(self) -> Iterator[Axis]:
        """The ρ of Σ_k N_k log ρ_k."""
        for total in self._find_reductions(r"\sum"):
            *counts, last = iter_factors(total.body)
            weight = get_default(last.children[0]) if last.text == r"\log" else ast.Empty()
            is_weight = weight.text in conventions.LOGGED_WEIGHTS and weight.family not in self.complemented
            if is_weight and len(weight.children) == 1 and any(weight.children[0].letter in n.letters for n in counts):
                yield weight, 0

    @cached_property
    def _weights(self) -> list[Axis]:
        axes = [(weight, 0) for weight, _ in self.mixtures]
        axes += [*self._iter_explicit_mixtures(), *self._iter_logged_weights(), *self._iter_distributions()]
        return [(s, n) for s, n in axes if s.family not in self.complemented or s.text not in conventions.DISTRIBUTIONS]

    @cached_property
    def components(self) -> set[Range]:
        """The ranges over which the components of mixtures are indexed."""
        stems = {symbol.text for symbol, _ in self._weights if len(symbol.children) == 1}
        slots = [(stem, 1, 0) for stem in stems | conventions.MIXTURE_PARAMETERS]
        slots += [(base, 0, VALUE) for base in self.variables.latent]
        return {self.ranges.slots[slot] for slot in slots if slot in self.ranges.slots}

    def _iter_lettered(self) -> Iterator[tuple[Family, int]]:
        slots, state = self.ranges.slots, self.variables.state
        yield (conventions.PI, 1), 0
        for stem in conventions.RESPONSIBILITIES:
            axes = [axis for axis in (0, 1) if slots.get((stem, 2, axis)) in self.components]
            yield from (((stem, 2), axis) for axis in axes if len(axes) == 1)
        if state or self.excerpt.families >= conventions.HMM_PARAMETERS:
            time = slots.get((state or "", 1, 0), ())  # b_{jt} is a likelihood
            yield from (((stem, 2), 1) for stem in conventions.HMM_TABLES if slots.get((stem, 2, 1)) != time)

    def iter_constraints(self) -> Iterator[Constraint[tuple[int, ...]]]:
        axes = [*self._weights, *self._iter_constrained(), *self._iter_entropies(), *self._iter_multinomials()]
        axes += self._iter_chain_tables() if self.variables.state else []
        constraints = [Constraint(symbol.family, (axis,), Rank.STRUCTURE, symbol) for symbol, axis in axes]
        constraints += [Constraint(family, (axis,), Rank.CONVENTION) for family, axis in self._iter_lettered()]
        yield from (constraint for constraint in constraints if not self.shapes.get(constraint.family))
