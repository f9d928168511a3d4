from pathlib import Path

import pytest

from latentia.errors import InputError
from latentia.frontend.source.documents import extract_file, find_documents
from latentia.frontend.source.segments import Label


@pytest.fixture
def extract(tmp_path):
    def write_and_extract(text, files=None, name="main.tex"):
        for relative_path, content in {name: text, **(files or {})}.items():
            (tmp_path / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / relative_path).write_text(content, encoding="utf-8")
        return extract_file(tmp_path / name, Path.read_text)

    return write_and_extract


def list_formulas(segments):
    return ["".join(segment.text.split()) for segment in segments if segment.is_formula]


def list_unread(segments):
    return [(segment.line, segment.code) for segment in segments if segment.kind == "unread"]


def test_formula_carries_its_context(extract):
    text = (
        "\\section{Model}\n\\subsection*{M-step}\n\\begin{proof}\nBy~\\eqref{eq:q}, \\emph{hence}\n"
        "\\begin{align}\na &= b \\label{eq:a}\\\\ % remark\n&= c\n\\end{align}\nwhere $b$ is fixed.\n\\end{proof}\n"
        "\\section{Next} $z$"
    )
    display, inline, last = extract(text)
    assert (display.kind, display.line, display.text.count("\n"), "remark" in display.text) == ("display", 5, 3, False)
    assert text[slice(*display.span)].startswith(r"\begin{align}") and text[slice(*inline.span)] == "$b$"
    assert [section.title for section in display.sections] == ["Model", "M-step"]
    assert (display.environments, display.labels, display.references) == (("proof",), (Label("eq:a", 6),), ("eq:q",))
    assert display.before.endswith("By (eq:q), hence ") and display.after == inline.before == " where "
    assert [section.title for section in last.sections] == ["Next"] and last.environments == ()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"$a$$b$ and $$c$$ and \(d\) cost \$5", ["a", "b", "c", "d"]),
        (r"$a \text{ if $b$}$", [r"a\text{if$b$}"]),
        (r"line\\[2pt] \[ a \\[1ex] b \]", [r"a\\[1ex]b"]),
        (r"\verb|$a$| \url{x%y} $b$ % $c$", ["b"]),
        ("\\begin{lstlisting}\n$a$\n\\end{lstlisting} $b$", ["b"]),
        (r"\iffalse $a$ \ifx\a\b $b \iff c$ \fi $c$ \else $d$ \fi", ["d"]),
        (r"\begin{document} $a$ \end{document} $b$", ["a"]),
        (r"\begin{empheq}[box=\fbox]{align} a \end{empheq}", ["a"]),
        (r"\newcommand{\be}{\begin{equation}}\def\ee{\end{equation}} \be a \ee", [r"\begin{equation}a\end{equation}"]),
        (r"\def\ba#1\ea{\[#1\]} \ba a = {b} \ea", ["a={b}"]),
        (r"\newcommand{\eq}[2][x]{\[#1 = #2\]} \eq{1} \eq[y]{2}", ["x=1", "y=2"]),
        (r"\newcommand{\m}[1]{$#1$} \newcommand{\n}[1]{\m{2#1}} \n{a}", ["2a"]),
        (r"\newenvironment{eq}{\equation}{\endequation} \begin{eq} a \end{eq}", [r"\begin{equation}a\end{equation}"]),
        (r"\NewEnviron{eq}{\[\BODY\]} \begin{eq} a \end{eq}", ["a"]),
        (r"\NewDocumentEnvironment{eq}{b}{\[#1\]}{} \begin{eq} a \end{eq}", ["a"]),
        (r"\newenvironment{m}{\left(}{\right)} $\begin{m} a \end{m}$", [r"\left(a\right)"]),
        (r"\newcommand{\x}{\ensuremath{x_1}} Let \x{} be $\x$", ["x_1", r"\x"]),
    ],
)
def test_formulas_are_found(extract, text, expected):
    segments = extract(text)
    assert (list_formulas(segments), list_unread(segments)) == (expected, [])


def test_wrapper_keeps_line_numbers(extract):
    (formula,) = extract("\\newcommand{\\eq}[1]{%\n\\[\n#1\n\\]}\n\\eq\n{a\n= b}")[1:]
    assert formula.line + formula.text[: formula.text.index("=")].count("\n") == 7


