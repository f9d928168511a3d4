"""The checker's output: one `CheckedStep` per relation sign."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from latentia.verifier.claims import VerdictKind


@dataclass(frozen=True)
class Diagnostic:
    code: str
    message: str


@dataclass(frozen=True)
class CheckedStep:
    line: int
    cell: int | None
    verdict: VerdictKind
    message: str
    reading: str
    assumes: tuple[str, ...] = ()
    witness: Mapping[str, object] = field(default_factory=dict)
    fix: str = ""  # the step in LaTeX after a small edit that repairs it
    file: str | None = None  # None in the root file
    inline: bool = False
    code: str = ""  # stable, unlike `message`
    warnings: tuple[Diagnostic, ...] = ()  # evidence that falls short of a counterexample
