"""LaTeX in, tokens out: macros expanded, layout dropped, and each sign under one spelling."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from latentia.distributions import find_families
from latentia.frontend import conventions
from latentia.frontend.syntax import vocabulary as words

MAX_EXPANSION = 20_000  # tokens that the macros of one formula may produce
MAX_DEPTH = 60
LABEL = ("\1", "\2")  # around what a brace's label says

_TOKEN = re.compile(r"%.*|\\[A-Za-z]+|\\[\s\S]?|#\d|[A-Za-z]+|\s+|[\s\S]")
_BARE_WORD = re.compile(r"argmax|argmin|log|exp|const|(?:ln|det|max|min|arg|KL|tr|Tr|Pr|diag|Var|Cov|var|cov)$")


class MathToken(NamedTuple):
    text: str
    line: int
    note: str = ""  # how an ambiguous spelling was read; for a bar, "open" or "close" if it is marked so


class MacroDefinition(NamedTuple):
    arguments: int
    body: list[MathToken]
    default: list[MathToken] | None = None


def split_tokens(text: str, line: int) -> list[MathToken]:
    tokens = []
    for piece in _TOKEN.findall(text):
        if piece.isspace():
            tokens.append(MathToken(" ", line))
        elif not piece.startswith("%"):
            tokens.append(MathToken(piece, line))
        line += piece.count("\n")
    return tokens


class MathTokenStream:
    """Tokens still to be read, the next one last."""

    def __init__(self, tokens: list[MathToken]) -> None:
        self.rest = tokens[::-1]

    def peek(self) -> str:
        while self.rest and self.rest[-1].text == " ":
            self.rest.pop()
        return self.rest[-1].text if self.rest else ""

    def skip(self, text: str) -> bool:
        return self.peek() == text and bool(self.rest.pop())

    def push(self, tokens: list[MathToken]) -> None:
        self.rest += reversed(tokens)

    def read_until(self, opener: str, closer: str) -> list[MathToken]:
        inside, depth = [], 1
        while self.rest:
            token = self.rest.pop()
            depth += (token.text == opener) - (token.text == closer)
            if not depth:
                break
            inside.append(token)
        return inside

    def read_argument(self) -> list[MathToken]:
        if not self.peek():
            return []
        token = self.rest.pop()
        if token.text.isalpha() and len(token.text) > 1:
            self.rest.append(token._replace(text=token.text[1:]))
            return [token._replace(text=token.text[0])]
        if token.text in words.BOLD or token.text in words.FONTS or token.text in words.ACCENTS:
            return [token, MathToken("{", token.line), *self.read_argument(), MathToken("}", token.line)]
        return self.read_until("{", "}") if token.text == "{" else [token]

    def read_option(self) -> list[MathToken] | None:
        return self.read_until("[", "]") if self.skip("[") else None


def join_tokens(tokens: list[MathToken]) -> str:
    return "".join(token.text for token in tokens)


def define_macro(text: str, macros: dict[str, MacroDefinition]) -> None:
    stream = MathTokenStream(split_tokens(text, 0))
    command = join_tokens(stream.read_argument())
    stream.skip("*")
    name = join_tokens(stream.read_argument()).strip()
    if command == r"\let":
        stream.skip("=")
        target = stream.read_argument()
        macros[name] = macros.get(join_tokens(target), MacroDefinition(0, target))
    elif command == r"\DeclareMathOperator":
        macros[name] = MacroDefinition(0, split_tokens(rf"\operatorname{{{join_tokens(stream.read_argument())}}}", 0))
    elif command == r"\DeclarePairedDelimiter":
        macros[name] = MacroDefinition(
            1,
            split_tokens(
                rf"\left{join_tokens(stream.read_argument())} #1\right{join_tokens(stream.read_argument())}", 0
            ),
        )
    else:
        count, default = join_tokens(stream.read_option() or []).strip(), stream.read_option()
        while re.fullmatch(r"#\d", stream.peek()):
            count = stream.rest.pop().text[1]
        macros[name] = MacroDefinition(
            int(count) if re.fullmatch("[0-9]", count) else 0, stream.read_argument(), default
        )


def expand_macros(tokens: list[MathToken], macros: dict[str, MacroDefinition]) -> list[MathToken]:
    """Replace each of `macros` by its body. One that exceeds `MAX_EXPANSION` becomes an error token."""
    stream, output, produced = MathTokenStream(tokens), list[MathToken](), 0
    while stream.rest:
        token = stream.rest.pop()
        macro = macros.get(token.text) or _lookup_standard_macro(token.text, stream)
        if macro is None:
            output.append(token)
            continue
        arguments = []
        if macro.arguments:
            stream.skip("*")
            option = stream.read_option() if macro.default is not None else None
            arguments = [] if macro.default is None else [macro.default if option is None else option]
            arguments += [stream.read_argument() for _ in range(macro.arguments - len(arguments))]
        note = token.note or ("" if token.text in macros else f"{token.text} is not defined, and is read as usual")
        body: list[MathToken] = []
        for part in macro.body:
            slot = int(part.text[1]) if re.fullmatch(r"#\d", part.text) else 0
            body += arguments[slot - 1] if 0 < slot <= len(arguments) else [MathToken(part.text, token.line, note)]
        produced += len(body) + 1
        if produced > MAX_EXPANSION:
            reason = f"{token.text} expands to more than {MAX_EXPANSION:,} tokens"
            runaway_names = {token.text} if token.text in join_tokens(tokens) else set(macros) | {token.text}
            cut = [MathToken("\0", t.line, reason) if t.text in runaway_names else t for t in tokens]
            return (
                cut
                if cut == tokens
                else expand_macros(cut, {k: m for k, m in macros.items() if k not in runaway_names})
            )
        script = output and output[-1].text in "^_" and join_tokens(body[:1]) not in ("^", "_", "{") and len(body) > 1
        stream.push([MathToken("{", token.line), *body, MathToken("}", token.line)] if script else body)
    return output


def _lookup_standard_macro(name: str, stream: MathTokenStream) -> MacroDefinition | None:
    if name in words.STANDARD_MACROS:
        count, body = words.STANDARD_MACROS[name]
        if name == r"\qty" and stream.peek() in ("(", "[", "|"):
            count, body = 0, ""
        if name in (r"\E", r"\EE", r"\expect", r"\Expect", r"\Ex") and stream.peek() == "{":
            count, body = 1, body + "[#1]"
        return MacroDefinition(count, split_tokens(body, 0))
    if name in words.DERIVATIVES and stream.peek() in ("{", "["):
        return _read_derivative_macro(name, stream)
    match = re.fullmatch(r"\\(?:cal([A-Z])|([A-Z])cal|c([A-Z]))", name)
    if match:
        return MacroDefinition(0, split_tokens(rf"\mathcal{{{match[match.lastindex or 0]}}}", 0))
    match = re.fullmatch(r"\\(?:bf|bm|bs|vec|b|v|m(?=[A-Z]))([A-Za-z]+)", name)
    if match and name not in words.GREEK and name not in words.SYNONYMS and name not in (r"\bm", r"\bf"):
        letter = match[1] if len(match[1]) == 1 else "\\" + match[1]
        if len(letter) == 1 or letter in words.GREEK:
            return MacroDefinition(0, split_tokens(rf"\mathbf{{{letter}}}", 0))
    return None


def _read_derivative_macro(name: str, stream: MathTokenStream) -> MacroDefinition:
    r"""Return the macro for \pdv{x}, \pdv{f}{x}, \pdv[2]{f}{x} or \pdv{f}{x}{y}, whose arguments follow in `stream`."""
    order = join_tokens(stream.read_option() or []).strip()
    arguments: list[list[MathToken]] = []
    while stream.peek() == "{" and len(arguments) < {r"\dif": 1, r"\pdv": 3 - bool(order)}.get(name, 2):
        arguments.append(stream.read_argument())
    stream.push([token for argument in arguments for token in (MathToken("{", 0), *argument, MathToken("}", 0))])
    if len(arguments) == 3:
        return MacroDefinition(3, split_tokens(r"\frac{\partial^2 #1}{\partial #2 \partial #3}", 0))
    power = f"^{{{order}}}" if order not in ("", "1") else ""
    function, variable = ("#1", "#2") if len(arguments) == 2 else ("", "#1")
    return MacroDefinition(
        len(arguments), split_tokens(rf"\frac{{\partial{power} {function}}}{{\partial {variable}{power}}}", 0)
    )


def is_letter(text: str) -> bool:
    if len(text) == 1:
        return text.isalpha() and text.isascii()
    return text in words.GREEK or bool(re.match(r"\\(mathbf|mathcal|mathbb|hat|bar|tilde|check|d?dot|breve)\{", text))


def _normalize_character(character: str) -> str:
    """Return the command for a Greek `character` in any font, or else its compatibility form."""
    plain = unicodedata.normalize("NFKC", character)
    match = re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(plain[0], ""))
    if match:
        name = match[2].lower().replace("lamda", "lambda")
        return "\\" + (name if match[1] == "SMALL" else name.capitalize())
    return plain if len(plain) == 1 else character


def _classify_word(text: str, line: int, prose: bool) -> list[MathToken]:
    """Tokenize the upright `text` as an operator, a letter, a name or, if `prose`, a remark."""
    text = re.sub(r"\\[,;! ]|~", " ", text).strip()
    compact = re.sub(r"[\s{}-]|\\(text|math)[a-z]+", "", text)
    if compact == "Exp":
        return [MathToken(r"\text{Exponential}", line)]
    if compact.lower() in words.WORDS:
        return [MathToken(words.WORDS[compact.lower()], line)]
    if len(compact) <= 1 and compact.isascii():
        return [MathToken(compact, line)] if compact else []
    if not prose and not re.fullmatch(r"[A-Za-z.]+|\([a-z]{3,}\)", compact):
        return [MathToken("{", line), *_normalize_tokens(split_tokens(text, line), 1), MathToken("}", line)]
    return [MathToken(rf"\text{{{text if prose else compact}}}", line)]


def _apply_font(tokens: list[MathToken], command: str) -> Iterator[MathToken]:
    """Apply `command` to each letter of `tokens` outside scripts, or to the first if it is an accent."""
    depth, script, output = 0, None, False
    for index, token in enumerate(tokens):
        if script is None and index and tokens[index - 1].text in ("_", "^"):
            script = depth
        if script is None and not output and (is_letter(token.text) or (token.text == "1" and len(tokens) == 1)):
            accent, inner = re.fullmatch(r"(\\(?:hat|bar|tilde)\{)?(.*?)(?(1)\})", token.text).groups()  # type: ignore[union-attr]
            if command == r"\mathbf" and inner.startswith(r"\math"):
                yield token
            elif command == r"\mathbf" and accent:
                yield token._replace(text=rf"{accent}\mathbf{{{inner}}}}}")
            else:
                yield token._replace(text=f"{command}{{{token.text}}}")
            output = command in words.ACCENTS
        else:
            yield token
        depth += (token.text == "{") - (token.text == "}")
        script = None if script == depth else script


def _resolve_overset(superscripts: list[MathToken], base: list[MathToken], command: str) -> list[MathToken]:
    if base and base[0].text in words.RELATIONS | {"⇒"}:
        remark = join_tokens(superscripts).lower()
        if base[0].text == "=" and re.search(r"def|\\delta|triangle", remark):
            return [base[0]._replace(text=":=")]
        if base[0].text == "=" and (remark in ("!", "c", "+", "+c", r"\const") or "set" in remark):
            return [base[0]._replace(text="!=" if remark == "!" or "set" in remark else "≐")]
        return base
    line = base[0].line if base else 0
    return [
        *base,
        MathToken("_" if command == r"\underset" else "^", line),
        MathToken("{", line),
        *superscripts,
        MathToken("}", line),
    ]


def _is_name(label: list[MathToken]) -> bool:
    return bool(label) and is_letter(label[0].text) and not words.RELATIONS & {token.text for token in label}


def split_brace_labels(tokens: list[MathToken]) -> tuple[list[MathToken], list[list[MathToken]]]:
    """Return the formula's tokens, and separately a definition for each name under a brace."""
    stack, definitions = [list[MathToken]()], []
    for token in tokens:
        if token.text == LABEL[0]:
            stack.append([])
        elif token.text == LABEL[1] and len(stack) > 1:
            definitions.append(stack.pop())
        else:
            stack[-1].append(token)
    return stack[0], definitions


