r"""Tokenize LaTeX with pylatexenc.

Only its tokenizer is used. Its tree parser recurses on every unclosed delimiter, and cannot match delimiters that
macros hide, as in `\be ... \ee`.
"""

import re
from collections.abc import Iterator

from pylatexenc.latexwalker import LatexWalker
from pylatexenc.macrospec import LatexContextDb

from latentia.frontend.source.tokens import Kind, SourceToken, finalize_tokens

CHARACTER_KINDS = {"$": Kind.DOLLAR, "{": Kind.LEFT_BRACE, "}": Kind.RIGHT_BRACE}

_SPECIAL = re.compile(r"\\(?=[\s\S])|[%${}\[\]]|#\d|\n[ \t]*(?=\n)|^<<[^\n]{0,300}>>=", re.M)
_ENVIRONMENT_NAME = re.compile(r"\s*\{([^{}\\\n]{1,60})\}")
_VERBATIM_ENVIRONMENT = re.compile(
    r"([BL]?[vV]erbatim|lstlisting|minted|comment|alltt|filecontents|(tikz|pgf|ps)picture|tikzcd|S(in|out)put"
    r"|py(code|block|verbatim)|sage(block|silent)|asy|luacode)\*?"
)
_VERBATIM_COMMAND = re.compile(
    r"\\(?:url|href|path|nolinkurl)\{[^{}\n]{0,2000}\}"
    r"|\\(?:verb\*?|lstinline(?:\[[^\]\n]{0,200}\])?|mintinline\{\w+\})(?:\{[^}\n]{0,500}\}|([^\w\s{]).{0,500}?\1)"
)
_COMMAND_NAME = re.compile(r"[A-Za-z@]{2,}|[\s\S]")


def create_delimiter(text: str, start: int) -> SourceToken:
    r"""Return the token for `\(`, `\)`, `\[` or `\]`, whose backslash Markdown may double."""
    opener = text.replace("]", "[").replace(")", "(")
    return SourceToken(Kind.OPEN if opener == text else Kind.CLOSE, text, start, opener)


def tokenize_latex(text: str) -> list[SourceToken]:
    return finalize_tokens(_LatexTokenizer(text).generate_tokens(), text)


class _LatexTokenizer:
    def __init__(self, text: str) -> None:
        self.text = text
        self.walker = LatexWalker(text, latex_context=LatexContextDb())
        self.parsing_state = self.walker.make_parsing_state()
        self.missing_terminators: set[str] = set()  # each is searched for once, which keeps the time linear

    def generate_tokens(self) -> Iterator[SourceToken]:
        offset = 0
        while match := _SPECIAL.search(self.text, offset):
            if match.start() > offset:
                yield SourceToken(Kind.TEXT, self.text[offset : match.start()], offset)
            token = self._read_token(match[0], match.start())
            yield token
            offset = token.start + len(token.text)
        yield SourceToken(Kind.TEXT, self.text[offset:], offset)

    def _read_token(self, prefix: str, start: int) -> SourceToken:
        if prefix.startswith("<<"):  # a Sweave or knitr chunk
            return self._read_verbatim(prefix, start, "\n@")
        if prefix not in ("\\", "%"):
            return SourceToken(
                Kind.PARAGRAPH if prefix[0] == "\n" else CHARACTER_KINDS.get(prefix, Kind.TEXT), prefix, start
            )
        if verbatim := _VERBATIM_COMMAND.match(self.text, start):
            return SourceToken(Kind.MARKUP, verbatim[0], start)
        # With environments=True, pylatexenc copies the rest of the document at each \begin.
        token = self.walker.get_token(start, environments=False, parsing_state=self.parsing_state)
        if token.tok == "comment":
            return SourceToken(Kind.COMMENT, f"%{token.arg}", start, token.arg.lstrip("%"))
        if token.tok != "macro":
            return create_delimiter(token.arg, start)
        if token.arg in ("begin", "end") and (name := _ENVIRONMENT_NAME.match(self.text, start + 1 + len(token.arg))):
            source = self.text[start : name.end()]
            if token.arg == "begin" and _VERBATIM_ENVIRONMENT.fullmatch(name[1]):
                return self._read_verbatim(source, start, rf"\end{{{name[1]}}}")
            return SourceToken(Kind.BEGIN if token.arg == "begin" else Kind.END, source, start, name[1].strip())
        # Style files have `@` in their names, and a name ends before a letter that is not ASCII.
        command = _COMMAND_NAME.match(self.text, start + 1)[0]  # type: ignore[index]
        return SourceToken(Kind.COMMAND, f"\\{command}", start, command)

    def _read_verbatim(self, opener: str, start: int, terminator: str) -> SourceToken:
        end = -1 if terminator in self.missing_terminators else self.text.find(terminator, start)
        if end < 0:
            self.missing_terminators.add(terminator)
            return SourceToken(Kind.UNREAD, opener, start, f"{opener} has no matching {terminator.strip()}")
        return SourceToken(Kind.CODE, self.text[start : end + len(terminator)], start)
