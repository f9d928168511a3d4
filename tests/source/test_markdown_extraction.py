import json
from pathlib import Path
from random import Random

import pytest

from latentia.frontend.source.documents import extract_file, extract_text
from latentia.frontend.source.tokens import SourceStream


def list_formulas(segments):
    return ["".join(segment.text.split()) for segment in segments if segment.is_formula]


def extract_site(directory, files, name="page.md"):
    for relative_path, content in {name: "", **files}.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(content, encoding="utf-8")
    return extract_file(directory / name, Path.read_text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It costs $5 or $10, and $a = b$.", ["a=b"]),
        ("``$a$ ` $b$`` and <code>$c$</code> $d$", ["d"]),
        ("Text\n\n    x$a = y$b\n\nText\n\n    $$c$$", ["c"]),
        ("```r\nx$a = y$b\n```\n<!--\n```\n$$a$$\n```\n-->\n$b$", ["b"]),
        ("```math\na = b\n```\nand $`c`$ and $d$`code`", ["a=b", "c", "d"]),
        ("So $$a\n\n+ b\n=\nc\n> d$$", ["a+b=c>d"]),
        ("> $$\n> a\n> = b\n> $$", ["a=b"]),
        ("- item\n\n  ```{math}\n  :label: x\n\n  a\n\n  b\n  ```", [r"a\\b"]),
        (":::{math}\na\n:::\n:::{code-block}\n$b$\n:::\n{math}`c`", ["a", "c"]),
        ("````{note}\n$a$\n```{code-cell}\n$b$\n```\n````", ["a"]),
        ('```{theorem, name="T"}\n$a$\n```\n```{=latex}\n\\[b\\]\n```', ["a", "b"]),
        ("{% math %}a{% endmath %} {% highlight r %}$b${% endhighlight %} {% raw %}$c${% endraw %}", ["a", "c"]),
        ('<script type="math/tex; mode=display">a</script> <d-math>b</d-math>', ["a", "b"]),
        (r"\\(a\_1 &lt; b\\) and \\[\\frac{a}{b}\\]", ["a_1<b", r"\frac{a}{b}"]),
        ("---\ntitle: $a$\n---\n$b$", ["b"]),
        ("!!! note\n\n    $a$", ["a"]),
    ],
)
def test_formulas_are_found(text, expected):
    segments = extract_text(text)
    assert list_formulas(segments) == expected
    assert all(segment.is_formula for segment in segments)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("$$a$$ {#eq-x}\n\nBy @eq-x, $b$", "eq-x"),
        ("$$a$$ (x)\n\nBy {eq}`x`, $b$", "x"),
        ("```{math}\n:label: x\na\n```\nBy \\eqref{x}, $b$", "x"),
        ("\\begin{equation}a (\\#eq:x)\\end{equation}\nBy \\@ref(eq:x), $b$", "eq:x"),
    ],
)
def test_labels_match_references(text, label):
    first, second = extract_text(text)
    assert [item.name for item in first.labels] == list(second.references) == [label]
    assert "x" not in first.text


def test_sections_and_containers():
    first, second = extract_text("# A\n\n## B {#b}\n\n::: {#thm-x}\n$a$\n:::\n\nC\n=\n\n$b$")
    assert ([section.title for section in first.sections], first.environments) == (["A", "B"], ("theorem",))
    assert ([section.title for section in second.sections], second.environments) == (["C"], ())


@pytest.mark.parametrize(
    "text",
    [
        "$$a = b",
        r"\[ a = b",
        r"$\alpha = b",
        "```{mystery}\n$$a = b$$\n```",
        r"\frac{a}{b} = c",
        "{{< include absent.qmd >}}",
        "```{r child='absent.Rmd'}\n```",
    ],
)
def test_unread_construct_is_reported_and_costs_only_itself(text):
    segments = extract_text(f"{text}\n\nThe next paragraph has $x$.\n\n$$y$$")
    assert [(segment.kind, segment.line) for segment in segments[:1]] == [("unread", 1)]
    assert list_formulas(segments) == ["x", "y"] and len(segments) == 3


def test_unclosed_fence_is_reported():
    assert [segment.kind for segment in extract_text("```\ncode\n\n$$a = b$$\n")] == ["unread"]


@pytest.mark.parametrize(
    "text",
    [
        "{{< include parts/_a.md >}}",
        "```{include} parts/_a.md\n```",
        "```{r, child = c('parts/_a.md')}\n```",
        "{% include_relative parts/_a.md %}",
    ],
)
def test_include_is_followed(tmp_path, text):
    assert list_formulas(extract_site(tmp_path, {"page.md": f"{text}\n$b$", "parts/_a.md": "$a$"})) == ["a", "b"]


