"""The formula grammar: the tokens of one side in, a tree out."""

import re
from collections.abc import Collection
from copy import replace
from itertools import accumulate

from latentia.frontend import conventions
from latentia.frontend.errors import ParseError
from latentia.frontend.syntax import ast
from latentia.frontend.syntax import vocabulary as words
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.lexer import MAX_DEPTH, MathToken, is_letter
from latentia.frontend.syntax.numerals import is_mixed_number, list_numeral_readings
from latentia.frontend.syntax.operator_scopes import (
    DOT,
    HADAMARD,
    HOLE,
    INFIXES,
    SLASH,
    ScopeResolver,
    SignedTerm,
    collapse_ellipses,
    is_operator,
)
from latentia.frontend.syntax.rows import DIFFERENTIAL_NOTE, is_prose
from latentia.frontend.syntax.scripts import add_implicit_index, attach_scripts, is_mark, list_conditions
from latentia.frontend.syntax.trees import EMPTY, get_default, make_number, make_product, make_symbol, rewrite_nodes

MAX_TOKENS = 3000
MAX_DERIVATIVE_ORDER = 4
_ENDS = {"", ")", "]", r"\}", "⟩", "}", ",", ";", ":", "&", "\\\\", "+", "-", r"\over", r"\choose", r"\rfloor"}
_ENDS |= words.RELATIONS | {r"\rceil", "∀"}
_NAMED = (r"\KL", r"\Var", r"\Cov")


