"""The symbol table. Roles, ranges and simplexes hold for the document; shapes and domains are scoped by section."""

from collections.abc import Collection, Iterable, Sequence
from copy import copy, replace

from latentia.frontend import conventions
from latentia.frontend.conventions import is_greek, strip_font
from latentia.frontend.semantics import declarations
from latentia.frontend.semantics.annotations import DOMAINS, SHAPES, SPREADS
from latentia.frontend.semantics.chains import Chain, Property
from latentia.frontend.semantics.constraints import Constraint, Family, Rank, Solution
from latentia.frontend.semantics.declarations import Excerpt, Shape
from latentia.frontend.semantics.domains import DomainInference
from latentia.frontend.semantics.notation import Notation
from latentia.frontend.semantics.probability_tables import ProbabilityTables
from latentia.frontend.semantics.ranges import VALUE, get_value_slot, iter_declared_ranges, match_interval
from latentia.frontend.semantics.roles import Roles
from latentia.frontend.semantics.shapes import ShapeInference
from latentia.frontend.semantics.simplexes import SimplexInference
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node, iter_bound
from latentia.frontend.syntax.patterns import ONE, ZERO, get_variable
from latentia.frontend.syntax.trees import make_symbol
from latentia.verifier.claims import Domain

# In each pair the second domain is a subset of the first.
_REFINEMENTS = {("positive", "unit"), ("positive", "count"), ("positive", "choice"), ("symmetric", "definite")}


