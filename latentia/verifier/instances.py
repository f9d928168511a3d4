"""Random instances of a claim's context."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import combinations, count
from random import Random
from typing import NamedTuple

import gmpy2
import numpy as np
from gmpy2 import mpfr
from sympy import Symbol

from latentia.algebra.bound_indices import split_binders
from latentia.algebra.evaluation import (
    Cell,
    EvaluationBudget,
    Scope,
    Valuation,
    compile_cell_lookup,
    compile_term,
    get_scope_key,
)
from latentia.algebra.multiprecision import (
    IndexOutOfRangeError,
    NonRealError,
    ShapeMismatchError,
    UndefinedValueError,
    Value,
    broadcast_values,
    is_close,
    is_matrix,
    list_entries,
    make_identity,
    use_high_precision,
)
from latentia.algebra.terms import IndexRange, Var
from latentia.verifier.claims import Claim, Declaration, Domain, Fact, Relation
from latentia.verifier.slicing import get_variable_names, list_claim_terms, list_terms

MAX_RESAMPLE_COUNT = 200
DRAW_COST = 12


class UnsatisfiedContextError(Exception):
    """No instance was found that satisfies the facts and the imposed equations."""


class UnboundedDeclaration(Declaration):
    """Declares a variable whose index ranges were only inferred, so that it has a value at any index."""


class SimplexConstraint(NamedTuple):
    """The cells of `var` over `ranges` sum to one."""

    var: Var
    ranges: list[IndexRange]


def list_size_assignments(sizes: Sequence[Symbol]) -> list[dict[Symbol, int]]:
    """Return assignments of 2 or 3 to `sizes`, all 2 first, such that each size exceeds each other one in some."""
    length = next(n for n in count(2) if math.comb(n, n // 2) >= len(sizes))
    subsets = dict(zip(sizes, combinations(range(length), length // 2), strict=False))
    return [{symbol: 2 + (n in subset) for symbol, subset in subsets.items()} for n in range(-1, length)]


def pair_entries(a: Value, b: Value) -> list[tuple[Value, Value]]:
    """Return the corresponding entries of `a` and `b`."""
    left, right = map(list_entries, broadcast_values(a, b))
    if any(x != x for x in left + right):
        raise NonRealError("a logarithm or a root has no real value")
    return list(zip(left, right, strict=True))


def is_satisfied(a: Value, relation: Relation, b: Value) -> bool:
    pairs = pair_entries(b, a) if relation in ("≥", ">") else pair_entries(a, b)
    if relation in ("≤", "≥"):
        return all(x <= y or is_close(x, y) for x, y in pairs)
    if relation in ("<", ">"):
        return all(x < y and not is_close(x, y) for x, y in pairs)
    return all(is_close(x, y) for x, y in pairs)


def match_simplex_constraint(fact: Fact) -> SimplexConstraint | None:
    """Match a fact such as Σ_k π_k = 1."""
    ranges, summand = split_binders(fact.lhs)
    if fact.relation == "=" and ranges and fact.rhs == 1 and isinstance(summand, Var) and not summand.shape:
        return SimplexConstraint(summand, ranges)
    return None


def _match_explicit_simplex(fact: Fact) -> tuple[Var, ...]:
    """Return the summands of a fact such as p + q + r = 1, or none."""
    is_unit_sum = fact.relation == "=" and fact.lhs.is_Add and fact.rhs == 1
    return fact.lhs.args if is_unit_sum and all(isinstance(t, Var) and not t.shape for t in fact.lhs.args) else ()


def is_equation(fact: Fact) -> bool:
    """Whether `fact` needs root finding: it is an equation, and no simplex constraint."""
    return fact.relation == "=" and not match_simplex_constraint(fact) and not _match_explicit_simplex(fact)


def _draw_number(domain: str, bounds: Sequence[Value], spread: float, random: Random) -> Value:
    if domain == "choice":
        if bounds[1] < bounds[0]:
            raise UndefinedValueError("an integer variable has an empty range")
        return random.randint(*map(int, bounds))
    if domain == "count":
        return random.randint(0, 5 + int(2 * spread))
    scale = gmpy2.exp(random.uniform(-spread, spread))
    if domain == "unit":
        odds = random.randint(50, 950)
        return odds * scale / (odds * scale + 1000 - odds)
    magnitude = scale * random.randint(200, 2200) / 1000
    return magnitude if domain in ("positive", "definite") else magnitude * random.choice((-1, 1))


@lru_cache(maxsize=1 << 16)
def _draw_value(seed: str, domain: Domain, bounds: tuple[Value, ...], shape: tuple[int, ...], spread: float) -> Value:
    """Return a value in `domain`. Claims that share variables share their draws, so the result must not be mutated."""
    random = Random(seed)
    with use_high_precision():
        if not shape:
            return _draw_number(domain, bounds, spread, random)
        is_square = domain in ("symmetric", "definite", "triangular")
        if is_square and shape[0] != shape[1]:
            raise ShapeMismatchError(f"a {domain} matrix is not square")
        entries = [
            _draw_number("real" if is_square else domain, bounds, spread, random) for _ in range(math.prod(shape))
        ]
        matrix = np.array(entries, dtype=object).reshape(shape)
        if domain == "definite":
            return matrix.dot(matrix.T) / 4 + make_identity(len(matrix)) * _draw_number("positive", (), spread, random)
        if domain == "triangular":
            return np.tril(matrix, -1) + np.diag(abs(matrix.diagonal()))
        return matrix + matrix.T if is_square else matrix


class RandomInstance(Valuation):
    """Draws each cell from its domain when it is first read. The draw depends only on `seed` and the cell.

    `spread` is the half-width of the logarithm of a random scale factor: 0 gives short decimals near 1.
    """

    def __init__(
        self, claim: Claim, sizes: Mapping[Symbol, int], seed: int, budget: EvaluationBudget, spread: float = 0
    ) -> None:
        self.given, self.size_assignment, self.seed, self.spread = claim.given, dict(sizes), seed, spread
        super().__init__(sizes, self.draw_cell, [(d.var, d.body) for d in self.given.definitions], budget)
        self._claim = claim
        self.declarations = {d.var.name: d for d in self.given.declarations}
        self.redraw_counts: dict[Cell, int] = {}

    def get_declaration(self, name: str) -> Declaration:
        """Return the declaration of the variable `name`. An undeclared one is real, at any index."""
        if name not in self.declarations:
            terms = [*list_claim_terms(self._claim), *(term for fact in self.given.facts for term in list_terms(fact))]
            terms += [definition.body for definition in self.given.definitions]
            if (term := next((t for t in terms if name in get_variable_names(t)), None)) is None:
                raise UndefinedValueError(f"{name} is not declared, and occurs only in the limit of a range")
            self.declarations[name] = Declaration(next(var for var in term.atoms(Var) if var.name == name))
        return self.declarations[name]

    def draw_cell(self, cell: Cell) -> Value:
        declaration, scope = self.get_declaration(cell[0]), dict(self.sizes)
        is_bounded = not isinstance(declaration, UnboundedDeclaration)
        outer_reads, self.reads = self.reads, {}  # a later read of `cell` will not repeat the reads of its limits
        try:
            for (index, lo, hi), value in zip(declaration.ranges, cell[1], strict=False):
                if is_bounded and not compile_term(lo)(self, scope) <= value <= compile_term(hi)(self, scope):
                    raise IndexOutOfRangeError(f"{format_cell(cell)} is outside its range")
                scope[get_scope_key(index)] = value
            bounds = tuple([compile_term(bound)(self, scope) for bound in declaration.bounds or ()])
            shape = tuple([compile_term(length)(self, scope) for length in declaration.var.shape])
        except RecursionError:
            raise UndefinedValueError(f"the index range of {format_cell(cell)} depends on itself") from None
        finally:
            self.reads = outer_reads
        self.budget.add_cost(DRAW_COST + math.prod(shape))
        seed = f"{self.seed} {cell} {self.redraw_counts.get(cell, 0)}"
        return _draw_value(seed, declaration.domain, bounds, shape, self.spread)

    def reset_cells(self, cells: Collection[Cell]) -> None:
        """Make the next read of each of `cells` draw a new value."""
        for cell in cells:
            self.redraw_counts[cell] = self.redraw_counts.get(cell, 0) + 1
            self.cells[cell] = None

    def iter_cases(self, statement: Fact | Claim) -> Iterator[Scope]:
        return self.iter_scopes(statement.ranges, self.sizes)

    def iter_simplexes(self) -> Iterator[list[Cell]]:
        """Yield each group of cells that must sum to one."""
        for fact in self.given.facts:
            constraint = match_simplex_constraint(fact)
            summands = [constraint.var] if constraint else _match_explicit_simplex(fact)
            if summands and not any(var.name in self.definitions for var in summands):
                lookups = [*map(compile_cell_lookup, summands)]
                for scope in self.iter_cases(fact):
                    scopes = self.iter_scopes(constraint.ranges if constraint else [], scope)
                    yield [locate_cell(self, inner) for inner in scopes for locate_cell in lookups]

    def normalize_simplexes(self) -> None:
        """Make each simplex sum to one: by scaling, or for integers by choosing the cell that is 1."""
        for cells in self.iter_simplexes():
            values = [*map(self.get_cell, cells)]
            if not cells or is_close(total := sum(values), 1):
                continue
            if type(total) is int:
                redraw_counts = [self.redraw_counts.get(cell, 0) for cell in cells]
                chosen = Random(f"{self.seed} {cells} {redraw_counts}").choice(cells)
                self.cells.update({cell: int(cell == chosen) for cell in cells})
            elif total:
                self.cells.update({cell: x / total for cell, x in zip(cells, values, strict=True)})

    def find_violation(self, facts: Sequence[Fact]) -> list[Cell] | None:
        """Return the cells that the first failing case of `facts` reads, or None if all hold."""
        for fact in facts:
            for scope in self.iter_cases(fact):
                with self.bind_cells(()) as reads:
                    a, b = evaluate_sides(self, fact, scope)
                if not is_satisfied(a, fact.relation, b):
                    return list(reads)
        return None

    def sample_until_satisfied(self, facts: Sequence[Fact]) -> None:
        """Redraw the cells of a failing fact until none fails, as in the Moser-Tardos algorithm."""
        for _ in range(MAX_RESAMPLE_COUNT):
            self.normalize_simplexes()
            if (cells := self.find_violation(facts)) is None:
                return
            if not cells:
                break
            self.reset_cells(cells)
        raise UnsatisfiedContextError


def evaluate_sides(valuation: Valuation, statement: Fact | Claim, scope: Scope) -> tuple[Value, Value]:
    return valuation.evaluate_term(statement.lhs, scope), valuation.evaluate_term(statement.rhs, scope)


def format_cell(cell: Cell) -> str:
    """Return `cell` as LaTeX."""
    name, indices = cell
    for position, value in enumerate(indices, 1):
        name = name.replace(f"#{position}", str(value))
    return name


def to_json_value(value: Value, digits: int = 6) -> object:
    """Return `value` rounded to `digits` significant digits, as a JSON number, list or (if not finite) string."""
    if is_matrix(value):
        rows = [[to_json_value(x, digits) for x in row] for row in value.tolist()]
        return [row[0] for row in rows] if value.shape[1] == 1 else rows
    if type(value) is int:
        return value
    number = float(mpfr(value))
    if not math.isfinite(number):
        return str(number)
    return 0.0 if abs(number) < 1e-30 else float(f"{number:.{digits}g}")