def _normalize_tokens(tokens: list[MathToken], depth: int) -> list[MathToken]:
    if depth > MAX_DEPTH:
        return [MathToken("\0", tokens[0].line, f"it nests more than {MAX_DEPTH} deep")] if tokens else []
    stream, out = MathTokenStream(tokens), list[MathToken]()

    def read_argument() -> list[MathToken]:
        return _normalize_tokens(stream.read_argument(), depth + 1)

    while stream.peek():
        token = stream.rest.pop()
        text, line = token.text, token.line
        start = len(out)
        if words.SIZERS.fullmatch(text):
            side = "open" if re.search("left|l$", text) else "close" if re.search("right|r$", text) else ""
            sign = words.SYNONYMS.get(stream.peek(), stream.peek())
            if sign in (".", "|", "‖", "<", ">") and stream.rest.pop() and sign != ".":
                out.append(MathToken({"<": "⟨", ">": "⟩"}.get(sign, sign), line, side if sign in "|‖" else ""))
        elif text in words.SILENT:
            pass
        elif text in words.DISCARDED or text in words.SECOND_ONLY:
            stream.skip("*")
            stream.read_option()
            stream.read_argument()
        elif text in words.HIGHLIGHTS or text in words.BRACES:
            stream.read_option()
            inside = read_argument()
            label = read_argument() if text in words.BRACES and (stream.skip("_") or stream.skip("^")) else []
            bare = text in words.HIGHLIGHTS or any(t.text in {*words.RELATIONS, "+", "-"} for t in inside[:1])
            out += inside if bare else [MathToken("{", line, "brace"), *inside, MathToken("}", line)]
            out += [
                MathToken(LABEL[0], line),
                *label,
                MathToken(":=", line),
                *inside,
                MathToken(LABEL[1], line),
            ] * _is_name(label)
        elif text in (r"\bf", r"\cal"):
            stream.push([MathToken(r"\mathbf" if text == r"\bf" else r"\mathcal", line)])
        elif text in words.BOLD or text in words.FONTS or text in words.ACCENTS:
            inside = read_argument()
            if len(inside) > 2 and all(t.text.isalpha() for t in inside):
                out += _classify_word(join_tokens(inside), line, False)
            elif words.ACCENTS.get(text) == r"\bar" and re.fullmatch(r"[xy](\^\{?2\}?|[xy])", join_tokens(inside)):
                out.append(MathToken(rf"\bar{{{join_tokens(inside)}}}", line))  # the mean of x² is not the square of x̄
            elif join_tokens(inside) == "V" and words.FONTS.get(text) == r"\mathbb":
                out.append(MathToken(r"\Var", line))
            else:
                out += _apply_font(inside, words.FONTS.get(text) or words.ACCENTS.get(text) or r"\mathbf")
        elif text in words.UPRIGHT or text in words.PROSE:
            stream.skip("*")
            content = join_tokens(stream.read_argument())
            if stream.peek() == "=" and (name := re.fullmatch(r"\s*[,;]\s*(\w+)\s*", content)):
                out.append(MathToken(",", line))  # a = b \text{, var} = c is two equations
                content = name[1]
            result = _classify_word(content, line, text in words.PROSE)
            if out and out[-1].text == "+" and words.OMITTED_TERMS.search(join_tokens(result)):
                result = [MathToken(r"\const", line)]
                while stream.peek() not in ("", "\\\\", "&", "=", r"\end", r"\right", r"\tag", r"\label"):
                    stream.rest.pop()  # the rest of "terms independent of θ"
            out += _apply_font(result, r"\mathbf") if text == r"\textbf" else result
        elif text in (r"\stackrel", r"\overset", r"\underset"):
            out += _resolve_overset(read_argument(), read_argument(), text)
        elif text in (r"\xrightarrow", r"\xRightarrow", r"\xlongequal"):
            stream.read_option()
            stream.read_argument()
            out.append(MathToken("=" if text == r"\xlongequal" else "⇒", line))
        elif text in (r"\begin", r"\end"):
            environment = join_tokens(stream.read_argument()).strip("* ")
            if text == r"\begin" and environment in ("array", "alignat", "alignedat", "subarray", "IEEEeqnarray"):
                stream.read_option()
                stream.read_argument()
            out.append(MathToken(f"{text}{{{environment}}}", line))
        elif text == "\\\\":
            if re.match(r"\[-?[\d.]+ ?[a-z]{2}\]", join_tokens(stream.rest[:-12:-1])):
                stream.read_option()
            out.append(token)
        elif text.isalpha() and len(text) > 1:
            out += _split_letters(token, stream, [t.text for t in out[-3:]])
        elif unicodedata.decomposition(text[0]).startswith(("<super>", "<sub>")):
            script = "^" if "super" in unicodedata.decomposition(text) else "_"
            out += [MathToken(script, line), MathToken(unicodedata.normalize("NFKC", text), line)]
        else:
            text = words.SYNONYMS.get(text) or (text if text.isascii() or text in "…" else _normalize_character(text))
            if len(text) == 1 and text.isalpha() and not text.isascii():
                text = rf"\text{{{text} }}"
            out.append(MathToken(text, line, token.note if text == "\0" else ""))
        if token.note and len(out) > start and not out[start].note:
            out[start] = out[start]._replace(note=token.note)
    return out