class SymbolTable(Roles):
    def __init__(
        self, chains: Sequence[Chain], notation: Notation, properties: Sequence[Property], tables: ProbabilityTables
    ) -> None:
        links = [link for chain in chains for link in chain.links]
        annotated = {link for chain in chains if chain.origin == "given" for link in chain.links}
        super().__init__([*links, *tables.links], notation, properties, annotated)
        self.tables, self.document = tables, self
        self._has_states_cache: dict[str, bool] = {}
        self._record_memberships()
        self.dimension = self._find_dimension([c.value for c in declarations.iter_declared_shapes(self)])
        self.shapes = ShapeInference(self, notation, self.dimension, self.arrays, Solution[Shape]()).solve_shapes()
        inference = SimplexInference(self, self, self.ranges, self.shapes)
        self.mixtures, self.components = inference.mixtures, inference.components
        results = {link for chain in chains if chain.prose.announces_result for link in chain.links}
        self.simplexes = self._solve_simplexes(inference, results)
        self.domains = self._solve_domains(self, self.shapes, Solution[Domain]())
        self._classify_letters(self.shapes, self.dimension)
        self._classify_variables()
        self.designs: dict[str, str] = {}  # X, whose rows are the vectors x_i
        self._find_stacks()
        self._classify_parameters(self.mixtures, self.simplexes, self.domains)
        self.parameter_stems |= tables.parameters
        pi = make_symbol(conventions.PI)
        varied = (variable for node in self.find_nodes(ast.Derivative) for variable in node.children[1:])
        self.pi_varies = self.domains.get(pi.family) == "unit" or pi in varied
        self.arrays_by_default = self._are_arrays_usual()

    def _record_memberships(self) -> None:
        self.stated: set[Family] = set()  # the author gave the shape or the domain
        self.alphabets: dict[str, tuple[Node, ...]] = {}  # the values of a variable such as s_i ∈ {−1, 1}
        self.floors: dict[Family, Node] = {}
        self.eliminated: set[Family] = set()  # one member is written in terms of the others
        ranged = list(iter_declared_ranges(self.links))
        self.bounds = {v.family: (v, bounds) for v, bounds in ranged if v.children}
        self._discrete = {v.family for v, _ in ranged if v.children or v.text not in self.notation.bound}
        for symbol, sign, other, _ in self.iter_memberships():
            is_counter = symbol.text in self.notation.sizes | self.notation.bound
            if declarations.is_alphabet(sign, other):
                self.alphabets[self.get_base(symbol)] = other.children
            if sign in ">≥" and isinstance(other, ast.Number) and other != ZERO and not is_counter:
                self.floors[symbol.family] = other
            if sign == "=" and declarations.is_eliminated(symbol, other):
                self.eliminated.add(symbol.family)
            if sign == "∈" and (match_interval(other) or declarations.is_alphabet(sign, other)):
                self.stated.add(symbol.family)
        self.stated |= {c.family for c in declarations.iter_declared_shapes(self)}
        self.stated |= {c.family for c in declarations.iter_declared_domains(self, ())}
        self.stated |= {c.family for c in declarations.iter_described_shapes(self, ONE)}
        self.spreads = {item.symbol.text: item.name for item, _ in self.iter_properties(SPREADS)}
        self.restricted = {item.symbol.text: item for item, _ in self.iter_properties({"restricted"})}

    def _solve_simplexes(
        self, inference: SimplexInference, results: Collection[tuple[Node, str, Node]]
    ) -> Solution[tuple[int, ...]]:
        simplexes = Solution[tuple[int, ...]]()
        simplexes.add_constraints(declarations.iter_declared_simplexes(self, results), shadow=True)
        simplexes.add_constraints(inference.iter_constraints())
        for family in [*self.notation.one_hot, *(family for family, axes in simplexes.items() if not axes)]:
            simplexes.remove_family(family)
        return simplexes

    def _solve_domains(self, excerpt: Excerpt, shapes: Solution[Shape], domains: Solution[Domain]) -> Solution[Domain]:
        domains.add_constraints(declarations.iter_declared_domains(excerpt, self._discrete), shadow=True)
        for constraint in DomainInference(excerpt, self.notation, shapes, self.simplexes).iter_constraints():
            family, domain, current = constraint.family, constraint.value, domains.get(constraint.family)
            if (current, domain) in _REFINEMENTS and (family in self.simplexes or domain == "definite"):
                domains.remove_family(family)
            if (domain, current) not in _REFINEMENTS:
                domains.add_constraints([constraint])
            if domain == "choice" and current is None and constraint.source:  # a binary outcome
                slots, slot = self.ranges.slots, get_value_slot(constraint.source)
                if slot not in slots or slots[slot][1].text in self.ranges.invented:
                    slots[slot] = ZERO, ONE
        return domains

    def open_section(self, chains: Iterable[Chain], previous: SymbolTable | None) -> SymbolTable:
        """Return the table for the section that holds `chains`, which inherits from the `previous` section's."""
        chains = list(chains)
        sections = {chain.segment.sections for chain in chains}
        described = [
            p for p in self.properties if p.segment.sections in sections and p.name in (*SHAPES, "shape", *DOMAINS)
        ]
        excerpt = Excerpt([link for chain in chains for link in chain.links], described, self.annotated)
        shapes, domains = Solution[Shape](), Solution[Domain]()
        if previous:
            shapes, domains = previous.shapes, previous.domains
        else:  # annotations hold from the start, wherever they stand
            shapes.add_constraints(c for c in self.shapes.constraints.values() if c.rank is Rank.ANNOTATION)
            constraints = self.domains.constraints.values()
            domains.add_constraints(c for c in constraints if c.rank is Rank.ANNOTATION or c.value == "choice")
        table = copy(self)
        table.restricted = {stem: item for stem, item in self.restricted.items() if item.segment.sections in sections}
        table.shapes = ShapeInference(
            excerpt, self.notation, self.dimension, self.arrays, shapes.open_scope()
        ).solve_shapes()
        for family in table.shapes.keys() - self.shapes.keys() - excerpt.families | self._stacked:
            table.shapes.remove_family(family)
        table.domains = self._solve_domains(excerpt, table.shapes, domains.open_scope())
        return table

    def _find_stacks(self) -> None:
        """y is the column of the numbers y_i, and X the matrix whose rows are the vectors x_i."""
        self._stacked: set[Family] = set()
        varied = {variable for node in self.find_nodes(ast.Derivative) for variable in node.children[1:]}
        for (stem, count), shape in list(self.shapes.items()):
            member = strip_font(stem).lower() if len(strip_font(stem)) == 1 else stem
            if count or not shape or (member, 1) not in self.families:
                continue
            is_design = strip_font(stem) in conventions.DESIGN_MATRICES and make_symbol(stem) not in varied
            bounds = self.ranges.slots.get((member, 1, 0))
            if shape[1] != ONE and is_design and self.shapes.get((member, 1)):
                self.designs[stem] = member
            elif shape[1] == ONE and bounds and not self.shapes.get((member, 1)) and member not in self.subscripts:
                if bounds[1].text in self.ranges.invented:
                    self.ranges.slots[member, 1, 0] = bounds[0], shape[0]
                elif bounds[1] != shape[0]:
                    self.arrays[stem] = member
                    self._stacked.add((stem, 0))
                    self.shapes.remove_family((stem, 0))

    def _are_arrays_usual(self) -> bool:
        """Whether a bare x beside x_i stands for all the points by default, and not for a typical one."""
        for call in self.find_nodes(ast.Probability):
            variables = list(map(get_variable, call.children[1:]))
            has_member = any(v.children and self.get_base(v) in self.arity for v in variables)
            if has_member and any(v.bare and self.is_whole_array(v) is None for v in variables):
                return False
        for a, _, b in self.links:  # p(x | λ) = Π_i f(x_i)
            bare = {event.text for event in a.children[1:] if event.bare and isinstance(a, ast.Probability)}
            members = (s for s in b.find_all(ast.Symbol) if s.children and s.text in bare and s.text in self.observed)
            if bare and any(member.children[0].letter not in b.letters for member in members):
                return True
        summed = (variable for node in self.find_nodes(ast.Reduction) for variable in iter_bound(node))
        return any(variable.children and self.get_base(variable) == self.hidden for variable in summed)

    def is_matrix(self, symbol: Node) -> bool:
        return isinstance(symbol, ast.Symbol) and self.shapes.get(symbol.family, ())[1:] not in ((), (ONE,))

    def get_causal_rank(self, base: str) -> int:
        return self.order.index(base) if base in self.order else -1

    def list_predecessors(self, base: str) -> tuple[str, ...]:
        """Return the variables that `base` may depend on, if no factorisation is stated."""
        return tuple(b for b in self.order[: max(self.get_causal_rank(base), 0)] if b in self.neighbors[base])

    def canonicalize_symbol(self, symbol: Node) -> Node:
        """Return z for Z, if they are one random variable."""
        base, stem = self.get_base(symbol), symbol.text
        if not symbol.bare or base == stem or base not in self.random or self.shapes.get(symbol.family):
            return symbol
        is_distinct = {symbol.family, (base, 0)} <= self.operands and symbol not in self.outcomes
        is_taken = stem in self.sizes or stem in self.formulas or stem in self.arrays
        return symbol if is_distinct or is_taken else replace(symbol, text=base)

    def is_index(self, symbol: Node) -> bool:
        """Whether `symbol` is a bare letter that runs over a range."""
        stem = symbol.text
        if not symbol.bare or stem in self.sizes:
            return False
        has_shape = bool(self.shapes.get(symbol.family))
        if (is_greek(stem) or has_shape) and stem not in self.notation.bound:
            return False
        if stem in self.labels or stem in self.subscripts:
            return stem in self.notation.indices or stem in self.labels or not has_shape
        return stem in self.latent and self.has_states(stem) and symbol.family not in self.operands

    def has_states(self, base: str) -> bool:
        """Whether a random variable is discrete, with few enough values to sum over."""
        if base not in self._has_states_cache:
            self._has_states_cache[base] = self.document._is_enumerable(base)
        return self._has_states_cache[base]

    def _is_enumerable(self, base: str) -> bool:
        families = {s.family for s in self.symbols if self.get_base(s) == base and s.text not in self.sizes}
        domains = {self.domains[family] for family in families if family in self.domains}
        if base in self.subscripts or families & (self.indexing | self.notation.one_hot) or "choice" in domains:
            return True
        if not families:
            return base == self.hidden
        if is_greek(base) and (base in self.differentiated or base not in self.random or base in self.bundles):
            return False
        if base == self.hidden and self.ranges.votes.get((base, 0, VALUE)):
            return True
        is_operand = any(family in self.operands or self.shapes.get(family) for family in families)
        return not (is_operand or domains or (is_greek(base) and any(count for _, count in families)))

    def is_size(self, symbol: Node) -> bool:
        """Whether `symbol` is the end of a range, as N is and the count N_1 is not."""
        return symbol.bare and symbol.text in self.sizes and (not symbol.tag or symbol in self.counts)

    def is_drawn(self, symbol: Node) -> bool:
        """Whether `symbol` is its letter's random variable, as μ is and the prior's μ_0 is not."""
        return not is_greek(symbol.text) or not symbol.tag.strip("'") or symbol in self.drawn

    def is_discrete(self, symbol: Node) -> bool:
        """Whether `symbol` takes its values from a finite range."""
        family, has_shape = symbol.family, bool(self.shapes.get(symbol.family))
        if self.get_base(symbol) in self.random and not has_shape:
            return self.has_states(self.get_base(symbol))
        if family in self.indexing or family in self.domains:
            return family in self.indexing or self.domains[family] == "choice"
        is_valued = symbol.text in self.notation.valued and symbol.text not in self.notation.sizes
        return is_valued and not has_shape and not is_greek(symbol.text)

    def is_whole_array(self, symbol: Node) -> bool | None:
        """Whether a bare symbol is a whole array of random variables, or None if the document leaves it open."""
        base, stem = self.get_base(symbol), symbol.text
        if is_greek(base) or stem in self.labels or (base not in self.arity and stem not in self.arrays):
            return False
        if (base, 0) in self.operands and symbol in self.outcomes and not self.shapes.get((base, 0)):
            return False  # P(Y = y), with a formula in y
        is_bold = "mathbf" in symbol.form and (base, 1) not in self.notation.bold
        if stem in self.arrays or is_bold or self.arity.get(base, 1) > 1 or strip_font(stem).isupper():
            return True
        taken = {stem, *self.formulas, *self.sizes}
        if any(not count and s not in taken and self.get_base(make_symbol(s)) == base for s, count in self.families):
            return False  # another spelling names the array
        return True if self.state and set(self.latent) <= {self.state} else None

    def resolve_domain(self, family: Family) -> Constraint[Domain]:
        """Return the domain of `family`: by a constraint, or else by that of μ for μ_k, or else by convention."""
        (stem, count), has_shape = family, bool(self.shapes.get(family))
        is_free = stem in self.multipliers and family not in self.stated and family not in self.simplexes
        if is_free and (family not in self.domains or not count):
            return Constraint(family, "real", Rank.STRUCTURE)
        if family in self.domains:
            return self.domains.constraints[family]
        for other in ((stem, count - 1), (stem, count + 1)) if is_greek(stem) else ():
            if other in self.domains and stem != conventions.MULTIPLIER:
                if has_shape or self.domains[other] not in ("definite", "symmetric"):
                    return self.domains.constraints[other]
                break
        is_table = count >= 2 and stem not in conventions.SIGNED_TABLES
        is_positive = (stem.partition("[")[0] in conventions.POSITIVE or is_table) and family not in self.stated
        return Constraint(family, "positive" if is_positive and not has_shape else "real", Rank.CONVENTION)

    def get_continuous_domain(self, family: Family) -> Domain:
        return "real" if (domain := self.resolve_domain(family).value) == "choice" else domain

    def expand_parameters(self, named: set[str], version: str) -> set[str]:
        """Return the stems that change when the parameters `named` are taken at `version`."""
        if bundles := named & self.bundles.keys():
            return named.union(*(self.bundles[bundle] for bundle in bundles))
        stems = set(named)
        if named & conventions.PARAMETERS:
            is_operand = any(s.text in named and (s.children or s.text in self.random) for s in self.numbers)
            stems |= {
                s.text for s in self.symbols if (version and s.tag == version) or (is_greek(s.text) and not is_operand)
            }
            stems -= conventions.NEVER_BUNDLED | self.random - named
        collects = any((stem, 0) not in self.operands and (stem, 1) not in self.families for stem in named)
        return stems | self.parameter_stems if collects and named & conventions.BUNDLES else stems
