r"""Name resolution: what each script and bracket on a symbol is, given its uses in the whole document.

In x^{(i)}, \theta^{(t)}, \sigma^2 and A^T the superscript is an index, a version, a power and a transpose.
"""

import re
from collections.abc import Sequence
from copy import replace
from typing import Literal

from latentia.frontend import conventions
from latentia.frontend.conventions import EULER, PARAMETERS, TIME, is_greek, strip_font
from latentia.frontend.semantics.calls import ACCENT, get_density_name, is_probability
from latentia.frontend.semantics.named_states import NAMED
from latentia.frontend.semantics.usage import LetterUsage, Link, get_index_base, iter_superscripts
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.patterns import TWO, ZERO
from latentia.frontend.syntax.rows import is_prose
from latentia.frontend.syntax.trees import format_node, make_number, make_symbol, split_offset

_BOLD = re.compile(r"\\mathbf\{(.*)\}")


def split_accents(name: str) -> tuple[str, list[str]]:
    """Return the stem of `name` and its accents. The bar of x̄ belongs to the stem, since it marks no version."""
    accents: list[str] = []
    while match := ACCENT.fullmatch(name):
        if match[1] in ("bar", "tilde") and strip_font(match[2])[0] in conventions.AVERAGED:
            return rf"\{match[1]}{{{strip_font(match[2])}}}", accents
        name, accents = match[2], [*accents, match[1]]
    return name, accents


def _format_label(node: Node) -> str:
    text = node.text if isinstance(node, ast.Word) else format_node(node)
    return re.sub(r"\\text|[{}() ]", "", text).replace(r"\star", "·")


