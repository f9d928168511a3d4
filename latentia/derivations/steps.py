"""The steps of a derivation, and the builder that collects them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from sympy import Symbol

from latentia.algebra.assumptions import Assumptions
from latentia.algebra.bound_indices import rename_for_display
from latentia.algebra.equations import simplify_term
from latentia.algebra.terms import IndexRange, Term, Var
from latentia.verifier.claims import Claim, Context, Declaration, Definition, Fact, Relation, Verdict
from latentia.verifier.proof_search import build_assumptions
from latentia.verifier.random_testing import verify_claim

# A "link" continues the previous step's chain of relations. A "hence" follows from the "imposed" equations before it.
type StepRole = Literal["claim", "link", "hence", "definition", "imposed"]


@dataclass(frozen=True)
class Step:
    """One line of a derivation. `reason` is prose with LaTeX between dollar signs."""

    section: str
    reason: str
    claim: Claim
    role: StepRole = "claim"
    verdict: Verdict | None = None


def verify_steps(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Return `steps` with their verdicts. A definition or an imposed condition is "given"."""
    return tuple(
        replace(step, verdict=Verdict("given") if step.role in ("definition", "imposed") else verify_claim(step.claim))
        for step in steps
    )


@dataclass
class DerivationBuilder:
    """Collects steps. Each is claimed in the `context` of the declarations and definitions before it."""

    context: Context = field(default_factory=Context)
    letters: dict[Term, Symbol] = field(default_factory=dict)
    used_letters: set[str] = field(default_factory=set)
    section: str = ""
    steps: list[Step] = field(default_factory=list)

    def get_assumptions(self, ranges: Sequence[IndexRange] = ()) -> Assumptions:
        return build_assumptions(self.context, ranges)

    def rename_indices(self, term: Term, ranges: Sequence[IndexRange] = ()) -> Term:
        return rename_for_display(term, self.letters, frozenset(s.index for s in ranges))

    def simplify_term(self, term: Term, ranges: Sequence[IndexRange] = ()) -> Term:
        return self.rename_indices(simplify_term(term, self.get_assumptions(ranges)), ranges)

    def allocate_letter(self, *preferred_letters: str) -> str:
        """Reserve and return the first unused of `preferred_letters`, or else an accented or numbered variant."""
        letter, caret, label = preferred_letters[0].partition("^")
        accented = (rf"\{accent}{{{letter}}}{caret}{label}" for accent in ("tilde", "check", "breve", "dot", "ddot"))
        numbered = (rf"{{{preferred_letters[0]}}}^{{[{n}]}}" for n in range(len(self.used_letters) + 1))
        candidates = (*preferred_letters, *accented, *numbered)
        chosen = next(letter for letter in candidates if letter not in self.used_letters)
        self.used_letters.add(chosen)
        return chosen

    def declare(self, *declarations: Declaration, facts: Sequence[Fact] = ()) -> None:
        context = self.context
        self.context = replace(
            context, declarations=(*context.declarations, *declarations), facts=(*context.facts, *facts)
        )

    def drop_definitions(self, *declarations: Declaration) -> None:
        """Replace the definitions of these variables by `declarations`, so that later steps hold for any values."""
        names = {d.var.name for d in declarations}
        self.context = replace(
            self.context, definitions=tuple(d for d in self.context.definitions if d.var.name not in names)
        )
        self.declare(*declarations)

    def replace_definition(self, var: Var, body: Term) -> None:
        """Define `var` as `body` from here on, without adding a step. The caller has shown that they are equal."""
        others = (d for d in self.context.definitions if d.var.name != var.name)
        self.context = replace(self.context, definitions=(*others, Definition(var, body)))

    def add_definition(self, reason: str, var: Var, body: Term, ranges: Sequence[IndexRange] = ()) -> None:
        self._append_step(reason, var, "=", body, ranges, "definition")
        self.replace_definition(var, body)

    def add_claim(
        self, reason: str, lhs: Term, relation: Relation, rhs: Term, ranges: Sequence[IndexRange] = ()
    ) -> None:
        self._append_step(reason, lhs, relation, rhs, ranges, "claim")

    def extend_claim(self, reason: str, relation: Relation, rhs: Term) -> None:
        """Continue the last step's chain of relations, unless `rhs` repeats its right-hand side."""
        last = self.steps[-1].claim
        if rhs != last.rhs:
            self._append_step(reason, last.rhs, relation, rhs, last.ranges, "link")

    def add_condition(self, reason: str, equation: Fact) -> None:
        self._append_step(reason, equation.lhs, equation.relation, equation.rhs, equation.ranges, "imposed")

    def add_conclusion(self, reason: str, conclusion: Fact, equations: Sequence[Fact], unknowns: Sequence[Var]) -> None:
        """Claim that `conclusion` holds wherever `unknowns` solve `equations`."""
        context = replace(self.context, imposed=tuple(equations), unknowns=tuple(unknowns))
        claim = Claim(conclusion.lhs, conclusion.relation, conclusion.rhs, context, conclusion.ranges, self.section)
        self.steps.append(Step(self.section, reason, claim, "hence"))

    def _append_step(
        self, reason: str, lhs: Term, relation: Relation, rhs: Term, ranges: Sequence[IndexRange], role: StepRole
    ) -> None:
        claim = Claim(lhs, relation, rhs, self.context, tuple(ranges), self.section)
        self.steps.append(Step(self.section, reason, claim, role))