class Parser:
    """Recursive descent. `functions` are the symbols that the document is seen to apply to arguments."""

    def __init__(self, tokens: list[MathToken], label: str, functions: Collection[tuple[str, bool]] = ()) -> None:
        self.tokens, self.index, self.depth = tokens, 0, 0
        self.resolver, self.functions = ScopeResolver(label), functions
        self.notes = [t.note for t in tokens if " " in t.note]  # how ambiguous or malformed input was read
        self.recovered = False  # a bracket was supplied or dropped
        self.bars: list[str] = []  # the bars that are open, back to the last bracket
        self.integrals = 0
        self.has_ambiguous_exponent = self.prefers_euler = False

    def parse_side(self) -> Node:
        if limit_message := next((t.note for t in self.tokens if t.text == "\0"), None):
            raise ParseError(limit_message)
        if len(self.tokens) > MAX_TOKENS:
            raise ParseError(f"it has more than {MAX_TOKENS:,} tokens")
        node = self.parse_group()
        while self.peek() in (")", "]", "}", r"\}") and all(t.text in ")]}\\}" for t in self.tokens[self.index :]):
            self.record_recovery(f"a stray {self.take()} is ignored")
        if self.peek():
            raise self.make_syntax_error()
        if self.has_ambiguous_exponent and not self.prefers_euler:
            self.index, self.prefers_euler = 0, True
            return self.resolver.make_choice(node, self.parse_side())
        return (
            rewrite_nodes(node, _normalize_ones)
            if any(t.text == conventions.BLACKBOARD_ONE for t in self.tokens)
            else node
        )

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.index + ahead].text if self.index + ahead < len(self.tokens) else ""

    def take(self) -> str:
        self.index += 1
        return self.peek(-1)

    def skip(self, text: str) -> bool:
        return self.peek() == text and bool(self.take())

    def make_syntax_error(self) -> ParseError:
        before = " ".join(t.text for t in self.tokens[max(self.index - 6, 0) : self.index])
        what = f"`{self.peek()}`" if self.peek() else "the end"
        return ParseError(f"{what} was not expected" + (f" after `{before}`" if before else " at the start"))

    def record_recovery(self, note: str) -> None:
        self.notes.append(note)
        self.recovered = True

    def close_bracket(self, opener: str) -> None:
        closer = words.BRACKETS[opener]
        if opener == "{" and self.peek() == ")" and self.peek(1) == "}":
            self.record_recovery(f"a stray {self.take()} is ignored")
        if self.skip(closer) or (opener in "([" and self.peek() in (")", "]") and self.take()):
            return
        if self.peek() == "}" and self.peek(1) == closer and opener != "{":
            self.tokens = [
                *self.tokens[: self.index],
                self.tokens[self.index + 1],
                self.tokens[self.index],
                *self.tokens[self.index + 2 :],
            ]
            self.notes.append(f"a {closer} stands outside the group that it belongs to")
            self.take()
        elif self.peek() in ("", "}"):
            self.record_recovery(f"a {opener} is never closed")
        else:
            raise self.make_syntax_error()

    def parse_items(self) -> tuple[list[Node], str]:
        """Parse a list, and return its items and the separators between them."""
        bars, self.bars = self.bars, []
        result, signs = [], ""
        while self.peek() not in ("", ")", "]", r"\}", "⟩", "}", "&") and not self.peek().startswith(r"\end"):
            result.append(self.parse_relation())
            if self.peek() not in (",", ";", "|", "‖", "\\\\", ":"):
                break
            signs += self.take().replace("\\\\", ",").replace(":", "|")
            if self.peek() == "|":
                signs = signs[:-1] + (self.take() if signs[-1] == "," else "‖" * bool(self.take()))
        self.bars = bars
        merged, kept, start = [], "", 0
        for end in [n + 1 for n, s in enumerate(signs[: len(result) - 1]) if s != ","] + [len(result)]:
            part = collapse_ellipses(result[start:end])
            merged += part
            kept += "," * (len(part) - 1) + signs[end - 1 : end] * (end < len(result))
            start = end
        return merged, kept

    def parse_relation(self) -> Node:
        sides, signs = [self.parse_sum()], ""
        while self.peek() in words.RELATIONS or (self.peek() == ":" and self.is_slice(sides)):
            signs += {":=": "="}.get(self.peek(), self.peek())[:1]
            self.take()
            sides.append(self.parse_sum())
        return sides[0] if not signs else (ast.Slice if signs == ":" else ast.Relation)(*sides, text=signs)

    def is_slice(self, sides: list[Node]) -> bool:
        ahead = [t.text for t in self.tokens[self.index : self.index + 12]]
        depths = accumulate((text == "{") - (text == "}") for text in ahead)
        end = next((n for n, depth in enumerate(depths) if depth < 0 or ahead[n] == ","), len(ahead))
        return len(sides) == 1 and not words.RELATIONS & set(ahead[:end])

    def parse_group(self) -> Node:
        result, signs = self.parse_items_or_fraction()
        if not result:
            return EMPTY
        return result[0] if len(result) == 1 else ast.List(*result, text=signs)

    def parse_items_or_fraction(self) -> tuple[list[Node], str]:
        result, signs = self.parse_items()
        if self.peek() in (r"\over", r"\choose") and len(result) == 1:
            return [(ast.Fraction if self.take() == r"\over" else ast.Binomial)(result[0], self.parse_sum())], ""
        return result, signs

    def parse_sum(self) -> Node:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise ParseError(f"it nests more than {MAX_DEPTH} deep")
        terms: list[SignedTerm] = []
        while not terms or self.peek() in ("+", "-"):
            minus = False
            while self.peek() in ("+", "-"):
                minus ^= self.take() == "-"
            terms += self.parse_term(minus)
        self.depth -= 1
        return self.resolver.build_sum(terms)

    def parse_term(self, minus: bool) -> list[SignedTerm]:
        """Parse one term, negated if `minus`. Invisible braces around a sum can make it several terms."""
        terms: list[SignedTerm] = [(minus, [])]
        while True:
            items = terms[-1][1]
            if self.peek() == "-" and items and (items[-1] in INFIXES or is_operator(items[-1])):
                self.take()
                items.append(make_number(-1))
            elif self.is_term_end(items):
                break
            elif self.peek() in ("·", "/"):
                items.append(DOT if self.take() == "·" else SLASH)
            elif items and self.is_hadamard_sign(items[-1]):
                self.take()
                items.append(HADAMARD)
            else:
                braced = self.peek() == "{" and not self.tokens[self.index].note
                item = self.parse_factor()
                operand = items and is_operator(items[-1])
                if braced and isinstance(get_default(item), ast.Add) and self.peek(-1) == "}" and not operand:
                    item = replace(get_default(item), tag="braced") if items or not self.is_term_end([item]) else item
                if operand and isinstance(items[-1], (ast.Function, ast.Expectation)) and self.bracketed:
                    items.append(self.apply_function(items.pop(), item))
                elif items and items[-2:-1] in ([], [DOT]) and is_mixed_number(items[-1], item):
                    items[-1] = self.resolver.make_choice(ast.Multiply(items[-1], item), ast.Add(items[-1], item))
                elif item != EMPTY:
                    items.append(item)
        items = terms[-1][1]
        if items == [DOT]:
            return [(minus, [ast.Word(text="·")])]
        while items and items[-1] == DOT:
            items.pop()
        if not items:
            raise self.make_syntax_error()
        return _expand_invisible_group(minus, items, self.notes)

    def is_hadamard_sign(self, left: Node) -> bool:
        r"""Whether the next token is ⊙, or a \circ that composes no functions."""
        is_composition = not conventions.COMPOSED_FUNCTIONS.isdisjoint((left.text, self.peek(1)))
        return self.peek() == "⊙" or (self.peek() == r"\circ" and not is_composition and self.peek(1) not in _ENDS)

    def apply_function(self, operator: Node, item: Node) -> Node:
        """Apply `operator` to the bracket `item` alone. A power after the bracket may be inside or outside."""
        combined = self.resolver.build_product([operator, item])
        if not isinstance(item, ast.Power) or self.peek(-1) in (")", "]", r"\}"):
            return combined
        outside = item.with_children(self.resolver.build_product([operator, item.base]), item.exponent)
        return self.resolver.make_choice(*[combined, outside][:: 1 if operator.text in (r"\log", "") else -1])

    def is_term_end(self, items: list[Node]) -> bool:
        text = self.peek()
        if text in ("|", "‖"):
            side = self.tokens[self.index].note
            if not items or (items[-1] in INFIXES and items != [DOT]) or is_operator(items[-1]):
                return False
            return side == "close" or (side != "open" and text in self.bars) or not self.has_closing_bar(text)
        return text in _ENDS or text.startswith(r"\end") or (is_prose(text) and text[6:-1].strip() in words.CONNECTIVES)

    def has_closing_bar(self, bar: str) -> bool:
        """Whether the current `bar` is matched before the enclosing bracket ends."""
        depth = 0
        for token in self.tokens[self.index + 1 :]:
            depth += (token.text in words.BRACKETS) - (token.text in words.BRACKETS.values())
            if depth < 0 or (depth == 0 and token.text in (",", ";", "=")):
                return False
            if depth == 0 and token.text == bar:
                return True
        return False

    def parse_argument(self) -> Node:
        if self.peek() == "{":
            return self.parse_braces()
        if self.peek().isdigit():
            return ast.Number(text=self.take())
        if self.peek() == "-":
            self.take()
            return ast.Negate(self.parse_argument())
        return ast.Word(text=self.take()) if self.peek() in ("·", "⊤", "'", r"\star") else self.parse_atom()

    def parse_braces(self) -> Node:
        self.take()
        node = self.parse_group()
        self.close_bracket("{")
        return node

    def parse_superscript(self) -> list[Node]:
        """Return the parts of a superscript: marks such as ⊤, * and (t), and at most one exponent."""
        if self.peek() != "{":
            if self.peek() == "(":
                return [ast.Mark(self.parse_atom())]
            return [self.parse_argument()]
        start, parts = self.index, list[Node]()
        self.take()
        while self.peek() != "}":
            if self.peek() in ("⊤", "'", "·", r"\star", r"\circ") or is_prose(self.peek()):
                parts.append(ast.Word(text=self.take()))
            elif self.peek() in ("(", "["):
                parts.append(ast.Mark(self.parse_atom()))
            elif self.peek() == "-" and self.peek(1) in ("⊤", conventions.TRANSPOSE) and self.peek(2) == "}":
                parts += [
                    make_number(-1),
                    ast.Word(text="⊤") if self.peek(1) == "⊤" else make_symbol(conventions.TRANSPOSE),
                ]
                self.index += 2
            elif (
                self.peek(1) in ("(", ",", "}")
                and (parts or self.peek(1) != "}")
                and self.peek() in conventions.SUPERSCRIPT_MARKS
            ):
                parts.append(self.parse_argument())
            elif not self.skip(","):
                break
        if self.skip("}") and (len(parts) == 1 or all(map(is_mark, parts))):
            return parts
        self.index = start
        return [self.parse_braces()]

    def parse_scripts(self) -> tuple[Node, list[Node]]:
        subscript, superscripts = EMPTY, list[Node]()
        while self.peek() in ("_", "^", "'"):
            sign = self.take()
            if sign == "_":
                more = self.parse_argument()
                subscript = more if subscript == EMPTY else ast.List(subscript, more, text=",")
            else:
                superscripts += [ast.Word(text="'")] if sign == "'" else self.parse_superscript()
        return subscript, superscripts

    def parse_factor(self) -> Node:
        text = self.peek()
        bracketed = text in ("(", "[", r"\{")
        node = self.parse_operator() or self.parse_postfix(self.parse_atom())
        self.bracketed = bracketed
        return node

    def parse_operator(self) -> Node | None:
        text, after = self.peek(), self.peek(1)
        if text in conventions.REDUCTIONS and after == "_" and self.is_reduction_letter():
            text = conventions.REDUCTIONS[text]
        if text in words.OPERATORS:
            self.take()
            subscript, superscripts = self.parse_scripts()
            top = (
                superscripts[0].operand
                if superscripts and isinstance(superscripts[0], ast.Mark)
                else superscripts[0]
                if superscripts
                else EMPTY
            )
            if text == r"\int":
                self.integrals += 1
                return ast.Integration(HOLE, subscript, top)
            if subscript == EMPTY and text in (r"\max", r"\min") and self.peek() in ("(", "[", r"\{"):
                inside = self.parse_atom()
                return ast.Function(
                    *(inside.children if isinstance(inside, (ast.List, ast.Set)) else [inside]), text=text
                )
            if isinstance(subscript, ast.Multiply) and is_prose(subscript.children[0].text):  # over all Q
                subscript = make_product(list(subscript.children[1:]))
            items = (
                subscript.children if isinstance(subscript, ast.List) else () if subscript == EMPTY else (subscript,)
            )
            return ast.Reduction(
                ast.List(*(add_implicit_index(items) if top == EMPTY else items)), top, HOLE, text=text
            )
        if text in words.FUNCTIONS:
            self.take()
            base, superscripts = self.parse_scripts()
            if base != EMPTY and base != make_symbol(conventions.EULER):
                text = rf"\log_{{{base.text}}}"
            if text in words.INVERSE_FUNCTIONS and superscripts == [make_number(-1)]:
                text, superscripts = words.INVERSE_FUNCTIONS[text], []
            function = ast.Function(HOLE, text=r"\log", form=text) if text == r"\ln" else ast.Function(HOLE, text=text)
            return ast.Power(function.with_children(self.parse_factor()), superscripts[0]) if superscripts else function
        if text in ("∇", "∂"):
            self.take()
            subscript, superscripts = self.parse_scripts()
            variables = [subscript] * (2 if superscripts else 1)
            if text == "∂" and subscript == EMPTY:  # ∂Q/∂μ
                body = self.parse_factor()
                if not (self.skip("/") and self.skip("∂")):
                    raise self.make_syntax_error()
                return ast.Derivative(body, self.parse_factor())
            return ast.Derivative(HOLE, *variables)
        if text in conventions.EXPECTATIONS and (text == conventions.EXPECTATIONS[0] or self.is_expectation()):
            self.take()
            subscript, _ = self.parse_scripts()
            distribution = (
                subscript if isinstance(subscript, ast.List) else ast.List(*[subscript] * (subscript != EMPTY))
            )
            if self.peek() in ("[", "(", r"\{") and not self.is_bracket_factor():
                inside = self.parse_atom()
                if isinstance(inside, ast.List) and inside.text.strip(","):
                    distribution, inside = (
                        ast.List(EMPTY, *inside.children[1:], text=inside.text)
                        if subscript == EMPTY or "|" in inside.text
                        else distribution,
                        inside.children[0],
                    )
                children = inside.children[0] if isinstance(inside, ast.Set) else inside, distribution
                return self.parse_postfix(ast.Expectation(*children, form=text + after))
            return ast.Expectation(HOLE, distribution)
        if text == conventions.DIFFERENTIAL and self.tokens[self.index].note == DIFFERENTIAL_NOTE:
            self.take()
            operand = HOLE if after in (*words.FUNCTIONS, *words.OPERATORS) else self.parse_factor()
            return ast.Differential(make_symbol(text), operand, tag="total")
        if text == conventions.DIFFERENTIAL and self.integrals and (is_letter(after) or after == "{"):
            self.take()
            variable = self.parse_postfix(self.parse_atom(), calls=False)
            return ast.Differential(make_symbol(text), variable)
        return None

    def find_group_end(self, start: int) -> int:
        """Return the token index after the bracketed group, or the single token, at index `start`."""
        depth = 0
        for index in range(start, len(self.tokens)):
            depth += (self.tokens[index].text in words.BRACKETS) - (self.tokens[index].text in words.BRACKETS.values())
            if depth <= 0:
                return index + 1
        return len(self.tokens)

    def is_reduction_letter(self) -> bool:
        r"""Whether the current letter is a reduction sign, as in \Sigma_{i=1} or \Pi_i p(...)."""
        end = self.find_group_end(self.index + 2)
        if "=" in [t.text for t in self.tokens[self.index : end]]:
            return True
        after = self.peek(end - self.index)
        return after in (*conventions.PROBABILITIES, conventions.GUIDE, r"\log", r"\ln") or (
            conventions.REDUCTIONS[self.peek()] == r"\prod" and is_letter(after)
        )

    def is_expectation(self) -> bool:
        end = self.find_group_end(self.index + 2) - self.index if self.peek(1) == "_" else 1
        inside = [t.text for t in self.tokens[self.index + 2 : self.index + end]]
        if self.peek(end) in ("[", r"\{", r"\log", r"\ln") or {
            "∼",
            "|",
            conventions.PROBABILITY,
            *conventions.VARIATIONAL,
        } & set(inside):
            return True
        argument = [t.text for t in self.tokens[self.index + end : self.find_group_end(self.index + end)]]
        energy = conventions.ENERGY_ARGUMENTS & set(argument[:2]) and "|" not in argument
        return self.peek(end) == "(" and not energy

    def is_bracket_factor(self) -> bool:
        """In E (x − μ)(x − μ)ᵀ the first bracket is not the whole argument."""
        return self.peek() == "(" and self.peek(self.find_group_end(self.index) - self.index) in ("(", "^")

    def parse_postfix(self, node: Node, calls: bool = True) -> Node:
        while True:
            if self.peek() in ("_", "^", "'"):
                node = attach_scripts(node, *self.parse_scripts())
            elif self.peek() == "!":
                self.take()
                node = ast.Function(node, text=r"\doublefactorial") if self.skip("!") else ast.Factorial(node)
            elif calls and self.peek() in ("(", "[", r"\{") and (call := self.parse_call(node)):
                node = call
            else:
                return node

    def parse_call(self, head: Node) -> Node | None:
        """Parse the next bracket as the arguments of `head`. Return None if `head` multiplies it."""
        core = head.base if isinstance(head, ast.Power) else head
        if not isinstance(core, ast.Scripted) and not isinstance(core, ast.Symbol) and head != make_number(1):
            return None
        name, opener = core.text, self.peek()
        end = self.find_group_end(self.index)
        inside = [t.text for t in self.tokens[self.index + 1 : end - 1]]
        related = bool(words.RELATIONS & set(_list_outermost(inside)))
        if head == make_number(1) or (name in conventions.INDICATORS and isinstance(core, ast.Symbol) and related):
            return ast.Indicator(*list_conditions(self.parse_atom())) if related else None
        known = (name, isinstance(core, ast.Scripted) and bool(core.subscripts.children)) in self.functions
        special = name in (*_NAMED, conventions.GAMMA_FUNCTION) or is_prose(name)
        outer = _list_outermost(inside)
        listed = bool({",", ";", "‖"} & set(outer)) or outer.count("|") == 1 or "| |" in " ".join(outer)
        if (
            opener != "("
            and not (special or listed or (name in conventions.PROBABILITIES | conventions.ENTROPIES and related))
            and not (name in conventions.FUNCTIONALS and opener == "[")
        ):
            return None
        if related and not listed and name not in conventions.PROBABILITIES | conventions.VARIATIONAL and opener == "[":
            return None
        simple = _is_simple_argument(inside) and (self.peek(end - self.index) != "^" or known)
        compound = known and name not in outer and inside[:2] != ["1", "-"] and self.peek(end - self.index) != "^"
        if not (listed or related or special or simple or compound) or (
            isinstance(head, ast.Power)
            and head.exponent != make_number(-1)
            and isinstance(head.exponent, ast.Number)
            and head.exponent.text == "2"
        ):
            return None
        self.take()
        result, signs = self.parse_items_or_fraction()
        self.close_bracket(opener)
        return ast.Call(head, *result, text=signs)

    def parse_atom(self) -> Node:
        text = self.peek()
        if text.isdigit() or (text == "." and self.peek(1).isdigit()):
            return self.parse_number()
        if text == "{":
            return self.parse_braces()
        if text in words.BRACKETS:
            return self.parse_brackets()
        if text in ("|", "‖"):
            self.take()
            self.bars.append(text)
            inside = self.parse_sum()
            self.bars.pop()
            if not self.skip(text):
                raise self.make_syntax_error()
            return (ast.Abs if text == "|" else ast.Norm)(inside)
        if text.startswith(r"\begin{"):
            return self.parse_environment()
        if (
            text in _ENDS
            or text in ("_", "^", "'", "!", "·", "/", "⇒", "⊙")
            or (len(text) == 1 and text not in "∞…#" and not is_letter(text))
        ):
            raise self.make_syntax_error()
        self.take()
        if text in (r"\frac", r"\binom"):
            return (
                self.parse_fraction()
                if text == r"\frac"
                else ast.Binomial(self.parse_argument(), self.parse_argument())
            )
        if text == r"\sqrt":
            root = self.parse_brackets() if self.peek() == "[" else None
            inside = self.parse_argument()
            return ast.Power(inside, ast.Fraction(make_number(1), root)) if root else ast.Function(inside, text=text)
        if text in ("∞", "…", r"\const"):
            return ast.Word(text=text)
        if text in ("#", r"\#"):
            return ast.Reduction(
                ast.List(*add_implicit_index(list_conditions(self.parse_atom()))), EMPTY, make_number(1), text=r"\sum"
            )
        if is_letter(text) or text in _NAMED or is_prose(text):
            return make_symbol(text)
        arguments = []
        while self.peek() == "{":
            arguments.append(self.parse_braces())
        self.notes.append(f"{text} is not defined")
        if not arguments and self.peek() == "(":  # an unknown function, which must not distribute as a factor does
            return make_symbol(rf"\text{{{text[1:]}}}")
        return ast.UnknownMacro(*arguments, text=text)

    def parse_number(self) -> Node:
        numeral = ""
        while True:
            if self.peek().isdigit() or (self.peek() == "." and self.peek(1).isdigit() and "." not in numeral):
                numeral += self.take()
            elif [self.peek(n) for n in range(3)] == ["{", ",", "}"] and self.peek(3).isdigit():
                numeral += ","
                self.index += 3
            else:
                break
        number = self.resolver.make_choice(*list_numeral_readings(numeral, self.parse_exponent(numeral)))
        if not numeral.isdigit() and self.peek() == "…" and self.peek(1) in _ENDS:
            self.take()
        return ast.Fraction(number, make_number(100), tag="%") if self.skip(r"\%") else number

    def parse_exponent(self, mantissa: str) -> str:
        """Consume the `e-3` of 2.5e-3, and return `-3`. Return "" if no exponent follows `mantissa`."""
        upcoming = "".join(token.text[:1] for token in self.tokens[self.index + 1 : self.index + 6])
        match = re.match(r"([-+]?)[0-9]{1,2}(?![0-9.^_A-Za-z\\(])", upcoming)
        if self.peek() not in conventions.EXPONENT_MARKS or not match:
            return ""
        if match[1] and mantissa.isdigit() and mantissa != "1":  # 2e-1 may be twice Euler's number, minus 1
            self.has_ambiguous_exponent = True
            if self.prefers_euler:
                return ""
        self.index += 1 + match.end()
        return match[0]

    def parse_brackets(self) -> Node:
        opener = self.take()
        result, signs = self.parse_items_or_fraction()
        if opener == r"\{" and len(result) == 1 and isinstance(result[0], ast.Matrix) and not self.peek():
            return ast.Cases(*result[0].children)
        self.close_bracket(opener)
        if not result:
            raise ParseError("a bracket is empty")
        if opener == "⟨":
            if len(result) == 2:
                return ast.InnerProduct(*result)
            subscript = self.parse_scripts()[0] if self.peek() == "_" else EMPTY
            return ast.Expectation(
                result[0],
                subscript if isinstance(subscript, ast.List) else ast.List(*[subscript] * (subscript != EMPTY)),
            )
        if opener in (r"\lfloor", r"\lceil"):
            return ast.Function(*result, text=opener.replace(r"\l", "\\"))
        if all(isinstance(item, ast.Relation) for item in result) and opener == "[":
            return ast.Indicator(*result)
        if len(result) == 1 and not isinstance(result[0], ast.Run):
            return replace(result[0], tag="") if result[0].tag == "braced" else result[0]
        return (ast.Set if opener == r"\{" else ast.List)(*result, text=signs, tag=opener + self.peek(-1))

    def parse_fraction(self) -> Node:
        start = self.index
        marks = ("∂", conventions.DIFFERENTIAL, conventions.KRONECKER)
        middle = self.find_group_end(start)
        mark = self.peek(self.peek() == "{")
        texts = [token.text for token in self.tokens[start : self.find_group_end(middle)]]
        if (
            texts[:2] == ["{", "∂"]
            and texts[2:3] != ["_"]
            and texts.count("∂") == 1
            and self.peek(middle - start) == "{"
        ):
            self.tokens = [*self.tokens[: middle + 1], self.tokens[start + 1], *self.tokens[middle + 1 :]]
            self.notes.append("a ∂ is missing from a denominator")
        if (
            mark in marks
            and self.peek(middle - start + 1) == mark
            and self.peek(middle - start + 2) not in ("}", "_", "^")
        ):
            braced = self.skip("{")
            self.take()
            order = self.parse_scripts()[1] if self.peek() == "^" else []
            body = self.parse_sum() if braced and self.peek() != "}" else HOLE
            if braced:
                self.close_bracket("{")
            self.take()
            variables = []
            while self.skip(mark):
                items = []
                while self.peek() not in (mark, "}", ""):
                    items.append(self.parse_factor())
                variables.append(self.resolver.build_product(items))
            self.close_bracket("{")
            if order and len(variables) == 1:
                if order[0] not in map(make_number, range(1, MAX_DERIVATIVE_ORDER + 1)):
                    raise ParseError(f"the order of a derivative must be a number up to {MAX_DERIVATIVE_ORDER}")
                has_power = isinstance(variables[0], ast.Power) and variables[0].exponent == order[0]
                variables = [variables[0].children[0] if has_power else variables[0]] * int(order[0].text)
            return ast.Derivative(body, *variables)
        top, bottom = self.parse_argument(), self.parse_argument()
        if EMPTY in (top, bottom):
            raise ParseError("a fraction has an empty part")
        return ast.Fraction(top, bottom)

    def parse_environment(self) -> Node:
        name = self.take()[7:-1]
        rows, cells = list[Node](), list[Node]()
        while self.peek() and not self.peek().startswith(r"\end"):
            start = self.index
            while self.peek() and self.peek() not in ("&", "\\\\") and not self.peek().startswith(r"\end"):
                self.index = self.find_group_end(self.index) if self.peek() == "{" else self.index + 1
            cell = [t for t in self.tokens[start : self.index] if t.text != r"\quad"]
            cells += self.parse_cell(cell, name in words.CASES or name == "array")
            if self.peek() != "&" and cells:
                rows, cells = [*rows, ast.List(*cells)], []
            if self.peek() in ("&", "\\\\"):
                self.take()
        self.take()
        if name in words.CASES:
            return ast.Cases(*rows)
        matrix = ast.Matrix(*rows)
        return ast.Abs(matrix) if name == "vmatrix" else matrix

    def parse_cell(self, tokens: list[MathToken], allow_prose: bool) -> list[Node]:
        prose_indices = [
            n
            for n, t in enumerate(tokens)
            if allow_prose and is_prose(t.text) and n + 1 < len(tokens) and tokens[n + 1].text != "("
        ]
        pieces = [tokens[a + 1 : b] for a, b in zip([-1, *prose_indices], [*prose_indices, len(tokens)], strict=True)]
        result = []
        for piece in pieces:
            while piece and piece[-1].text in (",", ".", ";"):
                piece = piece[:-1]
            if piece and not (allow_prose and all(is_prose(t.text) for t in piece)):
                if piece[0].text in (r"\vdots", r"\ddots"):
                    piece = [piece[0]._replace(text="…")]
                inner = Parser(piece, f"{self.resolver.label}.{self.index}", self.functions)
                inner.depth = self.depth + 1
                result.append(inner.parse_side())
        return result


