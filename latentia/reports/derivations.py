"""A derivation as text, LaTeX, Markdown or a web page."""

import html
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from latentia.algebra.latex import to_latex
from latentia.derivations.legend import RELATIONS, LegendEntry, format_domain, format_fact, format_range
from latentia.derivations.steps import Step
from latentia.reports.formulas import measure_width, render_plain_text, wrap_formula
from latentia.verifier.claims import Context

PAGE_WIDTH = 74  # in characters
TERMINAL_WIDTH = 110
IMPLIES = r"\Longrightarrow \quad "
TITLES = {"em": "EM", "map": "MAP estimation", "vb": "Variational Bayes", "gibbs": "Gibbs sampling"}


@dataclass(frozen=True)
class StepLine:
    reason: str
    left: str  # empty where it continues the line before
    right: str  # from the relation sign on
    verdict: str
    hints: tuple[str, ...]  # the facts that this step adds to the context

    def split_rows(self, indent: float) -> list[tuple[str, str]]:
        """Return each row's text before and after the alignment point. A left side wider than `indent` gets rows."""
        left_rows = (
            [("", row) for row in wrap_formula(self.left, PAGE_WIDTH)] if measure_width(self.left) > indent else []
        )
        first, *rest = wrap_formula(self.right, PAGE_WIDTH - indent)
        return [*left_rows, ("" if left_rows else self.left, first), *(("", rf"\quad {row}") for row in rest)]


@dataclass(frozen=True)
class DerivationReport:
    """The content that every format renders."""

    model: str
    method: str
    legend: tuple[LegendEntry, ...]
    steps: tuple[Step, ...]
    context: Context  # what the legend states

    @property
    def summary(self) -> str:
        counts = Counter(step.verdict.kind for step in self.steps if step.verdict)
        claims = [f"{counts[kind]} {kind}" for kind in ("proved", "checked", "undecided", "wrong") if counts[kind]]
        return f"{len(self.steps)} steps: {', '.join(claims)}; {counts['given']} given, as definitions and conditions."

    def iter_sections(self) -> Iterator[tuple[str, list[list[StepLine]]]]:
        """Yield each section's title, and its lines grouped into chains of relations."""
        stated_facts = set(_format_facts(self.context))
        for section, steps in groupby(self.steps, lambda step: step.section):
            chains: list[list[StepLine]] = []
            for step in steps:
                new_facts = tuple(fact for fact in _format_facts(step.claim.given) if fact not in stated_facts)
                stated_facts.update(new_facts)
                chains += [] if step.role == "link" and chains else [[]]
                chains[-1].append(_build_line(step, not chains[-1], new_facts))
            yield section, chains


def _format_facts(context: Context) -> list[str]:
    return [
        *(fact for declaration in context.declarations for fact in format_domain(declaration)),
        *map(format_fact, context.facts),
    ]


def _build_line(step: Step, is_first: bool, hints: tuple[str, ...]) -> StepLine:
    claim = step.claim
    left = IMPLIES * (step.role == "hence") + to_latex(claim.lhs) if is_first else ""
    ranges = "".join(rf", \quad {format_range(s)}" for s in claim.ranges if is_first and s.lo.is_Integer and s.lo > 1)
    right = f"{RELATIONS.get(claim.relation, claim.relation)} {to_latex(claim.rhs)}{ranges}"
    verdict = step.verdict.kind if step.verdict and step.verdict.kind != "given" else ""
    return StepLine(step.reason, left, right, verdict, hints)


def _measure_left_column(chain: Sequence[StepLine]) -> float:
    """Return the width of the left side of `chain`, or 0 if aligning after it would wrap a right side."""
    left = measure_width(chain[0].left)
    return left if left < PAGE_WIDTH / 4 or all(left + measure_width(line.right) <= PAGE_WIDTH for line in chain) else 0


def _make_standalone(chain: Sequence[StepLine]) -> Iterator[StepLine]:
    """Yield the lines of `chain`, repeating a short left side while every relation so far is an equality."""
    left = chain[0].left.removeprefix(IMPLIES) if measure_width(chain[0].left) < PAGE_WIDTH / 4 else ""
    for line in chain:
        yield replace(line, left=line.left or left)
        left = left if line.right.startswith("=") else ""


def _render_prose(text: str, render_text: Callable[[str], str], render_math: Callable[[str], str]) -> str:
    return "".join((render_math if n % 2 else render_text)(part) for n, part in enumerate(text.split("$")))


def _format_inline_math(facts: Iterable[str]) -> str:
    return "; ".join(f"${fact}$" for fact in facts)


def _replace_unprintable(name: str) -> str:
    return "".join(c if c.isprintable() else " " for c in name)


def _join_aligned(rows: Iterable[tuple[str, str]]) -> str:
    return " \\\\\n".join(f"{left} &{right}".lstrip() for left, right in rows)


