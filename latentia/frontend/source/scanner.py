"""Turn the tokens of a document and of the files that it includes into segments."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from latentia.frontend.source import project as files
from latentia.frontend.source.builder import SegmentBuilder
from latentia.frontend.source.configuration import MACRO_SYNTAX, parse_metadata, parse_script_macros
from latentia.frontend.source.formulas import Source, build_formula, collect_formula, is_currency, merge_dollars
from latentia.frontend.source.latex import tokenize_latex
from latentia.frontend.source.macros import (
    DEFINITION_COMMAND,
    IMPORT_COMMAND,
    INCLUDE_COMMAND,
    SECTION_LEVELS,
    ExpansionLimitError,
    MacroTable,
)
from latentia.frontend.source.project import IncludeError, Project
from latentia.frontend.source.tokens import Kind, SourceStream, SourceToken, join_tokens
lazy from latentia.frontend.source.markdown import DATA_URI, tokenize_markdown

MAX_RESCANNED_TOKENS = 1_000_000  # after unclosed delimiters; the limit keeps the time linear

_ANNOTATION = re.compile(r"\s*latentia:(.*)", re.S)
_REFERENCE_COMMAND = re.compile(r"(eq|c|C|auto|v)?ref")
_PACKAGE_COMMANDS = {"usepackage": ".sty", "RequirePackage": ".sty", "documentclass": ".cls", "LoadClass": ".cls"}
_NON_PROSE_COMMAND = re.compile(
    r"label|index|\w*cite\w*|includegraphics|[vh]space|bibliography\w*|color|textcolor|(lst|tikz)set|\w+setup|setlength|pagestyle"
)
_MATH_COMMAND = re.compile(
    r"[dt]?frac|sum|prod|int|partial|nabla|sqrt|log|ln|exp|cdot|math(bf|bb|cal)|alpha|beta|gamma|theta|lambda|mu|pi|sigma"
)
_RELATION = re.compile(r"\\(?:leq?|geq?|propto|approx)\b|[\w)}\]'&]\s*=")
_DEFINITION_SUFFIXES = (".html", ".js", ".py", ".yml", ".yaml")
_TEX_SUFFIXES = (*files.LATEX_SUFFIXES, *files.STYLE_SUFFIXES, *files.GENERATED_SUFFIXES)


class TargetReachedError(Exception):
    """The scan of a root file has come to the include of `Scanner.target`."""


class _Include(NamedTuple):
    token: SourceToken
    name: str
    is_optional: bool = False  # a missing file is no error
    prefer_sibling: bool = False  # search beside the including file before the root file


class Scanner:
    """The state that the files of one document share."""

    def __init__(self, project: Project) -> None:
        self.project, self.builder, self.macros = project, SegmentBuilder(), MacroTable()
        self.directories = [project.directory] if project.directory else []  # where includes are searched for
        self.included_paths: set[Path] = set()  # the files whose formulas were read
        self.target: Path | None = None
        self.definitions_only = False
        self.in_preamble = False
        self.rescanned_count = 0

    def scan_source(self, source: Source) -> None:
        source = replace(source, text=re.sub(r"\r\n?", "\n", source.text))
        if source.is_latex:
            self.project.count_characters(len(source.text))
            tokens = tokenize_latex(source.text)
        else:
            # Code does not count, but only parsing finds it: refuse at once what is far too long.
            size = len(DATA_URI.sub("", source.text))
            minimum_size = size // 10 if "```" in source.text or "~~~" in source.text else size
            self.project.count_characters(minimum_size)
            tokens = tokenize_markdown(source.text)
            code_size = sum(len(token.text) for token in tokens if token.kind is Kind.CODE)
            self.project.count_characters(max(size - code_size - minimum_size, 0))
        _SourceScanner(self, source, SourceStream(tokens)).scan_tokens()
        self.builder.add_prose("\n\n")

    @contextmanager
    def read_definitions_only(self) -> Iterator[None]:
        previous = self.definitions_only, self.in_preamble
        self.definitions_only = True
        try:
            yield
        finally:
            self.definitions_only, self.in_preamble = previous

    def scan_file(self, path: Path, is_latex: bool = False) -> None:
        """Scan an included file, in the format that its suffix names. Raise `IncludeError` if it cannot be read."""
        if path.resolve() == self.target:
            raise TargetReachedError
        suffix = path.suffix.lower()
        if suffix not in (*_TEX_SUFFIXES, *(() if is_latex else (*files.MARKDOWN_SUFFIXES, *_DEFINITION_SUFFIXES))):
            raise IncludeError(f"its suffix is not that of a {'LaTeX' if is_latex else 'Markdown or LaTeX'} file")
        if (text := self.project.read_once(path)) is None:
            return
        source = Source(text, suffix in _TEX_SUFFIXES, path, os.path.normpath(path))
        if suffix in (".yml", ".yaml"):
            self.scan_metadata(text, source)
        elif suffix in (".js", ".py"):
            self.scan_definitions(parse_script_macros(text), source)
        elif suffix in files.STYLE_SUFFIXES:
            self.scan_definitions(text, source)
        else:
            if not self.definitions_only:
                self.included_paths.add(path.resolve())
            self.scan_source(source)

    def scan_configuration(self, path: Path) -> None:
        """Take the macros from the file `path` of a site."""
        if path.suffix == ".html" and not MACRO_SYNTAX.search(path.read_bytes().decode("latin-1")):
            return  # a theme has many templates, which should not count towards the limits
        with self.read_definitions_only():
            self.scan_file(path)

    def scan_definitions(self, latex: str, source: Source) -> None:
        with self.read_definitions_only():
            self.scan_source(replace(source, text=latex, is_latex=True))

    def scan_metadata(self, text: str, source: Source) -> None:
        metadata = parse_metadata(text)
        self.scan_definitions(metadata.latex, source)
        for name in metadata.file_names:
            if path := self.project.find_file([name], [source.path.parent] if source.path else []):
                self.scan_configuration(path)
            elif name.endswith((".tex", ".sty")):
                raise IncludeError(f"it includes {name}, which does not exist")


class _SourceScanner:
    """Scans one file or cell."""

    def __init__(self, scanner: Scanner, source: Source, stream: SourceStream) -> None:
        self.scanner, self.source, self.stream, self.macros = scanner, source, stream, scanner.macros
        self.builder = scanner.builder
        self.paragraph: list[SourceToken] = []  # the prose since the last formula, environment or blank line
        self.includes: deque[_Include] = deque()
        self.unread_lines: set[tuple[int, str]] = set()

    def scan_tokens(self) -> None:
        for token in self._generate_tokens(in_formula=False):
            if token.kind in (Kind.TEXT, Kind.LEFT_BRACE, Kind.RIGHT_BRACE):
                self.paragraph.append(token)
            elif token.kind is Kind.COMMAND:
                self._scan_command(token)
            elif token.kind is Kind.DOLLAR:
                self._scan_formula(merge_dollars(token, self.stream))
            elif token.is_math_delimiter and token.kind in (Kind.BEGIN, Kind.OPEN):
                self._scan_formula(token)
            elif token.kind not in (Kind.MARKUP, Kind.QUOTE, Kind.LABEL, Kind.CLOSE):
                self._scan_structure(token)
            while self.includes:  # read here, so that a chain of MAX_FILE_COUNT includes fits on the call stack
                self._include_file(*self.includes.popleft())
        self._flush_paragraph()

    def _generate_tokens(self, in_formula: bool) -> Iterator[SourceToken]:
        """Yield the tokens of the stream, after handling comments and definitions and expanding structural macros."""
        for token in self.stream:
            if token.kind is Kind.COMMENT:
                if match := _ANNOTATION.match(token.value):
                    self.builder.add_segment(self.source.create_segment("annotation", match[1].strip(), token))
            elif token.kind is Kind.COMMAND and DEFINITION_COMMAND.fullmatch(token.value):
                if latex := self.macros.read_definition(token.value, self.stream):
                    self.builder.add_segment(self.source.create_segment("macro", latex, token))
            elif token.text == r"\iffalse":
                self._skip_false_branch(token)
            elif (macro := self.macros.get_macro(token)) and (
                (macro.has_delimiter or token.kind is not Kind.COMMAND)
                if in_formula
                else macro.has_structure and not _is_builtin(token)
            ):
                try:
                    self.macros.expand_call(token, macro, self.stream)
                except ExpansionLimitError as error:
                    self._add_unread(token, str(error), "expansion-limit")
            else:
                yield token

    def _add_unread(self, token: SourceToken, reason: str, code: str) -> None:
        key = token.line, reason
        if not self.scanner.definitions_only and key not in self.unread_lines:
            self.unread_lines.add(key)
            self.builder.add_segment(self.source.create_segment("unread", reason, token, code))

    def _skip_false_branch(self, opener: SourceToken) -> None:
        depth, previous = 1, opener
        for token in self.stream:
            if token.kind is Kind.COMMAND:
                # \iff is a relation, \ifthenelse and its kin take arguments, and \newif only declares a conditional.
                takes_arguments = join_tokens(self.stream.peek(1)) == "{"
                is_conditional = token.value.startswith("if") and token.value != "iff" and not takes_arguments
                depth += (is_conditional and previous.value != "newif") - (token.value == "fi")
                if depth == 0 or (depth == 1 and token.value == "else"):
                    return
                previous = token
        self._add_unread(opener, r"\iffalse has no matching \fi, so the text after it was not read", "unclosed-block")

    def _flush_paragraph(self) -> None:
        """Pass the pending prose to the builder, and report it if it holds an equation outside any delimiters."""
        tokens, self.paragraph = self.paragraph, []
        if self.scanner.definitions_only or self.scanner.in_preamble or not tokens:
            return
        prose = "".join(map(_convert_to_prose, tokens))
        self.builder.add_prose(prose.replace("~", " ") if self.source.is_latex else prose.replace("**", ""))
        text = re.sub(
            r"\[[^\[\]]{0,200}\]|\\[A-Za-z@]+\s*=\s*(?=[\d\\-])", "", join_tokens(tokens)
        )  # options, registers
        if not _RELATION.search(text):
            return
        has_command = any(token.kind is Kind.COMMAND and _MATH_COMMAND.fullmatch(token.value) for token in tokens)
        if has_command or (self.source.is_latex and ("^" in prose or not re.search(r"[^\W\d_]{3}", prose))):
            token = next(token for token in tokens if not token.is_blank)
            leading_space = token.text[: len(token.text) - len(token.text.lstrip())]
            token = token._replace(line=token.line + leading_space.count("\n"))
            reason = "this formula is outside math delimiters, or in an environment or macro that is not defined"
            self._add_unread(token, reason, "undelimited-formula")

    def _scan_structure(self, token: SourceToken) -> None:
        self._flush_paragraph()
        if token.value == "document" and token.kind in (Kind.BEGIN, Kind.END):
            self.scanner.in_preamble = False
            if token.kind is Kind.END:
                self.stream.clear()
        elif token.kind is Kind.UNREAD:
            self._add_unread(token, token.value, "unread-block")
        elif token.kind is Kind.INCLUDE:
            self.includes.append(_Include(token, token.value.strip("\"'")))
        elif token.kind is Kind.SCRIPT:
            self.scanner.scan_definitions(parse_script_macros(token.value), self.source)
        elif token.kind is Kind.METADATA:
            try:
                self.scanner.scan_metadata(token.value, self.source)
            except IncludeError as error:
                self._add_unread(token, f"the front matter was not read: {error}", "unread-include")
        elif self.scanner.definitions_only:
            return
        elif token.kind is Kind.REFERENCE:
            self.builder.add_reference(token.value)
        elif token.kind is Kind.HEADING:
            level, _, title = token.value.partition(" ")
            self.builder.open_section(int(level), re.sub(r"\{[#.-][^{}]{0,200}\}$", "", title))
        else:
            self.builder.add_prose("\n\n")
            if token.kind is Kind.BEGIN:
                self.builder.open_environment(token.value)
            elif token.kind is Kind.END:
                self.builder.close_environment(token.value)

    def _scan_command(self, token: SourceToken) -> None:
        name, stream = token.value, self.stream
        if name in SECTION_LEVELS:
            stream.accept("*")
            stream.read_option()
            title = join_tokens(SourceStream(stream.peek(50)).read_argument())  # its formulas stay in the stream
            self._scan_structure(token._replace(kind=Kind.HEADING, value=f"{SECTION_LEVELS[name]} {title}"))
        elif name in ("item", "par"):
            self._scan_structure(token._replace(kind=Kind.PARAGRAPH))
        elif _REFERENCE_COMMAND.fullmatch(name):
            for label in join_tokens(stream.read_argument()).split(","):
                self._scan_structure(token._replace(kind=Kind.REFERENCE, value=label.strip()))
        elif name == "ensuremath":
            body = stream.read_argument()
            self._add_formula(token._replace(value="inline"), body, body[-1] if body else token)
        elif name == "endinput" and not self.source.get_line_prefix(token.start).strip():
            stream.clear()
        elif _is_builtin(token):
            self._scan_include(token)
        elif _NON_PROSE_COMMAND.fullmatch(name) and self.source.is_latex:
            stream.accept("*")
            stream.read_option()
            if join_tokens(stream.peek(1)) == "{":
                stream.read_argument()
        else:
            self.paragraph.append(token)

    def _scan_include(self, token: SourceToken) -> None:
        self._flush_paragraph()
        stream, command = self.stream, token.value
        stream.accept("*")
        stream.read_option()
        try:
            if command in _PACKAGE_COMMANDS:
                for name in self.macros.expand_file_name(stream.read_argument()).split(","):
                    self.includes.append(_Include(token, name.strip() + _PACKAGE_COMMANDS[command], is_optional=True))
                self.scanner.in_preamble |= command == "documentclass" and self.source.is_latex
            elif IMPORT_COMMAND.fullmatch(command):
                directory, name = (self.macros.expand_file_name(stream.read_argument()) for _ in range(2))
                self.includes.append(_Include(token, os.path.join(directory, name), False, command.startswith("sub")))
            else:
                self.includes.append(_Include(token, self._read_file_name(), command == "InputIfFileExists"))
        except ExpansionLimitError as error:
            self._add_unread(token, str(error), "expansion-limit")

    def _read_file_name(self) -> str:
        r"""Consume the argument of `\input`, which without braces ends at a space."""
        if self.stream.accept("{"):
            return self.macros.expand_file_name(self.stream.read_until(Kind.RIGHT_BRACE, "}"))
        tokens = self.stream.read_argument()
        while tokens and tokens[-1].kind is Kind.COMMAND and self.macros.get_macro(tokens[-1]) and len(tokens) < 9:
            tokens += self.stream.read_argument() or [tokens[-1]._replace(kind=Kind.TEXT, text="")]
        if tokens and (match := re.match(r"\s*\S+", (last := tokens[-1]).text)) and last.kind is Kind.TEXT:
            tokens[-1] = last._replace(text=match[0])
            self.stream.push([last._replace(text=last.text[match.end() :], start=last.start + match.end())])
        return self.macros.expand_file_name(tokens)

    def _include_file(self, token: SourceToken, name: str, is_optional: bool, prefer_sibling: bool) -> None:
        scanner, is_latex = self.scanner, token.kind is Kind.COMMAND
        siblings = [self.source.path.parent] if self.source.path else []
        if is_latex:
            names = [f"{name}.tex", name]
            directories = [*siblings, *scanner.directories] if prefer_sibling else [*scanner.directories, *siblings]
        else:
            names, directories = [name.lstrip("/"), f"_includes/{name}"], [*siblings, *scanner.directories]
            is_optional = not name.lower().endswith((*files.MARKDOWN_SUFFIXES, ".tex", ".ipynb")) and "{%" in token.text
        path = scanner.project.find_file(names, directories)
        try:
            if path is None and not is_optional:  # an installed package or a theme's template need not be here
                raise IncludeError("there is no such file" if directories else "the document is not a file")
            if path and (is_latex or not is_optional or path.suffix == ".html"):
                scanner.scan_file(path, is_latex)
        except IncludeError as error:
            self._add_unread(token, f"the included file {name} was not read: {error}", "unread-include")

    def _scan_formula(self, opener: SourceToken) -> None:
        if opener.kind is Kind.BEGIN and opener.value.startswith(("empheq", "dmath")):
            self.stream.read_option()
            if opener.value == "empheq":
                self.stream.read_argument()
        body, closer = collect_formula(opener, self._generate_tokens(in_formula=True), self.stream)
        is_markdown_dollar = opener.value == "$" and not self.source.is_latex
        if closer and is_markdown_dollar and is_currency(join_tokens(body), join_tokens(self.stream.peek(1))):
            self.stream.push([*body, closer])
        elif closer:
            self._add_formula(opener, body, closer)
        else:
            self.scanner.rescanned_count += len(body)
            is_rescanned = self.scanner.rescanned_count <= MAX_RESCANNED_TOKENS
            # In Markdown, `$` may be a currency sign, and `\[` or `\(` an escaped bracket.
            may_be_prose = (
                is_rescanned and not self.source.is_latex and opener.text[-1:] in "$[(" and opener.text != "$$"
            )
            if not may_be_prose or re.search(r"\\[A-Za-z]{2}|=", join_tokens(body[:30]).partition("\n\n")[0]):
                self._flush_paragraph()
                self._add_unread(opener, f"{opener.text or 'this formula'} is not closed", "unclosed-formula")
                first_break = next((index for index, token in enumerate(body) if _ends_paragraph(token)), len(body))
                body = body[first_break:]  # the formula itself has just been reported
            if is_rescanned:
                self.stream.push(body)

    def _add_formula(self, opener: SourceToken, body: list[SourceToken], closer: SourceToken) -> None:
        self._flush_paragraph()
        if not self.scanner.definitions_only and not all(token.is_blank for token in body):
            self.builder.add_segment(build_formula(self.source, opener, body, closer))


def _ends_paragraph(token: SourceToken) -> bool:
    return token.kind not in (Kind.TEXT, Kind.COMMAND, Kind.LEFT_BRACE, Kind.RIGHT_BRACE) or _is_builtin(token)


def _is_builtin(token: SourceToken) -> bool:
    """Whether `token` is a heading or an include, which keeps its meaning although a style file redefines it."""
    name = token.value
    is_include = name in _PACKAGE_COMMANDS or INCLUDE_COMMAND.fullmatch(name) or IMPORT_COMMAND.fullmatch(name)
    return token.kind is Kind.COMMAND and bool(is_include or name in SECTION_LEVELS)


def _convert_to_prose(token: SourceToken) -> str:
    if token.kind is Kind.TEXT:
        return token.text
    if token.kind is Kind.COMMAND and not token.value.isalpha() and token.value not in "'\"`^~=.-/":  # not an accent
        return token.value if token.value in "%&$#_{}*" else " "
    return ""
