"""The verifier's input and output records. Documents and derivations both produce claims."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from latentia.algebra.terms import IndexRange, Term, Var

# As a claim's `varying` terms change, "∝" keeps the sides' ratio, "≐" their difference, and "↑" their argmax.
Relation = Literal["=", "≤", "≥", "<", ">", "≈", "∝", "≐", "↑"]
VerdictKind = Literal["proved", "checked", "wrong", "given", "undecided", "unread"]
Domain = Literal["real", "positive", "unit", "count", "choice", "symmetric", "definite", "triangular"]


@dataclass(frozen=True)
class Declaration:
    """The domain of an indexed variable. The indices of `var` are those of `ranges`; a range may use earlier ones.

    "unit" is the open interval (0, 1), "count" is 0, 1, 2, ..., "choice" is the integers within `bounds` (which may use
    the indices), "definite" is symmetric positive definite, and "triangular" is a Cholesky factor.
    """

    var: Var
    ranges: tuple[IndexRange, ...] = ()
    domain: Domain = "real"
    bounds: tuple[Term, Term] | None = None


@dataclass(frozen=True)
class Definition:
    """`var`, whose indices are distinct symbols, stands for `body` at the current values of its variables."""

    var: Var
    body: Term


@dataclass(frozen=True)
class Fact:
    """A relation that holds for all indices in `ranges`, such as Σ_j A_ij = 1 for every i."""

    lhs: Term
    relation: Relation
    rhs: Term
    ranges: tuple[IndexRange, ...] = ()


@dataclass(frozen=True)
class Context:
    """The premises of a claim. A free symbol that no range binds is a size: any positive integer."""

    declarations: tuple[Declaration, ...] = ()
    definitions: tuple[Definition, ...] = ()
    facts: tuple[Fact, ...] = ()
    imposed: tuple[Fact, ...] = ()  # "set to zero": the claim is about the solutions of these equations
    unknowns: tuple[Var, ...] = ()  # the variables that they are solved for


class Objective(NamedTuple):
    """A scalar term to maximize, or else to minimize, subject to a context's facts."""

    term: Term
    maximize: bool


@dataclass(frozen=True)
class Claim:
    """`lhs relation rhs`, for all indices in `ranges` and on every instance of the context `given`."""

    lhs: Term
    relation: Relation
    rhs: Term
    given: Context = Context()
    ranges: tuple[IndexRange, ...] = ()
    origin: str = ""
    varying: tuple[Term, ...] = ()  # variables, cells at the indices of `ranges`, and those indices
    partial: bool = False  # the claim is only about those values of the indices at which both sides exist
    proposes_root: bool = False  # `lhs = rhs` is one solution of the imposed equations, and others may exist
    objective: Objective | None = None  # `lhs` is a variable, and `rhs` optimizes this with all else fixed


class Reason(Enum):
    """Why a verdict has its kind. Code branches on this; the message is only for display."""

    UNSPECIFIED = auto()
    # proved or checked
    PROOF = auto()
    RANDOM_INSTANCES = auto()
    ARITHMETIC = auto()  # both sides are constants, and they are equal
    ROUNDED_VALUE = auto()  # one side is the other rounded or truncated
    # wrong
    COUNTEREXAMPLE = auto()
    UNDEFINED_SIDE = auto()  # on every instance, one side has no real value and the other has one
    NOT_OPTIMAL = auto()  # another feasible value has a better objective
    # undecided
    COST_LIMIT = auto()
    UNSATISFIED_CONTEXT = auto()  # no instance was found that satisfies the facts and the imposed equations
    EMPTY_RANGE = auto()
    INDEX_OUT_OF_RANGE = auto()
    SHAPE_MISMATCH = auto()
    UNDEFINED_VALUE = auto()
    OBJECTIVES_DIFFER = auto()  # the sides of a "↑" claim are not monotonically related


@dataclass(frozen=True)
class Verdict:
    kind: VerdictKind
    message: str = ""
    rules: tuple[str, ...] = ()  # the named rules that a proof used
    witness: Mapping[str, object] = field(default_factory=dict)
    reason: Reason = Reason.UNSPECIFIED