def test_definitions_are_normalized(extract):
    text = r"""\def\f#1#2{#1+#2} \NewDocumentCommand{\g}{O{1} m}{#1#2} \providecommand{\f}{0} \let\h=\f
    \DeclareMathOperator*{\argmax}{arg\,max} \def\p@{1pt} \def\odd(#1){#1}"""
    assert [segment.text for segment in extract(text)] == [
        r"\newcommand{\f}[2]{#1+#2}",
        r"\newcommand{\g}[2][1]{#1#2}",
        r"\let\h\f",
        r"\DeclareMathOperator{\argmax}{arg\,max}",
    ]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (r"\[ a = b", "unclosed-formula"),
        ("$$ a = b", "unclosed-formula"),
        ("$ a = b", "unclosed-formula"),
        (r"\begin{align} a = b \end{equation}", "unclosed-formula"),
        (r"\begin{mystery} a + b = 2 \end{mystery}", "undelimited-formula"),
        (r"\beq \frac{a}{b} = c \eeq", "undelimited-formula"),
        (r"\begin{verbatim}", "unread-block"),
        (r"\input{absent}", "unread-include"),
        (r"\def\loop{\loop\[\]}\loop", "expansion-limit"),
    ],
)
def test_unread_construct_is_reported_and_costs_only_itself(extract, text, code):
    segments = extract(f"{text}\n\nThe next paragraph is fine.\n$$x = y$$ and $z$")
    assert (list_unread(segments), list_formulas(segments)) == ([(1, code)], ["x=y", "z"])


def test_settings_are_not_formulas(extract):
    text = r"""\documentclass[a=b]{article} \hypersetup{x=1} \begin{document} \parindent=0pt

    \includegraphics[width=3cm]{a_b} \ifnum\solutions=1

    \begin{enumerate}[label=(a)] \item Use seed = 3 in the code. \end{enumerate} \end{document}"""
    assert list_unread(extract(text)) == []


@pytest.mark.parametrize(
    "command",
    [
        r"\input{parts/one}",
        r"\include{parts/one.tex}",
        r"\input parts/one and more",
        r"\import{parts/}{one}",
        r"\subfile{parts/one}",
        r"\newcommand{\dir}{parts}\input{\dir/one}",
        r"\def\dir{parts}\input \dir/one",
        r"\newcommand{\load}[1]{\input{parts/#1}}\load{one}",
    ],
)
def test_include_is_followed(extract, tmp_path, command):
    segments = extract(f"$a$ {command} $d$", {"parts/one.tex": r"$b$ \input{two}", "parts/two.tex": "$c$"})
    assert (list_formulas(segments), list_unread(segments)) == (["a", "b", "c", "d"], [])
    assert segments[-2].file == str(tmp_path / "parts/two.tex")


def test_include_cannot_leave_the_directory(extract, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/link.tex").symlink_to(tmp_path / "outside.tex")
    files = {"outside.tex": "$a$", "notes/data.txt": "$b$"}
    segments = extract("\\input{../outside}\n\\input{link}\n\\input{data.txt}", files, "notes/main.tex")
    assert [(segment.kind, segment.line) for segment in segments] == [("unread", 1), ("unread", 2), ("unread", 3)]


def test_style_files_give_macros_only(extract):
    files = {"mine.sty": r"\RequirePackage{base} \def\a{1} $x = 1$ \[", "base.sty": r"\def\b{2}"}
    segments = extract(r"\usepackage[x]{amsmath, mine}", files)
    assert [segment.text for segment in segments] == [r"\newcommand{\b}{2}", r"\newcommand{\a}{1}"]


@pytest.mark.parametrize(
    ("header", "include", "expected_count"),
    [("", r"\input{parts/one}", 1), ("% !TeX root = ../main.tex\n", "", 2), ("", "% parts/one", 0)],
)
def test_fragment_takes_macros_from_its_root_file(extract, header, include, expected_count):
    root = rf"\documentclass{{article}} \def\a{{1}} \begin{{document}} $x$ {include}" + "\n\\def\\a{2}"
    segments = extract(header + r"$\a$", {"main.tex": root}, "parts/one.tex")
    assert [segment.kind for segment in segments] == ["macro"] * expected_count + ["display"]


def test_directory_lists_each_document_once(extract, tmp_path):
    files = {"a.tex": r"\input{main}", "z/b.md": "", ".git/c.md": "", "d.sty": "", "part.tex": "$x$"}
    extract(r"\input{part} \input{a}", files)
    assert find_documents(tmp_path, Path.read_text) == [tmp_path / "a.tex", tmp_path / "z/b.md"]


def test_limits_refuse_the_document(extract):
    with pytest.raises(InputError, match="2,000,000 characters"):
        extract("x" * 2_000_001)
    files = {f"{number}.tex": rf"\input{{{number + 1}}}" for number in range(1, 202)}
    assert list_unread(extract(r"\input{2}", files | {"201.tex": ""})) == []
    with pytest.raises(InputError, match="200 files"):
        extract(r"\input{1}", files)


def test_sidecar_annotations_precede_their_formula(extract):
    sidecar = "# remark\ngiven n > 0\nat c=d\n% latentia: read c = e\nat absent\ngiven x = 1\nat =\ngiven y = 1\n"
    segments = extract("$a = b$ $c = d$", {"main.tex.latentia": sidecar})
    assert list_unread(segments) == [(5, "unmatched-anchor"), (7, "unmatched-anchor")]
    assert [(segment.text, segment.anchor) for segment in segments if segment.kind != "unread"] == [
        ("given n > 0", ""),
        ("a = b", ""),
        ("read c = e", "c=d"),
        ("c = d", ""),
    ]
