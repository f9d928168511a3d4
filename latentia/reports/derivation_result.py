"""What `latentia.derive` returns."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from sympy import exp, log

from latentia.algebra.terms import Term, Var
from latentia.derivations.em import DerivedAlgorithm
from latentia.derivations.expectation import Q
from latentia.derivations.legend import iter_legend_entries
from latentia.derivations.program import Program
from latentia.derivations.steps import Step
from latentia.errors import InputError
from latentia.lifting.matrices import Cholesky
from latentia.reports.derivations import FORMATS, DerivationReport, format_markdown

# From the parameter in the formulas back to the program's. Logits are log-probabilities.
INVERSE_LINKS: dict[str, Callable[[Term], Term]] = {
    "exp": log,
    "softmax": log,
    "sigmoid": lambda p: log(p / (1 - p)),
    "softplus": lambda y: log(exp(y) - 1),
    "gram": Cholesky,
}


@dataclass(frozen=True, repr=False)
class Derivation:
    """The steps of a derivation with their verdicts, and the resulting updates. It prints as text or Markdown."""

    model: str
    steps: tuple[Step, ...]
    algorithm: DerivedAlgorithm

    @property
    def method(self) -> str:
        return self.algorithm.method

    @property
    def program(self) -> Program:
        return self.algorithm.program

    @cached_property
    def q(self) -> Term:
        """Q, the expected complete-data log-likelihood, as a sum over the rows."""
        return next(d.body for d in self.algorithm.steps[0].claim.given.definitions if d.var == Q)

    @cached_property
    def statistics(self) -> dict[Var, Term]:
        """The definition of each expected sufficient statistic."""
        return {s.var: s.definition for site_term in self.algorithm.site_terms for s in site_term.statistics}

    @cached_property
    def equations(self) -> dict[str, tuple[Var, Term]]:
        """Each closed-form update as the steps write it: its symbol, and its new value."""
        return {
            u.parameter.name: (u.parameter.var, u.solution) for u in self.algorithm.updates if u.solution is not None
        }

    @cached_property
    def updates(self) -> dict[str, Term]:
        """The closed-form updates, in order, by the program's names and in its own coordinates."""
        links = {q.name: INVERSE_LINKS[q.link] for q in self.program.parameters if q.link in INVERSE_LINKS}
        return {name: links[name](value) if name in links else value for name, (_, value) in self.equations.items()}

    @property
    def numerical(self) -> tuple[str, ...]:
        """The parameters that have no closed form, and are maximised numerically."""
        return tuple(u.parameter.name for u in self.algorithm.updates if u.solution is None)

    @property
    def sections(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(step.section for step in self.steps))

    def only(self, *words: str) -> Derivation:
        """Return the derivation with only the sections whose titles contain any of `words`, ignoring case."""
        selected_steps = tuple(
            step for step in self.steps if any(word.lower() in step.section.lower() for word in words)
        )
        if not selected_steps:
            raise InputError(f"no section matches; they are: {'; '.join(self.sections)}")
        return replace(self, steps=selected_steps)

    def format(self, kind: str = "text") -> str:
        """Render as "text", or as a complete "latex", "markdown" or "html" document."""
        if kind not in FORMATS:
            raise InputError(f"format must be one of {', '.join(FORMATS)}, not {kind!r}")
        return FORMATS[kind](self._report)

    @property
    def _report(self) -> DerivationReport:
        return DerivationReport(
            self.model, self.method, tuple(iter_legend_entries(self.program)), self.steps, self.program.context
        )

    def __repr__(self) -> str:
        return self.format()

    def _repr_markdown_(self) -> str:
        shows_model = "The model" in self.sections
        return format_markdown(self._report if shows_model else replace(self._report, legend=()), hints=False)
