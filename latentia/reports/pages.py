"""Self-contained HTML pages. Formulas are MathML, which browsers render without scripts."""

import html

from latex2mathml.converter import convert

STYLE = """
body { font: 17px/1.5 Georgia, serif; max-width: 56em; margin: 2em auto; padding: 0 1em; color: #1c1c1c; }
h1, h2 { font-weight: normal; } h2 { margin-top: 1.6em; border-bottom: 1px solid #ddd; }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", math; }
.formula { margin: 0.4em 0 0.8em 2em; overflow-x: auto; overflow-y: hidden; }
.formula math { display: block math; width: fit-content; padding: 0.2em 0; }
.mark { float: right; font: 13px sans-serif; padding: 0.1em 0.6em; border-radius: 1em; }
.proved { background: #d9f0dc; } .checked { background: #dfeaf8; }
.undecided { background: #fbf0cf; } .wrong { background: #f9d9d6; }
"""


def to_mathml(formula: str, display: bool = False) -> str:
    """Convert LaTeX that Latentia generated. The result is not sanitised, so `formula` must not be a user's text."""
    return convert(formula.replace(r"\log ", r"\log\, "), display="block" if display else "inline")


def render_page(title: str, body: str) -> str:
    head = f'<meta charset="utf-8"><title>{html.escape(title)}</title><style>{STYLE}</style>'
    return f'<!doctype html>\n<html lang="en"><head>{head}</head>\n<body>\n{body}\n</body></html>\n'
