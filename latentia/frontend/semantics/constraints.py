"""Type constraints on symbols, and their solution: for each family, the constraint of the highest rank."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from latentia.frontend.syntax.ast import Node

type Family = tuple[str, int]  # a stem and its number of indices


class Rank(IntEnum):
    """The authority of a constraint's source."""

    CONVENTION = 1  # the letter's usual meaning
    STRUCTURE = 2  # how the symbol is used, as under a logarithm
    PROSE = 3
    DECLARATION = 4  # a formula such as x ∈ ℝ^d
    ANNOTATION = 5


@dataclass(frozen=True)
class Constraint[V]:
    family: Family
    value: V
    rank: Rank
    source: Node | None = None  # the subtree that is the evidence


class Solution[V](dict[Family, V]):
    """The value of one attribute for each family. Among constraints of equal rank, the first in a scope wins."""

    def __init__(self) -> None:
        super().__init__()
        self.constraints: dict[Family, Constraint[V]] = {}
        self._inherited: set[Family] = set()

    def add_constraints(self, constraints: Iterable[Constraint[V]], shadow: bool = False) -> None:
        """Solve incrementally, so that a generator can read the values so far. If `shadow`, ties go to the later."""
        for constraint in constraints:
            family, current = constraint.family, self.constraints.get(constraint.family)
            if current is None or constraint.rank + (shadow or family in self._inherited) > current.rank:
                self[family], self.constraints[family] = constraint.value, constraint
                self._inherited.discard(family)

    def get_rank(self, family: Family) -> Rank:
        return self.constraints[family].rank if family in self else Rank.CONVENTION

    def remove_family(self, family: Family) -> None:
        self.pop(family, None)
        self.constraints.pop(family, None)

    def open_scope(self) -> Self:
        """Return a copy whose values are shadowed by any new constraint of at least their rank."""
        inner = type(self)()
        inner.add_constraints(self.constraints.values())
        inner._inherited = set(inner)
        return inner