def _normalize_ones(node: Node) -> Node | None:
    r"""A \mathbb{1} that has no condition, argument or subscript is the vector of ones."""
    if isinstance(node, ast.Call) and node.head.text == conventions.BLACKBOARD_ONE:
        return node
    return make_symbol(conventions.ONES) if node.bare and node.text == conventions.BLACKBOARD_ONE else None


def _list_outermost(texts: list[str]) -> list[str]:
    depth, result = 0, []
    for text in texts:
        depth -= text in words.BRACKETS.values()
        if depth <= 0:
            result.append(text)
        depth += text in words.BRACKETS
    return result


def _is_simple_argument(texts: list[str]) -> bool:
    """Whether `texts` are the tokens of one symbol with its scripts, or of one digit."""
    outer = [text for text in _list_outermost(texts) if text not in ("{", "}", "'")]
    core = [text for n, text in enumerate(outer) if text not in "_^" and (not n or outer[n - 1] not in "_^")]
    if outer[:3] in (["(", ")", "_"], [r"\{", r"\}", "_"]):
        return True  # a family such as (π_k)_k
    if all(text.isdigit() for text in texts):
        return len(texts) == 1
    return len(core) == 1 and (is_letter(core[0]) or is_prose(core[0]))


def _expand_invisible_group(minus: bool, items: list[Node], notes: list[str]) -> list[SignedTerm]:
    r"""Return the term `items` with both readings of any braced sum: \frac12 {a + b} is typeset as ½a + b."""
    index = next((n for n, item in enumerate(items) if item.tag == "braced"), None)
    if index is None:
        return [(minus, items)]
    notes.append("braces around a sum do not print: a bracket is probably missing there")
    first, *rest = items[index].children
    seen = ast.Add(make_product([*items[:index], first]), *rest[:-1], make_product([rest[-1], *items[index + 1 :]]))
    if any(is_operator(item) or item in INFIXES for item in items):
        return [(minus, [replace(item, tag="") if item.tag == "braced" else item for item in items])]
    seen = seen.with_children(ast.Negate(seen.children[0]), *seen.children[1:]) if minus else seen
    meant = make_product([replace(item, tag="") if item.tag == "braced" else item for item in items])
    return [(False, [ast.InvisibleGroup(seen, ast.Negate(meant) if minus else meant)])]
