"""The LaTeX of a derived formula, as plain text for a terminal, and broken into lines for a page.

Both read one syntax tree. Every string parses, and every node has a text and a width.
"""

import re
from collections import deque
from dataclasses import dataclass
from functools import cache
from itertools import groupby

from pylatexenc.latex2text import get_default_latex_context_db

SPELLINGS = {
    **dict.fromkeys((r"\left", r"\right", r"\Biggl", r"\Biggr", r"\,"), ""),
    **{rf"\{name}": name for name in ("log", "exp", "det", "max", "min")},
    **{r"\top": "⊤", r"\mid": "|", r"\|": "‖", r"\le": "≤", r"\ge": "≥", r"\dots": "…", r"\succ": "≻", "-": "−"},
    **{r"\{": "{", r"\}": "}", r"\quad": " ", r"\Longrightarrow": "⇒"},
}
ACCENTS = {r"\bar": "\u0304", r"\hat": "\u0302", r"\tilde": "\u0303", r"\check": "\u030c", r"\breve": "\u0306"}
ACCENTS |= {r"\dot": "\u0307", r"\ddot": "\u0308"}
FONTS = (r"\mathrm", r"\operatorname", r"\mathcal", r"\mathbb", r"\text")
SUPERSCRIPTS = {"2": "²", "3": "³", "4": "⁴", "−1": "⁻¹", "⊤": "ᵀ"}
TOKEN = re.compile(r"\\[A-Za-z]+|\\.|.", re.DOTALL)
SCRIPTS = ("_", "^")
ARGUMENT_COUNTS = {r"\frac": 2, r"\binom": 2} | dict.fromkeys((r"\sqrt", *SCRIPTS, *ACCENTS, *FONTS), 1)
TOKEN_WIDTHS = {" ": 0.15, "+": 1.8, "-": 1.8, "=": 1.8, r"\sum": 0.7, r"\prod": 0.7}


@dataclass(frozen=True)
class Command:
    name: str
    arguments: tuple[Node, ...]  # as many as `ARGUMENT_COUNTS[name]`


type Node = str | Command | tuple[Node, ...]  # a token, a command with its arguments, or a group


def parse_formula(formula: str) -> Node:
    """As in TeX, an argument is the next token or group after any spaces. A missing one is empty."""
    tokens = deque(TOKEN.findall(formula))

    def parse_group(closing_token: str | None) -> Node:
        nodes = []
        while tokens and (token := tokens.popleft()) != closing_token:
            nodes.append(parse_node(token))
        return tuple(nodes)

    def parse_node(token: str) -> Node:
        if token in ARGUMENT_COUNTS:
            return Command(token, tuple(parse_argument() for _ in range(ARGUMENT_COUNTS[token])))
        return parse_group("}") if token == "{" else token

    def parse_argument() -> Node:
        while tokens and tokens[0] == " ":
            tokens.popleft()
        return parse_node(tokens.popleft()) if tokens and tokens[0] != "}" else ()

    return parse_group(None)


def render_plain_text(formula: str) -> str:
    r"""
    >>> print(render_plain_text(r"\frac{1}{N_{k}} \sum_{n=1}^{N} r_{nk} \, (x_{n} - \mu_{k})^{2}"))
    (1/N_k) ∑_{n=1}^N r_nk (x_n − μ_k)²
    """
    return re.sub(" +", " ", _render_node(parse_formula(formula))).strip().replace("∂ ", "∂").replace("∂² ", "∂²")


@cache
def _render_token(token: str) -> str:
    """A macro that is not a plain symbol is spelled by its name."""
    if token in SPELLINGS or not token.startswith("\\"):
        return SPELLINGS.get(token, token)
    symbol = getattr(get_default_latex_context_db().get_macro_spec(token[1:]), "simplify_repl", None)
    return symbol if isinstance(symbol, str) and "%" not in symbol else token[1:]