class NameResolver(LetterUsage):
    """Turns each `Scripted` into a `Symbol` with its indices and version, and each `Call` into what it applies."""

    def __init__(self, links: Sequence[Link]) -> None:
        super().__init__(links)
        self.indexed = self._find_indexed_families(links)
        self.bold: set[tuple[str, int]] = set()
        self._cache: dict[Node, Node] = {}

    def _find_indexed_families(self, links: Sequence[Link]) -> set[tuple[str, int]]:
        """Return the families in which a number is an index, as in μ_1 beside μ_k, and not a label."""
        families, numerals = set(), set()
        for node in self.scripted:
            stem, items = split_accents(node.text)[0], node.subscripts.children
            bases = filter(None, map(get_index_base, items))
            if any(base.text in self.indices or base.children for base in bases) or any(i.tag == NAMED for i in items):
                families.add((strip_font(stem), len(items)))
            if any(isinstance(item, (ast.Scripted, ast.Call)) for item in items):
                families.add((stem, len(items)))
            numerals |= {(node.text, items[0].text)} if len(items) == 1 else set()
        families |= {(stem, 1) for stem in conventions.TRELLIS if {(stem, "1"), (stem, "2")} <= numerals}
        if not self.has_transposes:  # else Σ_12 is a block
            families |= {
                (strip_font(s), 2) for s, n in numerals if n == "12" and strip_font(s) in conventions.COVARIANCES
            }
        written_out = {a.text for a, _, b in links if a.bare and isinstance(b, ast.Matrix)}  # m_1, after m = (2, 2)
        written_out -= {a.text for a, _, _ in links if isinstance(a, ast.Scripted)}
        return families | {(strip_font(stem), 1) for stem in written_out}

    def _classify_superscript(
        self, stem: str, content: Node, is_bracketed: bool
    ) -> Literal["index", "version", "transpose", "power"]:
        base, stem = get_index_base(content), strip_font(stem)
        has_raised_index = any(stem == other for other, _ in self.raised)
        if base is None:
            return "power" if not is_bracketed else "index" if has_raised_index else "version"
        letter, is_counter = base.text, base.text in self.counters
        if (stem, letter) in self.raised:
            return "index"
        if (
            not is_bracketed
            and letter == TIME
            and stem in self.transposed
            and not is_counter
            and TIME not in self.bound
        ):
            return "transpose"
        if not is_bracketed and (letter in self.operands or not letter.islower() or len(letter) > 1):
            return "power"
        if has_raised_index and not is_counter and (letter in self.indices or is_bracketed):
            return "index"
        is_shared = any(letter == other for _, other in self.raised)
        can_index = is_bracketed or stem == conventions.LATENT
        can_index |= is_shared and stem not in (EULER, conventions.PROBABILITY)
        if (
            (is_shared or letter in conventions.POINT_INDICES)
            and can_index
            and not is_counter
            and stem not in PARAMETERS
        ):
            return "index"
        is_version = (is_counter or letter == TIME) and stem != EULER
        is_version |= stem in PARAMETERS and letter in conventions.VERSIONS
        return "version" if is_bracketed or (is_version and letter not in self.sizes) else "power"

    def _is_index(self, item: Node, family: tuple[str, int]) -> bool:
        """Whether the subscript `item` of a symbol of `family` is an index, rather than a label."""
        base, (stem, count) = get_index_base(item), family
        if item.tag == NAMED:
            return True
        if item.bare and (stem, item.text) in self.named_sizes and count == 1:
            return False
        if isinstance(item, ast.Power) and isinstance(self._resolve_scripts(item), ast.Symbol):
            item = self._resolve_scripts(item)
        if isinstance(item, ast.Call) and not item.text:
            return not is_probability(item) and not is_greek(item.children[1].text)
        if isinstance(item, (ast.Scripted, ast.Run)) or (isinstance(item, ast.Symbol) and item.children):
            letter = strip_font(item.text)
            return not is_greek(letter) and letter not in (conventions.PROBABILITY, conventions.FUNCTIONAL_GUIDE)
        if base is not None:
            is_order = stem == conventions.IDENTITY and base.text in self.sizes | self.operands - self.bound  # I_d
            is_kind = stem in conventions.OBJECTIVES and base.text not in {
                *self.bound,
                *conventions.MEMBER_INDICES,
                TIME,
            }
            if is_order or is_kind or base.text in self.iteration_letters:  # ℓ_c is the complete-data likelihood
                return False
            if base.text in self.indices or base.text not in self.sizes:
                return base.text in self.indices
        is_prior = item == ZERO and is_greek(stem) and stem not in conventions.ZERO_BASED
        return family in self.indexed and not is_prior and (split_offset(item) is not None or isinstance(item, ast.Add))

    def _resolve_symbol(self, node: Node, extra: tuple[Node, ...] = ()) -> Node:
        """Sort the scripts of `node` into indices and version. `extra` are superscripts without brackets."""
        stem, tags = split_accents(node.text)
        under, marks = (list(part.children) for part in node.children) if isinstance(node, ast.Scripted) else ([], [])
        letter, digits = strip_font(stem), under[0].text if [type(item) for item in under] == [ast.Number] else ""
        if len(digits) > 1 and (letter, len(digits)) in self.indexed and (letter, 1) not in self.indexed:
            kept = under = [ast.Number(text=digit) for digit in digits]  # a_12
        else:
            kept = [item for item in under if self._is_index(item, (letter, len(under)))]
        tags += filter(None, ["".join(_format_label(item) for item in under if item not in kept)])
        above = [(m.operand, True) if isinstance(m, ast.Mark) else (m, False) for m in (*marks, *extra)]
        leading, trailing = list[Node](), list[Node]()  # the raised indices that go before and after the subscripts
        for content, is_bracketed in above:
            is_word = not is_bracketed and (isinstance(content, ast.Word) or is_prose(content.text))
            if not is_word and self._classify_superscript(node.text, content, is_bracketed) == "index":
                (leading if is_bracketed or content.text in self.outer else trailing).append(content)
            else:
                is_count = is_bracketed and isinstance(content, ast.Number) and content != ZERO  # θ^{(1)} is no θ_1
                tags.append(f"({content.text})" if is_count else _format_label(content))
        indices, slots = [*leading, *kept, *trailing], iter(range(len(leading) + 1, len(leading) + len(kept) + 1))
        lower = [f"#{next(slots)}" if item in kept else format_node(self._resolve_scripts(item)) for item in under]
        numbers = dict(zip(trailing, range(len(indices) - len(trailing), len(indices)), strict=True))
        numbers |= {item: n for n, item in enumerate(leading)}
        texts = (f"#{numbers[c] + 1}" if c in numbers else format_node(self._resolve_scripts(c)) for c, _ in above)
        upper = [f"({text})" if is_bracketed else text for text, (_, is_bracketed) in zip(texts, above, strict=True)]
        primes, upper = "'" * upper.count("'"), [part.replace(r"\cdot", "*") for part in upper if part != "'"]
        form = node.text + primes + f"_{{{','.join(lower)}}}" * bool(lower) + f"^{{{' '.join(upper)}}}" * bool(upper)
        if bold := _BOLD.fullmatch(stem):
            stem = bold[1] if indices or tags or is_greek(bold[1]) or bold[1] not in self.bare else stem
            self.bold.add((stem, len(indices)))
        stem = stem.lower() if stem in self.capitals and indices else stem
        tag = "".join(tags) if set(tags) == {"'"} else ",".join(sorted(tags))
        return ast.Symbol(*map(self._resolve_scripts, indices), text=stem, tag=tag, form=form)

    def _resolve_scripts(self, node: Node) -> Node:
        if node not in self._cache:
            self._cache[node] = self._resolve_uncached(node)
        return self._cache[node]

    def _resolve_uncached(self, node: Node) -> Node:
        match node:
            case ast.Symbol() if node.children or node.tag:
                return node
            case ast.Symbol() | ast.Scripted():
                symbol = self._resolve_symbol(node)
                tags, can_transpose = (
                    symbol.tag.split(","),
                    symbol.text not in self.bound | conventions.NEVER_TRANSPOSED,
                )
                if self.has_primed_transposes and "'" in tags and can_transpose:
                    tag = ",".join(part for part in tags if part != "'")
                    return ast.Transposed(replace(symbol, tag=tag, form=symbol.form.replace("'", "")))
                return symbol
            case ast.Primed(text="'") if self.has_primed_transposes:
                return ast.Transposed(self._resolve_scripts(node.operand))
            case ast.Power() if resolved := self._resolve_superscript(node):
                return resolved
            case ast.Call():
                return self._resolve_call(node)
        return node.with_children(*map(self._resolve_scripts, node.children)) if node.children else node

    def _resolve_superscript(self, node: ast.Power) -> Node | None:
        """Return what `node` is, if its superscript is no power."""
        base, exponent = node.children
        role = self._classify_superscript(base.text, exponent, False) if any(iter_superscripts(node)) else "power"
        if role in ("index", "version"):
            return self._resolve_symbol(base, (exponent,))
        if isinstance(base, (ast.Symbol, ast.Scripted)) and isinstance(exponent, ast.Power) and exponent.base == TWO:
            return ast.Power(self._resolve_symbol(base, (ast.Mark(exponent.exponent),)), TWO)  # σ^{2^{(t)}}
        is_constant = isinstance(base, ast.Number) or base == make_symbol(EULER)
        is_capital = exponent == make_symbol(conventions.TRANSPOSE) and not is_constant
        is_small = (
            exponent == make_symbol(TIME) and TIME not in self.bound | self.operands and isinstance(base, ast.Add)
        )
        is_transpose = role == "transpose" or is_capital or is_small
        return ast.Transposed(self._resolve_scripts(base), tag=exponent.text) if is_transpose else None

    def _is_argument(self, subscript: Node) -> bool:
        """Whether the `subscript` of a function is an argument, as θ is in p_θ(x)."""
        item = self._resolve_scripts(subscript)
        if not isinstance(item, ast.Symbol):
            return isinstance(item, (ast.Probability, ast.Power))
        is_latin = item.text in conventions.PARAMETER_SUBSCRIPTS and isinstance(subscript, ast.Scripted)
        is_latin |= item.text in conventions.PARAMETER_SUBSCRIPTS & conventions.INDICES - self.indices
        is_version = bool(item.tag) and item.text not in self.indices
        is_guide = item.bare and item.text in conventions.VARIATIONAL
        return (is_greek(item.text) or is_latin or is_version or is_guide) and item.text != conventions.SCRIPT_L

    def _move_subscripts(self, call: Node, head: ast.Scripted) -> Node:
        """Return p(x; θ) for p_θ(x), and p(x) for p_X(x)."""
        items, arguments = head.subscripts.children, call.children[1:]
        under = [part for item in items for part in (item.children if isinstance(item, ast.List) else [item])]
        names = [i for i in under if i.bare and is_probability(call)]
        dropped = [i for i in names if strip_font(i.text) in conventions.DATA_ARRAYS]
        dropped += [i for i in names if i in arguments and i.text not in conventions.MEMBER_INDICES]
        is_listed = any(isinstance(item, ast.List) for item in items)  # f_{(m, Σ)}(x)
        moved = [item for item in under if (is_listed or self._is_argument(item)) and item not in dropped]
        is_divergence = any(item.text == r"\KL" for item in under)
        kept = [i for i in under if i not in moved + dropped and i.text != r"\KL" and not get_density_name(call)]
        head = replace(head.with_children(ast.List(*kept), head.marks), text=r"\KL" if is_divergence else head.text)
        return ast.Call(head, *arguments, *moved, text=call.text + (";" + "," * len(moved))[: len(moved)])

    def _resolve_call(self, node: Node) -> Node:
        head, *arguments = node.children
        if isinstance(head, ast.Power) and not isinstance(resolved := self._resolve_scripts(head), ast.Symbol):
            is_inverse = head.exponent == make_number(-1) and head.base.text in self.operands  # Γ⁻¹(x − μ)
            if len(arguments) == 1 and (is_inverse or isinstance(resolved, ast.Transposed)):
                return ast.Multiply(resolved, self._resolve_scripts(arguments[0]))
            return ast.Power(
                self._resolve_call(node.with_children(head.base, *arguments)), self._resolve_scripts(head.exponent)
            )
        node = self._move_subscripts(node, head) if isinstance(head, ast.Scripted) else node
        head, *arguments = map(self._resolve_scripts, node.children)
        call = ast.Call(head, *arguments, text=node.text)
        if "‖" in call.text and head.text in conventions.DIVERGENCES:
            return call.with_children(make_symbol(r"\KL"), *arguments)
        if is_probability(call) and any(argument.tag == NAMED for argument in arguments):  # P(rain | sun): a table
            pattern = call.text.replace(",", "&") + "".join("n" if a.tag == NAMED else "#" for a in arguments)
            return call.with_children(replace(head, tag=head.tag + pattern), *arguments)
        if name := get_density_name(call):
            return replace(call.convert_to(ast.NamedDensity), tag=name)
        return call.convert_to(ast.Probability) if is_probability(call) else call
