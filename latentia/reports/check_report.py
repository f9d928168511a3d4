"""The result of checking one document: as text, as JSON and in a notebook."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from latentia.checker.steps import CheckedStep
from latentia.reports.counterexamples import format_counterexample
lazy from latentia.checker.symbols import SymbolReport
lazy from latentia.reports.check_page import render_fragment  # the typesetter is slow to import

VERDICT_ORDER = ("wrong", "undecided", "unread", "proved", "checked", "given")
_UNCONFIRMED = ("wrong", "undecided", "unread")


def format_location(path: str, item: CheckedStep | SymbolReport) -> str:
    return f"{item.file or path}:{f'cell {item.cell}:' if item.cell else ''}{item.line}"


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict on each step of one document."""

    path: str
    steps: Sequence[CheckedStep]

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(step.verdict for step in self.steps)
        return {kind: counts[kind] for kind in VERDICT_ORDER}  # type: ignore[index]

    @property
    def warning_count(self) -> int:
        return sum(len(step.warnings) for step in self.steps)

    @property
    def summary(self) -> str:
        if not self.steps:
            return "no steps found: mathematics goes between $ signs or in an environment such as align"
        counts = ", ".join(f"{count} {verdict}" for verdict, count in self.counts.items())
        warnings = f"; {_format_count(self.warning_count, 'warning')}" if self.warning_count else ""
        return f"{_format_count(len(self.steps), 'step')}: {counts}{warnings}"

    def passes(self, strict: bool = False) -> bool:
        """Whether no step is wrong. If `strict`, there must be steps, none undecided or unread, and no warning."""
        if not strict:
            return not self.counts["wrong"]
        return bool(self.steps) and not any(step.verdict in _UNCONFIRMED or step.warnings for step in self.steps)

    def as_dict(self) -> dict[str, Any]:
        return {"path": self.path, "steps": [asdict(step) for step in self.steps]}

    def format_text(self, show_all: bool = False) -> str:
        """List the steps that need attention, or every step if `show_all`, and then the summary."""
        lines = []
        for step in self.steps:
            if show_all or step.verdict in _UNCONFIRMED or step.warnings:
                lines.append(f"{format_location(self.path, step)}: {step.verdict}: {step.message} [{step.code}]")
                details = {"read as": step.reading, "repair": step.fix, "where": format_counterexample(step)}
                details["assuming"] = "; ".join(step.assumes)
                shown = details if step.verdict == "wrong" else {"read as": step.reading}
                lines += [f"    {label:>8}  {text}" for label, text in shown.items() if text]
                lines += [f"     warning  {warning.message} [{warning.code}]" for warning in step.warnings]
        return "\n".join([*lines, f"{self.path}: {self.summary}"])

    def __repr__(self) -> str:
        return self.format_text()

    def _repr_html_(self) -> str:
        return render_fragment([self])