def _render_node(node: Node) -> str:
    if isinstance(node, str):
        return _render_token(node)
    if isinstance(node, Command):
        return _render_command(node.name, *map(_render_node, node.arguments))
    text = ""
    for index, child in enumerate(node):
        following = node[index + 1 : index + 3]
        is_factor = following[:1] == (" ",) and following[1:] not in (("+",), ("-",), ("=",))
        is_fraction = isinstance(child, Command) and child.name == r"\frac"
        part = _render_node(child)
        text += f"({part})" if is_fraction and (is_factor or text.endswith("log ")) else part
    return text


def _render_command(name: str, first: str, second: str = "") -> str:
    if name == r"\frac":
        return f"{_parenthesize_operand(first)}/{_parenthesize_operand(second)}"
    if name == r"\binom":
        return f"C({first}, {second})"
    if name == r"\sqrt":
        return f"√{first}" if re.fullmatch(r"(?:[^\W²³⁴ᵀ]|[{},])*", first) else f"√({first})"
    if name in SCRIPTS:
        script = first.replace(" ", "")
        if name == "^" and script in SUPERSCRIPTS:
            return SUPERSCRIPTS[script]
        return name + (script if re.fullmatch(r"[^\W_]+'*", script) else f"{{{script}}}")
    if name in ACCENTS:
        return first[:1] + ACCENTS[name] + first[1:]
    return {"R": "ℝ", "1": "𝟙"}.get(first, first) if name == r"\mathbb" else "𝒩" if first == "N" else first


def _parenthesize_operand(text: str) -> str:
    top_level = text
    while (shorter := re.sub(r"\([^()]*\)|\{[^{}]*\}|\[[^\[\]]*\]", "", top_level)) != top_level:
        top_level = shorter
    return f"({text})" if re.search("(?<!∂)(?<!∂²) |/", top_level) else text


def measure_width(formula: str) -> float:
    """Estimate the typeset width of `formula`, in characters."""
    return _measure_node(parse_formula(formula))


def _measure_node(node: Node) -> float:
    if isinstance(node, str):
        return TOKEN_WIDTHS.get(node, len(_render_token(node)))
    if isinstance(node, Command):
        widest = max(map(_measure_node, node.arguments))
        return 0.7 * widest if node.name in SCRIPTS else widest + 0.5 * (node.name not in (*FONTS, *ACCENTS))
    # A subscript and a superscript are stacked.
    runs = groupby(node, lambda child: isinstance(child, Command) and child.name in SCRIPTS)
    return sum(max(map(_measure_node, run)) if is_script else sum(map(_measure_node, run)) for is_script, run in runs)


def wrap_formula(formula: str, max_width: float) -> list[str]:
    """Split `formula` into lines within `max_width` if possible: at a sign or between factors, at the least nesting."""
    if measure_width(formula) <= max_width:
        return [formula]
    formula = re.sub(r"\\(?:left|right)(?![A-Za-z])", lambda m: _replace_outer_delimiter(formula, m), formula)
    break_points, brace_depth, bracket_depth = [], 0, 0
    for match in re.finditer(r"\\[{}]|[{}()\[\]]| [+-] | \\, ", formula):
        brace_depth += (match[0] == "{") - (match[0] == "}")
        bracket_depth += (match[0] in "([") - (match[0] in ")]")
        if match[0][0] == " " and not brace_depth:
            break_points.append((bracket_depth + 1.5 * (match[0] == r" \, "), match))
    candidates = [
        (cost, m) for cost, m in break_points if max_width / 4 <= measure_width(formula[: m.start()]) <= max_width
    ] or break_points[-1:]
    if not candidates:
        return [formula]
    _, break_point = min(candidates, key=lambda pair: (pair[0], -pair[1].start()))
    sign = r"\times " if break_point[0] == r" \, " else break_point[0].lstrip()
    return [formula[: break_point.start()], *wrap_formula(sign + formula[break_point.end() :], max_width)]


def _replace_outer_delimiter(formula: str, match: re.Match[str]) -> str:
    r"""A line may not end between \left and \right, so brackets outside any group get a fixed size."""
    before = formula[: match.start()]
    return match[0] if before.count("{") > before.count("}") else r"\Biggl" if match[0] == r"\left" else r"\Biggr"