DEFINITION = r"\newcommand{\sq}[1]{#1^2}"
SCRIPT = r"""MathJax = {tex: {macros: { // squares
    sq: ["#1^2", 1],}}};"""


@pytest.mark.parametrize(
    "files",
    [
        {"docs/page.md": f"$${DEFINITION}$$"},
        {"docs/page.md": f"---\nheader-includes:\n- {DEFINITION}\n---\n"},
        {"docs/page.md": "---\nmath:\n  '\\sq': '#1^2'\n---\n"},
        {"docs/page.md": f"<script>{SCRIPT}</script>"},
        {"myst.yml": "project:\n  math:\n    '\\sq':\n      macro: '#1^2'\n"},
        {"_quarto.yml": "format:\n  pdf:\n    include-in-header: macros.tex\n", "macros.tex": DEFINITION},
        {"_quarto.yml": f"include-in-header:\n  - text: |\n      <script>{SCRIPT.replace('\n', '\n      ')}</script>"},
        {"_config.yml": "sphinx:\n  mathjax3_config:\n    tex:\n      macros:\n        sq: ['#1^2', 1]"},
        {"_config.yml": "", "_includes/head.html": f"<script>{SCRIPT}</script> $a = b$"},
        {"conf.py": "raise SystemExit\nmathjax3_config = {'tex': {'macros': {'sq': [r'#1^2', 1]}}}"},
        {"mkdocs.yml": "", "docs/javascripts/mathjax.js": SCRIPT},
        {"_bookdown.yml": "", "index.Rmd": f"{DEFINITION}\n\n$a = b$"},
    ],
)
def test_macros_come_from_the_whole_project(tmp_path, files):
    assert [segment.text for segment in extract_site(tmp_path, files, "docs/page.md")] == [DEFINITION]


def test_invalid_configuration_is_reported(tmp_path):
    (segment,) = extract_site(tmp_path, {"myst.yml": "macros: ['\\a"})
    assert (segment.kind, segment.file) == ("unread", str(tmp_path / "myst.yml"))


def test_notebook_cells_share_macros_and_sections(tmp_path):
    sources = [("markdown", "# A\n$\\def\\be{\\[}$"), ("code", "'$a$'"), ("code", "%%latex\n\\be b \\]")]
    cells = [{"cell_type": cell_type, "metadata": {}, "source": source} for cell_type, source in sources]
    notebook = json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
    formula = extract_site(tmp_path, {"a.ipynb": notebook}, "a.ipynb")[-1]
    assert (formula.text.strip(), formula.cell, formula.line, formula.sections[0].title) == ("b", 3, 2, "A")


@pytest.mark.parametrize("header", ["", "\\section{A}\n"])
@pytest.mark.parametrize("unit", [r"\[ ", r"\begin{aligned} ", r"$\text{ ", r"\section{", r"\def\a{\[ ", "$1 "])
def test_token_reads_grow_linearly(monkeypatch, header, unit):
    read_count, iterate = 0, SourceStream.__iter__

    def count_reads(stream):
        nonlocal read_count
        for token in iterate(stream):
            read_count += 1
            yield token

    monkeypatch.setattr(SourceStream, "__iter__", count_reads)
    extract_text(header + unit * 3000)
    assert read_count < 100 * 3000


FRAGMENTS = r"""$ $$ \[ \] \( { } [ ] #1 % ` ``` ```{math} ```{note} ::: > # --- <!-- --> <script> \def \let \a \input
\newcommand \newenvironment \NewDocumentCommand \begin{align} \end{align} \begin{a} \section \iffalse \ref a = 1 \ \\
\ensuremath \import \usepackage \csname \verb {% math %} latentia:"""


@pytest.mark.parametrize("header", ["", "\\section{A}\n"])
def test_any_text_is_extracted(header):
    random, kinds = Random(0), set()
    for _ in range(1500):
        pieces = random.choices([*FRAGMENTS.split(), *"\n\n\n\n\n\n    "], k=random.randint(1, 25))
        text = header + "".join(pieces)
        segments = extract_text(text)
        assert all(1 <= segment.line <= text.count("\n") + 1 for segment in segments), text
        kinds |= {segment.kind for segment in segments}
    assert kinds >= {"display", "inline", "macro", "unread"}
