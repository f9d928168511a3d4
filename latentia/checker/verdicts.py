"""The verdict policy, as two tables: from the evidence against a step to a code, and from a code to a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple

from latentia.checker.steps import Diagnostic
from latentia.verifier.claims import VerdictKind


class Code(StrEnum):
    """Stable diagnostic codes. Each member's value is its name in lower case, with hyphens."""

    @staticmethod
    def _generate_next_value_(name: str, *_: object) -> str:  # type: ignore[override]
        return name.lower().replace("_", "-")

    PROOF = auto()
    RANDOM_TEST = auto()
    DECLARATION = auto()
    DEFINITION = auto()
    REDEFINITION = auto()
    MODEL = auto()
    CONSTRAINT = auto()
    IMPOSED_EQUATION = auto()
    REPEATED_ANNOTATION = auto()
    COUNTEREXAMPLE = auto()
    NOT_AN_OPTIMUM = auto()
    UNDEFINED_SIDE = auto()
    UNTESTED_RESULT = auto()
    MISSING_FACT = auto()
    NOT_UNDERSTOOD = auto()
    NOT_EVALUATED = auto()
    AMBIGUOUS_READING = auto()
    POSSIBLE_CONDITION = auto()
    AFTER_ERROR = auto()
    UNSTATED_PREMISE = auto()
    UNCONFIRMED_READING = auto()
    REFERENCE_MISMATCH = auto()
    RESTATEMENT_FAILS = auto()
    PARSE_ERROR = auto()
    LIMIT_EXCEEDED = auto()
    INTERNAL_ERROR = auto()


WARNINGS = (Code.UNSTATED_PREMISE, Code.UNCONFIRMED_READING, Code.REFERENCE_MISMATCH, Code.RESTATEMENT_FAILS)
_CODES: dict[VerdictKind, tuple[Code, ...]] = {
    "proved": (Code.PROOF,),
    "checked": (Code.RANDOM_TEST,),
    "given": (
        Code.DECLARATION,
        Code.DEFINITION,
        Code.REDEFINITION,
        Code.MODEL,
        Code.CONSTRAINT,
        Code.IMPOSED_EQUATION,
        Code.REPEATED_ANNOTATION,
    ),
    "wrong": (Code.COUNTEREXAMPLE, Code.NOT_AN_OPTIMUM, Code.UNDEFINED_SIDE),
    "unread": (Code.PARSE_ERROR, Code.LIMIT_EXCEEDED, Code.INTERNAL_ERROR),
}
VERDICTS: dict[Code, VerdictKind] = dict.fromkeys(Code, "undecided")
VERDICTS |= {code: verdict for verdict, codes in _CODES.items() for code in codes}


class Caveat(IntEnum):
    """Why a counterexample may be no fault of the step, from the weakest reason to the strongest."""

    NONE = auto()
    PREMISE = auto()  # the prose, or an independence that is not stated, may hold a premise
    CONDITION = auto()  # the step may be meant as a condition or an approximation
    READING = auto()  # not every reading could be evaluated
    MISSING_FACT = auto()  # a symbol is free on one side only
    RESTRICTION = auto()  # the prose restricts a symbol in a way that is not modelled
    DECISIVE = auto()  # not even a repair shows the step to be at fault


class Reservation(NamedTuple):
    caveat: Caveat
    message: str


# The code of a step with a counterexample: if no small edit repairs it, and if one does. A repair is almost never a
# coincidence. An edit that only removes something counts as none, since a true step with a premise can look so too.
REFUTATIONS: dict[Caveat, tuple[Code, Code]] = {
    Caveat.NONE: (Code.COUNTEREXAMPLE, Code.COUNTEREXAMPLE),
    Caveat.PREMISE: (Code.UNSTATED_PREMISE, Code.COUNTEREXAMPLE),
    Caveat.CONDITION: (Code.POSSIBLE_CONDITION, Code.COUNTEREXAMPLE),
    Caveat.READING: (Code.AMBIGUOUS_READING, Code.COUNTEREXAMPLE),
    Caveat.MISSING_FACT: (Code.MISSING_FACT, Code.COUNTEREXAMPLE),
    Caveat.RESTRICTION: (Code.UNSTATED_PREMISE, Code.UNSTATED_PREMISE),
    Caveat.DECISIVE: (Code.MISSING_FACT, Code.MISSING_FACT),
}


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str
    reading: str = ""
    assumes: tuple[str, ...] = ()
    witness: Mapping[str, object] = field(default_factory=dict)
    fix: str = ""
    uses_unconfirmed_line: bool = False
    solved: bool = False  # it holds at a solution of an equation, not in general
    supposed: frozenset[str] = frozenset()  # the parts of the model that the document does not state
    needs_context: bool = True  # it opens its chain, or rests on definitions or on the model
    rests_on_shapes: bool = False  # the inferred shapes do not conform, and there is no counterexample
    expanded: frozenset[str] = frozenset()  # the defined symbols that stand on one side only

    @property
    def verdict(self) -> VerdictKind:
        return VERDICTS[self.code]

    @property
    def confirmed(self) -> bool:
        return self.verdict in ("proved", "checked")

    @property
    def warnings(self) -> tuple[Diagnostic, ...]:
        return (Diagnostic(self.code.value, self.message),) if self.code in WARNINGS else ()