def format_text(report: DerivationReport) -> str:
    def wrap_text(text: str, indent: int, hanging_indent: int = 0) -> str:
        return textwrap.fill(
            text,
            TERMINAL_WIDTH,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hanging_indent),
            break_long_words=False,
        )

    output = [f"{TITLES[report.method]} for {_replace_unprintable(report.model)}", "", "Symbols"]
    for entry in report.legend:
        facts = "; ".join(map(render_plain_text, entry.facts))
        output.append(wrap_text(f"{facts}: {entry.meaning} {_replace_unprintable(entry.name)}", 2, 4))
    for section, chains in report.iter_sections():
        output += ["", _render_prose(section, str, render_plain_text)]
        for line in (line for chain in chains for line in chain):
            output += [wrap_text(_render_prose(line.reason, str, render_plain_text), 2)] * bool(line.reason)
            first, *rest = map(render_plain_text, wrap_formula(f"{line.left} {line.right}", PAGE_WIDTH * 0.9))
            output += [
                f"    {line.verdict:<10}{first if line.left else '    ' + first}",
                *(" " * 20 + row for row in rest),
            ]
    return "\n".join([*output, "", report.summary, ""])


def format_latex(report: DerivationReport) -> str:
    from pylatexenc.latexencode import unicode_to_latex

    def format_name(name: str) -> str:
        escaped = unicode_to_latex(
            _replace_unprintable(name), unknown_char_policy="replace", unknown_char_warning=False
        )
        return rf"\texttt{{{escaped}}}" if name else ""

    output = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{amsmath,amssymb}",
        r"\allowdisplaybreaks",
        r"\setlength{\parindent}{0pt}",
        r"\begin{document}",
        rf"\section*{{{TITLES[report.method]} for {format_name(report.model)}}}",
        r"\subsection*{Symbols}",
        r"\begin{itemize}",
        *(
            rf"\item {_format_inline_math(entry.facts)}: {entry.meaning} {format_name(entry.name)}".rstrip()
            for entry in report.legend
        ),
        r"\end{itemize}",
    ]
    for section, chains in report.iter_sections():
        output += ["", rf"\subsection*{{{section}}}"]
        for chain in chains:
            output += [f"% latentia: given {hint}" for line in chain for hint in line.hints]
            lines = []
            for n, line in enumerate(chain):
                rows = _join_aligned(line.split_rows(_measure_left_column(chain)))
                tag = rf" \tag*{{\footnotesize {line.verdict}}}" if line.verdict else ""
                lines.append((f"\\intertext{{{line.reason}}}\n" if n else "") + rows + tag)
            output += [*filter(None, [chain[0].reason]), r"\begin{align*}", " \\\\\n".join(lines), r"\end{align*}"]
    # The standard blackboard font has no digits.
    return "\n".join([*output, "", report.summary, r"\end{document}", ""]).replace(r"\mathbb{1}", r"\mathbf{1}")


def _format_display_math(line: StepLine) -> str:
    rows = line.split_rows(_measure_left_column([line]))
    if len(rows) == 1:
        return " ".join(rows[0]).lstrip()
    return f"\\begin{{aligned}}\n{_join_aligned(rows)}\n\\end{{aligned}}"


def format_markdown(report: DerivationReport, hints: bool = True) -> str:
    def format_name(name: str) -> str:
        fence = "`" * (1 + max(map(len, re.findall("`+", name)), default=0))
        padding = " " * (len(fence) > 1)
        return f"{fence}{padding}{_replace_unprintable(name)}{padding}{fence}" if name else ""

    output = [f"### {TITLES[report.method]} for {format_name(report.model)}"]
    if report.legend:
        items = (
            f"- {_format_inline_math(entry.facts)}: {entry.meaning} {format_name(entry.name)}".rstrip()
            for entry in report.legend
        )
        output += ["#### Symbols", "\n".join(items)]
    for section, chains in report.iter_sections():
        output.append(f"#### {section}")
        for line in (line for chain in chains for line in _make_standalone(chain)):
            output += [f"<!-- latentia: given {hint} -->" for hint in line.hints if hints]
            output += filter(None, [f"`{line.verdict}` {line.reason}" if line.verdict else line.reason])
            output.append(f"$$\n{_format_display_math(line)}\n$$")
    return "\n\n".join([*output, report.summary]) + "\n"


def format_html(report: DerivationReport) -> str:
    from latentia.reports.pages import render_page, to_mathml

    def render_prose(text: str) -> str:
        return _render_prose(text, html.escape, to_mathml)

    title = f"{TITLES[report.method]} for {report.model}"
    output = [f"<h1>{html.escape(title)}</h1>", f"<p>{report.summary}</p>", "<h2>Symbols</h2><ul>"]
    output += [
        f"<li>{render_prose(_format_inline_math(e.facts))}: {e.meaning} <code>{html.escape(e.name)}</code></li>"
        for e in report.legend
    ]
    output.append("</ul>")
    for section, chains in report.iter_sections():
        output.append(f"<h2>{render_prose(section)}</h2>")
        for line in (line for chain in chains for line in _make_standalone(chain)):
            rows = "".join(
                to_mathml(" ".join(row), display=True) for row in line.split_rows(_measure_left_column([line]))
            )
            badge = f'<span class="mark {line.verdict}">{line.verdict}</span>' * bool(line.verdict)
            output.append(f'<p>{render_prose(line.reason)}</p><div class="formula">{badge}{rows}</div>')
    return render_page(title, "\n".join(output))


FORMATS: dict[str, Callable[[DerivationReport], str]] = {
    "text": format_text,
    "latex": format_latex,
    "markdown": format_markdown,
    "html": format_html,
}
