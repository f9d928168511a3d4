"""Build, rewrite and print syntax trees."""

import re
from collections.abc import Callable, Iterator

from latentia.frontend import conventions
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node

EMPTY: Node = ast.Empty()


def make_number(n: int) -> Node:
    return ast.Number(text=str(n)) if n >= 0 else ast.Negate(make_number(-n))


def make_symbol(name: str) -> Node:
    stem = name.rstrip("'")
    return ast.Symbol(text=stem, tag=name[len(stem) :], form=name)


def split_tag(tag: str) -> tuple[str, str]:
    """Split `tag` into its labels and its versions: in θ_A^{new}, A is a label and "new" a version."""
    parts = tag.split(",")
    labels = [part for part in parts if len(part) == 1 and (part.isupper() or part in "123456789")]
    return ",".join(labels), ",".join(part for part in parts if part not in labels)


def make_product(factors: list[Node]) -> Node:
    return factors[0] if len(factors) == 1 else ast.Multiply(*factors) if factors else make_number(1)


def make_array(base: str) -> Node:
    """Return the symbol for all members of the random variable `base`, as Z is for the z_n."""
    return make_symbol(rf"\mathbf{{{base.upper()}}}" if len(base) == 1 else base)


def make_sum(variables: list[Node], body: Node) -> Node:
    return ast.Reduction(ast.List(*variables), EMPTY, body, text=r"\sum")


def get_default(node: Node) -> Node:
    return get_default(node.children[0]) if isinstance(node, ast.Choice) else node


def rewrite_nodes(node: Node, f: Callable[[Node], Node | None]) -> Node:
    """Replace each outermost descendant of `node` for which `f` returns a node."""
    return f(node) or (
        node.with_children(*(rewrite_nodes(child, f) for child in node.children)) if node.children else node
    )


def iter_variants(node: Node, edit: Callable[[Node], Iterator[Node]]) -> Iterator[Node]:
    """Yield `node` with one `edit` applied to one descendant, outermost first. Indices and limits are skipped."""
    yield from edit(node)
    positions = {
        ast.Choice: [0],
        ast.Reduction: [2],
        ast.Derivative: [0],
        ast.Expectation: [0],
        ast.InvisibleGroup: [0],
    }
    for n in positions.get(
        type(node), range(isinstance(node, (ast.Call, ast.Probability, ast.NamedDensity)), len(node.children))
    ):
        if not isinstance(node, ast.Symbol) or (
            node.children[n].children[:1] and isinstance(node.children[n], ast.Symbol)
        ):
            for child in iter_variants(node.children[n], edit):
                yield (
                    child
                    if isinstance(node, ast.Choice)
                    else node.with_children(*node.children[:n], child, *node.children[n + 1 :])
                )


def substitute_node(node: Node, old: Node, new: Node) -> Node:
    return rewrite_nodes(node, lambda part: new if part == old else None)


def split_offset(node: Node) -> tuple[Node | None, int] | None:
    """Split an index such as t + 1 into its symbol and its offset. Return None for any other `node`."""
    if isinstance(node, ast.Number):
        return (None, int(node.text)) if node.text.isdigit() and len(node.text) < 10 else None
    if isinstance(node, ast.Symbol):
        return node, 0
    parts = [split_offset(child) for child in node.children] if isinstance(node, (ast.Add, ast.Negate)) else [None]
    known = [part for part in parts if part]
    symbols = [s for s, _ in known if s]
    if len(known) < len(parts) or len(symbols) > (isinstance(node, ast.Add)):
        return None
    return next(iter(symbols), None), sum(n for _, n in known) * (-1 if isinstance(node, ast.Negate) else 1)


def shift_index(node: Node, by: int) -> Node:
    base, offset = split_offset(node) or (node, 0)
    return (
        make_number(offset + by) if base is None else ast.Add(base, make_number(offset + by)) if offset + by else base
    )


def split_arguments(call: Node) -> tuple[list[Node], list[Node]]:
    """Split the arguments of `call` at its first bar or, if it has none, at its first semicolon."""
    cut = next((call.text.index(sign) for sign in "‖|;" if sign in call.text), len(call.text))
    return list(call.children[1 : cut + 2]), list(call.children[cut + 2 :])


_SIGNS = {"|": r" \mid ", "‖": r" \| ", ",": ", ", ";": "; ", "≤": r" \le ", "≥": r" \ge ", "≠": r" \ne "}
_SIGNS |= {"∈": r" \in ", "∼": r" \sim ", "≈": r" \approx ", "∝": r" \propto ", "≻": r" \succ ", "⊥": r" \perp "}
_SIGNS |= {"←": r" \leftarrow ", "→": r" \to ", "!=": r" \overset{!}{=} ", "≐": r" \overset{c}{=} ", "⋄": r" \diamond "}
_WORDS = {"∞": r"\infty", "…": r"\dots", "·": r"\cdot", r"\const": r"\mathrm{const}"}
_OPERATOR_NAMES = (r"\tr", r"\diag", r"\argmax", r"\argmin", r"\KL", r"\Var", r"\Cov", r"\artanh", r"\sgn", r"\erf")


def format_sign(text: str) -> str:
    return _SIGNS.get(text, f" {text} ")


def format_relation(left: Node, text: str, right: Node) -> str:
    return format_node(left) + format_sign(text) + format_node(right)


def _format_name(text: str) -> str:
    return rf"\operatorname{{{text[1:]}}}" if text in _OPERATOR_NAMES else _WORDS.get(text, text)


def format_node(node: Node, level: int = 0) -> str:
    """Print `node` as LaTeX with every scope bracketed. `level` is 1 for a term, 2 for a factor and 3 for a base."""
    text, rank = _format_with_precedence(get_default(node))
    return rf"\left({text}\right)" if rank < level else text


