"""Check reports as HTML. Text from a document is always escaped."""

from collections.abc import Sequence
from html import escape, unescape
from typing import Protocol
from xml.etree.ElementTree import Element

from latex2mathml.converter import convert_to_element

from latentia.checker.steps import CheckedStep
from latentia.checker.verdicts import Code
from latentia.reports import pages
from latentia.reports.counterexamples import format_counterexample

_ATTRIBUTES = ("mathvariant", "stretchy", "fence", "form", "accent", "linethickness", "width", "columnalign")
_STYLE = """
.marked .step { border-left: 5px solid var(--edge); background: var(--wash); color: #1c1c1c;
  margin: 0.5em 0; padding: 0.4em 0.8em; }
.marked .is-proved, .marked .is-checked { --edge: #3c9150; --wash: #f3faf4; }
.marked .is-wrong { --edge: #c9372c; --wash: #fdf1f0; }
.marked .is-undecided, .marked .is-unread { --edge: #d99a16; --wash: #fdf8e8; }
.marked .is-given { --edge: #bbb; --wash: #fafafa; }
.marked .where, .marked .why { font: 14px/1.45 sans-serif; margin: 0.15em 0; overflow-wrap: anywhere; }
.marked .where b { color: var(--edge); filter: brightness(0.75); }
.marked .warning b { color: #8a5d00; }
.marked .where code, .marked .why code { color: #666; }
.marked .maths { overflow-x: auto; overflow-y: hidden; padding: 0.3em 0 0.3em 1.5em; }
.marked math { math-style: normal; font-size: 1.05em; }
"""


class CheckedDocument(Protocol):
    """What a page shows of a `Report`."""

    @property
    def path(self) -> str: ...
    @property
    def steps(self) -> Sequence[CheckedStep]: ...
    @property
    def summary(self) -> str: ...


def _serialize_element(element: Element) -> str:
    attributes = "".join(f' {name}="{escape(value)}"' for name, value in element.items() if name in _ATTRIBUTES)
    content = escape(unescape(element.text or "")) + "".join(map(_serialize_element, element))
    return f"<{element.tag}{attributes}>{content}</{element.tag}>"


def _typeset_formula(formula: str) -> str:
    try:
        return f'<div class="maths">{_serialize_element(convert_to_element(formula))}</div>'
    except Exception:  # the converter has a dozen exceptions and no common base for them
        return f'<div class="maths"><code>{escape(formula)}</code></div>'


def _describe_location(step: CheckedStep) -> str:
    return ", ".join(filter(None, [step.file, step.cell and f"cell {step.cell}", f"line {step.line}"]))  # type: ignore[list-item]


def _render_code(code: str) -> str:
    return f"<code>{escape(code)}</code>"


def _render_step(step: CheckedStep) -> str:
    def render_note(text: str) -> str:
        return f'<p class="why">{escape(text)}</p>' if text else ""

    parts = [f'<p class="where"><b>{step.verdict}</b> {escape(_describe_location(step))} {_render_code(step.code)}</p>']
    parts += [_typeset_formula(step.reading) if step.reading else "", render_note(step.message)]
    for warning in step.warnings:
        parts.append(
            f'<p class="why warning"><b>warning</b> {escape(warning.message)} {_render_code(warning.code)}</p>'
        )
    if step.fix:
        parts += [render_note("It holds like this:"), _typeset_formula(step.fix)]
    if values := format_counterexample(step):
        parts.append(f'<details class="why"><summary>The counterexample</summary>{escape(values)}</details>')
    parts.append(render_note("Assuming: " + "; ".join(step.assumes) if step.assumes else ""))
    return f'<div class="step is-{step.verdict}">{"".join(parts)}</div>'


def _render_document(report: CheckedDocument) -> str:
    error_locations = "; ".join(_describe_location(step) for step in report.steps if step.verdict == "wrong")
    # Ranges and names in the prose would crowd out the derivation.
    steps = [
        step
        for step in report.steps
        if step.warnings or step.verdict != "given" or not (step.inline or step.code == Code.DECLARATION)
    ]
    title = f"<h2>{escape(report.path)}</h2>" * (report.path != "text")
    head = f"{title}<p>{escape(report.summary)}.{escape(f' Wrong: {error_locations}.') * bool(error_locations)}</p>"
    return head + "\n".join(_render_step(step) for step in steps)


def render_fragment(reports: Sequence[CheckedDocument]) -> str:
    return f'<style>{_STYLE}</style><div class="marked">{"".join(map(_render_document, reports))}</div>'


def render_page(reports: Sequence[CheckedDocument]) -> str:
    return pages.render_page(", ".join(report.path for report in reports), render_fragment(reports))