def _split_letters(token: MathToken, stream: MathTokenStream, before: list[str]) -> list[MathToken]:
    """Split the run of letters in `token` into factors, unless it is a word such as log."""
    text, script = token.text, before[-1:] in (["_"], ["^"])
    raised = before[1:] == ["^", "{"] and before[0] != conventions.EULER and stream.peek() == "}"
    named = (
        text in words.LABELS
        or (text in words.ACRONYMS and stream.peek() not in ("^", "'"))
        or (raised and len(text) > 3 and text.islower() and bool(re.search("[aeo]", text)))
        or text in ("where", "for", "and", "with", "otherwise", "since")
        or (len(text) > 2 and text[0].isupper() and bool(find_families(text)))
    )
    called = stream.peek() == "(" and re.fullmatch(r"[A-Z]?[a-z]{4,}|[A-Z]{3,}", text) and "log" not in text
    if not script and (named or (called and not _BARE_WORD.match(text))):
        return [MathToken(rf"\text{{{text}}}", token.line)]
    match = None if script else _BARE_WORD.match(text)
    size = match.end() if match else 1
    if text[size:]:
        stream.push([token._replace(text=text[size:])])
    return [MathToken(words.WORDS[match[0].lower()] if match else text[0], token.line)]


_JOINED = {
    (":", "="): ":=",
    ("=", ":"): "=:",
    ("=", "="): "=",
    ("<", "="): "≤",
    (">", "="): "≥",
    ("=", ">"): "⇒",
    (r"\not", "="): "≠",
    (r"\not", "∈"): "⋄",
    ("⊥", "⊥"): "⊥",
    (".", "."): "…",
    ("…", "."): "…",
    ("…", "…"): "…",
    (r"\arg", r"\max"): r"\argmax",
    (r"\arg", r"\min"): r"\argmin",
}