def _join_nodes(children: tuple[Node, ...], signs: str) -> str:
    return "".join(
        format_sign(s) * bool(s) + format_node(child) for s, child in zip(["", *signs], children, strict=False)
    )


def _format_with_precedence(node: Node) -> tuple[str, int]:
    children, text = node.children, node.text
    plain = (
        [format_node(child) for child in children]
        if not isinstance(node, (ast.Add, ast.Multiply, ast.Negate, ast.Reduction, ast.Power))
        else []
    )
    match node:
        case ast.Symbol():
            form = re.sub(r"#(\d)", lambda slot: [*plain, *"·" * 9][int(slot[1]) - 1], node.form or text)
            return _format_name(form), 2 if "^" in form else 3
        case ast.Number():
            return node.form or text, 3
        case ast.Add():
            return " + ".join(format_node(child, 1) for child in children).replace("+ -", "- "), 0
        case ast.Negate():
            return "-" + format_node(children[0], 1 + (isinstance(children[0], ast.Negate))), 1
        case ast.Multiply():
            parts = [
                format_node(child, 1 if child is children[-1] and not isinstance(child, ast.Negate) else 2)
                for child in children
            ]
            return parts[0] + "".join((r" \cdot " if p[:1].isdigit() else " ") + p for p in parts[1:]), 1
        case ast.Fraction() | ast.Binomial():
            return rf"\{'frac' if isinstance(node, ast.Fraction) else 'binom'}{{{plain[0]}}}{{{plain[1]}}}", 2
        case ast.Power():
            base = (
                f"{{{format_node(children[0])}}}"
                if isinstance(children[0], ast.Symbol) and "^" in children[0].form
                else format_node(children[0], 3)
            )
            if children[0].text in conventions.REALS and isinstance(children[1], ast.Multiply):
                return base + "^{" + r" \times ".join(map(format_node, children[1].children)) + "}", 2
            return f"{base}^{{{format_node(children[1])}}}", 2
        case ast.Transposed() | ast.Factorial():
            return format_node(children[0], 3) + (r"^{\top}" if isinstance(node, ast.Transposed) else "!"), 2
        case ast.Abs() | ast.Norm() | ast.InnerProduct() | ast.Set() | ast.List():
            ends = {ast.Abs: ("|", "|"), ast.Norm: (r"\|", r"\|"), ast.InnerProduct: (r"\langle ", r"\rangle ")}
            ends |= {ast.Set: (r"\{", r"\}"), ast.List: (node.tag[:1] or "(", node.tag[1:] or ")")}
            left, right = ends[type(node)]
            return rf"\left{left}{', '.join(plain)}\right{right}", 3
        case ast.Function() if text == r"\sqrt":
            return rf"\sqrt{{{plain[0]}}}", 3
        case ast.Function() if text in (r"\floor", r"\ceil"):
            return rf"\left\l{text[1:]} {plain[0]}\right\r{text[1:]}", 3
        case ast.Function() if text == r"\doublefactorial":
            return format_node(children[0], 3) + "!!", 2
        case ast.Elementwise():
            return r" \odot ".join(format_node(child, 2) for child in children), 0
        case ast.Differential():
            return f"{plain[0]} {format_node(children[1], 3)}", 2
        case ast.Function():
            return rf"{node.form or _format_name(text)}\left({', '.join(plain)}\right)", 2
        case ast.Call() | ast.Probability() | ast.NamedDensity():
            return f"{plain[0]}({_join_nodes(children[1:], text)})", 3
        case ast.Reduction():
            subscript = ", ".join(map(format_node, children[0].children))
            limits = (f"_{{{subscript}}}" if subscript else "") + (
                f"^{{{format_node(children[1])}}}" if children[1] != EMPTY else ""
            )
            return (
                f"{_format_name(text)}{limits} {format_node(children[2], 1 + (isinstance(children[2], ast.Negate)))}",
                1,
            )
        case ast.Integration():
            limits = f"_{{{plain[1]}}}^{{{plain[2]}}}" if children[2] != EMPTY else ""
            return rf"\int{limits} {format_node(children[0], 1)}" + "".join(rf" \, d{v}" for v in plain[3:]), 1
        case ast.Derivative():
            order = f"^{len(children) - 1}" if len(children) > 2 else ""
            by = " ".join(rf"\partial {v}" for v in plain[1:])
            return rf"\frac{{\partial{order}}}{{{by}}} {format_node(children[0], 2)}", 1
        case ast.Expectation():
            subscript = _join_nodes(children[1].children, children[1].text)
            if children[1].children[:1] == (EMPTY,):  # only a condition
                return rf"\mathbb{{E}}\left[{plain[0]}{subscript}\right]", 3
            return rf"\mathbb{{E}}{f'_{{{subscript}}}' if subscript else ''}\left[{plain[0]}\right]", 3
        case ast.Indicator():
            return rf"\mathbb{{1}}\left[{', '.join(plain)}\right]", 3
        case ast.Relation():
            return _join_nodes(children, text), 0
        case ast.Run():
            first, last = (
                format_node(substitute_node(children[0], make_symbol(text), limit)) for limit in children[1:]
            )
            return rf"{first}, \dots, {last}", 3
        case ast.Matrix() | ast.Cases():
            name = "pmatrix" if isinstance(node, ast.Matrix) else "cases"
            body = r" \\ ".join(" & ".join(map(format_node, row.children)) for row in children)
            return rf"\begin{{{name}}} {body} \end{{{name}}}", 3
        case ast.InvisibleGroup():
            return plain[0], 0
        case ast.Entry():
            return rf"\left[{plain[0]}\right]_{{{', '.join(plain[1:])}}}", 3
    return _format_name(text) + "".join(f"{{{part}}}" for part in plain), 3
