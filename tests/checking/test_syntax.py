"""The syntax passes alone: tokens, rows and trees, with no symbol table and no evaluation."""

import pytest

from latentia.frontend.errors import ParseError
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.grammar import Parser
from latentia.frontend.syntax.lexer import define_macro, tokenize
from latentia.frontend.syntax.rows import iter_rows
from latentia.frontend.syntax.trees import format_node


def list_token_texts(text, *definitions):
    macros = {}
    for definition in definitions:
        define_macro(definition, macros)
    return [token.text for token in tokenize(text, 1, macros)]


def parse(text):
    return Parser(tokenize(text, 1, {}), "side").parse_side()


def format_compactly(node):
    return "".join(format_node(node).replace(r"\left", "").replace(r"\right", "").split())


def list_readings(text):
    node = parse(text)
    return [format_compactly(option) for option in (node.children if isinstance(node, ast.Choice) else [node])]


def split_rows(text):
    rows = iter_rows(tokenize(text, 1, {}))
    return [["".join(token.text for token in side) for side in row.sides] for row in rows]


@pytest.mark.parametrize(
    ("spelling", "canonical"),
    [
        (r"\left( a \leq b \right)", "(a ≤ b)"),
        (r"α \times \mathrm{log}\, x", r"\alpha \cdot \log x"),
        (r"\boldsymbol{\hat\mu}", r"\hat{\mathbf{\mu}}"),
        (r"{a \over b}", r"{\frac{a}{b}}"),
        (r"\color{red} x \label{eq} \nonumber", "x"),
        (r"\pdv[2]{f}{x}", r"\frac{\partial^{2} f}{\partial x^{2}}"),
        (r"\pdv{f}{x}{y}", r"\frac{\partial^2 f}{\partial x \partial y}"),
        (r"z_{\neq j} z_{\setminus k}", "z_{-j} z_{-k}"),
        (r"\pdv{x} f", r"\frac{\partial}{\partial x} f"),
    ],
)
def test_spellings_give_the_same_tokens(spelling, canonical):
    assert list_token_texts(spelling) == list_token_texts(canonical)


def test_macro_takes_an_optional_argument():
    assert list_token_texts(r"\f{a} \f[c]{b}", r"\newcommand{\f}[2][z]{#1 + #2}") == list("z+ac+b")


def test_tokens_keep_their_lines():
    assert [token.line for token in tokenize("a\n= b % c\n+ d", 5, {})] == [5, 6, 6, 7, 7]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\begin{align} a &= b \\ &\quad + c \\ &= e \\ f &= g \end{align}", [["a", "b+c", "e"], ["f", "g"]]),
        (r"a = b \quad \text{where } c = e", [["a", "b"], ["c", "e"]]),
        (r"p(z = k) = \sum_{i=1} w", [["p(z=k)", r"\sum_{i=1}w"]]),
        (r"a = b \Rightarrow c = e.", [["a", "b"], ["c", "e"]]),
        ("(u+v)(u-v = u + v", [["(u+v)(u-v", "u+v"]]),
        (r"m = a \text{ , size} = b", [["m", "a"], [r"\text{size}", "b"]]),
        (r"\le", []),
        ("P(X = 1 = 0.5", [["P(X=1", "0.5"]]),
    ],
)
def test_rows_split_at_relation_signs(text, expected):
    assert split_rows(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5!!", ["5!!"]),
        ("(5!)!", ["(5!)!"]),
        ("2.5e-3", ["0.0025"]),
        ("1E6", ["1000000"]),
        ("2e-1", ["0.2", "2e-1"]),
        ("2e-3x", ["2e-3x"]),
        ("12{,}500", ["12500", "12.500"]),
        ("1{,}234{,}567.5", ["1234567.5"]),
        ("0{,}125", ["0.125"]),
        (r"3\frac12", [r"3\frac{1}{2}", r"3+\frac{1}{2}"]),
        (r"3\frac52", [r"3\frac{5}{2}"]),
        (r"\sin^{-1} x", [r"\arcsin(x)"]),
        (r"\sin^2 x", [r"(\sin(x))^{2}"]),
        (r"\lfloor x \rfloor", [r"\lfloorx\rfloor"]),
        (r"\frac{\partial^3 f}{\partial x^3}", [r"\frac{\partial^3}{\partialx\partialx\partialx}f"]),
        (r"\log a \, b", [r"\log(ab)", r"\log(a)b"]),
        (r"a / b c", [r"\frac{a}{b}c", r"\frac{a}{bc}"]),
        (r"\sum_k a + k", [r"\sum_{k}(a+k)", r"\sum_{k}a+k"]),
        (r"\sum_k k + a", [r"\sum_{k}k+a"]),
        (r"\frac{\partial f}{w}", [r"\frac{\partial}{\partialw}f"]),
        (r"\prod_c c \prod_j \prod_c j", [r"(\prod_{c}c)\prod_{j}\prod_{c}j"]),
        (r"p(\cdot \mid a, b)", [r"p(\cdot\mida,b)"]),
        (r"A x \odot y", [r"(Ax)\odoty", r"A(x\odoty)"]),
        (r"a \circ b + c", [r"(a\odotb)+c"]),
        (r"\sum_t a \odot b", [r"\sum_{t}(a\odotb)"]),
        (r"A \mathbb{1}", [r"A\mathbf{1}"]),
    ],
)
def test_readings(text, expected):
    assert list_readings(text) == expected


def test_composition_is_no_hadamard_product():
    assert not parse(r"f \circ g").has_node(ast.Elementwise)


def test_ellipsis_becomes_a_sum():
    node = parse(r"x_1 + x_2 + \dots + x_n")
    assert isinstance(node, ast.Reduction) and (node.lower.children[0].right.text, node.upper.text) == ("1", "n")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"d(xy) = x \, dy + y \, dx", ["xy", "y", "x"]),
        (r"\mathrm{d} \log\det A = \operatorname{tr}(A^{-1} \mathrm{d}A)", [r"\log(\det(A))", "A"]),
        (r"d \log 2 = d \log 4 - d \log 2", []),
        (r"d(d + 1) = d^2 + d", []),
        (r"d(x, y) = d(y, x)", []),
        (r"\frac{df}{dx} = \frac{dg}{dx}", []),
    ],
)
def test_differentials_are_told_from_a_size_and_a_distance(text, expected):
    (row,) = iter_rows(tokenize(text, 1, {}))
    sides = [Parser(side, "side").parse_side() for side in row.sides]
    assert [format_compactly(node.variable) for side in sides for node in side.find_all(ast.Differential)] == expected


@pytest.mark.parametrize(
    "text", ["a +", r"\frac{}{b}", r"a \odot", "1" * 61, "1e99", r"\frac{d^n f}{dx^n}", "(" * 70 + "a"]
)
def test_malformed_side_is_rejected(text):
    with pytest.raises(ParseError):
        parse(text)