def tokenize(text: str, line: int, macros: dict[str, MacroDefinition]) -> list[MathToken]:
    r"""Tokenize the formula `text`, which starts on `line`.

    >>> [token.text for token in tokenize(r"\left( \hat\mu \leq \text{log } x \right)", 1, {})]
    ['(', '\\hat{\\mu}', '≤', '\\log', 'x', ')']
    """
    out: list[MathToken] = []
    text = re.sub(r"（[^（）\n]*[\u3040-\u9fff\uac00-\ud7af][^（）\n]*）", " ", text)  # a remark in full-width brackets
    text = re.sub(r"(\\(?:onslide|only|uncover|visible|alert|color))<[\d+.,-]+>", r"\1 ", text)  # a slide's overlay
    for token in _normalize_tokens(expand_macros(split_tokens(text, line), macros), 0):
        pair = (out[-1].text, token.text) if out else None
        if pair in _JOINED:
            out[-1] = token._replace(text=_JOINED[pair])
        elif token.text in words.EXCLUSIONS and [previous.text for previous in out[-2:]] == ["_", "{"]:
            out.append(token._replace(text="-"))  # z_{≠j} is z_{-j}
        elif pair == ("|", "|") and not (out[-1].note or token.note) and _is_double_bar(out):
            out[-1] = token._replace(text="‖")
        elif (
            token.text == "}"
            and len(out) > 1
            and out[-2].text == "{"
            and out[-1].text in {*words.OPERATORS, *words.FUNCTIONS, conventions.EXPECTATIONS[0]}
        ):
            del out[-2]  # \mathop{argmax}
        elif pair == ("·", "·"):
            out[-1] = token._replace(text="…")
        elif pair != ("…", "·"):
            out.append(token)
    return _rewrite_infix_fractions(out)


def _rewrite_infix_fractions(tokens: list[MathToken]) -> list[MathToken]:
    r"""Rewrite {a \over b} as \frac{a}{b}."""
    out, starts = list[MathToken](), list[int]()
    for token in tokens:
        if token.text == r"\over" and starts and starts[-1] >= 0:
            out.insert(starts[-1], token._replace(text=r"\frac"))
            out += [token._replace(text="}"), token._replace(text="{")]
            out.insert(starts[-1], token._replace(text="{"))
            starts[-1] = -1
            continue
        if token.text == "{":
            starts.append(len(out))
        out.append(token)
        if token.text == "}" and starts and starts.pop() < 0:
            out.append(token)
    return out


def _is_double_bar(out: list[MathToken]) -> bool:
    """Whether the last bar of `out` and the next form ‖. They do not if it closes a short |…|, as in |A||B|."""
    recent = [token.text for token in out[-6:-1]]
    return "|" not in recent or "(" in recent or "‖" in recent
