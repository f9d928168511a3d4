r"""SourceMacro and environment definitions.

Extraction expands only the macros that hide a document's structure, such as `\be` for `\begin{equation}`. The others
reach the lexer as `macro` segments.
"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from latentia.frontend.source.latex import tokenize_latex
from latentia.frontend.source.tokens import MATH_ENVIRONMENT, Kind, SourceStream, SourceToken, join_tokens

MAX_CALL_TOKENS = 20_000  # that one call may expand to
MAX_DOCUMENT_TOKENS = 1_000_000  # that all calls together may expand to

DEFINITION_COMMAND = re.compile(
    r"(re)?new(command|environment)|providecommand|Declare(RobustCommand|MathOperator|PairedDelimiter)|[gex]?def|let"
    r"|(New|Renew|Provide|Declare)Document(Command|Environment)|(New|Renew)Environ"
)
INCLUDE_COMMAND = re.compile(r"input|include|subfile(include)?|includestandalone|InputIfFileExists")
IMPORT_COMMAND = re.compile(r"(sub)?(import|inputfrom|includefrom)")
SECTION_LEVELS = {"part": 0, "chapter": 1, "section": 2, "subsection": 3, "subsubsection": 4, "paragraph": 5}


class ExpansionLimitError(Exception):
    """A macro expands to more than `MAX_CALL_TOKENS`, or all together to more than `MAX_DOCUMENT_TOKENS`."""


@dataclass(frozen=True)
class SourceMacro:
    body: list[SourceToken]
    parameter_count: int = 0
    default: list[SourceToken] | None = None  # of the first parameter, if that is optional
    terminator: SourceToken | None = None  # the command that ends the last argument, as in \def\ba#1\ea{...}
    has_delimiter: bool = False  # it opens or closes a display, so it is expanded in a formula too
    has_structure: bool = False  # it holds a formula, an include or a heading, so it is expanded in prose


def format_definition(name: str, body: str, parameter_count: int = 0, default: str | None = None) -> str:
    option = "" if default is None else f"[{default}]"
    return rf"\newcommand{{{name}}}{f'[{parameter_count}]{option}' if parameter_count else ''}{{{body}}}"


def get_macro_key(token: SourceToken) -> str:
    return rf"\{token.kind.name.lower()}{{{token.value}}}" if token.kind in (Kind.BEGIN, Kind.END) else token.text


class MacroTable:
    """The definitions in force, by `get_macro_key`."""

    def __init__(self) -> None:
        self.macros: dict[str, SourceMacro] = {}
        self._call_sizes: Counter[tuple[SourceStream, int]] = Counter()
        self._total_size = 0

    def get_macro(self, token: SourceToken) -> SourceMacro | None:
        if token.kind not in (Kind.COMMAND, Kind.BEGIN, Kind.END) or token.is_math_delimiter:
            return None
        return self.macros.get(get_macro_key(token))

    def read_definition(self, command: str, stream: SourceStream) -> str:
        r"""Consume and record the definition after `\command`. Return it as LaTeX if the lexer can use it."""
        stream.accept("*")
        name = join_tokens(stream.read_argument()).strip()
        if "environ" in command.lower():
            self._read_environment(command, name, stream)
            return ""
        if command == "let":
            stream.accept("=")
            target = stream.read_argument()
            macro = self.macros.get(join_tokens(target)) or SourceMacro(target)
            latex = rf"\let{name}{join_tokens(target)}" if target and target[0].kind is Kind.COMMAND else ""
        elif command in ("DeclareMathOperator", "DeclarePairedDelimiter"):
            arguments = [stream.read_argument() for _ in range(1 if command == "DeclareMathOperator" else 2)]
            macro = SourceMacro([])
            latex = rf"\{command}{{{name}}}" + "".join(f"{{{join_tokens(argument)}}}" for argument in arguments)
        else:
            macro, is_regular = self._read_signature_and_body(command, stream)
            default = None if macro.default is None else join_tokens(macro.default)
            latex = format_definition(name, join_tokens(macro.body), macro.parameter_count, default) * is_regular
        if not re.fullmatch(r"\\([A-Za-z]+|.)", name) or (
            command.lower().startswith("provide") and name in self.macros
        ):
            return ""
        self._store_macro(name, macro)
        return latex

    def _read_signature_and_body(self, command: str, stream: SourceStream) -> tuple[SourceMacro, bool]:
        r"""Return the macro, and whether `\newcommand` can express its parameters."""
        terminator = default = None
        if command.endswith("def"):
            upcoming = stream.peek(40)
            count = next((index for index, token in enumerate(upcoming) if token.kind is Kind.LEFT_BRACE), 0)
            pattern = [token for _, token in zip(range(count), stream, strict=False) if not token.is_blank]
            parameter_count = sum(token.text.startswith("#") for token in pattern)
            is_regular = parameter_count == len(pattern)
            terminator = pattern[-1] if parameter_count and pattern[-1].kind is Kind.COMMAND else None
        elif "Document" in command:
            specification = re.sub(r"[\s+!]", "", join_tokens(stream.read_argument()))
            match = re.fullmatch(r"(O\{(.*)\})?([mb]{0,9})", specification)
            is_regular, parameter_count = bool(match), bool(match[1]) + match[3].count("m") if match else 0
            default = tokenize_latex(match[2]) if match and match[1] else None
        else:
            digits, default = join_tokens(stream.read_option() or []).strip(), stream.read_option()
            is_regular, parameter_count = True, int(digits) if re.fullmatch("[0-9]", digits) else 0
        return SourceMacro(stream.read_argument(), parameter_count, default, terminator), is_regular

    def _read_environment(self, command: str, name: str, stream: SourceStream) -> None:
        opening, _ = self._read_signature_and_body(command, stream)
        closing = [] if command.endswith("Environ") else stream.read_argument()
        placeholders = (r"\BODY", f"#{opening.parameter_count + 1}")  # of the environ and xparse packages
        index = next((index for index, token in enumerate(opening.body) if token.text in placeholders), None)
        if index is not None:
            opening, closing = replace(opening, body=opening.body[:index]), opening.body[index + 1 :] + closing
        self._store_macro(rf"\begin{{{name}}}", opening)
        self._store_macro(rf"\end{{{name}}}", SourceMacro(closing))

    def _store_macro(self, key: str, macro: SourceMacro) -> None:
        body = _normalize_body(macro.body)
        callees = [callee for token in body if (callee := self.get_macro(token))]
        dollar_count = sum(token.kind is Kind.DOLLAR for token in body)
        has_delimiter = (
            any(token.is_math_delimiter for token in body)
            or any(first.kind is second.kind is Kind.DOLLAR for first, second in pairwise(body))
            or dollar_count % 2 == 1
            or any(callee.has_delimiter for callee in callees)
        )
        has_structure = has_delimiter or dollar_count > 0 or any(callee.has_structure for callee in callees)
        has_structure |= any(_is_structural_command(token) for token in body)
        self.macros[key] = replace(macro, body=body, has_delimiter=has_delimiter, has_structure=has_structure)

    def expand_call(self, call: SourceToken, macro: SourceMacro, stream: SourceStream) -> None:
        """Replace the arguments of `call` at the front of `stream` by the body of `macro`."""
        site = stream, call.start
        if self._call_sizes[site] > MAX_CALL_TOKENS:
            raise ExpansionLimitError(f"{call.text} expands to more than {MAX_CALL_TOKENS:,} tokens")
        if self._total_size > MAX_DOCUMENT_TOKENS:
            raise ExpansionLimitError(f"the document's macros expand to more than {MAX_DOCUMENT_TOKENS:,} tokens")
        arguments = []
        if macro.default is not None:
            option = stream.read_option()
            arguments.append(_move_tokens(macro.default, call) if option is None else option)
        while len(arguments) < macro.parameter_count:
            terminator = macro.terminator if len(arguments) == macro.parameter_count - 1 else None
            arguments.append(stream.read_until(Kind.COMMAND, terminator.text) if terminator else stream.read_argument())
        values = {f"#{number}": argument for number, argument in enumerate(arguments, 1)}
        expansion = []
        for token in _move_tokens(macro.body, call):
            expansion += values.get(token.text, [token])
            if len(expansion) > MAX_DOCUMENT_TOKENS:
                break
        self._call_sizes[site] += len(macro.body) + 1
        self._total_size += len(expansion) + len(macro.body) + 1
        if len(expansion) > MAX_DOCUMENT_TOKENS:
            raise ExpansionLimitError(f"{call.text} expands to more than {MAX_DOCUMENT_TOKENS:,} tokens")
        stream.push(expansion)

    def expand_file_name(self, tokens: list[SourceToken]) -> str:
        stream, expanded = SourceStream(tokens), []
        for token in stream:
            if macro := self.get_macro(token):
                self.expand_call(token, macro, stream)
            elif token.kind not in (Kind.LEFT_BRACE, Kind.RIGHT_BRACE, Kind.COMMENT):
                expanded.append(token.text)
        return "".join(expanded).strip().strip('"')


def _is_structural_command(token: SourceToken) -> bool:
    return token.kind is Kind.COMMAND and bool(
        token.value in (*SECTION_LEVELS, "ensuremath")
        or INCLUDE_COMMAND.fullmatch(token.value)
        or IMPORT_COMMAND.fullmatch(token.value)
    )


def _move_tokens(tokens: list[SourceToken], call: SourceToken) -> list[SourceToken]:
    return [
        SourceToken(token.kind, token.text.replace("\n", " "), call.start, token.value, call.line) for token in tokens
    ]


def _normalize_body(body: list[SourceToken]) -> list[SourceToken]:
    r"""Drop comments, and rewrite `\align` and `\csname endalign*\endcsname` as `\begin` and `\end` tokens."""
    stream, result = SourceStream(body), []
    for token in stream:
        if token.kind is Kind.COMMAND:
            name = token.value
            if name == "csname":
                name = join_tokens(stream.read_until(Kind.COMMAND, r"\endcsname")).strip()
            if MATH_ENVIRONMENT.fullmatch(environment := name.removeprefix("end")):
                token = token._replace(kind=Kind.BEGIN if environment == name else Kind.END, value=environment)
                token = token._replace(text=get_macro_key(token))
        if token.kind is not Kind.COMMENT:
            result.append(token)
    return result
